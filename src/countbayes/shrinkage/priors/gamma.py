"""One gamma: the negative binomial model."""

from dataclasses import dataclass

from countbayes.shrinkage.model.parametric import Model, matched_point, moment_start
from countbayes.shrinkage.priors.base import Estimate, Problem, RatePrior


@dataclass(frozen=True)
class Gamma(RatePrior):
    """One gamma, by maximum likelihood. Without overdispersion its shape grows very large."""

    name = "gamma"
    allows_truncation = True
    allows_truncated_components = True

    def estimate(self, problem: Problem) -> Estimate:
        sample, truncated, start = problem
        point = moment_start(sample.sketch)
        # A start orders of magnitude off, as from all zeros, is worse than none.
        if start is not None and abs((earlier := matched_point(start))[0] - point[0]) < 3:
            point = earlier
        return Estimate.of(*Model(1, truncated).best(sample, point[None]))
