"""Mixtures of exponentials: priors whose density only decreases."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from countbayes.errors import InputError, check_between, check_limit
from countbayes.numerics import Array
from countbayes.shrinkage.data.sample import Sample
from countbayes.shrinkage.model.grid import fit_weights, nearest_weights
from countbayes.shrinkage.model.mixture import parameter_column
from countbayes.shrinkage.priors.base import MOST_COMPONENTS, PriorEstimate, PriorProblem, RatePrior


@dataclass(frozen=True, eq=False)
class ExponentialMixture(RatePrior):
    """The prior "exponential_mixture": exponentials on a grid, with fitted weights.

    Its density can only decrease. Give at most one of the three options.

    Parameters
    ----------
    ratio : float
        The spacing of a geometric grid of means that spans the data. It runs from a twentieth of
        min(max(count, 1) / exposure) to the first mean at or past 2 · max(count / exposure).
    means : array of shape (components,), optional
        The exponentials' means.
    rates : array of shape (components,), optional
        The reciprocals of their means.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.shrink([0, 0, 0, 1, 2, 4, 7, 12], prior=cb.rate_priors.ExponentialMixture(1.5))
    >>> fit.family
    'exponential_mixture'
    """

    ratio: float = 2.0
    means: Any = None
    rates: Any = None
    name = "exponential_mixture"

    def __post_init__(self) -> None:
        check_between("ratio", self.ratio, 1)
        given = [name for name in ("means", "rates") if getattr(self, name) is not None]
        if len(given) + (self.ratio != 2) > 1:
            raise InputError("Give only one of ratio=, means= and rates=.")
        for name in given:
            vars(self)[name] = column = parameter_column(getattr(self, name), name)
            if not len(column):
                raise InputError(f"{name!r} is empty. Give at least one component.")
            check_limit("components", len(column), MOST_COMPONENTS, "Use a coarser grid.")
        fewest = np.ceil(np.log(40) / np.log(self.ratio))  # whatever the counts
        check_limit("components or more", fewest, MOST_COMPONENTS, "Choose a larger ratio.")
        super().__post_init__()

    def _grids(self, smallest: Array, largest: Array) -> tuple[Array, Array]:
        """Means (problem, component) and how many of them each problem uses.

        The arguments are each problem's min(max(count, 1)/exposure) and max(count/exposure).
        """
        if self.means is not None or self.rates is not None:
            means = 1 / self.rates if self.means is None else self.means
            return np.tile(means, (len(smallest), 1)), np.full(len(smallest), len(means))
        # The allowance keeps an exact power from gaining a component by rounding.
        steps = np.log(np.maximum(40 * largest / smallest, 1)) / np.log(self.ratio)
        sizes = np.ceil(steps - 1e-9) + 1
        check_limit("components", sizes.max(), MOST_COMPONENTS, "Choose a larger ratio.")
        return 0.05 * smallest[:, None] * self.ratio ** np.arange(sizes.max()), sizes.astype(int)

    def _grid(self, sample: Sample) -> Array:
        ends = np.array([[sample.extremes.finest_rate], [sample.extremes.highest_rate]])
        return np.asarray(self._grids(*ends)[0][0])

    def estimate(self, problem: PriorProblem) -> PriorEstimate:
        """The best weights on the grid, by mix-SQP."""
        means = self._grid(problem.sample)
        shapes = np.ones(len(means))
        start = nearest_weights(problem.start, means, shapes)
        return PriorEstimate.on_grid(fit_weights(problem.sample, means, shapes, start))
