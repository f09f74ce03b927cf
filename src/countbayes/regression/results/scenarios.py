"""What a comparison varies, and the rows over which it averages."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_limit, suggest, warn
from countbayes.numerics import Array
from countbayes.regression.data.rows import Reader
from countbayes.regression.results.source import starts_with_dates
from countbayes.tables.columns import exposure_column, weights_column
from countbayes.tables.dates import as_days
from countbayes.tables.formulas import expressions
from countbayes.tables.formulas.encoding import Encoder
from countbayes.tables.formulas.formula import TRENDS, Factor, Varying
from countbayes.tables.frames import as_frame, column
from countbayes.tables.grouping import label_text

if TYPE_CHECKING:
    from countbayes.regression.results.fit import RegressionFit

FEW_VALUES = 10
"""A number with at most this many distinct values is compared at each of them."""
MAX_COMBINATIONS = 1_000_000


class Population(NamedTuple):
    """Rows of covariates, with a weight and an exposure for each."""

    frame: pd.DataFrame
    weights: Array
    exposure: Array

    def take(self, rows: Array) -> "Population":
        """For some of the rows."""
        return Population(self.frame.iloc[rows], self.weights[rows], self.exposure[rows])

    def collapsed(self) -> "Population":
        """With equal rows as one, which carries their weight."""
        keys = [pd.factorize(values)[0] for _, values in self.frame.items()]
        codes = pd.factorize(self.exposure)[0]
        for key in keys:
            if codes.max() + 1 == len(codes):
                break
            codes = pd.factorize(codes * (key.max() + 1) + key)[0]
        firsts = np.unique(codes, return_index=True)[1]
        return self.take(firsts)._replace(weights=np.bincount(codes, self.weights))


class Levels(NamedTuple):
    """The values at which one column is compared."""

    labels: pd.Index
    """As users see them: the values themselves, or the names of bands."""
    values: pd.Index
    codes: Array
    """For each row that they were learned from, its level or else the nearest."""

    @classmethod
    def given(cls, name: str, values: Any) -> "Levels":
        """From one value or several."""
        index = pd.Index(list(values) if pd.api.types.is_list_like(values) else [values], name=name)
        if index.empty or index.hasnans or not index.is_unique:
            raise InputError(f"Give {name!r} one value or several different ones, none missing.")
        return cls(index, index, np.arange(len(index)))

    def place(self, label: Any) -> int:
        """The position of a label, which may be written as a file would write it."""
        texts = [label_text(known) for known in self.labels.tolist()]
        if label_text(label) not in texts:
            name = self.labels.name
            raise InputError(f"{name!r} has no level {label!r}. {suggest(label, texts)}")
        return texts.index(label_text(label))


def check_covariate(fit: "RegressionFit", name: Any) -> str:
    """Refuses a name that the formulas do not read."""
    reader = fit._model.reader
    if reader.matrix_columns:
        raise InputError(
            "A fit to a design matrix has no covariates to vary. Fit with cb.regress, or work "
            "from fit.expected_draws(design)."
        )
    if not isinstance(name, str) or name not in reader.covariates:
        raise InputError(
            f"The formula has no covariate {name!r}. {suggest(name, reader.covariates)}"
        )
    return name


def grouping_columns(reader: Reader) -> list[str]:
    """Those that only name groups, and so matter only to a row's own effects."""
    return list(reader._with_own_groups(pd.DataFrame()).columns)


def parts_of(reader: Reader, *kinds: str) -> list[Varying]:
    """The formulas' terms with effects that are of these `kinds`."""
    parts = (part for encoder in reader.encoders.values() for part in encoder.formula.varying)
    return [part for part in parts if part.kind in kinds]


def columns_of(part: Varying) -> set[str]:
    """Those that choose a row's effect. A group's slopes only multiply it."""
    arguments = () if part.kind == "group" else part.terms[0]
    return {*part.columns, *(name for f in arguments for name in expressions.variables(f.code))}


def effect_columns(reader: Reader) -> set[str]:
    """Those that choose effects which `groups` can average over."""
    parts = (part for encoder in reader.encoders.values() for part in encoder.formula.varying)
    return set().union(*(columns_of(part) for part in parts if part.kind not in TRENDS))


def fitted_population(fit: "RegressionFit", names: list[str], way_out: str) -> Population:
    """The columns `names` of the fitted rows. `way_out` is for a fit that lacks them."""
    frame = fit._model.source.columns([*fit._model.reader.covariates, *names], way_out)
    rows = fit._problem.observed.rows
    frame = frame[rows.complete]
    weights = np.ones(len(frame)) if rows.repeats is None else rows.repeats[rows.complete]
    exposure = np.exp(rows.offsets["mean"] - fit._model.reader.encoders["mean"].offset(frame))
    return Population(frame[names], weights, exposure)


def given_population(reader: Reader, table: Any, names: list[str], is_exposed: bool) -> Population:
    """The complete rows of a user's table. Their exposure is read only if `is_exposed`."""
    named = [name for name in (reader.exposure, reader.weights) if isinstance(name, str)]
    whole = as_frame(table, [*names, *named])
    frame = whole[[column(whole, name).name for name in names]]
    weights = np.ones(len(frame))
    exposure = np.ones(len(frame))
    if reader.weights in whole.columns:
        weights = weights_column(whole[reader.weights], len(frame), frame.index, missing=True)
    if is_exposed and reader.exposure:
        if reader.exposure is True:
            raise InputError("A total over other rows needs their exposure: fit with its name.")
        given = column(whole, str(reader.exposure))
        exposure = exposure_column(given, len(frame), frame.index, missing=True)
    has_gap = frame.isna().any(axis=1).to_numpy() | np.isnan(weights + exposure)
    kept = np.flatnonzero(~has_gap & (weights > 0))
    if not len(kept):
        raise InputError("There are no complete rows to average over.")
    warn_of_gaps(has_gap, frame.index)
    return Population(frame, weights, exposure).take(kept)


