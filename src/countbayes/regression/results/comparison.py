"""Rank fits of the same counts."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from countbayes.errors import InputError
from countbayes.regression.results.fit import RegressionFit
from countbayes.regression.results.leave_one_out import sum_and_error


def compare(fits: Mapping[str, RegressionFit]) -> pd.DataFrame:
    """Rank fits to the same rows by their leave-one-out accuracy.

    Parameters
    ----------
    fits : dict
        From a name to a `RegressionFit`, fitted in memory.

    Returns
    -------
    DataFrame
        A row for each fit, best first: the `elpd`, `se` and `effective_parameters` of `loo()`, the
        `difference` from the best with its `difference_se`, and the number of rows `flagged`.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> formula = "claims ~ age + region"
    >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
    >>> flat = cb.regress("claims ~ 1", policies, exposure="years", method="laplace")
    >>> cb.compare({"flat": flat, "rated": fit}).index.tolist()
    ['rated', 'flat']
    """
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
