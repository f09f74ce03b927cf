"""From the user's table or matrix to checked rows, for fitting and for prediction."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from countbayes.errors import InputError, check_limit, warn
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import threaded_map
from countbayes.regression.data.design import BLOCK_ROWS, Design, from_matrix, from_pieces
from countbayes.regression.data.term_columns import Slopes, report_unmapped, term_columns
from countbayes.tables import dask_input
from countbayes.tables.columns import (
    exposure_column,
    numeric_column,
    refuse_rows,
    weights_column,
)
from countbayes.tables.files.cells import Kind
from countbayes.tables.formulas.encoding import Encoder, Piece, UnseenLevels
from countbayes.tables.formulas.formula import TRENDS
from countbayes.tables.frames import as_frame, column, column_names, is_dask
from countbayes.tables.grouping import report_near_misses

# Eight gigabytes as floats.
MAX_DENSE_VALUES = 1e9


@dataclass(frozen=True)
class Rows:
    """Everything but `labels` and `complete` covers the complete rows alone."""

    labels: pd.Index
    complete: Array
    designs: dict[str, Design]
    offsets: dict[str, Array]
    names: dict[str, list[str]]
    groups: dict[str, Array]
    levels: dict[str, pd.Index]
    """What each group's codes stand for."""
    idle: Array | None = None
    """Rows left out of a fit for having no exposure; their count is certainly 0."""
    repeats: Array | None = None
    """How often each input row counts in a total; None for once."""
    pieces: dict[str, list[Piece]] = field(default_factory=dict)
    """What the designs were made of, if the rows are to be fitted."""
    slopes: list[Slopes] = field(default_factory=list)
    """The mean's, the zeros' and then the dispersion's, each in its formula's order."""

    def at_exposure(self, exposure: Any, exposed_hurdle: bool) -> "Rows":
        """The same rows with another exposure, in place of the whole offset of their mean."""
        if isinstance(exposure, str):
            raise InputError("An exposure's column needs its rows: pass the data as well.")
        values = exposure_column(exposure, len(self.labels), self.labels)
        offsets = self.offsets | {"mean": np.log(values[self.complete])}
        offsets |= {"zeros": -offsets["mean"]} if exposed_hurdle else {}
        return replace(self, offsets=offsets, idle=None)


class Selection(NamedTuple):
    """A table before it is encoded. `needed` holds numbers for the complete rows alone."""

    table: Any
    labels: pd.Index
    complete: Array
    needed: dict[str, Any]
    lacking: list[str]
    first_gap: Any
    """The label of the first row that lacks a value."""
    unwanted: int = 0
    """How many rows were complete, but have been left out."""

    def complete_rows(self) -> Any:
        """The table without the rows that are left out."""
        return self.table[self.complete] if self.lacking or self.unwanted else self.table

    def without(self, unwanted: Array) -> "Selection":
        """`unwanted` is a mask of the complete rows."""
        if not unwanted.any():
            return self
        complete = self.complete.copy()
        complete[self.complete] = ~unwanted
        needed = {name: values[~unwanted] for name, values in self.needed.items()}
        count = self.unwanted + int(unwanted.sum())
        return self._replace(complete=complete, needed=needed, unwanted=count)


