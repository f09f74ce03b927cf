"""Turn a formula's terms into columns, keeping factors as codes.

Names, order and coding follow formulaic's model matrices. Those are not used because they expand
factors, drop rows and recode unseen levels without a word. As in R, a boolean is a factor; and a
spline that spans the intercept loses a column wherever a factor would lose a level.
"""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import TreatmentContrasts
from scipy import sparse

from countbayes.errors import InputError, check_limit, listed
from countbayes.numerics import Array
from countbayes.tables.columns import numeric_column, refuse_rows
from countbayes.tables.dates import as_days
from countbayes.tables.files.date_cells import refuse_dates_as_text
from countbayes.tables.formulas import expressions, splines
from countbayes.tables.formulas.formula import Factor, Formula, Terms
from countbayes.tables.grouping import label_text, learn_levels, match_levels

MAX_COLUMNS = 5_000
"""The coefficients' covariance is dense: 200 megabytes at this size."""
_FEWER_COLUMNS = "Write a factor with very many levels as a group effect: (1 | id)."


Labels = dict[str, expressions.Categorical | Literal["number", "boolean"]]
"""For each factor of a formula, its distinct labels or else its type."""


class Contrast(NamedTuple):
    """How a term codes one factor."""

    factor: str
    reduced: bool
    """Whether it has a column fewer than the factor has levels."""
    matrix: Any
    """Sparse, and shaped (level, column)."""


class Piece(NamedTuple):
    """The columns `positions` of a model matrix: values · coding[codes].

    A number has no codes; a pure factor has no values. `coding` is the Kronecker product of the
    `contrasts`, the first varying fastest.
    """

    positions: Array
    values: Array | None
    codes: Array | None = None
    coding: Any = None
    contrasts: tuple[Contrast, ...] = ()
    is_product: bool = False
    """Whether the values are numbers multiplied together."""


class UnseenLevels(InputError):
    """Some `rows` have a level that the model lacks. A caller may leave them out and go on."""

    rows: Array

    @classmethod
    def refuse(cls, rows: Array, values: Any, name: str, labels: pd.Index, cure: str) -> None:
        """As `refuse_rows` does."""
        try:
            refuse_rows(rows, values, name, labels, cure)
        except InputError as error:
            unseen = cls(str(error))
            unseen.rows = rows
            raise unseen from None


class _Coded(NamedTuple):
    codes: Array
    levels: list[Any]
    contrasts: Any


class _Numbers(NamedTuple):
    columns: dict[str, Array]
    reduced: dict[str, Array] | None = None
    """If the columns span the intercept, those that are left beside it."""


