"""Do the rates of small units differ from those of large ones?"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from countbayes.shrinkage.averaging import few_gammas
from countbayes.shrinkage.averaging.few_gammas import Mode
from countbayes.shrinkage.compression import Compressed
from countbayes.shrinkage.trend import FLAT, ExposureTrend

_ENDS = (0.01, 0.99)
"""The trend stops at these quantiles of exposure, so that a few extreme rows cannot steer it."""
_LEAST_RANGE = 1.01
"""Exposures within this ratio are the same for every purpose."""
_CONVINCED = 0.75
"""From even odds, a trend is taken up at this probability. Chance gets there 1 time in 30."""
_AT_THE_ENDS = 3.0
"""The smallest and largest quarters lie about this many times the mean square from the centre."""


class TrendFit(NamedTuple):
    """A trend, and the variance in log rate that its possible error leaves."""

    trend: ExposureTrend
    variance: float


def fit_trend(flat: list[Mode], data: Compressed) -> TrendFit:
    """Free the power of exposure in the simplest and the best of the modes that have none."""
    rows = data.rows
    lowest, highest = rows.quantiles(rows.exposure, list(_ENDS))
    if highest < _LEAST_RANGE * lowest:
        return TrendFit(FLAT, 0.0)
    logs = np.log(np.clip(rows.exposure, lowest, highest))
    span = ExposureTrend(0.0, np.exp(np.average(logs, weights=rows.weights)), lowest, highest)
    single, rival = flat[0], few_gammas.best(flat)
    sloped = []
    for mode in [single] if rival is single else [single, rival]:
        model = replace(mode.model, trend=span, learns_power=True)
        sloped += few_gammas.modes(model, data, [mode.gammas])
    if not sloped:
        return TrendFit(FLAT, 0.0)
    best = few_gammas.best(sloped)
    probability = expit(best.log_evidence - rival.log_evidence)
    power = probability * best.point[-1] if probability > _CONVINCED else 0.0
    # The mean squared error of that power, whether or not there is a trend.
    error_if_so = (best.point[-1] - power) ** 2 + abs(np.linalg.pinv(best.curvature)[-1, -1])
    error = probability * error_if_so + (1 - probability) * power**2
    # It moves the prior about the rows that fix its level, and matters to those that lean on it.
    _, (mean,), (shape,) = single.gammas
    leaning = rows.weights / (1 + mean * rows.exposure / shape)
    distances = logs - np.average(logs, weights=leaning * rows.exposure)
    variance = _AT_THE_ENDS * error * np.average(distances**2, weights=leaning)
    return TrendFit(replace(span, power=float(power)), float(variance))
