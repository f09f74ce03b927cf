"""With δ = X(γ − mode) and μ the means at the mode, the change is y'δ − μ' expm1(δ).

That is one product, one `expm1` and one more product.
"""

from functools import partial

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.executor import Executor
from countbayes.regression.data.tiles import Terms, Tiles
from countbayes.regression.families.fast import MOST_POINTS, Rows, in_groups, sums_of_change

# With many unknowns and few rows for each, a tile's sum is too large for single precision to add up
# well. Its rows are then dealt into lanes, whose sums are added in double precision.
_MANY_UNKNOWNS = 1000
_FEW_ROWS_EACH = 15
_LANES = 8


class PoissonKernel:
    """The Poisson log-likelihood, as a change from `mode`."""

    def __init__(self, likelihood: Rows, mode: Array, executor: Executor) -> None:
        design = likelihood.designs[0]
        weights = likelihood.row_weights
        means = weights * np.exp(likelihood.predictors(mode)[0])
        lanes = means[None]
        if design.width > max(_MANY_UNKNOWNS, design.rows / _FEW_ROWS_EACH):
            is_in_lane = np.arange(len(means)) % _LANES == np.arange(_LANES)[:, None]
            lanes = means * is_in_lane
        self.mode = mode
        self.tiles = Tiles(executor, [design], [lanes], scale=means)
        self.totals = design.transpose_times(weights * likelihood.counts)
        self.score = design.transpose_times(weights * likelihood.counts - means)

    def batch(self, points: Array, order: int) -> tuple[Array, Array]:
        """Values up to a constant and, if `order` is 1, gradients, for each row of `points`."""
        if len(points) > MOST_POINTS:
            return in_groups(self, points, order)
        change = points - self.mode
        growth, slopes = sums_of_change(self.tiles, change, partial(_terms, order))
        return change @ self.totals - growth, self.score - slopes if order else change


def _terms(order: int, predictors: list[Array], vectors: list[Array]) -> Terms:
    growth = np.expm1(predictors[0], out=predictors[0])
    (lanes,) = vectors
    sums = (
        np.dot(lanes[0], growth) if len(lanes) == 1 else np.dot(lanes, growth).sum(0, dtype=float)
    )
    return Terms(sums, [growth] * order)
