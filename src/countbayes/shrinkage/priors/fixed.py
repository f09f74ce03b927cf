"""A prior that is given, not fitted."""

from dataclasses import dataclass

from countbayes.errors import check_limit
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.shrinkage.priors.base import MOST_COMPONENTS, PriorEstimate, PriorProblem, RatePrior


@dataclass(frozen=True)
class Fixed(RatePrior):
    """What `prior=` makes of a `GammaMixture`."""

    prior: GammaMixture
    name = "fixed"
    allows_truncation = True
    allows_truncated_components = True

    def __post_init__(self) -> None:
        components = len(self.prior._as_gammas().weights)
        check_limit("components", components, MOST_COMPONENTS, "Merge similar components.")

    def estimate(self, problem: PriorProblem) -> PriorEstimate:
        """The given prior, whatever the rows."""
        return PriorEstimate(self.prior)
