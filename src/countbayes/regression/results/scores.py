"""How well a fit predicts rows that it has not seen."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from countbayes.errors import check_limit, check_whole, tail_probabilities
from countbayes.numerics import Array
from countbayes.numerics.threads import numerical, slices, threaded_sum
from countbayes.regression.data.design import membership
from countbayes.regression.results.checks import below_and_at
from countbayes.regression.results.held_out import Counted, predicted, read_counted
from countbayes.regression.results.thinning import BLOCK_VALUES, thinned

if TYPE_CHECKING:
    from countbayes.regression.results.fit import RegressionFit

MAX_BINS = 1000
# Enough for the fit's part of a variance to within about a tenth.
_LIFT_DRAWS = 200
# Rates that agree to this many decimals in their log differ only by rounding.
_TIED_DECIMALS = 10


@numerical
def score(
    fit: "RegressionFit",
    new: Any,
    *,
    counts: Any = None,
    exposure: Any = None,
    offset: Any = None,
    weights: Any = None,
    groups: str = "own",
    level: float = 0.95,
) -> pd.Series:
    """Scores of the fit's predictions for held-out rows.

    Parameters
    ----------
    new : table
        The rows, with their counts.
    counts, weights : column name or array, optional
        By default the formula's left side, and the fit's column of weights if `new` has it.
    exposure, offset, groups
        As in `expected`.
    level : float
        The probability inside the predictive intervals.

    Returns
    -------
    Series
        `log_score`, the mean log probability of the counts (higher is better); `deviance`, the
        mean Poisson deviance of the mean counts, whatever the family (lower is better); the
        `actual` and the `expected` total; the `gini` index of the ranking by rate; the intervals'
        `coverage`; and the number of `rows` that were scored.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> formula = "claims ~ age + region"
    >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
    >>> fit.score(cb.simulate.claims(500, seed=2))[["actual", "expected"]].round()
    actual      684.0
    expected    718.0
    dtype: float64
    """
    low_tail, high_tail = tail_probabilities(level)
    rows = read_counted(fit, new, counts, exposure, offset, weights, groups)
    means, distribution = predicted(fit, rows)
    counts = rows.counts
    weights = rows.weights
    every_count = np.zeros(distribution.rows)
    every_count[rows.used] = counts
    logs = distribution.log_probability(every_count)[rows.used]
    # A count lies in its interval if its own probability overlaps the levels between the tails.
    below, own = distribution._map_rows(
        lambda c, at: np.column_stack(below_and_at(c, every_count[at, None]))
    )[rows.used].T
    is_covered = np.where(np.isnan(own), np.nan, (below + own >= low_tail) & (below < high_tail))
    is_whole = np.all(counts == np.floor(counts))
    scores = {
        "log_score": np.average(logs, weights=weights) if is_whole else np.nan,
        "deviance": np.average(2 * special.kl_div(counts, means), weights=weights),
        "actual": weights @ counts,
        "expected": weights @ means,
        "gini": gini(means / rows.exposure, weights * rows.exposure, weights * counts),
        "coverage": np.average(is_covered, weights=weights),
        "rows": len(counts),
    }
    return pd.Series(scores, dtype=float)


@numerical
def lift_table(
    fit: "RegressionFit", new: Any, bins: int, level: float, **options: Any
) -> pd.DataFrame:
    """Held-out rows in parts of equal exposure, by rising predicted rate. Ties are not split.

    Each part has its `exposure`, its `actual` and `expected` count, and the `lower` and `upper`
    end of the range of its count, which allows for the fit's own error.
    """
    check_limit("bins", check_whole("bins", bins), MAX_BINS, "Lower bins=.")
    rows = read_counted(fit, new, **options)
    means, distribution = predicted(fit, rows)
    ranks = _rate_ranks(means / rows.exposure)
    widths = np.bincount(ranks, rows.weights * rows.exposure)
    parts = np.floor(bins * (widths.cumsum() - widths / 2) / widths.sum())[ranks]
    columns = {"exposure": rows.exposure, "actual": rows.counts, "expected": means}
    columns["variance"] = distribution.std()[rows.used] ** 2
    table = pd.DataFrame(columns).mul(rows.weights, axis=0).groupby(parts).sum()
    table["variance"] += _shared_variances(fit, rows, parts, options.get("groups", "own"))
    # A gamma with the total's mean and variance stays positive where events are few.
    scale = table.pop("variance") / table["expected"]
    lower, upper = (
        scale * special.gammaincinv(table["expected"] / scale, q) for q in tail_probabilities(level)
    )
    return table.assign(lower=lower, upper=upper).reset_index(drop=True)


def _shared_variances(fit: "RegressionFit", rows: Counted, parts: Array, groups: str) -> Array:
    """What each part's total gains in variance because its rows share the fit's errors."""
    draws = thinned(fit._draws(groups, fit._estimate.draws), _LIFT_DRAWS)
    raw = rows.predictions.raw(draws)._replace(is_joint=True)
    present, codes = np.unique(parts, return_inverse=True)

    def block(at: slice) -> list[Array]:
        means = rows.predictions._means(raw, rows.used[at])
        members = membership(codes[at], rows.weights[at], len(present))
        return [members @ means, members @ means.var(1)]

    totals, own = threaded_sum(block, slices(len(codes), BLOCK_VALUES // raw.width))
    return np.asarray(np.maximum(totals.var(1) - own, 0))


def _rate_ranks(rates: Array) -> Array:
    """0 for the lowest rate, 1 for the next, and so on. Equal rates share a rank."""
    return np.unique(np.log(rates).round(_TIED_DECIMALS), return_inverse=True)[1]


def gini(rates: Array, exposure: Array, events: Array) -> float:
    """Twice the area between the diagonal and the events' Lorenz curve, ordered by the `rates`."""
    ranks = _rate_ranks(rates)
    widths = np.bincount(ranks, exposure) / exposure.sum()
    rises = np.bincount(ranks, events) / events.sum()
    return float(1 - widths @ (2 * rises.cumsum() - rises))
