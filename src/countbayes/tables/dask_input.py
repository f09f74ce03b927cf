"""A user's Dask frames, series and arrays, checked and turned into partitions."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.tables.frames import as_frame, column, column_names, is_dask
from countbayes.tables.partitions import Partitions


class DaskCollection(Protocol):
    """A Dask frame, series or array, for annotations that must not import Dask."""

    def __dask_graph__(self) -> Any: ...


def header(data: Any) -> pd.DataFrame:
    """A Dask frame's columns, with no rows."""
    if not isinstance(getattr(data, "_meta", None), pd.DataFrame):
        raise InputError(
            f"The data are in {type(data).__name__} form, but with Dask they must be a DataFrame. "
            "Make one with dask.dataframe, or pass the data's .compute()."
        )
    return as_frame(data._meta)


def table_names(data: Any) -> list[str]:
    """The names of a table's columns, in memory or on Dask."""
    return list(header(data)) if is_dask(data) else column_names(data)


def distinct_rows(data: Any, names: Sequence[str]) -> pd.DataFrame:
    """The combinations of those columns that lack no value, in this process."""
    rows = with_columns(data, names)[list(names)].dropna().drop_duplicates()
    return rows.compute() if is_dask(data) else rows


def with_columns(data: Any, names: Sequence[str]) -> Any:
    """A Dask frame as it is, and any other table as a pandas frame with at least those columns."""
    return data if is_dask(data) else as_frame(data, names)


def split(
    frame: Any, names: Sequence[str], together: str | None = None, **options: Any
) -> Partitions[Any]:
    """Shards of (the columns `names`, the value of each option in those rows).

    An option is None, a number, the name of a column, or a Dask series. Rows with the same
    value in the column `together` are moved, among the workers, into one partition.
    """
    known = header(frame)
    frame = frame.rename(columns=str) if list(known) != list(frame.columns) else frame
    added: dict[str, Any] = {}
    for option, value in options.items():
        if isinstance(value, str):
            names = [*names, str(column(known, value).name)]
        elif is_dask(value) and isinstance(value._meta, pd.Series):
            added[option] = value
            options[option] = _Added(f"({option})", value.name)
        elif is_dask(value) or np.ndim(value) > 0:
            raise InputError(
                f"With Dask, {option} must be a Dask series, a number or the name of a column, "
                f"not {type(value).__name__}. Make it a column of the Dask frame."
            )
    source = _projected(frame, list(dict.fromkeys(names)) or list(known)[:1])
    for option, series in added.items():
        source = _beside(source, series, option)
    if together is not None:
        return Partitions.spilled(source.shuffle(together)).derive(_with_options, options)
    return Partitions(source, source.to_delayed()).derive(_with_options, options)


def _projected(frame: Any, names: list[str]) -> Any:
    """Naming the columns lets Dask read only those from Parquet."""
    try:
        frame[names].simplify()
    except ValueError:  # Dask's optimiser fails to move the choice of columns past `categorize`
        return frame.map_partitions(lambda part: part[names], meta=frame._meta[names])
    return frame[names]


def _beside(frame: Any, series: Any, option: str) -> Any:
    """Dask's `assign` would pair rows by label, though every file may repeat the same labels."""
    from dask.dataframe.dask_expr._expr import are_co_aligned

    if not are_co_aligned(frame.expr, series.expr):
        ends = [(part.divisions[0], part.divisions[-1]) for part in (frame, series)]
        if not (frame.known_divisions and series.known_divisions) or ends[0] != ends[1]:
            raise _unmatched(option)
        series = series.repartition(divisions=frame.divisions, force=True)
    meta = _with_column(frame._meta, series._meta, option)
    both = frame.map_partitions(_with_column, series, option, meta=meta, enforce_metadata=False)
    # Two readings of one folder look alike, until Dask fuses their files differently.
    if len({part.npartitions for part in both.optimize(fuse=False).expr.dependencies()}) > 1:
        raise _unmatched(option)
    return both


def _with_column(frame: pd.DataFrame, series: pd.Series, option: str) -> pd.DataFrame:
    if not frame.index.equals(series.index):
        raise _unmatched(option)
    return frame.assign(**{f"({option})": series.array})


def _unmatched(option: str) -> InputError:
    return InputError(
        f"The rows of {option} cannot be matched with the data's. Take both from one Dask frame, "
        "after any filter; Dask arrays need one known length, as from .compute_chunk_sizes()."
    )


def split_series(**columns: Any) -> Shards[dict[str, Any]]:
    """Shards of the columns, which are one shard if none of them lies on Dask.

    Otherwise they are Dask series or vectors, and after the first, also numbers.
    """
    if not is_dask(*columns.values()):
        return Shards(columns)
    columns = {name: _as_series(values) for name, values in columns.items()}
    name, first = next(iter(columns.items()))
    if not is_dask(first) or not isinstance(first._meta, pd.Series):
        raise InputError(f"With Dask, {name} must be a Dask series, not {type(first).__name__}.")
    if text := [name for name, values in columns.items() if isinstance(values, str)]:
        raise InputError(f"Give {text[0]} as a Dask series or a number, such as data[...].")
    return split(first.to_frame(name), [], **columns).derive(lambda table: table[1])


def _as_series(values: Any) -> Any:
    is_vector = is_dask(values) and isinstance(values._meta, np.ndarray) and values.ndim == 1
    return values.to_dask_dataframe() if is_vector else values


def column_blocks(matrix: Any) -> Shards[tuple[Any, int]]:
    """Shards of (some whole columns, the first one's position); one, unless it is a Dask array."""
    if not is_dask(matrix):
        return Shards((matrix, 0))
    if not hasattr(matrix, "rechunk") or matrix.ndim != 2 or not np.prod(matrix.shape) > 0:
        raise InputError(
            "With Dask, the matrix must be an array with known, positive numbers of rows and "
            "columns. From a frame, make one with .to_dask_array(lengths=True)."
        )
    if matrix.numblocks[0] > 1:
        # As many blocks as before keeps their size. Only this method can move sparse blocks.
        width = -(-matrix.shape[1] // matrix.npartitions)
        matrix = matrix.rechunk((-1, width), method="tasks")
    starts = np.cumsum([0, *matrix.chunks[1]]).tolist()
    return Partitions(matrix, list(matrix.to_delayed().ravel())).paired(starts)


def lazy_column(matrix: Any, column: int, exposure: Array) -> tuple[Any, Any]:
    """A Dask array's column and the exposure, as two series of one frame."""
    import dask.array as da

    def dense(block: Any) -> Array:
        return np.asarray(block.toarray() if sparse.issparse(block) else block, dtype=float)

    counts = matrix[:, column : column + 1].map_blocks(dense, meta=np.empty((0, 0)))
    both = da.hstack([counts, da.from_array(exposure[:, None], counts.chunks)]).rechunk({1: -1})
    frame = both.to_dask_dataframe(columns=["counts", "exposure"])
    return frame["counts"], frame["exposure"]


class _Added(NamedTuple):
    column: str
    name: Any


def _with_options(frame: pd.DataFrame, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return frame, {
        option: frame[value.column].rename(value.name) if isinstance(value, _Added) else value
        for option, value in options.items()
    }
