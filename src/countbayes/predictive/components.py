"""The arithmetic of count distributions, for a block of rows and their mixture components."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.special import (
    POISSON_THETA,
    count_tail,
    negative_binomial_log_pmf,
    poisson_log_pmf,
)

BLOCK_VALUES = 262_144
"""Rows times components that are worked on at once: two megabytes, which stay in cache."""


class Components(NamedTuple):
    """Count distributions; the fields broadcast to the shape of `mean`, (row, component).

    Each is 0 with probability `zero`, else negative binomial (Poisson at infinite `theta`),
    conditioned on being positive if `truncated`. `weights` of None are equal.
    """

    mean: Array
    theta: Any = np.inf
    weights: Array | None = None
    zero: Any = 0.0
    truncated: bool = False

    @property
    def is_poisson(self) -> bool:
        """Whether every base distribution is a Poisson."""
        return bool(np.all(self.theta == np.inf))

    @property
    def is_plain(self) -> bool:
        """Neither inflated nor truncated."""
        return not self.truncated and not np.any(self.zero)

    def take(self, rows: Array) -> "Components":
        """Some of the rows, by a mask or by position."""
        if rows.dtype == bool and rows.all():
            return self

        def taken(field: Any) -> Any:
            return field[rows] if np.ndim(field) == 2 and len(field) == len(self.mean) else field

        mean, theta, weights, zero = map(taken, self[:4])
        return type(self)(mean, theta, weights, zero, self.truncated)

    def average(self, values: Array) -> Array:
        """Each row's mixture of `values`: (row, component) to (row,)."""
        if self.weights is None:
            return np.asarray(values @ np.ones(values.shape[1]) / values.shape[1])
        return np.asarray(np.vecdot(values, self.weights))

    def log_base(self, counts: Any) -> Array:
        """The log pmf before inflation or truncation."""
        if self.is_poisson:
            return poisson_log_pmf(counts, self.mean)
        return negative_binomial_log_pmf(counts, self.mean, self.theta)

    def base_zero(self) -> Array:
        """The log of P(0) before inflation or truncation."""
        theta = np.minimum(self.theta, POISSON_THETA)
        return np.asarray(-self.mean if self.is_poisson else -theta * np.log1p(self.mean / theta))

    def scale(self) -> Any:
        """The factor on the base probability of every positive count."""
        return (1 - self.zero) / (-np.expm1(self.base_zero()) if self.truncated else 1)

    def log_pmf(self, counts: Any) -> Array:
        """Each component's log probability of `counts`."""
        value = self.log_base(counts)
        if self.is_plain:
            return np.asarray(value)
        value = value + np.log(self.scale())
        at_zero = np.log(self.zero) if self.truncated else np.logaddexp(np.log(self.zero), value)
        return np.asarray(np.where(counts == 0, at_zero, value))

    def base_tail(self, counts: Any, *, upper: bool) -> Array:
        """As `tail`, before inflation or truncation."""
        return count_tail(counts, self.mean, self.theta, upper=upper)

    def tail(self, counts: Array, *, upper: bool) -> Array:
        """Each component's P(count > `counts`) if `upper`, else P(count ≤ `counts`)."""
        if self.is_plain:
            return self.base_tail(counts, upper=upper)
        above = self.scale() * self.base_tail(counts, upper=True)
        return np.asarray(above if upper else 1 - above)

    def base_cumulants(self, order: int) -> list[Array]:
        """The first `order` of four, before inflation or truncation."""
        if order == 1 or self.is_poisson:
            return [self.mean] * order
        odds = self.mean / self.theta
        variance = self.mean * (1 + odds)
        higher = (1 + 2 * odds, 1 + 6 * odds * (1 + odds)) if order > 2 else ()
        return [self.mean, variance, *(variance * ratio for ratio in higher)][:order]

    def means(self) -> Array:
        """Each component's mean."""
        (mean,) = self.base_cumulants(1)
        return mean if self.is_plain else self.scale() * mean

    def moments(self) -> tuple[Array, Array]:
        """Each component's mean and variance."""
        base_mean, variance = self.base_cumulants(2)
        if self.is_plain:
            return base_mean, variance
        scale = self.scale()
        mean = scale * base_mean
        return mean, scale * variance + mean * (base_mean - mean)

    def summed_moments(self, repeats: Array) -> tuple[Array, Array]:
        """For each component, the mean and variance of the rows' sum, each `repeats` times."""
        if not self.is_plain or np.shape(self.theta)[:1] > (1,):
            means, variances = self.moments()
            return repeats @ means, repeats @ variances
        total = repeats @ self.mean
        squares = 0 if self.is_poisson else repeats @ np.square(self.mean)
        return total, total + np.ravel(squares / self.theta)

    def kurtosis(self) -> Array:
        """Each component's fourth central moment over its squared variance."""
        base_mean, second, third, fourth = self.base_cumulants(4)
        if self.is_plain:
            return np.asarray(3 + fourth / second / second)
        # The distribution is `scale` times the base, and the rest at 0.
        mean, variance = self.moments()
        gap = base_mean - mean
        scale = self.scale()
        fourth = fourth + 3 * second**2 + 4 * gap * third + 6 * gap**2 * second + gap**4
        return np.asarray((scale * fourth + (1 - scale) * mean**4) / variance**2)

    def mixture_moments(self) -> tuple[Array, Array]:
        """Each row's mean and variance."""
        means, variances = self.moments()
        mean = self.average(means)
        squares = means - mean[:, None]
        return mean, self.average(variances) + self.average(np.square(squares, out=squares))

    def pmfs(self) -> Iterator[Array]:
        """Each row's P(0), P(1), … by recurrence; a mean past 700 would underflow at the start."""
        term = self.scale() * np.exp(self.base_zero())
        yield self.average(self.zero + term * (not self.truncated))
        slope = 1 / self.theta
        ratio = self.mean / (1 + self.mean / self.theta)
        for count in itertools.count():
            term *= ratio
            term *= (1 + count * slope) / (count + 1)
            yield self.average(term)

    def pick(self, chosen: Array) -> "Components":
        """For each row, the components that `chosen` indexes."""
        chosen = np.broadcast_to(chosen, (len(self.mean), chosen.shape[1]))
        mean, theta, zero = (
            np.take_along_axis(np.broadcast_to(field, self.mean.shape), chosen, axis=1)
            if np.ndim(field)
            else field
            for field in (self.mean, self.theta, self.zero)
        )
        return type(self)(mean, theta, None, zero, self.truncated)

    def sample(self, rng: np.random.Generator) -> Array:
        """One count from each component, as floats, so that missing rows stay NaN."""
        counts = self.sample_base(rng)
        return counts * (rng.random(counts.shape) >= self.zero) if np.any(self.zero) else counts

    def sample_base(self, rng: np.random.Generator) -> Array:
        """Before inflation, but after any truncation."""
        theta = np.broadcast_to(np.minimum(self.theta, POISSON_THETA), self.mean.shape)
        rate = self.mean
        first = 0
        if self.truncated:
            # Draw when the first event comes; the rest is a count over the time that is left.
            hazard = -np.log1p(rng.random(rate.shape) * np.expm1(self.base_zero()))
            used = theta * np.expm1(hazard / theta)
            rate = (rate - used) * (theta + 1) / (theta + used)
            theta = theta + 1
            first = 1
        if not self.is_poisson:
            rate = rate * rng.standard_gamma(theta) / theta
        usual = rate < 1e18
        if usual.all() and not self.truncated:
            return rng.poisson(rate).astype(float)
        return first + np.where(usual, rng.poisson(np.where(usual, rate, 0).clip(0)), rate)


class Points(Components):
    """Point masses at `mean`: a distribution known by simulation."""

    def log_pmf(self, counts: Any) -> Array:
        """Zero where a point is at `counts`, and −inf elsewhere."""
        return np.where(self.mean == counts, 0.0, -np.inf)

    def tail(self, counts: Array, *, upper: bool) -> Array:
        """One where a point lies in the tail, and 0 elsewhere."""
        return np.asarray(((self.mean > counts) == upper) * 1.0)

    def moments(self) -> tuple[Array, Array]:
        """Each point, and its variance of 0."""
        return self.mean, 0 * self.mean

    def sample(self, rng: np.random.Generator) -> Array:
        """The points themselves."""
        return self.mean
