"""Importance sampling: Pareto-smoothed weights, and the evidence by bridge sampling."""

import numpy as np
from scipy import special

from countbayes.inference.gaussian import Gaussian, Target
from countbayes.numerics import Array


def leave_one_out(log_likelihood: Array) -> tuple[Array, Array]:
    """Each row's log predictive density without itself, and its Pareto k.

    `log_likelihood` is (row, draw). The method is PSIS (Vehtari, Simpson, Gelman, Yao and Gabry).
    """
    draws = log_likelihood.shape[1]
    tail = int(np.ceil(min(draws / 5, 3 * np.sqrt(draws))))
    if tail < 5:  # too short a tail to fit: plain weights, and nothing vouches for them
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
    nodes = 30 + int(np.sqrt(size))
    spacing = 1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))
    rates = 1 / excess[:, -1:] + spacing / (3 * excess[:, int(size / 4 + 0.5) - 1, None])
    shapes = np.log1p(-rates[:, :, None] * excess[:, None, :]).mean(2)
    profile = size * (np.log(-rates / shapes) - shapes - 1)
    rate = (special.softmax(profile, axis=1) * rates).sum(1, keepdims=True)
    shape = np.log1p(-rate * excess).mean(1, keepdims=True)
    return (size * shape + 5) / (size + 10), -shape / rate


def log_evidence(target: Target, laplace: Gaussian, draws: Array, points: int = 4000) -> float:
    """By bridge sampling (Meng and Wong 1996), with about `points` points from either side."""
    held_out, fitting = draws[::2][:: max(1, len(draws) // (2 * points))], draws[1::2]
    proposal = laplace
    if len(fitting) > 50 * draws.shape[1]:
        white = np.linalg.solve(laplace.root, (fitting - laplace.mean).T)
        covariance = np.atleast_2d(np.cov(white))
        if np.linalg.eigvalsh(covariance)[0] > 1e-8:  # stuck chains span too few directions
            proposal = Gaussian(fitting.mean(0), laplace.root @ np.linalg.cholesky(covariance))
    fresh = np.random.default_rng(0).standard_normal(held_out.shape)
    visited = np.linalg.solve(proposal.root, (held_out - proposal.mean).T).T
    from_proposal, from_target = (
        np.nan_to_num(target.log_density(proposal.colour(white)), nan=-np.inf)
        - proposal.log_density(white)
        for white in (fresh, visited)
    )
    estimate = float(np.median(from_target))
    for _ in range(100):
        forward = special.expit(from_proposal - estimate).mean()
        estimate += float(np.log(forward / special.expit(estimate - from_target).mean()))
    return estimate