@dataclass(frozen=True)
class Encoder:
    """Learns levels from the first rows that it sees, and then keeps them."""

    formula: Formula
    levels: dict[str, list[Any]] = field(default_factory=dict)
    numeric: set[str] = field(default_factory=set)
    transforms: dict[str, Any] = field(default_factory=dict)
    groups: dict[str, pd.Index] = field(default_factory=dict)
    booleans: set[str] = field(default_factory=set)
    """Those of the `numeric` factors that are true or false."""
    borders: dict[str, Array] = field(default_factory=dict)
    """While fitting, the pairs of areas that touch, by the name of a map's `groups`."""

    @property
    def labelled(self) -> set[str]:
        """The columns whose values are used as labels."""
        factors = (factor for factor in self.formula.factors if factor.name in self.levels)
        names = {name for factor in factors for name in expressions.label_columns(factor.code)}
        return names.union(*self.formula.groups)

    def group_codes(self, frame: pd.DataFrame) -> dict[str, tuple[Array, pd.Index]]:
        """Each group's codes and levels; these are the rows' own until `groups` has been filled."""
        found = {}
        groupings = {":".join(columns): columns for columns in self.formula.groups}
        groupings |= {part.group: part.columns for part in self.formula.varying if part.columns}
        for name, columns in groupings.items():
            keys = frame[list(columns)]
            if name in self.groups:
                found[name] = match_levels(keys, self.groups[name]), self.groups[name]
            else:
                found[name] = learn_levels(keys)
        return found

    def numbers(self, factor: Factor, frame: pd.DataFrame) -> Array:
        """The values of a factor that must be numeric."""
        values = expressions.evaluate(factor.code, frame, self.transforms)
        if isinstance(values, expressions.Categorical):
            raise InputError(f"{factor.name!r} must be numbers, not a factor.")
        return numeric_column(values, factor.name, frame.index, len(frame))

    def offset(self, frame: pd.DataFrame) -> Array:
        """−inf, the log of no exposure, is allowed."""
        total = np.zeros(len(frame))
        for factor in self.formula.offsets:
            values = self.numbers(factor, frame)
            cure = "An exposure must be finite and not negative: correct it or remove the row."
            refuse_rows(~(values < np.inf), values, factor.name, frame.index, cure)
            total += values
        return total

    def encode(
        self, frame: pd.DataFrame, terms: Terms | None = None
    ) -> tuple[list[str], list[Piece]]:
        """The names and the columns of `terms`, by default the formula's own."""
        terms = self.formula.terms if terms is None else terms
        factors = dict.fromkeys(factor for term in terms for factor in term)
        found = {factor: self._evaluate(factor, frame) for factor in factors}
        names: list[str] = []
        pieces: list[Piece] = []
        spanned: set[frozenset[Factor]] = set()
        for term in terms:
            coded = [factor for factor in term if _spans_intercept(found[factor])]
            for scope in _full_rank_scopes(term, coded, spanned):
                parts = [(f.name, found[f], reduced) for f, reduced in scope.items()]
                pieces += _interaction(parts, names, len(frame))
        return names, pieces

    def distinct_labels(self, frame: pd.DataFrame) -> Labels:
        """What these rows show of each factor."""
        found: Labels = {}
        for factor in self.formula.factors:
            values = self._values(factor, frame)
            if isinstance(values, expressions.Categorical):
                distinct = pd.Series(values.values).dropna().drop_duplicates()
                check_levels(factor.name, len(distinct))
                found[factor.name] = values._replace(values=distinct.reset_index(drop=True))
            else:
                found[factor.name] = "boolean" if _is_boolean(values) else "number"
        return found

    def learn_labels(self, found: Labels) -> None:
        """Record each factor's levels, or that it is a number."""
        for factor in self.formula.factors:
            if isinstance(labels := found[factor.name], expressions.Categorical):
                present = pd.factorize(labels.values, sort=True)[1]
                self.levels[factor.name] = list(labels.levels or present.tolist())
            else:
                self._learn_number(factor.name, is_boolean=labels == "boolean")

    def _learn_number(self, name: str, *, is_boolean: bool) -> None:
        self.numeric.add(name)
        if is_boolean:
            self.booleans.add(name)

    def _values(self, factor: Factor, frame: pd.DataFrame) -> Any:
        values = expressions.evaluate(factor.code, frame, self.transforms)
        if isinstance(values, expressions.Categorical):
            return values
        if factor.name in self.levels:
            return expressions.Categorical(values)
        if isinstance(values, pd.Series) and (days := as_days(values)) is not None:
            return days
        labelled = factor.name not in self.numeric and _is_factor(values)
        if labelled and not isinstance(values.dtype, pd.CategoricalDtype):
            refuse_dates_as_text(values)
        return expressions.Categorical(values) if labelled else values

    def _evaluate(self, factor: Factor, frame: pd.DataFrame) -> _Coded | _Numbers:
        values = self._values(factor, frame)
        if isinstance(values, expressions.Categorical):
            return self._code(factor.name, values, frame.index)
        if factor.name not in self.numeric:
            self._learn_number(factor.name, is_boolean=_is_boolean(values))
        columns = _finite_columns(factor.name, values, frame)
        if factor.name in self.booleans:
            truth = columns[factor.name]
            both = {f"{factor.name}[False]": 1 - truth, f"{factor.name}[True]": truth}
            return _Numbers(both, columns)
        if isinstance(values, splines.Partition):
            return _Numbers(columns, dict(list(columns.items())[1:]))
        return _Numbers(columns)

    def _code(self, name: str, factor: expressions.Categorical, labels: pd.Index) -> _Coded:
        values = pd.Series(factor.values)
        codes, present = pd.factorize(values, sort=name not in self.levels)
        seen = list(present.tolist())
        refuse_rows(codes < 0, values, name, labels, "Fill it in or remove the row.")
        if name not in self.levels:
            check_levels(name, len(seen))
            self.levels[name] = list(factor.levels or seen)
        levels = self.levels[name]
        position = {key: i for i, level in enumerate(levels) for key in (label_text(level), level)}
        lookup = np.array(
            [position.get(v, position.get(label_text(v), -1)) for v in seen], dtype=np.intp
        )
        if not np.array_equal(lookup, np.arange(len(seen))):
            codes = lookup[codes]
            cure = f"The model has no such level. Use one of {listed(levels)}."
            UnseenLevels.refuse(codes < 0, values, name, labels, cure)
        return _Coded(codes, levels, factor.contrasts or TreatmentContrasts())


def _finite_columns(name: str, values: Any, frame: pd.DataFrame) -> dict[str, Array]:
    if isinstance(values, dict):
        columns = {f"{name}[{key}]": part for key, part in values.items()}
    elif np.ndim(values) == 2:
        first = int(hasattr(values, "__formulaic_metadata__"))
        columns = {f"{name}[{i}]": part for i, part in enumerate(np.asarray(values).T, first)}
    else:
        columns = {name: values}
    for label, part in columns.items():
        plain = isinstance(part, pd.Series) and part.dtype == np.float64
        part = part.to_numpy() if plain else numeric_column(part, label, frame.index, len(frame))
        if not np.isfinite(part.sum()):
            cure = "A covariate must be finite: change the value or the transformation."
            refuse_rows(~np.isfinite(part), part, label, frame.index, cure)
        columns[label] = part
    return columns


def _is_boolean(values: Any) -> bool:
    kind = getattr(getattr(values, "dtype", None), "kind", None)
    return kind == "b" or (kind == "O" and pd.api.types.infer_dtype(values) == "boolean")


