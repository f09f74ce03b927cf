"""The rows that enter a fit: from a table, a matrix, or a Dask frame's partitions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_limit, listed, warn
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.regression.data.borrowed import can_lend
from countbayes.regression.data.rows import Reader, Rows, Selection, as_matrix, named, numbered
from countbayes.tables import dask_input, expressions, pooling
from countbayes.tables.columns import (
    check_zero_exposure,
    counts_column,
    numeric_column,
    row_labels,
    weights_column,
)
from countbayes.tables.encoding import MAX_COLUMNS, Encoder
from countbayes.tables.formula import parse
from countbayes.tables.frames import as_frame, column, is_dask

_TYPICAL_ROWS = 10_000


@dataclass(frozen=True)
class Observed:
    rows: Rows
    counts: Array
    weights: Array | None
    response: str
    typical: pd.DataFrame | None
    """The covariates of up to 10,000 evenly spaced rows, for the effect of one of them."""

    def __sizeof__(self) -> int:
        """Bytes, by which Dask decides what to spill."""
        designs = self.rows.designs.values()
        cells = sum(design.cells.nnz for design in designs if design.cells is not None)
        vectors = 3 + len(self.rows.offsets) + len(self.rows.groups)
        dense = sum(design.dense.size for design in designs)
        return int(8 * (dense + 2 * cells + vectors * len(self.rows.labels)))


class Observations(NamedTuple):
    reader: Reader
    shards: Shards[Observed]


def observe_table(
    data: Any, formulas: dict[str, str], exposure: Any, weights: Any, by: str | None = None
) -> Observations:
    """With `by`, a Dask frame is shuffled so that each unit's rows share a partition."""
    on_dask = is_dask(data)
    frame = dask_input.header(data) if on_dask else as_frame(data)
    names = list(frame.columns)
    reserved = [option for option in (exposure, weights) if isinstance(option, str)]
    reserved += [] if by is None else [str(column(frame, by).name)]
    mean = parse(formulas["mean"], names, response=True, reserved=reserved)
    if on_dask and mean.groups:
        raise InputError(
            "Group effects cannot run on Dask. Use cb.shrink_adjusted(..., by=) for one group, "
            "C(group) for a few levels, or data.compute()."
        )
    mean = mean if by is None else replace(mean, groups=(*mean.groups, (by,)))
    assert mean.response is not None
    counted = expressions.variables(mean.response.code)
    encoders = {"mean": Encoder(mean)} | {
        kind: Encoder(parse(text, names, response=False, reserved=reserved + counted))
        for kind, text in formulas.items()
        if kind != "mean"
    }
    reader = Reader(encoders, exposure if isinstance(exposure, str) else exposure is not None)
    options = {"exposure": exposure, "weights": weights}
    tables: Shards[Any] = (
        dask_input.split(data, counted + reader.covariates, together=by, **options)
        if on_dask
        else Shards((frame, options))
    )
    selections = tables.derive(_select_table, reader)
    sizes, complete = _report_gaps(selections, mean.response.name)
    if on_dask or complete >= expressions.LONG_COLUMN:
        # Knots that are known beforehand also let a long column's spline be computed in blocks.
        pooling.learn_transforms([*encoders.values()], selections, Selection.complete_rows)
    if on_dask:
        pooling.learn_levels(
            [*encoders.values()], frame, selections.derive(Selection.complete_rows)
        )
    # Group effects multiply the whole design at once, which borrowed columns cannot do.
    lend = can_lend(data) and not mean.groups
    observe = partial(_observe, reader, mean.response.name, complete, lend)
    placed = selections.paired(np.cumsum([0, *sizes]).tolist())
    shards = placed.derive(_with_typical, observe, reader, 1 + sum(sizes) // _TYPICAL_ROWS)
    if not on_dask:
        encoders["mean"].groups.update(shards.only().rows.levels)
    return Observations(reader, shards)


def observe_matrix(
    design: Any, counts: Any, exposure: Any, weights: Any, offset: Any
) -> Observations:
    if is_dask(design, counts, exposure, weights, offset):
        raise InputError(
            "regress_matrix cannot run on Dask. Put the columns in a Dask DataFrame and use "
            "cb.regress('count ~ 0 + .', data)."
        )
    for width in getattr(design, "shape", ())[1:]:  # before any copy is made
        check_limit("columns", width, MAX_COLUMNS, "Use fewer columns.")
    matrix = as_matrix(design)
    rows, width = matrix.shape
    check_limit("columns", width, MAX_COLUMNS, "Use fewer columns.")
    if not width:
        raise InputError("The design has no columns.")
    labelled = isinstance(design, pd.DataFrame)
    names = list(as_frame(design).columns) if labelled else numbered(width)
    reader = Reader({}, exposure is not None, names, offset is not None)
    if not labelled:  # a bare matrix has positions only, so its companions are taken in order
        labels, design = row_labels(counts), matrix
        exposure, weights, offset = (
            None
            if values is None
            else numeric_column(named(values, matrix, name), name, labels, rows)
            for values, name in ((exposure, "exposure"), (weights, "weights"), (offset, "offset"))
        )
        counts = numeric_column(counts, "counts")
    labels = design.index if labelled else pd.RangeIndex(rows)
    needed = _needed(counts, "counts", weights, labels)
    selections = Shards(reader.select(design, exposure, offset, needed))
    _, complete = _report_gaps(selections, "counts")
    return Observations(
        reader, selections.derive(partial(_observe, reader, "counts", complete, False))
    )


def _select_table(table: tuple[pd.DataFrame, dict[str, Any]], reader: Reader) -> Selection:
    (frame, options), encoder = table, reader.encoders["mean"]
    response = encoder.formula.response
    assert response is not None
    weights = named(options["weights"], frame, "weights")
    needed = _needed(encoder.numbers(response, frame), response.name, weights, frame.index)
    return reader.select(frame, options["exposure"], None, needed)


def _needed(counts: Any, response: str, weights: Any, labels: pd.Index) -> dict[str, Array]:
    needed = {"counts": counts_column(counts, response, labels, len(labels), missing=True)}
    if weights is not None:
        needed["weights"] = weights_column(weights, len(labels), labels, missing=True)
    return needed


def _gaps(selection: Selection) -> tuple[int, int, list[str], Any]:
    """Rows; complete rows; the columns with gaps; the first incomplete row's label."""
    complete = selection.complete
    first = selection.labels[np.argmin(complete)] if selection.lacking else None
    return len(complete), int(complete.sum()), selection.lacking, first


def _report_gaps(selections: Shards[Selection], response: str) -> tuple[tuple[int, ...], int]:
    """Each shard's number of rows, and the number of complete rows in all."""
    sizes, complete, lacking, firsts = zip(*selections.map(_gaps), strict=True)
    names = ({"counts": response}.get(name, name) for part in lacking for name in part)
    columns = listed(dict.fromkeys(names))
    if not sum(complete):
        cause = f"each lacks a value in {columns}" if columns else "the data are empty"
        raise InputError(f"There are no rows to fit: {cause}.")
    if dropped := sum(sizes) - sum(complete):
        part = next(number for number, names in enumerate(lacking) if names)
        place = "" if selections.is_local else f" of partition {part}"
        warn(
            f"{dropped:,} row{'s' * (dropped > 1)} dropped for a missing value in "
            f"{columns}; the first is row {firsts[part]}{place}."
        )
    return sizes, sum(complete)


def _with_typical(
    placed: tuple[Selection, int], observe: Callable[..., Observed], reader: Reader, stride: int
) -> Observed:
    selection, position = placed
    typical = selection.table.iloc[-position % stride :: stride][reader.covariates].copy()
    return replace(observe(selection), typical=typical)


def _observe(
    reader: Reader, response: str, all_rows: int, lend: bool, selection: Selection
) -> Observed:
    rows, needed = reader.encode(selection, all_rows, lend), selection.needed
    width = sum(len(rows.names[kind]) for kind in reader.encoders)
    way_out = "Use fewer columns in the formulas of the mean, the zeros and the dispersion."
    check_limit("columns in all", width, MAX_COLUMNS, way_out)
    counts, weights = needed["counts"], needed.get("weights")
    # Rows of no exposure or no weight carry no information.
    exposed = rows.offsets["mean"] > -np.inf
    useful = exposed if weights is None else exposed & (weights > 0)
    if useful.all():
        return Observed(rows, counts, weights, response, None)
    check_zero_exposure(counts, exposed * 1.0, rows.labels[rows.complete], response)
    complete, idle = rows.complete.copy(), rows.complete.copy()
    complete[rows.complete], idle[rows.complete] = useful, ~exposed
    designs = {kind: design.take(useful) for kind, design in rows.designs.items()}
    offsets = {kind: values[useful] for kind, values in rows.offsets.items()}
    groups = {name: codes[useful] for name, codes in rows.groups.items()}
    rows = replace(
        rows, complete=complete, designs=designs, offsets=offsets, groups=groups, idle=idle
    )
    return Observed(
        rows, counts[useful], None if weights is None else weights[useful], response, None
    )
