"""How far the prior's scale may be off among units of some size.

Small units say little about their own rates, so a prior learned mostly from large ones can miss
them without any clear sign. Widening it by that possible error keeps their intervals honest.
"""

import numpy as np
from scipy.special import softmax

from countbayes.numerics import Array
from countbayes.shrinkage.averaging import few_gammas
from countbayes.shrinkage.averaging.few_gammas import MixtureMode
from countbayes.shrinkage.data.rows import RateRows
from countbayes.shrinkage.model.likelihood import total_log_likelihood

_QUARTILES = [0.25, 0.5, 0.75]
_SHIFTS = np.linspace(-0.9, 0.9, 19)
"""The errors in log rate that are tried. Smaller ones than their spacing hardly harm coverage."""
_SHIFT_SD = 0.25
"""Of a quarter's error, where there is one: rates about a quarter higher or lower."""
_CHANCE_OF_SHIFT = 0.4
"""That a quarter has an error, beforehand. Less loses coverage, and more costs accuracy."""
_SAFETY = 2.0
"""A shifted quarter misses on one side only, so it needs more room than its mean square gives."""
_HARMLESS = 0.003
"""The square of an error of about 5%, which intervals survive. Widening for it costs accuracy."""
_FEW_ROWS = 30
"""With this many rows the room is doubled, since a quarter then draws the prior toward itself."""


def scale_variance(modes: list[MixtureMode], rows: RateRows, sizes: Array) -> float:
    """The variance in log rate that allows for the worst quarter of the rows, by their `sizes`.

    A quarter counts only as far as its rows lean on the prior. `modes` were fitted to `rows`.
    """
    quarters = np.searchsorted(rows.quantiles(sizes, _QUARTILES), sizes)
    if not quarters.any():
        return 0.0
    _, (mean,), (shape,) = modes[0].gammas
    leaning = 1 / (1 + mean * rows.exposure / shape)
    errors = []
    for quarter in np.unique(quarters):
        inside = quarters == quarter
        error = _mean_square_shift(few_gammas.best(modes), rows.take(inside))
        errors.append(error * np.average(leaning[inside], weights=rows.weights[inside]))
    safety = _SAFETY * (1 + _FEW_ROWS / rows.weights.sum())
    return float(safety * max(max(errors) - _HARMLESS, 0))


def _mean_square_shift(mode: MixtureMode, rows: RateRows) -> float:
    """The posterior mean square of a shift in the log rates of all these rows."""
    gammas = mode.gammas
    log_likelihoods = [
        total_log_likelihood(gammas.scaled(factor), rows, mode.model.truncated)
        for factor in np.exp(_SHIFTS)
    ]
    prior = _CHANCE_OF_SHIFT * softmax(-((_SHIFTS / _SHIFT_SD) ** 2) / 2)
    prior[len(prior) // 2] += 1 - _CHANCE_OF_SHIFT
    return float(softmax(np.log(prior) + log_likelihoods) @ _SHIFTS**2)
