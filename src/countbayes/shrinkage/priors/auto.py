"""The default prior: mixtures of a few gammas and smooth densities, weighed by their evidence."""

from dataclasses import dataclass

import numpy as np

from countbayes.shrinkage.averaging import few_gammas
from countbayes.shrinkage.averaging.candidate import Average
from countbayes.shrinkage.averaging.exposure import fit_trend
from countbayes.shrinkage.averaging.scale_error import scale_variance
from countbayes.shrinkage.averaging.smooth_density import smooth_densities
from countbayes.shrinkage.data.rows import RateRows
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.shrinkage.model.parametric import MixtureModel
from countbayes.shrinkage.model.trend import FLAT
from countbayes.shrinkage.priors.base import PriorEstimate, PriorProblem, RatePrior

_GUARD_VARIANCE = 0.01
"""The guard adds at most this share to the prior's variance, so its SD stays honest."""
_GUARD_ROWS = 0.5
"""The guard weighs at most this many rows, since no such row has been seen."""


@dataclass(frozen=True)
class Auto(RatePrior):
    """The default prior, "auto": a smooth gamma mixture that is chosen from the data.

    It averages mixtures of a few gammas and smooth densities by their evidence. Its scale follows
    exposure where the rows show that small units differ from large ones. It is deterministic and
    needs no start.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.shrink([0, 0, 0, 1, 2, 4, 7, 12], prior=cb.rate_priors.Auto())
    >>> fit.family
    'auto'
    """

    name = "auto"
    allows_truncation = True

    def estimate(self, problem: PriorProblem) -> PriorEstimate:
        """Find any trend, average the models of what it leaves, and widen by what is in doubt."""
        unit = problem.sample.unit
        data = problem.sample.resolved().scaled(unit)
        truncated = bool(problem.truncated)
        model = MixtureModel(1, truncated)
        modes = few_gammas.grown(model, data)
        compares_sizes = not truncated or _has_repeats(data.rows)
        trend = fit_trend(modes, data) if compares_sizes else FLAT
        rows = trend.applied(data.rows)
        if trend.power:
            modes = few_gammas.grown(model, data._replace(rows=rows))
        candidates = [mode.candidate() for mode in modes]
        candidates += smooth_densities(rows, modes[0].gammas, truncated)
        average = Average.of(candidates)
        gammas = average.mixture()
        if compares_sizes:
            gammas = gammas.blurred(scale_variance(modes, rows, data.rows.exposure))
        prior = GammaMixture._from_gammas(_guarded(gammas, rows.weights.sum()).scaled(unit))
        return PriorEstimate(prior._following(trend.in_units(1 / unit)), average.converged)


def _has_repeats(rows: RateRows) -> bool:
    """Whether most truncated counts exceed 1.

    A 1 that could not have been 0 says next to nothing of its rate. Tables of mostly ones show
    steep trends that vanish when their zeros are put back.
    """
    return bool(rows.quantiles(rows.counts, [0.5])[0] > 1)


def _guarded(gammas: Gammas, rows: float) -> Gammas:
    """With a trace of an exponential, so that a later row unlike any seen keeps its own rate."""
    mean = gammas.mean()
    variation = min(float(gammas.std() / mean), 1)
    weight = min(_GUARD_VARIANCE * variation**2, _GUARD_ROWS / rows)
    guard = Gammas(np.ones(1), np.array([mean]), np.ones(1))
    return Gammas.mixed([gammas, guard], [1 - weight, weight]).support()
