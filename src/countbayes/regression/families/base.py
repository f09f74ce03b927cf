"""What a family provides. It never sees the design."""

from abc import ABC, abstractmethod

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.derivatives import Jet
from countbayes.predictive import Components


class Family(ABC):
    name: str
    predictors: tuple[str, ...]
    """"mean" (its log), then any of "dispersion" (log theta) and "zeros" (a logit)."""
    floor = 0
    """The smallest count that depends on the mean. Rows at it pull the mean toward zero."""

    @abstractmethod
    def kernel(self, counts: Array, predictors: list[Array], order: int) -> Jet:
        """Row log-likelihoods and derivatives, less the terms in the count and theta alone."""

    @abstractmethod
    def components(self, predictors: list[Array]) -> Components:
        """The distribution of the count."""

    def logit(self, predictor: str, values: Array) -> Array:
        """A predictor on a scale where the likelihood nears its limits as exp(−|value|)."""
        return values

    def informs(self, predictor: str, counts: Array) -> Array:
        """The rows whose likelihood depends on `predictor`."""
        return np.asarray(counts >= (0 if predictor == "zeros" else self.floor))
