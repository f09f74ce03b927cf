"""The test behind `family="auto"`."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from countbayes.numerics import Array


class Overdispersion(NamedTuple):
    ratio: float
    """Pearson's statistic over its degrees of freedom."""
    p_value: float


def overdispersion(
    counts: Array, means: Array, weights: Array, parameters: float
) -> Overdispersion:
    """Test a Poisson fit against extra variance that grows as mean², or as the mean.

    Both are one-sided score tests (Dean 1992); the smaller p-value is doubled.
    """
    means, rows = np.maximum(means, 1e-300), weights.sum()
    if rows <= parameters:
        return Overdispersion(np.nan, 1.0)
    squares = (counts - means) ** 2
    # Each fitted parameter absorbs about one row's variance.
    excess = squares - counts + means * (parameters / rows)
    quadratic = weights @ excess / np.sqrt(2 * weights @ means**2)
    linear = weights @ (excess / np.maximum(means, 0.1))
    linear /= np.sqrt(2 * weights @ np.minimum(means / 0.1, 1) ** 2)
    p_value = min(1.0, 2 * float(ndtr(-max(quadratic, linear))))
    return Overdispersion(float(weights @ (squares / means) / (rows - parameters)), p_value)
