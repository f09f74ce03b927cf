"""The negative binomial whose variance is mean · (1 + 1/theta): NB1 (Cameron and Trivedi 1986)."""

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.derivatives import Jet, negative_binomial_coefficient
from countbayes.predictive import Components
from countbayes.regression.families.base import Dispersion, Family
from countbayes.regression.priors.densities import LogOfPositive, StandardT

# The size must stay positive where the mean is 0.
_LEAST_LOG_MEAN = -400.0


class NegativeBinomial1(Family):
    """It is the usual negative binomial with the size mean · theta."""

    name = "negative_binomial_1"
    predictors = ("mean", "dispersion")
    # Large counts can vary thousands of times as much as the Poisson's, so the tail is long.
    dispersion = Dispersion("theta", LogOfPositive(StandardT(1), 0, 1), "half-Cauchy(1)")
    has_deviance = False

    def kernel(self, counts: Array, predictors: list[Array], order: int) -> Jet:
        log_size = predictors[0] + predictors[1]
        theta = np.exp(predictors[1])
        size = np.exp(log_size)
        gammas = negative_binomial_coefficient(counts, log_size, order)
        at_zero = -size * np.log1p(1 / theta)
        value = gammas.value + at_zero - counts * np.log1p(theta)
        if order == 0:
            return Jet(value, [], [])
        failure = 1 / (1 + theta)
        by_size = gammas.first[0] + at_zero
        failures = size * failure
        success = theta * failure
        first = [by_size, by_size + failures - counts * success]
        if order == 1:
            return Jet(value, first, [])
        by_size_twice = gammas.second[0][0] + at_zero
        own = failures * (1 + failure) - counts * success * failure
        return Jet(value, first, [[by_size_twice], [by_size_twice + failures, by_size_twice + own]])

    def components(self, predictors: list[Array]) -> Components:
        log_size = np.maximum(predictors[0], _LEAST_LOG_MEAN) + predictors[1]
        return Components(np.exp(predictors[0]), np.exp(log_size))
