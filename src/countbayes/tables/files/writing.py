"""Tables as CSV, JSON, workbooks or Parquet, with users' text kept as text."""

import gzip
import io
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_limit, listed
from countbayes.tables.files.cells import looks_numeric
from countbayes.tables.files.conversion import as_text
from countbayes.tables.files.formats import NOTES_SHEET, require
from countbayes.tables.files.replacing import check_writable, replacing
from countbayes.tables.frames import is_dask

# A workbook's numbers have 15 digits, and its calendar is right only from this day on.
_WORKBOOK_NUMBERS = 10**15
_WORKBOOK_FIRST_DAY = pd.Timestamp("1900-03-01")
_SHOWN_DIGITS = 3
"""Of a column's smaller numbers. The cells keep every digit."""
_MOST_DECIMALS = 10
"""A number that needs more is easier to read with an exponent."""
_PROBABILITIES = ("probability", "q_value", "p_value", "p_zero")
"""Columns that need no more decimals however small they get."""
_WIDEST_COLUMN = 60
"""In characters."""


class Notes(NamedTuple):
    """What a table is, for the formats that can say so."""

    heading: Sequence[str] = ()
    meanings: Mapping[str, str] = {}
    """Of the columns that hold results. The others are labels, and are written as they are."""


NO_NOTES = Notes()


def map_text(table: pd.DataFrame, change: Callable[[Any], Any]) -> pd.DataFrame:
    """Apply `change` to the column names and to every cell of text."""

    def changed(value: Any) -> Any:
        return change(value) if isinstance(value, str) else value

    columns = [c.map(changed) if c.dtype.kind in "OU" else c for _, c in table.items()]
    return pd.concat(columns, axis=1).rename(columns=changed)


def times_as_text(table: pd.DataFrame) -> pd.DataFrame:
    """With dates in ISO 8601, and durations as pandas spells them."""
    return _with_text(table, lambda column: column.dtype.kind in "Mm")


def _with_text(table: pd.DataFrame, needs_text: Callable[[pd.Series], bool]) -> pd.DataFrame:
    columns = [as_text(column) if needs_text(column) else column for _, column in table.items()]
    return pd.concat(columns, axis=1).set_axis(table.columns, axis=1)


def csv_text(table: pd.DataFrame, separator: str = ",") -> str:
    """A leading apostrophe marks text that a spreadsheet would otherwise run as a formula."""

    def inert(text: str) -> str:
        runs = text.startswith(("=", "+", "-", "@", "\t", "\r")) and not looks_numeric(text)
        return "'" + text if runs else text

    table = map_text(times_as_text(table), inert)
    return str(table.to_csv(index=False, sep=separator, lineterminator="\n"))


def json_text(table: pd.DataFrame) -> str:
    """A list of rows at full precision. JSON has no NaN or infinity, so those are null."""
    table = times_as_text(table)
    known = table.notna() & ~table.isin([math.inf, -math.inf])
    rows = table.astype(object).where(known, None).to_dict("records")
    return "[\n" + ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows) + "\n]\n"


def _for_excel(text: str) -> bytes:
    """Excel reads UTF-8 only after a byte-order mark; plain ASCII does without one."""
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _is_beyond_workbooks(column: pd.Series) -> bool:
    """Whether a workbook's own numbers and dates would change the values."""
    if column.dtype.kind == "M":
        return column.dt.tz is not None or bool((column < _WORKBOOK_FIRST_DAY).any())
    if column.dtype.kind in "iu":
        return bool((column.astype(float).abs() >= _WORKBOOK_NUMBERS).any())
    return bool(column.dtype.kind == "m")


def _number_format(column: pd.Series) -> str | None:
    """One number of decimals for a whole column, so that its digits line up."""
    if column.dtype.kind not in "iuf":
        return None
    values = column.to_numpy(float, na_value=np.nan)
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if column.name in _PROBABILITIES:
        return "0.0000"
    if not (sizes % 1).any():
        return "#,##0"
    decimals = max(_SHOWN_DIGITS - 1 - math.floor(math.log10(np.quantile(sizes, 0.25))), 1)
    return "0.00E+00" if decimals > _MOST_DECIMALS else "#,##0." + "0" * decimals


