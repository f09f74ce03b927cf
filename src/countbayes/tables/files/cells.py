"""Cells as people type them, turned into numbers or tidy text."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import warn
from countbayes.numerics import Array
from countbayes.tables.columns import NOT_A_NUMBER, refuse_rows

# number: must be one. text: as typed. category and any: numbers if all are, else text;
# a few words among numbers are a warning in the first and an error in the second.
Kind = Literal["number", "text", "category", "any"]

MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "NULL", "null", "<NA>"]
# From here on, a float no longer holds every whole number.
LARGEST_EXACT = 2**53
_SPREADSHEET_ERRORS = [
    *("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#GETTING_DATA", "#SPILL!"),
    *("#CALC!", "#BLOCKED!", "#UNKNOWN!", "#FIELD!", "#CONNECT!", "#BUSY!", "#PYTHON!"),
]
_GROUPING = " \u00a0\u202f'’"


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}{_GROUPING}]\d{{3}})+)"
    return re.compile(rf"[-+−]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def looks_numeric(cell: str) -> bool:
    """Whether a cell is written like a number."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells prove: 1,5 does, while 1,500 could be read both ways."""
    votes = sum(
        bool(_NUMBER["."].fullmatch(cell)) - bool(_NUMBER[","].fullmatch(cell)) for cell in cells
    )
    return None if not votes else "." if votes > 0 else ","


def is_text(column: pd.Series) -> bool:
    """Whether a column holds text."""
    typed = isinstance(column.dtype, pd.CategoricalDtype | pd.PeriodDtype)
    return column.dtype.kind in "OU" and not typed


class Text(NamedTuple):
    """A column of text as codes, so that each rule reads each distinct cell once.

    The code of an empty cell is -1, which picks the NaN that ends `distinct`.
    """

    distinct: pd.Series
    codes: Array
    rows: pd.Index

    @classmethod
    def of(cls, column: pd.Series) -> "Text":
        """Without surrounding spaces."""
        typed = column.astype(str)
        codes, cells = pd.factorize(typed.where(column.notna()) if column.hasnans else typed)
        distinct = pd.Series(cells, dtype=typed.dtype).str.strip().reindex(range(len(cells) + 1))
        return cls(distinct, codes, column.index).without([""])

    def without(self, missing: list[str]) -> "Text":
        """With the cells that are spelt as in `missing` taken for gaps."""
        return self._replace(distinct=self.distinct.mask(self.distinct.isin(missing)))

    def take(self, kept: Array) -> "Text":
        """The rows that are `kept`."""
        codes = self.codes[kept]
        present = np.zeros(len(self.distinct), dtype=bool)
        present[codes] = True
        return Text(self.distinct.where(present), codes, self.rows[kept])

    def by_row(self, values: pd.Series) -> pd.Series:
        """Spread one value for each distinct cell over the rows."""
        return pd.Series(values.array.take(self.codes), self.rows, values.dtype, copy=False)

    def refuse(self, bad: Array, name: str, cure: str) -> None:
        """Raise for the first row that holds a `bad` one of the distinct cells."""
        if bad.any():
            refuse_rows(bad[self.codes], self.by_row(self.distinct), name, self.rows, cure)


def tidy(column: pd.Series, missing: list[str]) -> pd.Series:
    """Text without surrounding spaces, and NaN for an empty cell or a spelling in `missing`."""
    text = Text.of(column).without(missing)
    return text.by_row(text.distinct).rename(column.name)


def _parse_numbers(cells: pd.Series, decimal: str) -> pd.Series:
    """Floats, NaN where a cell is not a number."""
    plain = str.maketrans(decimal + "−", ".-", _GROUPING + ("," if decimal == "." else "."))
    valid = _NUMBER[decimal].fullmatch
    texts = cells.fillna("").tolist()
    return pd.Series([float(cell.translate(plain)) if valid(cell) else np.nan for cell in texts])


def read_numbers(text: Text, name: str, decimal: str | None, usual: str | None) -> pd.Series:
    """One for each distinct cell: by the given mark, else the column's, else the `usual` one."""
    mark = decimal or decimal_mark(text.distinct.dropna().unique()[:5000]) or usual
    numbers = _parse_numbers(text.distinct, mark or ".")
    if mark is None:
        doubtful = numbers.notna() & (numbers != _parse_numbers(text.distinct, ","))
        cure = (
            "Its mark could separate decimals or thousands: "
            "say which is the decimal mark, with --decimal (in Python, decimal=)."
        )
        text.refuse(doubtful.to_numpy(), name, cure)
    return numbers


def refuse_spreadsheet_errors(text: Text, name: str) -> None:
    """A failed formula is neither a missing value nor a level."""
    failed = text.distinct.isin(_SPREADSHEET_ERRORS).to_numpy()
    text.refuse(failed, name, "The cell's formula failed: correct it, or clear the cell.")


def settle(text: Text, numbers: pd.Series, name: str, kind: Kind) -> pd.Series:
    """Choose between a column's text and its numbers, or name the cell that spoils them."""
    cells = text.distinct
    filled = cells.notna().to_numpy()
    words = filled & numbers.isna().to_numpy()
    if kind == "number":
        text.refuse(words, name, NOT_A_NUMBER)
        return text.by_row(numbers)
    if words.any() and cells[filled].str.lower().isin(["true", "false"]).all():
        truth = text.by_row(cells.str.lower() == "true")
        known = filled[text.codes]
        return truth if known.all() else truth.astype("boolean").where(known)
    padded = cells.str.fullmatch(r"0[0-9]+|-?[0-9]{16,}", na=False).to_numpy(bool)
    if padded.any() and cells[filled].str.len().nunique() == 1:
        return text.by_row(cells)
    odd = words | padded
    if not odd.any():
        return text.by_row(numbers)
    # One dirty cell must not turn numbers into a factor.
    odd_rows, rows = (np.count_nonzero(chosen[text.codes]) for chosen in (odd, filled))
    few = (2 if words.any() else 10) * odd_rows < rows
    if few and kind == "category" and words.any():
        first = np.argmax(words[text.codes])
        word = cells.iloc[text.codes[first]]
        row = text.rows[first]
        warn(f"Column {name!r} holds numbers, but {word!r} in row {row}. It is one more level.")
    elif few and kind == "any":
        cure = (
            "The rest of the column holds plain numbers: correct that cell or, if these are "
            f"labels, write C({name}) in the formula (for read_table, name it in text=)."
        )
        text.refuse(odd, name, cure)
    return text.by_row(cells)


def whole_if_possible(numbers: pd.Series) -> pd.Series:
    """Integers, so that a level is called 2 whether the file says 2 or 2.0."""
    if numbers.dtype.kind not in "fiu" and not isinstance(numbers.dtype, pd.CategoricalDtype):
        return numbers
    if getattr(numbers.dtype, "ordered", False):
        return numbers
    if isinstance(numbers.array, pd.arrays.IntegerArray):
        return numbers if numbers.hasnans else numbers.astype(numbers.dtype.numpy_dtype)
    values = numbers.to_numpy()
    # The first rows settle it for most columns of fractions.
    if values.dtype.kind != "f" or not np.all(values[:100] == np.rint(values[:100])):
        return numbers
    if not (values.min(initial=0) > -LARGEST_EXACT and values.max(initial=0) < LARGEST_EXACT):
        return numbers
    whole = values.astype(np.int64)
    same = np.all(whole == values)
    return pd.Series(whole, numbers.index, name=numbers.name, copy=False) if same else numbers
