"""The rows that enter a fit: from a table, a matrix, or a Dask frame's partitions."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_limit, listed, suggest, warn
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.regression.data.borrowed import can_lend
from countbayes.regression.data.dependence import (
    KEY_ROLES,
    Errors,
    as_labels,
    as_times,
    column_name,
    key_columns,
)
from countbayes.regression.data.inheritance import encoder_for, inherit_levels
from countbayes.regression.data.rows import (
    Reader,
    Rows,
    Selection,
    as_matrix,
    is_table,
    named,
    numbered,
)
from countbayes.regression.data.structure import Structure
from countbayes.regression.data.term_columns import learn_maps
from countbayes.tables import dask_input
from countbayes.tables.columns import (
    check_zero_exposure,
    counts_column,
    numeric_column,
    row_labels,
    weights_column,
)
from countbayes.tables.formulas import expressions, pooling
from countbayes.tables.formulas.encoding import MAX_COLUMNS
from countbayes.tables.formulas.formula import Formula, parse
from countbayes.tables.frames import as_frame, column_names, is_dask

# Enough to give each covariate's median and levels, and few enough to keep with a fit.
_TYPICAL_ROWS = 10_000


@dataclass(frozen=True)
class Observed:
    """The rows of one shard that enter the fit, with their counts and weights."""

    rows: Rows
    counts: Array
    weights: Array | None
    response: str
    typical: pd.DataFrame | None
    """The covariates of up to 10,000 evenly spaced rows, for the effect of one of them."""
    structures: dict[str, Structure] = field(default_factory=dict)
    keys: dict[str, Any] = field(default_factory=dict)
    """The rows' clusters or times, if the errors need them."""

    @property
    def row_weights(self) -> Array:
        """The weights, or ones if there are none."""
        return np.ones(len(self.counts)) if self.weights is None else self.weights

    def gram(self, kind: str, above: float = -1) -> list[Any]:
        """X' W X of one predictor and the sum of W, over the rows whose count is `above` this."""
        weights = self.row_weights * (self.counts > above)
        return [self.rows.designs[kind].gram(weights), weights.sum()]

    def __sizeof__(self) -> int:
        """Bytes, by which Dask decides what to spill."""
        designs = self.rows.designs.values()
        cells = sum(design.cells.nnz for design in designs if design.cells is not None)
        vectors = 3 + len(self.rows.offsets) + len(self.rows.groups)
        dense = sum(design.dense.size for design in designs)
        return int(8 * (dense + 2 * cells + vectors * len(self.rows.labels)))


class Observations(NamedTuple):
    """All shards of the fitted rows, and the reader that codes new rows like them."""

    reader: Reader
    shards: Shards[Observed]


class _Census(NamedTuple):
    """Of the selections of all shards."""

    sizes: list[int]
    """Each shard's number of complete rows, with their repeats."""
    complete: int
    whole_weights: bool
    weight_scale: float
    """The factor that makes the weights add up to their effective number of rows (Kish's)."""


def observe_table(
    data: Any,
    formulas: dict[str, str],
    exposure: Any,
    weights: Any,
    by: str | None = None,
    *,
    errors: Errors = "model",
    is_hurdle: bool = False,
    neighbours: Any = None,
    earlier: Reader | None = None,
) -> Observations:
    """With `by`, a Dask frame is shuffled so that each unit's rows share a partition.

    The rows are coded as the `earlier` reader coded its own, if that of a prior fit is given.
    """
    on_dask = is_dask(data)
    names = list(dask_input.header(data)) if on_dask else column_names(data)
    options = {"exposure": exposure, "weights": weights, **key_columns(errors)}
    named_options = [name for name in (*options.values(), by) if isinstance(name, str)]
    for name in named_options:
        if name not in names:
            raise InputError(f"There is no column {name!r}. {suggest(name, names)}")
    reserved = [name for name in (exposure, weights, by) if isinstance(name, str)]
    mean = parse(formulas["mean"], names, response=True, reserved=reserved)
    mean = mean if by is None else replace(mean, groups=(*mean.groups, (by,)))
    assert mean.response is not None
    counted = expressions.variables(mean.response.code)
    parsed = {"mean": mean} | {
        kind: parse(text, names, response=False, reserved=reserved + counted)
        for kind, text in formulas.items()
        if kind != "mean"
    }
    has_effects = any(formula.varying for formula in parsed.values())
    if on_dask and has_effects:
        raise InputError(
            "Group effects, s(), ar1(), rw() and spatial() cannot run on Dask. Use C(group) for a "
            "few levels, cb.shrink_adjusted(..., by=) for one group, cr(x, df=) for a curve, or "
            "data.compute()."
        )
    reader = Reader(
        {kind: encoder_for(kind, formula, earlier) for kind, formula in parsed.items()},
        exposure if isinstance(exposure, str) else exposure is not None,
        weights=weights if isinstance(weights, str) else None,
        exposed_hurdle=is_hurdle and _exposes_hurdle(parsed, exposure),
    )
    encoders = [*reader.encoders.values()]
    used = counted + reader.covariates
    tables: Shards[Any] = (
        dask_input.split(data, used, together=by, **options)
        if on_dask
        else Shards((as_frame(data, used + named_options), options))
    )
    selections = tables.derive(_select_table, reader)
    census = _take_census(selections, {"counts": mean.response.name}, errors)
    if neighbours is not None or any(
        p.kind == "spatial" for f in parsed.values() for p in f.varying
    ):
        learn_maps(encoders, neighbours, selections.only("neighbours=").complete_rows())
    pooling.learn_transforms(encoders, selections, partial(_repeated, census.whole_weights))
    if on_dask or earlier is not None:
        header = dask_input.header(data) if on_dask else selections.only().table
        pooling.learn_levels(encoders, header, selections.derive(Selection.complete_rows))
    if earlier is not None:
        inherit_levels(reader, earlier)
    # Group effects multiply the whole design at once, which borrowed columns cannot do.
    lend = can_lend(data) and not reader.has_groups
    observe = partial(_observe, reader, mean.response.name, census, lend)
    placed = selections.paired(np.cumsum([0, *census.sizes]).tolist())
    shards = placed.derive(_with_typical, observe, reader, census)
    for encoder in [] if on_dask else encoders:
        levels = shards.only().rows.levels
        encoder.groups.update(
            {name: levels[name] for name in map(":".join, encoder.formula.groups)}
        )
    return Observations(reader, shards)