def _spans_intercept(factor: _Coded | _Numbers) -> bool:
    return isinstance(factor, _Coded) or factor.reduced is not None


def check_levels(name: str, count: int) -> None:
    """Refuse a factor with more levels than a design may have columns."""
    check_limit(f"levels of {name!r}", count, MAX_COLUMNS, _FEWER_COLUMNS)


def _is_factor(values: Any) -> bool:
    """Text is a factor, unless it is numbers spoiled by a few dirty cells."""
    if not isinstance(values, pd.Series) or values.dtype.kind not in "OU":
        return False
    if isinstance(values.dtype, pd.CategoricalDtype):
        return True
    sample = values.iloc[:: max(1, len(values) // 200)].astype(object)
    if pd.to_numeric(sample, errors="coerce").notna().mean() <= 0.5:
        return True
    text = pd.to_numeric(values.astype(object), errors="coerce").isna().to_numpy()
    cure = f"The rest are numbers: correct the cell, or write C({values.name}) for a factor."
    refuse_rows(text, values, str(values.name), values.index, cure)
    return bool(pd.api.types.infer_dtype(values.astype(object)) == "string")


def _full_rank_scopes(
    term: tuple[Factor, ...], coded: list[Factor], spanned: set[frozenset[Factor]]
) -> list[dict[Factor, bool]]:
    """The products that `term` adds to earlier terms; True marks a factor that loses a level."""
    scopes: list[dict[Factor, bool]] = []
    options = [((factor,), ()) if factor in coded else ((factor,),) for factor in term]
    for subset in sorted((sum(choice, ()) for choice in itertools.product(*options)), key=len):
        if frozenset(subset) not in spanned:
            spanned.add(frozenset(subset))
            scopes = _absorb(scopes, {factor: factor in coded for factor in subset})
    return scopes


def _absorb(scopes: list[dict[Factor, bool]], new: dict[Factor, bool]) -> list[dict[Factor, bool]]:
    """A product, and the same times a reduced factor, merge into it times the whole factor."""
    for old in scopes:
        extra = list(new.items() - old.items())
        if len(new) == len(old) + 1 and len(extra) == 1 and extra[0][1]:
            return _absorb([s for s in scopes if s is not old], {**new, extra[0][0]: False})
    return [*scopes, new]


def _contrast(name: str, factor: _Coded, reduced: bool) -> tuple[list[str], Any]:
    if reduced and len(factor.levels) < 2:
        return [], None
    try:
        fields = factor.contrasts.get_coding_column_names(factor.levels, reduced_rank=reduced)
        coding = factor.contrasts.get_coding_matrix(factor.levels, reduced, sparse=True)
        pattern = factor.contrasts.get_factor_format(factor.levels, reduced_rank=reduced)
    except (ValueError, AttributeError) as error:
        raise InputError(f"Cannot use the contrasts in {name!r}: {error}") from None
    keys = (label_text(key) if isinstance(key, pd.Timestamp) else key for key in fields)
    return [pattern.format(name=name, field=key) for key in keys], sparse.csr_array(coding)


def _interaction(parts: list[tuple[str, Any, bool]], names: list[str], rows: int) -> list[Piece]:
    """The product of the parts, the first varying fastest. Appends its columns to `names`."""
    if not parts:
        names.append("Intercept")
        return [Piece(np.array([len(names) - 1]), np.broadcast_to(1.0, rows))]
    codes: Any = None
    coding: Any = None
    positions = np.array([len(names)])
    stride = 1
    labels: list[list[str]] = []
    contrasts: list[Contrast] = []
    numbers: list[list[tuple[int, Array]]] = []
    for name, part, reduced in parts:
        columns: Any
        if isinstance(part, _Coded):
            columns, matrix = _contrast(name, part, reduced)
        else:
            columns = part.reduced if reduced else part.columns
        if not columns:
            return []
        check_limit("columns", len(names) + stride * len(columns), MAX_COLUMNS, _FEWER_COLUMNS)
        if isinstance(part, _Coded):
            codes = part.codes if coding is None else part.codes * coding.shape[0] + codes
            coding = matrix if coding is None else sparse.kron(matrix, coding, format="csr")
            contrasts.append(Contrast(name, reduced, matrix))
            positions = (stride * np.arange(len(columns))[:, None] + positions).ravel()
        else:
            numbers.append([(stride * i, values) for i, values in enumerate(columns.values())])
        labels.append(list(columns))
        stride *= len(columns)
    names += [":".join(reversed(combined)) for combined in itertools.product(*reversed(labels))]
    if len(numbers) > 1:
        dense = rows * math.prod(map(len, numbers))
        check_limit("dense values", dense, 1e9, "Use fewer degrees of freedom in the product.")
    is_product = len(numbers) > 1 or any("*" in name for name, _, _ in parts)
    pieces = []
    for choice in itertools.product(*numbers):
        shift = sum(shift for shift, _ in choice)
        arrays = [values for _, values in choice]
        values: Any = math.prod(arrays[1:], start=arrays[0]) if arrays else None
        pieces.append(Piece(positions + shift, values, codes, coding, tuple(contrasts), is_product))
    return pieces
