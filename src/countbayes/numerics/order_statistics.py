"""Exact order statistics of values that are never brought together: only histograms travel."""

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.shards import Shards

_BITS = 13
_SIGN = np.uint64(1 << 63)


def crossings(weighted: Shards[tuple[Array, Array | None]], targets: Array) -> Array:
    """For each target, the value at which the running total of weights first exceeds it.

    The shards hold values and their weights, or None for weights of 1. The total over all values
    must exceed each target, and once past a target it must stay so. Each of five passes fixes more
    leading bits of every answer.
    """
    keys = weighted.derive(lambda pair: (_sortable(pair[0]), pair[1]))
    found = np.zeros(len(targets), np.uint64)
    above = 64
    while above:
        below = max(above - _BITS, 0)
        prefixes, owner = np.unique(found, return_inverse=True)
        (histograms,) = keys.sum(_next_digits, prefixes, above, below)
        reached = np.pad(histograms[owner].cumsum(1), ((0, 0), (1, 0)))
        # Should rounding hide a crossing, the last digit in use stands for it.
        last = histograms.shape[1] - 1 - (histograms[owner, ::-1] != 0).argmax(1)
        digits = np.minimum((reached[:, 1:] <= targets[:, None]).sum(1), last)
        targets = targets - reached[np.arange(len(digits)), digits]
        found |= digits.astype(np.uint64) << np.uint64(below)
        above = below
    return np.where(found & _SIGN, found ^ _SIGN, ~found).view(float)


def quantiles(weighted: Shards[tuple[Array, Array | None]], levels: Array) -> Array:
    """As `numpy.quantile` of the values, each repeated as often as its whole weight says."""
    if weighted.is_local and weighted.only()[1] is None:
        return np.asarray(np.quantile(weighted.only()[0], levels))
    (count,) = weighted.sum(lambda pair: [len(pair[0]) if pair[1] is None else pair[1].sum()])
    places = levels * (count - 1)
    lower, upper = crossings(weighted, np.r_[np.floor(places), np.ceil(places)]).reshape(2, -1)
    return np.asarray(lower + (upper - lower) * (places % 1))


def _sortable(values: Array) -> Array:
    """Unsigned integers in the same order as the floats."""
    bits = np.ascontiguousarray(values, float).view(np.uint64)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def _next_digits(
    pair: tuple[Array, Array | None], prefixes: Array, above: int, below: int
) -> list[Array]:
    """For the keys that begin with each prefix, a histogram of their bits `below` to `above`."""
    keys, weights = pair
    rest = keys & np.uint64((1 << above) - 1)
    leading = keys ^ rest
    digits = (rest >> np.uint64(below)).astype(np.intp)
    histograms = [
        np.bincount(digits[rows], None if weights is None else weights[rows], 1 << _BITS)
        for rows in (leading == prefix for prefix in prefixes)
    ]
    return [np.array(histograms)]
