"""The marginal likelihood of a quadratic expansion of the rows, which costs no pass over them.

Maximising it and expanding again is Gu's (1992) performance iteration. It leaves out how the rows'
curvature moves with the parameters, which matters little where each effect rests on many rows.
"""

import numpy as np

from countbayes.numerics import Array
from countbayes.regression.model.marginal import Mode

# In a hyperparameter, for its curvature.
_DIFFERENCE = 1e-3


class WorkingModel:
    """About the parameters and the effects of `mode`, which need not have converged."""

    def __init__(self, mode: Mode) -> None:
        self.mode = mode
        marginal = mode.marginal
        self.coefficient_slopes = marginal.coefficient_gradient(mode.point, mode.rows.scores)
        self.effect_slopes = mode.gradient + mode.prior_slopes

    def evaluate(self, point: Array) -> tuple[float, Array, Array]:
        """The value less a constant, its gradient, and the effects' mode."""
        mode = self.mode
        marginal = self.mode.marginal
        system = marginal.system
        precisions = marginal.precisions(point[None])
        factor = system.factor(mode.curvatures, precisions)
        move = (point - mode.point)[: marginal.width]
        restraint = system.prior_times(precisions, mode.effects[None])[0]
        residual = self.effect_slopes - mode.cross @ move - restraint
        shift = factor.solve(residual[None])[0]
        curved_move = mode.direct @ move
        determinants = marginal.prior_log_determinant(point[None]) - factor.log_determinant
        value = move @ (self.coefficient_slopes - curved_move / 2)
        value += (residual @ shift - restraint @ mode.effects + determinants[0]) / 2
        effects = mode.effects + shift
        scores = system.spread([factor]).scores(marginal.hyperparameters(point), effects)
        slopes = self.coefficient_slopes - curved_move - shift @ mode.cross
        return float(value), np.concatenate([slopes, *(part.sum(1) for part in scores)]), effects

    def curvature(self, point: Array) -> Array:
        """Exact in the coefficients, and by differences in the hyperparameters."""
        mode = self.mode
        width = self.mode.marginal.width
        curvature = np.zeros((len(point),) * 2)
        factor = mode.marginal.system.factor(mode.curvatures, mode.marginal.precisions(point[None]))
        curvature[:width, :width] = mode.direct - factor.solve(mode.cross.T) @ mode.cross
        gradient = self.evaluate(point)[1]
        for j in range(width, len(point)):
            moved = point + _DIFFERENCE * (np.arange(len(point)) == j)
            curvature[j] = curvature[:, j] = (gradient - self.evaluate(moved)[1]) / _DIFFERENCE
        return curvature
