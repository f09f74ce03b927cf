"""A file's bytes, and delimited text as raw cells, in rows numbered as a spreadsheet shows them."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from os import PathLike
from typing import NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError
from countbayes.tables.files import layout
from countbayes.tables.files.cells import LARGEST_EXACT, Kind, decimal_mark, looks_numeric
from countbayes.tables.files.paths import expanded

NOTES_SHEET = "About the columns"
"""The sheet that explains a table that countbayes wrote. It is read only if it is named."""
_EXTRAS = {
    "pyarrow": "parquet",
    "python_calamine": "workbooks",
    "xlsxwriter": "workbooks",
    "distributed": "dask",
    "anndata": "anndata",
}
_LEADING_ZERO = re.compile(r"0(?<![\w.]0)[0-9]")
_BLOCK_BYTES = 2**16
"""A scan of this many bytes stays in cache."""


class Cells(NamedTuple):
    """The columns of `body` are numbered. `decimal` is the file's mark, None if in doubt.

    With `row_names`, the first column holds R's names for the rows.
    """

    names: list[str]
    body: pd.DataFrame
    decimal: str | None
    row_names: bool = False


def require(module: str, purpose: str = "This file format") -> None:
    """Refuse, with the command that installs it, if an optional module is absent."""
    if find_spec(module) is None:
        extra = _EXTRAS[module]
        raise InputError(f'{purpose} needs an extra: pip install "countbayes[{extra}]"')


def read_bytes(source: str | PathLike[str]) -> bytes:
    """The content of a file or of standard input."""
    try:
        data = sys.stdin.buffer.read() if source == "-" else expanded(source).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {str(source)!r}: {error.strerror}.") from None
    try:
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"The gzip file {str(source)!r} is damaged: {error}.") from None


def from_text(
    data: bytes,
    kinds: Mapping[str, Kind],
    encoding: str,
    separator: str | None,
    decimal: str | None,
) -> Cells:
    """The table in a text file."""
    text = _decode(data, encoding)
    found = layout.find_layout(text, kinds, separator)
    spaced = found.separator == layout.SPACES
    sample = [cell for row in found.body for cell in row]
    mark = decimal or decimal_mark(sample)
    commas = any("," in cell and looks_numeric(cell) for cell in sample)
    # pandas parses what is beyond doubt; the other columns stay text for the careful rules.
    doubtful = mark is None and (found.separator == ";" or commas)
    by_position = layout.kinds_by_position(found.names, kinds)
    if found.row_names:
        by_position[0] = "text"
    encoded = text.encode()
    padded = not set(by_position) <= {"number", "text"} and _has_leading_zero(text, encoded)
    as_text = {
        position: str
        for position, kind in enumerate(by_position)
        if doubtful or kind == "text" or (padded and kind != "number")
    }
    width = max(1, len(found.names), *map(len, found.body))
    source = io.BytesIO(encoded)
    for _ in range(found.lines):
        source.readline()
    # A full first line fixes the width; otherwise pandas would take extra cells for an index.
    opening = found.separator.join(['""'] * width) + "\n"
    rows = opening.encode() + memoryview(encoded)[source.tell() :]
    parse = partial(
        pd.read_csv,
        sep=r"\s+" if spaced else found.separator,
        header=None,
        decimal="." if mark in (None, found.separator) else mark,
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
    )
    try:
        body = parse(io.BytesIO(rows), dtype=as_text)
    except pd.errors.ParserError as error:
        raise InputError(_explain(str(error), found.header)) from None
    if rounded := _rounded_columns(body):
        exact = parse(io.BytesIO(rows), usecols=rounded, dtype_backend="numpy_nullable")
        for position, column in exact.select_dtypes("integer").items():
            body[position] = column
    body = body.iloc[1:]
    body.index = body.index + found.header + 1
    if spaced and width > 1:
        _refuse_short_rows(body, len(found.names))
    return Cells(found.names, body, None if doubtful else mark or ".", found.row_names)


def _rounded_columns(body: pd.DataFrame) -> list[int]:
    """In pandas, integers beside an empty cell become floats, which would merge long ids."""
    floats = {at: column.to_numpy() for at, column in body.items() if column.dtype.kind == "f"}
    return [at for at, values in floats.items() if np.any(np.abs(values) >= LARGEST_EXACT)]


def _has_leading_zero(text: str, encoded: bytes) -> bool:
    """Most files have no 0 at the start of a run of digits, which arrays show far faster."""
    for start in range(0, len(encoded), _BLOCK_BYTES):
        block = np.frombuffer(encoded[start : start + _BLOCK_BYTES + 2], np.uint8)
        digit = block - ord("0") < 10
        opens = ~digit[:-2] & (block[:-2] != ord("."))
        if text[0] == "0" or np.any(opens & (block[1:-1] == ord("0")) & digit[2:]):
            return bool(_LEADING_ZERO.search(text))
    return False


def _decode(data: bytes, encoding: str) -> str:
    cure = (
        'Save it as "CSV UTF-8", or name its encoding with --encoding (in Python, encoding=): '
        'Excel on Windows saves CSV as cp1252 and "Unicode text" as utf-16.'
    )
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding=encoding).read()
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
    except UnicodeError:
        raise InputError(f"The file is not {encoding} text. {cure}") from None
    if "\0" in text:
        raise InputError(f"The file holds NUL bytes, so it is not {encoding} text. {cure}")
    return text.removeprefix("\ufeff")


def too_many_cells(row: int) -> str:
    """The message for a row that is longer than the header."""
    return (
        f"Row {row} has more cells than the header has names. "
        "Name every column, and put quotes around text that holds the separator."
    )


def _explain(message: str, header: int) -> str:
    if place := re.search(r"fields in line (\d+)", message):
        return too_many_cells(header + int(place[1]))
    if place := re.search(r"string starting at row (\d+)", message):
        return f"A quote opens in row {header + int(place[1]) + 1} and never closes."
    return f"The file cannot be read as a table: {message.strip()}"


def _refuse_short_rows(body: pd.DataFrame, width: int) -> None:
    """Between spaces an empty cell leaves no trace, and would shift the cells after it."""
    short = (body[0].notna() & body[max(width, 1) - 1].isna()).to_numpy()
    if short.any():
        raise InputError(
            f"Row {body.index[short][0]} has fewer cells than the header has names. "
            "Where spaces separate the columns, write NA for an empty cell."
        )
