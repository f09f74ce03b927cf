"""Matrix Market files, which hold the count matrices of single-cell studies."""

import io
import re
from os import PathLike
from typing import Any

import numpy as np

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.tables.files.formats import read_bytes

_BANNER_AND_COMMENTS = re.compile(rb"(?:\s*%.*\n)*")
_DIGITS_AND_SPACES = b"0123456789 \t\r\n"
_NUMBER_MARKS = b".eE+-"


def read_matrix(source: str | PathLike[str]) -> Any:
    """A sparse array, or a dense one from a file in the array format."""
    from scipy.io import mminfo, mmread

    data = read_bytes(source)
    try:
        field = mminfo(io.BytesIO(data))[4]
        marks = _checked_marks(data, allowed=b"" if field == "pattern" else _NUMBER_MARKS)
        # R writes 100000 as 1e+05, which SciPy reads as 1 where the banner says "integer".
        as_real = bool(marks) and "integer" in field
        if as_real:
            data = re.sub(rb"(?i)\S*integer", b"real", data, count=1)
        matrix = mmread(io.BytesIO(data), spmatrix=False)
    except (ValueError, OverflowError, MemoryError) as error:
        raise InputError(f"{str(source)!r} is not a Matrix Market file: {error}") from None
    if not as_real:
        return matrix
    if isinstance(matrix, np.ndarray):
        return _as_integers(matrix, str(source))
    matrix.data = _as_integers(matrix.data, str(source))  # the matrix's own `astype` would sort it
    return matrix


def _as_integers(values: Array, source: str) -> Array:
    with np.errstate(invalid="ignore"):
        integers = values.astype(np.int64)
    if len(changed := values[integers != values]):
        raise InputError(
            f"{source!r} holds {changed[0]:g}, though its first line says 'integer'. "
            "Correct the entry, or write 'real' there."
        )
    return integers


def _checked_marks(data: bytes, allowed: bytes) -> bytes:
    """What the entries hold besides digits.

    SciPy ends a number at a character that it does not expect, so 1,5 would be 1.
    """
    header = _BANNER_AND_COMMENTS.match(data)
    start = header.end() if header else 0
    marks = data[start:].translate(None, _DIGITS_AND_SPACES)
    if strange := marks.translate(None, allowed)[:1]:
        line = data.count(b"\n", 0, data.index(strange, start)) + 1
        raise ValueError(f"line {line} holds {repr(strange)[1:]}. Write its numbers in digits.")
    return marks
