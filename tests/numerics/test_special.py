import itertools

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from countbayes.numerics import special

COUNTS = [0.0, 1e-3, 0.5, 1.0, 7.0, 14.9, 15.0, 4000.0, 1e9, 1e15]
MEANS = [1e-250, 1e-17, 0.3, 5.0, 4001.0, 1e9 + 3e4, 1e17]
THETAS = [1e-17, 1e-3, 1.0, 14.5, 1e5, 1e10, 1e15, 1e40]


@pytest.fixture(autouse=True)
def _exact_and_quiet():
    """The library calls these functions with NumPy's warnings off."""
    with mpmath.workdps(120), np.errstate(all="ignore"):
        yield


def exact_coefficient(count, theta):
    count, theta = mpmath.mpf(count), mpmath.mpf(theta)
    return mpmath.loggamma(count + theta) - mpmath.loggamma(theta) - mpmath.loggamma(count + 1)


def exact_log_pmf(count, mean, theta):
    count, mean = mpmath.mpf(count), mpmath.mpf(mean)
    if theta == np.inf:
        return count * mpmath.log(mean) - mean - mpmath.loggamma(count + 1)
    kernel = -count * mpmath.log1p(theta / mean) - theta * mpmath.log1p(mean / theta)
    return exact_coefficient(count, theta) + kernel


def on_grid(function, exact, *axes):
    points = list(itertools.product(*axes))
    return function(*np.array(points).T), np.array([float(exact(*point)) for point in points])


def test_stirling_remainder():
    def exact(x):
        x = mpmath.mpf(x)
        return mpmath.loggamma(x) - (x - 0.5) * mpmath.log(x) + x - mpmath.log(2 * mpmath.pi) / 2

    found = on_grid(special.stirling_remainder, exact, [1e-300, *COUNTS[1:]])
    np.testing.assert_allclose(*found, rtol=2e-12)


def test_poisson_log_pmf():
    found = on_grid(special.poisson_log_pmf, lambda *p: exact_log_pmf(*p, np.inf), COUNTS, MEANS)
    np.testing.assert_allclose(*found, rtol=1e-12)


def test_negative_binomial_log_pmf():
    thetas = [*THETAS, np.inf]
    found = on_grid(special.negative_binomial_log_pmf, exact_log_pmf, COUNTS, MEANS, thetas)
    np.testing.assert_allclose(*found, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize(
    ("theta", "value"),
    [(1e5, -2.2591109739934), (1e10, -2.2590959741767), (1e15, -2.2590959740267)],
)
def test_approach_to_the_poisson(theta, value):
    assert special.negative_binomial_log_pmf(7, 5.0, theta) == pytest.approx(value, abs=1e-13)


@pytest.mark.parametrize("count", [0, 0.0, np.uint8(0)])
def test_a_zero_count_as_a_scalar(count):
    assert special.poisson_log_pmf(count, 2.0) == -2
    assert special.negative_binomial_log_pmf(count, 2.0, 2.0) == pytest.approx(np.log(0.25))


def test_means_of_zero_and_infinity():
    counts, means = np.array([0, 3, 0, 3]), np.array([0, 0, np.inf, np.inf])
    right = [0, -np.inf, -np.inf, -np.inf]
    np.testing.assert_array_equal(special.poisson_log_pmf(counts, means), right)
    np.testing.assert_array_equal(special.negative_binomial_log_pmf(counts, means, 2.0), right)


def test_coefficient():
    found = on_grid(special.log_coefficient, exact_coefficient, COUNTS, THETAS)
    np.testing.assert_allclose(*found, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(
    ("function", "order"),
    [(special.log_coefficient_slope, 0), (special.log_coefficient_curvature, 1)],
)
def test_coefficient_derivatives(function, order):
    def exact(count, theta):
        theta = mpmath.mpf(theta)
        return theta ** (order + 1) * (mpmath.psi(order, theta + count) - mpmath.psi(order, theta))

    np.testing.assert_allclose(*on_grid(function, exact, COUNTS, THETAS), rtol=1e-10)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("thetas", [[np.inf], [1e-9, 0.3, 20.0, 1e9, 1e15, np.inf]])
def test_tails_keep_their_relative_accuracy(upper, thetas):
    def exact(count, mean, theta):
        below = mpmath.fsum(mpmath.exp(exact_log_pmf(k, mean, theta)) for k in range(count + 1))
        return 1 - below if upper else below

    def tail(*columns):
        return special.count_tail(*columns, upper=upper)

    found = on_grid(tail, exact, [0, 3, 25], [0.01, 4.0, 200.0], thetas)
    np.testing.assert_allclose(*found, rtol=1e-10)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 300), st.floats(-8, 8), st.floats(-8, 35))
def test_the_pmf_adds_up_to_the_tails(count, log_mean, log_theta):
    mean, theta = np.exp([log_mean, log_theta])
    total = np.exp(special.negative_binomial_log_pmf(np.arange(count + 1), mean, theta)).sum()
    below, above = (special.count_tail(count, mean, theta, upper=up) for up in (False, True))
    assert below == pytest.approx(total, rel=1e-9, abs=1e-250)
    assert above == pytest.approx(1 - total, abs=1e-12)
