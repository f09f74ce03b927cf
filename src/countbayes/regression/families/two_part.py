"""Zero-inflated and hurdle forms of any family. The last predictor is the logit of a zero."""

import numpy as np
from scipy.special import expit

from countbayes.numerics import Array
from countbayes.numerics.derivatives import Jet, chain_rule, truncate_at_zero
from countbayes.predictive import Components
from countbayes.regression.families.base import Family


def _softplus(x: Array) -> Array:
    """log(1 + eˣ), several times faster than `np.logaddexp`."""
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


class _TwoPart(Family):
    prefix: str

    def __init__(self, base: Family) -> None:
        self.base = base
        self.name = f"{self.prefix}_{base.name}"
        self.predictors = (*base.predictors, "zeros")

    def components(self, predictors: list[Array]) -> Components:
        base = self.base.components(predictors[:-1])
        truncated = self.floor > 0
        # A truncated count with a vanishing mean is 1, which 0/0 would lose.
        mean = np.maximum(base.mean, 1e-150) if truncated else base.mean
        return base._replace(mean=mean, zero=expit(predictors[-1]), truncated=truncated)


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
        logit, is_zero = predictors[-1], counts == 0
        value, first, second = truncate_at_zero(
            self.base.kernel(counts, predictors[:-1], order),
            self.base.kernel(np.zeros_like(counts), predictors[:-1], order),
        )
        value = np.where(is_zero, logit, value) - _softplus(logit)
        first = [np.where(is_zero, 0, entry) for entry in first]
        second = [[np.where(is_zero, 0, entry) for entry in row] for row in second]
        if order > 0:
            first.append(is_zero - expit(logit))
        if order > 1:
            second.append([*(np.zeros(1) for _ in second), -expit(logit) * expit(-logit)])
        return Jet(value, first, second)
