"""The nonparametric maximum-likelihood prior of Kiefer and Wolfowitz (1956): point masses."""

from dataclasses import dataclass

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.special import poisson_log_pmf
from countbayes.shrinkage.data.rows import RateRows
from countbayes.shrinkage.data.sample import Extremes
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.grid import fit_weights, nearest_weights, solve_directly
from countbayes.shrinkage.model.likelihood import log_marginal
from countbayes.shrinkage.priors.base import PriorEstimate, PriorProblem, RatePrior

_COMPRESSED_ROWS = 8_000
"""Atoms that are placed on this many rows lose about 0.01 in log-likelihood on all of them."""
_FIRST_ATOMS = 100
"""Raw rates in the first grid, and the most badly fitted rows that get an atom in one round."""
_MOST_ATOMS = 400
"""Data that need more atoms than this in use are too precise to gain from shrinkage."""
_ROUNDS = 24
"""Each halves the gaps between atoms. Most fits settle in about ten."""
_NEGLIGIBLE_GAIN = 1e-7
"""In log-likelihood for each row, over two rounds."""
_FEWEST_ROWS = 1_000
"""A smaller table is held to the gain of this many rows, which is already far below any noise."""
_BAD_FIT = 2.0
"""A row earns an atom if that would gain this much log-likelihood beyond the cost of its weight."""


@dataclass(frozen=True)
class NPMLE(RatePrior):
    """The prior "npmle": the most likely of all distributions, which is a few point masses.

    Its intervals are too narrow, because they trust those few points.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.shrink([0, 0, 0, 1, 2, 4, 7, 12], prior=cb.rate_priors.NPMLE())
    >>> fit.family
    'npmle'
    """

    name = "npmle"

    def estimate(self, problem: PriorProblem) -> PriorEstimate:
        """Fit weights on a grid of atoms, and refine the grid until the likelihood settles."""
        rows = problem.sample.compressed(most=_COMPRESSED_ROWS)
        atoms = first = _first_atoms(rows, problem.sample.extremes)
        negligible = _NEGLIGIBLE_GAIN * max(rows.weights.sum(), _FEWEST_ROWS)
        gammas = problem.start
        scores = [-np.inf] * 2
        for _ in range(_ROUNDS):
            shapes = np.full(len(atoms), np.inf)
            start = nearest_weights(gammas, atoms, shapes)
            found = solve_directly(rows, atoms, shapes, start)
            gammas = found.gammas.support()
            scores.append(found.log[-1].log_likelihood)
            settled = scores[-1] - scores[-3] < negligible
            if settled or len(gammas.weights) > _MOST_ATOMS:
                break
            atoms = _apart(
                np.concatenate([first, _refined(found.gammas), _missed_rates(rows, gammas)])
            )
        weights, atoms, shapes = found.gammas
        found = fit_weights(problem.sample, atoms, shapes, weights)
        return PriorEstimate.on_grid(found._replace(converged=found.converged and settled))


def _first_atoms(rows: RateRows, extremes: Extremes) -> Array:
    """Raw rates, and an even grid in √rate, where Poisson noise has constant size."""
    rates = np.sort(rows.counts / rows.exposure)
    rates[[0, -1]] = extremes.lowest_rate, extremes.highest_rate  # which compression pulls in
    even = np.linspace(np.sqrt(rates[0]), np.sqrt(rates[-1]), _FIRST_ATOMS // 2) ** 2
    typical = np.clip(rows.pooled_rate() * np.geomspace(1e-3, 10, 30), rates[0], rates[-1])
    sampled = rates[np.linspace(0, len(rates) - 1, _FIRST_ATOMS).astype(int)]
    return _apart(np.r_[even, typical, sampled])


def _refined(grid: Gammas) -> Array:
    """The atoms in use, their neighbours, and the points between. Others would only slow it."""
    atoms = grid.means
    used = grid.weights > 0
    middles = ((atoms[1:] + atoms[:-1]) / 2)[used[1:] | used[:-1]]
    beside = atoms[np.convolve(used, np.ones(3))[1:-1] > 0]
    return np.concatenate([beside, middles])


def _missed_rates(rows: RateRows, prior: Gammas) -> Array:
    """The raw rates of the rows that the prior fits worst."""
    counts, exposure, weights = rows
    shortfall = poisson_log_pmf(counts, counts) - log_marginal(prior, counts, exposure)
    worst = np.argsort(-shortfall)[:_FIRST_ATOMS]
    worst = worst[shortfall[worst] > _BAD_FIT + np.log(weights.sum() / weights[worst])]
    return np.asarray(counts[worst] / exposure[worst])


def _apart(atoms: Array) -> Array:
    """Sorted, without those that differ only by rounding."""
    atoms = np.sort(atoms)
    return np.asarray(atoms[np.r_[True, atoms[1:] > atoms[:-1] * (1 + 1e-11)]])
