"""Distributions of future counts: for each row, a mixture over parameter values."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from countbayes.errors import InputError, check_limit, check_whole, tail_probabilities
from countbayes.numerics import Array, Seed, generator
from countbayes.numerics.special import (
    POISSON_THETA,
    count_tail,
    negative_binomial_log_pmf,
    poisson_log_pmf,
)
from countbayes.numerics.threads import map_rows, numerical, slices

_SIMULATED_TOTALS = 40_000
_SIMULATED_ROWS = 200
_RECURRENCE_REACH = 400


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
        return bool(np.all(self.theta == np.inf))

    def average(self, values: Array) -> Array:
        return np.asarray(
            values.mean(1) if self.weights is None else (values * self.weights).sum(1)
        )

    def log_base(self, counts: Any) -> Array:
        if self.is_poisson:
            return poisson_log_pmf(counts, self.mean)
        return negative_binomial_log_pmf(counts, self.mean, self.theta)

    def base_zero(self) -> Array:
        """log P(0) before inflation or truncation."""
        theta = np.minimum(self.theta, POISSON_THETA)
        return np.asarray(-self.mean if self.is_poisson else -theta * np.log1p(self.mean / theta))

    def scale(self) -> Any:
        """The factor on the base probability of every positive count."""
        return (1 - self.zero) / (-np.expm1(self.base_zero()) if self.truncated else 1)

    def log_pmf(self, counts: Any) -> Array:
        value = self.log_base(counts)
        if not self.truncated and not np.any(self.zero):
            return np.asarray(value)
        value = value + np.log(self.scale())
        at_zero = np.log(self.zero) if self.truncated else np.logaddexp(np.log(self.zero), value)
        return np.asarray(np.where(counts == 0, at_zero, value))

    def tail(self, counts: Array, *, upper: bool) -> Array:
        if not self.truncated and not np.any(self.zero):
            return count_tail(counts, self.mean, self.theta, upper=upper)
        above = self.scale() * count_tail(counts, self.mean, self.theta, upper=True)
        return np.asarray(above if upper else 1 - above)

    def moments(self) -> tuple[Array, Array]:
        """Each component's mean and variance."""
        mean = self.scale() * self.mean
        return mean, mean * (1 + self.mean / self.theta + (self.mean - mean))

    def pmfs(self) -> Iterator[Array]:
        """Each row's P(0), P(1), … by recurrence; a mean past 700 would underflow at the start."""
        term = self.scale() * np.exp(self.base_zero())
        yield self.average(self.zero + term * (not self.truncated))
        slope, ratio = 1 / self.theta, self.mean / (1 + self.mean / self.theta)
        for count in itertools.count():
            term *= ratio
            term *= (1 + count * slope) / (count + 1)
            yield self.average(term)

    def pick(self, chosen: Array) -> "Components":
        """For each row, the components that `chosen` indexes."""
        mean, theta, zero = (
            np.take_along_axis(np.broadcast_to(field, self.mean.shape), chosen, axis=1)
            for field in (self.mean, self.theta, self.zero)
        )
        return Components(mean, theta, None, zero, self.truncated)

    def sample(self, rng: np.random.Generator) -> Array:
        """One count from each component, as floats, so that missing rows stay NaN."""
        theta = np.broadcast_to(np.minimum(self.theta, POISSON_THETA), self.mean.shape)
        rate, first = self.mean, 0
        if self.truncated:
            # Draw when the first event comes; the rest is a count over the time that is left.
            hazard = -np.log1p(rng.random(rate.shape) * np.expm1(self.base_zero()))
            used = theta * np.expm1(hazard / theta)
            rate, theta, first = (rate - used) * (theta + 1) / (theta + used), theta + 1, 1
        if not self.is_poisson:
            rate = rate * rng.standard_gamma(theta) / theta
        usual = rate < 1e18
        counts = first + np.where(usual, rng.poisson(np.where(usual, rate, 0).clip(0)), rate)
        return counts * (rng.random(rate.shape) >= self.zero) if np.any(self.zero) else counts


def arguments(values: Any, name: str) -> Array:
    try:
        array = np.asarray(values, dtype=float)
        if array.ndim <= 1 and array.size and not np.isnan(array).any():
            return array
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a number or a sequence of numbers.")