def observe_matrix(
    design: Any,
    counts: Any,
    exposure: Any,
    weights: Any,
    offset: Any,
    *,
    errors: Errors = "model",
    is_hurdle: bool = False,
) -> Observations:
    """The columns of a table keep their names, and those of a bare matrix are numbered."""
    if is_dask(design, counts, exposure, weights, offset):
        raise InputError(
            "regress_matrix cannot run on Dask. Put the columns in a Dask DataFrame and use "
            "cb.regress('count ~ 0 + .', data)."
        )
    labelled = is_table(design)
    design = as_frame(design) if labelled else design
    for width in getattr(design, "shape", ())[1:]:  # before any copy is made
        check_limit("columns", width, MAX_COLUMNS, "Use fewer columns.")
    matrix = as_matrix(design)
    rows, width = matrix.shape
    check_limit("columns", width, MAX_COLUMNS, "Use fewer columns.")
    if not width:
        raise InputError("The design has no columns.")
    names = list(design.columns) if labelled else numbered(width)
    exposed_hurdle = is_hurdle and (exposure is not None or offset is not None)
    reader = Reader({}, exposure is not None, names, offset is not None, None, exposed_hurdle)
    keys = {role: named(key, matrix, role) for role, key in key_columns(errors).items()}
    labels = design.index if labelled else row_labels(counts)
    if not labelled:  # a bare matrix has positions only, so its companions are taken in order
        design = matrix
        exposure, weights, offset = (
            None
            if values is None
            else numeric_column(named(values, matrix, name), name, labels, rows)
            for values, name in ((exposure, "exposure"), (weights, "weights"), (offset, "offset"))
        )
        counts = numeric_column(counts, "counts")
    labels = pd.RangeIndex(rows) if labels is None or len(labels) != rows else labels
    needed = _needed(counts, "counts", weights, keys, labels)
    selections = Shards(_with_weight(reader.select(design, exposure, offset, needed)))
    census = _take_census(selections, {}, errors)
    return Observations(
        reader, selections.derive(partial(_observe, reader, "counts", census, False))
    )


def _exposes_hurdle(formulas: dict[str, Formula], exposure: Any) -> bool:
    """The exposure enters a hurdle, unless the zeros' formula has an offset or uses it already."""
    offsets = formulas["mean"].offsets
    zeros = formulas.get("zeros")
    sources = {name for factor in offsets for name in expressions.variables(factor.code)}
    sources |= {column_name(exposure)}
    is_stated = zeros is not None and bool(zeros.offsets or sources & set(zeros.covariates))
    return (exposure is not None or bool(offsets)) and not is_stated


def _select_table(table: tuple[pd.DataFrame, dict[str, Any]], reader: Reader) -> Selection:
    frame, options = table
    encoder = reader.encoders["mean"]
    response = encoder.formula.response
    assert response is not None
    keys = {name: named(values, frame, name) for name, values in options.items()}
    exposure = keys.pop("exposure")
    weights = keys.pop("weights")
    needed = _needed(encoder.numbers(response, frame), response.name, weights, keys, frame.index)
    return _with_weight(reader.select(frame, exposure, None, needed))


def _needed(
    counts: Any, response: str, weights: Any, keys: dict[str, Any], labels: pd.Index
) -> dict[str, Any]:
    needed: dict[str, Any] = {
        "counts": counts_column(counts, response, labels, len(labels), missing=True)
    }
    if weights is not None:
        needed["weights"] = weights_column(weights, len(labels), labels, missing=True)
    for role, values in keys.items():
        needed[role] = as_times(values, labels) if role == "time" else as_labels(values, labels)
    return needed


def _with_weight(selection: Selection) -> Selection:
    """A row that occurs no times must not even bring a level or move a knot."""
    weights = selection.needed.get("weights")
    return selection if weights is None else selection.without(weights == 0)


