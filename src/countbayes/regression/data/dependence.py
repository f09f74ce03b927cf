"""What users say of how rows depend on each other, and the labels that say which rows do."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_choice, check_whole
from countbayes.numerics import Array
from countbayes.tables.columns import numeric_column
from countbayes.tables.dates import as_days


@dataclass(frozen=True, init=False, eq=False)
class Clustered:
    """Errors that let the rows of a cluster, such as a state's years, depend on each other.

    Pass it to `regress` as `errors`. The intervals are then the sandwich's, and use Student's t
    with one degree of freedom fewer than there are clusters.

    Parameters
    ----------
    *columns : str or array of shape (rows,)
        The clusters' labels, as a column's name or its values. With two, rows may depend on each
        other if they share a label in either.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> errors = cb.Clustered(policies.index // 10)
    >>> fit = cb.regress("claims ~ age", policies, errors=errors, method="mle")
    >>> fit.summary()["sd"].round(3).tolist()
    [0.097, 0.002, 0.528]
    """

    columns: tuple[Any, ...]

    def __init__(self, *columns: Any) -> None:
        if len(columns) not in (1, 2):
            raise InputError("Clustered takes one column or two, as in cb.Clustered('state').")
        object.__setattr__(self, "columns", columns)

    def __repr__(self) -> str:
        return f"Clustered({', '.join(repr(column_name(column)) for column in self.columns)})"


@dataclass(frozen=True, eq=False)
class Serial:
    """Newey and West's errors, which let rows that are near in time depend on each other.

    Pass it to `regress` as `errors`.

    Parameters
    ----------
    column : str or array of shape (rows,)
        Numbers or dates, as a column's name or its values. Times may have gaps, and rows may share
        a time, as in a panel.
    lags : int, optional
        How many times apart dependent rows may be. The default is 1.3 √(number of times).

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> errors = cb.Serial(policies.index // 10, lags=4)
    >>> fit = cb.regress("claims ~ age", policies, errors=errors, method="mle")
    >>> fit.summary()["sd"].round(3).tolist()
    [0.084, 0.002, 0.528]
    """

    column: Any
    lags: int | None = None

    def __post_init__(self) -> None:
        if self.lags is not None:
            check_whole("lags", self.lags, 0)

    def __repr__(self) -> str:
        return f"Serial({column_name(self.column)!r}, lags={self.lags})"


Errors = str | Clustered | Serial
NAMED_ERRORS = ("auto", "model", "robust")
KEY_ROLES = ("clusters", "second clusters", "time")


def settled(errors: Any, family: str) -> Errors:
    """`errors` without "auto": a family that the user names is taken at its word."""
    if isinstance(errors, Clustered | Serial):
        return errors
    try:
        check_choice("errors", errors, NAMED_ERRORS)
    except InputError as error:
        others = "For dependent rows give cb.Clustered(column) or cb.Serial(column)."
        raise InputError(f"{error} {others}") from None
    if errors == "auto":
        return "robust" if family == "auto" else "model"
    return str(errors)


def key_columns(errors: Errors) -> dict[str, Any]:
    """The columns that `errors` reads, by the part that each plays."""
    if isinstance(errors, Clustered):
        return dict(zip(KEY_ROLES, errors.columns, strict=False))
    return {"time": errors.column} if isinstance(errors, Serial) else {}


def column_name(column: Any) -> str:
    """For messages; values without a name are "the given labels"."""
    name = column if isinstance(column, str) else getattr(column, "name", None)
    return name if isinstance(name, str) and name else "the given labels"


def as_times(values: Any, labels: pd.Index) -> Array:
    """Numbers, or dates as days, for the rows with these `labels`; NaN where missing."""
    series = _series(values)
    if (days := as_days(series)) is not None:
        series = pd.Series(days, series.index)
    times = numeric_column(series, column_name(values), labels, len(labels))
    return np.where(np.isfinite(times), times, np.nan)


def as_labels(values: Any, labels: pd.Index) -> pd.Categorical:
    """Labels of any type, for the rows with these `labels`."""
    series = _series(values)
    codes, distinct = pd.factorize(series)
    # As numbers, the codes are matched to the rows like any other column.
    placed = numeric_column(
        pd.Series(codes, series.index), column_name(values), labels, len(labels)
    )
    return pd.Categorical.from_codes(placed.astype(int), pd.Index(np.asarray(distinct)))


def _series(values: Any) -> pd.Series:
    if np.ndim(values) != 1:
        raise InputError("Give clusters and times as a column's name, or one value for each row.")
    return values if isinstance(values, pd.Series) else pd.Series(np.asarray(values))


def time_steps(times: Array) -> Array:
    """Increasing times as whole steps from the first, where a step is the usual gap.

    Months of unequal length are then one step apart, and a month that is left out counts as one.
    """
    gaps = np.diff(times)
    usual = np.quantile(gaps, 0.5, method="lower") if len(gaps) else 1
    return np.concatenate([[0], np.round(gaps / usual).clip(1).cumsum()])
