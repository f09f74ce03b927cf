"""Tables as CSV, JSON, workbooks or Parquet, with users' text kept as text."""

import gzip
import io
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from countbayes.errors import InputError, check_limit, listed
from countbayes.tables.cells import looks_numeric
from countbayes.tables.conversion import as_text
from countbayes.tables.formats import require
from countbayes.tables.frames import is_dask
from countbayes.tables.replacing import check_writable, replacing

# A workbook's numbers have 15 digits, and its calendar is right only from this day on.
_WORKBOOK_NUMBERS = 10**15
_WORKBOOK_FIRST_DAY = pd.Timestamp("1900-03-01")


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


def _workbook(table: pd.DataFrame) -> bytes:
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
        sheet.autofit()
    return buffer.getvalue()


_WRITERS: dict[str, tuple[Callable[[pd.DataFrame], bytes], str | None]] = {
    ".csv": (lambda table: _for_excel(csv_text(table)), None),
    ".csv.gz": (lambda table: gzip.compress(_for_excel(csv_text(table)), 6, mtime=0), None),
    ".tsv": (lambda table: _for_excel(csv_text(table, "\t")), None),
    ".json": (lambda table: json_text(table).encode(), None),
    ".xlsx": (_workbook, "xlsxwriter"),
    ".parquet": (lambda table: table.to_parquet(index=False), "pyarrow"),
}


def writer_for(path: Path) -> Callable[[pd.DataFrame], bytes]:
    """The format that `path` names. Call it early, to refuse a bad path before a long fit."""
    check_writable(path)
    for extension, (writer, module) in _WRITERS.items():
        if path.name.lower().endswith(extension):
            if module:
                require(module)
            return writer
    raise InputError(f"Cannot tell the format of {str(path)!r}. End it in {listed(_WRITERS)}.")


def write_table(table: pd.DataFrame, path: Path) -> None:
    write_whole(writer_for(path)(table), path)


def write_whole(content: bytes, path: Path) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_folder(table: Any, path: Path) -> None:
    """A frame as Parquet files, written by its workers. The folder appears only when whole."""
    import dask.dataframe as dd

    table = table if is_dask(table) else dd.from_pandas(table.reset_index(drop=True), 1)
    with replacing(path) as partial:
        table.to_parquet(partial, write_index=False, schema=None)
