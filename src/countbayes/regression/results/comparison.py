"""Rank fits of the same counts."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from countbayes.errors import InputError
from countbayes.regression.results.fit import RegressionFit
from countbayes.regression.results.leave_one_out import sum_and_error


def compare(fits: Mapping[str, RegressionFit]) -> pd.DataFrame:
    """One row a fit, best first by leave-one-out `elpd`; `difference` is from the best."""
    valid = isinstance(fits, Mapping) and all(isinstance(f, RegressionFit) for f in fits.values())
    if not valid or not fits:
        raise InputError("Give compare a dict from names to regression fits.")
    for fit in fits.values():
        fit._problem.shards.only("cb.compare")
    results = {name: fit.loo() for name, fit in fits.items()}
    ranked = sorted(results, key=lambda name: -results[name].elpd)
    best = results[ranked[0]].pointwise
    table = {}
    for name in ranked:
        rows = results[name].pointwise
        if not np.array_equal(rows[["count", "weight"]], best[["count", "weight"]]):
            raise InputError(
                f"{name!r} and {ranked[0]!r} were fitted to different rows. Drop incomplete rows "
                "first, and fit both to the same table."
            )
        gap = sum_and_error(
            rows["elpd"].to_numpy() - best["elpd"].to_numpy(), best["weight"].to_numpy()
        )
        table[name] = {
            **results[name].summary().iloc[0],
            "difference": gap[0],
            "difference_se": gap[1],
            "flagged": int(rows["flagged"].sum()),
        }
    return pd.DataFrame.from_dict(table, orient="index")
