"""A progress bar for a long fit, on a terminal or in a notebook. It vanishes when the fit ends."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# Most fits end before this many seconds, and show nothing.
_DELAY = 2.0


class _Bar:
    def __init__(self, delay: float) -> None:
        self.due = time.monotonic() + delay
        self.display: Any = None

    def update(self, stage: str, done: float, total: float | None) -> None:
        if self.display is None and time.monotonic() >= self.due:
            self.display = _started()
        if self.display is not None:
            (task,) = self.display.tasks
            task.total = total  # `update` would take None for "unchanged"
            self.display.update(task.id, description=stage, completed=done)


_current: ContextVar[_Bar | None] = ContextVar("progress", default=None)


def _started() -> Any:
    from rich import console, progress

    columns = progress.TextColumn("{task.description}"), progress.BarColumn()
    display = progress.Progress(
        *columns,
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    display.add_task("")
    display.start()
    return display


def _is_watched() -> bool:
    if sys.stderr is not None and sys.stderr.isatty():
        return True
    # In a notebook Rich draws with ipywidgets, and only warns without it.
    return "ipykernel" in sys.modules


@contextmanager
def shown(stage: str, delay: float | None = None) -> Iterator[None]:
    """Within this, `report` draws a bar once `delay` seconds have passed, if anyone is watching."""
    if _current.get() is not None or not _is_watched():
        yield
        return
    bar = _Bar(_DELAY if delay is None else delay)
    token = _current.set(bar)
    try:
        report(stage)
        yield
    finally:
        _current.reset(token)
        if bar.display is not None:
            bar.display.stop()


def report(stage: str, done: float = 0, total: float | None = None) -> None:
    """Say what is being done. Without a `total`, the bar only shows that work goes on."""
    if (bar := _current.get()) is not None:
        bar.update(stage, done, total)
