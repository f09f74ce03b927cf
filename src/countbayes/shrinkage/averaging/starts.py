"""Where to start the search for a mixture with one more part. None of this changes a peak."""

import numpy as np

from countbayes.shrinkage.data.rows import RateRows
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import (
    log_likelihoods,
    log_marginal,
    positive_probability,
    positive_table,
)
from countbayes.shrinkage.model.parametric import MixtureModel

_TRIAL_MEANS = 20
"""A newcomer is tried at this many rates."""
_TRIAL_SHAPES = (3.0, 50.0)
"""At each rate it is tried both wide and narrow."""
_TRIAL_WEIGHT = 0.05
"""Its weight starts small, as befits a few outliers."""
_EM_STEPS = 4
"""Enough to rank the trials; Newton's method finishes the winner."""
_NUDGE = 0.1
"""A fraction of an event or a row, which keeps rates and weights off 0 and 1."""
_LARGEST_LOG_RATIO = 300
"""Beyond this a row belongs to the newcomer anyway, and the ratio would overflow."""
_SPLIT_OFFSET = 0.7
"""In SDs. Two halves this far from the mean, with twice the shape, keep the variance."""
_WIDEST_SPLIT = 1.2
"""The largest SD, as a share of the mean, that a split takes at face value."""
_NARROW_IN_WIDE = [[0.7, 0.3], [1, 1.05], [4, 0.4]]
"""Factors on the weight, mean and shape that turn one gamma into a peak and its tails."""
_WIDEST_BESIDE_ATOM = 0.5
"""As `_WIDEST_SPLIT`, for a gamma that moves aside for a point mass."""
_ATOM_TRIALS = [(0.1, 0, 1), (0.8, 2, 0.5), (0.8, -2, 0.5), (0.7, 0, 0.2)]
"""The point mass's weight, the gamma's move in SDs, and the factor on its shape."""


def with_one_more(gammas: Gammas, model: MixtureModel, rows: RateRows) -> list[Gammas]:
    """The bulkiest gamma split in two ways; and a new one where the rows most want it."""
    bulkiest = np.argmax(gammas.weights / np.sqrt(gammas.shapes))
    chosen = np.array(gammas.take([bulkiest]))
    others = gammas.take(np.arange(model.parts) != bulkiest)
    offset = _SPLIT_OFFSET * min(gammas.shapes[bulkiest] ** -0.5, _WIDEST_SPLIT)
    side_by_side = [[0.5, 0.5], np.exp([-offset, offset]), [2, 2]]
    splits = [Gammas(*np.hstack([chosen * by, others])) for by in (side_by_side, _NARROW_IN_WIDE)]
    weight, newcomer = _most_wanted(gammas, model, rows)
    return [*splits, Gammas.mixed([newcomer, gammas], [weight, 1 - weight])]


def with_atom(single: Gammas, at: float) -> list[Gammas]:
    """A point mass beside a gamma: a small one, and large ones with the rest on any side."""
    width = min(single.shapes[0] ** -0.5, _WIDEST_BESIDE_ATOM)
    starts = []
    for weight, move, sharpening in _ATOM_TRIALS:
        moved = single.scaled(np.exp(move * width))._replace(shapes=single.shapes * sharpening)
        starts.append(Gammas.mixed([moved, Gammas.atom(at)], [1 - weight, weight]))
    return starts


def _most_wanted(gammas: Gammas, model: MixtureModel, rows: RateRows) -> tuple[float, Gammas]:
    """Of trial gammas across the raw rates, the one that adds most likelihood, with its weight."""
    counts, exposure, row_weights = model.trend.applied(rows)
    rates = (counts + _NUDGE) / exposure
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
        weights = (owned[:, None] + _NUDGE) / (row_weights.sum() + 2 * _NUDGE)
    winner = np.argmax(np.log1p(weights * excess) @ row_weights)
    return weights[winner, 0], Gammas(np.ones(1), means[[winner]], shapes[[winner]])
