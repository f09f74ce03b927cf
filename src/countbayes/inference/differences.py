"""The gradient and Hessian of a log density that gives only its values."""

from collections.abc import Callable

import numpy as np

from countbayes.inference.newton import Derivatives
from countbayes.numerics import Array

Batched = Callable[[Array], Array]
# The second difference that a step should make: that of 0.01 SD, or more if the value is so large
# that rounding would show.
_SECOND_DIFFERENCE = 1e-4
_RELATIVE_DIFFERENCE = 1e-9
# Steps change by at most this factor in a round, since far away a density can be anything.
_MOST_CHANGE = 10
_MOST_ROUNDS = 25
# On a straight stretch, steps stop growing once the value changes by the square of this.
_ROOT_OF_LARGEST_RISE = 100
# On a flat stretch, they stop where their squares are still finite.
_LONGEST_STEP = 1e100
# Within this fraction of a step, correlations change by less than their own error.
_SAME_PLACE = 0.01


class Differences:
    """Finite differences with steps near 0.01 conditional SD, whatever the parameters' units.

    On `whitened` axes, half as many points give the mixed derivatives accurately.
    """

    def __init__(self, log_density: Batched, steps: Array, *, whitened: bool = False) -> None:
        self.log_density = log_density
        self.steps = steps
        self.whitened = whitened
        self.measured_at = np.full(len(steps), np.inf)
        self.correlation = np.eye(len(steps))

    def __call__(self, point: Array) -> Derivatives:
        """The value, gradient and curvature at a point."""
        centre = self.log_density(point[None])[0]
        size = len(point)
        if not np.isfinite(centre):
            return centre, np.zeros(size), np.eye(size)
        far = self.tune(point, centre)
        near = self._both_ways(point, centre, np.diag(self.steps))
        # The five-point rules, whose errors go as the fourth power of the step.
        gradient = (8 * (near[0] - near[1]) - (far[0] - far[1])) / (12 * self.steps)
        diagonal_curvature = -(16 * near.sum(0) - far.sum(0)) / 12
        scale = np.sqrt(np.abs(np.outer(diagonal_curvature, diagonal_curvature)))
        if self.whitened and np.all(np.abs(point - self.measured_at) < _SAME_PLACE * self.steps):
            curvature = self.correlation * scale
        else:
            curvature = np.diag(diagonal_curvature) - self._mixed(point, centre, near.sum(0))
            self.measured_at = point.copy()
            self.correlation = curvature / scale
        return centre, gradient, curvature / np.outer(self.steps, self.steps)

    def tune(self, point: Array, centre: float, slack: float = 1) -> Array:
        """Fit the steps to the place; returns the changes two steps ahead and two behind."""
        wanted = max(_SECOND_DIFFERENCE, _RELATIVE_DIFFERENCE * abs(centre))
        for _ in range(_MOST_ROUNDS):
            ahead, behind = far = self._both_ways(point, centre, np.diag(2 * self.steps))
            factor = np.nan_to_num(np.sqrt(4 * wanted / np.abs(ahead + behind)))
            # A linear stretch has no curvature to measure; there the slope bounds the step.
            bound = _ROOT_OF_LARGEST_RISE / np.abs(ahead - behind) ** 0.5
            factor = np.minimum(factor, np.nan_to_num(bound, nan=0))
            if np.all((factor > 0.5 / slack) & (factor < 4 * slack)):
                return far
            factor = np.clip(factor, 1 / _MOST_CHANGE, _MOST_CHANGE)
            self.steps = np.minimum(self.steps * factor, _LONGEST_STEP)
        return self._both_ways(point, centre, np.diag(2 * self.steps))

    def _mixed(self, point: Array, centre: float, along_axes: Array) -> Array:
        moves = np.diag(self.steps)
        mixed = np.zeros((len(point), len(point)))
        i, j = np.tril_indices(len(point), -1)
        if len(i):
            diagonal = self._both_ways(point, centre, moves[i] + moves[j]).sum(0)
            if self.whitened:
                mixed[i, j] = (diagonal - along_axes[i] - along_axes[j]) / 2
            else:
                across = self._both_ways(point, centre, moves[i] - moves[j]).sum(0)
                mixed[i, j] = (diagonal - across) / 4
        return mixed + mixed.T

    def _both_ways(self, point: Array, centre: float, moves: Array) -> Array:
        values = self.log_density(np.concatenate([point + moves, point - moves]))
        return np.asarray(values.reshape(2, -1) - centre)
