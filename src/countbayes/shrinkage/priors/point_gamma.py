"""A point mass plus a gamma."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from countbayes.errors import InputError
from countbayes.shrinkage.model.mixture import checked_rate
from countbayes.shrinkage.model.parametric import Model, matched_point, moment_start
from countbayes.shrinkage.priors.base import Estimate, Problem, RatePrior
from countbayes.shrinkage.priors.gamma import Gamma


@dataclass(frozen=True)
class PointGamma(RatePrior):
    """Some rows have exactly the rate `at`; the rest follow a gamma."""

    at: float = 0.0
    name = "point_gamma"
    allows_truncation = True

    def __post_init__(self) -> None:
        checked_rate("at", self.at)

    def estimate(self, problem: Problem) -> Estimate:
        sample, truncated, start = problem
        model = Model(1, truncated, float(self.at))
        if truncated and self.at == 0:
            raise InputError(
                "Rows of rate 0 are never seen in truncated counts, so their share cannot be "
                "learned. Use prior='gamma', or PointGamma(at=) with a positive rate."
            )
        if start is not None and np.isinf(start.shapes).tolist() == [False, True]:
            share = logit(np.clip(start.weights[0], 0.01, 0.99))
            return Estimate.of(
                *model.best(sample, np.r_[matched_point(start.take([0])), share][None])
            )
        single = matched_point(Gamma().estimate(problem).prior.as_gammas())
        mean = moment_start(sample.sketch)[0]
        starts = [
            [*single, 4],
            [mean + 0.7, single[1] + 1, 0],
            [mean + 2, 1, -2],
            [mean - 1, 0, -2],
        ]
        return Estimate.of(*model.best(sample, np.array(starts)))
