"""A progress bar for a long fit, on a terminal or in a notebook. It vanishes when the fit ends."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

# Most fits end before this many seconds, and show nothing.
_DELAY = 2.0
# Seconds between two drawings, since a notebook limits its rate of messages.
_PAUSE = 0.2


class _Display(Protocol):
    def draw(self, stage: str, done: float, total: float | None) -> None: ...

    def close(self) -> None: ...


class _Terminal:
    def __init__(self) -> None:
        from rich import console, progress

        self.bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self.bar.add_task("")
        self.bar.start()

    def draw(self, stage: str, done: float, total: float | None) -> None:
        (task,) = self.bar.tasks
        task.total = total  # `update` would take None for "unchanged"
        self.bar.update(task.id, description=stage, completed=done)

    def close(self) -> None:
        self.bar.stop()


class _Notebook:
    """Plain HTML, since Rich would need ipywidgets here."""

    def __init__(self) -> None:
        from IPython.display import display

        self.output = display({"text/plain": ""}, raw=True, display_id=True)

    def draw(self, stage: str, done: float, total: float | None) -> None:
        extent = "" if total is None else f' value="{done}" max="{total}"'
        page = f"{stage} <progress{extent}></progress>"
        self.output.update({"text/html": page, "text/plain": stage}, raw=True)

    def close(self) -> None:
        self.output.update({"text/plain": ""}, raw=True)


@dataclass
class _Bar:
    open_display: Callable[[], _Display]
    due: float
    display: _Display | None = None

    def update(self, stage: str, done: float, total: float | None) -> None:
        if (now := time.monotonic()) >= self.due:
            self.due = now + _PAUSE
            self.display = self.display or self.open_display()
            self.display.draw(stage, done, total)


_current: ContextVar[_Bar | None] = ContextVar("progress", default=None)


def _watcher() -> Callable[[], _Display] | None:
    if type(sys.stderr).__module__.startswith("ipykernel"):
        return _Notebook
    return _Terminal if sys.stderr is not None and sys.stderr.isatty() else None


@contextmanager
def shown(stage: str, delay: float | None = None) -> Iterator[None]:
    """Within this, `report` draws a bar once `delay` seconds have passed, if anyone is watching."""
    if _current.get() is not None or (watcher := _watcher()) is None:
        yield
        return
    bar = _Bar(watcher, time.monotonic() + (_DELAY if delay is None else delay))
    token = _current.set(bar)
    try:
        report(stage)
        yield
    finally:
        _current.reset(token)
        if bar.display is not None:
            bar.display.close()


def report(stage: str, done: float = 0, total: float | None = None) -> None:
    """Say what is being done. Without a `total`, the bar only shows that work goes on."""
    if (bar := _current.get()) is not None:
        bar.update(stage, done, total)
