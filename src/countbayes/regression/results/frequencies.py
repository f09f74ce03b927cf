"""How many rows have each count, or each range of counts: the bars of a rootogram."""

from collections.abc import Callable
from itertools import islice

import numpy as np
import pandas as pd

from countbayes.numerics import Array
from countbayes.predictive import Components

# The bars leave out this fraction of the rows in a tail, where they would be mostly empty.
_TAIL = 0.01
_MOST_SINGLE_COUNTS = 100
# Fewer rows get fewer bins, so that each holds enough rows to judge.
_FEWEST_BINS = 10
_MOST_BINS = 30
# A bin's probability is dear, so it is averaged over this many pairs of a row and a draw.
_STRATA = 4096
_DRAWS_A_STRATUM = 2
# Its multiples spread evenly over (0, 1), however few neighbouring ones are taken.
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def bin_edges(counts: Array, weights: Array) -> Array:
    """The least count of each bar, and the first one past the last bar.

    Large counts share bins of equal width in their square root, as their spread grows with them.
    """
    low, high = np.floor(
        np.quantile(counts, [_TAIL, 1 - _TAIL], weights=weights, method="inverted_cdf")
    )
    if high <= _MOST_SINGLE_COUNTS:
        return np.arange(min(high + 2, _MOST_SINGLE_COUNTS) + 2)
    bins = int(np.clip(np.sqrt(weights.sum()), _FEWEST_BINS, _MOST_BINS))
    roots = np.linspace(np.sqrt(low), np.sqrt(high + 1), bins + 1)
    return np.unique(np.round(roots**2))


def is_binned(edges: Array) -> bool:
    """Whether the bars are ranges, and not each count from 0 on."""
    return bool(edges[-1] > _MOST_SINGLE_COUNTS + 1)


def expected_singly(components: Components, weights: Array, edges: Array) -> Array:
    """The expected number of these rows with each count."""
    return np.array([weights @ pmf for pmf in islice(components.pmfs(), len(edges) - 1)])


def expected_in_bins(
    components_of: Callable[[Array], Components], means: Array, weights: Array, edges: Array
) -> Array:
    """The expected number of rows in each bin, from rows at even quantiles of the `means`."""
    order = np.argsort(means, kind="stable")
    cumulative = weights[order].cumsum()
    midpoints = (np.arange(_STRATA) + 0.5) / _STRATA * cumulative[-1]
    components = components_of(order[np.searchsorted(cumulative, midpoints)])
    fractions = np.arange(_STRATA * _DRAWS_A_STRATUM).reshape(_STRATA, -1) * _GOLDEN_RATIO % 1
    components = components.pick((fractions * components.mean.shape[1]).astype(int))
    below = [
        components.tail(np.full((_STRATA, 1), edge - 1), upper=False).mean() if edge else 0.0
        for edge in edges
    ]
    return np.asarray(cumulative[-1] * np.diff(below).clip(0))


def table(counts: Array, weights: Array, edges: Array, expected: Array) -> pd.DataFrame:
    """The `observed` beside the `expected`, indexed by count or by interval."""
    places = np.searchsorted(edges, counts, side="right")
    observed = np.bincount(places, weights, len(edges) + 1)[1:-1]
    whole = edges.astype(np.int64)
    index = (
        pd.IntervalIndex.from_breaks(whole, "left") if is_binned(edges) else pd.Index(whole[:-1])
    )
    return pd.DataFrame({"observed": observed, "expected": expected}, index.rename("count"))
