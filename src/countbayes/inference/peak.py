"""The mode and curvature of a log density that gives only its values."""

from typing import NamedTuple

import numpy as np

from countbayes.errors import check_limit
from countbayes.inference import bfgs
from countbayes.inference.differences import Batched, Differences
from countbayes.inference.gaussian import Gaussian
from countbayes.inference.newton import Maximum, maximise
from countbayes.numerics import Array

# A Hessian takes the square of this many values of the density.
MAX_PARAMETERS = 500

# The differences' first steps, which they then tune: in the user's units, and in SDs.
_FIRST_STEP = 1e-3
_WHITE_STEP = 0.01
# BFGS needs only a rough scale, so its steps may be this many times off.
_ROUGH_SLACK = 25
# Axes are white enough once their correlations have no eigenvalue below this.
_LEAST_EIGENVALUE = 0.05
_MOST_WHITENINGS = 3
# At a true mode Newton's last step is below this fraction of the point.
_SETTLED_STEP = 1e-3
# A move of this many SDs from a true mode costs 0.005, of which a tenth must show.
_PROBE = 0.1
_LEAST_FALL = 5e-4
# BFGS learns about one direction in an iteration.
_BASE_ITERATIONS = 50
_ITERATIONS_A_PARAMETER = 3
# The relative rounding of a value, which is taken to be a sum of terms of at least this size.
_ROUNDING = 1e-15
_LEAST_MAGNITUDE = 100
# Armijo's rule: a step must rise by this fraction of what its slope predicts.
_SUFFICIENT_RISE = 0.1
_STRONGEST_BACKTRACKING = 0.1
# Below this gain a step fails through the gradient's error, which more trials would not mend.
_SMALL_GAIN = 1e-4
_MANY_TRIALS = 30
_FEW_TRIALS = 3


class Peak(NamedTuple):
    """A mode, and the inverse of the curvature there."""

    mode: Array
    covariance: Array
    converged: bool


def find_peak(batched: Batched, start: Array) -> Peak:
    """Climb from `start`, using only values of the log density."""
    way_out = "Fix some, or give sample_metropolis a covariance."
    check_limit("parameters for a numerical Hessian", len(start), MAX_PARAMETERS, way_out)
    # BFGS nears the mode for less than one Hessian costs. Where Newton's method cannot confirm
    # the place, as on an edge or a ridge, it climbs the whole way itself.
    near = _approach(batched, start)
    fit = None if near is None else _refine(batched, near)
    if fit is not None and fit.converged:
        return fit
    found = maximise(Differences(batched, np.full(len(start), _FIRST_STEP)), start)
    return _judge(batched, found, _root(found))


def _refine(batched: Batched, near: Gaussian) -> Peak | None:
    """Newton's method on the axes of `near`, where correlation does not magnify the errors."""
    for _ in range(_MOST_WHITENINGS):
        found = _maximise_whitened(batched, near)
        root = _root(found)
        if not (found.converged and np.isfinite(root).all()):
            return None
        point = near.colour(found.polished)
        step = near.root @ found.step
        near = Gaussian(point, near.root @ root)
        scale = np.sqrt(np.diag(found.curvature))
        if np.linalg.eigvalsh(found.curvature / np.outer(scale, scale))[0] > _LEAST_EIGENVALUE:
            return _judge(batched, found._replace(point=point, step=step), near.root)
    return None


def _maximise_whitened(batched: Batched, near: Gaussian) -> Maximum:
    origin = np.zeros(len(near.mean))
    differences = Differences(
        lambda at: batched(near.colour(at)), origin + _WHITE_STEP, whitened=True
    )
    return maximise(differences, origin)


def _root(found: Maximum) -> Array:
    try:
        return Gaussian.from_curvature(found.point, found.curvature).root
    except np.linalg.LinAlgError:
        return np.full(found.curvature.shape, np.nan)


def _judge(batched: Batched, found: Maximum, root: Array) -> Peak:
    # Where the supremum lies at infinity the gain vanishes but the step does not.
    settled = np.abs(found.step) <= _SETTLED_STEP * np.maximum(np.abs(found.point), 1)
    converged = bool(found.converged and np.isfinite(root).all() and settled.all())
    if converged:
        # Rounding can make a ridge look curved.
        nearby = batched(found.point + _PROBE * np.concatenate([root.T, -root.T]))
        converged = not np.any(nearby > found.value - _LEAST_FALL)
    return Peak(found.point, root @ root.T, converged)


def _approach(batched: Batched, start: Array) -> Gaussian | None:
    """The mode and covariance as BFGS finds them from forward differences, if it settles."""
    size = len(start)
    point = start
    value = batched(start[None])[0]
    probe = Differences(batched, np.full(size, _FIRST_STEP))
    ahead, behind = probe.tune(point, value, slack=_ROUGH_SLACK) / (2 * probe.steps)
    curvatures = np.abs(ahead + behind) / (2 * probe.steps)
    gradient = (ahead - behind) / 2
    inverse = np.diag(1 / curvatures)
    for iteration in range(_BASE_ITERATIONS + _ITERATIONS_A_PARAMETER * size):
        step = inverse @ gradient
        gain = step @ gradient
        rounding = _ROUNDING * max(abs(value), _LEAST_MAGNITUDE)
        if not 0 <= gain < np.inf:
            return None
        found = _line_search(batched, point, value, step, gain) if gain > size * rounding else None
        if found is None:
            break
        moved = found[0] - point
        earlier = gradient
        point, value = found
        # These steps balance the rounding of a forward difference against its bias.
        steps = np.sqrt(rounding / curvatures)
        steps = (point + np.maximum(steps, np.spacing(np.abs(point)))) - point
        gradient = (batched(point + np.diag(steps)) - value) / steps
        fall = earlier - gradient
        ratio = moved @ fall / (fall @ inverse @ fall)
        if ratio > 0 and (iteration == 0 or ratio > 1):  # BFGS is slow to lengthen its steps
            inverse = inverse * ratio
        inverse = bfgs.updated(inverse, moved, fall)
    try:
        return Gaussian(point, np.linalg.cholesky(inverse)) if gain < 1 else None
    except np.linalg.LinAlgError:
        return None


def _line_search(
    batched: Batched, point: Array, value: float, step: Array, gain: float
) -> tuple[Array, float] | None:
    """A higher point along `step` and its value, for a slope of `gain`."""
    length = 1.0
    for _ in range(_MANY_TRIALS if gain > _SMALL_GAIN else _FEW_TRIALS):
        rise = batched((point + length * step)[None])[0] - value
        if rise > _SUFFICIENT_RISE * length * gain:
            return point + length * step, value + rise
        parabola = 0.5 * length * gain / (length * gain - rise)
        length *= parabola if parabola > _STRONGEST_BACKTRACKING else _STRONGEST_BACKTRACKING
    return None
