"""Does the fitted model describe the counts? Dispersion, zeros, the PIT and dependence."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from countbayes.numerics import Array
from countbayes.numerics.threads import slices, threaded_map
from countbayes.predictive import Components
from countbayes.regression.results import dependence_checks, frequencies
from countbayes.regression.results.cavity import Cavity
from countbayes.regression.results.criteria import Training
from countbayes.regression.results.latent import Draws
from countbayes.regression.results.prediction import Raw
from countbayes.regression.results.source import Key
from countbayes.regression.results.thinning import BLOCK_VALUES, affordable
from countbayes.results import Result

# Several checks run at once, so each is strict about what it calls a failure.
_LEVEL = 0.01
# Rows × draws that a check may cost, within the fewest and the most draws.
_BUDGET = 4e6
_FEWEST_DRAWS = 20
_MOST_DRAWS = 400
# A cavity is stood in for by at least this many of its quantiles.
_FEWEST_QUANTILES = 100
_PIT_GRID = np.linspace(0, 1, 1001)
# A ramp any steeper would drown the others in rounding.
_NARROWEST_STEP = 1e-6
# The mean of Kolmogorov's distance, times the root of the number of rows.
_MEAN_DISTANCE = 0.87


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Result):
    """Posterior predictive checks of a regression, as `RegressionFit.check` returns them."""

    pit: Array
    """Each fitted row's randomised probability integral transform; uniform under a good fit."""
    _frequencies: pd.DataFrame
    _table: pd.DataFrame
    _pit_totals: Array
    """The weight of the rows whose PIT lies below each point of an even grid, on average."""

    @property
    def frequencies(self) -> pd.DataFrame:
        """The `observed` and `expected` number of rows with each count: a rootogram's bars.

        The counts run from 0 to just past their 99% quantile. If that is beyond 100, the index
        holds ranges of counts instead, as intervals that include their left end.
        """
        return self._frequencies.copy()

    def _pit_histogram(self, bins: int) -> Array:
        """Rounded to whole rows, which add up to all of them."""
        edges = np.linspace(0, 1, bins + 1)
        return np.diff(np.interp(edges, _PIT_GRID, self._pit_totals).round())

    def heading(self) -> list[str]:
        """The lines printed above the summary: which checks failed, and what to do."""
        failed = list(self._table.index[~self._table["passed"]])
        if not failed:
            return ["Checks passed"]
        return [
            f"Checks failed at the {_LEVEL:.0%} level: {', '.join(failed)}",
            *dependence_checks.advice(failed),
        ]

    def summary(self) -> pd.DataFrame:
        """The result of each check.

        Returns
        -------
        DataFrame
            `observed`, `expected`, `p_value` and `passed`, which is false at p < 0.01. The rows
            are the `dispersion`, the number of `zeros`, the distance of the `pit` from uniform,
            and the residuals' correlation `within` a group or `serial along` a time.
        """
        return self._table.copy()


class _Block(NamedTuple):
    sums: Array
    """For each draw: Pearson's statistic and the number of zeros, each with its chance variance."""
    below: Array
    """Each row's probability of a smaller count."""
    step: Array
    """Each row's probability of its own count."""
    frequencies: Array
    """The expected number of these rows with each count that is shown singly."""
    means: Array
    """Each row's mean count, if the counts are shown in bins."""


class Judged(NamedTuple):
    """The distributions by which the fitted rows are judged.

    With a `cavity`, that of each row is what the other rows predict of it.
    """

    fitted: Training
    used: Array
    raw: Raw
    cavity: Cavity | None

    @classmethod
    def of(cls, fitted: Training, draws: Draws, cavity: Cavity | None) -> "Judged":
        """From as many of the `draws` as the number of rows allows."""
        rows = fitted.problem.likelihood.row_weights.sum()
        fewest = _FEWEST_DRAWS if cavity is None else _FEWEST_QUANTILES
        raw = fitted.predictions.raw(affordable(draws, rows, _BUDGET, fewest, _MOST_DRAWS))
        return cls(fitted, fitted.used, raw, cavity)

    def components(self, part: slice | Array) -> Components:
        """Of some of the fitted rows."""
        linear = self.fitted.predictions.linear(self.raw, self.used[part])
        if (cavity := self.cavity) is not None:
            quantiles = special.ndtri((np.arange(self.raw.width) + 0.5) / self.raw.width)
            linear[0] = cavity.mean[part, None] + np.sqrt(cavity.variance[part, None]) * quantiles
        return self.fitted.problem.family.components(linear)


def below_and_at(c: Components, counts: Array) -> tuple[Array, Array]:
    """Each row's probability of a count below its own, and of its own. `counts` is a column."""
    below = np.zeros(len(counts))
    if (is_positive := counts[:, 0] > 0).any():
        some = c.take(is_positive)
        below[is_positive] = some.average(some.tail(np.ceil(counts[is_positive] - 1), upper=False))
    return below, c.average(np.exp(c.log_pmf(counts)))


