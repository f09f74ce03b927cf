"""Two gammas, as in DuMouchel's (1999) gamma-Poisson shrinker."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from countbayes.numerics import Array
from countbayes.shrinkage.data.rows import COMPONENTS, RateRows
from countbayes.shrinkage.data.sample import Sample
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import total_log_likelihood
from countbayes.shrinkage.model.parametric import MixtureModel, matched_point, moment_start
from countbayes.shrinkage.priors.base import PriorEstimate, PriorProblem, RatePrior
from countbayes.shrinkage.priors.gamma import Gamma

_DUMOUCHEL_START = Gammas(np.array([1 / 3, 2 / 3]), np.array([2.0, 0.5]), np.array([0.2, 2.0]))
"""The start of his paper: a third of Gamma(0.2, 0.1), and the rest Gamma(2, 4)."""
_AS_GOOD = 1.0
"""Counts cannot choose between two peaks whose log-likelihoods differ by less."""


@dataclass(frozen=True)
class TwoGamma(RatePrior):
    """The prior "two_gamma": two gammas, as in DuMouchel's gamma-Poisson shrinker.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.shrink([0, 0, 0, 1, 2, 4, 7, 12], prior=cb.rate_priors.TwoGamma())
    >>> fit.family
    'two_gamma'
    """

    name = "two_gamma"
    allows_truncation = True
    allows_truncated_components = True

    def estimate(self, problem: PriorProblem) -> PriorEstimate:
        """The best of several climbs, since this likelihood has local maxima."""
        sample, truncated, start = problem
        if start is not None and np.isfinite(start.shapes).tolist() == [True, True]:
            parts = [matched_point(start.take([k])) for k in (0, 1)]
            starts = np.r_[*parts, logit(np.clip(start.weights[0], 1e-3, 1 - 1e-3))][None]
        else:
            # Starting at the best single gamma guarantees a score at least as good as its.
            single = Gamma().estimate(problem).prior._as_gammas()
            mean, shape = np.log([single.means[0], single.shapes[0]])
            zero_inflated = [mean - 8, 0, mean + 0.3, min(shape, 5) + 0.5, -1]
            nested = [[mean, shape, mean, shape, 0], zero_inflated]
            starts = np.vstack([nested, split_starts(sample.sketch)])
        gammas, converged = MixtureModel(2, truncated).best(sample, starts)
        if truncated == COMPONENTS and start is None:
            gammas, converged = _customary(sample, gammas, converged)
        return PriorEstimate.of(gammas.take(np.argsort(gammas.means)), converged)


def _customary(sample: Sample, best: Gammas, converged: bool) -> tuple[Gammas, bool]:
    """The peak that DuMouchel's start leads to, as in published scores, unless `best` is better."""
    model = MixtureModel(2, COMPONENTS)
    usual, is_peak = model.best(sample, model.point(_DUMOUCHEL_START)[None])
    usual_value, best_value = sample.shards.sum(
        lambda rows: [total_log_likelihood(prior, rows, COMPONENTS) for prior in (usual, best)]
    )
    return (usual, True) if is_peak and usual_value > best_value - _AS_GOOD else (best, converged)


def split_starts(rows: RateRows) -> Array:
    """Starts that part low rates from high ones at several places, and a narrow from a wide."""
    mean, shape = moment_start(rows)
    rates = (rows.counts + 0.5) / (rows.exposure + 0.5 / np.exp(mean))
    starts = [[mean, shape + 2, mean, shape - 1, 1]]
    for cut in np.unique(rows.quantiles(rates, [0.15, 0.5, 0.85, 0.97])):
        low = rates <= cut * (1 + 1e-9)
        if not low.all():
            odds = np.log(rows.weights[low].sum() / rows.weights[~low].sum())
            parts = [np.minimum(moment_start(rows.take(side)), [np.inf, 3]) for side in (low, ~low)]
            starts.append([*parts[0], *parts[1], odds])
    return np.array(starts)
