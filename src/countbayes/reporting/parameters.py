"""A regression's parameters and options, as the fit reports them."""

from typing import Any

import pandas as pd

from countbayes.reporting import content
from countbayes.reporting.content import Table


def table(summary: pd.DataFrame, level: float) -> Table:
    """The summary, under plain titles."""
    columns = {"estimate": "Estimate", "sd": "SD", **content.interval_columns(level)}
    columns |= {"p_value": "p-value", "ess": "ESS", "r_hat": "R-hat"}
    caption = "Parameters. The coefficients of the rate are on the log scale."
    return content.table(caption, summary, "Parameter", columns)


def options(recipe: dict[str, Any]) -> dict[str, str]:
    """The options of the call, as text."""
    return {name: str(value) for name, value in recipe.items()}
