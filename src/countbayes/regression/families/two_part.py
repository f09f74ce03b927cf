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
    """A count is a structural zero, or else comes from the base family, zeros included."""

    prefix = "zero_inflated"

    def kernel(self, counts: Array, predictors: list[Array], order: int) -> Jet:
        base = self.base.kernel(counts, predictors[:-1], order)
        logit = predictors[-1]
        chance = _not_zero(logit, order)
        shape = np.broadcast_shapes(base.value.shape, logit.shape)
        rows = np.flatnonzero(counts == 0)

        def at_zeros(entry: Array) -> Array:
            return np.broadcast_to(entry, shape).take(rows, axis=0)

        # A positive count is the base's own. Only the zeros, often few, need the dear mixture.
        whole = base.with_predictor().map(lambda entry: np.broadcast_to(entry, shape).copy())
        zeros = _mixture(base.map(at_zeros), at_zeros(logit))
        for entry, part in zip(whole.entries(), zeros.entries(), strict=True):
            entry[rows] = part
        return _plus_last(whole, chance)


def _mixture(base: Jet, logit: Array) -> Jet:
    """log(exp(logit) + P(0)), from the jet of log P(0)."""
    log_odds = base.value - logit
    lift = _softplus(log_odds)
    if not base.first:
        return Jet(logit + lift, [], [])
    structural = np.exp(-lift)
    sampled = np.exp(log_odds - lift)
    mixing_variance = structural * sampled
    jet = chain_rule(base, logit + lift, sampled, mixing_variance)
    jet.first.append(structural)
    if base.second:
        jet.second.append([*(-mixing_variance * slope for slope in base.first), mixing_variance])
    return jet


def _not_zero(logit: Array, order: int) -> Jet:
    """log(1 − π)."""
    value = -_softplus(logit)
    first = [-np.exp(logit + value)] if order > 0 else []
    return Jet(value, first, [[first[0] * np.exp(value)]] if order > 1 else [])


def _plus_last(jet: Jet, last: Jet) -> Jet:
    """Adds, in place, a function of the last predictor alone."""
    jet.value[...] += last.value
    if last.first:
        jet.first[-1] += last.first[0]
    if last.second:
        jet.second[-1][-1] += last.second[0][0]
    return jet


class Hurdle(_TwoPart):
    """A count is zero, or else comes from the truncated base family."""

    prefix = "hurdle"
    floor = 1

    def kernel(self, counts: Array, predictors: list[Array], order: int) -> Jet:
        is_zero = counts == 0
        hurdle = self._hurdle(is_zero, predictors[-1], order)
        positive = Truncated(self.base).kernel(counts, predictors[:-1], order)
        value, first, second = positive.map(lambda entry: np.where(is_zero, 0, entry))
        if order > 1:
            second.append([*(np.zeros(1) for _ in second), hurdle.second[0][0]])
        return Jet(value + hurdle.value, first + hurdle.first, second)

    def _hurdle(self, is_zero: Array, predictor: Array, order: int) -> Jet:
        """The log probability of being zero or not."""
        value, first, second = _not_zero(predictor, order)
        first = [is_zero + slope for slope in first]
        return Jet(np.where(is_zero, predictor, 0) + value, first, second)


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
