"""Documents of earlier formats, brought up to the present one as they are read."""

from typing import Any

from countbayes.interop.migrations import rates, regression


def upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """The `fit` of a saved document, in the present format."""
    fit: dict[str, Any] = document["fit"]
    if document["format"] == 1:
        for step in (regression.from_format_1, rates.from_format_1):
            fit = step(document["kind"], fit)
    return fit
