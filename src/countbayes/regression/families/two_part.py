"""Zero-inflated and hurdle forms of any family. The last predictor gives the chance of a zero."""

import numpy as np
from scipy.special import expit

from countbayes.numerics import Array
from countbayes.numerics.derivatives import Jet, chain_rule
from countbayes.predictive import Components
from countbayes.regression.families.base import Family
from countbayes.regression.families.truncated import Truncated, Wrapper


def _softplus(x: Array) -> Array:
    """log(1 + eˣ), several times faster than `np.logaddexp`."""
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


class _TwoPart(Wrapper):
    def __init__(self, base: Family) -> None:
        super().__init__(base)
        self.predictors = (*base.predictors, "zeros")

    def components(self, predictors: list[Array]) -> Components:
        other = Truncated(self.base) if self.floor else self.base
        zero = expit(self.logit("zeros", predictors[-1]))
        return other.components(predictors[:-1])._replace(zero=zero)


class ZeroInflated(_TwoPart):
    prefix = "zero_inflated"

    def kernel(self, counts: Array, predictors: list[Array], order: int) -> Jet:
        logit = predictors[-1]
        base = self.base.kernel(counts, predictors[:-1], order)
        log_odds = np.where(counts == 0, logit - base.value, -np.inf)
        value = np.where(counts == 0, logit + _softplus(-log_odds), base.value) - _softplus(logit)
        if order == 0:
            return Jet(value, [], [])
        structural, share = 1 / (1 + np.exp(-log_odds)), expit(logit)
        sampled = 1 / (1 + np.exp(log_odds))
        bend = structural * sampled
        jet = chain_rule(base, value, sampled, bend)
        jet.first.append(structural - share)
        if order > 1:
            jet.second.append([*(-bend * g for g in base.first), bend - share * expit(-logit)])
        return jet


class Hurdle(_TwoPart):
    prefix = "hurdle"
    floor = 1

    def kernel(self, counts: Array, predictors: list[Array], order: int) -> Jet:
        is_zero = counts == 0
        hurdle = self._hurdle(is_zero, predictors[-1], order)
        value, first, second = Truncated(self.base).kernel(counts, predictors[:-1], order)
        value = np.where(is_zero, 0, value) + hurdle.value
        first = [np.where(is_zero, 0, entry) for entry in first]
        second = [[np.where(is_zero, 0, entry) for entry in row] for row in second]
        if order > 1:
            second.append([*(np.zeros(1) for _ in second), hurdle.second[0][0]])
        return Jet(value, first + hurdle.first, second)

    def _hurdle(self, is_zero: Array, predictor: Array, order: int) -> Jet:
        """The log probability of being zero or not."""
        first = [is_zero - expit(predictor)] if order > 0 else []
        second = [[-expit(predictor) * expit(-predictor)]] if order > 1 else []
        return Jet(np.where(is_zero, predictor, 0) - _softplus(predictor), first, second)


class ExposedHurdle(Hurdle):
    """P(0) = exp(−exp(−predictor)), where the predictor has the offset −log(exposure).

    With this complementary log-log link, first events come at a steady rate, and the Poisson is a
    special case.
    """

    def logit(self, predictor: str, values: Array) -> Array:
        if predictor != "zeros":
            return values
        rate = np.exp(-values)
        return np.asarray(-rate - np.log(-np.expm1(-rate)))

    def _hurdle(self, is_zero: Array, predictor: Array, order: int) -> Jet:
        rate = np.exp(-predictor)
        crossing = -np.expm1(-rate)
        value = np.where(is_zero, -rate, np.log(crossing))
        slope = rate / np.expm1(rate)
        first = [np.where(is_zero, rate, -slope)] if order > 0 else []
        second = [[np.where(is_zero, -rate, slope * (1 - rate / crossing))]] if order > 1 else []
        return Jet(value, first, second)
