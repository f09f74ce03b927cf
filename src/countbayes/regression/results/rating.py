"""The rating table: a base rate, and a relativity for every level. A method of the fit."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_limit
from countbayes.numerics import Array
from countbayes.numerics.threads import numerical, slices
from countbayes.regression.data.rows import Reader
from countbayes.regression.model.problem import layers_of
from countbayes.regression.results import scenarios
from countbayes.regression.results.held_out import read_counted
from countbayes.regression.results.predicting import row_means
from countbayes.regression.results.scenarios import Levels, Population
from countbayes.regression.results.uncertainty import COLUMNS, Uncertainty, centred
from countbayes.tables.files import writing
from countbayes.tables.files.paths import expanded
from countbayes.tables.formulas import expressions
from countbayes.tables.formulas.formula import TRENDS
from countbayes.tables.frames import as_frame
from countbayes.tables.grouping import label_text

if TYPE_CHECKING:
    from countbayes.regression.results.fit import RegressionFit

BASE_RATE = "base rate"
MAX_TABLE_ROWS = 20_000
# A number gets a row for each value, as ages do, up to this many; beyond, one for each decile.
_MOST_VALUES = 100
_DECILES = 11
# Levels × draws that are in memory at once.
_HELD_VALUES = 4_000_000
_FEWER_LEVELS = (
    "These columns' effects do not multiply, so each combination needs a row. Band the numbers "
    "with cut(), or use fit.contrasts() for one column at a time."
)
_PASS_ROWS = "Pass the rows to list as data."


@numerical
def rating_table(
    fit: "RegressionFit",
    data: Any = None,
    *,
    base: Mapping[str, Any] | str | None = None,
    level: float = 0.95,
    path: str | PathLike[str] | None = None,
) -> pd.DataFrame:
    """The tariff: a row's rate is the base rate times the relativity of each of its levels.

    Parameters
    ----------
    data : table, optional
        The rows whose levels are listed, with their exposure and events. By default the fit's.
    base : dict or "largest", optional
        The base level of some columns, or "largest" for the level with the most exposure in
        each. By default a factor's is its reference level, and a number's its median.
    level : float
        The probability inside the intervals.
    path : path, optional
        Where to write the table as well: a workbook (.xlsx), or .csv, .tsv, .json or .parquet.

    Returns
    -------
    DataFrame
        `factor`, `level`, `exposure`, `events`, `relativity`, `lower`, `upper`, and whether the
        level is the `base`. The first row holds the base rate. Columns whose effects do not
        multiply share one factor, with a row for each combination.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> formula = "claims ~ age + region"
    >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
    >>> fit.rating_table().query("factor == 'region'")[["level", "relativity"]].round(2)
        level  relativity
    63  north        1.00
    64  south        1.30
    65   west        0.78
    """
    reader = fit._model.reader
    if reader.matrix_columns:
        raise InputError("A fit to a design matrix has no levels. Use fit.rate_ratios().")
    if path is not None:
        writing.writer_for(expanded(path))
    population, events = _experience(fit, data)
    exposure = population.weights * population.exposure
    rated = scenarios.rated_columns(reader)
    levels, bases = _levels_and_bases(fit, population.frame[rated], exposure, base)
    # The other columns need some value, though their effects and offsets are then left out.
    profile = population.frame.iloc[:1].reset_index(drop=True)
    profile = profile.assign(**{name: levels[name].values[[bases[name]]] for name in rated})
    blocks = [{name: levels[name] for name in names} for names in _blocks(fit, rated)]
    for block in blocks:
        size = math.prod(len(part.labels) for part in block.values())
        check_limit(f"rows for {' × '.join(block)}", size, MAX_TABLE_ROWS, _FEWER_LEVELS)
    uncertainty = Uncertainty.of(fit, "typical", level)
    base_rate = uncertainty.summary(_rates(fit, uncertainty, profile))
    totals = np.array([[exposure.sum(), events.sum()]])
    tables = [_rows(BASE_RATE, [""], totals, base_rate, True)]
    for block in blocks:
        relativities = _relativities(fit, uncertainty, profile, block)
        sizes = [len(part.labels) for part in block.values()]
        codes = np.ravel_multi_index([part.codes for part in block.values()], sizes)
        base_code = np.ravel_multi_index([bases[name] for name in block], sizes)
        is_base = np.arange(len(relativities)) == base_code
        relativities[is_base] = 1
        labels = _joined(pd.MultiIndex.from_product([part.labels for part in block.values()]))
        totals = _totals(codes, len(labels), exposure, events)
        tables.append(_rows(" × ".join(block), labels, totals, relativities, is_base))
    tables += _group_rows(fit, population.frame, exposure, events, level)
    table = pd.concat(tables, ignore_index=True)
    if path is not None:
        writing.write_table(table, expanded(path))
    return table


def _experience(fit: "RegressionFit", data: Any) -> tuple[Population, Array]:
    """The rows, whose exposure includes any offset, and each one's weighted count."""
    names = fit._model.reader.covariates
    if data is None:
        frame, weights, _ = scenarios.fitted_population(fit, names, _PASS_ROWS)
        observed = fit._problem.observed
        exposure = np.exp(observed.rows.offsets["mean"])
        return Population(frame, weights, exposure), weights * observed.counts
    found = read_counted(fit, data)
    frame = as_frame(data, names)[names].iloc[found.used]
    return Population(frame, found.weights, found.exposure), found.weights * found.counts


