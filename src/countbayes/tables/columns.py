"""Checks that turn a user's values into float columns, or name the row at fault.

Each returns a new array. `labels` name the rows in messages; without them positions do.
"""

from typing import Any

import numpy as np
import pandas as pd

from countbayes.errors import InputError
from countbayes.numerics import Array

NOT_A_NUMBER = "That is not a number: correct it or remove the row."


def row_labels(*columns: Any) -> pd.Index | None:
    """The index of the first pandas column, if there is one."""
    return next((column.index for column in columns if isinstance(column, pd.Series)), None)


def refuse_rows(bad: Array, values: Any, name: str, labels: pd.Index | None, cure: str) -> None:
    """Raise for the first row where `bad` holds."""
    if not bad.any():
        return
    first = int(np.argmax(bad))
    others = int(bad.sum()) - 1
    value = values.iloc[first] if isinstance(values, pd.Series) else values[first]
    if isinstance(value, float | np.number):
        shown = "a missing value" if np.isnan(value) else f"{value:.15g}"
    else:
        shown = repr(str(value))
    more = f" (and {others:,} more row{'s' * (others > 1)})" if others else ""
    row = first if labels is None else labels[first]
    raise InputError(f"Column {name!r} has {shown} in row {row}{more}. {cure}")


def numeric_column(
    values: Any, name: str, labels: pd.Index | None = None, rows: int | None = None
) -> Array:
    """Floats, NaN where missing. Given `rows`, the length is checked and a scalar is repeated."""
    if isinstance(values, pd.Series):
        values = _aligned(values, name, labels)
    elif hasattr(values, "toarray"):
        raise InputError(f"{name!r} is sparse. Pass its .toarray().")
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else values
        array = np.asarray(array)
    except ValueError:
        raise InputError(f"{name!r} must be one column of numbers.") from None
    if array.ndim == 0:
        array = np.broadcast_to(array, 1 if rows is None else rows)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name!r} must be one column of numbers, not of shape {array.shape}.")
    if rows is not None and len(array) != rows:
        raise InputError(f"{name!r} has {len(array):,} values for {rows:,} rows. Give one a row.")
    if array.dtype.kind in "biuf":
        return array.astype(float)
    if array.dtype.kind in "mMc":
        raise InputError(f"Column {name!r} holds {array.dtype}. Convert it to plain numbers.")
    series = pd.Series(array, dtype=object)
    numbers = pd.to_numeric(series, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
    text = np.isnan(numbers) & series.notna().to_numpy()
    refuse_rows(text, array, name, labels, NOT_A_NUMBER)
    return np.asarray(numbers)


def _aligned(series: pd.Series, name: str, labels: pd.Index | None) -> pd.Series:
    """Match by label where the series has its own, so that a sorted copy is not misread."""
    if labels is None or series.index.equals(labels):
        return series
    if series.index.is_unique and labels.is_unique and labels.isin(series.index).all():
        return series.reindex(labels)
    if series.index.equals(pd.RangeIndex(len(series))):
        return series
    raise InputError(
        f"The row labels of {name!r} differ from the data's. "
        "Align them, or pass .to_numpy() to match by position."
    )


def _non_negative(
    values: Any, name: str, labels: pd.Index | None, rows: int | None, missing: bool, what: str
) -> Array:
    if isinstance(getattr(values, "name", None), str) and values.name:
        name = values.name
    column = numeric_column(values, name, labels, rows)
    if len(column) and not (column.min() >= 0 and column.max() < np.inf):
        cure = f"{what} must be finite and not negative: correct it or remove the row."
        refuse_rows((column < 0) | np.isinf(column), column, name, labels, cure)
        if not missing:
            refuse_rows(np.isnan(column), column, name, labels, "Fill it in or remove the row.")
    return column


def counts_column(
    values: Any,
    name: str = "counts",
    labels: pd.Index | None = None,
    rows: int | None = None,
    *,
    missing: bool = False,
) -> Array:
    """Checked counts, which are finite and not negative."""
    return _non_negative(values, name, labels, rows, missing, "A count")


def exposure_column(
    values: Any, rows: int, labels: pd.Index | None = None, *, missing: bool = False
) -> Array:
    """A checked exposure for each row."""
    return _non_negative(values, "exposure", labels, rows, missing, "An exposure")


def weights_column(
    values: Any, rows: int, labels: pd.Index | None = None, *, missing: bool = False
) -> Array:
    """A checked weight for each row."""
    return _non_negative(values, "weights", labels, rows, missing, "A weight")


def check_zero_exposure(
    counts: Array, exposure: Array, labels: pd.Index | None = None, name: str = "counts"
) -> None:
    """Refuse a positive count that has no exposure."""
    cure = "Its exposure is 0, so no event can occur: correct the exposure or remove the row."
    refuse_rows((exposure == 0) & (counts > 0), counts, name, labels, cure)
