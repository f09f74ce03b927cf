"""Timing, effective sample sizes, checks of answers, and the table's lines."""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from benchmarks.problems import ROOT

HEADER = "| # | Work | Ours | Peer | Ratio | Target | Met |\n" + "| --- " * 7 + "|"


class Line(NamedTuple):
    work: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None

    def markdown(self, row: str) -> str:
        verdict = {True: "yes", False: "**no**", None: ""}[self.met]
        return f"| {' | '.join([row, *self[:-1], verdict])} |"


def figure(value: float, unit: str) -> str:
    if unit == "s" and value < 0.1:
        value, unit = 1000 * value, "ms"
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def race(work: str, ours: float, peers: dict[str, float], target: int, unit: str = "s") -> Line:
    """Ours against the best of the peers, in seconds or in ESS/s."""
    if not peers:
        return Line(work, figure(ours, unit), target=f"{target}×")
    ratio = min(peers.values()) / ours if unit == "s" else ours / max(peers.values())
    listed = "; ".join(f"{name} {figure(value, unit)}" for name, value in peers.items())
    met = bool(ratio >= target)
    return Line(work, figure(ours, unit), listed, f"{ratio:.1f}×", f"{target}×", met)


def require(holds: Any, complaint: str) -> None:
    """A time counts only if the answer is right."""
    if not np.all(holds):
        raise AssertionError(complaint)


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def warm_median(function: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The median time after one warm call, and that call's result."""
    result = function()
    return float(np.median([timed(function)[0] for _ in range(repeats)])), result


def python(*arguments: str) -> str:
    """The output of a new Python process."""
    # Linux hands a parent's peak memory down to its child; a shell between them resets it.
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    require(done.returncode == 0, f"{' '.join(arguments)} failed:\n{done.stderr}")
    return done.stdout


def memory_line(work: str, job: str, limit: float) -> Line:
    seconds, peak = map(float, python("-m", "benchmarks.memory", job).split())
    ours = f"{figure(peak, 'GB')}, {figure(seconds, 's')}"
    return Line(f"{work}: peak memory of the process", ours, "", "", f"< {limit} GB", peak < limit)


@dataclass
class Sample:
    seconds: float
    draws: np.ndarray
    """Shaped (chain, draw, parameter)."""

    def each(self, statistic: str, **options: Any) -> np.ndarray:
        import arviz

        function = getattr(arviz, statistic)
        return np.array([float(function(x, **options)) for x in np.moveaxis(self.draws, 2, 0)])

    @cached_property
    def ess(self) -> float:
        tail = self.each("ess", method="tail", prob=(0.05, 0.95))
        return float(np.min([self.each("ess", method="bulk"), tail]))

    @property
    def speed(self) -> float:
        return self.ess / self.seconds

    def require_same(self, other: "Sample", name: str) -> None:
        for method, moment in (("mean", np.mean), ("sd", np.std)):
            error = np.hypot(self.each("mcse", method=method), other.each("mcse", method=method))
            gap = np.abs(moment(self.draws, (0, 1)) - moment(other.draws, (0, 1))) / error
            require(gap < 5, f"A {method} is {gap.max():.1f} Monte Carlo errors from {name}'s")
