"""The best weights on given components, without a rows × components matrix for many rows."""

from typing import NamedTuple

import numpy as np

from countbayes.inference.mix_sqp import SMALLEST_DENSITY, TOLERANCE, Iteration, solve_mixtures
from countbayes.numerics import Array
from countbayes.numerics.threads import slices, threaded_sum
from countbayes.shrinkage.data.rows import RateRows
from countbayes.shrinkage.data.sample import FEW_ROWS, Sample
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import scaled_likelihoods

_CORRECTIONS = 30
"""Exact passes over the rows. Most fits need two, and point masses on long tails six to twelve."""
_LARGEST_TABLE = 15_000_000
"""Rows times components that are held at once: 120 megabytes."""
_BLOCK_VALUES = 98_304
"""A table of this size stays in cache."""
_NEARLY_ENTERING = 1 - 1e-4
"""Compression seldom hides more of a slope than this."""
_PATIENCE = 3
"""Corrections, after which the components in use are solved on all the rows, if those fit."""
_WILD_GAP = 0.5
"""A gap this wide shows rows that compression has missed, which corrections mend too slowly."""


class GridFit(NamedTuple):
    """The last entry of `log` is exact, over all rows and components."""

    gammas: Gammas
    converged: bool
    log: list[Iteration]


def solve_directly(
    rows: RateRows, means: Array, shapes: Array, start: Array | None = None
) -> GridFit:
    """The best weights, from the whole table of rows × components."""
    table, peaks = scaled_likelihoods(rows, means, shapes)
    total = float(rows.weights.sum())
    constant = float(rows.weights @ peaks)
    start = None if start is None else start[None]
    found = solve_mixtures(table[None], rows.weights[None] / total, start)
    log = [step.scaled(total, constant) for step in found.log]
    return GridFit(Gammas(found.proportions[0], means, shapes), found.gap[0] <= TOLERANCE, log)


def fit_weights(sample: Sample, means: Array, shapes: Array, start: Array | None = None) -> GridFit:
    """Solve on compressed rows, then correct that problem's gradient until the exact gap closes."""
    small = sample.compressed(shapes.max(), most=min(20_000, _LARGEST_TABLE // len(means)))
    if sample.size <= FEW_ROWS:
        return solve_directly(small, means, shapes, start)
    rows = sample.shards
    total = float(sample.totals[0])
    table, _ = scaled_likelihoods(small, means, shapes)
    row_weights = small.weights[None] / total
    point = solve_mixtures(table[None], row_weights, None if start is None else start[None])[0][0]
    log: list[Iteration] = []
    for attempt in range(_CORRECTIONS):
        rough = table @ (row_weights[0] / (point @ table + SMALLEST_DENSITY))
        # The first pass cannot close the gap, so it leaves out components far from entering.
        checked = (point > 0) | (rough > _NEARLY_ENTERING) | (attempt > 0)
        slope = rough.copy()
        value, gradient = rows.sum(_exact_pass, Gammas(point, means, shapes).take(checked))
        slope[checked] = gradient / total
        gap = max(float(slope.max()) - 1, 0)
        log.append(Iteration(float(value), total * gap, int(np.count_nonzero(point))))
        if (gap <= TOLERANCE and checked.all()) or attempt == _CORRECTIONS - 1:
            break
        working = (point > 0) | (slope > 1)
        struggling = attempt > _PATIENCE or gap > _WILD_GAP
        if struggling and rows.is_local and sample.size * working.sum() <= _LARGEST_TABLE:
            exact = solve_directly(rows.only(), means[working], shapes[working], point[working])
            point[working] = exact.gammas.weights
        else:
            tilt = np.minimum(slope - rough, 1)
            found = solve_mixtures(
                table[None], row_weights, point[None], tilt=tilt, tolerance=TOLERANCE / 10
            )
            point = found.proportions[0]
    return GridFit(Gammas(point, means, shapes), gap <= TOLERANCE, log)


def _exact_pass(rows: RateRows, gammas: Gammas) -> list[Array]:
    """The log-likelihood, and its gradient in the weights."""

    def block(part: slice) -> list[Array]:
        table, peaks = scaled_likelihoods(rows.take(part), gammas.means, gammas.shapes)
        density = gammas.weights @ table + SMALLEST_DENSITY
        weights = rows.weights[part]
        return [weights @ (np.log(density) + peaks), table @ (weights / density)]

    return threaded_sum(block, slices(rows.size, _BLOCK_VALUES // len(gammas.means)))


def nearest_weights(start: Gammas | None, means: Array, shapes: Array) -> Array | None:
    """Move each component of an earlier prior to the most similar one of this grid."""
    if start is None:
        return None
    distance = np.abs(np.log((start.means[:, None] + 1e-300) / (means + 1e-300)))
    distance += np.abs(start.shapes[:, None] ** -0.5 - shapes**-0.5)
    return np.bincount(distance.argmin(1), start.weights, len(means))
