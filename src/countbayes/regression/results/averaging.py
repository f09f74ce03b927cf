"""Weighted sums of many rows' mean counts, at the estimate and at every draw."""

from typing import Any

import numpy as np
import pandas as pd

from countbayes.numerics import Array
from countbayes.numerics.threads import slices, threaded_map
from countbayes.regression.data.design import membership
from countbayes.regression.results.predicting import row_means
from countbayes.regression.results.prediction import Predictions
from countbayes.regression.results.thinning import BLOCK_VALUES
from countbayes.regression.results.uncertainty import Uncertainty

# One sum reads at most this many rows × draws. Beyond, a sample of its rows tells how it moves.
_BUDGET = 8e6
# A sample of m rows adds about parameters / m to the variance, so it has this many for each.
_ROWS_A_PARAMETER = 25
# The mean of a two-part family over groups is an integral, which costs about this many means.
_INTEGRAL_COST = 16
# Only so many blocks' results are held at once.
_BLOCKS_A_ROUND = 256


def summed_means(
    predictions: Predictions, uncertainty: Uncertainty, sums: Array, weights: Array
) -> Array:
    """Σ weight · mean, shaped (sum, 1 + draw). `sums` numbers each row's sum, in rising order.

    The value at the estimate always uses every row. Many rows must be in random order.
    """
    at_centre = row_means(predictions, predictions.raw(uncertainty.centre))[:, 0]
    totals = np.bincount(sums, weights * at_centre)
    size = _sample_size(predictions, uncertainty)
    is_sampled = (np.bincount(sums) > size) & (totals > 0) & (totals < np.inf)
    if is_sampled.any():
        # Rows are drawn in proportion to their part of the total, by systematic sampling.
        proportions = np.where(is_sampled[sums], weights * at_centre / totals[sums], 0)
        drawn_so_far = np.round(size * pd.Series(proportions).groupby(sums).cumsum().to_numpy())
        times = np.diff(drawn_so_far + size * (np.cumsum(is_sampled) - is_sampled)[sums], prepend=0)
        sampled = np.where(times > 0, times / size * totals[sums] / at_centre, 0)
        weights = np.where(is_sampled[sums], sampled, weights)
    return np.column_stack([totals, _at_draws(predictions, uncertainty, sums, weights, np.asarray)])


def geometric_means(
    predictions: Predictions, uncertainty: Uncertainty, sums: Array, weights: Array
) -> Array:
    """exp(Σ weight · log mean), with the same arguments and shape."""
    at_centre = row_means(predictions, predictions.raw(uncertainty.centre))[:, 0]
    totals = np.bincount(sums, weights * np.log(at_centre))
    at_draws = _at_draws(predictions, uncertainty, sums, weights, np.log)
    return np.asarray(np.exp(np.column_stack([totals, at_draws])))


def _sample_size(predictions: Predictions, uncertainty: Uncertainty) -> int:
    draws = uncertainty.draws
    unknowns = sum(part.shape[1] for part in draws if part is not None)
    is_integral = uncertainty.groups == "average" and not predictions.family.is_plain
    cost = len(draws.parameters) * (_INTEGRAL_COST if is_integral else 1)
    return int(max(_BUDGET / cost, _ROWS_A_PARAMETER * unknowns))


def _at_draws(
    predictions: Predictions, uncertainty: Uncertainty, sums: Array, weights: Array, link: Any
) -> Array:
    raw = predictions.raw(uncertainty.draws)._replace(is_joint=True)
    used = np.flatnonzero(weights)
    found = np.zeros((sums[-1] + 1, raw.width))

    def block(part: slice) -> tuple[Array, Array]:
        rows = used[part]
        present, codes = np.unique(sums[rows], return_inverse=True)
        adder = membership(codes, weights[rows], len(present))
        return present, adder @ link(predictions._means(raw, rows))

    blocks = slices(len(used), BLOCK_VALUES // raw.width)
    for round_ in slices(len(blocks), _BLOCKS_A_ROUND):
        for present, values in threaded_map(block, blocks[round_]):
            found[present] += values
    return found
