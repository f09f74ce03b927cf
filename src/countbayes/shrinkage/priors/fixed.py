"""A prior that is given, not fitted."""

from dataclasses import dataclass

from countbayes.shrinkage.mixture import GammaMixture
from countbayes.shrinkage.priors.base import Estimate, Problem, RatePrior


@dataclass(frozen=True)
class Fixed(RatePrior):
    prior: GammaMixture
    name = "fixed"
    allows_truncation = True

    def estimate(self, problem: Problem) -> Estimate:
        return Estimate(self.prior)
