"""A design cut into tiles that stay in cache, in the precision that a kernel asks for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.threads import slices, threaded_map
from countbayes.regression.data.design import Design, tile_rows

MOST_POINTS = 256
# A tile of a wide design has no more of its values than this, so that threads can share the tiles.
_DESIGN_VALUES = 524_288

Terms = Callable[[Array, Array], tuple[Array, Array]]
"""From a tile's X δ, which it may overwrite, and its row values, to sums and to row slopes."""


class _Tile(NamedTuple):
    """Some rows, in only the raw `columns` that they use."""

    columns: Any
    design: Design
    scaled: Design
    values: Array


class Tiles:
    """`values` is (kind, row). The first kind weighs each row's slope in the gradient."""

    def __init__(self, design: Design, values: Array, dtype: type, size: int) -> None:
        self.design = design if dtype is np.float64 else design.astype(dtype)
        self.values: Array = values.astype(dtype)
        self.size, self.decoding = size, design.coding.T
        self._tiles: dict[int, list[_Tile]] = {}

    def sums(self, change: Array, terms: Terms, order: int) -> tuple[Array, Array]:
        """The total of `terms`' sums and, if `order` is 1, X' of its weighted slopes."""
        raw = np.asarray(self.design.coding @ change.T, dtype=self.values.dtype, order="C")

        def add_tile(tile: _Tile) -> tuple[Array, Any]:
            sums, slopes = terms(tile.design.raw_times(raw[tile.columns]), tile.values)
            return sums, order and tile.scaled.raw_transpose_times(slopes)

        most = tile_rows(max(len(self.design.dense), 1), _DESIGN_VALUES)
        tiles = self._split(min(tile_rows(max(len(change), 16), self.size), most))
        # A few tiles are too little work to repay waking a thread.
        found = map(add_tile, tiles) if len(tiles) <= 4 else threaded_map(add_tile, tiles)
        total: Any = np.zeros(1)  # in double precision
        products = np.zeros(raw.shape)
        for tile, (sums, product) in zip(tiles, found, strict=True):
            total = total + sums
            if order:
                products[tile.columns] += product
        return total, (self.decoding @ products).T if order else change

    def _split(self, rows: int) -> list[_Tile]:
        if rows not in self._tiles:
            parts = slices(self.design.rows, rows)
            self._tiles = {rows: [_tile(self.design.take(p), self.values[:, p]) for p in parts]}
        return self._tiles[rows]


def in_groups(
    batch: Callable[[Array, int], tuple[Array, Array]], points: Array, order: int
) -> tuple[Array, Array]:
    parts = (batch(points[part], order) for part in slices(len(points), MOST_POINTS))
    values, slopes = zip(*parts, strict=True)
    return np.concatenate(values), np.concatenate(slopes)


def _tile(design: Design, values: Array) -> _Tile:
    dense, cells, values = np.ascontiguousarray(design.dense), design.cells, values.copy()
    if cells is None:
        scaled = Design(dense * values[0], None, None)
        return _Tile(slice(None), Design(dense, None, None), scaled, values)
    used = np.flatnonzero(np.bincount(cells.indices, minlength=1))
    columns, cells = np.r_[: len(dense), len(dense) + used], cells[:, used]
    scaled = Design(dense * values[0], cells.multiply(values[0, :, None]).tocsc(), None)
    return _Tile(columns, Design(dense, cells, None), scaled, values)
