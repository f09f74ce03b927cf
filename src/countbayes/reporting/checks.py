"""Model checks in words, for regressions and rates alike."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from countbayes.errors import InputError
from countbayes.reporting import content
from countbayes.reporting.content import Block

_NAMES = {
    "dispersion": "Spread of the counts",
    "zeros": "Number of zeros",
    "ones": "Number of ones",
    "low_tail": "Unusually low counts",
    "high_tail": "Unusually high counts",
    "pit": "Overall shape (PIT distance)",
}


def reviewed(check: Callable[[], pd.DataFrame]) -> tuple[list[str], list[Block]]:
    """Warnings for the top of the page, and the section itself."""
    try:
        found = check().rename(index=lambda name: _NAMES.get(name, f"Dependence: {name}"))
    except InputError as reason:
        return [], [f"The model could not be checked. {reason}"]
    failed = found["p_value"] < 0.01
    verdicts = failed.map({True: "failed", False: "passed"}).mask(found["p_value"].isna(), "–")
    p_values = found["p_value"].map(content.p_value)
    table = content.table(
        "The data against what the model expects. A check fails at a p-value below 0.01.",
        found.assign(verdict=verdicts, p_value=p_values),
        "Check",
        {"observed": "Observed", "expected": "Expected", "p_value": "p-value", "verdict": "Result"},
    )
    table = replace(table, is_text=[True, False, False, False, True])
    if not failed.any():
        return [], ["No check failed. That does not prove the model right.", table]
    warning = (
        f"The model fails {failed.sum()} of {len(found)} checks: "
        f"{'; '.join(name[0].lower() + name[1:] for name in found.index[failed])}. "
        "Its intervals may mislead, though with many rows even a small misfit fails a check."
    )
    return [warning], [warning, table]
