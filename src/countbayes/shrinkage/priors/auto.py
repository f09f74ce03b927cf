"""The default prior: mixtures of a few gammas and a smooth density, weighed by their evidence."""

from dataclasses import dataclass

import numpy as np

from countbayes.shrinkage.averaging import few_gammas
from countbayes.shrinkage.averaging.candidate import Average
from countbayes.shrinkage.averaging.exposure import fit_trend
from countbayes.shrinkage.averaging.smooth_density import smooth_density
from countbayes.shrinkage.gammas import Gammas
from countbayes.shrinkage.mixture import GammaMixture
from countbayes.shrinkage.parametric import Model
from countbayes.shrinkage.priors.base import Estimate, Problem, RatePrior

_GUARD_VARIANCE, _GUARD_ROWS = 0.01, 0.5
"""The guard adds at most this share to the prior's variance, and weighs at most this many rows."""


@dataclass(frozen=True)
class Auto(RatePrior):
    """A smooth gamma mixture chosen from the data. It is deterministic and needs no start.

    Its scale follows exposure where the rows show that small units differ from large ones.
    """

    name = "auto"
    allows_truncation = True

    def estimate(self, problem: Problem) -> Estimate:
        unit = problem.sample.unit
        data = problem.sample.resolved().scaled(unit)
        model = Model(1, problem.truncated)
        modes = few_gammas.grown(model, data)
        trend, trend_variance = fit_trend(modes, data)
        if trend.power:
            data = data._replace(rows=trend.applied(data.rows))
            modes = few_gammas.grown(model, data)
        smooth = smooth_density(data.rows, modes[0].gammas, problem.truncated)
        average = Average.of([*(mode.candidate() for mode in modes), smooth])
        gammas = _guarded(average.mixture().blurred(trend_variance), data.rows.weights.sum())
        prior = GammaMixture.from_gammas(gammas.scaled(unit))
        return Estimate(prior.following(trend.in_units(1 / unit)), average.converged)


def _guarded(gammas: Gammas, rows: float) -> Gammas:
    """With a trace of an exponential, so that a later row unlike any seen keeps its own rate."""
    mean = gammas.mean()
    weight = min(_GUARD_VARIANCE * min(gammas.std() / mean, 1) ** 2, _GUARD_ROWS / rows)
    guard = Gammas(np.ones(1), np.array([mean]), np.ones(1))
    return Gammas.mixed([gammas, guard], [1 - weight, weight]).support()