@dataclass(frozen=True)
class Reader:
    """Makes the designs of new rows exactly as it made those of the training rows."""

    encoders: dict[str, Encoder]
    """By predictor; empty for a matrix. A predictor that has none is constant."""
    exposure: str | bool
    """The exposure's column, or whether it came as an array."""
    matrix_columns: list[str] | None = None
    offset: bool = False
    weights: str | None = None
    """The weights' column, by which totals count new rows that have it too."""
    exposed_hurdle: bool = False
    """Whether the mean's offset, negated, is the zeros' offset."""

    @property
    def covariates(self) -> list[str]:
        """The columns that the formulas read."""
        formulas = (encoder.formula for encoder in self.encoders.values())
        return list(dict.fromkeys(name for formula in formulas for name in formula.covariates))

    @property
    def has_offset(self) -> bool:
        """In the mean, apart from the exposure."""
        return self.offset or bool(self.encoders and self.encoders["mean"].formula.offsets)

    @property
    def has_groups(self) -> bool:
        """Whether any formula has a term with effects."""
        formulas = (encoder.formula for encoder in self.encoders.values())
        return any(formula.groups or formula.varying for formula in formulas)

    @property
    def levels(self) -> dict[str, pd.Index]:
        """Each grouping's, by its name."""
        return {name: levels for e in self.encoders.values() for name, levels in e.groups.items()}

    def _with_own_groups(self, frame: pd.DataFrame) -> pd.DataFrame:
        """For predictions that need no group: without its column, each row has its own."""
        formulas = [encoder.formula for encoder in self.encoders.values()]
        needed = {name for f in formulas for name in replace(f, groups=()).covariates}
        trends = (part for f in formulas for part in f.varying if part.kind in TRENDS)
        needed |= {name for part in trends for name in part.columns}
        absent = [name for name in self.covariates if name not in {*needed, *frame.columns}]
        return frame.assign(**dict.fromkeys(absent, -1 - np.arange(len(frame))))

    @property
    def labelled(self) -> set[str]:
        """The columns whose values are used as labels."""
        return set().union(*(encoder.labelled for encoder in self.encoders.values()))

    @property
    def columns(self) -> dict[str, Kind]:
        """What to read from a file of new rows."""
        labelled = self.labelled
        kinds: dict[str, Kind] = {
            name: "category" if name in labelled else "any" for name in self.covariates
        }
        exposure = [self.exposure] if isinstance(self.exposure, str) else []
        kinds.update(dict.fromkeys([*(self.matrix_columns or []), *exposure], "number"))
        return kinds

    def read(
        self,
        data: Any,
        exposure: Any,
        offset: Any = None,
        is_part: bool = False,
        needs_groups: bool = True,
    ) -> Rows:
        """New rows. One with a level that the model lacks is left incomplete, with a warning.

        That is an error if no row is left, unless `data` is only a part of the table.
        """
        if not self.matrix_columns:
            named_options = [name for name in (exposure, self.weights) if isinstance(name, str)]
            data = as_frame(data, [*self.columns, *named_options])
            data = data if needs_groups else self._with_own_groups(data)
        selection = self.select(data, exposure, offset)
        while True:
            try:
                rows = self.encode(selection)
                break
            except UnseenLevels as error:
                if error.rows.all() and not is_part:
                    raise InputError(str(error)) from None
                warn(f"{error} Until then, such rows are predicted as NaN.")
                selection = selection.without(error.rows)
        for name, levels in self.levels.items() if needs_groups else ():
            report_near_misses(data[list(levels.names)], rows.groups[name], rows.complete, levels)
        for encoder in self.encoders.values() if needs_groups else ():
            report_unmapped(encoder, selection.complete_rows(), rows.groups)
        if self.weights is None or self.weights not in data:
            return rows
        repeats = weights_column(data[self.weights], len(data), data.index, missing=True)
        return replace(rows, repeats=repeats)

    def read_shards(
        self, data: Any, exposure: Any, offset: Any, needs_groups: bool = True
    ) -> Shards[Rows]:
        """New rows, in memory or in a Dask frame."""
        if not is_dask(data):
            return Shards(self.read(data, exposure, offset, needs_groups=needs_groups))
        if self.has_groups:
            raise InputError(
                "A model with groups, curves, series or a map cannot predict a Dask frame, since "
                "new levels would not be shared between its partitions. Use "
                "data.map_partitions(fit.expected)."
            )
        names = [name for name in self.columns if name != self.exposure or name in self.covariates]
        known = dask_input.header(data)
        names = [str(column(known, name).name) for name in names]
        names += [name for name in known if name == self.weights]
        if exposure is None and self.exposure in list(known.columns):
            exposure = self.exposure
        tables = dask_input.split(data, names, exposure=exposure, offset=offset)
        return tables.derive(lambda table: self.read(table[0], **table[1], is_part=True))

    def select(
        self, data: Any, exposure: Any, offset: Any = None, needed: dict[str, Any] | None = None
    ) -> Selection:
        """A row of the frame or matrix is incomplete if it lacks any value, `needed` ones too."""
        table = self._matrix(data) if self.matrix_columns else data
        labels = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(table.shape[0])
        if exposure is None and isinstance(self.exposure, str) and self.exposure in table.columns:
            exposure = self.exposure
        if exposure is None and self.exposure:
            source = f"a column {self.exposure!r} or " if isinstance(self.exposure, str) else ""
            raise InputError(f"The model has an exposure, so new rows need one: {source}exposure=.")
        if offset is None and self.offset:
            raise InputError("The model has an offset, so new rows need one: give offset=.")
        needed = dict(needed or {})
        if exposure is not None:
            values = named(exposure, table, "exposure")
            needed["exposure"] = exposure_column(values, len(labels), labels, missing=True)
        if offset is not None:
            needed["offset"] = numeric_column(offset, "offset", labels, len(labels))
            cure = "An offset must be finite."
            refuse_rows(needed["offset"] == np.inf, needed["offset"], "offset", labels, cure)
        gaps = {name: pd.isna(values) for name, values in needed.items()}
        columns = [column(table, name) for name in self.covariates]
        each = threaded_map if len(labels) >= BLOCK_ROWS else map
        gaps |= dict(zip(self.covariates, each(_missing, columns), strict=True))
        complete = np.ones(len(labels), dtype=bool)
        for gap in gaps.values():
            complete &= ~gap
        lacking = [name for name, gap in gaps.items() if gap.any()]
        if lacking:
            needed = {name: values[complete] for name, values in needed.items()}
        first_gap = labels[np.argmin(complete)] if lacking else None
        return Selection(table, labels, complete, needed, lacking, first_gap)

    def encode(self, selection: Selection, all_rows: int | None = None, lend: bool = False) -> Rows:
        """The parts of one table must share a layout, which follows the number of `all_rows`.

        That is given for rows that are to be fitted. With `lend`, they may go on reading the
        table's columns.
        """
        table = selection.complete_rows()
        labels = selection.labels
        complete = selection.complete
        rows = Rows(labels, complete, {}, {}, {}, {}, {})
        count = table.shape[0]
        if self.matrix_columns:
            design = rows.designs["mean"] = from_matrix(table)
            rows.names["mean"] = self.matrix_columns
            rows.offsets["mean"] = np.zeros(count)
            if not np.isfinite(design.times(np.ones(design.width)).sum()):
                for j, name in enumerate(self.matrix_columns):
                    values = (
                        table[:, [j]].toarray() if sparse.issparse(table) else table[:, j]
                    ).ravel()
                    cure = "The design must be finite: correct it or remove the row."
                    refuse_rows(~np.isfinite(values), values, name, labels[complete], cure)
        for kind, encoder in self.encoders.items():
            for name, (codes, levels) in encoder.group_codes(table).items():
                rows.groups[name] = codes
                rows.levels[name] = levels
            rows.names[kind], pieces = encoder.encode(table)
            rows.designs[kind] = from_pieces(
                pieces, count, len(rows.names[kind]), all_rows, table if lend else None
            )
            rows.slopes.extend(term_columns(kind, encoder, table, rows.groups))
            if all_rows is not None:
                rows.pieces[kind] = pieces
            if kind == "mean" or encoder.formula.offsets:
                rows.offsets[kind] = encoder.offset(table)
        for kind in {"dispersion", "zeros"} - set(self.encoders):
            rows.names[kind] = ["Intercept"]
            rows.designs[kind] = Design(np.broadcast_to(1.0, (1, count)), None, np.ones((1, 1)))
        if "exposure" in selection.needed:
            rows.offsets["mean"] += np.log(selection.needed["exposure"])
        if "offset" in selection.needed:
            rows.offsets["mean"] += selection.needed["offset"]
        if self.exposed_hurdle:
            rows.offsets["zeros"] = -rows.offsets["mean"]
        return rows

    def _matrix(self, data: Any) -> Any:
        names = self.matrix_columns or []
        if is_table(data) and (names != numbered(len(names)) or "x0" in column_names(data)):
            frame = as_frame(data, names)  # named columns are found by name, never by position
            data = frame[[column(frame, name).name for name in names]]
        matrix = as_matrix(data)
        matrix = matrix.reshape(1, -1) if np.ndim(data) == 1 and len(names) > 1 else matrix
        if matrix.shape[1] != len(names):
            raise InputError(f"The design has {matrix.shape[1]} columns; it needs {len(names)}.")
        return matrix


