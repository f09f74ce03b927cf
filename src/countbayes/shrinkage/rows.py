"""Weighted (count, exposure) rows, and two ways to have fewer of them."""

from typing import NamedTuple

import numpy as np

from countbayes.numerics import Array

_MANY_COUNTS = 2_000


class Rows(NamedTuple):
    """The last axis runs over rows; a first axis, where present, over separate problems."""

    counts: Array
    exposure: Array
    weights: Array

    @property
    def size(self) -> int:
        return int(self.counts.shape[-1])

    def take(self, chosen: Array | slice) -> "Rows":
        return Rows(*(column[..., chosen] for column in self))

    def informative(self) -> "Rows":
        """The rows that say something about the prior."""
        useful = (self.exposure > 0) & (self.weights > 0)
        return self if useful.all() else self.take(useful)

    def pooled_rate(self) -> Array:
        """Total count over total exposure; half an event stands in for none."""
        events = np.vecdot(self.weights, self.counts)
        return np.asarray(
            np.where(events > 0, events, 0.5) / np.vecdot(self.weights, self.exposure)
        )

    def quantiles(self, values: Array, levels: Array | list[float]) -> Array:
        return np.asarray(np.quantile(values, levels, weights=self.weights, method="inverted_cdf"))


def distinct(values: Array) -> tuple[Array, Array]:
    """Sorted distinct values and each value's place among them, unsorted for small whole ones."""
    if values.max() < 4 * values.size + 256 and ((whole := values.astype(np.intp)) == values).all():
        present = np.bincount(whole.ravel()) > 0
        return np.flatnonzero(present).astype(float), (present.cumsum() - 1)[whole]
    levels, places = np.unique(values, return_inverse=True)
    return levels, places.reshape(values.shape)


def collapse(rows: Rows) -> tuple[Rows, Array]:
    """Distinct rows sorted by count, then exposure, and each input row's place among them."""
    levels, places = distinct(rows.counts)
    if rows.exposure.min() == rows.exposure.max():
        exposure = np.full(len(levels), rows.exposure[0])
        return Rows(levels, exposure, np.bincount(places, rows.weights)), places
    order = np.argsort(rows.exposure)
    # Narrow integers get NumPy's radix sort, several times faster than a lexicographic one.
    order = order[np.argsort(places.astype(np.min_scalar_type(len(levels)))[order], kind="stable")]
    counts, exposure = rows.counts[order], rows.exposure[order]
    first = np.ones(rows.size, dtype=bool)
    first[1:] = (counts[1:] != counts[:-1]) | (exposure[1:] != exposure[:-1])
    places[order] = first.cumsum() - 1
    return Rows(counts[first], exposure[first], np.bincount(places, rows.weights)), places


def compress(rows: Rows, sharpest: float = np.inf, most: int = 20_000, least: int = 2_000) -> Rows:
    """About `most` rows at most, whose weighted sums of smooth functions match those of `rows`.

    Each bin of (count, log exposure) becomes a two-point Gauss rule, exact for cubics. Bins follow
    the width of the likelihood under gammas of shape up to `sharpest`. Up to `least` rows are kept
    as they are.
    """
    if rows.size <= least:
        return rows
    counts, position = rows.counts, np.log(rows.exposure)
    levels, group = distinct(counts)
    if len(levels) > min(_MANY_COUNTS, most // 40):
        # Too many counts to keep apart: pool those within a tenth, keeping each row's raw rate.
        pool = distinct(np.ceil(10 * np.log1p(levels / 2)))[1][group]
        levels = np.bincount(pool, rows.weights * counts) / np.bincount(pool, rows.weights)
        position += np.log((levels[pool] + 1e-9) / (counts + 1e-9))
        group = pool
    origin = position.min()
    position -= origin
    widths = 0.2 / np.sqrt(1 + np.minimum(levels, min(sharpest, 1e8)))
    while True:
        scaled = position / widths[group]
        cell = np.floor(scaled)
        stride = cell.max() + 1
        keys, bins = distinct(group * stride + cell)
        if 2 * len(keys) <= most or stride == 1:
            break
        widths *= 1.5
    offsets, weights = _gauss_pairs(scaled - cell, rows.weights, bins)
    owner = (keys // stride).astype(np.intp)
    exposure = np.exp(origin + ((keys % stride)[:, None] + offsets) * widths[owner, None])
    return Rows(np.repeat(levels[owner], 2), exposure.ravel(), weights.ravel()).informative()


def _gauss_pairs(values: Array, weights: Array, bins: Array) -> tuple[Array, Array]:
    """For each bin, two nodes and weights with its total weight and first three moments."""
    total = np.bincount(bins, weights)
    mean = np.bincount(bins, weights * values) / total
    centred = values - mean[bins]
    squares = weights * centred * centred
    variance = np.bincount(bins, squares) / total
    spread = variance > 1e-14
    shift = np.where(spread, np.bincount(bins, squares * centred) / total / variance / 2, 0)
    reach = np.where(spread, np.sqrt(variance + shift**2), 0)
    share = np.where(spread, (1 + shift / reach) / 2, 1)
    nodes = (mean + shift)[:, None] + reach[:, None] * [-1, 1]
    return nodes, total[:, None] * np.column_stack([share, 1 - share])
