"""The negative binomial whose variance is mean + mean²/theta."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.derivatives import (
    Jet,
    negative_binomial_coefficient,
    negative_binomial_kernel,
)
from countbayes.predictive import Components
from countbayes.regression.families.base import Family, Split
from countbayes.regression.families.fast import KernelMaker, Rows
from countbayes.regression.families.fast.negative_binomial import NegativeBinomialKernel, radius_for
from countbayes.regression.families.theta_term import ThetaTerm


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """A gamma mixture of Poissons, with variance μ + μ²/theta."""

    has_gamma_functions: bool = True
    """False in the part of a `Split` that leaves them out."""
    name = "negative_binomial"
    predictors = ("mean", "dispersion")

    def kernel(self, counts: Array, predictors: list[Array], order: int) -> Jet:
        jet = negative_binomial_kernel(counts, predictors[0], predictors[1], order)
        if self.has_gamma_functions:
            gammas = negative_binomial_coefficient(counts, predictors[1], order)
            jet.value[...] += gammas.value
            if order > 0:
                jet.first[1] += gammas.first[0]
            if order > 1:
                jet.second[1][1] += gammas.second[0][0]
        return jet

    def components(self, predictors: list[Array]) -> Components:
        return Components(np.exp(predictors[0]), np.exp(predictors[1]))

    def split(self, counts: Array, weights: Array) -> Split:
        return Split(NegativeBinomial(has_gamma_functions=False), ThetaTerm(counts, weights))

    def change_from(self, rows: Rows, mode: Array, dispersion_sd: float) -> KernelMaker | None:
        radius = radius_for(rows, dispersion_sd)
        return None if radius is None else partial(NegativeBinomialKernel, rows, mode, radius)
