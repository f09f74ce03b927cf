"""The executor's passes, on threads and on a stand-in for another array module."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import countbayes as cb
from countbayes.numerics import threads
from countbayes.numerics.executor import Executor
from countbayes.regression.data.observations import observe_table
from countbayes.regression.model.problem import Problem


class OnDevice(np.ndarray):
    """Like a GPU's arrays, it refuses to meet an array of the host's."""

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return placed(getattr(ufunc, method)(*unwrapped(inputs), **unwrapped(options)))

    def __array_function__(self, function, types, arguments, options):
        return placed(function(*unwrapped(arguments), **unwrapped(options)))


def unwrapped(value):
    if isinstance(value, dict):
        return {key: unwrapped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(unwrapped, value))
    if isinstance(value, OnDevice):
        return value.view(np.ndarray)
    assert not isinstance(value, np.ndarray) or not value.ndim, "an array of the host's"
    return value


def placed(value):
    return value.view(OnDevice) if isinstance(value, np.ndarray) else value


def fetched(value):
    assert isinstance(value, OnDevice), "the sum was formed on the host"
    return value.view(np.ndarray)


DEVICE = SimpleNamespace(asarray=lambda *a, **k: placed(np.asarray(*a, **k)), asnumpy=fetched)


def table(rows, levels=5):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "g": rng.integers(levels, size=rows)})
    frame["w"] = rng.integers(1, 4, rows)
    return frame.assign(y=rng.poisson(np.exp(0.3 * frame.x) * rng.gamma(3, 1 / 3, rows) * frame.w))


def test_the_stand_in_refuses_to_mix():
    with pytest.raises(AssertionError, match="host"):
        placed(np.ones(2)) + np.ones(2)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "truncated_poisson"])
@threads.numerical
def test_passes_over_dense_rows_run_in_another_array_module(family):
    observed = observe_table(table(40_000).query("y > 0"), {"mean": "y ~ x + g"}, "w", "w")
    problem = Problem.of(observed).with_family(family)
    host, mode = problem.likelihood, problem.start()
    device = replace(host, executor=Executor(arrays=DEVICE))
    points = mode + np.random.default_rng(0).normal(0, 0.01, (20, len(mode)))
    for found, wanted in zip(device.derivatives(mode), host.derivatives(mode), strict=True):
        np.testing.assert_allclose(found, wanted)
    values, gradients = device.fastest(mode, points, 0.05).batch(points, 1)
    wanted_values, wanted_gradients = host.batch(points, 1)
    np.testing.assert_allclose(np.diff(values), np.diff(wanted_values), atol=0.01)
    np.testing.assert_allclose(gradients, wanted_gradients, rtol=1e-4, atol=0.05)


def test_an_inner_map_gets_the_threads_that_the_outer_one_leaves(monkeypatch):
    monkeypatch.setenv("COUNTBAYES_THREADS", "4")
    barrier = threading.Barrier(4, timeout=20)

    def pair(_):
        return threads.threaded_map(lambda _: barrier.wait(), range(2))

    assert sorted(np.ravel(threads.threaded_map(pair, range(2)))) == [0, 1, 2, 3]


def test_batches_of_chains_give_the_same_draws_on_any_number_of_threads(monkeypatch):
    frame, draws = table(9000, levels=2200), []
    for count in ("1", "5"):
        monkeypatch.setenv("COUNTBAYES_THREADS", count)
        fit = cb.regress("y ~ x + (1 | g)", frame, family="poisson", draws=1600, chains=32, seed=1)
        draws.append(fit.draws)
    np.testing.assert_array_equal(*draws)
    assert fit.converged and abs(fit.summary().loc["x", "estimate"] - 0.3) < 0.05
