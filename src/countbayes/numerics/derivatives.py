"""Row log-likelihoods with their derivatives, shared by regression and shrinkage."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from countbayes.numerics import Array, special


class Jet(NamedTuple):
    """A value, its gradient, and the lower triangle of its Hessian: `second[i][j]`, j ≤ i.

    Lists beyond the order that was asked for are empty. Entries broadcast against `value`.
    """

    value: Array
    first: list[Array]
    second: list[list[Array]]

    def entries(self) -> list[Array]:
        """The value and every derivative."""
        return [self.value, *self.first, *(entry for row in self.second for entry in row)]

    def map(self, function: Callable[[Array], Array]) -> "Jet":
        """With `function` applied to each of its entries."""
        first = [function(entry) for entry in self.first]
        return Jet(function(self.value), first, [[*map(function, row)] for row in self.second])

    def with_predictor(self) -> "Jet":
        """As a function of one more predictor, on which it does not depend."""
        zero = np.zeros((), self.value.dtype)
        first = [*self.first, zero] if self.first else []
        return Jet(self.value, first, [*self.second, [zero] * len(first)] if self.second else [])


def negative_binomial_kernel(counts: Array, log_mean: Array, log_theta: Array, order: int) -> Jet:
    """The log pmf less `negative_binomial_coefficient`, in (log mean, log theta)."""
    theta = np.exp(log_theta)
    log_odds = log_mean - log_theta
    odds = np.exp(log_odds)
    spread = np.log1p(odds)
    # The subtraction saves a logarithm, but huge counts would magnify its rounding.
    small = counts.max(initial=0) < 1e7
    value = np.subtract(log_odds, spread, out=log_odds) if small else -np.log1p(1 / odds)
    value *= counts
    spread *= -theta
    value += spread
    if order == 0:
        return Jet(value, [], [])
    score = odds * -theta
    score += counts
    if order == 1:  # samplers spend their time here, so the arrays are reused
        odds += 1
        score /= odds
        spread -= score
        return Jet(value, [score, spread], [])
    failure = 1 / (1 + odds)
    score *= failure
    success = odds * failure
    curvature = -(counts + theta) * success * failure
    cross = score * success
    return Jet(
        value, [score, spread - score], [[curvature], [cross, theta * success + spread - cross]]
    )


def negative_binomial_coefficient(counts: Array, log_theta: Array, order: int) -> Jet:
    """The part of the log pmf that is free of the mean, in log theta. It is 0 for a zero count."""
    theta = np.exp(log_theta)
    first = [special.log_coefficient_slope(counts, theta)] if order > 0 else []
    second = [[first[0] + special.log_coefficient_curvature(counts, theta)]] if order > 1 else []
    return Jet(special.log_coefficient(counts, theta), first, second)


def chain_rule(inner: Jet, value: Array, slope: Array, curvature: Array) -> Jet:
    """The jet of f(inner), given f, f' and f'' at `inner.value`."""
    second = [
        [slope * entry + curvature * inner.first[i] * inner.first[j] for j, entry in enumerate(row)]
        for i, row in enumerate(inner.second)
    ]
    return Jet(value, [slope * entry for entry in inner.first], second)


def truncate_at_zero(whole: Jet, at_zero: Jet) -> Jet:
    """Log P(y) − log(1 − P(0)), from the jets of log P(y) and log P(0)."""
    odds = 1 / np.expm1(-at_zero.value)
    lift = chain_rule(at_zero, -np.log(-np.expm1(at_zero.value)), odds, odds * (1 + odds))
    first = [a + b for a, b in zip(whole.first, lift.first, strict=True)]
    second = [
        [a + b for a, b in zip(*rows, strict=True)]
        for rows in zip(whole.second, lift.second, strict=True)
    ]
    return Jet(whole.value + lift.value, first, second)
