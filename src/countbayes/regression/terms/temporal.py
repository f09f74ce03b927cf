"""A level that moves in time: `ar1(t)`, `rw(t)` and `rw(t, order=2)`, each also with `by=`.

Each is a Markov process, so its precision links only neighbouring times, whatever their gaps are
(Rue and Held 2005, chapter 3).
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from countbayes.errors import check_limit
from countbayes.inference.chains import MAX_STORED_VALUES
from countbayes.numerics import Array
from countbayes.numerics.cholesky import SparseCholesky, eliminate, product_map
from countbayes.numerics.ordering import Ordering
from countbayes.numerics.threads import slices
from countbayes.regression.data.term_columns import Slopes
from countbayes.regression.priors.densities import Correlation, Density, LogOfPositive, StandardT
from countbayes.regression.terms.base import Layer, Term, TermInput, shown_values
from countbayes.regression.terms.timeline import Timeline, gaps_before

# Past this, the precision of a second-order walk loses the data's part of it to rounding.
MAX_SECOND_ORDER_TIMES = 10_000

# Moderate values, from which a search can go either way.
_START_SD = 0.3
_START_CORRELATION = 0.5
# So that a correlation of 1 still leaves a precision.
_HIGHEST_CORRELATION = 1 - 1e-9
# A walk's spread over its whole length has a half-t prior with these degrees of freedom.
_WALK_DF = 3.0
# A walk of n steps has a mean variance of n / 6 about its mean; of second order, n³ / 420 about
# its line.
_WALK_DIVISORS = {1: 6, 2: 420}
# The prior SD of a second-order walk's straight rise over its whole length.
_RISE_SD = 5.0
_BLOCK_VALUES = 1_000_000
_BLOCK_DRAWS = 256


class _Chain(NamedTuple):
    """Some levels in order, with the gap in steps before each; infinite where a series starts."""

    gaps: Array
    is_anchored: Array
    """Marks the starts of the series whose first value follows a 0."""

    @property
    def later(self) -> Array:
        """The levels that have an earlier one."""
        return np.flatnonzero(np.isfinite(self.gaps))

    def differences(self) -> Any:
        """A sparse matrix with a row for each of the `later` levels."""
        levels = sparse.eye_array(len(self.gaps), format="csr")
        return levels[self.later] - levels[self.later - 1]


@dataclass(frozen=True, eq=False)
class Temporal(Term):
    """What the processes share: their levels, and forecasts."""

    label: str
    column: str
    is_date: bool
    order: int
    timeline: Timeline

    @classmethod
    def of(cls, source: TermInput) -> Self:
        """Its levels are the times that the rows have."""
        timeline = Timeline.of(source.slopes.codes, source.slopes.column, source.label)
        order = int(dict(source.part.options).get("order", 1))
        if order == 2:
            what = "times in a walk of order 2"
            longest = np.bincount(timeline.series).max()
            check_limit(what, longest, MAX_SECOND_ORDER_TIMES, "Use order=1, or s(t, k=100).")
        predictor, group, _ = source.identity
        shown = source.label, source.column, source.slopes.is_date
        return cls(predictor, group, len(timeline.times), *shown, order, timeline)

    @abstractmethod
    def _contrasts(self, chain: _Chain) -> Any:
        """`contrasts`, for any levels."""

    @abstractmethod
    def _weights(self, chain: _Chain, hyperparameters: Array) -> Array:
        """`weights`, for any levels."""

    @property
    def width(self) -> int:
        return 1

    @property
    def effect_names(self) -> list[str]:
        return [self.prefix + self.label]

    @cached_property
    def _chain(self) -> _Chain:
        gaps = gaps_before(self.timeline.own_keys)
        return _Chain(gaps, np.isinf(gaps) & bool(self.group))

    @cached_property
    def contrasts(self) -> Any:
        return self._contrasts(self._chain)

    def weights(self, hyperparameters: Array) -> Array:
        return self._weights(self._chain, hyperparameters)

    def layers(self, slopes: Slopes, predictor: int) -> list[Layer]:
        codes, _ = self.timeline.codes(slopes.codes, slopes.column)
        return [Layer(predictor, codes, None, self.size)]

    def root(self, hyperparameters: Array) -> Array:
        return np.asarray(np.exp(hyperparameters[..., :1, None]))

    def new_effects(
        self, slopes: Slopes, hyperparameters: Array, effects: Array, rng: np.random.Generator
    ) -> Array:
        own = self.timeline.own_keys
        new = self.timeline.codes(slopes.codes, slopes.column)[1]
        asked = len(new) * len(hyperparameters)
        check_limit("values (new times × draws)", asked, MAX_STORED_VALUES, "Predict fewer times.")
        # Given its nearest fitted times, a new one is independent of the others.
        near = np.searchsorted(own, new)[:, None] + np.arange(-self.order, self.order)
        near = np.unique(near.clip(0, self.size - 1))
        return self._draw(new, own[near], effects[:, near], hyperparameters, rng)

    def sample(self, hyperparameters: Array, rng: np.random.Generator) -> Array:
        keys = self.timeline.own_keys
        nothing = np.empty((len(hyperparameters), 0))
        effects = self._draw(keys, keys[:0], nothing, hyperparameters, rng)
        if self.constraints.shape[0]:
            effects -= effects.mean(1, keepdims=True)
        return effects[:, None]

    def _draw(
        self,
        new: Array,
        known: Array,
        effects: Array,
        hyperparameters: Array,
        rng: np.random.Generator,
    ) -> Array:
        """The process at the keys `new`, given its `effects` at those `known`: (draw, level)."""
        keys = np.concatenate([new, known])
        order = np.argsort(keys)
        gaps = gaps_before(keys[order])
        series = np.cumsum(np.isinf(gaps))
        is_unseen = np.bincount(series, order >= len(new))[series] == 0
        chain = _Chain(gaps, np.isinf(gaps) & is_unseen)
        contrasts = self._contrasts(chain)[:, np.argsort(order)]
        unknown = contrasts[:, : len(new)]
        given = contrasts[:, len(new) :]
        ordering = Ordering.of(abs(unknown.T) @ abs(unknown), "Predict fewer times.")
        products = product_map(unknown, ordering.locate, ordering.entry_count)
        draws = np.empty((len(effects), len(new)))
        for part in slices(len(draws), min(_BLOCK_DRAWS, _BLOCK_VALUES // len(new))):
            weights = self._weights(chain, hyperparameters[part]).T
            factor = SparseCholesky(ordering, eliminate(ordering, products @ weights))
            white = factor.whiten(-(unknown.T @ (weights * (given @ effects[part].T)))[..., None])
            draws[part] = factor.colour(white + rng.standard_normal(white.shape))[..., 0].T
        return draws

    def levels(self, groups: pd.Index | None) -> pd.Index:
        times = shown_values(self.timeline.times, self.column, is_date=self.is_date)
        if groups is None:
            return times
        return pd.MultiIndex.from_arrays([groups[self.timeline.series], times])

    def description(self, degrees_of_freedom: float) -> str:
        count = np.isinf(self._chain.gaps).sum()
        series = f" in {count:,} series" * bool(self.group)
        step = f"{self.timeline.step:.3g}"
        unit = " day" + "s" * (step != "1") if self.is_date else ""
        return f"{self.size:,} times{series}, with a step of {step}{unit}"


class Autoregression(Temporal):
    """Stationary about 0, with an SD and the correlation over one step."""

    kind = "ar1"

    @property
    def names(self) -> list[str]:
        return [f"{self.prefix}{name}({self.label})" for name in ("sd", "cor")]

    @cached_property
    def has_share(self) -> bool:
        """Over a fraction of a step only a positive correlation has a meaning."""
        return bool(np.any(self._chain.gaps[self._chain.later] % 1))

    def _correlations(self, chain: _Chain, hyperparameters: Array) -> Array:
        """Of each later level with the one before it."""
        gaps, places = np.unique(chain.gaps[chain.later], return_inverse=True)
        linked = hyperparameters[..., 1:]
        correlation = 1 / (1 + np.exp(-2 * linked)) if self.has_share else np.tanh(linked)
        correlation = _HIGHEST_CORRELATION * correlation
        is_negative = correlation.real < 0
        sizes = np.where(is_negative, -correlation, correlation) ** gaps
        return np.asarray(sizes * np.where(is_negative, np.cos(np.pi * gaps), 1))[..., places]

    def _contrasts(self, chain: _Chain) -> Any:
        return sparse.vstack([sparse.eye_array(len(chain.gaps)), chain.differences()], "csr")

    def _weights(self, chain: _Chain, hyperparameters: Array) -> Array:
        correlations = self._correlations(chain, hyperparameters)
        own = np.ones((*hyperparameters.shape[:-1], len(chain.gaps)), correlations.dtype)
        for levels in (chain.later, chain.later - 1):
            own[..., levels] -= correlations / (1 + correlations)
        weights = np.concatenate([own, correlations / (1 - correlations**2)], axis=-1)
        return np.asarray(weights * np.exp(-2 * hyperparameters[..., :1]))

    def log_determinant(self, hyperparameters: Array) -> Array:
        logs = np.log(1 - self._correlations(self._chain, hyperparameters) ** 2).sum(-1)
        return np.asarray(-2 * self.size * hyperparameters[..., 0] - logs)

    def priors(self) -> list[tuple[Density, str]]:
        return [(LogOfPositive(StandardT(), 0, 1), "half-normal(1)"), (Correlation(1), "uniform")]

    def start(self) -> Array:
        return np.array([np.log(_START_SD), np.arctanh(_START_CORRELATION)])


class RandomWalk(Temporal):
    """Its SD is that of one step's change in the level or, of second order, in the slope.

    A single walk averages 0. One of several starts from 0, a step before its first time.
    """

    kind = "rw"

    @property
    def names(self) -> list[str]:
        return [f"{self.prefix}sd({self.label})"]

    @cached_property
    def constraints(self) -> Any:
        return sparse.csr_array(np.full((0 if self.group else 1, self.size), self.size**-0.5))

    @cached_property
    def _length(self) -> float:
        """In steps, of an average series."""
        gaps = self._chain.gaps
        return float(1 + gaps[self._chain.later].sum() / np.isinf(gaps).sum())

    @property
    def _unit(self) -> float:
        """The SD at which a walk spreads by 1 over its length."""
        variance = self._length ** (2 * self.order - 1) / _WALK_DIVISORS[self.order]
        return float(max(variance, 1) ** -0.5)

    def _contrasts(self, chain: _Chain) -> Any:
        """Each anchored start, and then each change."""
        starts = sparse.eye_array(len(chain.gaps), format="csr")[np.flatnonzero(chain.is_anchored)]
        changes = chain.differences()
        later = chain.later
        if self.order == 2:  # the first slope of a series, and each change of slope
            slopes = sparse.diags_array(1 / chain.gaps[later]) @ changes
            follows = np.isfinite(chain.gaps[later - 1])
            changes = slopes - sparse.diags_array(1.0 * follows) @ slopes[np.arange(len(later)) - 1]
        return sparse.vstack([starts, changes], "csr")

    def _weights(self, chain: _Chain, hyperparameters: Array) -> Array:
        gaps = chain.gaps[chain.later]
        fixed = np.zeros(len(chain.later))
        if self.order == 2:
            before = chain.gaps[chain.later - 1]
            is_first = np.isinf(before)
            # A first slope differs from the average one as far as the walk wanders.
            gaps = np.where(is_first, self._length / 3, (before + gaps) / 2)
            fixed = is_first * (_RISE_SD / self._length) ** 2
        starts = chain.is_anchored.sum()
        gaps = np.pad(gaps, (starts, 0), constant_values=1)
        fixed = np.pad(fixed, (starts, 0))
        return np.asarray(1 / (np.exp(2 * hyperparameters) * gaps + fixed))

    def log_determinant(self, hyperparameters: Array) -> Array:
        chain = self._chain
        constant = -2 * (self.order - 1) * np.log(chain.gaps[chain.later]).sum()
        constant += self.constraints.shape[0] * np.log(self.size)
        return np.asarray(np.log(self.weights(hyperparameters)).sum(-1) + constant)

    def priors(self) -> list[tuple[Density, str]]:
        density = LogOfPositive(StandardT(_WALK_DF), 0, self._unit)
        return [(density, f"half-t({_WALK_DF:g}, {self._unit:.3g})")]

    def start(self) -> Array:
        return np.log([self._unit])
