"""Checks on the arguments that the methods of every distribution share."""

from typing import Any

import numpy as np

from countbayes.errors import InputError, check_limit, check_whole
from countbayes.numerics import Array

MOST_VALUES = 1e9
"""The largest table that a method returns: eight gigabytes."""


def arguments(values: Any, name: str) -> Array:
    """A number or a sequence of numbers, as an array."""
    try:
        array = np.asarray(values, dtype=float)
        if array.ndim <= 1 and array.size and not np.isnan(array).any():
            return array
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a number or a sequence of numbers.")


def probabilities(q: Any) -> Array:
    """The argument `q` of a quantile function, as an array."""
    levels = arguments(q, "q")
    if np.any((levels < 0) | (levels > 1)):
        raise InputError("q must lie between 0 and 1.")
    return levels


def draw_count(size: int | None, rows: int) -> int:
    """The number of draws that the argument `size` asks of each row."""
    count = 1 if size is None else check_whole("size", size)
    check_limit("values", rows * count, MOST_VALUES, "Ask for fewer draws at a time.")
    return count
