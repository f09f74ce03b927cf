"""A folder of Parquet files as a Dask frame, whose rows are numbered on from file to file."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from countbayes.errors import InputError
from countbayes.tables.files import cells, conversion, formats, parquet
from countbayes.tables.files.cells import Kind, Text

# A file is cut between its row groups, so that a partition stays small beside a worker's memory.
_PARTITION_ROWS = 1_000_000
# The names under which pandas and Dask store an unnamed index.
_UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")
# The name of the sub-folder for rows whose key is missing.
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"

# The wanted columns by name, each with its stored name and its kind.
_Wanted = dict[str, tuple[str, Kind]]


def read_folder(
    folder: Path, kinds: dict[str, Kind], others: bool, choose: Callable[[list[str]], _Wanted]
) -> Any:
    """The columns in `kinds` and, if `others`, the rest, as `choose` finds them by stored name."""
    formats.require("distributed", "A folder of Parquet files")
    import dask.dataframe as dd

    root = folder.resolve()  # workers have their own working folder
    schema, pieces, sizes = _survey(root, str(folder))
    starts = np.cumsum([1, *sizes]).tolist()
    typed_keys = pd.DataFrame([_keys(piece.path, root) for piece in pieces], index=starts[:-1])
    usable = [schema.names[at] for at in parquet.usable_columns(schema, kinds, others)]
    stored = dict.fromkeys([*usable, *typed_keys])
    wanted = choose([name for name in stored if not name.startswith(_UNNAMED_INDEX)])
    # polars stores a key inside the files too, where it has its true type.
    keys = pd.DataFrame(index=typed_keys.index)
    for name, (source, kind) in wanted.items():
        if source not in schema.names:
            keys[name] = _read_key(typed_keys[source], name, kind)
    return dd.from_map(
        _read_piece,
        pieces,
        starts[:-1],
        [keys.iloc[[number]] for number in range(len(pieces))],
        args=[schema, wanted],
        meta=_tidy(_no_rows(pieces[0], schema, wanted), 1, keys, wanted),
        divisions=[*starts[:-1], starts[-1] - 1],
        enforce_metadata=False,
    )


def _survey(root: Path, shown: str) -> tuple[Any, list[Any], list[int]]:
    """The schema that fits every file; the pieces to be read, in order; the rows in each."""
    import pyarrow as pa
    import pyarrow.dataset

    pa.array(pd.array([], "period[D]"))  # registers pandas' periods, which else arrive as integers
    try:
        found = pyarrow.dataset.dataset(root, format="parquet")
        files = sorted(found.get_fragments(), key=lambda file: _natural(file.path))
        schemas = [found.schema, *(file.physical_schema for file in files)]
        schema = pa.unify_schemas(schemas, promote_options="permissive").remove_metadata()
        pieces = [piece for file in files for piece in _pieces(file)]
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{shown!r} must hold only like Parquet files: {error}") from None
    if not pieces:
        raise InputError(f"The folder {shown!r} holds no rows. Name a file, or fill it.")
    return schema, [piece for piece, _ in pieces], [rows for _, rows in pieces]


def _keys(path: str, root: Path) -> dict[str, str | None]:
    """Sub-folders such as year=2024, as typed. Arrow's own reading would make 007 and 07 one."""
    pairs = (part.split("=", 1) for part in Path(path).relative_to(root).parts[:-1] if "=" in part)
    return {unquote(name): None if value == _NO_KEY else unquote(value) for name, value in pairs}


def _read_key(typed: pd.Series, name: str, kind: Kind) -> pd.Series:
    """By the rules for a column of a text file."""
    text = Text.of(typed)
    numbers = None if kind == "text" else cells.read_numbers(text, name, ".", None)
    return cells.whole_if_possible(conversion.from_text(text, numbers, name, kind))


def _no_rows(piece: Any, schema: Any, wanted: _Wanted) -> Any:
    """An empty table. Ordered levels are not in the schema, so they are taken from `piece`."""
    table = schema.empty_table()
    sources = {source for source, _ in wanted.values()}
    for position, field in enumerate(schema):
        if field.name in sources and getattr(field.type, "ordered", False):
            first_rows = piece.subset(row_group_ids=[piece.row_groups[0].id])
            values = _load(first_rows, schema, [field.name]).column(0).combine_chunks()
            table = table.set_column(position, field, values[:0])
    return table


def _natural(path: str) -> list[Any]:
    """Sorts part.2 before part.10."""
    return [int(text) if i % 2 else text for i, text in enumerate(re.split(r"([0-9]+)", path))]


def _pieces(file: Any) -> list[tuple[Any, int]]:
    sizes = np.array([group.num_rows for group in file.row_groups], dtype=int)
    owners = (sizes.cumsum() - sizes) // _PARTITION_ROWS
    groups = (np.flatnonzero(owners == owner) for owner in np.unique(owners[sizes > 0]))
    return [(file.subset(row_group_ids=ids.tolist()), int(sizes[ids].sum())) for ids in groups]


def _load(piece: Any, schema: Any, columns: list[str]) -> Any:
    try:
        return piece.to_table(schema, columns, use_threads=False)
    except (ValueError, OSError) as error:
        raise InputError(f"Cannot read {piece.path!r}; every worker needs it: {error}") from None


def _read_piece(
    piece: Any, start: int, keys: pd.DataFrame, schema: Any, wanted: _Wanted
) -> pd.DataFrame:
    sources = dict.fromkeys(source for name, (source, _) in wanted.items() if name not in keys)
    return _tidy(_load(piece, schema, list(sources)), start, keys, wanted)


def _tidy(table: Any, start: int, keys: pd.DataFrame, wanted: _Wanted) -> pd.DataFrame:
    """Cells are tidied as in a single file, but text is not searched for numbers or dates.

    The first row of `keys` holds the values of the table's sub-folders.
    """
    rows = pd.RangeIndex(start, start + len(table), name="row")
    columns = {}
    for name, (source, kind) in wanted.items():
        if name in keys:
            columns[name] = keys[name].iloc[:1].repeat(len(rows)).set_axis(rows)
            continue
        column = parquet.from_arrow(table[source], kind).set_axis(rows)
        if kind != "text" and cells.is_text(column):
            column = cells.tidy(column, cells.MISSING)
        columns[name] = conversion.from_typed(column, name, kind)
    return pd.DataFrame(columns, index=rows, copy=False)
