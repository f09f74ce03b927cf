"""The families, simulated and evaluated without any of the library's code."""

from typing import NamedTuple

import numpy as np
from scipy import special

FAMILIES = (
    "poisson",
    "negative_binomial",
    "zero_inflated_poisson",
    "zero_inflated_negative_binomial",
    "hurdle_poisson",
    "hurdle_negative_binomial",
)
FURTHER_FAMILIES = (
    "negative_binomial_1",
    "generalised_poisson",
    "truncated_poisson",
    "truncated_negative_binomial",
    "zero_inflated_negative_binomial_1",
)
# Below phi = 1 the generalised Poisson is divided by its sum, which is taken over this many counts.
SUMMED_COUNTS = 200
# Past this theta, the negative binomial is the Poisson to the precision that matters here.
POISSON_THETA = 1e9


def has_theta(family: str) -> bool:
    return "negative_binomial" in family


def has_zeros(family: str) -> bool:
    return family.startswith(("zero_inflated", "hurdle"))


class Counts(NamedTuple):
    """The distribution of each row's count. The fields broadcast, with rows on the last axis."""

    family: str
    mean: np.ndarray
    theta: np.ndarray
    """Or phi, for the generalised Poisson."""
    zero: np.ndarray

    def _log_base(self, counts: np.ndarray | int) -> np.ndarray:
        """The log pmf before any inflation or truncation."""
        if self.family.endswith("generalised_poisson"):
            return self._log_consul(counts) - self._log_consul_sum()
        size = self.theta * (self.mean if self.family.endswith("_1") else 1)
        mean, theta = self.mean, np.minimum(size, POISSON_THETA)
        shared = special.xlogy(counts, mean) - special.gammaln(counts + 1)
        if not has_theta(self.family):
            return shared - mean
        rising = special.gammaln(counts + theta) - special.gammaln(theta) - counts * np.log(theta)
        return shared + rising - (counts + theta) * np.log1p(mean / theta)

    def _log_consul(self, counts: np.ndarray | int) -> np.ndarray:
        rate, spread = self.mean / np.sqrt(self.theta), 1 - 1 / np.sqrt(self.theta)
        total = rate + spread * counts
        logs = special.xlogy(counts - 1, np.maximum(total, 0)) - total - special.gammaln(counts + 1)
        return np.where((total > 0) | (counts < 2), np.log(rate) + logs, -np.inf)

    def _log_consul_sum(self) -> np.ndarray:
        logs = special.logsumexp([self._log_consul(y) for y in range(SUMMED_COUNTS)], axis=0)
        return np.where((self.theta < 1) & (self.mean < SUMMED_COUNTS / 2), logs, 0)

    def log_pmf(self, counts: np.ndarray) -> np.ndarray:
        base = self._log_base(counts)
        if self.family.startswith("truncated"):
            return np.where(counts == 0, -np.inf, base - np.log(-np.expm1(self._log_base(0))))
        if not has_zeros(self.family):
            return base
        base, structural = base + np.log1p(-self.zero), np.log(self.zero)
        if self.family.startswith("hurdle"):
            return np.where(counts == 0, structural, base - np.log(-np.expm1(self._log_base(0))))
        return np.where(counts == 0, np.logaddexp(structural, base), base)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        if self.family.startswith(("hurdle", "truncated")):
            counts = self._inverted_sample(rng, least=1)
        elif self.family.endswith("generalised_poisson"):
            counts = self._inverted_sample(rng, least=0)
        elif has_theta(self.family):
            size = self.theta * (self.mean if self.family.endswith("_1") else 1)
            counts = rng.poisson(rng.gamma(size, self.mean / size))
        else:
            counts = rng.poisson(self.mean)
        return counts * (rng.random(counts.shape) >= self.zero)

    def _inverted_sample(self, rng: np.random.Generator, least: int) -> np.ndarray:
        """By inverting the cdf, since rejection of zeros would hardly end at a tiny mean."""
        left = rng.random(self.mean.shape) * (-np.expm1(self._log_base(0)) if least else 1)
        counts, start = np.full(self.mean.shape, least), least
        while (left > 0).any() and start < 2**18:
            tried = np.arange(start, start := 4 * start + 12)[:, None]
            mass = np.exp(self._log_base(tried)).cumsum(0)
            counts += (mass < left).sum(0)
            left = left - mass[-1]
        return counts
