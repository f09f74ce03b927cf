"""How the rows rank, from their posteriors."""

import numpy as np

from countbayes.errors import tail_probabilities
from countbayes.numerics import Array, Seed
from countbayes.shrinkage.results.posterior import RatePosterior

_JOINT_DRAWS = 2_000
"""They put 50 draws in each tail of a 95% interval."""
_SIMULATED_ROWS = 2_000
"""With more rows, ranking every draw would be too slow."""


def rank_summary(posterior: RatePosterior, level: float, seed: Seed) -> tuple[Array, Array, Array]:
    """Each row's expected rank and an interval for it; 1 is the highest rate.

    Rates tied at a point mass share their middle rank, and the interval spans the whole tie.
    """
    tails = tail_probabilities(level)
    rows = len(posterior)
    if rows > _SIMULATED_ROWS:
        return _ranks_among_many(posterior, tails, seed)
    draws = posterior.rvs(_JOINT_DRAWS, seed).T
    best, worst = np.stack([_rank_range(np.sort(draw), draw) for draw in draws], axis=1)
    lower = np.quantile(best, tails[0], axis=0, method="inverted_cdf")
    upper = np.quantile(worst, tails[1], axis=0, method="inverted_cdf")
    return (best + worst).mean(0) / 2, lower, upper


def _rank_range(ascending: Array, rates: Array) -> Array:
    """1 + how many of `ascending` exceed each rate, and how many reach it."""
    above = len(ascending) - np.searchsorted(ascending, rates, side="right")
    return np.array([above + 1, len(ascending) - np.searchsorted(ascending, rates, side="left")])


def _ranks_among_many(
    posterior: RatePosterior, tails: tuple[float, float], seed: Seed
) -> tuple[Array, Array, Array]:
    """Among many rows, a rate all but fixes its rank: read it off pooled draws of all rows."""
    rows = len(posterior)
    repeats = -(-2_000_000 // rows)
    pooled = np.sort(posterior.rvs(repeats, seed), axis=None)
    nodes, weights = np.polynomial.legendre.leggauss(12)
    quantiles = posterior.ppf([*tails, *(nodes + 1) / 2])
    best, worst = _rank_range(pooled, quantiles)
    above = (best - 1) / repeats
    reaching = worst / repeats
    estimate = 1 + (above + reaching)[:, 2:] @ weights / 4 * (rows - 1) / rows
    lower = np.clip(np.floor(above[:, 1] + 1), 1, rows).astype(int)
    return estimate, lower, np.clip(np.ceil(reaching[:, 0]), lower, rows).astype(int)
