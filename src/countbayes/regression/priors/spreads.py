"""A prior for an SD of which not even the order of magnitude is known."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from countbayes.numerics import Array


@dataclass(frozen=True)
class LogOfSpread:
    """The log of an SD s, where (s / `scale`)² has the beta prime distribution.

    Near 0 the density of s goes as s to the power `rise` − 1, and far out as s to the power
    −`fall` − 1. With both at 1 it is the half-Cauchy.
    """

    rise: float
    fall: float
    scale: float

    def jet(self, x: Array) -> tuple[Array, Array, Array | float]:
        """The log density and its first two derivatives."""
        logit = 2 * (x - np.log(self.scale))
        total = self.rise + self.fall
        constant = np.log(2) - special.betaln(self.rise / 2, self.fall / 2)
        value = constant + (self.rise * logit - total * np.logaddexp(0, logit)) / 2
        beta_variate = special.expit(logit)
        return (
            value,
            self.rise - total * beta_variate,
            -2 * total * beta_variate * (1 - beta_variate),
        )

    def ppf(self, q: Array) -> Array:
        """Quantiles."""
        beta_variate = special.betaincinv(self.rise / 2, self.fall / 2, q)
        return np.asarray(np.log(self.scale) + special.logit(beta_variate) / 2)
