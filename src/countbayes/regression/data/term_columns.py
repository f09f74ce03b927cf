"""The columns that the terms with effects read from some rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_limit, listed, warn
from countbayes.numerics import Array
from countbayes.regression.data.design import expanded
from countbayes.tables.columns import refuse_rows
from countbayes.tables.dates import is_dated
from countbayes.tables.formulas import expressions
from countbayes.tables.formulas.encoding import Encoder, UnseenLevels
from countbayes.tables.formulas.formula import Varying
from countbayes.tables.neighbours import read_map

MAX_SLOPES = 10


class Slopes(NamedTuple):
    """The columns of one term, and the level of its `group` in each row."""

    predictor: str
    group: str
    is_correlated: bool
    names: list[str]
    codes: Array
    values: list[Array | None]
    """None for the intercept."""
    is_date: bool = False
    """Whether the one column of a curve or a series holds dates, as days."""
    pairs: Any = None
    """For a map that is being fitted, the levels that touch."""

    @property
    def column(self) -> Array:
        """The one column of a curve or a series."""
        (values,) = self.values
        assert values is not None
        return values

    def take(self, rows: Array) -> "Slopes":
        """For some of the rows."""
        values = [None if column is None else column[rows] for column in self.values]
        return self._replace(codes=self.codes[rows], values=values)


def learn_maps(encoders: list[Encoder], neighbours: Any, table: pd.DataFrame) -> None:
    """Give each `spatial()` its areas, from the `neighbours` and the complete rows' labels."""
    parts = [(e, part) for e in encoders for part in e.formula.varying if part.kind == "spatial"]
    columns = list(dict.fromkeys(part.argument for _, part in parts))
    if not columns:
        raise InputError("neighbours= belongs to a map. Add spatial(area) to the formula.")
    if len(columns) > 1:
        raise InputError(f"A model can have one map, and this has {listed(columns)}. Keep one.")
    if neighbours is None:
        raise InputError(f"spatial({columns[0]}) needs the pairs of areas that touch: neighbours=.")
    found = read_map(neighbours, table[columns])
    for encoder, part in parts:
        encoder.groups[part.group] = found.areas
        encoder.borders[part.group] = found.pairs


def term_columns(
    predictor: str, encoder: Encoder, table: pd.DataFrame, groups: dict[str, Array]
) -> Iterator[Slopes]:
    """Those of each term in the `encoder`'s formula. `groups` has the codes of its groupings."""
    for part in encoder.formula.varying:
        codes = groups[part.group] if part.columns else np.zeros(len(table), dtype=np.intp)
        if part.kind in ("group", "spatial"):
            names, values = _slopes(part, encoder, table)
            pairs = encoder.borders.get(part.group)
            yield Slopes(
                predictor, part.group, part.is_correlated, names, codes, values, pairs=pairs
            )
            continue
        _check_series(part, encoder, table, codes)
        column, is_date = _argument(part, encoder, table)
        yield Slopes(predictor, part.group, False, [part.argument], codes, [column], is_date)


def report_unmapped(encoder: Encoder, table: pd.DataFrame, groups: dict[str, Array]) -> None:
    """Warn of new rows whose area is on no map."""
    for part in (part for part in encoder.formula.varying if part.kind == "spatial"):
        is_new = groups[part.group] >= len(encoder.groups[part.group])
        if is_new.any():
            labels = table[part.argument][is_new]
            warn(
                f"{part.argument!r} has {listed(labels.unique().tolist(), 5)}, first in row "
                f"{labels.index[0]}, which the map lacks and which are predicted as islands. To "
                "borrow from their neighbours, fit with them in neighbours=."
            )


def _slopes(
    part: Varying, encoder: Encoder, table: pd.DataFrame
) -> tuple[list[str], list[Array | None]]:
    names, pieces = encoder.encode(table, part.terms)
    if not names:
        raise InputError(f"The slopes of {part.group!r} have no column. Use (1 | {part.group}).")
    check_limit(f"effects for each level of {part.group!r}", len(names), MAX_SLOPES, "Use fewer.")
    columns = {int(p.positions[0]): p.values for piece in pieces for p in expanded(piece)}
    values = [None if () in part.terms and j == 0 else columns[j] for j in range(len(names))]
    return names, [None if column is None else column.copy() for column in values]


def _argument(part: Varying, encoder: Encoder, table: pd.DataFrame) -> tuple[Array, bool]:
    """The numbers of a curve or a series, and whether they are dates."""
    ((factor,),) = part.terms
    given = expressions.evaluate(factor.code, table, encoder.transforms)
    _, pieces = encoder.encode(table, part.terms)
    if len(pieces) != 1 or pieces[0].codes is not None or pieces[0].values is None:
        raise InputError(
            f"{part.kind}({factor.name}) needs one column of numbers or dates, and {factor.name!r} "
            f"is not that. Convert it, or use (1 | {factor.name}) for labels."
        )
    return pieces[0].values.copy(), isinstance(given, pd.Series) and is_dated(given)


def _check_series(part: Varying, encoder: Encoder, table: pd.DataFrame, codes: Array) -> None:
    """`by` names labels. A level that has no curve is unseen, as for any factor."""
    for name in part.columns:
        labels = table[name]
        if labels.dtype.kind == "f":
            cure = "by= takes labels, not measurements: name a factor."
            refuse_rows((labels % 1 != 0).to_numpy(bool), labels, name, table.index, cure)
        if part.kind == "s" and name in encoder.groups:
            known = encoder.groups[name]
            cure = f"The model has no curve for it. Use one of {listed(known.tolist())}."
            UnseenLevels.refuse(codes >= len(known), labels, name, table.index, cure)
