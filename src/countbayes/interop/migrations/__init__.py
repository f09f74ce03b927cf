"""Documents of earlier formats, brought up to the present one as they are read."""

from typing import Any

from countbayes.interop.migrations import rates, regression

# The steps from each format to the next.
_STEPS = {
    1: (regression.from_format_1, rates.from_format_1),
    2: (regression.from_format_2, rates.from_format_2),
}


def upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """The `fit` of a saved document, in the present format."""
    fit: dict[str, Any] = document["fit"]
    for version, steps in _STEPS.items():
        for step in steps if version >= document["format"] else ():
            fit = step(document["kind"], fit)
    return fit
