"""Centre and scale a design, so that no fit depends on the units of its columns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.threads import threaded_map
from countbayes.regression.data.design import Design, compact
from countbayes.regression.data.structure import Structure

# A column's powers and products are ill-conditioned only if its mean is this many SDs from 0.
_FAR = 10
# So many rows rule out most columns as two-valued.
_FIRST_ROWS = 64
# A column is constant if its range is only this fraction of its size, which is rounding.
_ROUNDED_RANGE = 1e-14
# The same for the variance of its nonzero entries, over their mean square.
_ROUNDED_VARIANCE = 1e-12


@dataclass(frozen=True)
class Predictor:
    """One linear predictor. Fitting uses the standardised design's γ; users see `to_user` · γ."""

    names: list[str]
    to_user: Any
    from_user: Any
    constant: Array
    """The γ that adds 1 to every row, or zeros if there is none."""
    centres: Array
    """The mean of each column of the standardised design."""
    units: Array
    """A large change in each column: the gap of a two-valued one, else two SDs."""
    is_discrete: Array = field(default_factory=lambda: np.ones(1, dtype=bool))
    """The constant, the factors' own columns, and the two-valued columns that are no products."""
    structure: Structure = field(default_factory=Structure)
    is_far_from_zero: bool = False

    @classmethod
    def intercept(cls) -> "Predictor":
        """One that is the same in every row."""
        one = np.ones(1)
        return cls(["Intercept"], one[None], one[None], one, one, one)

    @property
    def width(self) -> int:
        """The number of its coefficients."""
        return len(self.names)


class Moments(NamedTuple):
    """What standardising needs to know of some rows. Those of several parts can be merged."""

    rows: int
    weight: float
    positions: Array
    """Of the dense columns among all; the next five fields describe those."""
    low: Array
    high: Array
    mean: Array
    sd: Array
    two_valued: Array
    sums: Array
    """For every column: its plain total; and, weighted, of its cells' entries: the sum, the sum of
    squares, the number, and the number that are not 1."""

    @classmethod
    def of(cls, design: Design, weights: Array | None) -> "Moments | None":
        """None for no rows."""
        if not design.rows:
            return None

        def of_block(rows: slice) -> Moments:
            part = design.block(rows)
            return _measure(part, np.ones(part.rows) if weights is None else weights[rows])

        merged = cls.merge(threaded_map(of_block, design.blocks))
        assert merged is not None
        return merged._replace(sums=_coded(merged.sums, design))

    @classmethod
    def merge(cls, parts: "list[Any]") -> "Moments | None":
        """Those of all the parts' rows together; None if there are none."""
        parts = [part for part in parts if part is not None]
        if len(parts) < 2:
            return parts[0] if parts else None
        each = cls(*map(np.array, zip(*parts, strict=True)))  # type: ignore[arg-type]
        weight = np.sum(each.weight)
        low = each.low.min(0)
        high = each.high.max(0)
        mean = (each.weight / weight) @ each.mean
        unit = np.where(high > low, high - low, 1)
        squares = (each.sd / unit) ** 2 + ((each.mean - mean) / unit) ** 2
        sd = unit * np.sqrt((each.weight / weight) @ squares)
        ends = np.concatenate([each.low, each.high])
        two_valued = each.two_valued.all(0) & ((ends == low) | (ends == high)).all(0)
        columns = (low, high, mean, sd, two_valued)
        return cls(int(np.sum(each.rows)), weight, parts[0].positions, *columns, each.sums.sum(0))


def _measure(design: Design, weights: Array) -> Moments:
    """`sums` are of the raw columns."""
    dense = design.dense
    proportions = weights / weights.sum()
    low = dense.min(1)
    high = dense.max(1)
    mean = dense @ proportions
    unit = np.where(high > low, high - low, 1)  # so that squares neither overflow nor vanish
    deviations = dense - mean[:, None]
    deviations /= unit[:, None]
    sd = unit * np.sqrt(np.square(deviations, out=deviations) @ proportions)
    two_valued = np.ones(len(dense), dtype=bool)
    for rows in (slice(_FIRST_ROWS), slice(None)):
        part = dense[two_valued, rows]
        ends = (part == low[two_valued, None]) | (part == high[two_valued, None])
        two_valued[two_valued] = ends.all(1)
    sums = np.zeros((5, design.coding.shape[0]))
    sums[0, : len(dense)] = dense.sum(1)
    if (cells := design.cells) is not None:
        entries = cells.data
        each = np.repeat(weights, np.diff(cells.indptr))
        terms = (entries, each * entries, each * entries**2, each * (entries != 0), entries != 1)
        sums[:, len(dense) :] = [np.bincount(cells.indices, t, cells.shape[1]) for t in terms]
    positions = (design.coding[: len(dense)] @ np.arange(design.width)).astype(int)
    return Moments(design.rows, weights.sum(), positions, low, high, mean, sd, two_valued, sums)


