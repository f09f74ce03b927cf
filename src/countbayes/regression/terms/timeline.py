"""The times of one or more series, counted in steps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from countbayes.errors import InputError, check_limit
from countbayes.numerics import Array

MAX_TIMES = 2_000_000
MAX_STEPS = 1_000_000_000

# Times are kept to a hundredth of a step.
_TICKS = 100
_SERIES_TICKS = 4 * MAX_STEPS * _TICKS
# Times this near to whole steps are regular. Months of unequal length and summer time are.
_REGULAR = 0.1
# A new time this near to a whole step is taken to be on it, as the step is known only roughly.
_NEAR = 0.25
# A step is at least this fraction of the usual gap.
_FINEST = 0.1
# What follows the year in 202453 and in 20241231: its size, and its largest value.
_CODED_DATES = ((100, 53), (10_000, 1231))
_FIRST_YEAR = 1900
_LAST_YEAR = 2100


@dataclass(frozen=True, eq=False)
class Timeline:
    """Its levels are the distinct pairs of a series and a time, in that order."""

    origin: float
    step: float
    is_regular: bool
    series: Array
    times: Array
    """As the data give them, with dates as days."""

    @classmethod
    def of(cls, series: Array, times: Array, label: str) -> "Timeline":
        """A step is the usual gap or, if others are no multiples of it, what divides them all."""
        order = np.lexsort((times, series))
        series = series[order]
        times = times[order]
        _refuse_coded_dates(times, label)
        gaps = np.diff(times)[np.diff(series) == 0]
        if not gaps.any():
            raise InputError(f"{label} needs a series with at least two different times.")
        gaps = gaps[gaps > 0]
        distinct = np.unique(times)
        usual = float(np.quantile(gaps, 0.5, method="lower"))
        candidates = (step for step in (usual, gaps.min(), 1.0) if _FINEST <= step / usual <= 1)
        regular = next(filter(None, (_fitted_step(distinct, step) for step in candidates)), None)
        line = cls(distinct[0], regular or usual, regular is not None, series, times)
        levels = np.unique(line.keys(series, times), return_index=True)[1]
        check_limit("times in all series", len(levels), MAX_TIMES, "Add up to longer periods.")
        return cls(line.origin, line.step, line.is_regular, series[levels], times[levels])

    def keys(self, series: Array, times: Array) -> Array:
        """Whole numbers that sort as levels do, and are equal for the same level."""
        steps = (times - self.origin) / self.step
        way_out = "Correct the time that lies so far from the others."
        check_limit("steps in time", np.abs(steps).max(initial=0), MAX_STEPS, way_out)
        if self.is_regular:
            steps = np.where(np.abs(steps - steps.round()) < _NEAR, steps.round(), steps)
        ticks = np.rint(steps * _TICKS).astype(np.int64)
        return np.asarray(series.astype(np.int64) * _SERIES_TICKS + ticks)

    @cached_property
    def own_keys(self) -> Array:
        """Those of its levels."""
        return self.keys(self.series, self.times)

    def codes(self, series: Array, times: Array) -> tuple[Array, Array]:
        """Each row's level, with new ones numbered on from the last; and the new ones' keys."""
        keys = self.keys(series, times)
        size = len(self.times)
        codes = np.searchsorted(self.own_keys, keys).clip(max=size - 1)
        is_new = self.own_keys[codes] != keys
        new, numbers = np.unique(keys[is_new], return_inverse=True)
        codes[is_new] = size + numbers
        return codes, new


def gaps_before(keys: Array) -> Array:
    """In steps, for sorted keys; infinite where a series starts."""
    ticks = np.diff(keys, prepend=keys[0] - _SERIES_TICKS)
    return np.where(ticks < _SERIES_TICKS // 2, ticks / _TICKS, np.inf)


def _fitted_step(distinct: Array, rough: float) -> float | None:
    """A step near `rough` of which all times are whole multiples, if there is one."""
    counts = np.round(np.diff(distinct) / rough)
    if not counts.all():
        return None
    steps = np.concatenate([[0], counts.cumsum()])
    step = (distinct[-1] - distinct[0]) / steps[-1]
    return float(step) if np.abs((distinct - distinct[0]) / step - steps).max() < _REGULAR else None


def _refuse_coded_dates(times: Array, label: str) -> None:
    """From 202412 to 202501 is one month, and not 89."""
    for digits, largest in _CODED_DATES:
        years, rest = np.divmod(times, digits)
        is_coded = (years >= _FIRST_YEAR) & (years <= _LAST_YEAR) & (rest >= 1) & (rest <= largest)
        has_jump = np.ptp(times // 100) > 0
        if has_jump and is_coded.all() and not (times % 1).any():
            raise InputError(
                f"The times of {label}, such as {times[0]:.0f}, look like dates written as "
                "numbers, whose gaps are not true. Give dates, or count the periods 1, 2, 3, ..."
            )
