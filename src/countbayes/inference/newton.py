"""Newton's method with a line search, for one problem or many in lockstep."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from countbayes.numerics import Array

# A regular climb takes under twenty. The rest are for bounded steps from a distant start.
MAX_EVALUATIONS = 300

Derivatives = tuple[Array, Array, Array]
"""Value, gradient and curvature (the negated Hessian)."""

# A gain in log density that is near rounding. It leaves the point some millionths of an SD off.
_TOLERANCE = 1e-11
# Rounding can keep the gain above the tolerance. A climb ends once it stops falling below the
# first of these, and has converged below the second, which is a thousandth of an SD.
_STALLED_GAIN = 1e-7
_ACCEPTED_GAIN = 1e-6
# Armijo's rule: a step must rise by this fraction of what its slope predicts, or is shortened.
_SUFFICIENT_RISE = 1e-4
_BACKTRACKING = 0.3
# Where a curvature is nearly 0, a step can be very many times too long.
_SHORTEST_LENGTH = 1e-30
# The relative error of a value that is a long sum.
_ROUNDING = 1e-13
# A scale below this would underflow when squared.
_LEAST_SCALE = 1e-150
# Relative to the diagonal. It keeps the step along a flat direction finite.
_LEAST_CURVATURE = 1e-12


class Maximum(NamedTuple):
    """Where a climb ended. For many problems, each field has a first axis over them."""

    point: Array
    value: Array
    curvature: Array
    step: Array
    """The Newton step from `point`. It stays large where the supremum lies at infinity."""
    converged: Array

    @property
    def polished(self) -> Array:
        """`point` after its last, already computed, Newton step, where it has converged."""
        return np.asarray(self.point + self.step * self.converged[..., None])


def maximise(
    objective: Callable[[Array], Derivatives],
    start: Array,
    *,
    max_step: Array | float = np.inf,
    tolerance: float = _TOLERANCE,
    noise: float = 0.0,
    max_evaluations: int = MAX_EVALUATIONS,
) -> Maximum:
    """`maximise_each` for one problem, whose `objective` takes one point."""

    def as_batch(points: Array, _: Array) -> Derivatives:
        value, gradient, curvature = objective(points[0])
        return np.reshape(value, 1), gradient[None], curvature[None]

    found = maximise_each(
        as_batch,
        start[None],
        max_step=max_step,
        tolerance=tolerance,
        noise=noise,
        max_evaluations=max_evaluations,
    )
    return Maximum(*(field[0] for field in found))


def maximise_each(
    objective: Callable[[Array, Array], Derivatives],
    starts: Array,
    *,
    max_step: Array | float = np.inf,
    tolerance: float = _TOLERANCE,
    noise: float = 0.0,
    max_evaluations: int = MAX_EVALUATIONS,
) -> Maximum:
    """Climb from each start. `objective(points, which)` evaluates the problems `which`.

    A problem has converged when its Newton step predicts a gain below `tolerance`. `noise` is
    the error of the objective's value, beyond rounding.
    """
    points = np.array(starts, dtype=float)
    active = np.arange(len(points))
    values, gradients, curvatures = objective(points, active)
    steps = np.zeros_like(points)
    gains = np.full(len(points), np.inf)
    lengths = np.zeros(len(points))
    stalled = np.zeros(len(points), dtype=bool)
    moved = active[_all_finite(values, gradients, curvatures)]
    for _ in range(max_evaluations):
        steps[moved] = ascent(curvatures[moved], gradients[moved])
        previous = gains[moved]
        gains[moved] = (steps[moved] * gradients[moved]).sum(1)
        # Rounding in the gradient sets a floor: stop once a negligible gain no longer falls.
        stalled[moved] = (gains[moved] < _STALLED_GAIN) & (gains[moved] >= previous)
        lengths[moved] = 1 / np.max(np.abs(steps[moved]) / max_step, axis=1, initial=1)
        active = np.flatnonzero((gains > tolerance) & ~stalled & (lengths > _SHORTEST_LENGTH))
        if not len(active):
            break
        trials = points[active] + lengths[active, None] * steps[active]
        trial = objective(trials, active)
        wanted = _SUFFICIENT_RISE * lengths[active] * gains[active]
        rounding = noise + _ROUNDING * (1 + np.abs(values[active]))
        better = _all_finite(*trial) & (trial[0] - values[active] >= wanted - rounding)
        moved = active[better]
        points[moved] = trials[better]
        for kept, new in zip((values, gradients, curvatures), trial, strict=True):
            kept[moved] = new[better]
        lengths[active[~better]] *= _BACKTRACKING
    return Maximum(points, values, curvatures, steps, gains < max(tolerance, _ACCEPTED_GAIN))


def _all_finite(values: Array, gradients: Array, curvatures: Array) -> Array:
    return np.asarray(np.isfinite(values + gradients.sum(1) + curvatures.sum((1, 2))))


def ascent(curvatures: Array, gradients: Array) -> Array:
    """Newton steps. Curvature of the wrong sign is mirrored, so that each step climbs."""
    if len(gradients) == 1 and gradients.size:
        _, step, failed = linalg.lapack.dposv(curvatures[0], gradients[0])
        if not failed:
            return np.asarray(step[None])
    scales = np.sqrt(np.abs(np.diagonal(curvatures, axis1=1, axis2=2)))
    scales = np.where(scales > _LEAST_SCALE, scales, 1)
    sizes, axes = np.linalg.eigh(curvatures / scales[:, :, None] / scales[:, None, :])
    along = np.einsum("bij,bi->bj", axes, gradients / scales)
    along /= np.maximum(np.abs(sizes), _LEAST_CURVATURE)
    return np.asarray(np.einsum("bij,bj->bi", axes, along) / scales)
