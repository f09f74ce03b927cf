"""Fast paths for chains: the log-likelihood as a change from the mode.

In that form no large terms cancel, so single precision, at twice the speed, is usually enough. It
is checked against double precision before it is used.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.executor import Executor
from countbayes.numerics.threads import slices
from countbayes.regression.data import borrowed
from countbayes.regression.data.design import Design
from countbayes.regression.data.tiles import RowFunction, Tiles

MOST_POINTS = 256

# Rows × points in one tile, whose work array then stays in the core's cache.
_TILE = 131_072
# Fewer points get the tiles of this many: longer ones would add up badly in single precision.
_FEWEST_POINTS = 16
# In the log density. It changes an acceptance probability by as much.
_TOLERANCE = 1e-3
# A mean this small can underflow at the mode, and yet matter at another point.
_LOWEST_LOG_MEAN = -60


class Kernel(Protocol):
    """What a sampler needs of a likelihood."""

    def batch(self, points: Array, order: int) -> tuple[Array, Array]:
        """Values up to a constant and, if `order` is 1, gradients, for each row of `points`."""


class Rows(Kernel, Protocol):
    """The plain likelihood, from which a fast kernel is made."""

    @property
    def counts(self) -> Array:
        """Of the rows."""

    @property
    def row_weights(self) -> Array:
        """Of the rows; ones if they have none."""

    @property
    def designs(self) -> list[Design]:
        """One for each predictor."""

    @property
    def executor(self) -> Executor:
        """Of its rows' arithmetic."""

    @property
    def split(self) -> Any:
        """The family's cheaper form, or None."""

    def predictors(self, point: Array) -> list[Array]:
        """Each one's value in every row."""


KernelMaker = Callable[[Executor], Kernel]


def sums_of_change(tiles: Tiles, change: Array, function: RowFunction) -> tuple[Array, Array]:
    """The totals and, if it gives slopes, their gradients as rows, for one predictor's `change`."""
    blocks = tiles.cut(max(len(change), _FEWEST_POINTS), _TILE)
    totals, gradients, _ = tiles.sums([change.T], function, blocks)
    return totals, gradients[0].T if gradients else change


def in_groups(kernel: Kernel, points: Array, order: int) -> tuple[Array, Array]:
    """`kernel.batch`, for more than `MOST_POINTS`."""
    parts = (kernel.batch(points[part], order) for part in slices(len(points), MOST_POINTS))
    values, slopes = zip(*parts, strict=True)
    return np.concatenate(values), np.concatenate(slopes)


class Rounded(NamedTuple):
    """Any kernel in single precision, with its `double` for the points at which that overflows."""

    single: Kernel
    double: Kernel

    def batch(self, points: Array, order: int) -> tuple[Array, Array]:
        """Values up to a constant and, if `order` is 1, gradients, for each row of `points`."""
        # The parts that stay in double precision must see the very same points.
        values, gradients = self.single.batch(points.astype(np.float32).astype(float), order)
        is_lost = ~np.isfinite(values + gradients.sum(1))
        if is_lost.any():
            values[is_lost], gradients[is_lost] = self.double.batch(points[is_lost], order)
        return values, gradients


def fastest(make: KernelMaker | None, rows: Rows, mode: Array, probes: Array) -> Kernel:
    """Single precision if its log density is within 0.001 at `probes`, which should lie wide."""
    if make is None or rows.designs[0].dense.size >= borrowed.LARGE_DESIGN:
        return rows  # the kernel's copies of a large design would outweigh its speed
    if np.min(rows.predictors(mode)[0]) < _LOWEST_LOG_MEAN:
        return rows
    double = make(rows.executor)
    single = make(replace(rows.executor, precision=np.float32))
    error = np.abs(single.batch(probes, 0)[0] - double.batch(probes, 0)[0])
    return single if np.all(error < _TOLERANCE) else double
