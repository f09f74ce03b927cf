"""Matrix Market files, which hold the count matrices of single-cell studies."""

import io
import re
from os import PathLike
from typing import Any

import numpy as np

from countbayes.errors import InputError
from countbayes.tables.formats import read_bytes

_BANNER_AND_COMMENTS = re.compile(rb"(?:\s*%.*\n)*")
_WHOLE_NUMBERS = b"0123456789 \t\r\n"
_ANY_NUMBERS = _WHOLE_NUMBERS + b".eE+-"


def read_matrix(source: str | PathLike[str]) -> Any:
    """A sparse array, or a dense one from a file in the array format."""
    from scipy.io import mminfo, mmread

    data = read_bytes(source)
    try:
        field = mminfo(io.BytesIO(data))[4]
        _check_entries(data, _WHOLE_NUMBERS if field == "pattern" else _ANY_NUMBERS)
        # R writes 100000 as 1e+05, which SciPy reads as 1 where the banner says "integer".
        as_real = re.sub(rb"(?i)\A(.*?)\S*integer", rb"\1real", data, count=1)
        matrix = mmread(io.BytesIO(as_real), spmatrix=False)
    except (ValueError, OverflowError, MemoryError) as error:
        raise InputError(f"{str(source)!r} is not a Matrix Market file: {error}") from None
    if "integer" not in field:
        return matrix
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    fractions = values[values != np.rint(values)]
    if len(fractions):
        raise InputError(
            f"{str(source)!r} holds {fractions[0]:g}, though its first line says 'integer'. "
            "Correct the entry, or write 'real' there."
        )
    return matrix.astype(np.int64)


def _check_entries(data: bytes, allowed: bytes) -> None:
    """SciPy ends a number at a character that it does not expect, so 1,5 would be 1."""
    header = _BANNER_AND_COMMENTS.match(data)
    start = header.end() if header else 0
    if strange := data[start:].translate(None, allowed)[:1]:
        line = data.count(b"\n", 0, data.index(strange, start)) + 1
        raise ValueError(f"line {line} holds {repr(strange)[1:]}. Write its numbers in digits.")
