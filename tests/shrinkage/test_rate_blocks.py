"""Rows in many blocks give what rows in one block give, on any number of threads."""

import numpy as np
import pytest

import countbayes as cb
from countbayes.shrinkage.data import blocks, rows
from countbayes.shrinkage.results import posterior


@pytest.mark.parametrize("seed", range(2))
def test_blocks_and_threads_change_nothing(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    exposure = rng.lognormal(1, 1, 8000).round(2)  # with repeated rows, and perhaps no exposure
    counts = rng.poisson(exposure * rng.gamma(2, 0.5, len(exposure)))
    whole = cb.shrink(counts, exposure, prior="gamma")
    wanted = whole.summary()
    for module in (blocks, rows, posterior):
        monkeypatch.setattr(module, "BLOCK_ROWS", 700)
    found = []
    for threads in "13":
        monkeypatch.setenv("COUNTBAYES_THREADS", threads)
        found.append(cb.shrink(counts, exposure, prior="gamma").summary())
    assert found[0].equals(found[1])
    np.testing.assert_allclose(found[0], wanted, rtol=1e-7)


def test_collapsing_in_runs_finds_the_distinct_rows(monkeypatch):
    monkeypatch.setattr(rows, "BLOCK_ROWS", 50)
    rng = np.random.default_rng(0)
    table = np.array([rng.poisson(3, 900), rng.integers(1, 20, 900)], dtype=float)
    found, places = rows.collapse(rows.RateRows(*table, np.ones(900)))
    wanted, inverse, repeats = np.unique(table, axis=1, return_inverse=True, return_counts=True)
    np.testing.assert_array_equal(found, [*wanted, repeats])
    np.testing.assert_array_equal(places, inverse.ravel())


def test_editing_a_summary_leaves_the_fit_alone():
    fit = cb.shrink([0, 3, 9], [1.0, 2, 3], prior="gamma")
    table = fit.summary()
    before = table.copy()
    table.iloc[:] = -1.0
    assert fit.summary().equals(before)
