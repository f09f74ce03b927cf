"""Each fitted row's residual. A method of the fit."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from countbayes.errors import check_choice
from countbayes.numerics import Array, Seed, generator
from countbayes.numerics.threads import map_rows, numerical
from countbayes.regression.families import Family
from countbayes.regression.results import checks
from countbayes.regression.results.criteria import Training

if TYPE_CHECKING:
    from countbayes.regression.results.fit import RegressionFit

KINDS = ("quantile", "pearson", "deviance")
# Nearer 1 than this, a probability has too few digits left, so its upper tail is computed.
_FAR_TAIL = 1e-9
# The log mean that makes a count likeliest lies within this distance of the count's log.
_SEARCHED = 20.0
# Each step shrinks the search by the golden ratio, so these leave it a millionth wide.
_GOLDEN = (np.sqrt(5) - 1) / 2
# Golden-section steps, which narrow the bracket more than ten million times.
_SEARCH_STEPS = 36


@numerical
def residuals(fit: "RegressionFit", kind: str = "quantile", *, seed: Seed = 0) -> pd.Series:
    """How far each fitted row's count lies from what the model expects.

    Parameters
    ----------
    kind : {"quantile", "pearson", "deviance"}
        Randomised quantile residuals (Dunn and Smyth 1996) are standard normal under a good fit,
        however small the counts. The other two are R's: taken at the estimate, and multiplied by
        the root of the row's weight.
    seed : int or Generator
        For the randomisation.

    Returns
    -------
    Series
        By the input's row labels; NaN for a row that was not fitted.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> formula = "claims ~ age + region"
    >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
    >>> fit.residuals("pearson").head(3).round(1).tolist()
    [-1.4, -1.1, 2.3]
    """
    check_choice("kind", kind, KINDS)
    training = fit._training.only("residuals()")
    labels = training.predictions.rows.labels
    found = np.full(len(labels), np.nan)
    if kind == "quantile":
        found[training.used] = _quantile(fit, training, generator(seed))
    else:
        found[training.used] = _at_estimate(fit, training, kind)
    return pd.Series(found, labels, name=f"{kind} residual")


@numerical
def fitted_means(fit: "RegressionFit") -> Array:
    """What residuals are plotted against: the mean counts by which the input's rows are judged.

    A row's own influence on its group's effect is left out, since that would tilt the plot.
    """
    training = fit._training.only("A plot of residuals")
    judged = checks.Judged.of(training, fit._own_draws, fit._cavity)

    def block(part: slice) -> Array:
        components = judged.components(part)
        return components.average(components.means())

    found = np.full(len(training.predictions.rows.labels), np.nan)
    found[judged.used] = map_rows(block, len(judged.used), judged.raw.width)
    return found


def _quantile(fit: "RegressionFit", training: Training, rng: np.random.Generator) -> Array:
    """Normal scores of PIT values, from the distributions by which `check` judges the rows."""
    counts = training.problem.observed.counts
    judged = checks.Judged.of(training, fit._own_draws, fit._cavity)
    # A stream of its own: simulated covariates often come from the same small seed.
    uniform = np.random.default_rng(rng.integers(2**63)).random(len(counts))

    def block(part: slice) -> Array:
        components = judged.components(part)
        observed = counts[part, None]
        below, step = checks.below_and_at(components, observed)
        lower_tail = below + uniform[part] * step
        upper_tail = 1 - lower_tail
        if (is_far := upper_tail < _FAR_TAIL).any():
            far = components.take(is_far)
            above = far.average(far.tail(np.floor(observed[is_far]), upper=True))
            upper_tail[is_far] = above + ((1 - uniform[part]) * step)[is_far]
        smaller = np.minimum(lower_tail, upper_tail).clip(np.finfo(float).tiny)
        return np.asarray(np.copysign(special.ndtri(smaller), lower_tail - upper_tail))

    return np.asarray(map_rows(block, len(counts), judged.raw.width))


def _at_estimate(fit: "RegressionFit", training: Training, kind: str) -> Array:
    problem, predictions = training
    used = training.used
    raw = predictions.raw(fit._point("own"))

    def block(part: slice) -> Array:
        linear = predictions.linear(raw, used[part])
        counts = problem.observed.counts[part, None]
        fitted = problem.family.components(linear)
        mean, variance = fitted.moments()
        if kind == "pearson":
            return np.where(counts == mean, 0, (counts - mean) / np.sqrt(variance))[:, 0]
        lost = _saturated(problem.family, linear, counts) - fitted.log_pmf(counts)
        return np.asarray(np.sign(counts - mean) * np.sqrt(2 * lost.clip(0)))[:, 0]

    return np.asarray(map_rows(block, len(used), 1) * np.sqrt(problem.likelihood.row_weights))


def _saturated(family: Family, linear: list[Array], counts: Array) -> Array:
    """The highest log probability that any mean and any chance of a zero give each count."""

    def log_probability(log_mean: Array) -> Array:
        components = family.components([log_mean, *linear[1:]])._replace(zero=0.0)
        return components.log_pmf(counts)

    logs = np.log(np.where(counts > 0, counts, 1))
    best = log_probability(logs) if family.has_deviance else _highest(log_probability, logs)
    return np.where(counts > 0, best, 0)


def _highest(function: Callable[[Array], Array], start: Array) -> Array:
    """Each entry's maximum near its `start`, by golden-section search."""
    low = start - _SEARCHED
    width = 2 * _SEARCHED
    left = function(low + (1 - _GOLDEN) * width)
    right = function(low + _GOLDEN * width)
    for _ in range(_SEARCH_STEPS):
        rises = ~(left > right)  # too small a mean can make the count impossible at both
        low = low + rises * (1 - _GOLDEN) * width
        width *= _GOLDEN
        new = function(low + np.where(rises, _GOLDEN, 1 - _GOLDEN) * width)
        left, right = np.where(rises, right, new), np.where(rises, new, left)
    return np.asarray(np.fmax(left, right))