@dataclass(frozen=True, eq=False, repr=False)
class CountDistribution:
    """One distribution a row. A scalar argument gives shape (rows,), a sequence (rows, length).

    `components(positions)` describes some rows, each by `width` components. If `shared`, column j
    is the same parameter draw in every row, which makes the rows dependent.
    """

    components: Callable[[Array], Components]
    rows: int
    width: int
    shared: bool

    def _map(self, function: Callable[[Components, slice], Array]) -> Array:
        def block(part: slice) -> Array:
            return function(self.components(np.arange(part.start, part.stop)), part)

        return np.asarray(map_rows(block, self.rows, self.width))

    @numerical
    def _at_each(self, function: Callable[[Components, Any], Array], points: Array) -> Array:
        check_limit("values", self.rows * points.size, 1e9, "Ask for fewer rows at a time.")
        table = self._map(lambda c, _: np.column_stack([function(c, x) for x in points.ravel()]))
        return table.reshape(self.rows, *points.shape)

    @numerical
    def mean(self) -> Array:
        return self._map(lambda c, _: c.average(c.scale() * c.mean))

    @numerical
    def std(self) -> Array:
        return np.asarray(np.sqrt(self._map(lambda c, _: _mixture_moments(c)[1])))

    def pmf(self, k: Any) -> Array:
        def at(c: Components, count: Any) -> Array:
            possible = 0 <= count < np.inf and count == np.floor(count)
            return c.average(np.exp(c.log_pmf(count)) if possible else 0 * c.mean)

        return self._at_each(at, arguments(k, "k"))

    def cdf(self, k: Any) -> Array:
        return self._at_each(lambda c, count: _tail(c, count, upper=False), arguments(k, "k"))

    def sf(self, k: Any) -> Array:
        """P(count > k)."""
        return self._at_each(lambda c, count: _tail(c, count, upper=True), arguments(k, "k"))

    def ppf(self, q: Any) -> Array:
        """The smallest count whose cdf reaches q."""
        levels = arguments(q, "q")
        if np.any((levels < 0) | (levels > 1)):
            raise InputError("q must lie between 0 and 1.")
        return self._at_each(_quantile, levels)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        lower, upper = self.ppf(tail_probabilities(level)).T
        return lower, upper

    @numerical
    def rvs(self, size: int | None = None, seed: Seed = None) -> Array:
        """Simulated counts; each column is one joint draw for all rows."""
        rng, count = generator(seed), 1 if size is None else check_whole("size", size)
        check_limit("values", self.rows * count, 1e9, "Ask for fewer draws at a time.")
        draws = self._simulate(np.arange(self.rows), rng.integers(self.width, size=count), rng)
        draws = draws.astype(np.int64) if np.all(draws < 2.0**63) else draws
        return draws[:, 0] if size is None else draws

    def _simulate(self, positions: Array, common: Array, rng: np.random.Generator) -> Array:
        draws = []
        for part in slices(len(positions), 262_144 // max(self.width, len(common))):
            c = self.components(positions[part])
            chosen = np.broadcast_to(common, (len(c.mean), len(common)))
            if not self.shared:
                weights = np.broadcast_to(1.0 if c.weights is None else c.weights, c.mean.shape)
                edges = np.cumsum(weights, axis=1)
                uniform = rng.random(chosen.shape) * edges[:, -1:]
                chosen = sum((edge[:, None] <= uniform for edge in edges.T[:-1]), 0 * chosen)
            draws.append(c.pick(chosen).sample(rng))
        return np.concatenate(draws)

    @numerical
    def total(self) -> "CountDistribution":
        """The distribution of the rows' sum, as a distribution with one row.

        It is exact for a Poisson regression. Otherwise it rests on 40,000 seeded simulations of
        the 200 most variable rows; any others enter through their mean and variance.
        """
        if self.rows == 0:
            raise InputError("There are no rows to add up.")
        if self.rows == 1:
            return self
        spread = self.std()
        if not np.isfinite(spread).all():
            row = int(np.argmin(np.isfinite(spread)))
            raise InputError(
                f"The row at position {row} has a missing value or an infinite mean. Remove it."
            )
        probe = self.components(np.arange(1))
        poisson = self.shared and np.ndim(probe.theta) == 0 == np.ndim(probe.zero)
        poisson = poisson and probe.is_poisson and not probe.truncated and not probe.zero
        order = np.argsort(-spread, kind="stable")
        simulated, rest = np.split(order, [0 if poisson else _SIMULATED_ROWS])
        moments = np.zeros((2, self.width))
        for part in slices(len(rest), 262_144 // self.width) if len(rest) else ():
            c = self.components(rest[part])
            terms = c.moments() if self.shared else _mixture_moments(c)
            moments += np.reshape([term.sum(0) for term in terms], (2, -1))
        if poisson:
            return CountDistribution(lambda _: Components(moments[:1]), 1, self.width, True)
        rng = np.random.default_rng(0)
        common = np.arange(_SIMULATED_TOTALS) % self.width
        totals = self._simulate(simulated, common, rng).sum(0) + _matched(
            moments[0, common], moments[1, common], rng
        )
        values, frequency = np.unique(totals, return_counts=True)
        points = _Points(values[None], weights=frequency[None] / len(totals))
        return CountDistribution(lambda _: points, 1, len(values), False)

    def __repr__(self) -> str:
        return f"Predictive distribution of {self.rows:,} count{'s' * (self.rows != 1)}"


class _Points(Components):
    """Point masses at `mean`: a distribution known by simulation."""

    def log_pmf(self, counts: Any) -> Array:
        return np.where(self.mean == counts, 0.0, -np.inf)

    def tail(self, counts: Array, *, upper: bool) -> Array:
        return np.asarray(((self.mean > counts) == upper) * 1.0)

    def moments(self) -> tuple[Array, Array]:
        return self.mean, 0 * self.mean

    def pick(self, chosen: Array) -> Components:
        return _Points(super().pick(chosen).mean)

    def sample(self, rng: np.random.Generator) -> Array:
        return self.mean


def _matched(mean: Array, variance: Array, rng: np.random.Generator) -> Array:
    """Counts with the given moments: negative binomial, or rounded normal if underdispersed."""
    theta = np.where(variance > mean, mean**2 / (variance - mean), np.inf)
    narrow = np.round(mean + np.sqrt(variance) * rng.standard_normal(len(mean))).clip(0)
    return np.where(variance >= mean * (1 - 1e-9), Components(mean, theta).sample(rng), narrow)


def _mixture_moments(c: Components) -> tuple[Array, Array]:
    means, variances = c.moments()
    mean = c.average(means)
    return mean, c.average(variances + (means - mean[:, None]) ** 2)


def _tail(c: Components, count: Any, *, upper: bool) -> Array:
    if 0 <= count < np.inf:
        return c.average(c.tail(np.floor(count), upper=upper))
    return c.average(0 * c.mean + ((count < 0) == upper))


def _quantile(c: Components, level: Any) -> Array:
    mean, variance = _mixture_moments(c)
    if level == 1 and not isinstance(c, _Points):
        return np.where(mean > 0, np.inf, mean)
    level = level * (1 - 1e-12)  # a cdf that equals the level up to rounding reaches it
    if not isinstance(c, _Points) and c.mean.max(initial=0) < _RECURRENCE_REACH:
        found = _scan(c, level)
        if found is not None:
            return found
    # Cantelli's inequality brackets the quantile; the normal quantile is the first guess.
    sd = np.sqrt(variance)
    low = np.fmax(np.floor(mean - sd * np.sqrt((1 - level) / level)) - 1, -1)
    high = np.fmin(np.ceil(mean + sd * np.sqrt(level / (1 - level))), 1e300)
    guess, stride = np.round(mean + sd * special.ndtri(level)), np.ceil(sd / 8)
    high = np.where(np.isnan(mean), np.nan, high)
    while (unsettled := high - low > np.maximum(1, 1e-15 * high)).any():
        middle = np.floor(
            np.where(high > 8 * (low + 2), np.sqrt(high * (low + 2)), (low + high) / 2)
        )
        guess = np.where((guess > low) & (guess < high), guess, middle)
        reached = c.average(c.tail(guess[:, None].clip(0), upper=False)) >= level
        high = np.where(unsettled & reached, guess, high)
        low = np.where(unsettled & ~reached, guess, low)
        guess, stride = guess + np.where(reached, -stride, stride), 2 * stride
    return np.asarray(high)


def _scan(c: Components, level: float) -> Array | None:
    """Quantiles by the pmf's recurrence, a few multiplications a step; None if they lie too far."""
    cumulative, quantile = np.zeros((2, len(c.mean)))
    for pmf in itertools.islice(c.pmfs(), 2 * _RECURRENCE_REACH):
        cumulative += pmf
        if not (short := cumulative < level).any():
            return np.asarray(quantile + 0 * cumulative)
        quantile += short
    return None
