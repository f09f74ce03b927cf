"""Whether the rates of small units differ from those of large ones."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from countbayes.shrinkage.averaging import few_gammas
from countbayes.shrinkage.averaging.few_gammas import MixtureMode
from countbayes.shrinkage.data.compression import Compressed
from countbayes.shrinkage.model.trend import FLAT, ExposureTrend

_ENDS = [0.01, 0.99]
"""The trend stops at these quantiles of exposure, so that a few extreme rows cannot steer it."""
_LEAST_RANGE = 1.01
"""Exposures within this ratio are the same for every purpose."""
_CONVINCED = 0.75
"""From even odds, a trend is taken up at this probability. Chance gets there 1 time in 30."""


def fit_trend(flat: list[MixtureMode], data: Compressed) -> ExposureTrend:
    """Free the power of exposure in the simplest and the best of the modes that have none."""
    rows = data.rows
    lowest, highest = rows.quantiles(rows.exposure, _ENDS).tolist()
    if highest < _LEAST_RANGE * lowest:
        return FLAT
    logs = np.log(np.clip(rows.exposure, lowest, highest))
    typical = float(np.exp(np.average(logs, weights=rows.weights)))
    span = ExposureTrend(0.0, typical, lowest, highest)
    single = flat[0]
    rival = few_gammas.best(flat)
    sloped = []
    for mode in [single] if rival is single else [single, rival]:
        model = replace(mode.model, trend=span, learns_power=True)
        sloped += few_gammas.modes(model, data, [mode.gammas])
    if not sloped:
        return FLAT
    best = few_gammas.best(sloped)
    probability = expit(best.log_evidence - rival.log_evidence)
    if probability <= _CONVINCED:
        return FLAT
    return replace(span, power=float(probability * best.point[-1]))
