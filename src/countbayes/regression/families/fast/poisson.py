"""With δ = X(γ − mode) and μ the means at the mode, the change is y'δ − μ' expm1(δ).

That is one product, one `expm1` and one more product.
"""

import numpy as np

from countbayes.numerics import Array
from countbayes.regression.families.fast import Rows
from countbayes.regression.families.fast.tiles import MOST_POINTS, Tiles, in_groups

_TILE = 131_072
# With many unknowns and few rows for each, a tile's sum is too large for single precision to add up
# well. Its rows are then dealt into lanes, whose sums are added in double precision.
_MANY_UNKNOWNS, _FEW_ROWS_EACH, _LANES = 1000, 15, 8


class PoissonKernel:
    def __init__(self, likelihood: Rows, mode: Array, dtype: type) -> None:
        design, weights = likelihood.designs[0], likelihood.row_weights
        means = weights * np.exp(likelihood.predictors(mode)[0])
        values = means[None]
        if design.width > max(_MANY_UNKNOWNS, design.rows / _FEW_ROWS_EACH):
            is_in_lane = np.arange(len(means)) % _LANES == np.arange(_LANES)[:, None]
            values = np.vstack([means, means * is_in_lane])
        self.mode, self.tiles = mode, Tiles(design, values, dtype, _TILE)
        self.totals = design.transpose_times(weights * likelihood.counts)
        self.score = design.transpose_times(weights * likelihood.counts - means)

    def batch(self, points: Array, order: int) -> tuple[Array, Array]:
        if len(points) > MOST_POINTS:
            return in_groups(self.batch, points, order)
        change = points - self.mode
        growth, slopes = self.tiles.sums(change, _terms, order)
        return change @ self.totals - growth, self.score - slopes if order else change


def _terms(change: Array, means: Array) -> tuple[Array, Array]:
    growth = np.expm1(change, out=change)
    if len(means) == 1:
        return means[0] @ growth, growth
    return (means[1:] @ growth).sum(0, dtype=float), growth