def _format_columns(book: Any, sheet: Any, table: pd.DataFrame, notes: Notes) -> None:
    for position, (name, column) in enumerate(table.items()):
        pattern = _number_format(column) if name in notes.meanings else None
        if pattern is None:
            width = (
                column.map(lambda cell: len(str(cell))).astype(float).max() if len(column) else 0
            )
        else:
            largest = column.abs().replace(np.inf, 0).max()
            width = len(f"{largest:,.0f}") + len(pattern.partition(".")[2]) + 2
        style = book.add_format({"num_format": pattern}) if pattern else None
        # The heading also has to hold its filter's button.
        width = min(max(width + 1, len(str(name)) + 4), _WIDEST_COLUMN)
        sheet.set_column(position, position, width, style)
    sheet.autofilter(0, 0, len(table), table.shape[1] - 1)


def _add_notes(book: Any, columns: pd.Index, notes: Notes) -> None:
    sheet = book.add_worksheet(NOTES_SHEET)
    lines = [(str(name), notes.meanings.get(name, "A label, as in the input.")) for name in columns]
    wrapped = book.add_format({"text_wrap": True, "valign": "top"})
    sheet.set_column(0, 0, _WIDEST_COLUMN / 3)
    sheet.set_column(1, 1, 2 * _WIDEST_COLUMN)
    sheet.write_row(0, 0, ["Column", "Meaning"], book.add_format({"bold": True}))
    for row, cells in enumerate(lines, 1):
        for position, text in enumerate(cells):
            sheet.write_string(row, position, text, wrapped)
    for row, text in enumerate(notes.heading, len(lines) + 2):
        sheet.write_string(row, 0, text)


def _workbook(table: pd.DataFrame, notes: Notes) -> bytes:
    check_limit("rows in a workbook", len(table), 1_048_575, "Write CSV or Parquet instead.")
    table = _with_text(table, _is_beyond_workbooks)
    for name, times in table.select_dtypes("datetime").items():
        if times.equals(times.dt.normalize()):
            table[name] = times.dt.date  # shown without a time of day
    buffer = io.BytesIO()
    options = {"options": {"in_memory": True}}  # its own temporary files could be left behind
    with pd.ExcelWriter(buffer, engine="xlsxwriter", engine_kwargs=options) as writer:
        sheet = writer.book.add_worksheet("countbayes")
        # By default the writer turns some strings into formulas and links.
        sheet.add_write_handler(
            str, lambda to, row, column, text, *style: to.write_string(row, column, text, *style)
            if text else None,
        )  # fmt: skip
        table.to_excel(writer, sheet_name=sheet.name, index=False, freeze_panes=(1, 0))
        _format_columns(writer.book, sheet, table, notes)
        if notes.meanings:
            _add_notes(writer.book, table.columns, notes)
    return buffer.getvalue()


_Writer = Callable[[pd.DataFrame, Notes], bytes]
_WRITERS: dict[str, tuple[_Writer, str | None]] = {
    ".csv": (lambda table, _: _for_excel(csv_text(table)), None),
    ".csv.gz": (lambda table, _: gzip.compress(_for_excel(csv_text(table)), 6, mtime=0), None),
    ".tsv": (lambda table, _: _for_excel(csv_text(table, "\t")), None),
    ".json": (lambda table, _: json_text(table).encode(), None),
    ".xlsx": (_workbook, "xlsxwriter"),
    ".parquet": (lambda table, _: table.to_parquet(index=False), "pyarrow"),
}


def writer_for(path: Path) -> _Writer:
    """The format that `path` names. Call it early, to refuse a bad path before a long fit."""
    check_writable(path)
    for extension, (writer, module) in _WRITERS.items():
        if path.name.lower().endswith(extension):
            if module:
                require(module)
            return writer
    raise InputError(f"Cannot tell the format of {str(path)!r}. End it in {listed(_WRITERS)}.")


def write_table(table: pd.DataFrame, path: Path, notes: Notes = NO_NOTES) -> None:
    """In the format that `path` names. A workbook gets the `notes` as a sheet of their own."""
    write_whole(writer_for(path)(table, notes), path)


def write_whole(content: bytes, path: Path) -> None:
    """Write a file whole or not at all."""
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_folder(table: Any, path: Path) -> None:
    """A frame as Parquet files, written by its workers. The folder appears only when whole."""
    import dask.dataframe as dd

    table = table if is_dask(table) else dd.from_pandas(table.reset_index(drop=True), 1)
    with replacing(path) as partial:
        table.to_parquet(partial, write_index=False, schema=None)
