"""A threaded map whose results do not depend on the number of threads."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import numpy as np

from countbayes.numerics import blas
from countbayes.numerics.cores import usable_cores

Item = TypeVar("Item")
Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")

MOST_RUNS = 32
"""Sums are split into this many runs, whatever the thread count, so they round the same way."""

# Until glibc has freed a block this large, it hands work arrays back to the system after each use.
# Fetching their pages again can take most of a sampler's time. The block is never touched.
np.empty(16 * 2**20, np.uint8)


class _Process:
    """State that a forked child must not inherit, since it inherits no threads."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(MOST_RUNS, thread_name_prefix="countbayes")
        self.local = threading.local()
        self.lock = threading.Lock()
        self.helping = 0

    def hire(self, wanted: int) -> int:
        """Up to so many of the threads that no map is using. Each must be given back."""
        with self.lock:
            count = max(0, min(wanted, min(thread_count(), MOST_RUNS) - 1 - self.helping))
            self.helping += count
        return count

    def give_back(self) -> None:
        """One thread that `hire` gave."""
        with self.lock:
            self.helping -= 1


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_process).update(vars(_Process())))


def thread_count() -> int:
    """`COUNTBAYES_THREADS`, or the cores that this process may use."""
    chosen = os.environ.get("COUNTBAYES_THREADS", "")
    if chosen.isdigit() and int(chosen) > 0:
        return int(chosen)
    return usable_cores()


def numerical(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Run with NumPy's warnings off and BLAS on one thread.

    BLAS's own threads slow small products down and would make rounding depend on the machine.
    """

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        limits = blas.hold()
        try:
            with np.errstate(all="ignore"):
                return function(*args, **kwargs)
        finally:
            blas.release(limits)

    return wrapped


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Within this, maps run on the calling thread, because the other cores are taken."""
    before = getattr(_process.local, "busy", False)
    _process.local.busy = True
    try:
        yield
    finally:
        _process.local.busy = before


def threaded_map(function: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """`[function(item) for item in items]`, shared between this thread and any idle ones.

    A map within another gets the threads that the outer one leaves.
    """
    is_alone = len(items) < 2 or getattr(_process.local, "busy", False)
    if is_alone or not (count := _process.hire(len(items) - 1)):
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = list(reversed(range(len(items))))

    def work() -> None:
        try:
            with np.errstate(all="ignore"):
                while taken := _pop(waiting):
                    results[taken[0]] = function(items[taken[0]])
        finally:
            waiting.clear()  # after an error or Ctrl-C the other threads stop too

    def assist() -> None:
        try:
            blas.limit_helper()
            work()
        finally:
            _process.give_back()

    helpers = [_process.pool.submit(assist) for _ in range(count)]
    try:
        work()
    finally:
        for helper in helpers:
            if helper.cancel():
                _process.give_back()
        wait([helper for helper in helpers if not helper.cancelled()])
    for helper in helpers:
        if not helper.cancelled():
            helper.result()
    return results


def _pop(waiting: list[int]) -> tuple[int] | None:
    try:
        return (waiting.pop(),)
    except IndexError:
        return None


def threaded_sum(function: Callable[[Item], list[Any]], items: Sequence[Item]) -> list[Any]:
    """Add up lists of arrays, entry by entry, in a fixed order."""
    if len(items) == 1:
        return function(items[0])
    runs = slices(len(items), -(-len(items) // MOST_RUNS))
    return add_entries(threaded_map(lambda run: add_entries(map(function, items[run])), runs))


def add_entries(terms: Iterable[list[Any]]) -> list[Any]:
    """The sum of some lists, entry by entry."""
    return functools.reduce(lambda a, b: [x + y for x, y in zip(a, b, strict=True)], terms)


def slices(length: int, size: int) -> list[slice]:
    """Consecutive, near-equal slices of at most `size`; one empty slice if there is nothing."""
    count = max(1, -(-length // max(size, 1)))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def map_rows(function: Callable[[slice], Any], rows: int, width: int) -> Any:
    """Stack `function` over row blocks whose rows × `width` work arrays stay in cache."""
    return np.concatenate(threaded_map(function, slices(rows, 65_536 // max(width, 1))))


def as_slice(places: Any) -> Any:
    """Consecutive places as a slice, which takes a view and not a copy; others as they are."""
    is_run = places[-1] - places[0] == len(places) - 1 and np.all(np.diff(places) == 1)
    return slice(places[0], places[-1] + 1) if is_run else places