def _levels_and_bases(
    fit: "RegressionFit", frame: pd.DataFrame, exposure: Array, base: Any
) -> tuple[dict[str, Levels], dict[str, int]]:
    """Each column's levels, and the position of its base among them."""
    reader = fit._model.reader
    is_largest = isinstance(base, str) and base == "largest"
    if not (base is None or is_largest or isinstance(base, Mapping)):
        raise InputError("base takes 'largest', or a dict such as {'region': 'south'}.")
    stated = base if isinstance(base, Mapping) else {}
    for name in stated:
        if scenarios.check_covariate(fit, name) not in frame:
            raise InputError(f"{name!r} has no base level: it gives groups or an offset.")
    levels = {}
    bases = {}
    for name, values in frame.items():
        found = levels[name] = scenarios.levels_of(reader, values, exposure, _MOST_VALUES, _DECILES)
        sizes = np.bincount(found.codes, exposure)
        is_number = scenarios.is_number(reader, values)
        if name in stated:
            bases[name] = found.place(stated[name])
        elif is_largest and not (is_number and values.nunique() > len(sizes)):
            bases[name] = int(sizes.argmax())
        elif is_number and len(sizes) > 2:
            bases[name] = int(np.searchsorted(sizes.cumsum(), sizes.sum() / 2))
        else:
            texts = [label_text(label) for label in found.labels.tolist()]
            reference = _reference_level(reader, name)
            bases[name] = texts.index(reference) if reference in texts else 0
    return levels, bases


def _reference_level(reader: Reader, name: str) -> str | None:
    """The level of a column that its treatment contrasts leave out, if it is a factor."""
    for encoder, factor in scenarios.factors_of(reader, name):
        if factor.name in encoder.levels:
            return expressions.reference_level(factor.code, encoder.levels[factor.name])
    return None


def _blocks(fit: "RegressionFit", rated: list[str]) -> list[list[str]]:
    """The columns, with those together whose effects on the mean count do not multiply."""
    # Truncation adds more to a small mean than to a large one, whichever column made it small.
    joined = [set(rated)] if fit._model.family.floor else []
    for kind, encoder in fit._model.reader.encoders.items():
        formula = encoder.formula
        terms = [{name for f in t for name in expressions.variables(f.code)} for t in formula.terms]
        joined += [set().union(*terms)] if kind == "zeros" else terms
    joined += map(scenarios.columns_of, scenarios.parts_of(fit._model.reader, *TRENDS))
    blocks = [[name] for name in rated]
    for names in joined:
        touched = [block for block in blocks if names.intersection(block)]
        for block in touched[1:]:
            touched[0] += block
            blocks.remove(block)
    return blocks


def _relativities(
    fit: "RegressionFit", uncertainty: Uncertainty, profile: pd.DataFrame, block: dict[str, Levels]
) -> Array:
    """The summary of each combination's rate over that of the base `profile`."""
    settings = scenarios.crossed(block, _FEWER_LEVELS)
    others = profile.drop(columns=list(block)).iloc[np.zeros(len(settings), dtype=int)]
    frame = others.reset_index(drop=True).join(settings)
    base_rate = _rates(fit, uncertainty, profile)
    parts = slices(len(frame), _HELD_VALUES // base_rate.size)
    ratios = (_rates(fit, uncertainty, frame[part]) / base_rate for part in parts)
    return np.vstack([uncertainty.summary(part) for part in ratios])


def _rates(fit: "RegressionFit", uncertainty: Uncertainty, frame: pd.DataFrame) -> Array:
    """Each row's mean count at exposure 1 and without its offset, shaped (row, 1 + draw)."""
    reader = fit._model.reader
    rows = reader.read(frame, 1, needs_groups=False).at_exposure(1, reader.exposed_hurdle)
    predictions = fit._predictions_of(rows, groups=uncertainty.groups)
    predictions = replace(predictions, marks_undetermined=True)
    raws = map(predictions.raw, (uncertainty.centre, uncertainty.draws))
    return centred(np.hstack([row_means(predictions, raw) for raw in raws]), predictions)


def _group_rows(
    fit: "RegressionFit", frame: pd.DataFrame, exposure: Array, events: Array, level: float
) -> Iterator[pd.DataFrame]:
    """The effect on the rate of each group, area or time, against one whose effect is 0."""
    layout = fit._estimate.layout
    layers = layers_of(layout, fit._model.reader.read(frame, 1)) if layout.terms else ()
    for term, numbers in zip(layout.terms, layout.term_layers, strict=True):
        if term.predictor != "mean" or term.is_trend:
            continue
        totals = _totals(layers[numbers[0]].codes, term.size, exposure, events)
        for name in term.effect_names:
            effects = fit.group_effects(name, level=level)
            column, _, group = name.rpartition("|")
            factor = f"{group}, for each unit of {column}" if column else name
            relativities = np.exp(effects[COLUMNS].to_numpy())
            yield _rows(factor, _joined(effects.index), totals, relativities, False)


def _totals(codes: Array, count: int, exposure: Array, events: Array) -> Array:
    """The exposure and the events of the first `count` codes, shaped (code, 2)."""
    return np.column_stack([np.bincount(codes, x, count)[:count] for x in (exposure, events)])


def _joined(labels: pd.Index) -> list[str]:
    keys = (key if isinstance(key, tuple) else (key,) for key in labels.tolist())
    return [" × ".join(map(label_text, key)) for key in keys]


def _rows(
    factor: str, labels: list[str], totals: Array, summary: Array, is_base: Any
) -> pd.DataFrame:
    exposure, events = totals.T
    relativity, _, lower, upper = summary.T
    columns = {"factor": factor, "level": labels, "exposure": exposure, "events": events}
    columns |= {"relativity": relativity, "lower": lower, "upper": upper, "base": is_base}
    return pd.DataFrame(columns)