def warn_of_gaps(has_gap: Array, labels: pd.Index) -> None:
    """Says how many rows are left out."""
    if count := int(has_gap.sum()):
        warn(
            f"{count:,} row{'s' * (count > 1)} left out for a missing or unknown value; the first "
            f"is row {labels[np.argmax(has_gap)]}."
        )


def factors_of(reader: Reader, name: str) -> list[tuple[Encoder, Factor]]:
    """The formulas' factors that read a column."""
    pairs = ((encoder, f) for encoder in reader.encoders.values() for f in encoder.formula.factors)
    return [pair for pair in pairs if name in expressions.variables(pair[1].code)]


def stated_levels(reader: Reader, name: str) -> list[Any] | None:
    """The levels, in the model's order, of a column that is itself a factor or a grouping."""
    for encoder, factor in factors_of(reader, name):
        if factor.name in encoder.levels and expressions.bare_column(factor.code) == name:
            return encoder.levels[factor.name]
    for levels in reader.levels.values():
        if name in levels.names:
            return list(levels.get_level_values(name).unique().tolist())
    return None


def is_banded(reader: Reader, name: str) -> bool:
    """Whether the model knows the column only through `cut`."""
    factors = [factor for _, factor in factors_of(reader, name)]
    return bool(factors) and all(expressions.banded_column(f.code) == name for f in factors)


def is_number(reader: Reader, values: pd.Series) -> bool:
    """Whether a column is used as a number or a date, and not as labels or bands."""
    name = str(values.name)
    if name in reader.labelled or is_banded(reader, name):
        return False
    return values.dtype.kind in "iuf" or starts_with_dates(values)


def levels_of(
    reader: Reader, values: pd.Series, weights: Array, most: float = math.inf, points: int = 0
) -> Levels:
    """A column's levels, bands or values; or, if a number has more than `most`, its quantiles.

    Those are `points` in number, and run from the least value to the greatest.
    """
    name = str(values.name)
    codes, found = pd.factorize(values, sort=True)
    distinct = pd.Index(found.tolist() if values.dtype == "category" else found, name=name)
    if is_banded(reader, name):
        return _bands(reader, distinct, codes)
    if (stated := stated_levels(reader, name)) is not None:
        ranks = {label_text(level): rank for rank, level in enumerate(stated)}
        places = [ranks.get(label_text(value), len(ranks)) for value in distinct.tolist()]
        order = np.argsort(places, kind="stable")
        return Levels(distinct[order], distinct[order], np.argsort(order)[codes])
    if len(distinct) <= most or not is_number(reader, values):
        return Levels(distinct, distinct, codes)
    probabilities = np.linspace(0, 1, points)
    chosen = np.unique(np.quantile(codes, probabilities, weights=weights, method="inverted_cdf"))
    days = as_days(distinct.to_series())
    numbers = distinct.to_numpy(float) if days is None else days
    midpoints = (numbers[chosen][1:] + numbers[chosen][:-1]) / 2
    return Levels(distinct[chosen], distinct[chosen], np.searchsorted(midpoints, numbers)[codes])


def _bands(reader: Reader, distinct: pd.Index, codes: Array) -> Levels:
    """Each band stands for its least value. Several cuts of one column give their overlaps."""
    frame = distinct.to_frame(index=False)
    cuts = {}
    for encoder, factor in factors_of(reader, distinct.name):
        bands = expressions.evaluate(factor.code, frame, encoder.transforms)
        cuts[factor.code] = bands.values if isinstance(bands, expressions.Categorical) else bands
    band_codes, overlaps = pd.MultiIndex.from_frame(pd.DataFrame(cuts)).factorize()
    labels = pd.Index([", ".join(dict.fromkeys(names)) for names in overlaps], name=distinct.name)
    return Levels(labels, distinct[np.unique(band_codes, return_index=True)[1]], band_codes[codes])


def combinations(sizes: list[int], way_out: str) -> Array:
    """Every choice of one level of each column, shaped (column, choice); the last runs fastest."""
    count = math.prod(sizes)
    check_limit("combinations of levels", count, MAX_COMBINATIONS, way_out)
    return np.indices(sizes).reshape(len(sizes), count)


def crossed(columns: dict[str, Levels], way_out: str) -> pd.DataFrame:
    """A row of values for every combination of the columns' levels."""
    choices = combinations([len(levels.values) for levels in columns.values()], way_out)
    pairs = zip(columns.items(), choices, strict=True)
    values = {name: levels.values[codes] for (name, levels), codes in pairs}
    return pd.DataFrame(values, index=pd.RangeIndex(choices.shape[1]))


def rated_columns(reader: Reader) -> list[str]:
    """Those that matter to a typical group: not through its effects or an offset alone."""
    formulas = (encoder.formula for encoder in reader.encoders.values())
    factors = [factor for formula in formulas for term in formula.terms for factor in term]
    used = {name for factor in factors for name in expressions.variables(factor.code)}
    used = used.union(*map(columns_of, parts_of(reader, *TRENDS)))
    return [name for name in reader.covariates if name in used]
