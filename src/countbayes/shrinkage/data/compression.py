"""A few thousand weighted rows whose sums of smooth functions match those of very many."""

from typing import Any, NamedTuple

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.shrinkage.data.rows import RateRows, distinct

_MANY_COUNTS = 2_000
"""More distinct counts than this are pooled, since each needs bins of its own."""
# Pools a tenth wide reach the largest float.
_POOLS = 7_100
_FINE_BIN, _COARSE_BIN = 0.2, 0.6
"""In SDs of the likelihood. A gamma could lock on to the two nodes of a much wider bin."""
_WIDENING = 1.5
"""Few enough tries, without making the bins much wider than they need be."""
_BLUNTEST = 100
"""Bins are widened for all counts before they give up gammas of this shape."""


class Compressed(NamedTuple):
    """Rows that stand for many, under gammas whose shape is at most `sharpest`."""

    rows: RateRows
    sharpest: float = np.inf

    def scaled(self, factor: Any) -> "Compressed":
        """With every exposure multiplied by `factor`."""
        return self._replace(rows=self.rows._replace(exposure=self.rows.exposure * factor))


class _Placed(NamedTuple):
    """Each row's group of counts, its log exposure, and its weight."""

    group: Array
    position: Array
    weights: Array


class _Binned(NamedTuple):
    """The keys of the bins in use; each row's place among them, its offset and its weight."""

    keys: Array
    bins: Array
    offsets: Array
    weights: Array


def compress(rows: Shards[RateRows], sharpest: float, most: int) -> Compressed:
    """About `most` rows at most.

    Each bin of (count, log exposure) becomes a two-point Gauss rule, exact for cubics. Bins follow
    the width of the likelihood under gammas of shape up to `sharpest`, or of a lower shape if
    that would take too many.
    """
    levels, placed = _grouped(rows, min(_MANY_COUNTS, most // 40))
    ends = np.array(placed.map(_ends))
    origin = ends[:, 0].min()
    span = ends[:, 1].max() - ends[:, 0].min()
    bin_size = _FINE_BIN
    while True:
        resolved = np.minimum(levels, min(sharpest, 1e8))
        widths = bin_size / np.sqrt(1 + resolved)
        stride = np.floor(span / widths.min()) + 1
        binned = placed.derive(_binned, origin, widths, stride)
        keys = binned.reduce(lambda part: part.keys, _union)
        if 2 * len(keys) <= most or stride == 1:
            break
        if bin_size < _COARSE_BIN or resolved.max() <= _BLUNTEST:
            bin_size *= _WIDENING
        else:
            sharpest = max(resolved.max() / max(_WIDENING, 2 * len(keys) / most) ** 2, _BLUNTEST)
    offsets, weights = _gauss_pairs(binned, keys)
    owner = (keys // stride).astype(np.intp)
    exposure = np.exp(origin + ((keys % stride)[:, None] + offsets) * widths[owner, None])
    nodes = RateRows(np.repeat(levels[owner], 2), exposure.ravel(), weights.ravel()).informative()
    return Compressed(nodes, sharpest if sharpest < levels.max() else np.inf)


def _union(parts: list[Array]) -> Array:
    return np.unique(np.concatenate(parts))


def _grouped(rows: Shards[RateRows], most: int) -> tuple[Array, Shards[_Placed]]:
    """Each group's count, and the rows placed in the groups."""
    counted = rows.derive(lambda part: (part, *distinct(part.counts)))
    levels = counted.reduce(
        lambda part: part[1][: most + 1], lambda parts: _union(parts)[: most + 1]
    )
    if len(levels) <= most:
        return levels, counted.derive(_by_count, levels)
    # Too many counts to keep apart: pool those within a tenth, keeping each row's raw rate.
    pooled = counted.derive(lambda part: (part[0], _pool(part[1])[part[2]]))
    weights, events = pooled.sum(_pool_totals)
    levels = (events / weights)[weights > 0]
    return levels, pooled.derive(_by_pool, levels, np.cumsum(weights > 0) - 1)


def _by_count(counted: tuple[RateRows, Array, Array], levels: Array) -> _Placed:
    rows, own, places = counted
    group = places if len(own) == len(levels) else np.searchsorted(levels, own)[places]
    return _Placed(group, np.log(rows.exposure), rows.weights)


def _pool(counts: Array) -> Array:
    return np.asarray(np.ceil(10 * np.log1p(counts / 2)).astype(np.intp))


def _pool_totals(pooled: tuple[RateRows, Array]) -> list[Array]:
    (counts, _, weights), pool = pooled
    return [np.bincount(pool, weights, _POOLS), np.bincount(pool, weights * counts, _POOLS)]


def _by_pool(pooled: tuple[RateRows, Array], levels: Array, groups: Array) -> _Placed:
    (counts, exposure, weights) = pooled[0]
    group = groups[pooled[1]]
    position = np.log(exposure) + np.log((levels[group] + 1e-9) / (counts + 1e-9))
    return _Placed(group, position, weights)


def _ends(part: _Placed) -> tuple[float, float]:
    return part.position.min(initial=np.inf), part.position.max(initial=-np.inf)


def _binned(part: _Placed, origin: float, widths: Array, stride: float) -> _Binned:
    scaled = (part.position - origin) / widths[part.group]
    cell = np.floor(scaled)
    return _Binned(*distinct(part.group * stride + cell), scaled - cell, part.weights)


def _moments(part: _Binned, keys: Array, centres: Array | None) -> list[Array]:
    """Each bin's weighted sums of powers 0 and 1, or of powers 2 and 3 about `centres`."""
    own = np.searchsorted(keys, part.keys)
    values = part.offsets
    terms = part.weights
    if centres is not None:
        values = values - centres[own][part.bins]
        terms = terms * values * values
    sums = np.zeros((2, len(keys)))
    sums[:, own] = np.bincount(part.bins, terms), np.bincount(part.bins, terms * values)
    return [sums]


def _gauss_pairs(binned: Shards[_Binned], keys: Array) -> tuple[Array, Array]:
    """For each bin, two nodes and weights with its total weight and first three moments."""
    total, first = binned.sum(_moments, keys, None)[0]
    mean = first / total
    variance, third = binned.sum(_moments, keys, mean)[0] / total
    spread = variance > 1e-14
    shift = np.where(spread, third / variance / 2, 0)
    half_gap = np.where(spread, np.sqrt(variance + shift**2), 0)
    lower_weight = np.where(spread, (1 + shift / half_gap) / 2, 1)
    nodes = (mean + shift)[:, None] + half_gap[:, None] * [-1, 1]
    return nodes, total[:, None] * np.column_stack([lower_weight, 1 - lower_weight])