def _coded(sums: Array, design: Design) -> Array:
    coding = design.coding.T
    magnitude = abs(design.coding).T
    matrices = (coding, coding, magnitude**2, magnitude, magnitude)
    return np.array([matrix @ row for matrix, row in zip(matrices, sums, strict=True)])


class Scaling(NamedTuple):
    """Of the dense columns."""

    shifts: Array
    scales: Array

    def apply(self, design: Design) -> Design:
        """An array changes in place, since a second copy would double the memory."""
        if design.is_borrowed:
            return replace(design, dense=replace(design.dense, **self._asdict()))

        def rescale(rows: slice) -> None:
            part = design.dense[:, rows]
            part -= self.shifts[:, None]
            part /= self.scales[:, None]

        threaded_map(rescale, design.blocks)
        return design


def standardise(
    names: list[str], moments: Moments, structure: Structure, is_one: Callable[[Array], bool]
) -> tuple[Predictor, Scaling]:
    """`is_one(coefficients)` says whether the design times them is 1 in every row."""
    _, weight, dense, low, high, mean, sd, two_valued, (_, entries, squares, used, not_one) = (
        moments
    )
    constant = _constant(moments, is_one)
    width = len(names)
    gap = high - low
    size = np.maximum(-low, high)
    flat = (constant[dense] != 0) | (gap <= _ROUNDED_RANGE * size)
    centred = ~flat & constant.any()
    scaling = Scaling(np.where(centred, mean, 0), np.where(centred, gap, np.where(size, size, 1)))
    centres = entries / weight
    units = np.ones(width)
    if not_one.any():
        units = np.sqrt(np.divide(squares, used, out=units, where=squares > 0))
    centres[dense] = flat * mean / scaling.scales
    spread = 2 * np.hypot(sd, mean - scaling.shifts) / scaling.scales
    units[dense] = np.where(flat | two_valued, 1, spread)
    shifts = np.zeros(width)
    scales = np.ones(width)
    shifts[dense], scales[dense] = scaling
    to_user = compact(np.diag(1 / scales) - np.outer(constant, shifts / scales))
    from_user = compact(np.diag(scales) + np.outer(constant * scales, shifts))
    # All its nonzero entries are equal.
    is_discrete = entries**2 >= (1 - _ROUNDED_VARIANCE) * squares * used
    is_discrete[dense] = flat | two_valued
    is_discrete |= structure.columns(width, with_numbers=False)
    is_discrete &= ~structure.columns(width, with_numbers=True)
    is_discrete[list(structure.products)] = False
    is_discrete |= constant != 0
    is_far = (~is_discrete).sum() > 1 and _is_far(moments, structure, is_discrete)
    maps = to_user, from_user, constant * scales
    return Predictor(names, *maps, centres, units, is_discrete, structure, is_far), scaling


def _is_far(moments: Moments, structure: Structure, is_discrete: Array) -> bool:
    far = [(np.abs(moments.mean) > _FAR * moments.sd) & ~is_discrete[moments.positions]]
    for triangle in (block.triangle for block in structure.blocks if block.triangle is not None):
        far.append(np.abs(triangle[0, 1:]) > _FAR * np.linalg.norm(triangle[1:, 1:], axis=0))
    return bool(np.concatenate(far).any())


def _constant(moments: Moments, is_one: Callable[[Array], bool]) -> Array:
    """The user's coefficients that add 1 to every row: an intercept, or a whole factor."""
    rows = moments.rows
    positions = moments.positions
    low = moments.low
    high = moments.high
    totals = moments.sums[0]
    constant = np.zeros(len(totals))
    flat = np.flatnonzero((low == high) & (low != 0))
    if len(flat):
        constant[positions[flat[0]]] = 1 / low[flat[0]]
        return constant
    whole = totals == np.round(totals)
    whole[positions] &= (low == 0) & (high == 1)
    running = np.concatenate([[0], np.cumsum(np.where(whole & (totals >= 0), totals, 0))])
    for first, last in enumerate(np.searchsorted(running, running[:-1] + rows)):
        if last <= len(totals) and running[last] - running[first] == rows:
            constant[first:last] = whole[first:last]
            if is_one(constant):
                return constant
            constant[:] = 0
    return constant
