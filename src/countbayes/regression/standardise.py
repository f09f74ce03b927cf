"""Centre and scale a design, so that no fit depends on the units of its columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from countbayes.numerics import Array
from countbayes.regression.design import Design, compact, for_columns


@dataclass(frozen=True)
class Predictor:
    """One linear predictor. Fitting uses coefficients γ of `design`; users see `to_user` · γ."""

    names: list[str]
    design: Design
    to_user: Any
    from_user: Any
    constant: Array
    """The γ that adds 1 to every row, or zeros if there is none."""
    centres: Array
    """The mean of each column of `design`."""
    units: Array
    """A large change in each column: the gap of a two-valued one, else two SDs."""


def standardise(names: list[str], design: Design, weights: Array | None) -> Predictor:
    """Changes the dense columns of `design` in place."""
    dense, width = design.dense, design.width
    shares = np.full(design.rows, 1 / design.rows) if weights is None else weights / weights.sum()
    positions = (design.coding[: len(dense)] @ np.arange(width)).astype(int)
    low, high = dense.min(1), dense.max(1)
    units, centres, used = np.ones(width), np.zeros(width), np.zeros(width)
    if design.cells is not None:
        magnitude = abs(design.coding[len(dense) :]).T
        centres = design.coding[len(dense) :].T @ (design.cells.T @ shares)
        used = magnitude @ ((design.cells != 0).T @ shares)
        if np.any(design.cells.data != 1):
            squares = (magnitude**2) @ (design.cells.power(2).T @ shares)
            units = np.sqrt(np.divide(squares, used, out=np.ones(width), where=squares > 0))
    constant = _constant(design, positions, low, high)
    scales, shifts = np.ones(width), np.zeros(width)

    def rescale(index: int) -> None:
        column, position = dense[index], positions[index]
        gap, size = high[index] - low[index], max(-low[index], high[index])
        if constant[position] or gap <= 1e-14 * size:
            scales[position] = size or 1
            column /= size or 1
            centres[position] = column @ shares
            return
        two_valued = all(
            np.all((part == low[index]) | (part == high[index])) for part in (column[:64], column)
        )
        mean = column @ shares
        if constant.any():
            column -= mean
            shifts[position], size = mean, gap
        column /= size
        scales[position] = size
        rough = not two_valued
        units[position] = 2 * np.sqrt((column * shares) @ column) if rough else 1

    for_columns(rescale, dense)
    to_user = compact(np.diag(1 / scales) - np.outer(constant, shifts / scales))
    from_user = compact(np.diag(scales) + np.outer(constant * scales, shifts))
    return Predictor(names, design, to_user, from_user, constant * scales, centres, units)


def _constant(design: Design, positions: Array, low: Array, high: Array) -> Array:
    """The user's coefficients that add 1 to every row: an intercept, or a whole factor."""
    constant = np.zeros(design.width)
    flat = np.flatnonzero((low == high) & (low != 0))
    if len(flat):
        constant[positions[flat[0]]] = 1 / low[flat[0]]
        return constant
    totals = design.transpose_times(np.ones(design.rows))
    whole = totals == np.round(totals)
    whole[positions] &= (low == 0) & (high == 1)
    running = np.concatenate([[0], np.cumsum(np.where(whole & (totals >= 0), totals, 0))])
    for first, last in enumerate(np.searchsorted(running, running[:-1] + design.rows)):
        if last <= design.width and running[last] - running[first] == design.rows:
            constant[first:last] = whole[first:last]
            if np.all(design.times(constant) == 1):
                return constant
            constant[:] = 0
    return constant
