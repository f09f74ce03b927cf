"""Newton's method with a line search, for one problem or many in lockstep."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from countbayes.numerics import Array

MAX_EVALUATIONS = 300

Derivatives = tuple[Array, Array, Array]
"""Value, gradient and curvature (the negated Hessian)."""


class Maximum(NamedTuple):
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
    tolerance: float = 1e-11,
    noise: float = 0.0,
    max_evaluations: int = MAX_EVALUATIONS,
) -> Maximum:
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
    tolerance: float = 1e-11,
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
    steps, gains = np.zeros_like(points), np.full(len(points), np.inf)
    lengths = np.zeros(len(points))
    stalled = np.zeros(len(points), dtype=bool)
    moved = active[_all_finite(values, gradients, curvatures)]
    for _ in range(max_evaluations):
        steps[moved] = ascent(curvatures[moved], gradients[moved])
        previous, gains[moved] = gains[moved], (steps[moved] * gradients[moved]).sum(1)
        # Rounding in the gradient sets a floor: stop once a negligible gain no longer falls.
        stalled[moved] = (gains[moved] < 1e-7) & (gains[moved] >= previous)
        lengths[moved] = 1 / np.max(np.abs(steps[moved]) / max_step, axis=1, initial=1)
        active = np.flatnonzero((gains > tolerance) & ~stalled & (lengths > 1e-30))
        if not len(active):
            break
        trials = points[active] + lengths[active, None] * steps[active]
        trial = objective(trials, active)
        wanted = 1e-4 * lengths[active] * gains[active]
        rounding = noise + 1e-13 * (1 + np.abs(values[active]))
        better = _all_finite(*trial) & (trial[0] - values[active] >= wanted - rounding)
        moved = active[better]
        points[moved] = trials[better]
        for kept, new in zip((values, gradients, curvatures), trial, strict=True):
            kept[moved] = new[better]
        lengths[active[~better]] *= 0.3
    return Maximum(points, values, curvatures, steps, gains < max(tolerance, 1e-6))


def _all_finite(values: Array, gradients: Array, curvatures: Array) -> Array:
    return np.asarray(np.isfinite(values + gradients.sum(1) + curvatures.sum((1, 2))))


def ascent(curvatures: Array, gradients: Array) -> Array:
    """Newton steps. Curvature of the wrong sign is mirrored, so that each step climbs."""
    if len(gradients) == 1 and gradients.size:
        _, step, failed = linalg.lapack.dposv(curvatures[0], gradients[0])
        if not failed:
            return np.asarray(step[None])
    scales = np.sqrt(np.abs(np.diagonal(curvatures, axis1=1, axis2=2)))
    scales = np.where(scales > 1e-150, scales, 1)
    sizes, axes = np.linalg.eigh(curvatures / scales[:, :, None] / scales[:, None, :])
    along = np.einsum("bij,bi->bj", axes, gradients / scales) / np.maximum(np.abs(sizes), 1e-12)
    return np.asarray(np.einsum("bij,bj->bi", axes, along) / scales)
