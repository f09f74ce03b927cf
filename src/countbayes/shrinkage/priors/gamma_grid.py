"""Given gammas, with fitted weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from countbayes.errors import InputError, check_limit
from countbayes.shrinkage.model.grid import fit_weights, nearest_weights
from countbayes.shrinkage.model.mixture import GammaMixture, parameter_column
from countbayes.shrinkage.priors.base import MOST_COMPONENTS, PriorEstimate, PriorProblem, RatePrior


@dataclass(frozen=True, eq=False)
class GammaGrid(RatePrior):
    """A prior of given gammas, with fitted weights.

    Parameters
    ----------
    shapes, rates : float or array of shape (components,)
        Component k is Gamma(shapes[k], rates[k]). One number serves for every component.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.shrink([0, 0, 0, 1, 2, 4, 7, 12], prior=cb.rate_priors.GammaGrid(2, [0.2, 4]))
    >>> fit.family
    'gamma_grid'
    """

    shapes: Any
    rates: Any
    name = "gamma_grid"

    def __post_init__(self) -> None:
        shapes = parameter_column(self.shapes, "shapes")
        rates = parameter_column(self.rates, "rates", len(shapes) if len(shapes) > 1 else None)
        if not len(shapes) or not len(rates):
            raise InputError("'shapes' or 'rates' is empty. Give at least one component.")
        check_limit("components", len(rates), MOST_COMPONENTS, "Use a coarser grid.")
        vars(self).update(shapes=np.resize(shapes, len(rates)), rates=rates)
        super().__post_init__()

    def estimate(self, problem: PriorProblem) -> PriorEstimate:
        """The best weights on the given gammas, by mix-SQP."""
        means = self.shapes / self.rates
        start = nearest_weights(problem.start, means, self.shapes)
        found = fit_weights(problem.sample, means, self.shapes, start)
        prior = GammaMixture(found.gammas.weights, self.shapes, self.rates)
        return PriorEstimate.on_grid(found)._replace(prior=prior)
