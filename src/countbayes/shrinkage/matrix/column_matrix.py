"""A user's matrix of counts, checked and held by column."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from countbayes.errors import InputError, listed
from countbayes.numerics import Array
from countbayes.shrinkage.data.rows import RateRows
from countbayes.tables import columns as checked
from countbayes.tables.files.single_cell import Annotated
from countbayes.tables.frames import column as named_column


def column_rows(matrix: Any, column: int, exposure: Array) -> RateRows:
    """One CSC column, with its zeros. `exposure` has a value for each row, or for each entry."""
    exposure = exposure if exposure.ndim == 1 else exposure[:, column]
    counts = np.zeros(len(exposure))
    entries = slice(*matrix.indptr[column : column + 2])
    counts[matrix.indices[entries]] = matrix.data[entries]
    return RateRows(counts, exposure, np.ones(len(exposure)))


def checked_matrix(matrix: Any) -> tuple[Any, pd.Index, pd.Index | None]:
    """A private CSC copy with no stored zeros, the column names, and the row labels."""
    names = getattr(matrix, "column_names", getattr(matrix, "columns", None))
    labels = matrix.index if isinstance(matrix, pd.DataFrame) else None
    if isinstance(matrix, dict):
        try:
            frame = pd.DataFrame(matrix)
        except ValueError:
            raise InputError("The columns of 'matrix' must be sequences of one length.") from None
        return checked_matrix(frame)
    stored_sparsely = labels is not None and matrix.size and hasattr(matrix, "sparse")
    if stored_sparsely and all(dtype.fill_value == 0 for dtype in matrix.dtypes):
        matrix = matrix.sparse.to_coo()
    is_sparse = bool(sparse.issparse(matrix))
    if not is_sparse:
        try:
            matrix = (
                np.ma.filled(matrix * 1.0, np.nan) if np.ma.isMA(matrix) else np.asarray(matrix)
            )
        except ValueError:
            raise InputError("The rows of 'matrix' differ in length.") from None
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(
            f"'matrix' must have rows and columns, not shape {matrix.shape}. "
            "For one column of counts, use shrink()."
        )
    names = pd.RangeIndex(matrix.shape[1]) if names is None else pd.Index(names)
    if matrix.dtype.kind not in "biuf" or matrix.dtype == np.float16:
        if is_sparse:
            raise InputError(f"'matrix' holds {matrix.dtype}. Convert it to plain numbers.")
        pairs = zip(matrix.T, names, strict=True)
        matrix = np.column_stack([checked.numeric_column(c, str(n), labels) for c, n in pairs])
    if is_sparse:
        matrix = matrix.astype(float)  # before duplicates are summed, which could wrap integers
    counts = sparse.csc_array(matrix, dtype=float)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return counts, names, labels


def annotated_matrix(source: Annotated, exposure: Any) -> tuple[Any, pd.Index, pd.Index, Any]:
    """As `checked_matrix`, with the exposure: by default each cell's total, or a named column."""
    counts, _, _ = checked_matrix(source.counts)
    labels = source.cells.index
    strange = counts.data[(counts.data % 1 > 0) | (counts.data < 0)]
    if exposure is None and len(strange):
        others = f" Its layers are {listed(source.layers)}." if source.layers else ""
        raise InputError(
            f"The matrix holds {strange[0]:.4g}, so it "
            f"seems to be normalised. Name the raw counts with layer= (--layer).{others} If the "
            "counts really are fractional, give the exposure."
        )
    if exposure is None:
        check_entries(counts, np.ones(len(labels)), source.genes, labels)  # before they are added
        exposure = counts.sum(axis=1)
    elif isinstance(exposure, str):
        exposure = named_column(source.cells, exposure)
    return counts, source.genes, labels, exposure


def checked_exposure(
    exposure: Any, shape: tuple[int, int], names: pd.Index, labels: pd.Index | None
) -> Array:
    """A value for each row or, if it has the matrix's `shape`, for each entry."""
    given = getattr(exposure, "shape", None) or np.shape(np.array(exposure, dtype=object))
    if len(given) != 2 or given[1] == 1 or sparse.issparse(exposure):
        return checked.exposure_column(exposure, shape[0], labels)
    if given != shape:
        raise InputError(
            f"The exposure has shape {given}, and the counts {shape}. Give one value for each "
            "row, or for each entry."
        )
    if isinstance(exposure, pd.DataFrame):
        columns = _aligned_columns(exposure, names)
    else:
        columns = list(np.asarray(exposure).T)
    entries = np.empty(shape, order="F")
    for position, values in enumerate(columns):
        try:
            entries[:, position] = checked.exposure_column(values, shape[0], labels)
        except InputError as error:
            raise InputError(f"In the exposure of column {names[position]!r}: {error}") from None
    return entries


def _aligned_columns(exposure: pd.DataFrame, names: pd.Index) -> list[pd.Series]:
    """By name where both sides have names, so that a sorted copy is not misread."""
    is_named = not any(isinstance(side, pd.RangeIndex) for side in (exposure.columns, names))
    if is_named and not exposure.columns.equals(names):
        if not (exposure.columns.is_unique and names.isin(exposure.columns).all()):
            raise InputError(
                "The exposure's columns are named differently from the counts'. Align them, or "
                "pass .to_numpy() to match by position."
            )
        exposure = exposure[names]
    return [values for _, values in exposure.items()]


def check_entries(counts: Any, exposure: Array, names: pd.Index, labels: pd.Index | None) -> None:
    """Refuse, by column and row, a count that is no count or that has no exposure."""
    if not exposure.any():
        raise InputError("No row has a positive exposure. Give one.")
    if exposure.all() and counts.data.min(initial=1) > 0 and counts.data.max(initial=1) < np.inf:
        return
    if exposure.ndim == 1:
        is_unexposed = (exposure == 0)[counts.indices]
    elif (is_empty := ~exposure.any(0)).any():
        raise InputError(f"Columns {listed(names[is_empty])} have no exposure. Leave them out.")
    else:
        owners = np.repeat(np.arange(len(names)), np.diff(counts.indptr))
        is_unexposed = exposure[counts.indices, owners] == 0
    bad = ~((counts.data > 0) & (counts.data < np.inf)) | is_unexposed
    if bad.any():
        column = int(np.searchsorted(counts.indptr, np.argmax(bad), side="right")) - 1
        rows = column_rows(counts, column, exposure)
        checked.counts_column(rows.counts, str(names[column]), labels)
        checked.check_zero_exposure(rows.counts, rows.exposure, labels, str(names[column]))
