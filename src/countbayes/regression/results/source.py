"""The table that was fitted and the call that fitted it. `check()` looks here for dependence."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError, suggest
from countbayes.numerics import Array
from countbayes.regression.data.dependence import as_labels, as_times, column_name
from countbayes.regression.results.call import Call
from countbayes.tables.dates import as_days
from countbayes.tables.frames import as_frame, column, column_names

# From the finest to the coarsest.
_TIME_NAMES = ("date", "time", "t", "day", "week", "period", "quarter", "month", "year")
_GROUP_NAME = re.compile(
    r"(.*[_. ])?(id|subject|patient|person|site|unit|group|cluster|firm|school|county|state)",
    re.IGNORECASE,
)
# Columns that are looked at, and groupings that are tested, so that a wide table stays quick.
_MOST_SEARCHED = 100
_MOST_GROUPS = 3
# A column with fewer levels is a covariate that was left out, not a grouping.
_FEWEST_LEVELS = 10
# One with more levels than this for each row names the rows themselves.
_MOST_LEVELS_A_ROW = 0.9
# So many rows show whether a column holds dates.
_FIRST_ROWS = 100


class Key(NamedTuple):
    """Times, or the codes of groups, for every input row; NaN where missing."""

    name: str
    is_time: bool
    values: Array


class Source:
    """It refers to the user's table, and copies nothing.

    A pickle keeps only the `usual` keys and the `covariates`.
    """

    def __init__(
        self,
        table: Any = None,
        spoken_for: Collection[str] = (),
        usual: list[Key] | None = None,
        covariates: Collection[str] = (),
        call: Call | None = None,
    ) -> None:
        """`spoken_for` are the columns that the model or its errors allow for already.

        If the `usual` keys are given, the table is what was kept of the user's.
        """
        if isinstance(table, pd.DataFrame):
            table = table.copy(deep=False)
        self._table: Any = dict(table) if isinstance(table, Mapping) else table
        self._is_whole = table is not None and usual is None
        self._spoken_for = set(spoken_for)
        self._usual = usual
        self._covariates = list(covariates)
        self.call = call

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self.covariates(), (), self.usual(), self._covariates, self.call)

    @property
    def has_table(self) -> bool:
        """Whether at least the covariates are at hand."""
        return self._table is not None

    def covariates(self) -> pd.DataFrame | None:
        """The columns that the formulas read, in every input row."""
        return self.columns(self._covariates, "") if self.has_table else None

    def columns(self, names: list[str], way_out: str) -> pd.DataFrame:
        """Some of the table's columns. `way_out` is for a fit that no longer holds them."""
        known = column_names(self._table) if self.has_table else []
        if not self._is_whole and not (self.has_table and set(names) <= set(known)):
            raise InputError(f"The fit does not hold its table. {way_out}")
        for name in names:
            if name not in known:
                raise InputError(f"There is no column {name!r}. {suggest(name, known)}")
        return as_frame(self._table, names)[list(dict.fromkeys(names))]

    def values(self, given: Any) -> Any:
        """A column by its name, or else the `given` values themselves."""
        if not isinstance(given, str):
            return given
        return self.columns([given], f"Pass the values of {given!r}.")[given]

    def key(self, given: Any, labels: pd.Index, *, is_time: bool) -> Key:
        """From a column's name or its values."""
        given = self.values(given)
        if is_time:
            return Key(column_name(given), True, as_times(given, labels))
        codes = as_labels(given, labels).codes
        return Key(column_name(given), False, np.where(codes < 0, np.nan, codes))

    def usual(self) -> list[Key]:
        """The first column that looks like a time, and the first few that look like groups."""
        if self._usual is None:
            columns = list(self._columns())
            times = [values for values in columns if starts_with_dates(values)]
            by_name = {str(values.name).lower(): values for values in columns}
            named = (by_name[name] for name in _TIME_NAMES if name in by_name)
            times += [values for values in named if values.dtype.kind in "iuf"]
            others = (values for values in columns if all(values is not time for time in times))
            groups = list(filter(_is_grouping, others))[:_MOST_GROUPS]
            self._usual = []
            for values in times[:1] + groups:
                if values.name not in self._spoken_for:
                    with suppress(InputError):  # such as dates with a word among them
                        is_time = any(values is time for time in times)
                        self._usual.append(self.key(values, values.index, is_time=is_time))
        return self._usual

    def _columns(self) -> Iterator[pd.Series]:
        if isinstance(getattr(self._table, "index", None), pd.DatetimeIndex | pd.PeriodIndex):
            yield self._table.index.to_series(name=self._table.index.name or "the index")
        for name in [] if self._table is None else column_names(self._table)[:_MOST_SEARCHED]:
            with suppress(InputError):  # a column of a type that no model could use
                values = column(as_frame(self._table, [name]), name)
                if name not in self._spoken_for or _may_be_time(values):
                    yield values


def starts_with_dates(values: pd.Series) -> bool:
    """Whether a column holds dates, to judge by its first rows."""
    return as_days(values.iloc[:_FIRST_ROWS]) is not None


def _may_be_time(values: pd.Series) -> bool:
    return str(values.name).lower() in _TIME_NAMES or starts_with_dates(values)


def _is_grouping(values: pd.Series) -> bool:
    if values.dtype.kind not in "OU" and not _GROUP_NAME.fullmatch(str(values.name)):
        return False
    try:
        return bool(_FEWEST_LEVELS <= values.nunique() <= _MOST_LEVELS_A_ROW * len(values))
    except TypeError:  # cells that are lists
        return False
