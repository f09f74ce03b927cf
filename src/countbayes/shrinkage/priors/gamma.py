"""One gamma: the negative binomial model."""

from dataclasses import dataclass

from countbayes.shrinkage.model.parametric import MixtureModel, matched_point, moment_start
from countbayes.shrinkage.priors.base import PriorEstimate, PriorProblem, RatePrior


@dataclass(frozen=True)
class Gamma(RatePrior):
    """The prior "gamma": one gamma, fitted by maximum likelihood.

    This is the negative binomial model. Without overdispersion the shape grows very large.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.shrink([0, 0, 0, 1, 2, 4, 7, 12], prior=cb.rate_priors.Gamma())
    >>> fit.family
    'gamma'
    """

    name = "gamma"
    allows_truncation = True
    allows_truncated_components = True

    def estimate(self, problem: PriorProblem) -> PriorEstimate:
        """Climb from the method of moments, or from a start that is near it."""
        sample, truncated, start = problem
        point = moment_start(sample.sketch)
        # A start orders of magnitude off, as from all zeros, is worse than none.
        if start is not None and abs((earlier := matched_point(start))[0] - point[0]) < 3:
            point = earlier
        return PriorEstimate.of(*MixtureModel(1, truncated).best(sample, point[None]))
