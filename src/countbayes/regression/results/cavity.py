"""What the other rows say of each row's log mean, without its own influence on its effects.

A group of few rows follows each of them closely, so the fit flatters its own rows. Expectation
propagation (Minka 2001) keeps just this distribution for every row, and gives accurate
leave-one-out predictions (Vehtari, Mononen, Tolvanen, Sivula and Winther 2016). The parameters stay
at their estimates.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from countbayes.numerics import Array
from countbayes.numerics.threads import map_rows
from countbayes.regression.model.marginal import Mode
from countbayes.regression.model.prior import DEFAULT_SD

_NODES, _NODE_WEIGHTS = special.roots_hermitenorm(20)
_MOST_ROUNDS = 30
# All sites move at once, so whole steps would overshoot.
_DAMPING = 0.7
# In SDs, as the root mean square over the rows.
_TOLERANCE = 1e-3
# Rounding, or a factor that is only near, must not leave the other rows a negative precision.
_HIGHEST_LEVERAGE = 1 - 1e-9


class Cavity(NamedTuple):
    """One entry for each fitted row."""

    mean: Array
    variance: Array
    leverage: Array
    """The row's own fraction of what is known of its log mean."""
    log_probability: Array
    """Of its count, given the other rows."""


def leave_out(mode: Mode) -> Cavity:
    """Each row's likelihood is stood in for by a Gaussian site, starting from Laplace's."""
    weights = mode.marginal.likelihood.row_weights
    own = np.minimum(weights, 1)  # of its repeats, a row leaves one out
    precision = np.maximum(mode.rows.curvature[0, 0] / weights, 0)
    # A site is exp(slope · d − precision · d²/2), in the distance d from the mode's log mean.
    slope = mode.rows.scores[0] / weights
    for _ in range(_MOST_ROUNDS):
        centre, variance = _marginals(mode, weights * slope, weights * precision)
        leverage = np.minimum(own * precision * variance, _HIGHEST_LEVERAGE)
        cavity_variance = variance / (1 - leverage)
        mean = centre - cavity_variance * own * (slope - precision * centre)
        logs, first, second = _tilted(mode, own, centre, variance, mean, cavity_variance).T
        site_precision = np.maximum(1 / second - 1 / cavity_variance, 0)
        site_slope = first * (site_precision + 1 / cavity_variance) - mean / cavity_variance
        precision += _DAMPING * np.nan_to_num(site_precision / own - precision)
        slope += _DAMPING * np.nan_to_num(site_slope / own - slope)
        if np.mean(np.nan_to_num((first - centre) ** 2 / variance)) < _TOLERANCE**2:
            break
    return Cavity(mode.predictors[0] + mean, cavity_variance, leverage, logs)


def _marginals(mode: Mode, slopes: Array, precisions: Array) -> tuple[Array, Array]:
    """The mean and the variance of each row's distance from the mode, under the sites."""
    curvature = {(i, j): rows.clip(0) * (i == j) for (i, j), rows in mode.rows.curvature.items()}
    curvature[0, 0] = precisions
    rows = mode.rows._replace(scores=np.vstack([slopes, mode.rows.scores[1:]]), curvature=curvature)
    moved = replace(mode, rows=rows, whole=mode.marginal.has_few_crossed)
    shifts = _moves(moved, moved.gradient)
    variances = np.maximum(moved.row_covariances[0, 0], np.finfo(float).tiny)
    terms = mode.marginal.layout.terms
    if not any(term.constraints.shape[0] for term in terms if term.predictor == "mean"):
        return shifts, variances
    # At a fixed intercept, effects that must add up to 0 would give away the one that is left out.
    # So the intercept is integrated out too. `left` is what the effects leave of a unit rise in it.
    raised = rows._replace(scores=np.vstack([slopes + precisions, mode.rows.scores[1:]]))
    left = 1 - _moves(moved, replace(moved, rows=raised).gradient - moved.gradient)
    precision = precisions @ left + DEFAULT_SD**-2
    rise = (slopes.sum() - precisions @ shifts) / precision
    return shifts + rise * left, variances + left**2 / precision


def _moves(mode: Mode, gradient: Array) -> Array:
    """How far Newton's step for this gradient of the effects moves each row's log mean."""
    return np.asarray(mode.marginal.system.times(mode.solve(gradient[None])[0])[0])


def _tilted(
    mode: Mode, power: Array, centre: Array, variance: Array, mean: Array, cavity_variance: Array
) -> Array:
    """For the cavity times the true likelihood: the log of its mass, its mean and its variance.

    The nodes follow the present marginal, which is near that product however sharp it is.
    """
    likelihood = mode.marginal.likelihood

    def block(rows: slice) -> Array:
        nodes = centre[rows, None] + np.sqrt(variance[rows, None]) * _NODES
        at = [values[rows, None] for values in mode.predictors]
        counts = likelihood.family.components([at[0] + nodes, *at[1:]])
        logs = counts.log_pmf(likelihood.counts[rows, None])
        cavity = np.log(_NODE_WEIGHTS / _NODE_WEIGHTS.sum()) + _NODES**2 / 2
        cavity = cavity - (nodes - mean[rows, None]) ** 2 / (2 * cavity_variance[rows, None])
        cavity += np.log(variance[rows, None] / cavity_variance[rows, None]) / 2
        probabilities = special.softmax(cavity + power[rows, None] * logs, axis=1)
        first = np.vecdot(probabilities, nodes)
        second = np.vecdot(probabilities, (nodes - first[:, None]) ** 2)
        return np.column_stack([special.logsumexp(cavity + logs, axis=1), first, second])

    return np.asarray(map_rows(block, len(centre), len(_NODES)))
