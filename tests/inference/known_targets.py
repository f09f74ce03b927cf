"""Densities with known moments and normalising constants, and a judge of draws from them."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from countbayes.inference.diagnostics import diagnose
from countbayes.inference.gaussian import Gaussian

# Correlated, and on scales a million apart.
MIXING = np.array([[1.0, 0, 0], [0.9, 0.4, 0], [-0.5, 0.5, 1]]) * [[1e-3], [1], [1e3]]


@dataclass(frozen=True)
class LogGammas:
    """MIXING · (logs of three independent gammas): skewed at a small shape, normal at a large."""

    shape: float

    def with_gradient(self, points):
        inverse = np.linalg.inv(MIXING)
        logs = points @ inverse.T
        return (self.shape * logs - np.exp(logs)).sum(-1), (self.shape - np.exp(logs)) @ inverse

    def log_density(self, points):
        return self.with_gradient(points)[0]

    @property
    def laplace(self):
        return Gaussian(MIXING.sum(1) * np.log(self.shape), MIXING / np.sqrt(self.shape))

    @property
    def moments(self):
        sd = np.sqrt((MIXING**2).sum(1) * special.polygamma(1, self.shape))
        return MIXING.sum(1) * special.digamma(self.shape), sd

    @property
    def log_constant(self):
        return 3 * special.gammaln(self.shape) + np.linalg.slogdet(MIXING)[1]

    def sample(self, count, rng):
        return np.log(rng.gamma(self.shape, size=(count, 3))) @ MIXING.T


def _standard_errors(draws):
    """The Monte Carlo standard errors of the draws' means and of their SDs."""
    squares = (draws - draws.mean((0, 1))) ** 2
    mean_error, variance_error = (
        series.std((0, 1)) / np.sqrt(diagnose(series).ess) for series in (draws, squares)
    )
    found = draws.std((0, 1))
    return np.array([mean_error, variance_error / (2 * found)])


def assert_moments(draws, mean, sd, reference_errors=(0, 0)):
    """Within five standard errors, which any seed passes; and these must be small."""
    errors = np.hypot(_standard_errors(draws), np.reshape(reference_errors, (2, -1)))
    assert np.all(errors < 0.05 * np.asarray(sd)), "too few effective draws to judge"
    distances = np.array([draws.mean((0, 1)) - mean, draws.std((0, 1)) - sd]) / errors
    assert np.all(np.abs(distances) < 5), distances.round(1)
