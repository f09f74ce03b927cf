import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import countbayes as cb

SMALL = [[1, 0.2], [1, 0.2], [1, 0.2], [0.2, 1]]


@pytest.mark.parametrize("start", [None, (0, 1), (1, 0), (3, 3)])
def test_reaches_the_closed_form_from_any_start(start):
    fit = cb.mix_sqp(SMALL, start=start)
    assert fit.converged
    assert fit.proportions == pytest.approx([0.875, 0.125], abs=1e-7)
    assert fit.log_likelihood == pytest.approx(3 * np.log(0.9) + np.log(0.3))
    assert fit.iterations["log_likelihood"].is_monotonic_increasing


def test_a_start_that_makes_rows_impossible_recovers():
    fit = cb.mix_sqp(np.eye(3), weights=[1, 2, 1e-6], start=[1, 0, 0])
    assert fit.proportions == pytest.approx(np.array([1, 2, 1e-6]) / 3.000001, rel=1e-6)


def test_tacks(data):
    weights = pd.read_csv(data / "tacks_w.csv")["w"]
    fit = cb.mix_sqp(pd.read_csv(data / "tacks_L.csv"), weights=weights)
    assert -fit.log_likelihood <= 2.0008616


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 2**32), st.integers(1, 80), st.sampled_from([1, 2, 7, 40, 400]))
def test_optimality_conditions_hold(seed, rows, components):
    rng = np.random.default_rng(seed)
    matrix = rng.random((rows, components)) ** rng.choice([1, 30]) * 10.0 ** rng.integers(-99, 99)
    matrix[:, -1] = matrix[:, 0]
    weights = rng.exponential(size=rows) ** 3
    fit = cb.mix_sqp(matrix, weights=weights)
    density = matrix @ fit.proportions
    assert fit.proportions.min() >= 0
    assert fit.proportions.sum() == pytest.approx(1)
    assert ((weights / density) @ matrix).max() / weights.sum() <= 1 + 1.001e-8
    assert fit.log_likelihood == pytest.approx(weights @ np.log(density))


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        ([[1, -1]], {}, "row 0, column 1"),
        ([[1, 1], [0, 0]], {}, "Row 1"),
        ([1, 2], {}, "matrix"),
        (SMALL, {"weights": [1]}, "sequence of 4"),
        (SMALL, {"start": [0, 0]}, "no positive"),
    ],
)
def test_bad_input(matrix, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.mix_sqp(matrix, **options)
