"""A workbook's sheet as cells of text, as a person sees it."""

import io
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_choice, listed, warn
from countbayes.numerics import Array
from countbayes.tables.files import layout
from countbayes.tables.files.cells import LARGEST_EXACT, Kind, decimal_mark
from countbayes.tables.files.formats import NOTES_SHEET, Cells, require

# The first and the last cell of a merged range, each as (row, column) from 0.
_Range = tuple[tuple[int, int], tuple[int, int]]


class _Sheet(NamedTuple):
    values: list[list[Any]]
    merged: list[_Range]


def from_workbook(
    data: bytes, kinds: Mapping[str, Kind], sheet: str | None, decimal: str | None
) -> Cells:
    """The named `sheet`, or else the first visible one with the most of the wanted columns."""
    require("python_calamine")
    sheets = _load(data, sheet)
    tables = {name: _table(found, kinds, decimal) for name, found in sheets.items() if found.values}
    if not tables:
        raise InputError("The sheet is empty.")
    hits = {name: layout.matches(table.names, kinds) for name, table in tables.items()}
    first, *others = (name for name in tables if hits[name] == max(hits.values()))
    if others:
        warn(
            f"Read sheet {first!r}, not {listed(others)}. Choose with --sheet (in Python, sheet=)."
        )
    _refuse_rounded_labels(sheets[first], tables[first], kinds)
    return tables[first]


def _load(data: bytes, sheet: str | None) -> dict[str, _Sheet]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        listing = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
        if sheet is None:
            names = [entry.name for entry in listing if entry.visible == SheetVisibleEnum.Visible]
            names = [name for name in names if name != NOTES_SHEET] or names
        else:
            names = [check_choice("sheet", sheet, (entry.name for entry in listing))]
        return {name: _load_sheet(book, name) for name in names}
    except InputError:
        raise
    except Exception as error:  # the reader has an exception for each way to be damaged
        raise InputError(f"The file is not a workbook that can be read: {error}") from None


def _load_sheet(book: Any, name: str) -> _Sheet:
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in OpenDocument files
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        merged = []
    return _Sheet(sheet.to_python(skip_empty_area=False, preserve_errors=True), merged)


def _cell_text(value: Any) -> str:
    if isinstance(value, float):
        return str(int(value) if value.is_integer() else value)
    if hasattr(value, "value"):  # an error, of which #N/A is a spreadsheet's missing value
        return "" if value.value == "#N/A" else str(value.value)
    return str(value).strip()


def _table(sheet: _Sheet, kinds: Mapping[str, Kind], decimal: str | None) -> Cells:
    grid = np.array([list(map(_cell_text, row)) for row in sheet.values], dtype=object)
    filled = np.count_nonzero(grid != "", axis=1)
    height, width = grid.shape
    merged = [
        (first, last) for first, last in sheet.merged if first[0] < height and first[1] < width
    ]
    _fill_down(grid, merged, filled)
    header = layout.find_header(grid[: layout.SAMPLE_ROWS].tolist(), kinds)
    mark = _unify_decimal_mark(grid, sheet, header, kinds, decimal)
    _fill_down(grid, merged, filled)  # again, as a number may have a new spelling
    _fill_across(grid, merged, filled, header)
    body = pd.DataFrame(grid, index=pd.RangeIndex(1, height + 1)).iloc[header + 1 :]
    return Cells(grid[header].tolist(), body, mark)


def _unify_decimal_mark(
    grid: Array, sheet: _Sheet, header: int, kinds: Mapping[str, Kind], decimal: str | None
) -> str:
    """The mark of the numbers that were typed as text. True numbers are spelled with it too."""
    declared = layout.kinds_by_position(grid[header].tolist(), kinds)
    columns = [position for position, kind in enumerate(declared) if kind != "text"]
    sample = (row[at] for row in sheet.values[header + 1 : layout.SAMPLE_ROWS] for at in columns)
    mark = decimal or decimal_mark(cell.strip() for cell in sample if isinstance(cell, str)) or "."
    if mark == ",":
        for row, column in product(range(header + 1, len(grid)), columns):
            if isinstance(sheet.values[row][column], float):
                grid[row, column] = grid[row, column].replace(".", ",")
    return mark


def _fill_down(grid: Array, merged: list[_Range], filled: Array) -> None:
    """A row with no cell of its own only makes the row above it taller, and stays empty."""
    for (top, left), (bottom, _) in merged:
        rows = top + np.flatnonzero(filled[top : bottom + 1])
        grid[rows, left] = grid[top, left]


def _fill_across(grid: Array, merged: list[_Range], filled: Array, header: int) -> None:
    """Only data are spread, and only under named columns: a title or a note stays one cell."""
    for (top, left), (bottom, right) in merged:
        if top > header and filled[top] > 1:
            rows = top + np.flatnonzero(filled[top : bottom + 1])
            columns = left + np.flatnonzero(grid[header, left : right + 1] != "")
            grid[np.ix_(rows, columns)] = grid[top, left]


def _refuse_rounded_labels(sheet: _Sheet, table: Cells, kinds: Mapping[str, Kind]) -> None:
    """Long ids that were entered as numbers have lost their last digits, and may have merged."""
    for position, kind in enumerate(layout.kinds_by_position(table.names, kinds)):
        seen = set()
        for row in table.body.index if kind in ("text", "category") else ():
            value = sheet.values[row - 1][position]
            if isinstance(value, float) and abs(value) >= LARGEST_EXACT:
                if value in seen:
                    raise InputError(
                        f"Column {table.names[position]!r} has {value:.15g} in row {row} and above "
                        "it. A workbook rounds so long a number, so these ids may differ. "
                        "Enter them again in cells formatted as text, or use CSV or Parquet."
                    )
                seen.add(value)
