"""The MLE, including where it lies at infinity.

Separation of the mean is found exactly before fitting. Theta and the zeros can run off too, as
when the counts are not overdispersed: there Newton's step stays large while its gain vanishes.
Either way the runaway rows are fixed at their limit, and what remains is fitted.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from countbayes.inference.gaussian import Gaussian
from countbayes.inference.newton import Maximum, maximise
from countbayes.numerics import Array
from countbayes.regression.design import Design
from countbayes.regression.identification import independent_columns, null_space, separate
from countbayes.regression.likelihood import Likelihood
from countbayes.regression.problem import Problem


class Estimate(NamedTuple):
    gaussian: Gaussian
    """The finite part, with zeros for what is not determined."""
    converged: bool
    directions: list[Array]
    """The estimate runs to infinity along each of these; earlier ones dominate."""
    collinear: Array
    undetermined: Array
    """Columns that span the directions which the remaining rows leave free."""
    limits: list[Array]
    """For each predictor and row: −1 or 1 if it is infinite, else 0."""
    log_series: bool


def estimate(problem: Problem, start: Array) -> Estimate:
    whole, family = problem.likelihood, problem.family
    counts, parts, mean = whole.counts, whole.parts, whole.designs[0]
    informs = [family.informs(kind, counts) for kind in family.predictors]
    limits = [np.zeros(len(counts), dtype=np.int8) for _ in parts]
    directions: list[Array] = []
    # If the rows that pin the mean have full rank, nothing is collinear or separated.
    pinned = mean.gram((counts > family.floor) * 1.0)
    regular = independent_columns(pinned).all()
    usable = [
        np.ones(mean.width, dtype=bool)
        if i == 0 and regular
        else independent_columns(d.gram(rows * 1.0))
        for i, (d, rows) in enumerate(zip(whole.designs, informs, strict=True))
    ]
    collinear, kept = ~np.concatenate(usable), np.concatenate(usable)
    undetermined = np.zeros((len(start), 0))
    if not regular:
        free = _embedded(null_space(pinned[np.ix_(usable[0], usable[0])]), usable[0])
        separated, direction = separate(mean, free, counts == family.floor)
        if separated.any():
            limits[0][separated] = -1
            directions.append(np.concatenate([direction, np.zeros(len(start) - mean.width)]))
    log_series = False
    for _ in range(6):
        rows, likelihood = np.ones(len(counts), dtype=bool), whole
        active = _active(problem, limits)
        if directions or collinear.any():
            rows = ~_settled(problem, limits)
            likelihood, kept, undetermined = _reduced(whole, limits, active, usable, rows)
        found = _climb(likelihood, start[kept], problem.max_step()[kept])
        point, step = _embedded(np.column_stack([found.point, found.step]), kept).T
        if len(parts) == 1:
            break  # only theta and the zeros can run off
        values = [
            design.times(point[part]) for design, part in zip(whole.designs, parts, strict=True)
        ]
        running = [
            rows
            & (np.abs(value) > 10)
            & ((np.abs(design.times(step[part])) > 0.02) | (np.abs(value) > 25))
            for design, part, value, rows in zip(whole.designs, parts, values, active, strict=True)
        ]
        running[0][:] = False  # the mean's own separation is settled already
        # A truncated count can take its mean and theta to 0 together, which has no such limit.
        log_series = bool(family.floor and len(parts) > 2 and np.any(running[1] & (values[1] < 0)))
        if log_series or not found.converged:
            break
        direction = np.concatenate([*map(_runaway, whole.designs, values, active, running)])
        if not direction.any():
            break
        directions.append(direction)
        for limit, design, part, runs in zip(limits, whole.designs, parts, running, strict=True):
            limit[runs] = np.sign(design.times(direction[part]).round(6)[runs])
    try:
        root = Gaussian.from_curvature(found.point, found.curvature).root
    except np.linalg.LinAlgError:
        root = np.full(found.curvature.shape, np.nan)
    point = found.point if log_series else found.polished
    gaussian = Gaussian(_embedded(point[:, None], kept)[:, 0], _embedded(root, kept))
    converged = bool(found.converged and np.isfinite(root).all() and not log_series)
    return Estimate(gaussian, converged, directions, collinear, undetermined, limits, log_series)


def _active(problem: Problem, limits: list[Array]) -> list[Array]:
    """For each predictor, the rows whose likelihood still depends on it."""
    family, counts, open_rows = problem.family, problem.observed.counts, ~_settled(problem, limits)
    return [
        open_rows
        & family.informs(kind, counts)
        & (limit == 0)
        & (kind != "dispersion" or limits[0] == 0)
        for kind, limit in zip(family.predictors, limits, strict=True)
    ]


def _runaway(design: Design, values: Array, active: Array, running: Array) -> Array:
    """The direction that follows the `running` rows outward and leaves the others still.

    It comes from where they are, since so far out Newton's step can be rounding noise.
    """
    if not running.any():
        return np.zeros(design.width)
    free = null_space(design.gram((active & ~running) * 1.0))
    pull = free.T @ design.transpose_times(values * running)
    return np.asarray(free @ np.linalg.lstsq(free.T @ design.gram(running * 1.0) @ free, pull)[0])


def _climb(likelihood: Likelihood, start: Array, max_step: Array) -> Maximum:
    if not len(start) or not len(likelihood.counts):
        return Maximum(start, np.zeros(()), np.zeros((len(start),) * 2), start, np.ones((), bool))
    return maximise(likelihood.derivatives, start, max_step=max_step, tolerance=1e-11)


def _embedded(matrix: Array, mask: Array) -> Array:
    whole = np.zeros((len(mask), matrix.shape[1]))
    whole[mask] = matrix
    return whole


def _settled(problem: Problem, limits: list[Array]) -> Array:
    """Zero counts that have become certain, and so say nothing of any parameter."""
    certain = np.zeros(len(limits[0]), dtype=bool)
    for kind, limit in zip(problem.family.predictors, limits, strict=True):
        certain |= limit > 0 if kind == "zeros" else (limit < 0) & (problem.family.floor == 0)
    return np.asarray(certain & (problem.observed.counts == 0))


def _reduced(
    whole: Likelihood, limits: list[Array], active: list[Array], usable: list[Array], rows: Array
) -> tuple[Likelihood, Array, Array]:
    """The likelihood in the columns that the `active` rows determine; those; and the rest."""
    designs: list[Design] = []
    kept, free = [], []
    for i, (design, columns, part) in enumerate(
        zip(whole.designs, usable, whole.parts, strict=True)
    ):
        gram = design.select(columns).gram(active[i] * 1.0)
        keep = columns.copy()
        keep[columns] = independent_columns(gram)
        basis = _embedded(null_space(gram), columns)
        free.append(np.pad(basis, ((part.start, whole.parts[-1].stop - part.stop), (0, 0))))
        kept.append(keep)
        designs.append(design.select(keep))
    reduced = replace(whole.pinned(limits), designs=designs)
    return reduced if rows.all() else reduced.take(rows), np.concatenate(kept), np.hstack(free)
