"""Dates and times in their many forms, as days or as labels."""

import datetime
import re

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from countbayes.numerics import Array

# A calendar date in full. Shorter forms, 2011-12 and 20111201, are often a season or a code.
ISO_DATE = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?"
)
_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64("1970-01-01")
# Ordinary text shows itself in its first cells, so the rest need not be read.
FIRST_CELLS = 20


def as_days(values: pd.Series) -> Array | None:
    """Days since 1970-01-01, NaN where missing; or None if the column holds no dates.

    Times with a zone count in UTC, a period counts from its start, and a duration gives its
    length. Text counts only if every filled cell is an ISO 8601 date.
    """
    times = _as_times(values)
    if times is None:
        return None
    if times.dtype.kind == "m":
        return np.asarray(times.to_numpy() / _DAY)
    return np.asarray((in_utc(times).dt.tz_localize(None).to_numpy() - _EPOCH) / _DAY)


def from_days(days: Array | None) -> pd.DatetimeIndex:
    """The inverse of `as_days`, to the millisecond and in UTC."""
    return pd.to_datetime(np.rint(np.asarray(days) * 86_400_000).astype(np.int64), unit="ms")


def is_dated(values: pd.Series) -> bool:
    """Whether the column holds dates or times, as against durations or anything else."""
    times = _as_times(values.iloc[:FIRST_CELLS])
    return times is not None and times.dtype.kind == "M"


def in_utc(times: pd.Series) -> pd.Series:
    """The same instants in UTC, if they have a zone."""
    return times if times.dt.tz is None else times.dt.tz_convert("UTC")


def date_label(time: datetime.date) -> str:
    """ISO 8601 text, with the time of day only if there is one."""
    return str(time).removesuffix(" 00:00:00")


def _as_times(values: pd.Series) -> pd.Series | None:
    """As datetime64 or timedelta64, if the column holds either in any form."""
    dtype = values.dtype
    if isinstance(dtype, pd.PeriodDtype):
        return values.dt.start_time
    if dtype.kind in "Mm":
        if isinstance(dtype, pd.ArrowDtype):
            return values.array.__arrow_array__().to_pandas(date_as_object=False)
        return values
    if dtype.kind not in "OU" or isinstance(dtype, pd.CategoricalDtype):
        return None
    if not all(map(_may_be_time, values.iloc[:FIRST_CELLS].dropna())):
        return None
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:  # a cell such as a list
        return None
    times = _from_cells(pd.Series(distinct, dtype=object))
    return None if times is None else pd.Series(times.array.take(codes, allow_fill=True))


def _may_be_time(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell.strip() or bool(ISO_DATE.fullmatch(cell.strip()))
    types = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64, pd.Period)
    return isinstance(cell, types)


def _from_cells(cells: pd.Series) -> pd.Series | None:
    """Python objects or text, none of them missing."""
    if not all(map(_may_be_time, cells)):
        return None
    if infer_dtype(cells) == "timedelta":
        return pd.to_timedelta(cells)
    text = cells.map(lambda cell: str(getattr(cell, "start_time", cell)).strip())
    times = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    return times if times.notna().any() and times.notna().equals(text != "") else None
