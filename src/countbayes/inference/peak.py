"""The mode and curvature of a log density that gives only its values."""

from typing import NamedTuple

import numpy as np

from countbayes.errors import check_limit
from countbayes.inference import bfgs
from countbayes.inference.differences import Batched, Differences
from countbayes.inference.gaussian import Gaussian
from countbayes.inference.newton import Maximum, maximise
from countbayes.numerics import Array


class Peak(NamedTuple):
    mode: Array
    covariance: Array
    converged: bool


def find_peak(batched: Batched, start: Array) -> Peak:
    way_out = "Fix some, or give sample_metropolis a covariance."
    check_limit("parameters for a numerical Hessian", len(start), 500, way_out)
    # BFGS nears the mode for less than one Hessian costs. Where Newton's method cannot confirm
    # the place, as on an edge or a ridge, it climbs the whole way itself.
    near = _approach(batched, start)
    fit = None if near is None else _refine(batched, near)
    if fit is not None and fit.converged:
        return fit
    found = maximise(Differences(batched, np.full(len(start), 1e-3)), start)
    return _judge(batched, found, _root(found))


def _refine(batched: Batched, near: Gaussian) -> Peak | None:
    """Newton's method on the axes of `near`, where correlation does not magnify the errors."""
    for _ in range(3):
        found = _maximise_whitened(batched, near)
        root = _root(found)
        if not (found.converged and np.isfinite(root).all()):
            return None
        point, step = near.colour(found.polished), near.root @ found.step
        near = Gaussian(point, near.root @ root)
        scale = np.sqrt(np.diag(found.curvature))
        if np.linalg.eigvalsh(found.curvature / np.outer(scale, scale))[0] > 0.05:
            return _judge(batched, found._replace(point=point, step=step), near.root)
    return None


def _maximise_whitened(batched: Batched, near: Gaussian) -> Maximum:
    origin = np.zeros(len(near.mean))
    differences = Differences(lambda at: batched(near.colour(at)), origin + 0.01, whitened=True)
    return maximise(differences, origin)


def _root(found: Maximum) -> Array:
    try:
        return Gaussian.from_curvature(found.point, found.curvature).root
    except np.linalg.LinAlgError:
        return np.full(found.curvature.shape, np.nan)


def _judge(batched: Batched, found: Maximum, root: Array) -> Peak:
    # Where the supremum lies at infinity the gain vanishes but the step does not.
    settled = np.abs(found.step) <= 1e-3 * np.maximum(np.abs(found.point), 1)
    converged = bool(found.converged and np.isfinite(root).all() and settled.all())
    if converged:
        # Rounding can make a ridge look curved. A tenth of an SD from a true mode costs 0.005.
        nearby = batched(found.point + 0.1 * np.concatenate([root.T, -root.T]))
        converged = not np.any(nearby > found.value - 5e-4)
    return Peak(found.point, root @ root.T, converged)


def _approach(batched: Batched, start: Array) -> Gaussian | None:
    """The mode and covariance as BFGS finds them from forward differences, if it settles."""
    size, point, value = len(start), start, batched(start[None])[0]
    probe = Differences(batched, np.full(size, 1e-3))
    ahead, behind = probe.tune(point, value, slack=25) / (2 * probe.steps)
    bends = np.abs(ahead + behind) / (2 * probe.steps)
    gradient, inverse = (ahead - behind) / 2, np.diag(1 / bends)
    for iteration in range(50 + 3 * size):
        step = inverse @ gradient
        gain, rounding = step @ gradient, 1e-15 * max(abs(value), 100)
        if not 0 <= gain < np.inf:
            return None
        found = _line_search(batched, point, value, step, gain) if gain > size * rounding else None
        if found is None:
            break
        (point, value), moved, earlier = found, found[0] - point, gradient
        # These steps balance the rounding of a forward difference against its bias.
        steps = np.sqrt(rounding / bends)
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
    for _ in range(30 if gain > 1e-4 else 3):
        rise = batched((point + length * step)[None])[0] - value
        if rise > 0.1 * length * gain:
            return point + length * step, value + rise
        parabola = 0.5 * length * gain / (length * gain - rise)
        length *= parabola if parabola > 0.1 else 0.1
    return None
