"""The Poisson, whose variance is its mean."""

from functools import partial

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.derivatives import Jet
from countbayes.predictive import Components
from countbayes.regression.families.base import Family
from countbayes.regression.families.fast import KernelMaker, Rows
from countbayes.regression.families.fast.poisson import PoissonKernel


class Poisson(Family):
    """Its variance equals its mean."""

    name = "poisson"
    predictors = ("mean",)

    def kernel(self, counts: Array, predictors: list[Array], order: int) -> Jet:
        mean = np.exp(predictors[0])
        first = [counts - mean] if order > 0 else []
        return Jet(counts * predictors[0] - mean, first, [[-mean]] if order > 1 else [])

    def components(self, predictors: list[Array]) -> Components:
        return Components(np.exp(predictors[0]))

    def third(self, counts: Array, predictors: list[Array], along: int) -> list[list[Array]]:
        return [[-np.exp(predictors[0])]]

    def change_from(self, rows: Rows, mode: Array, dispersion_sd: float) -> KernelMaker:
        return partial(PoissonKernel, rows, mode)
