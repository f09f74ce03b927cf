"""The peak of a marginal likelihood, with or without a prior, and the curvature there."""

import numpy as np

from countbayes.inference.bfgs import QuasiNewton
from countbayes.inference.newton import Derivatives, Maximum, ascent, maximise
from countbayes.numerics import Array
from countbayes.regression.model.marginal import Marginal
from countbayes.regression.model.quadrature import Quadrature
from countbayes.regression.model.working import WorkingModel
from countbayes.regression.priors.joint import JointPrior

# The gain at which a climb ends, if it is to give an answer.
_PRECISE = 1e-8
# The same for a place from which chains can start.
_ROUGH = 1e-2
# The same for a working model, whose own error is larger.
_WORKING = 1e-4
# Each effect's own small error reaches the value through the determinant.
_NOISE_AN_EFFECT = 1e-9
# BFGS is started afresh up to this often, since what it has learned far away can mislead it.
_ATTEMPTS = 3
_MOST_EVALUATIONS = 100
# With more coefficients than this, their curvature treats the determinant as constant.
_MOST_DIFFERENCED = 150
# In SDs: short against the curvature's change, and long against the gradient's noise.
_DIFFERENCE = 1e-3
# A working model holds only near the mode: no effect may have this far to go, in a predictor.
_NEAR_MODE = 0.5
# Once a round moves none by this much, the next would move it by about the square of that.
_SETTLED = 0.02
_MOST_ROUNDS = 20
# With this many rows for each effect, the working model's curvature is the marginal likelihood's.
_ROWS_AN_EFFECT = 200
# One Newton step then ends the climb, if it gains no more than this.
_ONE_STEP_GAIN = 0.1


def climb(
    marginal: Marginal, start: Array, max_step: Array, prior: JointPrior | None, *, precise: bool
) -> Maximum:
    """Unless `precise`, the curvature is only what BFGS has learned on the way."""
    with marginal.remembering():
        return _climb(marginal, start, max_step, prior, precise=precise)


def _climb(
    marginal: Marginal, start: Array, max_step: Array, prior: JointPrior | None, *, precise: bool
) -> Maximum:
    def function(point: Array) -> tuple[float, Array]:
        data = marginal.value_and_gradient(point)
        known = _belief(prior, point)
        return data[0] + float(known[0]), data[1] + known[1]

    def rough(point: Array) -> Array:
        mode = marginal.mode(point)
        if marginal.layout.has_only_groups:
            return np.asarray(marginal.rough_curvature(mode) + _belief(prior, point)[2])
        return np.asarray(WorkingModel(mode).curvature(point) + _belief(prior, point)[2])

    def ascend(point: Array) -> Maximum:
        return maximise(
            QuasiNewton(function, _positive(rough(point))),
            point,
            max_step=max_step,
            tolerance=_PRECISE if precise else _ROUGH,
            noise=_NOISE_AN_EFFECT * marginal.layout.effect_count,
            max_evaluations=_MOST_EVALUATIONS,
        )

    if isinstance(marginal, Quadrature) or (marginal.is_exact and not marginal.has_few_crossed):
        # Most of the way is walked on a cheaper surface.
        near = Marginal(marginal.likelihood, marginal.layout, is_exact=False)
        start = climb(near, start, max_step, prior, precise=False).point
        marginal.last_effects = near.last_effects
    if isinstance(marginal, Quadrature):
        marginal.choose_nodes(start)
    if not marginal.layout.has_only_groups and not marginal.system.coded:
        start = _performance_iteration(marginal, start, max_step, prior)
        if len(marginal.likelihood.counts) >= _ROWS_AN_EFFECT * marginal.layout.effect_count:
            value, gradient = function(start)
            curvature = rough(start)
            step = ascent(curvature[None], gradient[None])[0]
            if step @ gradient < _ONE_STEP_GAIN and np.abs(step).max() < _NEAR_MODE:
                return Maximum(start, np.asarray(value), curvature, step, np.asarray(True))
    found = ascend(start)
    if not precise:
        return found
    for _ in range(_ATTEMPTS):
        is_refined = isinstance(marginal, Quadrature) and marginal.choose_nodes(found.point)
        if found.converged and not is_refined:
            break
        found = ascend(found.point)
    point = found.point
    coefficients = slice(marginal.width)
    gradient = function(point)[1]
    curvature = rough(point)
    # On a plateau only an analytic curvature shows that Newton's step has stayed large.
    step = np.zeros(len(point))
    step[coefficients] = ascent(
        curvature[None, coefficients, coefficients], gradient[None, coefficients]
    )[0]
    first = 0 if marginal.width <= _MOST_DIFFERENCED else marginal.width
    sizes, axes = np.linalg.eigh(curvature[first:, first:])
    moves = np.pad(axes * _DIFFERENCE / np.sqrt(np.maximum(sizes, 1)), ((first, 0), (0, 0)))
    mode = marginal.mode(point)
    falls = []
    for move in moves.T:
        marginal.last_effects = mode.effects - move @ mode.falls  # all but the new mode
        falls.append(gradient - function(point + move)[1])
    columns = np.linalg.solve(moves[first:].T, falls).T
    curvature[:, first:] = columns
    curvature[first:, :first] = columns[:first].T
    return found._replace(curvature=(curvature + curvature.T) / 2, step=step)


def _belief(prior: JointPrior | None, point: Array) -> Derivatives:
    flat = np.zeros(()), 0 * point, np.zeros((len(point),) * 2)
    return flat if prior is None else prior.derivatives(point)


def _performance_iteration(
    marginal: Marginal, point: Array, max_step: Array, prior: JointPrior | None
) -> Array:
    """Near the peak of a model that has only curves, in one pass over the rows for each round."""
    guess = None
    for _ in range(_MOST_ROUNDS):
        mode = marginal.mode(point, _NEAR_MODE)
        model = WorkingModel(mode)

        def function(point: Array, model: WorkingModel = model) -> tuple[float, Array]:
            (value, gradient, _) = model.evaluate(point)
            known = _belief(prior, point)
            return value + float(known[0]), gradient + known[1]

        if guess is None:
            guess = _positive(model.curvature(point) + _belief(prior, point)[2])
        found = maximise(QuasiNewton(function, guess), point, max_step=max_step, tolerance=_WORKING)
        guess = found.curvature
        move = found.point - point
        shift = model.evaluate(found.point)[2] - mode.effects
        moves = np.concatenate([move[: marginal.width], shift * marginal.system.entry_sizes])
        # The expansion holds only nearby.
        share = min(1, 1 / np.abs(moves).max())
        if not np.isfinite(moves).all():
            break
        point = point + share * move
        marginal.last_effects = mode.effects + share * shift
        if np.abs(moves).max() < _SETTLED:
            break
    return point


def _positive(curvature: Array) -> Array:
    """With its negative eigenvalues mirrored."""
    sizes, axes = np.linalg.eigh(curvature)
    return np.asarray(axes * np.maximum(np.abs(sizes), 1e-8) @ axes.T)
