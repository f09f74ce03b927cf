"""The likelihood's supremum, including where it lies at infinity.

Separation of the mean is found exactly before fitting. Theta and the zeros can run off too, as
when the counts are not overdispersed: there Newton's step stays large while its gain vanishes.
Either way the runaway rows are fixed at their limit, and what remains is fitted.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from countbayes.inference.gaussian import Gaussian
from countbayes.inference.newton import Maximum, maximise
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.progress import report
from countbayes.regression.data.collinearity import independent_columns, null_space
from countbayes.regression.families.two_part import ZeroInflated
from countbayes.regression.methods.climb import climb
from countbayes.regression.methods.limited_rows import LimitedRows
from countbayes.regression.methods.starts import inflation_starts
from countbayes.regression.model.identification import separate
from countbayes.regression.model.likelihood import Likelihood, SummedLikelihood
from countbayes.regression.model.problem import Problem

# Log-likelihoods this close belong to one maximum.
_SAME_HEIGHT = 1e-6
_MOST_LIMITS = 6
_NO_CURVATURE = 1e-4
# Chance maxima gain a few log units for each column, so inflation that gains more has no rival.
_CLEAR_GAIN = 30
_A_COLUMN = 3
# A climb has up to this many stages, each of so many steps, and ends at so small a gain.
_MOST_STAGES = 10
_STAGE = 30
_SETTLED = 1e-7


class Supremum(NamedTuple):
    """In the standardised coefficients, and the hyperparameters."""

    gaussian: Gaussian
    """The finite part, with zeros for what is not determined."""
    converged: bool
    directions: list[Array]
    """The estimate runs to infinity along each of these; earlier ones dominate."""
    collinear: Array
    undetermined: Array
    """Columns that span the directions which the remaining rows leave free."""
    aliased: Array
    """The same for the directions that make the `collinear` columns from the others."""
    rows: Shards[LimitedRows]
    separated: int
    log_series: bool
    is_on_boundary: Array
    """Marks the hyperparameters that have run to an SD of 0 or a correlation of ±1."""


class _Summit(NamedTuple):
    """Where one climb ended, in the `kept` coefficients."""

    found: Maximum
    kept: Array
    directions: list[Array]
    undetermined: Array
    rows: Shards[LimitedRows]
    log_series: bool

    @property
    def point(self) -> Array:
        return _embedded(self.found.point[:, None], self.kept)[:, 0]


def find_supremum(problem: Problem, start: Array) -> Supremum:
    """The highest of the likelihood's maxima, which may lie at infinity."""
    rows = problem.parts.derive(LimitedRows.unlimited)
    count = len(problem.predictors)
    # If the rows that pin the mean have full rank, nothing is collinear or separated.
    pinned = problem.gram(above=problem.family.floor)
    is_regular = bool(independent_columns(pinned).all())
    grams = [pinned] if is_regular else []
    grams += rows.sum(LimitedRows.active_grams, len(grams)) if len(grams) < count else []
    usable = [independent_columns(gram) for gram in grams]
    collinear = _padded(~np.concatenate(usable), len(start))
    aliased = linalg.block_diag(*map(null_space, grams)) if collinear.any() else np.zeros((0, 0))
    aliased = _padded(aliased, len(start))
    directions = []
    separated = 0
    if not is_regular and (separation := separate(problem, _free(pinned, usable[0]))):
        rows = rows.derive(LimitedRows.separated_by, separation)
        separated = int(rows.sum(lambda part: [(part.limits[0] < 0).sum()])[0])
        directions.append(_padded(separation.direction, len(start)))
    start = _without(start, aliased, collinear)
    best = _highest(problem, partial(_ascend, problem, rows, usable, directions), start)
    found = best.found
    # On its boundary a hyperparameter leaves no curvature behind.
    is_on_boundary = np.zeros(len(start), dtype=bool)
    is_on_boundary[best.kept] = np.diag(found.curvature) < _NO_CURVATURE
    is_on_boundary[: problem.layout.width] = False
    is_free = best.kept & ~is_on_boundary
    curvature = found.curvature[np.ix_(is_free[best.kept], is_free[best.kept])]
    root = _covariance_root(curvature)
    point = found.point if best.log_series else found.polished
    return Supremum(
        Gaussian(_embedded(point[:, None], best.kept)[:, 0], _embedded(root, is_free)),
        bool(found.converged and np.isfinite(root).all() and not best.log_series),
        best.directions,
        collinear,
        best.undetermined,
        aliased,
        best.rows,
        separated,
        best.log_series,
        is_on_boundary,
    )


