"""What is believed about a mixture of gammas before the rows are seen.

Rates are in units of the pooled rate, so nothing here depends on the unit of exposure. The
numbers were chosen on the tuning priors of benchmarks/shrinkage_accuracy.py.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit, gammaln, log_expit

from countbayes.inference.newton import Derivatives
from countbayes.numerics import Array
from countbayes.shrinkage.model.parametric import MixtureModel


class SkewLogistic(NamedTuple):
    """A density with one `mode`, whose log falls at the slopes `left` and `right` far from it.

    It bends over a distance of `scale`. Its tails are long, so the rows can always overrule it.
    """

    mode: float
    left: float
    right: float
    scale: float = 1.0

    def derivatives(self, values: Array) -> Derivatives:
        """The log density, its slope and its negated second derivative, entry by entry."""
        left = self.left * self.scale
        right = self.right * self.scale
        z = (values - self.mode) / self.scale + np.log(left / right)
        logistic = expit(z)
        value = left * log_expit(z) + right * log_expit(-z) - betaln(left, right)
        slope = (left - (left + right) * logistic) / self.scale
        curvature = (left + right) * logistic * (1 - logistic) / self.scale**2
        return value - np.log(self.scale), slope, curvature


_LOG_MEAN = SkewLogistic(mode=0.0, left=0.5, right=1.0)
"""Near the pooled rate. Much of the exposure can lie far below that rate, but little far above."""
_LOG_SHAPE = SkewLogistic(mode=3.0, left=0.6, right=0.7)
"""For a gamma with a high mean: rates within about a fifth of it, but anything is possible."""
_WIDER_NEAR_ZERO = 1.5
"""The shape's mode is scaled by (mean / (1 + mean)) to this power. Counts cannot tell a low rate
from a far lower one, so a gamma down there must not rule the lower one out."""
_POWER = SkewLogistic(mode=0.0, left=7.0, right=7.0, scale=0.1)
"""Of the exposure: an SD of about a quarter."""
_WALL_SLOPE = 8.0
"""Steep enough that no gain in likelihood takes a shape far past the sharpest allowed."""
FLATTEST = 0.15
"""The curvature of a normal about as wide as these priors. No posterior is flatter."""


@dataclass(frozen=True)
class Hyperprior:
    """The log density of a model's points. Shapes are held to about `sharpest`."""

    model: MixtureModel
    sharpest: float = np.inf

    def __call__(self, points: Array) -> Derivatives:
        """The log density at each point, with its gradient and curvature."""
        model = self.model
        gradient = np.zeros(points.shape)
        curvature = np.zeros((*points.shape, points.shape[1]))
        value = self._add_gammas(points, gradient, curvature)
        if model.parts > 1:
            odds = model.odds
            dirichlet, gradient[:, odds], curvature[:, odds, odds] = self._dirichlet(points)
            value += dirichlet
        if model.learns_power:
            power, gradient[:, -1], curvature[:, -1, -1] = _POWER.derivatives(points[:, -1])
            value += power
        return value, gradient, curvature

    def _add_gammas(self, points: Array, gradient: Array, curvature: Array) -> Array:
        """The log density of the means and shapes; its derivatives are written in place."""
        coordinates = np.arange(points.shape[1])
        means = self.model.log_means(coordinates)
        shapes = self.model.log_shapes(coordinates)
        log_means = points[:, means]
        log_shapes = points[:, shapes]
        mean_value, mean_slope, mean_curvature = _LOG_MEAN.derivatives(log_means)
        shift = _WIDER_NEAR_ZERO * log_expit(log_means)
        shift_slope = _WIDER_NEAR_ZERO * expit(-log_means)
        shift_curvature = shift_slope * expit(log_means)
        shape_value, shape_slope, shape_curvature = _LOG_SHAPE.derivatives(log_shapes - shift)
        wall = np.exp(_WALL_SLOPE * (log_shapes - np.log(self.sharpest)))
        gradient[:, means] = mean_slope - shape_slope * shift_slope
        gradient[:, shapes] = shape_slope - _WALL_SLOPE * wall
        curvature[:, means, means] = (
            mean_curvature + shape_curvature * shift_slope**2 - shape_slope * shift_curvature
        )
        curvature[:, means, shapes] = curvature[:, shapes, means] = -shape_curvature * shift_slope
        curvature[:, shapes, shapes] = shape_curvature + _WALL_SLOPE**2 * wall
        return np.asarray((mean_value + shape_value - wall).sum(1))

    def _dirichlet(self, points: Array) -> Derivatives:
        """The log density of the log odds, if the weights are uniform."""
        parts = self.model.parts
        log_weights = self.model.log_weights(points)
        log_weights -= np.logaddexp.reduce(log_weights, axis=1, keepdims=True)
        free = np.exp(log_weights[:, :-1])
        value = log_weights.sum(1) + gammaln(parts)
        curvature = parts * free[:, :, None] * (np.eye(free.shape[1]) - free[:, None])
        return value, 1 - parts * free, curvature
