import numpy as np
import pytest
from inference.known_targets import MIXING, LogGammas
from scipy import stats

from countbayes.inference.gaussian import Gaussian, is_accurate

COVARIANCE = np.array([[2.0, -0.9], [-0.9, 0.5]])
NORMAL = Gaussian.from_curvature(np.array([1.0, -3.0]), np.linalg.inv(COVARIANCE))


def test_the_density_is_that_of_the_coloured_points():
    white = np.random.default_rng(0).standard_normal((5, 2))
    right = stats.multivariate_normal.logpdf(NORMAL.colour(white), NORMAL.mean, COVARIANCE)
    np.testing.assert_allclose(NORMAL.log_density(white), right)


def test_balanced_draws_have_exact_moments():
    draws = NORMAL.balanced_draws(200, np.random.default_rng(0))
    np.testing.assert_allclose(draws.mean(0), NORMAL.mean)
    np.testing.assert_allclose(np.cov(draws.T, ddof=0), COVARIANCE)


@pytest.mark.parametrize("entry", [-1, 0, np.nan])
def test_a_curvature_that_is_not_positive_definite(entry):
    with pytest.raises(np.linalg.LinAlgError):
        Gaussian.from_curvature(np.zeros(2), np.diag([1.0, entry]))


@pytest.mark.parametrize(("shape", "accurate"), [(1, False), (10, False), (40, False), (2e3, True)])
def test_the_certificate_agrees_with_the_true_moments(shape, accurate):
    target = LogGammas(shape)
    mean, sd = target.moments
    assert np.all(np.abs(target.laplace.mean - mean) < 0.1 * sd) == accurate
    assert is_accurate(target, target.laplace) == accurate


def test_the_certificate_notices_a_wrong_spread():
    target = LogGammas(1e6)
    assert not is_accurate(target, Gaussian(target.laplace.mean, 0.88 * MIXING / 1e3))
