"""Importance sampling: Pareto-smoothed weights, and the evidence by bridge sampling."""

import numpy as np
from scipy import special

from countbayes.inference.gaussian import Gaussian, Target
from countbayes.numerics import Array

# The values of PSIS: the largest tail, the shortest that can be fitted, the least grid of its fit,
# and the weak prior on its shape, which is worth this many draws.
_DRAWS_A_TAIL_DRAW = 5
_SHORTEST_TAIL = 5
_FEWEST_NODES = 30
_PRIOR_SHAPE = 0.5
_PRIOR_DRAWS = 10
# With this many draws for each parameter, their covariance is a better proposal than Laplace's.
_DRAWS_A_PARAMETER = 50
# In units of Laplace's. Below it the chains are stuck, and span too few directions.
_LEAST_VARIANCE = 1e-8
# Each costs little beside the densities, and far fewer usually reach the fixed point.
_BRIDGE_ITERATIONS = 100


def leave_one_out(log_likelihood: Array) -> tuple[Array, Array]:
    """Each row's log predictive density without itself, and its Pareto k.

    `log_likelihood` is (row, draw). The method is PSIS (Vehtari, Simpson, Gelman, Yao and Gabry).
    """
    draws = log_likelihood.shape[1]
    tail = int(np.ceil(min(draws / _DRAWS_A_TAIL_DRAW, 3 * np.sqrt(draws))))
    if tail < _SHORTEST_TAIL:  # plain weights, and nothing vouches for them
        density = np.log(draws) - special.logsumexp(-log_likelihood, axis=1)
        return density, np.full(len(density), np.inf)
    ordered = np.sort(log_likelihood, axis=1)[:, ::-1]
    weights = np.exp(ordered[:, -1:] - ordered)
    cutoff = weights[:, -tail - 1, None]
    shape, scale = _fit_pareto(weights[:, -tail:] - cutoff)
    quantiles = scale * np.expm1(-shape * np.log1p(-(np.arange(tail) + 0.5) / tail)) / shape
    smoothed = np.where(np.isfinite(shape), np.minimum(cutoff + quantiles, 1), weights[:, -tail:])
    # Weight × likelihood is the same for every draw outside the tail.
    change = np.maximum(smoothed, 1e-300) / np.maximum(weights[:, -tail:], 1e-300)
    total = draws - tail + change.sum(1)
    density = ordered[:, -1] + np.log(total / (weights[:, :-tail].sum(1) + smoothed.sum(1)))
    # A failed fit means either constant weights, which are harmless, or a few that dominate.
    failed = np.where(cutoff[:, 0] > 0.5, 0, np.inf)
    return density, np.where(np.isfinite(shape[:, 0]), shape[:, 0], failed)


def _fit_pareto(excess: Array) -> tuple[Array, Array]:
    """Generalised Pareto shape and scale of sorted rows (Zhang and Stephens 2009)."""
    size = excess.shape[1]
    nodes = _FEWEST_NODES + int(np.sqrt(size))
    spacing = 1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))
    rates = 1 / excess[:, -1:] + spacing / (3 * excess[:, int(size / 4 + 0.5) - 1, None])
    shapes = np.log1p(-rates[:, :, None] * excess[:, None, :]).mean(2)
    profile = size * (np.log(-rates / shapes) - shapes - 1)
    rate = (special.softmax(profile, axis=1) * rates).sum(1, keepdims=True)
    shape = np.log1p(-rate * excess).mean(1, keepdims=True)
    return (size * shape + _PRIOR_DRAWS * _PRIOR_SHAPE) / (size + _PRIOR_DRAWS), -shape / rate


def log_evidence(target: Target, laplace: Gaussian, draws: Array, points: int = 4000) -> float:
    """By bridge sampling (Meng and Wong 1996), with about `points` points from either side."""
    held_out = draws[::2][:: max(1, len(draws) // (2 * points))]
    fitting = draws[1::2]
    proposal = laplace
    if len(fitting) > _DRAWS_A_PARAMETER * draws.shape[1]:
        white = np.linalg.solve(laplace.root, (fitting - laplace.mean).T)
        covariance = np.atleast_2d(np.cov(white))
        if np.linalg.eigvalsh(covariance)[0] > _LEAST_VARIANCE:
            proposal = Gaussian(fitting.mean(0), laplace.root @ np.linalg.cholesky(covariance))
    fresh = np.random.default_rng(0).standard_normal(held_out.shape)
    visited = np.linalg.solve(proposal.root, (held_out - proposal.mean).T).T
    from_proposal, from_target = (
        np.nan_to_num(target.log_density(proposal.colour(white)), nan=-np.inf)
        - proposal.log_density(white)
        for white in (fresh, visited)
    )
    estimate = float(np.median(from_target))
    for _ in range(_BRIDGE_ITERATIONS):
        forward = special.expit(from_proposal - estimate).mean()
        estimate += float(np.log(forward / special.expit(estimate - from_target).mean()))
    return estimate
