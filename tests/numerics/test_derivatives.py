import itertools

import mpmath
import numpy as np
import pytest

from countbayes.numerics import derivatives
from countbayes.numerics.derivatives import Jet


def exact_kernel(count, log_mean, log_theta):
    odds = mpmath.exp(log_mean - log_theta)
    return -count * mpmath.log1p(1 / odds) - mpmath.exp(log_theta) * mpmath.log1p(odds)


def assert_matches(jet, exact, point, **tolerance):
    """Against finite differences taken in 50-digit arithmetic."""
    axes = np.eye(len(point), dtype=int)
    entries = [(0 * axes[0], jet.value), *zip(axes, jet.first, strict=True)]
    for i, j in zip(*np.tril_indices(len(point)), strict=True):
        entries.append((axes[i] + axes[j], jet.second[i][j]))
    with mpmath.workdps(50):
        for orders, found in entries:
            right = float(mpmath.diff(exact, point, tuple(orders.tolist())))
            assert found.item() == pytest.approx(right, **tolerance), (point, orders)


def kernel(count, point, order=2) -> Jet:
    return derivatives.negative_binomial_kernel(*np.array([[count, *point]], float).T, order)


@pytest.mark.parametrize("count", [0, 1, 40, 3e9])
def test_kernel(count):
    for point in itertools.product([-20.0, 0.3, 21.0], [-6.0, 0.7, 18.0]):
        jet = kernel(count, point)
        assert_matches(jet, lambda *p: exact_kernel(count, *p), point, rel=1e-9, abs=1e-13)


@pytest.mark.parametrize("order", [0, 1])
def test_lower_orders_give_the_leading_part(order):
    part, whole = kernel(3, (0.2, 1.0), order), kernel(3, (0.2, 1.0))
    assert part == (whole.value, whole.first if order else [], [])


@pytest.mark.parametrize("count", [0, 1, 40, 3e9])
def test_coefficient(count):
    def exact(log_theta):
        theta = mpmath.exp(log_theta)
        return mpmath.loggamma(count + theta) - mpmath.loggamma(theta) - mpmath.loggamma(count + 1)

    for log_theta in (-6.0, 0.7, 18.0):
        with np.errstate(all="ignore"):
            jet = derivatives.negative_binomial_coefficient(*np.array([[count], [log_theta]]), 2)
        assert_matches(jet, exact, (log_theta,), rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("count", [1, 6])
def test_truncation_at_zero(count):
    def exact(*point):
        return exact_kernel(count, *point) - mpmath.log(-mpmath.expm1(exact_kernel(0, *point)))

    for point in itertools.product([-25.0, 0.3, 5.0], [-6.0, 0.7, 12.0]):
        jet = derivatives.truncate_at_zero(kernel(count, point), kernel(0, point))
        assert_matches(jet, exact, point, rel=1e-9, abs=1e-12)
