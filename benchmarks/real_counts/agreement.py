"""On real tables: is the default where the MLE is, and do its predictions hold new rows?"""

import warnings

import numpy as np
import pandas as pd

import countbayes as cb
from benchmarks.real_counts.tables import FORMULAS, load

FEWEST_EVENTS, LARGEST_GAP = 50, 0.3
FOLDS = 5


def _events(fit: cb.RegressionFit, table: pd.DataFrame) -> float:
    """The fewest events behind a parameter: in a factor's level, or beside a two-valued column."""
    training = fit._training.only()
    counts = pd.Series(training.problem.observed.counts)
    design = training.predictions.rows.designs["mean"]
    columns = design.times(np.eye(design.width)).round(8).T
    splits = [column for column in columns if len(np.unique(column)) <= 2]
    factors = [name for name, kind in fit.columns.items() if kind == "category"]
    splits += [table[name].to_numpy()[training.used] for name in factors]
    return float(min(counts.groupby(split).sum().min() for split in splits))


def _held_out(formula: str, table: pd.DataFrame) -> float:
    """The share of rows inside the 95% interval of a fit to the other folds."""
    folds = np.random.default_rng(0).permutation(len(table)) % FOLDS
    inside = []
    for fold in range(FOLDS):
        fit = cb.regress(formula, table[folds != fold], seed=fold)
        new = table[folds == fold][:400]
        lower, upper = fit.predict(new).interval()
        counts = new[formula.partition(" ~ ")[0]].to_numpy(float)
        inside.append(((lower <= counts) & (counts <= upper))[~np.isnan(lower + counts)])
    return float(np.concatenate(inside).mean())


def compare(name: str) -> pd.Series:
    """The gap is the largest over the coefficients, in the MLE's own standard errors."""
    formula, table = FORMULAS[name], load(name)
    with warnings.catch_warnings(action="ignore", category=cb.FitWarning):
        default = cb.regress(formula, table, seed=0)
        mle = cb.regress(formula, table, family=default.family, method="mle").summary()
        coverage = _held_out(formula, table)
    gaps = (abs(default.summary()["estimate"] - mle["estimate"]) / mle["sd"]).drop(
        "theta", errors="ignore"
    )
    found = {
        "rows": len(table),
        "family": default.family,
        "converged": default.converged,
        "events": _events(default, table),
        "gap": gaps.max(),
        "at": gaps.idxmax(),
        "coverage": coverage,
    }
    return pd.Series(found, name=name)


def agreement_table(mapper) -> tuple[pd.DataFrame, bool]:
    """A row for each table, and whether all that have enough events agree with the MLE."""
    table = pd.DataFrame(mapper(compare, FORMULAS))
    judged = table[table["events"] >= FEWEST_EVENTS]
    return table, bool((judged["gap"] <= LARGEST_GAP).all() and table["converged"].all())
