"""Standard densities of one number, from which every prior is built."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from countbayes.numerics import Array
from countbayes.numerics.special import LOG_TWO_PI


class Density(Protocol):
    """A distribution of one unconstrained number."""

    def jet(self, x: Array) -> tuple[Array, Array, Array | float]:
        """The log density and its first two derivatives."""

    def ppf(self, q: Array) -> Array:
        """The quantiles at the probabilities `q`."""


@dataclass(frozen=True)
class StandardT:
    """Student's t, or the standard normal at infinite `df`."""

    df: float = np.inf

    def jet(self, x: Array) -> tuple[Array, Array, Array | float]:
        if self.df == np.inf:
            return -0.5 * (x * x + LOG_TWO_PI), -x, -1.0
        df = self.df
        spread = self.df + x * x
        constant = -special.betaln(df / 2, 0.5) - 0.5 * np.log(df)
        value = constant - (df + 1) / 2 * np.log1p(x * x / df)
        return value, -(df + 1) * x / spread, -(df + 1) * (df - x * x) / spread**2

    def ppf(self, q: Array) -> Array:
        return np.asarray(special.stdtrit(self.df, q))


@dataclass(frozen=True)
class TowardPoisson:
    """log theta when 1/√theta is a standard exponential, whose peak is the Poisson."""

    def jet(self, x: Array) -> tuple[Array, Array, Array | float]:
        spread = np.exp(-x / 2)
        return -x / 2 - spread - np.log(2), (spread - 1) / 2, -spread / 4

    def ppf(self, q: Array) -> Array:
        return np.asarray(-2 * np.log(-np.log(q)))


@dataclass(frozen=True)
class Correlation:
    """artanh r, where (1 + r)/2 has the beta distribution with both shapes equal to `shape`."""

    shape: float

    def jet(self, x: Array) -> tuple[Array, Array, Array | float]:
        log_cosh = np.logaddexp(x, -x) - np.log(2)
        value = -2 * self.shape * log_cosh - special.betaln(0.5, self.shape)
        return value, -2 * self.shape * np.tanh(x), -2 * self.shape * np.exp(-2 * log_cosh)

    def ppf(self, q: Array) -> Array:
        return np.asarray(special.logit(special.betaincinv(self.shape, self.shape, q)) / 2)


@dataclass(frozen=True)
class LogOfPositive:
    """The log of centre + scale · t, truncated to positive values."""

    t: StandardT
    centre: float
    scale: float

    @property
    def _mass(self) -> float:
        return float(special.stdtr(self.t.df, self.centre / self.scale))

    def jet(self, x: Array) -> tuple[Array, Array, Array | float]:
        size = np.exp(x) / self.scale
        value, first, second = self.t.jet(size - self.centre / self.scale)
        value = value + x - np.log(self.scale * self._mass)
        return value, first * size + 1, second * size**2 + first * size

    def ppf(self, q: Array) -> Array:
        return np.asarray(np.log(self.centre - self.scale * self.t.ppf((1 - q) * self._mass)))
