"""Where to start the search for a mixture with one more part. None of this changes a peak."""

import numpy as np

from countbayes.shrinkage.gammas import Gammas
from countbayes.shrinkage.likelihood import (
    log_likelihoods,
    log_marginal,
    positive_probability,
    positive_table,
)
from countbayes.shrinkage.parametric import Model
from countbayes.shrinkage.rows import Rows

_TRIAL_MEANS, _TRIAL_SHAPES = 20, (3.0, 50.0)
"""A newcomer is tried at this many rates, both wide and narrow."""
_TRIAL_WEIGHT, _EM_STEPS = 0.05, 4
_LARGEST_LOG_RATIO = 300
"""Beyond this a row belongs to the newcomer anyway, and the ratio would overflow."""


def with_one_more(gammas: Gammas, model: Model, rows: Rows) -> list[Gammas]:
    """The bulkiest gamma split in two ways; and a new one where the rows most want it."""
    bulkiest = np.argmax(gammas.weights / np.sqrt(gammas.shapes))
    chosen = np.array(gammas.take([bulkiest]))
    others = gammas.take(np.arange(model.parts) != bulkiest)
    offset = 0.7 * min(gammas.shapes[bulkiest] ** -0.5, 1.2)
    # Factors on the weight, the mean and the shape.
    side_by_side = [[0.5, 0.5], np.exp([-offset, offset]), [2, 2]]
    narrow_in_wide = [[0.7, 0.3], [1, 1.05], [4, 0.4]]
    splits = [Gammas(*np.hstack([chosen * by, others])) for by in (side_by_side, narrow_in_wide)]
    weight, newcomer = _most_wanted(gammas, model, rows)
    return [*splits, Gammas.mixed([newcomer, gammas], [weight, 1 - weight])]


def with_atom(single: Gammas, at: float) -> list[Gammas]:
    """A point mass beside a gamma: a small one, and large ones with the rest on any side."""
    step = np.exp(2 * min(single.shapes[0] ** -0.5, 0.5))
    # The point mass's weight, and factors on the gamma's mean and shape.
    trials = [(0.1, 1, 1), (0.8, step, 0.5), (0.8, 1 / step, 0.5), (0.7, 1, 0.2)]
    others = [Gammas(single.weights, single.means * m, single.shapes * s) for _, m, s in trials]
    pairs = zip(others, trials, strict=True)
    return [Gammas.mixed([other, Gammas.atom(at)], [1 - w, w]) for other, (w, _, _) in pairs]


def _most_wanted(gammas: Gammas, model: Model, rows: Rows) -> tuple[float, Gammas]:
    """Of trial gammas across the raw rates, the one that adds most likelihood, with its weight."""
    counts, exposure, row_weights = model.trend.applied(rows)
    rates = (counts + 0.1) / exposure
    means = np.tile(np.geomspace(rates.min(), rates.max(), _TRIAL_MEANS), len(_TRIAL_SHAPES))
    shapes = np.repeat(_TRIAL_SHAPES, _TRIAL_MEANS)
    log_ratios = log_likelihoods(counts, exposure, means, shapes)
    log_ratios -= log_marginal(gammas, counts, exposure)
    if model.truncated:
        seen = positive_table(exposure, means, shapes)
        log_ratios -= np.log(seen / positive_probability(gammas, exposure))
    excess = np.expm1(np.minimum(log_ratios, _LARGEST_LOG_RATIO))
    weights = np.full((len(means), 1), _TRIAL_WEIGHT)
    for _ in range(_EM_STEPS):
        owned = (weights * (1 + excess) / (1 + weights * excess)) @ row_weights
        weights = (owned[:, None] + 0.1) / (row_weights.sum() + 0.2)  # never 0 or 1
    winner = np.argmax(np.log1p(weights * excess) @ row_weights)
    return weights[winner, 0], Gammas(np.ones(1), means[[winner]], shapes[[winner]])
