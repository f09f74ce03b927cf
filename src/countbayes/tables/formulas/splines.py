"""formulaic's splines on long columns, and past the range that they were fitted on."""

from collections.abc import Callable

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.threads import slices, threaded_map

Columns = dict[int, Array]
Basis = Callable[[Array], Columns]

LONG_COLUMN = 100_000
"""A shorter column gains too little from blocks and threads."""
_BLOCK_ROWS = 32_768
"""The basis of this many rows stays in cache."""
# The share of the range over which the slope at its end is measured.
_END = 1e-6


class Partition(Columns):
    """Columns that add up to 1 in every row, and so span the intercept as a factor's levels do."""


def in_blocks(basis: Basis, values: Array) -> Columns:
    """A spline makes dozens of temporary arrays, which in blocks stay in cache."""
    if len(values) < LONG_COLUMN:
        return dict(basis(values))
    parts = threaded_map(lambda rows: basis(values[rows]), slices(len(values), _BLOCK_ROWS))
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def extended(basis: Basis, values: Array, low: float, high: float) -> Columns:
    """Straight lines beyond `low` and `high`, where the last cubic piece would soon run away."""
    step = _END * (high - low)
    ends = basis(np.array([low, low + step, high - step, high]))
    below = np.minimum(values - low, 0) / step
    above = np.maximum(values - high, 0) / step
    columns = in_blocks(basis, values.clip(low, high))
    for key, (first, second, last_but_one, last) in ends.items():
        columns[key] = columns[key] + below * (second - first) + above * (last - last_but_one)
    return columns
