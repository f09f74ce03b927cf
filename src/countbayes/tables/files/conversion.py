"""A file's column in the type that its use asks for, the same from every format."""

import pandas as pd

from countbayes.tables import dates
from countbayes.tables.columns import NOT_A_NUMBER, refuse_rows
from countbayes.tables.files import cells
from countbayes.tables.files.cells import Kind, Text
from countbayes.tables.files.date_cells import read_dates


def from_text(text: Text, numbers: pd.Series | None, name: str, kind: Kind) -> pd.Series:
    """Cells of text. `numbers` has each distinct one's value; it is None for the kind "text"."""
    if numbers is None:
        return text.by_row(text.distinct)
    text = text.without(cells.MISSING)
    cells.refuse_spreadsheet_errors(text, name)
    times = None if kind == "number" else read_dates(text, name, kind)
    column = cells.settle(text, numbers, name, kind) if times is None else text.by_row(times)
    return from_typed(column, name, kind)


def from_typed(column: pd.Series, name: str, kind: Kind) -> pd.Series:
    """A column that has a type already. Dates that serve as labels become ISO 8601 text."""
    is_period = isinstance(column.dtype, pd.PeriodDtype)
    if kind == "text" or (is_period and kind == "category"):
        return as_text(column)
    if is_period or column.dtype.kind == "M":
        if kind == "number":
            filled = column.notna().to_numpy()
            refuse_rows(filled, column, name, column.index, NOT_A_NUMBER)
        times = dates.in_utc(column.dt.start_time if is_period else column).dt.as_unit("us")
        return as_text(times) if kind == "category" else times
    return _whole_labels(column) if kind == "category" else column


def as_text(column: pd.Series) -> pd.Series:
    """Value by value, so that 7 or a midnight reads alike whatever the other rows hold."""
    if column.dtype.kind == "M":
        column = column.astype("category").cat.rename_categories(dates.date_label)
    text = Text.of(column)
    is_float = column.dtype.kind == "f"
    return text.by_row(text.distinct.str.removesuffix(".0") if is_float else text.distinct)


def _whole_labels(column: pd.Series) -> pd.Series:
    """A gap must not turn the level 2 into 2.0."""
    if column.dtype.kind == "f" and column.hasnans:
        is_whole = cells.whole_if_possible(column.dropna()).dtype.kind == "i"
        return column.astype("Int64") if is_whole else column
    return cells.whole_if_possible(column)
