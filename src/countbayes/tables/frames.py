"""Any supported table as a pandas frame."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype, is_list_like

from countbayes.errors import InputError, listed, suggest


def _library(value: Any) -> str:
    return str(type(value).__module__.partition(".")[0])


def is_dask(*values: Any) -> bool:
    """Whether any of the values is a Dask collection. Dask is not imported."""
    return any(_library(value) == "dask" for value in values)


def refuse_dask(message: str, *values: Any) -> None:
    """Raise an `InputError` with this message if any of the values is a Dask collection."""
    if is_dask(*values):
        raise InputError(message)


def column_names(data: Any) -> list[str]:
    """The names that `as_frame` would give a table's columns. No values are read."""
    if isinstance(data, pd.DataFrame | pd.Series | Mapping):
        return list(map(str, data.keys()))
    return list(_wrapped(data).collect_schema().names())


def as_frame(data: Any, columns: Iterable[str] | None = None) -> pd.DataFrame:
    """A pandas, polars or Arrow table, a dict of columns or one row as a pandas frame.

    Only `columns` are converted or collected, if given; names that the table lacks are ignored.
    A pandas frame needs no converting, so it keeps all its columns and is not copied.
    """
    wanted = None if columns is None else set(columns)
    if isinstance(data, pd.DataFrame):
        frame = data
    elif isinstance(data, pd.Series):
        frame = data.to_frame().T.infer_objects()
    elif isinstance(data, Mapping):
        frame = _from_columns(data, wanted)
    elif is_dask(data):
        raise InputError("This cannot run on Dask partitions. Pass the data's .compute().")
    else:
        frame = _from_other_library(data, wanted)
    _refuse_repeated(frame.columns)
    if not all(isinstance(name, str) for name in frame):
        frame = frame.rename(columns=str)
    return _with_ordered_categories(frame)


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    """The column `name`, or an error that suggests the closest one."""
    if name not in frame.columns:
        raise InputError(f"There is no column {name!r}. {suggest(name, frame.columns)}")
    return frame[name]


def unusable_type(name: str, dtype: Any) -> InputError:
    """The error for a column whose cells are not single values, such as lists or structs."""
    return InputError(
        f"Column {name!r} has the type {dtype}, which a model cannot use. "
        "Make it a column of plain numbers, text or dates, or leave it out."
    )


def _refuse_repeated(names: pd.Index) -> None:
    if not names.is_unique:
        repeated = names[names.duplicated()].unique()
        raise InputError(f"More than one column is named {listed(repeated)}. Rename them.")


def _with_ordered_categories(frame: pd.DataFrame) -> pd.DataFrame:
    """Without this, pandas holds an ordered Arrow dictionary as it is, and ignores its order."""
    ordered = {
        name: frame[name].array.__arrow_array__().to_pandas().array
        for name, dtype in frame.dtypes.items()
        if isinstance(dtype, pd.ArrowDtype) and getattr(dtype.pyarrow_dtype, "ordered", False)
    }
    return frame.assign(**ordered) if ordered else frame


def _from_columns(columns: Mapping[Any, Any], wanted: set[str] | None) -> pd.DataFrame:
    lengths = {name: len(values) for name, values in columns.items() if _has_rows(values)}
    if len(set(lengths.values())) > 1:
        raise InputError(f"The columns differ in length: {lengths}. Give one value a row in each.")
    chosen = {
        name: _from_values(values, str(name))
        for name, values in columns.items()
        if wanted is None or str(name) in wanted
    }
    rows = pd.RangeIndex(max(lengths.values(), default=1))
    has_rows = any(name in lengths for name in chosen)
    try:
        return pd.DataFrame(chosen, index=None if has_rows else rows, copy=False)
    except ValueError as error:
        raise InputError(f"The columns do not form a table: {error}") from None


def _has_rows(values: Any) -> bool:
    return is_list_like(values) and hasattr(values, "__len__")


def _from_values(values: Any, name: str) -> Any:
    """One entry of a dict of columns. Left to pandas, integers beside a gap would be rounded."""
    if _library(values) in ("polars", "pyarrow") and _has_rows(values):
        import narwhals as nw

        if _library(values) == "pyarrow":
            import pyarrow

            values = pyarrow.table([values], [name])[name]  # narwhals takes only chunked arrays
        return _from_series(nw.from_native(values, series_only=True), name)
    is_sequence = isinstance(values, list | tuple)
    if is_sequence and infer_dtype(values) == "integer" and None in values:
        return pd.array(values)
    return values


def _wrapped(data: Any) -> Any:
    """Another library's table, eager or lazy, behind narwhals' common interface."""
    import narwhals as nw

    if _library(data) == "pyarrow":
        _refuse_repeated(pd.Index(getattr(data, "column_names", [])))
    try:
        return nw.from_native(data)
    except TypeError:
        raise InputError(
            "The data must be a pandas, polars or pyarrow table or a dict of columns, "
            f"not {type(data).__name__}."
        ) from None


def _from_other_library(data: Any, wanted: set[str] | None) -> pd.DataFrame:
    import narwhals as nw

    table = _wrapped(data)
    stored = table.collect_schema().names()
    positions = [at for at, name in enumerate(stored) if wanted is None or name in wanted]
    if isinstance(table, nw.LazyFrame):
        if not positions:
            return pd.DataFrame(index=pd.RangeIndex(table.select(nw.len()).collect().item()))
        # By position, since polars reads a name such as "^x$" as a pattern.
        table = table.select(nw.nth(*positions)).collect()
    names = [stored[at] for at in positions]
    columns = {name: _from_series(table.get_column(name), name) for name in names}
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)


def _from_series(series: Any, name: str) -> Any:
    """A narwhals series as an array for pandas, with its gaps, its order and its time zone."""
    import narwhals as nw

    dtype = series.dtype
    if dtype.is_nested() or dtype in (nw.Int128, nw.UInt128):
        raise unusable_type(name, dtype)
    if series.implementation.is_pyarrow():
        arrow_type = series.to_native().type
        if arrow_type.num_fields:
            raise unusable_type(name, arrow_type)
        # Among the types that narwhals does not know are pandas' own periods and intervals.
        if dtype == nw.Unknown or getattr(arrow_type, "ordered", False):
            return series.to_native().to_pandas().array
    if isinstance(dtype, nw.Enum):
        return pd.Categorical(series.to_list(), categories=dtype.categories, ordered=True)
    if dtype == nw.Categorical:
        return series.cast(nw.String).to_numpy()
    if dtype.is_integer() and series.null_count():
        return pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    if dtype == nw.Boolean and series.null_count():
        return pd.array(series.to_numpy(), dtype="boolean")
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        return pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(dtype.time_zone).array
    return series.to_numpy()
