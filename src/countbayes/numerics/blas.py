"""Hold BLAS to one thread, whether its limit belongs to the process or to each thread.

OpenBLAS from PyPI has one limit for the process. MKL, and OpenBLAS built on OpenMP, have one for
each thread. So every thread sets the limit, and the two kinds differ only in who restores it.
"""

import functools
import os
import threading
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController


class _Holders:
    """The threads that hold the limit. A forked child starts without any."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = 0
        self.first_limits: list[int] = []
        self.per_thread: set[int] = set()
        self.local = threading.local()


_holders = _Holders()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_holders).update(vars(_Holders())))


@functools.cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_limit(library: Any, limit: int) -> None:
    library.set_num_threads(limit)
    # From threadpoolctl 3.8 the first thread to set a limit locks the others out until this.
    getattr(library, "clear_controlling_thread", lambda: None)()


def _is_limited() -> bool:
    return getattr(_holders.local, "is_limited", False)


def _limit_this_thread() -> None:
    for library in _libraries():
        _set_limit(library, 1)
    _holders.local.is_limited = True


def hold() -> list[int] | None:
    """Limit this thread. Returns its limits for `release`, or None if it was limited already."""
    if _is_limited():
        return None
    with _holders.lock:
        limits = [library.get_num_threads() for library in _libraries()]
        if _holders.count == 0:
            _holders.first_limits = limits
        else:  # a limit for the whole process would be 1 by now
            _holders.per_thread |= {at for at, limit in enumerate(limits) if limit != 1}
        _limit_this_thread()
        _holders.count += 1
    return limits


def release(limits: list[int] | None) -> None:
    """Undo `hold`. A limit for the whole process stays until its last holder has left."""
    if limits is None or not _is_limited():
        return
    with _holders.lock:
        _holders.count -= 1
        _holders.local.is_limited = False
        for at, library in enumerate(_libraries()):
            if at in _holders.per_thread:
                _set_limit(library, limits[at])
            elif _holders.count == 0:
                _set_limit(library, _holders.first_limits[at])


def limit_helper() -> None:
    """For a thread of the library's own pool, whose limit need never be restored."""
    if not _is_limited():
        with _holders.lock:
            if _holders.count:  # else nobody would restore a limit for the whole process
                _limit_this_thread()
