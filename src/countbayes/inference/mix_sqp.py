"""Maximum-likelihood mixture proportions: mix-SQP (Kim, Carbonetto, Stephens, Anitescu 2020).

Maximise Σ w_i log (L π)_i on the simplex. With d_k = Σ w_i L_ik / (L π)_i / Σ w, concavity bounds
the log-likelihood that π loses against the best proportions by Σ w · (max d_k − 1).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize
from scipy.linalg import lapack

from countbayes.errors import InputError, warn
from countbayes.numerics import Array
from countbayes.numerics.threads import numerical, slices
from countbayes.results import Result

TOLERANCE = 1e-8
"""Convergence means max d_k − 1 is at most this."""
SMALLEST_DENSITY = 1e-140
"""Added to each row's density, so that the reciprocal of its square stays finite."""
_MAX_ITERATIONS = 300
"""Most problems take under ten."""
_EM_STEPS = 4
"""A few cheap steps take the start to where the quadratic model holds."""
_WIDE = 150
"""The most components that enter in one step, since its cost grows as their cube."""
_BANDED_FROM = 64
"""With fewer components, looking for the curvature's band costs more than it saves."""
_BAND_ROWS = 256
"""Few enough rows to share a narrow band, and enough for a fast matrix product."""
_NEGLIGIBLE_ROOT = 1e-14
"""Smaller entries of the curvature's root are lost beside its ridge."""
_STEEPEST_START = 20
"""Past this slope, a start has all but missed some rows, and Newton's method would crawl."""


class Iteration(NamedTuple):
    """One line of the solver's log."""

    log_likelihood: float
    optimality_gap: float
    components: int

    def scaled(self, total_weight: float, constant: float) -> "Iteration":
        """From the solver's terms (per unit weight, on rescaled rows) to the user's."""
        value = total_weight * self.log_likelihood + constant
        return Iteration(value, total_weight * self.optimality_gap, self.components)


class Solution(NamedTuple):
    """One entry a problem, per unit of weight. Only a lone problem is logged."""

    proportions: Array
    log_likelihood: Array
    gap: Array
    log: list[Iteration]


def iteration_frame(log: "list[Iteration] | tuple[Iteration, ...]") -> pd.DataFrame:
    """The solver's log as a table."""
    return pd.DataFrame(list(log), columns=Iteration._fields).rename_axis("iteration")


def solve_mixtures(
    likelihoods: Array,
    weights: Array,
    start: Array | None = None,
    *,
    tilt: Array | None = None,
    tolerance: float = TOLERANCE,
) -> Solution:
    """Solve many problems in lockstep.

    `likelihoods` is (problem, component, row), or (1, component, row) if the problems share it,
    with each row's largest entry near 1. `weights` is (problem, row) and sums to 1 over rows.
    `tilt` adds tilt · π to every objective.
    """
    point = _starting_point(likelihoods, weights, start)
    problems = len(point)
    found = Solution(np.empty_like(point), np.empty(problems), np.empty(problems), [])
    active = np.arange(problems)
    for iteration in range(_MAX_ITERATIONS + 1):
        density, slope = _density_and_slope(likelihoods, weights, point)
        exact_slope = slope if tilt is None else slope + tilt - (point @ tilt)[:, None]
        gap = np.maximum(exact_slope.max(1) - 1, 0)
        going = (gap > tolerance) & (iteration < _MAX_ITERATIONS)
        if problems == 1:
            value = float(weights[0] @ np.log(density[0]))
            found.log.append(Iteration(value, float(gap[0]), int(np.count_nonzero(point))))
        if not going.all():
            done = active[~going]
            found.proportions[done] = point[~going]
            found.gap[done] = gap[~going]
            found.log_likelihood[done] = np.vecdot(weights[~going], np.log(density[~going]))
            if len(done) == len(active):
                break
            likelihoods = likelihoods[going] if len(likelihoods) > 1 else likelihoods
            active, weights, point, density, exact_slope = (
                array[going] for array in (active, weights, point, density, exact_slope)
            )
        _newton_step(likelihoods, weights, point, density, exact_slope)
    return found


def mixture_density(likelihoods: Array, point: Array) -> Array:
    """Each row's likelihood under the proportions, with shape (problem, row)."""
    return np.asarray((point[:, None] @ likelihoods)[:, 0] + SMALLEST_DENSITY)


def _density_and_slope(likelihoods: Array, weights: Array, point: Array) -> tuple[Array, Array]:
    density = mixture_density(likelihoods, point)
    return density, (likelihoods @ (weights / density)[:, :, None])[:, :, 0]


def _starting_point(likelihoods: Array, weights: Array, start: Array | None) -> Array:
    """Each problem's `start`, if it explains every row tolerably."""
    if start is None:
        return _after_em(likelihoods, weights, None)
    point = start.copy()
    is_poor = ~(_density_and_slope(likelihoods, weights, start)[1].max(1) < _STEEPEST_START)
    if is_poor.any():
        own = likelihoods[is_poor] if len(likelihoods) > 1 else likelihoods
        point[is_poor] = _after_em(own, weights[is_poor], start[is_poor])
    return point


