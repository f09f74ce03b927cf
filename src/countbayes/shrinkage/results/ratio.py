"""The ratio of two independent rates, each a gamma mixture."""

import numpy as np
import pandas as pd
from scipy import special

from countbayes.errors import tail_probabilities
from countbayes.numerics.incomplete_gamma import gamma_tail
from countbayes.shrinkage.model.gammas import Gammas

_NEGLIGIBLE = 1e-10
"""Components of less weight are left out, since every pair of the others is evaluated."""
_LOG_RANGE = 300.0
"""A ratio beyond exp(±300) is reported as 0 or infinite."""
_HALVINGS = 50
"""Enough to find a log ratio in that range to 1e-12."""


def ratio_summary(first: Gammas, second: Gammas, level: float) -> pd.Series:
    """The median of first / second with its interval, and the probability that it passes 1."""
    first = first.take(first.weights > _NEGLIGIBLE)
    second = second.take(second.weights > _NEGLIGIBLE)
    quantiles = [_quantile(first, second, q) for q in (0.5, *tail_probabilities(level))]
    probability = np.clip(1 - _cdf(first, second, 1.0), 0, 1)
    index = ["estimate", "lower", "upper", "probability"]
    return pd.Series([*quantiles, probability], index, name="ratio")


def _cdf(first: Gammas, second: Gammas, ratio: float) -> float:
    """P(first ≤ ratio · second). Two rates of exactly 0 count as equal."""
    top_means, bottom_means = np.meshgrid(first.means, second.means, indexing="ij")
    top_shapes, bottom_shapes = np.meshgrid(first.shapes, second.shapes, indexing="ij")
    both_zero = (top_means == 0) & (bottom_means == 0)
    scaled = np.where(both_zero, ratio, ratio * (bottom_means / top_means))
    below = (scaled >= 1).astype(float)  # the answer for two point masses
    top_varies = np.isfinite(top_shapes)
    bottom_varies = np.isfinite(bottom_shapes)
    is_open = (scaled > 0) & (scaled < np.inf)
    pairs = is_open & top_varies & bottom_varies
    below[pairs] = special.fdtr(2 * top_shapes[pairs], 2 * bottom_shapes[pairs], scaled[pairs])
    pairs = is_open & top_varies & ~bottom_varies
    below[pairs] = gamma_tail(top_shapes[pairs], scaled[pairs], upper=False)
    pairs = is_open & ~top_varies & bottom_varies
    below[pairs] = gamma_tail(bottom_shapes[pairs], 1 / scaled[pairs], upper=True)
    return float(first.weights @ below @ second.weights)


def _quantile(first: Gammas, second: Gammas, level: float) -> float:
    """By bisection, as point masses make the distribution jump."""
    low = -_LOG_RANGE
    high = _LOG_RANGE
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if _cdf(first, second, np.exp(middle)) < level:
            low = middle
        else:
            high = middle
    if low == -_LOG_RANGE:
        return 0.0
    return np.inf if high == _LOG_RANGE else float(np.exp(high))
