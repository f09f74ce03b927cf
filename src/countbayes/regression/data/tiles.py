"""One pass over the rows: from coefficients to predictors, and from the rows' results to sums."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.executor import Executor
from countbayes.numerics.threads import add_entries
from countbayes.regression.data.design import Design

# A tile of a wide design has no more of its values than this, so that threads can share the tiles.
_DESIGN_VALUES = 524_288
# Fewer tiles than this are too little work to repay waking a thread.
_FEWEST_TILES = 4
# The cuts of the rows that are kept: Newton's, and those for two numbers of points.
_KEPT_CUTS = 3


class Terms(NamedTuple):
    """What the rows of a tile give."""

    totals: Any
    """Any array of sums over them."""
    slopes: Sequence[Any] = ()
    """For X' r: each row's derivative in each predictor, shaped (row, point)."""
    curvatures: Sequence[Sequence[Any]] = ()
    """For X' W X at one point: a lower triangle over the predictors, of one weight a row."""


class Sums(NamedTuple):
    """The same over all rows, in the coefficients."""

    totals: Array
    gradients: list[Array]
    """For each predictor, shaped (coefficient, point)."""
    grams: dict[tuple[int, int], Array]


RowFunction = Callable[[list[Any], list[Any]], Terms]
"""From a tile's predictors, which it may overwrite, and its vectors."""


class _Tile(NamedTuple):
    designs: list[Design]
    scaled: list[Design]
    """With each row times its scale."""
    columns: list[Any]
    """The raw columns of each design that these rows use."""
    vectors: list[Any]


class Tiles:
    """Some `designs`, and `vectors` whose last axes run over the same rows, cut to stay in cache.

    Vectors take the executor's precision, unless their number is in `doubles`. A design in
    `constant` has the same row throughout. `scale` multiplies each row's slopes at no cost in a
    pass. With that, or in another precision, the tiles are copies and can give no curvature.
    """

    def __init__(
        self,
        executor: Executor,
        designs: list[Design],
        vectors: list[Array | None],
        *,
        scale: Array | None = None,
        doubles: Sequence[int] = (),
        constant: Sequence[int] = (),
    ) -> None:
        self.executor = executor
        self.designs = designs
        self.vectors = vectors
        self.scale = scale
        self.doubles = doubles
        self.constant = constant
        self.is_copied = scale is not None or executor.precision is not np.float64
        self._decodings = [design.coding.T for design in designs]
        self._cuts: dict[int, list[_Tile]] = {}

    def cut(self, points: int, values: int) -> list[slice]:
        """Blocks whose work arrays for so many `points` have about so many `values`."""
        design = self.designs[0]
        width = max(points, len(design.dense) * values // _DESIGN_VALUES)
        if design.cells is not None and not self.is_copied:
            # A tile must be large enough to repay a sum over all the cells.
            values = max(values, 4 * width * design.cells.shape[1])
        return self.executor.blocks(design.rows, width, values)

    def sums(self, points: list[Array], function: RowFunction, blocks: list[slice]) -> Sums:
        """`points` has each design's coefficients, shaped (coefficient, point)."""
        executor = self.executor
        count = len(self.designs)
        raws = [executor.place(d.coding @ p) for d, p in zip(self.designs, points, strict=True)]

        def add_tile(tile: _Tile | slice) -> list[Any]:
            return self._add(self._tile(tile) if isinstance(tile, slice) else tile, raws, function)

        tiles = self._kept(blocks)
        fewest = _FEWEST_TILES if points[0].shape[1] > 1 or self.is_copied else 1
        if self.is_copied and any(design.cells is not None for design in self.designs):
            runs = executor.runs(lambda run: [*map(add_tile, run)], tiles, fewest)
            totals, *rest = self._scattered(tiles, [sums for run in runs for sums in run], raws)
        else:
            totals, *rest = executor.sum(add_tile, tiles, fewest)
        gradients = [back @ sums for back, sums in zip(self._decodings, rest, strict=False)]
        pairs = ((i, j) for i in range(count) for j in range(i + 1))
        grams = {
            (i, j): self.designs[i].code_gram(rest[start : start + 4], self.designs[j])
            for (i, j), start in zip(pairs, range(count, len(rest), 4), strict=False)
        }
        return Sums(totals, gradients, grams)

    def _add(self, tile: _Tile, raws: list[Any], function: RowFunction) -> list[Any]:
        predictors = [
            (design.take(slice(1)) if i in self.constant else design).raw_times(raw[columns])
            for i, (design, raw, columns) in enumerate(
                zip(tile.designs, raws, tile.columns, strict=True)
            )
        ]
        terms = function(predictors, tile.vectors)
        sums = [terms.totals, *map(Design.raw_transpose_times, tile.scaled, terms.slopes)]
        for design, row in zip(tile.designs, terms.curvatures, strict=False):
            for other, weights in zip(tile.designs, row, strict=False):
                sums += design.raw_gram(weights, other)
        return sums

    def _scattered(self, tiles: list[Any], found: list[list[Any]], raws: list[Any]) -> list[Any]:
        """The total of tiles' sums that each cover only their own columns."""
        fetch = self.executor.fetch
        products = [np.zeros(raw.shape) for raw in raws[: len(found[0]) - 1]]
        for tile, (_, *parts) in zip(tiles, found, strict=True):
            for product, columns, part in zip(products, tile.columns, parts, strict=False):
                product[columns] += fetch(part)
        return add_entries([fetch(sums[0])] for sums in found) + products

    def _kept(self, blocks: list[slice]) -> list[Any]:
        """The tiles; but borrowed columns are computed anew in each pass, from their blocks."""
        if any(design.is_borrowed for design in self.designs):
            return blocks
        if (tiles := self._cuts.get(len(blocks))) is None:
            is_block = blocks == self.designs[0].blocks  # the designs keep those for other passes

            def cut_run(run: Sequence[slice]) -> list[_Tile]:
                return [self._tile(rows, is_block=is_block) for rows in run]

            runs = self.executor.runs(cut_run, blocks, _FEWEST_TILES)
            tiles = [tile for run in runs for tile in run]
            kept = [*self._cuts.items()][1 - _KEPT_CUTS :] if not self.is_copied else []
            self._cuts = dict([*kept, (len(blocks), tiles)])
        return tiles

    def _tile(self, rows: slice, *, is_block: bool = False) -> _Tile:
        place = self.executor.place
        vectors = [
            None if v is None else place(v[..., rows], np.float64 if i in self.doubles else None)
            for i, v in enumerate(self.vectors)
        ]
        designs = [d.block(rows) if is_block else d.take(rows) for d in self.designs]
        if self.executor.is_plain and not self.is_copied:
            return _Tile(designs, designs, [slice(None)] * len(designs), vectors)
        parts = [self._copied(design, rows) for design in designs]
        own, scaled, columns = map(list, zip(*parts, strict=True))
        return _Tile(own, scaled, columns, vectors)

    def _copied(self, design: Design, rows: slice) -> tuple[Design, Design, Any]:
        place = self.executor.place
        dense = design.dense
        cells = design.cells
        columns: Any = slice(None)
        if cells is not None and self.is_copied:
            used = np.flatnonzero(np.bincount(cells.indices, minlength=1))
            columns = np.concatenate([np.arange(len(dense)), len(dense) + used])
            cells = cells[:, used]
        own = Design(place(dense), None if cells is None else place(cells), None)
        if self.scale is None:
            return own, own, columns
        scale = self.scale[rows]
        cells = None if cells is None else place(cells.multiply(scale[:, None]).tocsc())
        return own, Design(place(dense * scale), cells, None), columns
