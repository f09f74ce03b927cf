"""The MLE, including where it lies at infinity.

Separation of the mean is found exactly before fitting. Theta and the zeros can run off too, as
when the counts are not overdispersed: there Newton's step stays large while its gain vanishes.
Either way the runaway rows are fixed at their limit, and what remains is fitted.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from countbayes.inference.gaussian import Gaussian
from countbayes.inference.newton import Maximum, maximise
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.regression.methods.limited_rows import LimitedRows
from countbayes.regression.model.identification import independent_columns, null_space, separate
from countbayes.regression.model.likelihood import SummedLikelihood
from countbayes.regression.model.problem import Problem


class Estimate(NamedTuple):
    gaussian: Gaussian
    """The finite part, with zeros for what is not determined."""
    converged: bool
    directions: list[Array]
    """The estimate runs to infinity along each of these; earlier ones dominate."""
    collinear: Array
    undetermined: Array
    """Columns that span the directions which the remaining rows leave free."""
    rows: Shards[LimitedRows]
    separated: int
    log_series: bool


def estimate(problem: Problem, start: Array) -> Estimate:
    rows = problem.parts.derive(LimitedRows.unlimited)
    widths = [predictor.width for predictor in problem.predictors.values()]
    # If the rows that pin the mean have full rank, nothing is collinear or separated.
    pinned = problem.gram(above=problem.family.floor)
    regular = bool(independent_columns(pinned).all())
    grams = [pinned] * regular
    grams += rows.sum(LimitedRows.active_grams, len(grams)) if len(grams) < len(widths) else []
    usable = [independent_columns(gram) for gram in grams]
    collinear, kept = ~np.concatenate(usable), np.concatenate(usable)
    directions: list[Array] = []
    undetermined, separated, log_series = np.zeros((len(start), 0)), 0, False
    free = None if regular else _free(pinned, usable[0])
    if free is not None and (separation := separate(problem, free)):
        rows = rows.derive(LimitedRows.separated_by, separation)
        separated = int(rows.sum(lambda part: [(part.limits[0] < 0).sum()])[0])
        directions.append(np.pad(separation.direction, (0, len(start) - widths[0])))
    for _ in range(6):
        if directions:
            kept, undetermined = _determined(rows.sum(LimitedRows.active_grams), usable)
        likelihood = SummedLikelihood(rows.derive(LimitedRows.likelihood, kept))
        found = _climb(likelihood, start[kept], problem.max_step()[kept])
        point, step = _embedded(np.column_stack([found.point, found.step]), kept).T
        if len(widths) == 1:
            break  # only theta and the zeros can run off
        falling, running = np.transpose(rows.sum(LimitedRows.count_running, point, step))
        # A truncated count can take its mean and theta to 0 together, which has no such limit.
        log_series = bool(problem.family.floor and len(widths) > 2 and falling[1])
        if log_series or not found.converged:
            break
        direction = np.concatenate(
            [
                _runaway(*rows.sum(LimitedRows.runaway_sums, i, point, step))
                if running[i]
                else np.zeros(width)
                for i, width in enumerate(widths)
            ]
        )
        if not direction.any():
            break
        directions.append(direction)
        rows = rows.derive(LimitedRows.run_off, point, step, direction)
    try:
        root = Gaussian.from_curvature(found.point, found.curvature).root
    except np.linalg.LinAlgError:
        root = np.full(found.curvature.shape, np.nan)
    point = found.point if log_series else found.polished
    gaussian = Gaussian(_embedded(point[:, None], kept)[:, 0], _embedded(root, kept))
    converged = bool(found.converged and np.isfinite(root).all() and not log_series)
    return Estimate(
        gaussian, converged, directions, collinear, undetermined, rows, separated, log_series
    )


def _runaway(still: Array, running: Array, pull: Array) -> Array:
    """The direction that follows the running rows outward and leaves the others still.

    It comes from where they are, since so far out Newton's step can be rounding noise.
    """
    free = null_space(still)
    return np.asarray(free @ np.linalg.lstsq(free.T @ running @ free, free.T @ pull)[0])


def _climb(likelihood: SummedLikelihood, start: Array, max_step: Array) -> Maximum:
    if not len(start):
        return Maximum(start, np.zeros(()), np.zeros((0, 0)), start, np.ones((), bool))
    return maximise(likelihood.derivatives, start, max_step=max_step, tolerance=1e-11)


def _embedded(matrix: Array, mask: Array) -> Array:
    whole = np.zeros((len(mask), matrix.shape[1]))
    whole[mask] = matrix
    return whole


def _free(gram: Array, usable: Array) -> Array:
    """The directions among the `usable` columns that move none of `gram`'s rows."""
    return _embedded(null_space(gram[np.ix_(usable, usable)]), usable)


def _determined(grams: list[Array], usable: list[Array]) -> tuple[Array, Array]:
    """The usable columns that the active rows determine, and the directions that they do not."""
    kept = [columns.copy() for columns in usable]
    for keep, gram, columns in zip(kept, grams, usable, strict=True):
        keep[columns] = independent_columns(gram[np.ix_(columns, columns)])
    return np.concatenate(kept), linalg.block_diag(*map(_free, grams, usable))
