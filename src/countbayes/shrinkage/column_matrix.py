"""A user's matrix of counts, checked and held by column."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.shrinkage.rows import Rows
from countbayes.tables import columns as checked


def column_rows(matrix: Any, column: int, exposure: Array) -> Rows:
    """One CSC column, with its zeros."""
    counts, entries = np.zeros(len(exposure)), slice(*matrix.indptr[column : column + 2])
    counts[matrix.indices[entries]] = matrix.data[entries]
    return Rows(counts, exposure, np.ones(len(exposure)))


def lazy_column(matrix: Any, column: int, exposure: Array) -> tuple[Any, Any]:
    """A Dask array's column and the exposure, as two series of one frame."""
    import dask.array as da

    def dense(block: Any) -> Array:
        return np.asarray(block.toarray() if sparse.issparse(block) else block, dtype=float)

    counts = matrix[:, column : column + 1].map_blocks(dense, meta=np.empty((0, 0)))
    both = da.hstack([counts, da.from_array(exposure[:, None], counts.chunks)]).rechunk({1: -1})
    frame = both.to_dask_dataframe(columns=["counts", "exposure"])
    return frame["counts"], frame["exposure"]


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


def check_entries(counts: Any, exposure: Array, names: pd.Index, labels: pd.Index | None) -> None:
    """Refuse, by column and row, a count that is no count or that has no exposure."""
    if not exposure.any():
        raise InputError("No row has a positive exposure. Give one.")
    bad = ~((counts.data > 0) & (counts.data < np.inf)) | (exposure == 0)[counts.indices]
    if bad.any():
        column = int(np.searchsorted(counts.indptr, np.argmax(bad), side="right")) - 1
        values, name = column_rows(counts, column, exposure).counts, str(names[column])
        checked.counts_column(values, name, labels)
        checked.check_zero_exposure(values, exposure, labels, name)