def _covariance_root(curvature: Array) -> Array:
    """NaN unless the curvature is positive. On a plateau, rounding must not decide that."""
    size = len(curvature)
    for nugget in (0, size * np.finfo(float).eps * np.trace(curvature)):
        with suppress(np.linalg.LinAlgError):
            return Gaussian.from_curvature(np.zeros(size), curvature + nugget * np.eye(size)).root
    return np.full(curvature.shape, np.nan)


def _highest(problem: Problem, ascend: Callable[[Array], _Summit], start: Array) -> _Summit:
    """Inflated zeros can be explained in several ways, each a local maximum."""
    best = ascend(start)
    layout = problem.layout
    family = problem.family
    # With effects in the model each climb is too dear to repeat dozens of times.
    if (
        not isinstance(family, ZeroInflated)
        or problem.predictors["zeros"].width == 1
        or layout.terms
    ):
        return best
    width = problem.predictors["zeros"].width
    base = problem.with_family(family.base.name)
    plain = _climb(base.summed, start[:-width], base.layout.max_step())
    if best.found.converged and best.found.value - plain.value > _CLEAR_GAIN + _A_COLUMN * width:
        return best
    for other in map(ascend, inflation_starts(problem, plain.point)):
        gain = other.found.value - best.found.value
        is_settled = other.found.converged and not best.found.converged
        if gain > _SAME_HEIGHT or (is_settled and gain > -_SAME_HEIGHT):
            best = other
    return best


def _ascend(
    problem: Problem,
    rows: Shards[LimitedRows],
    usable: list[Array],
    directions: list[Array],
    start: Array,
) -> _Summit:
    """Climb, fix the rows that run off at their limits, and climb again."""
    layout = problem.layout
    kept = is_usable = ~_padded(~np.concatenate(usable), layout.size)
    undetermined = np.zeros((layout.size, 0))
    for _ in range(_MOST_LIMITS):
        if directions:
            determined, undetermined = _determined(rows.sum(LimitedRows.active_grams), usable)
            kept = ~_padded(~determined, layout.size)
            undetermined = _padded(undetermined, layout.size)
        likelihoods = rows.derive(LimitedRows.likelihood, kept[: layout.width])
        begin = _without(start, undetermined, is_usable & ~kept)[kept]
        max_step = layout.max_step()[kept]
        if layout.terms:
            found = climb(problem.marginal(likelihoods.only()), begin, max_step, None, precise=True)
        else:
            found = _climb(SummedLikelihood(likelihoods), begin, max_step)
        summit = _Summit(found, kept, directions, undetermined, rows, False)
        if len(usable) == 1:
            break  # only theta and the zeros can run off
        point, step = _embedded(np.column_stack([found.point, found.step]), kept).T
        falling, running = np.transpose(rows.sum(LimitedRows.count_running, point, step))
        # A truncated count can take its mean to 0, with theta or alone, which has no such limit.
        if problem.family.floor and "dispersion" in layout.predictors and falling[:2].any():
            return summit._replace(log_series=True)
        direction = np.zeros(len(start))
        for i, part in enumerate(layout.predictors.values()):
            if running[i] and found.converged:
                direction[part] = _runaway(*rows.sum(LimitedRows.runaway_sums, i, point, step))
        if not direction.any():
            break
        directions = [*directions, direction]
        rows = rows.derive(LimitedRows.run_off, point, step, direction)
    return summit


def _runaway(still: Array, running: Array, outward: Array) -> Array:
    """The direction that follows the running rows outward and leaves the others still.

    It comes from where they are, since so far out Newton's step can be rounding noise.
    """
    free = null_space(still)
    return np.asarray(free @ np.linalg.lstsq(free.T @ running @ free, free.T @ outward)[0])


def _climb(likelihood: Likelihood | SummedLikelihood, start: Array, max_step: Array) -> Maximum:
    if not len(start):
        return Maximum(start, np.zeros(()), np.zeros((0, 0)), start, np.ones((), bool))
    longest = max_step
    for _ in range(_MOST_STAGES):
        report("Finding the maximum")
        found = maximise(likelihood.derivatives, start, max_step=longest, max_evaluations=_STAGE)
        if found.converged and found.step @ found.curvature @ found.step < _SETTLED:
            break
        # A steep boundary between the zeros needs huge coefficients, so steps grow with them.
        start = found.point
        longest = np.maximum(max_step, np.abs(start[np.isfinite(max_step)]).max(initial=0) / 4)
    return found


def _without(point: Array, free: Array, dropped: Array) -> Array:
    """The point with the same fit whose `dropped` coefficients are 0; each has a `free` column."""
    return np.asarray(point - free @ point[dropped])


def _padded(values: Array, size: int) -> Array:
    """From the coefficients to all parameters, with zeros for the hyperparameters."""
    return np.concatenate([values, np.zeros((size - len(values), *values.shape[1:]), values.dtype)])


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
