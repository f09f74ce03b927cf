"""The fast path for Poisson chains: the log-likelihood as a change from the mode.

With δ = X(γ − mode) the change is y'δ − μ' expm1(δ), μ being the means at the mode. That is one
product, one `expm1` and one more product. No large terms cancel, so single precision, at twice
the speed, is usually enough; it is checked against double precision before it is used.
"""

from dataclasses import replace

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.threads import slices, threaded_sum
from countbayes.regression.design import Design
from countbayes.regression.likelihood import Likelihood, tile_rows

_TILE = 131_072
_TOLERANCE = 1e-3


class PoissonKernel:
    def __init__(self, likelihood: Likelihood, mode: Array, dtype: type = np.float64) -> None:
        design, weights = likelihood.designs[0], likelihood.row_weights
        means = weights * np.exp(likelihood.predictors(mode)[0])
        self.mode, self.dtype = mode, dtype
        self.totals = design.transpose_times(weights * likelihood.counts)
        self.score = design.transpose_times(weights * likelihood.counts - means)
        self.design = design if dtype is np.float64 else design.astype(dtype)
        self.means: Array = means.astype(dtype)
        self.tiles: dict[int, list[tuple[Design, Design, Array]]] = {}

    def _split(self, size: int) -> list[tuple[Design, Design, Array]]:
        """Each tile's design, the same with rows times their means, and the means."""
        if size not in self.tiles:
            tiles = []
            for part in slices(self.design.rows, size):
                design, means = self.design.take(part), self.means[part]
                design = replace(design, dense=np.ascontiguousarray(design.dense))
                cells = None if design.cells is None else design.cells.multiply(means[:, None])
                scaled = Design(design.dense * means, cells, design.coding)
                tiles.append((design, scaled, means))
            self.tiles = {size: tiles}
        return self.tiles[size]

    def batch(self, points: Array, order: int) -> tuple[Array, Array]:
        if len(points) > 256:
            parts = (self.batch(points[part], order) for part in slices(len(points), 256))
            values, slopes = zip(*parts, strict=True)
            return np.concatenate(values), np.concatenate(slopes)
        change = points - self.mode
        raw = np.asarray(self.design.coding @ change.T, dtype=self.dtype, order="C")

        def add_tile(tile: tuple[Design, Design, Array]) -> list[Array]:
            design, scaled, means = tile
            growth = design.raw_times(raw)
            np.expm1(growth, out=growth)
            sums = (
                [means @ growth, scaled.raw_transpose_times(growth)] if order else [means @ growth]
            )
            return [part.astype(float) for part in sums]

        tiles = self._split(tile_rows(self.design, max(len(points), 16), _TILE))
        if len(tiles) <= 4:  # too little work to repay waking a thread
            sums = [sum(parts) for parts in zip(*map(add_tile, tiles), strict=True)]
        else:
            sums = threaded_sum(add_tile, tiles)
        gradients = self.score - (self.design.coding.T @ sums[1]).T if order else change
        return change @ self.totals - sums[0], gradients


def fastest_kernel(
    likelihood: Likelihood, mode: Array, probes: Array
) -> PoissonKernel | Likelihood:
    """Single precision if its log density is within 0.001 at `probes`, which should lie wide."""
    if np.min(likelihood.predictors(mode)[0]) < -60:
        return likelihood  # such a mean can underflow here and yet matter at another point
    if likelihood.designs[0].dense.size > 50_000_000:
        return likelihood  # the kernel's copies of the design would outweigh its speed
    double, single = PoissonKernel(likelihood, mode), PoissonKernel(likelihood, mode, np.float32)
    error = np.abs(single.batch(probes, 0)[0] - double.batch(probes, 0)[0])
    return single if np.all(error < _TOLERANCE) else double
