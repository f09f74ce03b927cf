"""From a formula, a table and the columns that name its units, to a Poisson problem in units."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.adjusted.units import Units
from countbayes.errors import InputError, suggest
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import numerical
from countbayes.regression.data.observations import observe_table
from countbayes.regression.data.rows import Reader
from countbayes.regression.model.problem import Problem
from countbayes.tables import dask_input
from countbayes.tables.formulas import expressions
from countbayes.tables.formulas.formula import parse
from countbayes.tables.grouping import learn_levels
from countbayes.tables.partitions import by_partition


class Pooled(NamedTuple):
    """A problem, its rows as `units`, and the `reader` of new rows."""

    problem: Problem
    units: Shards[Units]
    reader: Reader


def unit_columns(by: Any) -> list[str]:
    """The option `by` as a list of names, which is empty if each row is a unit."""
    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not all(isinstance(name, str) for name in names):
        raise InputError("by must be a column's name or a list of names, as in by='site'.")
    return list(dict.fromkeys(names))


def read_units(
    formulas: dict[str, str], data: Any, exposure: Any, by: Sequence[str], neighbours: Any = None
) -> Pooled:
    """Each combination of the columns `by` is a unit; without any, each row is.

    `formulas` has the mean's, and may have the dispersion's.
    """
    key = ":".join(by) or None
    combinations = None
    if len(by) > 1:
        data, combinations = _with_key(formulas, data, exposure, by)
    problem = Problem.of(observe_table(data, formulas, exposure, None, key, neighbours=neighbours))
    if any(term.predictor != "mean" for term in problem.terms):
        raise InputError("dispersion= takes plain covariates here. Use cr(x, df=3) for a curve.")
    if problem.terms and problem.layout.has_only_groups:
        raise InputError("Name the units with by=, and leave (1 | group) out of the formula.")
    units = problem.parts.derive(Units.of, key)
    if combinations is None:
        return Pooled(problem, units, problem.reader)
    units = units.derive(_relabelled, combinations)
    labels = units.only().labels if units.is_local else combinations[:0]
    return Pooled(problem, units, knowing(problem.reader, labels))


@numerical
def unit_totals(formula: str, data: Any, exposure: Any, by: Sequence[str]) -> pd.DataFrame:
    """Each unit's total `count` and `exposure`, in this process and sorted by label."""
    parts = read_units({"mean": formula}, data, exposure, by).units.map(_totals)
    return pd.concat([part for part in parts if len(part)]).sort_index()


def _totals(units: Units) -> pd.DataFrame:
    return pd.DataFrame({"count": units.counts, "exposure": units.exposure()}, units.labels)


def knowing(reader: Reader, labels: pd.Index) -> Reader:
    """A reader that finds new rows' units among `labels`, by the columns that those are named."""
    encoder = reader.encoders["mean"]
    of_terms = (part.columns for part in encoder.formula.varying if part.columns)
    formula = replace(encoder.formula, groups=(*of_terms, tuple(labels.names)))
    groups = encoder.groups | {":".join(labels.names): labels}
    encoder = replace(encoder, formula=formula, groups=groups)
    return replace(reader, encoders=reader.encoders | {"mean": encoder})


def _with_key(
    formulas: dict[str, str], data: Any, exposure: Any, by: Sequence[str]
) -> tuple[Any, pd.Index]:
    """The columns in use, with one more that numbers the combinations of `by`; and those."""
    names = dask_input.table_names(data)
    options = [exposure] if isinstance(exposure, str) else []
    for name in (*by, *options):
        if name not in names:
            raise InputError(f"There is no column {name!r}. {suggest(name, names)}")
    parsed = parse(formulas["mean"], names, response=True, reserved=[*by, *options])
    assert parsed.response is not None
    used = {*expressions.variables(parsed.response.code), *parsed.covariates, *options}
    if "dispersion" in formulas:
        reserved = [*by, *options, *expressions.variables(parsed.response.code)]
        used.update(
            parse(formulas["dispersion"], names, response=False, reserved=reserved).covariates
        )
    data = dask_input.with_columns(data, [*used, *by])
    combinations = learn_levels(dask_input.distinct_rows(data, by))[1]
    kept = [name for name in names if name in used]
    return by_partition(partial(_keyed, kept, combinations), data), combinations


def _keyed(kept: list[str], combinations: pd.Index, frame: pd.DataFrame) -> pd.DataFrame:
    by = list(combinations.names)
    codes = combinations.get_indexer(pd.MultiIndex.from_frame(frame[by]))
    return frame[kept].assign(**{":".join(by): np.where(codes < 0, np.nan, codes)})


def _relabelled(units: Units, combinations: pd.Index) -> Units:
    return replace(units, labels=combinations[units.labels.to_numpy(np.intp)])