def _repeated(whole_weights: bool, selection: Selection) -> tuple[Any, Array | None]:
    return selection.complete_rows(), selection.needed.get("weights") if whole_weights else None


def _count(selection: Selection) -> tuple[int, int, int, list[str], Any, Array]:
    """One shard's part of the census.

    Rows, complete rows and unwanted ones; the columns with gaps and the first gap's row; and the
    weights' number of fractions, sum and sum of squares.
    """
    complete = selection.complete
    weights = selection.needed.get("weights", np.empty(0))
    sums = np.array([np.count_nonzero(weights % 1), weights.sum(), weights @ weights])
    sizes = len(complete), int(complete.sum()), selection.unwanted
    return *sizes, selection.lacking, selection.first_gap, sums


def _take_census(selections: Shards[Selection], shown: dict[str, str], errors: Errors) -> _Census:
    """Also reports the rows that lack a value. `shown` has the user's names of needed columns."""
    sizes, complete, unwanted, lacking, firsts, sums = zip(*selections.map(_count), strict=True)
    shown = shown | {role: column_name(key) for role, key in key_columns(errors).items()}
    columns = listed(dict.fromkeys(shown.get(name, name) for part in lacking for name in part))
    if not sum(complete):
        cause = f"each lacks a value in {columns}" if columns else "the data are empty"
        cause = "every weight is 0" if sum(unwanted) else cause
        raise InputError(f"There are no rows to fit: {cause}.")
    if dropped := sum(sizes) - sum(complete) - sum(unwanted):
        part = next(number for number, names in enumerate(lacking) if names)
        place = "" if selections.is_local else f" of partition {part}"
        warn(
            f"{dropped:,} row{'s' * (dropped > 1)} dropped for a missing value in "
            f"{columns}; the first is row {firsts[part]}{place}."
        )
    fractions, total, squares = np.sum(sums, axis=0)
    # Fractions cannot be repeats. Errors that take them as sampling weights ignore their scale.
    scale = total / squares if fractions and errors != "model" else 1.0
    repeated = [int(part[1]) for part in sums] if total and not fractions else list(complete)
    return _Census(repeated, sum(complete), not fractions, scale)


def _with_typical(
    placed: tuple[Selection, int], observe: Callable[..., Observed], reader: Reader, census: _Census
) -> Observed:
    selection, position = placed
    stride = 1 + sum(census.sizes) // _TYPICAL_ROWS
    if census.whole_weights and "weights" in selection.needed:
        ends = selection.needed["weights"].cumsum()
        wanted = np.arange(-position % stride, ends.max(initial=0), stride)
        chosen: Any = np.searchsorted(ends, wanted, side="right")
    else:
        chosen = slice(-position % stride, None, stride)
    typical = selection.table.take(np.flatnonzero(selection.complete)[chosen])
    return replace(observe(selection), typical=typical[reader.covariates].copy())


def _observe(
    reader: Reader, response: str, census: _Census, lend: bool, selection: Selection
) -> Observed:
    rows = reader.encode(selection, census.complete, lend)
    needed = selection.needed
    width = sum(len(rows.names[kind]) for kind in reader.encoders)
    way_out = "Use fewer columns in the formulas of the mean, the zeros and the dispersion."
    check_limit("columns in all", width, MAX_COLUMNS, way_out)
    counts = needed["counts"]
    weights = needed.get("weights")
    keys = {role: needed[role] for role in KEY_ROLES if role in needed}
    exposed = rows.offsets["mean"] > -np.inf
    exposed_weights = exposed if weights is None else exposed * weights
    structures = {
        kind: Structure.of(pieces, exposed_weights) for kind, pieces in rows.pieces.items()
    }
    rows = replace(rows, pieces={})
    if weights is not None:
        repeats = np.zeros(len(rows.complete))
        repeats[rows.complete] = weights
        rows = replace(rows, repeats=repeats)
        weights = weights * census.weight_scale
    if not exposed.all():
        check_zero_exposure(counts, exposed * 1.0, rows.labels[rows.complete], response)
        rows = _with_exposure(rows, exposed)
        counts = counts[exposed]
        weights = None if weights is None else weights[exposed]
        keys = {role: values[exposed] for role, values in keys.items()}
    return Observed(rows, counts, weights, response, None, structures, keys)


def _with_exposure(rows: Rows, exposed: Array) -> Rows:
    """Rows of no exposure carry no information."""
    complete = rows.complete.copy()
    idle = rows.complete.copy()
    complete[rows.complete] = exposed
    idle[rows.complete] = ~exposed
    designs = {kind: design.take(exposed) for kind, design in rows.designs.items()}
    offsets = {kind: values[exposed] for kind, values in rows.offsets.items()}
    groups = {name: codes[exposed] for name, codes in rows.groups.items()}
    rows = replace(rows, slopes=[slopes.take(exposed) for slopes in rows.slopes])
    return replace(
        rows, complete=complete, designs=designs, offsets=offsets, groups=groups, idle=idle
    )
