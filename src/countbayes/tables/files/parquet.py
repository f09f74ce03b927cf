"""Parquet's columns as pandas columns, alike from one file and from a folder."""

import io
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from countbayes.errors import InputError, warn
from countbayes.tables.files import layout
from countbayes.tables.files.cells import Kind
from countbayes.tables.files.formats import Cells, require
from countbayes.tables.frames import unusable_type


def from_parquet(data: bytes, kinds: Mapping[str, Kind], others: bool) -> Cells:
    """One file. A named index is a column like any other."""
    require("pyarrow")
    import pyarrow as pa

    try:
        frame = pd.read_parquet(io.BytesIO(data), dtype_backend="pyarrow")
        frame = frame.reset_index(drop=not any(frame.index.names))
    except (ValueError, OSError, pa.ArrowException) as error:
        raise InputError(f"The Parquet file cannot be read: {error}") from None
    stored = pa.table([pa.array(column) for _, column in frame.items()], list(map(str, frame)))
    table = stored.select(usable_columns(stored.schema, kinds, others))
    names = [name.strip() for name in table.column_names]
    declared = layout.kinds_by_position(names, kinds)
    body = pd.DataFrame(dict(enumerate(map(from_arrow, table.columns, declared))), copy=False)
    return Cells(names, body.set_axis(range(1, len(body) + 1)), ".")


def usable_columns(fields: Iterable[Any], kinds: Mapping[str, Kind], others: bool) -> list[int]:
    """The positions of the columns that can be used: lists and structs only as text."""
    fields = list(fields)
    declared = layout.kinds_by_position([field.name for field in fields], kinds)
    positions = []
    for position, (field, kind) in enumerate(zip(fields, declared, strict=True)):
        if not field.type.num_fields or kind == "text":
            positions.append(position)
        elif kind is not None:
            raise unusable_type(field.name, field.type)
        elif others:
            warn(f"Column {field.name!r} has the type {field.type} and was left out.")
    return positions


def from_arrow(column: Any, kind: Kind | None) -> pd.Series:
    """Integers and booleans keep their type beside a gap, and decimals become numbers."""
    import pyarrow as pa

    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string()) if kind == "text" else _decimal_numbers(column)
    if pa.types.is_integer(column.type) and column.null_count:
        values = column.fill_null(0).to_numpy()
        return pd.Series(pd.arrays.IntegerArray(values, column.is_null().to_numpy()))
    if pa.types.is_boolean(column.type) and column.null_count:
        return column.to_pandas(types_mapper=lambda _: pd.BooleanDtype())
    values = column.to_pandas(date_as_object=False)
    if values.dtype == object and pd.api.types.infer_dtype(values) == "bytes":
        return values.str.decode("utf-8", errors="backslashreplace")
    return values


def _decimal_numbers(column: Any) -> Any:
    import pyarrow as pa

    if column.type.scale > 0:
        return column.cast(pa.string()).cast(pa.float64())  # as a text file's digits are rounded
    try:
        return column.cast(pa.int64())
    except pa.ArrowInvalid:  # only an id is so long
        return column.cast(pa.string())
