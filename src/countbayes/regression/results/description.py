"""What a fit keeps of its model once the training rows are gone."""

from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from countbayes.numerics.shards import Shards
from countbayes.regression.data.observations import Observed
from countbayes.regression.data.rows import Reader
from countbayes.regression.families import Family
from countbayes.regression.priors.joint import JointPrior
from countbayes.regression.results.scenarios import FEW_VALUES
from countbayes.regression.results.source import Source
from countbayes.tables import partitions
from countbayes.tables.dates import as_days, from_days, is_dated

# Enough for a smooth plot of an effect, and for most series at each of their times.
_GRID_POINTS = 100
_MOST_TIMES = 1000


@dataclass(frozen=True)
class Model:
    """What was fitted, and how new rows are read."""

    family: Family
    reader: Reader
    prior: JointPrior | None
    """On the coefficients of the user's columns."""
    rows: int
    reason: str
    """Why this family, if it was chosen from the data."""
    recipe: dict[str, Any]
    """The call's formula and options, as text and numbers."""
    source: Source
    effective_rows: float | None
    """What sampling weights are worth, if the weights were taken for those."""
    effect_groups: str = "average"
    """The default of `groups` in `effect()`."""


def profiles(shards: Shards[Observed], reader: Reader) -> dict[str, tuple[Any, list[Any]]]:
    """Each covariate's median or mode, and its levels or 100 values across its range."""
    found = {}
    kinds = reader.columns
    varying = (part for encoder in reader.encoders.values() for part in encoder.formula.varying)
    times = {part.argument for part in varying if part.kind in ("ar1", "rw")}
    parts = shards.map(_marginals)
    for name in parts[0]:
        series = partitions.stacked([part[name] for part in parts])
        is_number = kinds[name] != "category"
        if is_number and series.dtype.kind != "M" and is_dated(series):
            series = pd.Series(from_days(as_days(series)))
        codes, levels = pd.factorize(series, sort=True)
        values = pd.Series(levels)
        numeric = series.dtype.kind in "iufM"
        if name in times:  # a series is known best at its own times
            values = values.iloc[:: 1 + len(values) // _MOST_TIMES]
        elif numeric and len(values) > FEW_VALUES and is_number:
            values = _across(values.iloc[0], values.iloc[-1])
        typical = (
            series.quantile(0.5, interpolation="lower")
            if numeric
            else values[np.bincount(codes).argmax()]
        )
        found[str(name)] = (typical, values.tolist())
    return found


def _across(low: Any, high: Any) -> Any:
    if isinstance(low, pd.Timestamp):
        return pd.date_range(low, high, periods=_GRID_POINTS)
    return np.linspace(low, high, _GRID_POINTS)


def _marginals(observed: Observed) -> dict[str, pd.Series]:
    """Each column is shuffled on its own, so that no row leaves its worker."""
    rows = {} if observed.typical is None else observed.typical
    rng = np.random.default_rng(0)
    return {name: rows[name].sample(frac=1, random_state=rng, ignore_index=True) for name in rows}


def recipe(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given. Arrays are data, so only their presence is recorded."""

    def recorded(value: Any) -> Any:
        if isinstance(value, str | int | float):
            return value
        return (
            repr(value) if is_dataclass(value) or isinstance(value, dict) else "(given in Python)"
        )

    return {name: recorded(value) for name, value in options.items() if value is not None}
