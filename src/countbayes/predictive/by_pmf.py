"""Tails and draws of a count distribution whose only closed form is its pmf."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from countbayes.numerics import Array
from countbayes.predictive.components import Components

# Up to this count a tail is a plain sum, which is cheaper than the integral.
_SMALL_COUNT = 32
# Beyond it, so many terms are summed that the rest is smooth enough to be integrated.
_TERMS = 16
# The pmf curves too sharply at the lowest counts to be integrated, so these are summed as well.
_LOWEST = 6
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
# Below this, an upper tail is not taken as 1 less the lower.
_TINY_TAIL = 1e-6


class ByPmf(Components, ABC):
    """A subclass gives `log_base`, smooth between the counts, `base_cumulants` and `sample_base`.

    It gives `theta` a meaning of its own.
    """

    is_poisson = False

    @abstractmethod
    def far_count(self, counts: Array, sides: Array) -> Array:
        """Where the tail beyond `counts` has died away: upward for a side of 1, else downward."""

    def entries(self, chosen: Array) -> Self:
        """The bases at a mask, along one axis."""
        mean, theta = (np.broadcast_to(field, chosen.shape)[chosen] for field in self[:2])
        return type(self)(mean, theta, truncated=self.truncated)

    def base_zero(self) -> Array:
        """The log of P(0) before inflation or truncation."""
        return self.log_base(0.0)

    def summed_moments(self, repeats: Array) -> tuple[Array, Array]:
        """For each component, the mean and variance of the rows' sum, each `repeats` times."""
        means, variances = self.moments()
        return repeats @ means, repeats @ variances

    def pmfs(self) -> Iterator[Array]:
        """Each row's P(0), P(1) and so on."""
        return (self.average(np.exp(self.log_pmf(float(count)))) for count in itertools.count())

    def base_tail(self, counts: Any, *, upper: bool) -> Array:
        """P(count > `counts`) if `upper`, else its complement, before inflation or truncation."""
        counts = np.broadcast_to(counts, self.mean.shape)
        is_small = counts < _SMALL_COUNT
        lower = np.zeros(counts.shape)
        for count in range(int(counts[is_small].max(initial=-1)) + 1):
            is_open = is_small & (counts >= count)
            lower[is_open] += np.exp(self.entries(is_open).log_base(float(count)))
        found = 1 - lower if upper else np.minimum(lower, 1)
        is_far = ~is_small | (upper & (found < _TINY_TAIL))
        if is_far.any():
            far = self.entries(is_far)
            at = counts[is_far]
            is_above = is_small[is_far] | (at >= far.mean - np.sqrt(far.base_cumulants(2)[1]))
            beyond = far._beyond(at + is_above, 2 * is_above - 1)
            found[is_far] = np.where(is_above == upper, beyond, 1 - beyond)
        return np.asarray(found)

    def _beyond(self, first: Array, sides: Array) -> Array:
        """The mass from the count `first` outward, by the Euler–Maclaurin formula."""
        terms = [np.exp(self.log_base(first + sides * step)) for step in range(_TERMS + 2)]
        slope = terms[-2] - terms[-3]
        total = sum(terms[:-2]) + slope / 24 - (terms[-1] - terms[-4] - 3 * slope) * 17 / 5760
        start = first + sides * (_TERMS - 0.5)
        span = np.log(np.maximum(self.far_count(start, sides), _LOWEST - 0.5) / start) / 2
        for node, weight in zip(_NODES, _WEIGHTS, strict=True):
            counts = start * np.exp(span * (node + 1))
            total += np.nan_to_num(weight * sides * span * counts * np.exp(self.log_base(counts)))
        lowest = sum(np.exp(self.log_base(float(count))) for count in range(_LOWEST))
        return np.asarray((total + (sides < 0) * lowest).clip(0, 1))


def sample_log_concave(counts: ByPmf, rng: np.random.Generator) -> Array:
    """One draw from each of some entries whose modes lie next to their means (Devroye 1987)."""
    lowest = np.maximum(np.floor(counts.mean), counts.truncated)
    peaks = np.array([counts.log_pmf(lowest), counts.log_pmf(lowest + 1)])
    mode = lowest + peaks.argmax(0)
    peak = np.exp(peaks.max(0))
    found = np.empty(len(mode))
    is_open = np.ones(len(mode), dtype=bool)
    while is_open.any():
        height = peak[is_open]
        width = 1 + height / 2
        is_flat = rng.random(len(height)) * (1 + width) < width
        distance = np.where(
            is_flat, width * rng.random(len(height)), width + rng.standard_exponential(len(height))
        )
        tried = mode[is_open] + rng.choice([-1, 1], len(height)) * np.round(distance / height)
        bound = rng.random(len(height)) * height * np.exp(np.minimum(width - distance, 0))
        is_taken = (tried >= 0) & (bound < np.exp(counts.entries(is_open).log_pmf(tried.clip(0))))
        found[is_open] = tried
        is_open[is_open] = ~is_taken
    return found