def check(
    fitted: Training, draws: Draws, cavity: Cavity | None, keys: list[Key], rng: np.random.Generator
) -> Checks:
    """Posterior predictive checks. Only `pit` is random, so weights act exactly as repeats."""
    problem = fitted.problem
    used = fitted.used
    counts = problem.observed.counts
    weights = problem.likelihood.row_weights
    sizes = weights if problem.totals.fractional_weights else np.ones(len(weights))
    rows = weights.sum()
    judged = Judged.of(fitted, draws, cavity)
    raw = judged.raw
    edges = frequencies.bin_edges(counts, weights)
    is_binned = frequencies.is_binned(edges)

    def block(part: slice) -> _Block:
        observed = counts[part, None]
        weight = weights[part]
        squared = weights[part] * sizes[part]
        c = judged.components(part)
        below, step = below_and_at(c, observed)
        zero = np.exp(c.log_pmf(0.0))
        if cavity is None:
            mean, variance = c.moments()
            squares = (observed - mean) ** 2 / np.maximum(variance, 1e-300)
            # An event too rare to occur among these rows must not hide the misfit of the others.
            chance = np.nan_to_num(c.kurtosis() - 1).clip(0, rows)
        else:
            # Each quantile stands for the stretch around it.
            ends = np.clip([below - 0.5 / raw.width, below + step + 0.5 / raw.width], 0, 1)
            below = ends[0]
            step = ends[1] - ends[0]
            squares = _normal_squares(ends)
            chance = np.full((len(step), 1), 2)
            zero = c.average(zero)[:, None]
            # The rows of a group predict each other, so their errors go together.
            squared = squared * (1 + np.minimum(1, cavity.leverage / (1 - cavity.leverage))[part])
        sums = [weight @ squares, squared @ chance, weight @ zero, squared @ (zero * (1 - zero))]
        if is_binned:
            return _Block(np.array(sums), below, step, np.empty(0), c.average(c.means()))
        expected = frequencies.expected_singly(c, weight, edges)
        return _Block(np.array(sums), below, step, expected, np.empty(0))

    blocks = threaded_map(block, slices(len(used), BLOCK_VALUES // raw.width))
    pearson, pearson_variance, zeros, zero_variance = np.sum([part.sums for part in blocks], axis=0)
    below = np.concatenate([part.below for part in blocks])
    step = np.concatenate([part.step for part in blocks])
    seen_zeros = weights @ (counts < 1)
    totals = _mean_pit(below, step, weights)
    distance = np.abs(totals / rows - _PIT_GRID).max()
    root = rows / np.sqrt(weights @ sizes)
    found = {
        "dispersion": (pearson.mean() / rows, 1.0, _p_value(pearson - rows, pearson_variance)),
        "zeros": (seen_zeros, zeros.mean(), _p_value(zeros - seen_zeros, zero_variance)),
        "pit": (distance, _MEAN_DISTANCE / root, special.kolmogorov(distance * root)),
    }
    found |= dependence_checks.tests(keys, used, below + step / 2 - 0.5, weights, sizes)
    table = pd.DataFrame.from_dict(found, "index", columns=["observed", "expected", "p_value"])
    table["passed"] = ~(table["p_value"] < _LEVEL)  # a check without a p-value has not failed
    if is_binned:
        means = np.concatenate([part.means for part in blocks])
        expected = frequencies.expected_in_bins(judged.components, means, weights, edges)
    else:
        expected = np.sum([part.frequencies for part in blocks], axis=0)
    return Checks(
        (below + rng.random(len(used)) * step).clip(0, 1),
        frequencies.table(counts, weights, edges, expected),
        table.rename_axis("check"),
        totals,
    )


def _normal_squares(ends: Array) -> Array:
    """The mean square of a normal score whose PIT lies between the `ends`, as a column."""
    scores = special.ndtri(ends)
    tails = np.nan_to_num(scores * np.exp(-(scores**2) / 2)) / np.sqrt(2 * np.pi)
    return np.asarray(1 - (tails[1] - tails[0]) / (ends[1] - ends[0]))[:, None]


def _p_value(gaps: Array, chance_variances: Array) -> float:
    """Of a statistic's gap from its expectation, each given for every draw."""
    z = gaps.mean() / np.sqrt(gaps.var() + chance_variances.mean())
    return float(2 * special.ndtr(-abs(np.nan_to_num(z))))


def _mean_pit(below: Array, step: Array, weights: Array) -> Array:
    """The randomised PIT's cumulative weight, averaged exactly (Czado, Gneiting and Held 2009).

    Each row adds a ramp, which rises from `below` over its `step`.
    """
    step = step.clip(_NARROWEST_STEP, 1)
    below = below.clip(0, 1 - step)
    corners = np.r_[below, below + step]
    slopes = np.r_[weights / step, -weights / step]
    places = np.searchsorted(_PIT_GRID, corners.clip(0, 1))
    slope, offset = (
        np.bincount(places, values, len(_PIT_GRID)).cumsum()
        for values in (slopes, slopes * corners)
    )
    return np.concatenate([(slope * _PIT_GRID - offset)[:-1], [weights.sum()]])