def _after_em(likelihoods: Array, weights: Array, start: Array | None) -> Array:
    """A few EM steps from a spread-out point."""
    components = likelihoods.shape[1]
    point = np.ones((len(weights), components))
    if components > _WIDE:
        # A thinned start keeps the quadratic problems small; rows it misses add their best.
        point[:, np.arange(components) % -(-components // 50) > 0] = 0
        problem, row = np.nonzero(mixture_density(likelihoods, point) < 1e-2)
        point[problem, likelihoods[problem % len(likelihoods), :, row].argmax(1)] = 1
    if start is not None:
        point += start * point.sum(1, keepdims=True)
    for _ in range(_EM_STEPS):
        point *= _density_and_slope(likelihoods, weights, point)[1]
    return np.asarray(point / point.sum(1, keepdims=True))


def _newton_step(
    likelihoods: Array, weights: Array, point: Array, density: Array, slope: Array
) -> None:
    """Move `point` toward the optimum of the quadratic model of objective − Σ π, over π ≥ 0."""
    working = _working_set(point, slope)
    if len(working) < point.shape[1]:
        likelihoods = likelihoods[:, working]
    current = point[:, working]
    gradient = slope[:, working] - 1
    curvature = _curvature(likelihoods, weights, density)
    direction = _quadratic_optimum(curvature, gradient, current) - current
    change = (direction[:, None] @ likelihoods)[:, 0] * ((weights != 0) / density)
    # Newton's method only doubles a collapsed density each step, so none may fall too far.
    length = 0.95 / np.maximum(-change.min(1), 0.95)
    promised = np.vecdot(gradient, direction)
    for _ in range(40):
        moved = length[:, None] * change
        short = np.vecdot(weights, moved - np.log1p(moved)) > 0.99 * length * promised + 1e-15
        if not short.any():
            break
        length[short] /= 2
    current += length[:, None] * direction
    point[:, working] = current / current.sum(1, keepdims=True)


def _curvature(likelihoods: Array, weights: Array, density: Array) -> Array:
    """The negated Hessian in the proportions, with shape (problem, component, component).

    Precise rows are likely under only a few neighbouring components. So in one large problem,
    each block of rows adds to the band of components that it reaches.
    """
    _, size, rows = likelihoods.shape
    if len(weights) > 1 or size < _BANDED_FROM or weights.min() < 0:
        return np.asarray((likelihoods * (weights / density**2)[:, None]) @ likelihoods.mT)
    scale = np.sqrt(weights[0]) / density[0]
    curvature = np.zeros((size, size))
    blocks = slices(rows, _BAND_ROWS)
    starts = [block.start for block in blocks]
    largest = np.maximum.reduceat(likelihoods[0], starts, axis=1)
    is_reached = largest * np.maximum.reduceat(scale, starts) > _NEGLIGIBLE_ROOT
    for block, reached in zip(blocks, is_reached.T, strict=True):
        band = slice(reached.argmax(), size - reached[::-1].argmax())
        root = likelihoods[0, band, block] * scale[block]
        curvature[band, band] += root @ root.T
    return curvature[None]


def _working_set(point: Array, slope: Array) -> Array:
    """Components in use, and the most promising others."""
    promise = slope.max(0)
    entering = promise > 0.99
    if len(promise) > _WIDE:
        entering &= promise >= np.partition(promise, -_WIDE)[-_WIDE]
    return np.flatnonzero(entering | point.any(0))


def _solve_on_support(curvature: Array, targets: Array, points: Array) -> Array:
    """Replace each point whose support is already its optimum's, and say which those were.

    That holds in most late steps, and one batched solve is far cheaper than a call for each.
    """
    solved = np.zeros(len(points), dtype=bool)
    sparse = np.flatnonzero((points == 0).any(1))
    support = points[sparse] > 0
    matrices = curvature[sparse]
    both = support[:, :, None] & support[:, None]
    try:
        masked = np.where(both, matrices, np.eye(points.shape[1]))
        found = np.linalg.solve(masked, (targets[sparse] * support)[:, :, None])
    except np.linalg.LinAlgError:
        return solved
    slopes = targets[sparse] - (matrices @ found)[:, :, 0]
    optimal = np.where(support, found[:, :, 0] >= 0, slopes <= 0).all(1)
    points[sparse[optimal]] = found[optimal, :, 0]
    solved[sparse] = optimal
    return solved


def _quadratic_optimum(curvature: Array, gradient: Array, current: Array) -> Array:
    """Exact non-negative optima, as least squares on each curvature's Cholesky factor."""
    size = gradient.shape[1]
    scale = np.sqrt(np.maximum(curvature.diagonal(0, 1, 2), 1))
    curvature /= scale[:, :, None] * scale[:, None]
    # The ridge is centred on the current point, so it damps the step but moves no optimum.
    diagonal = curvature.reshape(len(scale), -1)[:, :: size + 1]
    diagonal += 1e-11
    optimum = current * scale
    targets = gradient / scale + (curvature @ optimum[:, :, None])[:, :, 0]
    unsolved: Any = range(len(targets))
    if len(targets) > 16:
        unsolved = np.flatnonzero(~_solve_on_support(curvature, targets, optimum))
    for problem in unsolved:
        matrix = curvature[problem]
        target = targets[problem]
        for ridge in (1e-9, 1e-6, 1e-3, 1.0):
            factor, failed = lapack.dpotrf(matrix)
            if not failed:
                try:
                    rotated = lapack.dtrtrs(factor, target, 0, 1)[0]
                    optimum[problem] = optimize.nnls(factor, rotated, maxiter=20 * size)[0]
                    break
                except (RuntimeError, ValueError):
                    pass
            diagonal[problem] += ridge
            target += ridge * optimum[problem]
    return np.asarray(optimum / scale)


@dataclass(frozen=True, eq=False, repr=False)
class MixtureFit(Result):
    """The result of `cb.mix_sqp`.

    Attributes
    ----------
    proportions : ndarray, shape (components,)
        The mixture's weights, which sum to 1.
    log_likelihood : float
        At those proportions.
    optimality_gap : float
        A proven bound on the log-likelihood lost against the best proportions.
    converged : bool
        Whether that gap closed. If not, a `FitWarning` was emitted.
    """

    proportions: Array
    log_likelihood: float
    optimality_gap: float
    converged: bool
    _log: tuple[Iteration, ...]

    @property
    def iterations(self) -> pd.DataFrame:
        """Each step's `log_likelihood`, `optimality_gap` and number of `components` in use."""
        return iteration_frame(self._log)

    def heading(self) -> list[str]:
        """The lines that are printed above the summary."""
        state = "" if self.converged else "; NOT CONVERGED"
        return [
            f"Mixture proportions: log-likelihood {self.log_likelihood:.6f}, "
            f"within {self.optimality_gap:.2g} of the best{state}"
        ]

    def summary(self) -> pd.DataFrame:
        """A frame with the `proportion` of each component."""
        return pd.DataFrame({"proportion": self.proportions}).rename_axis("component")


@numerical
def mix_sqp(likelihoods: Any, *, weights: Any = None, start: Any = None) -> MixtureFit:
    """The maximum-likelihood proportions of a mixture whose components are known.

    The proportions π maximise Σ weights_i log (likelihoods π)_i.

    Parameters
    ----------
    likelihoods : array of shape (rows, components)
        Each row's likelihood under each component, not its log. A row may have any scale.
    weights : array of shape (rows,), optional
        How many times each row is repeated.
    start : array of shape (components,), optional
        Proportions to start the search from.

    Returns
    -------
    MixtureFit
        The proportions, with a bound on how far they are from the best.

    Examples
    --------
    >>> import countbayes as cb
    >>> cb.mix_sqp([[1, 0], [1, 0], [1, 0], [0, 1]]).proportions.round(2).tolist()
    [0.75, 0.25]
    """
    matrix = _checked(likelihoods, "likelihoods", (None, None))
    rows, components = matrix.shape
    weights = np.ones(rows) if weights is None else _checked(weights, "weights", (rows,))
    largest = matrix.max(1)
    used = weights > 0
    if (impossible := used & (largest == 0)).any():
        raise InputError(
            f"Row {np.argmax(impossible)} of 'likelihoods' is all zero. "
            "Remove it, or subtract each row's largest log-likelihood before exponentiating."
        )
    if start is not None:
        start = _checked(start, "start", (components,))
        start = start[None] / start.sum()
    total = float(weights.sum())
    constant = float(weights[used] @ np.log(largest[used]))
    scaled = np.ascontiguousarray((matrix[used] / largest[used, None]).T)
    found = solve_mixtures(scaled[None], weights[None, used] / total, start)
    log = tuple(step.scaled(total, constant) for step in found.log)
    converged = bool(found.gap[0] <= TOLERANCE)
    if not converged:
        warn(f"mix_sqp stopped up to {log[-1].optimality_gap:.3g} log-likelihood units short.")
    return MixtureFit(found.proportions[0], *log[-1][:2], converged, log)


def _checked(values: Any, name: str, shape: tuple[int | None, ...]) -> Array:
    wanted = "a rows × components matrix of" if len(shape) == 2 else f"a sequence of {shape[0]}"
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name!r} must be {wanted} numbers.") from None
    if array.ndim != len(shape) or shape[0] not in (None, len(array)):
        raise InputError(f"{name!r} must be {wanted} numbers, not of shape {array.shape}.")
    if (bad := ~((array >= 0) & (array < np.inf))).any():
        place = zip(("row", "column"), np.argwhere(bad)[0], strict=False)
        raise InputError(
            f"{name!r} has {array[bad][0]} in {', '.join(f'{axis} {at}' for axis, at in place)}. "
            "Values must be finite and not negative; exponentiate logarithms first."
        )
    if not array.any():
        raise InputError(f"{name!r} has no positive value. Give at least one.")
    return array
