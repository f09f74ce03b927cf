"""Dates as people type them. Nothing is guessed: one order must fit the whole column."""

import re

import numpy as np
import pandas as pd

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.tables.dates import FIRST_CELLS, ISO_DATE
from countbayes.tables.files.cells import Kind, Text

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTHS = {
    name[:letters]: str(number)
    for number, name in enumerate(_MONTH_NAMES, 1)
    for letters in (3, 4, len(name))
}
# Years from 1500 to 2199, so that a code such as 4010.1.2 is no date.
_YEAR = r"(?:1[5-9]|2[01])\d\d"
_ANY_YEAR = rf"(?P<year>{_YEAR}|\d\d)"
_MONTH = f"(?P<month>{'|'.join(_MONTHS)})"
_CLOCK = r"(?:[ ,T]+(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?) ?(?P<half>[ap]m)?)?"
_SPELLINGS = [
    re.compile(date + _CLOCK, re.IGNORECASE)
    for date in (
        rf"(?P<either>\d\d?)[-/.](?P<other>\d\d?)[-/.]{_ANY_YEAR}",
        rf"(?P<year>{_YEAR})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"(?P<day>\d\d?)[-/. ]*{_MONTH}[-/., ]*{_ANY_YEAR}",
        rf"{_MONTH}[-/. ]+(?P<day>\d\d?)[-/., ]+{_ANY_YEAR}",
    )
]
_AS_LABELS = "if these are labels, write C({}) in the formula (for read_table, name it in text=)."

_Fields = dict[str, str]


def read_dates(text: Text, name: str, kind: Kind) -> pd.Series | None:
    """One time for each distinct cell, or None if the column is to stay text.

    Doubtful dates are an error, except in a column of labels, which then stays as typed.
    """
    if not _starts_with_dates(text.distinct):
        return None
    filled = text.distinct.notna().to_numpy()
    is_iso = text.distinct.str.fullmatch(ISO_DATE.pattern, na=False).to_numpy(bool)
    spelled = text.distinct[filled & ~is_iso].astype(object).map(_fields).dropna()
    day_first = _times(text.distinct.where(is_iso), spelled, day_first=True)
    month_first = day_first
    if len(spelled):
        month_first = _times(text.distinct.where(is_iso), spelled, day_first=False)
    is_date = (day_first.notna() | month_first.notna()).to_numpy()
    if 2 * _rows(text, is_date) <= _rows(text, filled):
        return None
    times = max(day_first, month_first, key=pd.Series.count)
    short_years = [at for at, fields in spelled.items() if len(fields["year"]) == 2]
    undecided = day_first.count() == month_first.count()
    doubts = {
        "The rest of the column holds dates: correct that cell": filled & times.isna(),
        "Its century is in doubt: write the dates as YYYY-MM-DD": times.index.isin(short_years),
        "Nothing in the column shows whether the day or the month comes first: write the dates "
        "as YYYY-MM-DD": filled & undecided & (day_first != month_first),
    }
    for cure, doubtful in doubts.items():
        if kind == "category" and doubtful.any():
            return None
        text.refuse(np.asarray(doubtful), name, f"{cure} or, {_AS_LABELS.format(name)}")
    return times


def refuse_dates_as_text(values: pd.Series) -> None:
    """For text that `as_days` did not take, and that would get a coefficient for each day."""
    name = str(values.name)
    if _starts_with_dates(values) and read_dates(Text.of(values), name, "any") is not None:
        raise InputError(
            f"Column {name!r} holds dates as text that is not YYYY-MM-DD. Convert it with "
            f"pandas.to_datetime(..., format=) or, {_AS_LABELS.format(name)}"
        )


def _starts_with_dates(cells: pd.Series) -> bool:
    first = (str(cell).strip() for cell in cells.iloc[:FIRST_CELLS])
    return any(ISO_DATE.fullmatch(cell) or _fields(cell) for cell in first)


def _rows(text: Text, chosen: Array) -> int:
    """How many rows hold one of the `chosen` distinct cells."""
    return int(np.count_nonzero(chosen[text.codes]))


def _fields(cell: str) -> _Fields | None:
    matches = (spelling.fullmatch(cell) for spelling in _SPELLINGS)
    return next((match.groupdict("") for match in matches if match), None)


def _times(iso: pd.Series, spelled: pd.Series, *, day_first: bool) -> pd.Series:
    """NaT where a cell is no date in that order. They are in UTC if any cell has a zone."""
    cells = iso.astype(object)
    cells[spelled.index] = [_as_iso(fields, day_first) for fields in spelled]
    times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    has_zone = iso.str.contains(r":.*[Z+-]", na=False).any()
    return times if has_zone else times.dt.tz_localize(None)


def _as_iso(fields: _Fields, day_first: bool) -> str:
    day = fields.get("day") or fields["either" if day_first else "other"]
    month = fields.get("month") or fields["other" if day_first else "either"]
    month = _MONTHS.get(month.lower(), month)
    # A year of two digits gets a century only to show that the cell is a date.
    year = fields["year"] if len(fields["year"]) > 2 else f"20{fields['year']}"
    date = f"{year}-{month:0>2}-{day:0>2}"
    if not fields["hour"]:
        return date
    hour = int(fields["hour"])
    if fields["half"]:
        hour = hour % 12 + (12 if fields["half"].lower() == "pm" else 0)
    return f"{date} {hour:02}{fields['rest']}"
