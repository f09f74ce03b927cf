"""A mixture over thousands of draws, condensed to a few components with the same cdf.

A cdf is smooth in the log mean and in log theta. Interpolating it on a Chebyshev grid that spans
a row's draws turns their average into a weighted sum over the grid. Some weights are negative.
"""

from typing import NamedTuple

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.chebyshev import interpolation_rule, lagrange_basis
from countbayes.predictive.components import Components

_MEAN_NODES = 12
"""They hold a cdf to about 1e-8, unless the draws differ by more than one count's own spread."""
_THETA_NODES = 8
"""A cdf moves less with theta than with the mean."""
_FEWEST_DRAWS = 500
"""With fewer, the grid would save too little to pay for itself."""
_WIDEST_RANGE = 50
"""Of a row's means, as a ratio. The grid could not follow a cdf over more."""
_LARGEST_ERROR = 1e-4
"""Coefficients above this have not begun to fall, so they do not measure the error."""
_ROUNDING = 1e-12
"""The least error that a condensed cdf is taken to have."""
_NODES, _TO_COEFFICIENTS = interpolation_rule(_MEAN_NODES)
_THETA_TO_COEFFICIENTS = interpolation_rule(_THETA_NODES)[1]


class Condensed(NamedTuple):
    """The `components` of each row run over its grid of (mean, theta)."""

    components: Components

    @staticmethod
    def suited_rows(draws: Components) -> Array:
        """Marks the rows that can be condensed."""
        if not Condensed._suits(draws):
            return np.zeros(len(draws.mean), dtype=bool)
        return np.asarray(draws.mean.max(1) < _WIDEST_RANGE * draws.mean.min(1))

    @staticmethod
    def _suits(draws: Components) -> bool:
        """Whether these are many plain draws, each with one theta for all the rows."""
        is_plain = type(draws) is Components and draws.is_plain and draws.weights is None
        if not is_plain or draws.mean.shape[1] < _FEWEST_DRAWS:
            return False
        if np.ndim(draws.theta) == 0:
            return True
        is_shared = np.shape(draws.theta) == (1, draws.mean.shape[1])
        return is_shared and bool(0 < np.ptp(np.log(draws.theta)) < np.inf)

    @classmethod
    def of(cls, draws: Components) -> "Condensed":
        """From the draws of suited rows."""
        rows, width = draws.mean.shape
        theta = draws.theta
        theta_basis = np.ones((width, 1))
        if np.ndim(theta):
            log_theta, theta_basis = lagrange_basis(np.log(theta[0]), _THETA_NODES)
            theta = np.tile(np.exp(log_theta), _MEAN_NODES)[None]
        points = np.log(draws.mean)
        lowest = points.min(1, keepdims=True)
        radius = np.maximum((points.max(1, keepdims=True) - lowest) / 2, _ROUNDING)
        points -= lowest + radius
        points /= radius
        weights = _TO_COEFFICIENTS.T @ _chebyshev_moments(points, theta_basis / width)
        means = np.exp(lowest + radius * (1 + _NODES)).repeat(theta_basis.shape[1], axis=1)
        return cls(Components(means, theta, weights.reshape(rows, -1)))

    def confirms(self, counts: Array, level: float) -> Array:
        """Where the draws' own cdf, too, first reaches `level` at each row's count."""
        grid = self.components
        at = grid.tail(counts[:, None], upper=False)
        before = at - np.exp(grid.log_pmf(counts[:, None]))
        is_reached = grid.average(at) - _error(at) >= level
        is_first = (counts == 0) | (grid.average(before) + _error(before) < level)
        return np.asarray(is_reached & is_first)


def _chebyshev_moments(points: Array, weights: Array) -> Array:
    """Weighted sums of each polynomial: (row, draw) and (draw, sum) to (row, degree, sum)."""
    moments = np.empty((len(points), _MEAN_NODES, weights.shape[1]))
    moments[:, 0] = weights.sum(0)
    doubled = 2 * points
    previous = np.ones(points.shape)
    current = points
    for degree in range(1, _MEAN_NODES):
        moments[:, degree] = current @ weights
        np.subtract(doubled * current, previous, out=previous)
        previous, current = current, previous
    return moments


def _error(values: Array) -> Array:
    """Each row's error of interpolation, generously: its last two coefficients on either axis."""
    coefficients = _TO_COEFFICIENTS @ values.reshape(len(values), _MEAN_NODES, -1)
    error = np.full(len(values), _ROUNDING)
    if coefficients.shape[2] > 1:
        coefficients = coefficients @ _THETA_TO_COEFFICIENTS.T
        error += np.abs(coefficients[:, :, -2:]).sum((1, 2))
    error += np.abs(coefficients[:, -2:]).sum((1, 2))
    return np.where(error < _LARGEST_ERROR, error, np.inf)
