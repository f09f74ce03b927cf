"""What a fit keeps of its model once the training rows are gone."""

from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from countbayes.regression.families import Family
from countbayes.regression.joint_prior import JointPrior
from countbayes.regression.rows import Reader


@dataclass(frozen=True)
class Model:
    family: Family
    reader: Reader
    prior: JointPrior | None
    """On the coefficients of the user's columns."""
    rows: int
    mean_width: int
    reason: str
    """Why this family, if it was chosen from the data."""
    recipe: dict[str, Any]
    """The call's formula and options, as text and numbers."""


def profiles(rows: pd.DataFrame, reader: Reader) -> dict[str, tuple[Any, list[Any]]]:
    """Each covariate's median or mode, and its levels or 100 values across its range."""
    found, kinds = {}, reader.columns
    for name, series in rows.dropna().items():
        values, numeric = pd.Series(pd.factorize(series, sort=True)[1]), series.dtype.kind in "iuf"
        if numeric and len(values) > 10 and kinds[name] != "category":
            values = np.linspace(values.iloc[0], values.iloc[-1], 100)
        typical = (
            series.quantile(0.5, interpolation="lower")
            if numeric
            else series.value_counts().index[0]
        )
        found[str(name)] = (typical, values.tolist())
    return found


def recipe(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given. Arrays are data, so only their presence is recorded."""

    def recorded(value: Any) -> Any:
        if isinstance(value, str | int | float):
            return value
        return (
            repr(value) if is_dataclass(value) or isinstance(value, dict) else "(given in Python)"
        )

    return {name: recorded(value) for name, value in options.items() if value is not None}
