"""The Poisson and the negative binomial."""

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.derivatives import Jet, negative_binomial_kernel
from countbayes.predictive import Components
from countbayes.regression.families.base import Family


class Poisson(Family):
    name = "poisson"
    predictors = ("mean",)

    def kernel(self, counts: Array, predictors: list[Array], order: int) -> Jet:
        mean = np.exp(predictors[0])
        first = [counts - mean] if order > 0 else []
        return Jet(counts * predictors[0] - mean, first, [[-mean]] if order > 1 else [])

    def components(self, predictors: list[Array]) -> Components:
        return Components(np.exp(predictors[0]))


class NegativeBinomial(Family):
    name = "negative_binomial"
    predictors = ("mean", "dispersion")

    def kernel(self, counts: Array, predictors: list[Array], order: int) -> Jet:
        return negative_binomial_kernel(counts, predictors[0], predictors[1], order)

    def components(self, predictors: list[Array]) -> Components:
        return Components(np.exp(predictors[0]), np.exp(predictors[1]))
