"""Tests of whether residuals are alike within a group, or from one time to the next."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from countbayes.numerics import Array
from countbayes.regression.data.dependence import time_steps
from countbayes.regression.results.source import Key

_WITHIN = "within "
_SERIAL = "serial along "
# With fewer, the statistic is too far from normal to give a p-value.
_FEWEST_PAIRS = 10

Test = tuple[float, float, float]
"""The observed correlation, the expected one, and a one-sided p-value."""


def tests(
    keys: list[Key], used: Array, residuals: Array, weights: Array, sizes: Array
) -> dict[str, Test]:
    """By name. `used` are the fitted rows' positions; `sizes` are 1 unless weights are fractional.

    The residuals are mid-PIT values less a half. They are bounded, so outliers cannot sway a test.
    """
    found = {}
    for key in keys:
        values = key.values[used]
        known = ~np.isnan(values)
        distinct, codes = np.unique(values[known], return_inverse=True)
        rows = codes, residuals[known], weights[known], sizes[known]
        if key.is_time:
            found[_SERIAL + key.name] = _serial(distinct, *rows[:3])
        if not key.is_time or len(distinct) <= weights[known].sum() / 2:
            found[_WITHIN + key.name] = _within(*rows)
    return found


def advice(failed: list[str]) -> Iterator[str]:
    """What to do about those of the `failed` checks that are of dependence."""
    for check in failed:
        if (name := check.removeprefix(_SERIAL)) != check:
            yield (
                f"Rows depend on earlier ones along {name}: add rw({name}) or ar1({name}) to the "
                f"formula, or use errors=cb.Serial({name!r})."
            )
        elif (name := check.removeprefix(_WITHIN)) != check and _SERIAL + name not in failed:
            yield (
                f"Rows with the same {name} are alike: add (1 | {name}) to the formula, or use "
                f"errors=cb.Clustered({name!r})."
            )


def _within(codes: Array, residuals: Array, weights: Array, sizes: Array) -> Test:
    """The groups' squared sums, against a scaled chi-square with their mean and variance."""
    squares = sizes * residuals**2
    sums = np.bincount(codes, weights * residuals)
    own = np.bincount(codes, weights * squares)
    variance = 2 * (own @ own - (weights * sizes) @ squares**2)
    pairs = np.square(np.bincount(codes, weights)).sum() - weights @ sizes
    correlation = (sums @ sums - own.sum()) / pairs * (weights @ sizes) / own.sum()
    scale = variance / (2 * own.sum())
    return correlation, 0.0, special.chdtrc(own.sum() / scale, sums @ sums / scale)


def _serial(times: Array, codes: Array, residuals: Array, weights: Array) -> Test:
    """The lag-one autocorrelation of each time's summed residuals."""
    sums = np.bincount(codes, weights * residuals)
    is_next = np.diff(time_steps(times)) == 1
    products = (sums[1:] * sums[:-1])[is_next]
    if len(products) < _FEWEST_PAIRS:
        return np.nan, 0.0, np.nan
    z = products.sum() / np.linalg.norm(products)
    return products.mean() / np.mean(sums**2), 0.0, special.ndtr(-z)
