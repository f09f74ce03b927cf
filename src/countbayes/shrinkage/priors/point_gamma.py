"""A point mass plus a gamma."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from countbayes.errors import InputError
from countbayes.shrinkage.model.mixture import checked_rate
from countbayes.shrinkage.model.parametric import MixtureModel, matched_point, moment_start
from countbayes.shrinkage.priors.base import PriorEstimate, PriorProblem, RatePrior
from countbayes.shrinkage.priors.gamma import Gamma


@dataclass(frozen=True)
class PointGamma(RatePrior):
    """The prior "point_gamma": some rows have exactly one rate, and the rest follow a gamma.

    Parameters
    ----------
    at : float
        The rate of the point mass. Truncated counts need one above 0.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.shrink([0, 0, 0, 1, 2, 4, 7, 12], prior=cb.rate_priors.PointGamma(at=0))
    >>> fit.family
    'point_gamma'
    """

    at: float = 0.0
    name = "point_gamma"
    allows_truncation = True

    def __post_init__(self) -> None:
        checked_rate("at", self.at)

    def estimate(self, problem: PriorProblem) -> PriorEstimate:
        """The best of several climbs, with the point mass's weight small and large."""
        sample, truncated, start = problem
        model = MixtureModel(1, truncated, float(self.at))
        if truncated and self.at == 0:
            raise InputError(
                "Rows of rate 0 are never seen in truncated counts, so their share cannot be "
                "learned. Use prior='gamma', or PointGamma(at=) with a positive rate."
            )
        if start is not None and np.isinf(start.shapes).tolist() == [False, True]:
            log_odds = logit(np.clip(start.weights[0], 0.01, 0.99))
            return PriorEstimate.of(
                *model.best(sample, np.r_[matched_point(start.take([0])), log_odds][None])
            )
        single = matched_point(Gamma().estimate(problem).prior._as_gammas())
        mean = moment_start(sample.sketch)[0]
        starts = [
            [*single, 4],
            [mean + 0.7, single[1] + 1, 0],
            [mean + 2, 1, -2],
            [mean - 1, 0, -2],
        ]
        return PriorEstimate.of(*model.best(sample, np.array(starts)))
