"""What shrinkage fits gained with each format."""

from typing import Any

Saved = dict[str, Any]


def from_format_1(kind: str, fit: Saved) -> Saved:
    """A fit of any `kind`, with the keys that format 2 adds here: `trend` and `reference`."""
    if kind == "gamma_mixture":
        return _without_trend(fit)
    if kind in ("shrinkage", "adjusted"):
        return _upgraded_estimate(fit) | {"reference": None}
    if kind == "columns":
        return fit | {"columns": [_upgraded_column(column) for column in fit["columns"]]}
    return fit


def from_format_2(kind: str, fit: Saved) -> Saved:
    """A fit of any `kind`, with the keys that format 3 adds here."""
    if kind not in ("shrinkage", "adjusted"):
        return fit
    fit = fit | {"shape_factors": None, "column_names": [None, None]}
    if kind == "shrinkage":
        return fit
    response = fit["recipe"]["formula"].partition("~")[0].strip(" `")
    exposure = fit["reader"]["exposure"]
    names = [response, exposure if isinstance(exposure, str) else None]
    return fit | {"column_names": names, "dispersion": None}


def _without_trend(mixture: Saved) -> Saved:
    return mixture | {"trend": None}


def _upgraded_estimate(estimate: Saved) -> Saved:
    return estimate | {"prior": _without_trend(estimate["prior"])}


def _upgraded_column(column: Saved) -> Saved:
    if column["estimate"] is None:
        return column
    return column | {"estimate": _upgraded_estimate(column["estimate"])}