def numbered(width: int) -> list[str]:
    """Names for the columns of a bare matrix."""
    return [f"x{j}" for j in range(width)]


def is_table(data: Any) -> bool:
    """Whether `data` names its columns, as frames, Arrow tables and dicts do."""
    return isinstance(data, Mapping) or hasattr(type(data), "columns")


def as_matrix(data: Any) -> Any:
    """A user's design as a dense or sparse matrix of numbers."""
    data = as_frame(data) if is_table(data) else data
    if sparse.issparse(data):
        return sparse.csr_array(data)
    if isinstance(data, pd.DataFrame):
        if any(isinstance(dtype, pd.SparseDtype) for dtype in data.dtypes):
            check_limit(
                "dense values", data.size, MAX_DENSE_VALUES, "Pass a SciPy sparse matrix instead."
            )
        return np.array([numeric_column(data[c], str(c), data.index) for c in data.columns]).T
    try:
        matrix = np.asarray(data, dtype=float)
        if matrix.ndim in (1, 2):
            return matrix[:, None] if matrix.ndim == 1 else matrix
    except (TypeError, ValueError):
        pass
    raise InputError("The design must be a matrix of numbers, with a row for each count.")


def _missing(values: pd.Series) -> Array:
    return np.asarray(pd.isna(values.array))


def named(option: Any, table: Any, what: str) -> Any:
    """The column that an option names, or else the option's own values."""
    if isinstance(option, str) and not isinstance(table, pd.DataFrame):
        raise InputError(f"With a design matrix, give the {what} as an array.")
    return column(table, option) if isinstance(option, str) else option
