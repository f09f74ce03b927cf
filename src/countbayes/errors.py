"""The one error and the one warning that users see, and checks on plain options."""

import difflib
import math
import sys
import warnings
from collections.abc import Iterable
from numbers import Integral, Real
from types import FrameType
from typing import Any


class InputError(ValueError):
    """A `ValueError` for input that cannot be used. The message names the place and the cure."""


class FitWarning(UserWarning):
    """A fit needs attention: it did not converge, or rows or columns were left out."""


def warn(message: str) -> None:
    """Emit a `FitWarning` that points at the caller's own line."""
    frame: FrameType | None = sys._getframe()
    depth = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("countbayes", "functools")):
        frame = frame.f_back
        depth = depth + 1
    warnings.warn(message, FitWarning, stacklevel=depth)


def listed(names: Iterable[Any], most: int = 8) -> str:
    """Quote the first few names and count the rest."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggest(name: Any, known: Iterable[Any]) -> str:
    """A sentence that offers the closest known name, or lists them."""
    known = list(known)
    folded = {str(option).casefold(): option for option in known}
    close = difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0.7)
    return f"Did you mean {folded[close[0]]!r}?" if close else f"Choose from {listed(known, 12)}."


def described(value: Any) -> str:
    """For a message that refuses `value` for its type."""
    name = type(value).__name__
    if hasattr(type(value), "compute"):
        return "one that lies on Dask; pass its .compute()"
    return f"{'an' if name[0] in 'AEIOUaeiou' else 'a'} {name}"


def check_choice(option: str, value: Any, known: Iterable[str]) -> str:
    """Require one of the `known` names."""
    known = list(known)
    if not isinstance(value, str) or value not in known:
        raise InputError(f"Unknown {option} {value!r}. {suggest(value, known)}")
    return value


def check_whole(option: str, value: Any, least: int = 1) -> int:
    """Require a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{option} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_between(option: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    """Require low < value < high."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        span = f"above {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise InputError(f"{option} must be a finite number {span}, not {value!r}.")
    return float(value)


def check_limit(what: str, asked: float, limit: float, way_out: str) -> None:
    """Refuse a size past its limit, with the `way_out`."""
    if asked > limit:
        raise InputError(f"This asks for {asked:,.0f} {what}; the limit is {limit:,.0f}. {way_out}")


def tail_probabilities(level: float) -> tuple[float, float]:
    """The two quantiles of an equal-tailed interval."""
    tail = (1 - check_between("level", level, 0, 1)) / 2
    return tail, 1 - tail
