"""Later counts against what the same units would have had: Hauer's empirical Bayes study."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from countbayes.errors import InputError, tail_probabilities
from countbayes.numerics import Array
from countbayes.numerics.special import POISSON_THETA
from countbayes.shrinkage.data.rows import RateRows
from countbayes.tables.frames import as_frame, column

_JEFFREYS = 0.5
"""Jeffreys's prior on a Poisson mean adds half an event."""
_OTHER_MOMENTS = 2.0
"""A prior's tail is learned too, or else assumed, and its error is about that of its variance."""


class Later(NamedTuple):
    """The rows of the later period."""

    counts: Array
    exposure: Array
    """What a unit's rate multiplies: for an adjusted fit, the expected count."""
    places: Array
    """Each row's unit in the fit."""


def is_table(after: Any, count: str | None) -> bool:
    """Whether `after` is a table of later rows, and not just their counts."""
    if isinstance(after, Mapping):
        return count in after
    return hasattr(type(after), "columns")


def later_counts(after: Any, count: str | None) -> tuple[pd.DataFrame, pd.Series]:
    """A table of later rows as a frame, with its column of counts."""
    if count is None:
        raise InputError(
            "The fit does not know the name of its counts' column. Pass the later counts as a "
            "series, labelled by unit."
        )
    frame = as_frame(after)
    return frame, column(frame, count)


def own_labels(index: pd.Index, units: int) -> pd.DataFrame:
    """The later rows' labels as the labels of units, unless they are mere positions."""
    is_positional = isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))
    if is_positional and index.name is None and len(index) != units:
        raise InputError(
            f"There are {len(index):,} later counts for {units:,} units, with no labels to say "
            "whose they are. Index them by unit, or give their labels as units=."
        )
    return index.to_frame(index=False)


def prior_error_variances(
    rows: RateRows, later_exposure: Array, mean: float, variances: Array
) -> tuple[float, float]:
    """The variances that errors in the prior's mean, and in its shape, give the later total.

    Units that were chosen for high counts are all shrunk the same way, so these errors add up over
    them. `variances` are the prior's for each of the `rows`. The result is the delta method's, for
    the credibility formula and the method of moments.
    """
    counts, exposure, weights = rows
    count_variances = exposure * (mean + variances * exposure)
    precisions = np.where(exposure > 0, exposure**2 / count_variances, 0)
    credibility = variances * precisions
    residuals = np.where(exposure > 0, counts / exposure - mean, 0)
    # The mean moves at a fixed shape, which makes its error independent of the other.
    by_mean = later_exposure @ ((1 - credibility) * (1 + credibility * residuals / mean))
    # A variance of 0 is in doubt too, so its direction is kept while its size is divided out.
    sizes = variances / variances.max() if variances.any() else np.ones(rows.size)
    by_variance = later_exposure @ (sizes * precisions * (1 - credibility) * residuals)
    scores = sizes * precisions * (precisions * residuals**2 - 1)
    skews = np.where(exposure > 0, 1 / exposure + 2 * variances / mean, 0)
    scores -= sizes * precisions**2 * residuals * skews
    information = weights @ (sizes * precisions) ** 2
    noise = max(weights @ scores**2, 2 * information)
    of_shape = _OTHER_MOMENTS * noise * (by_variance / information) ** 2
    return by_mean**2 / (weights @ precisions), of_shape


def effect(observed: float, expected: float, variance: float, level: float) -> pd.Series:
    """The ratio of the `observed` count's mean to an `expected` count that has this `variance`.

    With the expected count taken for a gamma, the ratio has a scaled F distribution.
    """
    tails = np.array(tail_probabilities(level))
    if not expected > 0:
        raise InputError("These units expect no events later, so there is no ratio to find.")
    relative_variance = max(variance / expected**2, 1 / POISSON_THETA)
    events = observed + _JEFFREYS
    degrees = 2 * events, 2 / relative_variance
    lower, upper = events / expected * special.fdtri(*degrees, tails)
    found = {
        "observed": observed,
        "expected": expected,
        "estimate": observed / expected / (1 + relative_variance),
        "lower": lower if observed else 0.0,
        "upper": upper,
        "probability": special.fdtr(*degrees, expected / events),
    }
    return pd.Series(found, name="before_after", dtype=float)
