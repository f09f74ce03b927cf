"""What a family provides: its whole log density, and its distribution for prediction."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.derivatives import Jet
from countbayes.predictive import Components
from countbayes.regression.families.fast import KernelMaker, Rows
from countbayes.regression.priors.densities import Density, TowardPoisson

# A central difference over this step in a predictor is accurate to about eight digits.
_DIFFERENCE_STEP = 1e-4


class Dispersion(NamedTuple):
    """A family's own positive parameter. The predictor "dispersion" is its log."""

    name: str
    prior: Density
    """The default, of its log."""
    description: str


THETA = Dispersion("theta", TowardPoisson(), "1/sqrt(theta) ~ exponential(1)")


class Split(NamedTuple):
    """A log-likelihood in two parts, for rows that share one dispersion."""

    family: "Family"
    """Its kernel leaves out the terms in the count and the dispersion alone, which are 0 at 0."""
    rest: Callable[[Array, int], Jet]
    """Those terms' sum over the rows, for each of some log dispersions, to the given order."""


class Family(ABC):
    """A distribution of counts, written in its linear predictors. It never sees the design."""

    name: str
    predictors: tuple[str, ...]
    """"mean" (its log), then any of "dispersion" and "zeros"."""
    dispersion = THETA
    floor = 0
    """The smallest count that depends on the mean. Rows at it draw the mean toward zero."""
    least = 0
    """The smallest count that can occur."""
    has_deviance = True
    """Whether a count is likeliest at a mean equal to it, whatever the dispersion."""
    can_rule_out_counts = False
    """Whether some parameters make a large count impossible."""
    is_plain = True
    """Whether the mean count is the exponential of the first predictor."""

    @abstractmethod
    def kernel(self, counts: Array, predictors: list[Array], order: int) -> Jet:
        """Each row's log-likelihood and its derivatives up to `order`, as new arrays.

        A term in the count alone may be left out, if it is 0 for a count of 0.
        """

    @abstractmethod
    def components(self, predictors: list[Array]) -> Components:
        """The distribution of the count."""

    def informs(self, predictor: str, counts: Array) -> Array:
        """The rows whose likelihood depends on `predictor`."""
        return np.asarray(counts >= (0 if predictor == "zeros" else self.floor))

    def logit(self, predictor: str, values: Array) -> Array:
        """A predictor on a scale where the likelihood nears its limits as exp(−|value|)."""
        return values

    # The rest are only for speed.

    def third(self, counts: Array, predictors: list[Array], along: int) -> list[list[Array]]:
        """How the kernel's second derivatives change with one predictor."""
        sides = []
        for step in (_DIFFERENCE_STEP, -_DIFFERENCE_STEP):
            moved = [values + step * (i == along) for i, values in enumerate(predictors)]
            sides.append(self.kernel(counts, moved, 2).second)
        return [
            [(ahead - behind) / (2 * _DIFFERENCE_STEP) for ahead, behind in zip(*rows, strict=True)]
            for rows in zip(*sides, strict=True)
        ]

    def split(self, counts: Array, weights: Array) -> Split | None:
        """A cheaper form for rows that share one dispersion, if there is one."""
        return None

    def change_from(self, rows: Rows, mode: Array, dispersion_sd: float) -> KernelMaker | None:
        """A fast kernel for chains, of the change from the `mode`, if there is one.

        `dispersion_sd` is the posterior SD of the log dispersion.
        """
        return None
