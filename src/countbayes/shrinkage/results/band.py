"""How far the counts leave the prior's density in doubt.

The fitted density g is bent smoothly, to g · exp(Σ εⱼ Tⱼ), as in Efron's (2016) g-modelling. Each
Tⱼ is a bump in the shape of a gamma density, so its posterior means are exact. The band is the
normal approximation to the posterior of ε.
"""

import numpy as np
from scipy import special

from countbayes.errors import tail_probabilities
from countbayes.numerics import Array
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import factors_of, log_marginal, map_posteriors
from countbayes.shrinkage.results.fit import ShrinkageFit

_CENTRES = [0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995]
"""The prior's quantiles at which the bumps peak."""
_TILT_SD = 0.7
"""Before the counts are seen, a bump may well double or halve the density under it."""
_MOST_ROWS = 4_000
"""Evenly spaced rows of this number stand for all."""
_WIDEST = 0.7
"""A bump's SD in log rate. A wider one would be all but flat."""
_NARROWEST = 1e-4
"""Where quantiles coincide, as at a point mass, a bump still needs some width."""
_SHARPEST = 1e10
"""Point masses are taken for gammas of this shape."""


def density_band(fit: ShrinkageFit, rates: Array, level: float) -> Array:
    """Pointwise limits for the prior's density at `rates`, of shape (2, rate)."""
    centres = fit.prior.ppf(_CENTRES)
    centres = np.unique(centres[centres > 0])
    if len(centres) < 2:
        return np.full((2, len(rates)), np.nan)
    powers = np.clip(np.gradient(np.log(centres)), _NARROWEST, _WIDEST) ** -2

    def bumps(gammas: Gammas) -> Array:
        return _mean_bumps(gammas, centres, powers)

    prior = fit.prior._as_gammas()
    usual = bumps(prior.take(np.s_[:, None]))
    _, rows, _, factors = fit._model()
    chosen, weights = _spaced(rows.weights)
    counts, exposure, _ = rows.take(chosen)
    factors = factors_of(factors, chosen)
    scores = map_posteriors(bumps, prior, counts, exposure, shape_factors=factors) - usual
    if fit.truncated:
        at_zero = map_posteriors(bumps, prior, 0 * counts, exposure) - usual
        scores += at_zero / np.expm1(-log_marginal(prior, 0 * counts, exposure))[:, None]
    precision = scores.T @ (weights[:, None] * scores) + np.eye(len(centres)) / _TILT_SD**2
    ratios = rates[:, None] / centres
    heights = np.exp(powers * (np.log(ratios) - ratios + 1)) - usual
    sds = np.sqrt(np.vecdot(heights, np.linalg.solve(precision, heights.T).T))
    quantiles = special.ndtri(tail_probabilities(level))
    return np.asarray(fit.prior.pdf(rates) * np.exp(quantiles[:, None] * sds))


def _spaced(weights: Array) -> tuple[Array, Array]:
    """Positions and weights of rows that stand for all."""
    if len(weights) <= _MOST_ROWS:
        return np.arange(len(weights)), weights
    step = weights.sum() / _MOST_ROWS
    chosen = np.searchsorted(weights.cumsum(), step * (np.arange(_MOST_ROWS) + 0.5))
    return chosen, np.full(_MOST_ROWS, step)


def _mean_bumps(gammas: Gammas, centres: Array, powers: Array) -> Array:
    """E[(r e^(1 − r))^power], where r is the rate over a centre, of shape (row, bump)."""
    weights, means, shapes = (field[..., None] for field in gammas)
    shapes = np.minimum(shapes, _SHARPEST)
    scales = means / shapes / centres
    logs = special.gammaln(powers) - special.betaln(shapes, powers) + powers * (1 + np.log(scales))
    logs -= (shapes + powers) * np.log1p(powers * scales)
    return np.asarray((weights * np.exp(logs)).sum(0))
