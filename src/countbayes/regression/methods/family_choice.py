"""Settle `family="auto"`, and start any other fit from the Poisson's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from countbayes.inference.newton import Maximum
from countbayes.numerics import Array
from countbayes.regression.families.overdispersion import Overdispersion, overdispersion
from countbayes.regression.methods.laplace import find_mode
from countbayes.regression.model.marginal import Marginal
from countbayes.regression.model.prior import resolve
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors.joint import JointPrior
from countbayes.regression.terms.temporal import Temporal

# The linear variance must make the counts this much more likely, in logs. Otherwise the quadratic
# one stays, whose coefficients are right on average even where its variance is wrong.
_CLEAR_GAIN = 5.0
# With more rows than this, the score tests are enough to rule the linear variance out.
_MANY_ROWS = 2_000
# With fewer rows than this for each coefficient, a mode understates the variance. The linear form's
# coefficients depend on that, so its gain there means little.
_ROWS_A_COEFFICIENT = 5
_BIAS_LEVEL = 0.05


class Choice(NamedTuple):
    """A problem with its family settled, and what the pilot fits have found of it."""

    problem: Problem
    reason: str
    """Why this family, if it was chosen from the data."""
    start: Array
    mode: Maximum | None = None
    """Its mode under the default prior, if that has been found on the way; with terms, roughly."""
    default_prior: JointPrior | None = None
    """Kept with the mode, since with thousands of columns it takes seconds to make."""


def choose_family(poisson: Problem, family: str, *, has_own_theta: bool = False) -> Choice:
    """The named family or, for "auto", the one that the counts call for.

    `poisson` is the problem with that family. `has_own_theta` says that the user gave theta a
    prior or a start, which fixes its meaning.
    """
    if family == "poisson" and not poisson.layout.terms:
        return Choice(poisson, "", poisson.start())
    plain = replace(poisson, terms=()) if poisson.layout.terms else poisson
    pilot = _at_mode(Choice(plain, "", plain.start()))
    if family != "auto":
        return _started(poisson.with_family(family), "", pilot)
    if "dispersion" in poisson.reader.encoders:
        problem = poisson.with_family("negative_binomial")
        return _started(problem, "a dispersion formula was given", pilot)
    if poisson.layout.terms:
        pilot = _at_mode(_started(poisson, "", pilot))
    test = _test(pilot)
    if not test.found and any(isinstance(term, Temporal) for term in poisson.layout.terms):
        return _by_evidence(pilot._replace(reason=str(test)))
    if not test.found:
        return pilot._replace(reason=str(test))
    quadratic = _started(poisson.with_family("negative_binomial"), str(test), pilot)
    is_crowded = poisson.totals.weight < _ROWS_A_COEFFICIENT * poisson.layout.width
    if (
        has_own_theta
        or is_crowded
        or not (test.may_be_linear or poisson.totals.weight <= _MANY_ROWS)
    ):
        return quadratic
    quadratic = _at_mode(quadratic)
    linear = _started(poisson.with_family("negative_binomial_1"), "", quadratic)
    linear.start[linear.problem.layout.is_dispersion] = -np.log(test.excess)
    linear = _at_mode(linear)
    assert linear.mode is not None and quadratic.mode is not None
    gain = float(linear.mode.value - quadratic.mode.value)
    if not (linear.mode.converged and gain > _CLEAR_GAIN) or _is_biased(linear, pilot):
        return quadratic
    reason = f"{test}; a variance in proportion to the mean fits better by {2 * gain:,.0f} in AIC"
    return linear._replace(reason=reason)


def _by_evidence(poisson: Choice) -> Choice:
    """A level that moves at every time can follow the counts' own noise, and hide it from the test.

    Its forecasts would then chase that noise, so the negative binomial is fitted to see.
    """
    problem = poisson.problem.with_family("negative_binomial")
    wider = _at_mode(_started(problem, "", poisson))
    assert wider.mode is not None
    if not (wider.mode.converged and _height(wider) > _height(poisson)):
        return poisson
    return wider._replace(reason="the counts scatter about their level more than a Poisson's would")


def _height(choice: Choice) -> float:
    """The log posterior at the mode, with the constants in which families differ."""
    assert choice.mode is not None
    rows = choice.problem.likelihood
    return float(choice.mode.value) + rows.constant(rows.predictors(choice.start))


def _is_biased(linear: Choice, poisson: Choice) -> bool:
    """Whether the linear form's coefficients differ from the Poisson's by more than chance.

    The Poisson's are right on average whatever the variance is, and these only if the family is.
    With group effects neither has that promise, so the better fit stands.
    """
    layout = linear.problem.layout
    if layout.terms:
        return False
    assert poisson.mode is not None
    gap = linear.start[layout.predictors["mean"]] - poisson.start
    variance_ratio = 1 + np.exp(-linear.start[layout.is_dispersion].item())
    # If the family is right, the gap varies less than the Poisson's estimate does (Hausman 1978).
    distance = gap @ poisson.mode.curvature @ gap / variance_ratio
    return bool(chdtrc(len(gap), distance) < _BIAS_LEVEL)


def _at_mode(choice: Choice) -> Choice:
    prior = resolve(None, choice.problem)
    mode = find_mode(choice.problem, prior, choice.start, precise=False)
    return choice._replace(start=mode.polished, mode=mode, default_prior=prior)


def _started(problem: Problem, reason: str, earlier: Choice) -> Choice:
    """With the mean and the terms that it shares with an `earlier` choice at that one's start."""
    start = problem.start()
    mean = problem.layout.predictors["mean"]
    layout = earlier.problem.layout
    start[mean] = earlier.start[mean]
    places = dict(zip(layout.terms, layout.hyperparameters, strict=True))
    for term, at in zip(problem.layout.terms, problem.layout.hyperparameters, strict=True):
        start[at] = earlier.start[places[term]] if term in places else start[at]
    return Choice(problem, reason, start)


def _test(pilot: Choice) -> Overdispersion:
    poisson = pilot.problem
    point = pilot.start
    means, used = _means(poisson, point) if poisson.layout.terms else (None, len(point))
    fitted = poisson.parts.derive(_fitted_rows, point, means)
    return overdispersion(fitted, poisson.totals.weight, used)


def _means(poisson: Problem, point: Array) -> tuple[Array, float]:
    """The fitted means given the effects, and the fit's effective number of parameters."""
    mode = Marginal(poisson.likelihood, poisson.layout, is_exact=False).mode(point)
    absorbed = mode.rows.curvature[0, 0] @ mode.row_covariances[0, 0]
    return np.exp(mode.predictors[0]), poisson.layout.width + float(absorbed)


def _fitted_rows(part: Problem, point: Array, means: Array | None) -> tuple[Array, ...]:
    rows = part.likelihood
    if means is None:
        (means,) = rows.predictors(point)
        np.exp(means, out=means)
    return rows.counts, means, rows.row_weights
