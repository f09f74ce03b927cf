"""Standardised means, and the contrasts between them. These are methods of the fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_choice, check_limit, warn
from countbayes.inference.chains import MAX_STORED_VALUES
from countbayes.numerics import Array
from countbayes.numerics.threads import map_rows, numerical, slices
from countbayes.regression.results import averaging, scenarios
from countbayes.regression.results.latent import GROUPS
from countbayes.regression.results.scenarios import FEW_VALUES, Levels, Population
from countbayes.regression.results.uncertainty import COLUMNS, Uncertainty, centred
from countbayes.tables.dates import as_days

if TYPE_CHECKING:
    from countbayes.regression.results.fit import RegressionFit

SCALES = ("ratio", "difference")
MAX_CONTRASTS = 100_000
MAX_PREDICTED_ROWS = 200_000_000
# The least value, the quartiles and the greatest.
_FIVE_NUMBERS = 5
# Scenarios are stacked into tables of about this many rows, since each table has a fixed cost.
_STACKED_ROWS = 100_000
_FIX_SOME = "Give some columns fewer values with at=."
_PASS_ROWS = "Pass the rows to average over as over=."


class _Means(NamedTuple):
    """The compared column runs fastest, within the combinations of the `strata`."""

    values: Array
    """Shaped (mean, 1 + draw)."""
    levels: Levels
    strata: pd.DataFrame
    uncertainty: Uncertainty


@numerical
def means(
    fit: "RegressionFit",
    column: str,
    by: str | list[str] | None = None,
    at: Mapping[str, Any] | None = None,
    over: Any = "rows",
    *,
    total: bool = False,
    groups: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The mean count at exposure 1, if every row had each value of `column` in turn.

    Parameters
    ----------
    column : str
        A covariate. Its values are its levels, its bands, or the numbers that it takes; if those
        are more than ten, the least, the quartiles and the greatest.
    by : str or list of str, optional
        Columns that split the rows. Each part is averaged on its own.
    at : dict, optional
        One value or several for `column`, or for any other covariate, given to every row.
    over : "rows", "levels" or a table
        What to average over: the fitted rows; every combination of the factors' levels, equally
        and on the log scale, with numbers at their means; or the rows of a table.
    total : bool
        Add the rows up at their own exposures, in place of averaging them at exposure 1.
    groups : {"average", "own", "typical"}, optional
        As in `expected`. By default "average"; but "own" for a `total`, or if a column that is
        named gives groups, areas or the times of `ar1`.
    level : float
        The probability inside the intervals.

    Returns
    -------
    DataFrame
        `estimate`, `sd`, `lower` and `upper`, indexed by any `by` and then by `column`.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> formula = "claims ~ age + region"
    >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
    >>> fit.means("region").round(2)
            estimate    sd  lower  upper
    region
    north       0.32  0.02   0.29   0.35
    south       0.42  0.02   0.38   0.45
    west        0.25  0.01   0.22   0.28
    """
    found = _standardise(fit, column, by, at, over, total, groups, level)
    labels = found.levels.labels
    index = labels[np.tile(np.arange(len(labels)), len(found.strata))]
    if len(found.strata.columns):
        strata = found.strata.iloc[np.arange(len(index)) // len(labels)]
        index = pd.MultiIndex.from_frame(strata.assign(**{column: index}))
    return pd.DataFrame(found.uncertainty.summary(found.values), index, COLUMNS)


@numerical
def contrasts(
    fit: "RegressionFit",
    column: str,
    against: Any = None,
    scale: str = "ratio",
    *,
    by: str | list[str] | None = None,
    at: Mapping[str, Any] | None = None,
    over: Any = "rows",
    total: bool = False,
    groups: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Compare the `means` of a column's values with each other.

    Parameters
    ----------
    column, by, at, over, total, groups, level
        As in `means`.
    against : optional
        The value with which each other one is compared. By default each is compared with every
        earlier one.
    scale : {"ratio", "difference"}
        A difference is the count that is attributable to `level`: for one row at exposure 1 or,
        with `total`, in all the rows.

    Returns
    -------
    DataFrame
        A row for each pair: any `by`, then `level`, `against`, `estimate`, `sd`, `lower`,
        `upper`, and the `probability` that the mean of `level` is the higher.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> formula = "claims ~ age + region"
    >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
    >>> fit.contrasts("region", against="north")[["level", "estimate"]].round(2)
       level  estimate
    0  south      1.30
    1   west      0.78
    """
    is_ratio = check_choice("scale", scale, SCALES) == "ratio"
    found = _standardise(fit, column, by, at, over, total, groups, level)
    labels = found.levels.labels
    uncertainty = found.uncertainty
    firsts, seconds = _pairs(found.levels, against, len(found.strata))
    strata = np.repeat(np.arange(len(found.strata)), len(firsts))
    firsts, seconds = np.tile([firsts, seconds], len(found.strata))

    def block(part: slice) -> Array:
        first = found.values[strata[part] * len(labels) + firsts[part]]
        second = found.values[strata[part] * len(labels) + seconds[part]]
        ratio = first / second
        difference = first - second
        table = uncertainty.summary(ratio if is_ratio else difference, is_positive=is_ratio)
        table = np.column_stack([table, uncertainty.probability_above_zero(np.log(ratio))])
        # The MLE of a level without events is 0, and says nothing of its own uncertainty.
        table[~np.isfinite(np.log(ratio[:, 0])), 1:] = np.nan
        return table

    numbers = map_rows(block, len(strata), found.values.shape[1])
    table = pd.DataFrame(numbers, columns=[*COLUMNS, "probability"])
    table.insert(0, "level", labels[firsts])
    table.insert(1, "against", labels[seconds])
    keys = found.strata.iloc[strata].reset_index(drop=True)
    return pd.concat([keys.rename(columns={name: f"by_{name}" for name in table}), table], axis=1)


def _pairs(levels: Levels, against: Any, strata: int) -> tuple[Array, Array]:
    """The positions of each contrast's level, and of what it is set against."""
    count = len(levels.labels)
    if count < 2:
        raise InputError(
            f"A contrast needs two values of {levels.labels.name!r}. Give them in at=."
        )
    if against is not None:
        base = levels.place(against)
        return np.delete(np.arange(count), base), np.full(count - 1, base)
    way_out = "Compare each level with one, by against=."
    check_limit("contrasts", strata * count * (count - 1) // 2, MAX_CONTRASTS, way_out)
    earlier, later = np.triu_indices(count, 1)
    return later, earlier


def _standardise(
    fit: "RegressionFit",
    column: str,
    by: Any,
    at: Any,
    over: Any,
    total: bool,
    groups: str | None,
    level: float,
) -> _Means:
    reader = fit._model.reader
    scenarios.check_covariate(fit, column)
    by = _names(by, column)
    fixed = _fixed_values(fit, at)
    is_grid = isinstance(over, str) and check_choice("over", over, ("rows", "levels")) == "levels"
    if is_grid and total:
        raise InputError("A total adds up rows, so it cannot be taken with over='levels'.")
    groupings = scenarios.grouping_columns(reader)
    if groups is None:
        is_named = bool({column, *by, *fixed} & scenarios.effect_columns(reader))
        groups = "own" if is_named or total else "average"
    uncertainty = Uncertainty.of(fit, check_choice("groups", groups, GROUPS), level)
    ignored = [] if groups == "own" else groupings
    free = [name for name in reader.covariates if name not in (column, *fixed, *ignored)]
    splits = [name for name in by if name not in fixed]
    names = list(dict.fromkeys([*free, *splits]))
    if isinstance(over, str):
        population = scenarios.fitted_population(fit, names, _PASS_ROWS)
    else:
        population = scenarios.given_population(reader, over, names, total)
    if not total:
        population = population._replace(exposure=np.ones(len(population.weights)))
    if is_grid:
        population = _grid(fit, population, splits)
    varied = {name: levels for name, levels in fixed.items() if name != column}
    varied[column] = fixed[column] if column in fixed else _default_levels(fit, column)
    population, parts, strata = _split(fit, population.collapsed(), splits)
    if not total:
        weights = population.weights / np.bincount(parts, population.weights)[parts]
        population = population._replace(weights=weights)
    values = _evaluate(fit, uncertainty, population, parts, varied, is_grid)
    for name, levels in varied.items():
        if name != column and (name in by or len(levels.labels) > 1):
            strata = strata.merge(levels.labels.to_frame(index=False), how="cross")
    return _Means(values, varied[column], strata, uncertainty)


def _names(by: Any, column: str) -> list[str]:
    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not all(isinstance(name, str) for name in names):
        raise InputError("by takes the name of a column, or a list of names.")
    if column in names:
        raise InputError(f"{column!r} is the column that is compared, so it cannot be in by too.")
    return list(dict.fromkeys(names))


def _fixed_values(fit: "RegressionFit", at: Any) -> dict[str, Levels]:
    if at is not None and not isinstance(at, Mapping):
        raise InputError("at takes a dict from columns to values, such as {'age': [30, 60]}.")
    reader = fit._model.reader
    fixed = {}
    for name, values in (at or {}).items():
        levels = fixed[name] = Levels.given(scenarios.check_covariate(fit, name), values)
        is_text = all(isinstance(value, str) for value in levels.values)
        are_names = is_text and as_days(levels.values.to_series()) is None
        is_grouping = any(name in groups.names for groups in reader.levels.values())
        # A group may be new, but a factor's level or a band must be one of the model's.
        is_factor = not is_grouping and scenarios.stated_levels(reader, name) is not None
        if is_factor or (are_names and scenarios.is_banded(reader, name)):
            known = _default_levels(fit, name)
            fixed[name] = levels._replace(values=known.values[[*map(known.place, levels.labels)]])
    return fixed


def _default_levels(fit: "RegressionFit", name: str) -> Levels:
    """From the fitted rows or, in a model that lacks them, from what it has kept of the column."""
    reader = fit._model.reader
    if fit._model.source.has_table:
        frame, weights, _ = scenarios.fitted_population(fit, [name], _PASS_ROWS)
        return scenarios.levels_of(reader, frame[name], weights, FEW_VALUES, _FIVE_NUMBERS)
    kept = pd.Series(scenarios.stated_levels(reader, name) or fit._profiles[name][1], name=name)
    if len(kept) > FEW_VALUES and scenarios.is_number(reader, kept):
        raise InputError(f"The fit does not hold its rows, so give the values of {name!r} in at=.")
    return scenarios.levels_of(reader, kept, np.ones(len(kept)))


def _grid(fit: "RegressionFit", population: Population, splits: list[str]) -> Population:
    """Every combination of the factors' levels. A number with two values counts as a factor."""
    reader = fit._model.reader
    weights = population.weights
    times = {part.argument for part in scenarios.parts_of(reader, "ar1", "rw")}
    columns = {}
    for name, values in population.frame.items():
        scenarios.check_covariate(fit, name)
        if name in splits or not scenarios.is_number(reader, values) or values.nunique() <= 2:
            columns[name] = scenarios.levels_of(reader, values, weights)
        elif name in times:  # a series has no level between its times
            ordered = values.sort_values()
            columns[name] = Levels.given(name, ordered.iloc[len(ordered) // 2])
        elif (days := as_days(values)) is not None:
            middle = pd.to_datetime(np.average(days, weights=weights), unit="D")
            columns[name] = Levels.given(name, middle)
        else:
            columns[name] = Levels.given(name, np.average(values.to_numpy(float), weights=weights))
    frame = scenarios.crossed(columns, _FIX_SOME)
    return Population(frame, np.ones(len(frame)), np.ones(len(frame)))


def _split(
    fit: "RegressionFit", population: Population, splits: list[str]
) -> tuple[Population, Array, pd.DataFrame]:
    """The rows part by part, and shuffled within each; each row's part; and the parts' labels."""
    reader = fit._model.reader
    parts = np.zeros(len(population.weights), dtype=int)
    found = {}
    for name in splits:
        values = population.frame[name]
        if values.isna().any():
            row = values.index[values.isna().argmax()]
            raise InputError(f"Column {name!r} has a missing value in row {row}. Fill it in.")
        levels = found[name] = scenarios.levels_of(reader, values, population.weights)
        parts = np.unique(parts * len(levels.labels) + levels.codes, return_inverse=True)[1]
    firsts = np.unique(parts, return_index=True)[1]
    labels = {name: levels.labels[levels.codes[firsts]] for name, levels in found.items()}
    order = np.lexsort([np.random.default_rng(0).random(len(parts)), parts])
    return population.take(order), parts[order], pd.DataFrame(labels, pd.RangeIndex(len(firsts)))


def _evaluate(
    fit: "RegressionFit",
    uncertainty: Uncertainty,
    population: Population,
    parts: Array,
    varied: dict[str, Levels],
    is_grid: bool,
) -> Array:
    """The mean of each part in each scenario, shaped (part × scenario, 1 + draw)."""
    settings = scenarios.crossed(varied, _FIX_SOME)
    rows = len(parts)
    part_count = parts[-1] + 1
    width = len(uncertainty.draws.parameters)
    way_out = "Average over fewer rows with over=, or give fewer values with at=."
    check_limit("predicted rows", rows * len(settings), MAX_PREDICTED_ROWS, way_out)
    stored = (rows if is_grid else part_count) * len(settings) * width
    check_limit("values (means × draws)", stored, MAX_STORED_VALUES, _FIX_SOME)
    average = averaging.geometric_means if is_grid else averaging.summed_means
    found = []
    for batch in slices(len(settings), _STACKED_ROWS // rows):
        scenario, row = np.divmod(np.arange((batch.stop - batch.start) * rows), rows)
        frame, weights, exposure = population.take(row)
        frame = frame.assign(**{n: v.array[batch][scenario] for n, v in settings.items()})
        needs_groups = uncertainty.groups == "own"
        read = fit._model.reader.read(frame, exposure, needs_groups=needs_groups)
        predictions = fit._predictions_of(read, groups=uncertainty.groups)
        predictions = replace(predictions, marks_undetermined=True)
        sums = average(predictions, uncertainty, scenario * part_count + parts[row], weights)
        found.append(centred(sums, predictions))
    values = np.concatenate(found).reshape(len(settings), part_count, -1).swapaxes(0, 1)
    if fit.method == "mle" and np.isnan(values[..., 0]).any():
        warn(
            "Some of these means are NaN: they need a combination of values that the fit never "
            "saw. A prior gives an answer: use method='auto'."
        )
    return values.reshape(-1, width + 1)
