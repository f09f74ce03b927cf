"""How often a random walk finds a seat-belt law at dates when there was none."""

import sys

import pandas as pd

import countbayes as cb
from benchmarks.problems import DATA

FORMULA = "drivers ~ law + C(month) + rw(t)"
MONTHS = range(24, 145, 3)
# Neighbouring dates share their data, so false findings come in runs.
MOST_FINDINGS = 6


def findings(belts: pd.DataFrame, months: range) -> int:
    """The number of these placebo dates, all before the law, whose 95% interval excludes 0."""
    before = belts.query("law == 0")
    found = 0
    for month in months:
        placebo = before.assign(law=(before["t"] >= month).astype(int))
        law = cb.regress(FORMULA, placebo, method="laplace").summary().loc["law"]
        found += bool(law["lower"] > 0 or law["upper"] < 0)
    return found


if __name__ == "__main__":
    count = findings(pd.read_csv(DATA / "Seatbelts.csv"), MONTHS)
    print(f"{count} of {len(MONTHS)} placebo dates show an effect; at most {MOST_FINDINGS} should.")
    sys.exit(count > MOST_FINDINGS)
