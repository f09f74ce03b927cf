"""The negative binomial's gamma functions, summed over rows that share one theta."""

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.derivatives import Jet, negative_binomial_coefficient

# The gamma functions of one count cost as much as this many logs.
_LOGS_A_GAMMA = 20


class ThetaTerm:
    """Σ weights · log[Γ(count + theta) / (Γ(theta) count!)], for whole counts."""

    def __init__(self, counts: Array, weights: Array) -> None:
        self.counts, places = np.unique(counts, return_inverse=True)
        self.weights = np.bincount(places, weights)
        self.beyond: Array | None = None
        # The ratio is a product over k < count, which is cheaper while the counts are small.
        if self.counts[-1] <= _LOGS_A_GAMMA * len(self.counts):
            frequencies = np.bincount(self.counts.astype(int), self.weights)
            self.beyond = np.cumsum(frequencies[::-1])[::-1][1:]
            self.counts = np.arange(len(self.beyond), dtype=float)
            self.factorials = self.beyond @ np.log1p(self.counts)

    def __call__(self, log_theta: Array, order: int) -> Jet:
        """One entry for each of `log_theta`."""
        if self.beyond is None:
            jet = negative_binomial_coefficient(self.counts[:, None], log_theta, order)
            second = [[self.weights @ row[0]] for row in jet.second]
            return Jet(self.weights @ jet.value, [self.weights @ f for f in jet.first], second)
        theta = np.exp(log_theta)
        factors = self.counts[:, None] + theta
        first = [theta * (self.beyond @ (1 / factors))] if order > 0 else []
        second = [[theta * ((self.beyond * self.counts) @ factors**-2)]] if order > 1 else []
        return Jet(self.beyond @ np.log(factors) - self.factorials, first, second)
