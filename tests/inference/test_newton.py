import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

from countbayes.inference import newton
from countbayes.numerics.threads import numerical

maximise, maximise_each = numerical(newton.maximise), numerical(newton.maximise_each)


def poisson(count):
    """The log-likelihood of one count in its log mean."""
    return lambda x: (count * x[0] - np.exp(x[0]), count - np.exp(x), np.exp(x)[None])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.floats(-5, 25), st.floats(-30, 60))
def test_the_mode_is_reached_from_any_start(log_count, start):
    count = np.exp(log_count)
    found = maximise(poisson(count), np.array([start]))
    assert found.converged
    assert abs(found.point[0] - log_count) * np.sqrt(count) < 1e-5  # in posterior SDs


@pytest.mark.parametrize("start", [(-1.2, 1.0), (0.0, 3.0)])
def test_a_curved_valley_with_curvature_of_either_sign(start):
    found = maximise(
        lambda x: (-optimize.rosen(x), -optimize.rosen_der(x), optimize.rosen_hess(x)),
        np.array(start),
    )
    assert found.converged
    np.testing.assert_allclose(found.point, 1, atol=1e-5)


def test_the_step_stays_large_when_the_supremum_is_at_infinity():
    assert maximise(poisson(0), np.zeros(1)).step == pytest.approx([-1])


def test_an_unbounded_objective_has_not_converged():
    assert not maximise(lambda x: (x[0], np.ones(1), np.zeros((1, 1))), np.zeros(1)).converged


def test_no_step_exceeds_the_limit():
    visited = []

    def recorded(x):
        visited.append(x[0])
        return poisson(4000)(x)

    assert maximise(recorded, np.zeros(1), max_step=2).point == pytest.approx(np.log(4000))
    assert np.abs(np.diff(visited)).max() == pytest.approx(2)


def test_one_bad_problem_does_not_stop_the_batch():
    counts = np.array([1.0, np.nan, 4000, 0.01])

    def objective(points, which):
        mean, count = np.exp(points), counts[which, None]
        return (count * points - mean)[:, 0], count - mean, mean[:, :, None]

    found = maximise_each(objective, np.zeros((4, 1)))
    assert found.converged.tolist() == [True, False, True, True]
    np.testing.assert_allclose(np.exp(found.point[[0, 2, 3], 0]), counts[[0, 2, 3]], rtol=1e-4)
