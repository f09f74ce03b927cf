"""What regressions, and the regression inside an adjusted fit, gained with each format."""

from typing import Any


def from_format_1(kind: str, fit: dict[str, Any]) -> dict[str, Any]:
    """A fit of any `kind`, with the keys that format 2 adds here."""
    if kind not in ("regression", "adjusted"):
        return fit
    fit["reader"] |= {"weights": None, "exposed_hurdle": False}
    for predictor in fit["reader"]["predictors"].values():
        predictor["booleans"] = []  # they were plain numbers
    fit["parameters"] |= {"undetermined": None, "stretch": None}
    if kind == "regression":
        fit |= {"error_note": None, "effective_rows": None}
        if fit["training"] is not None:
            fit["training"] |= {"repeats": None, "keys": []}
    return fit
