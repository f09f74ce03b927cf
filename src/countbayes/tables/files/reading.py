"""A file as people save it, to a clean frame or to a message that names the cause."""

from collections.abc import Iterable
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_choice, listed, suggest, warn
from countbayes.numerics import Array
from countbayes.tables.files import cells, conversion, formats
from countbayes.tables.files.cells import Kind, Text
from countbayes.tables.files.folder import read_folder
from countbayes.tables.files.layout import folded
from countbayes.tables.files.matrix_market import read_matrix
from countbayes.tables.files.parquet import from_parquet
from countbayes.tables.files.paths import expanded
from countbayes.tables.files.totals import totals_row
from countbayes.tables.files.workbook import from_workbook

Names = str | Iterable[str]


class _Body(NamedTuple):
    """The rows under the header, by the position of each column."""

    rows: pd.Index
    columns: dict[int, Text | pd.Series]

    def take(self, kept: Array) -> "_Body":
        if kept.all():
            return self
        columns = {
            position: column.take(kept) if isinstance(column, Text) else column[kept]
            for position, column in self.columns.items()
        }
        return _Body(self.rows[kept], columns)

    def cells(self, position: int) -> pd.Series:
        column = self.columns[position]
        return column.by_row(column.distinct) if isinstance(column, Text) else column

    def filled(self, position: int) -> Array:
        column = self.columns[position]
        if isinstance(column, Text):
            return np.asarray(column.distinct.notna().to_numpy()[column.codes])
        return np.asarray(pd.notna(column.array))


def read_table(
    source: str | PathLike[str],
    *,
    numbers: Names = (),
    text: Names = (),
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    keep_totals: bool = False,
) -> Any:
    """Read a table from a file as people save it.

    Title rows and empty rows are left out, and so is a row of totals, with a warning. Dates become
    datetime64. A file that is ambiguous is refused, with a message that names the cell and the
    option that settles it.

    Parameters
    ----------
    source : str or Path
        Delimited or space-aligned text, a workbook or Parquet, any of which may be gzipped; or "-"
        for standard input. The content decides the format, not the extension.
    numbers : str or list of str
        The columns that must hold numbers.
    text : str or list of str
        The columns that stay as typed. Names here and in `numbers` match in any letter case, and
        help to find the header and the sheet.
    encoding : str
        The encoding of a text file, such as "cp1252".
    separator : str, optional
        By default a comma, semicolon, tab, "|" or spaces, whichever the file uses.
    decimal : str, optional
        "." or ",", for a file whose cells do not settle it.
    sheet : str, optional
        A workbook's sheet. By default it is the first visible one that has the named columns.
    keep_totals : bool
        Whether a row that looks like a total is kept as data.

    Returns
    -------
    DataFrame
        Its rows are labelled by their number in the file, so that a fit's messages point there. A
        folder of Parquet files gives a Dask frame. A file whose name ends in .mtx or .mtx.gz is
        read as Matrix Market, and gives a matrix for `cb.shrink_columns`.

    Examples
    --------
    >>> import countbayes as cb
    >>> data = cb.read_table("districts.csv", numbers="cases", text="district")  # doctest: +SKIP
    """
    if str(source).lower().endswith((".mtx", ".mtx.gz")):
        return read_matrix(source)
    if str(source).lower().endswith(".h5ad"):
        raise InputError("An .h5ad file is no table. Give its path to cb.shrink_columns.")
    kinds: dict[str, Kind] = {}
    kinds.update(dict.fromkeys([numbers] if isinstance(numbers, str) else numbers, "number"))
    kinds.update(dict.fromkeys([text] if isinstance(text, str) else text, "text"))
    return read_columns(
        source, kinds, others=True, encoding=encoding, separator=separator, decimal=decimal,
        sheet=sheet, keep_totals=keep_totals,
    )  # fmt: skip


