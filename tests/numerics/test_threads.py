import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import countbayes as cb
from countbayes.numerics import blas, cores, generator, threads

TERMS = np.random.default_rng(0).standard_cauchy((100, 50))


def total():
    return threads.threaded_sum(lambda row: [row, row.sum()], TERMS)


def meet(count):
    """Finishes only if `count` threads work at once."""
    barrier = threading.Barrier(count, timeout=20)
    return sorted(threads.threaded_map(lambda _: barrier.wait(), range(count)))


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def _three_threads(monkeypatch):
    monkeypatch.setenv("COUNTBAYES_THREADS", "3")


@pytest.mark.parametrize("count", ["1", "2", "40"])
def test_sums_round_the_same_on_any_number_of_threads(monkeypatch, count):
    first = total()
    np.testing.assert_allclose(first[0], TERMS.sum(0))
    monkeypatch.setenv("COUNTBAYES_THREADS", count)
    np.testing.assert_equal(total(), first)


def test_nested_maps_keep_their_order():
    def row(i):
        return threads.threaded_map(lambda j: 30 * i + j, range(30))

    np.testing.assert_array_equal(np.ravel(threads.threaded_map(row, range(30))), range(900))


def test_an_error_in_a_helper_thread_reaches_the_caller():
    caller, barrier = threading.current_thread(), threading.Barrier(3, timeout=20)

    def fail_elsewhere(_):
        barrier.wait()
        if threading.current_thread() is not caller:
            raise KeyError("from a helper")

    with pytest.raises(KeyError, match="from a helper"):
        threads.threaded_map(fail_elsewhere, range(3))
    assert meet(3) == [0, 1, 2]


def test_callers_in_threads_get_the_same_answer():
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: threads.numerical(total)(), range(16)))
    np.testing.assert_equal(answers, [total()] * 16)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_working_threads():
    meet(3)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(meet, (3,)).get(30) == [0, 1, 2]
        np.testing.assert_equal(pool.apply_async(total).get(30), total())


def test_numerical_silences_numpy_and_restores_blas():
    @threads.numerical
    def inner():
        raise KeyError(np.log(np.zeros(1)))

    @threads.numerical
    def outer():
        with pytest.raises(KeyError):
            inner()
        return blas_threads()

    with threadpool_limits(2, "blas"):
        before = blas_threads()
        assert outer() <= {1}
        assert blas_threads() == before


def test_blas_is_limited_and_restored_from_whichever_thread_calls():
    limited, before = threads.numerical(blas_threads), blas_threads()
    limited()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() <= {1}
        assert limited() <= {1}
    assert blas_threads() == before


class Library:
    """A BLAS whose limit lives in `scope`: for each thread, as MKL's, or for the process."""

    def __init__(self, scope):
        self.scope = scope

    def get_num_threads(self):
        return getattr(self.scope, "limit", 8)

    def set_num_threads(self, limit):
        self.scope.limit = limit


@pytest.fixture
def limits(monkeypatch):
    """The calling thread's limits in one library of each kind."""
    libraries = [Library(threading.local()), Library(SimpleNamespace())]
    monkeypatch.setattr(blas, "_libraries", lambda: libraries)
    monkeypatch.setattr(blas, "_holders", blas._Holders())
    return lambda: [library.get_num_threads() for library in libraries]


def test_helper_threads_limit_blas_too(limits):
    barrier = threading.Barrier(3, timeout=20)

    def on_three_threads():
        return threads.threaded_map(lambda _: (barrier.wait(), limits())[1], range(3))

    on_three_threads()
    assert limits() == [8, 8]
    assert threads.numerical(on_three_threads)() == [[1, 1]] * 3
    assert limits() == [8, 8]


def test_overlapping_callers_each_limit_and_restore_blas(limits):
    entered, may_leave = threading.Event(), threading.Event()

    @threads.numerical
    def second():
        entered.set()
        assert may_leave.wait(20)
        return limits()

    @threads.numerical
    def first(pool):
        future = pool.submit(second)
        assert entered.wait(20)
        return future

    with ThreadPoolExecutor(1) as pool:
        future = first(pool)
        between = limits()
        may_leave.set()
        assert future.result() == [1, 1]
        assert pool.submit(limits).result() == [8, 8]
    assert between == [8, 1]
    assert limits() == [8, 8]


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/app", {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "max 100000"}, 2),
        ("3:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "4", "cpu/cpu.cfs_period_us": "1"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        (None, {}, 64),
    ],
)
def test_a_cpu_quota_limits_the_threads(tmp_path, monkeypatch, membership, files, expected):
    for name, content in (files | ({"cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(cores, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(cores, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(cores, "_quotas", cores._quotas.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert threads.thread_count() == 3
    monkeypatch.delenv("COUNTBAYES_THREADS")
    assert threads.thread_count() == expected


@settings(derandomize=True)
@given(st.integers(0, 500), st.integers(1, 600))
def test_slices_cover_each_row_once(length, size):
    parts = [range(length)[part] for part in threads.slices(length, size)]
    assert [row for part in parts for row in part] == list(range(length))
    assert max(map(len, parts)) <= min(size, min(map(len, parts)) + 1)


@pytest.mark.parametrize("rows", [0, 1, 100])
def test_map_rows_stacks_blocks(rows):
    np.testing.assert_array_equal(threads.map_rows(TERMS.__getitem__, rows, 10_000), TERMS[:rows])


@pytest.mark.parametrize("seed", [-1, 1.5, "1", True])
def test_a_bad_seed(seed):
    with pytest.raises(cb.InputError, match="seed"):
        generator(seed)