def read_columns(
    source: str | PathLike[str],
    kinds: dict[str, Kind],
    *,
    others: bool,
    encoding: str,
    separator: str | None,
    decimal: str | None,
    sheet: str | None,
    keep_totals: bool,
) -> pd.DataFrame:
    """The columns in `kinds` and, if `others`, the rest. Unused columns cannot cause an error."""
    if decimal is not None:
        check_choice("decimal mark", decimal, [".", ","])
    if source != "-" and (folder := expanded(source)).is_dir():
        return read_folder(folder, kinds, others, partial(_folder_columns, kinds, others))
    data = formats.read_bytes(source)
    if data.startswith(b"PAR1"):
        raw = from_parquet(data, kinds, others)
    elif data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raw = from_workbook(data, kinds, sheet, decimal)
    else:
        raw = formats.from_text(data, kinds, encoding, separator, decimal)
    body = _data_rows(raw)
    positions = _positions(raw.names, body, kinds, others, raw.row_names)
    parsed = {}
    numbers = {}
    for name, position in positions.items():
        column = body.columns[position]
        if kinds.get(name) == "text":
            continue
        if isinstance(column, Text):
            text = column.without(cells.MISSING)
            parsed[name] = cells.read_numbers(text, name, decimal, raw.decimal)
            if parsed[name].notna().any():
                numbers[name] = text.by_row(parsed[name])
        elif column.dtype.kind in "iuf":
            numbers[name] = column
    if not keep_totals:
        words = [column for column in body.columns.values() if isinstance(column, Text)]
        amounts = [name for name, kind in kinds.items() if kind == "number"]
        if totals := totals_row(words, numbers, amounts):
            body = body.take(~body.rows.isin(totals))
    table = {}
    for name, position in positions.items():
        column = body.columns[position]
        kind = kinds.get(name, "any")
        if isinstance(column, Text):
            column = conversion.from_text(column, parsed.get(name), name, kind)
        else:
            column = conversion.from_typed(column, name, kind)
        table[name] = cells.whole_if_possible(column)
    frame = pd.DataFrame(table)
    frame.index = (_row_names(body) if raw.row_names else frame.index).rename("row")
    return frame


def _row_names(body: _Body) -> pd.Index:
    """R's are all filled and distinct. Any other first column is one that lacks a name."""
    names = body.cells(0)
    unfit = (names.isna() | names.duplicated()).to_numpy()
    if unfit.any():
        raise InputError(formats.too_many_cells(body.rows[unfit][0]))
    return pd.Index(names)


def _folder_columns(
    kinds: dict[str, Kind], others: bool, stored: list[str]
) -> dict[str, tuple[str, Kind]]:
    body = _Body(pd.RangeIndex(0), dict.fromkeys(range(len(stored)), pd.Series()))
    positions = _positions([name.strip() for name in stored], body, kinds, others)
    return {name: (stored[at], kinds.get(name, "any")) for name, at in positions.items()}


def _data_rows(raw: formats.Cells) -> _Body:
    """Without empty rows, or notes under the table."""
    columns = {at: Text.of(c) if cells.is_text(c) else c for at, c in raw.body.items()}
    body = _Body(raw.body.index, columns)
    filled = np.array([*map(body.filled, columns)], bool).reshape(len(columns), len(body.rows))
    kept = np.asarray(filled.any(0))
    for row in np.flatnonzero(kept)[:-21:-1] if sum(map(bool, raw.names)) > 1 else []:
        first, *rest = np.flatnonzero(filled[:, row])
        note = None if rest else body.cells(int(first)).iloc[row]
        if not isinstance(note, str) or cells.looks_numeric(note):
            break
        warn(f"Row {body.rows[row]} holds only the text {note!r} and was left out.")
        kept[row] = False
    if not kept.any():
        raise InputError("The file has no rows of data under a row of column names.")
    beyond = kept & filled[len(raw.names) :].any(0)
    if beyond.any():
        raise InputError(formats.too_many_cells(body.rows[beyond][0]))
    return body.take(kept)


def _positions(
    header: list[str], body: _Body, kinds: dict[str, Kind], others: bool, row_names: bool = False
) -> dict[str, int]:
    """Where each column is, in the file's order, under the spelling that was asked for."""
    named = [name for name in header if name]
    if not set(named) & set(kinds) and all(map(cells.looks_numeric, named)):
        raise InputError("No row names the columns. Add one on top, separated like the numbers.")
    chosen = {}
    for name in kinds:
        found = [i for i, cell in enumerate(header) if cell == name]
        found = found or [i for i, cell in enumerate(header) if folded(cell) == folded(name)]
        if not found:
            raise InputError(f"The file has no column {name!r}. {suggest(name, named)}")
        if len(found) > 1:
            raise InputError(f"The file has {len(found)} columns named {name!r}. Rename one.")
        chosen[name] = found[0]
    for position, name in enumerate(header if others else []):
        if position in chosen.values() or (not name and not body.filled(position).any()):
            continue
        if name in chosen:
            raise InputError(f"The file has several columns named {name!r}. Rename one.")
        if name:
            chosen[name] = position
        elif (
            position or not row_names
        ):  # usually row numbers, which must not slip into a formula's "."
            first = listed(map(str, body.cells(position).dropna().head(2)))
            warn(f"Column {position + 1} ({first}, ...) has no name and was left out.")
    return dict(sorted(chosen.items(), key=lambda item: item[1]))
