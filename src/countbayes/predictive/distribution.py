"""One predictive distribution a row, computed a block of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_limit, check_whole, tail_probabilities
from countbayes.numerics import Array, Seed, generator
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import map_rows, numerical, slices
from countbayes.predictive import log_scores, totals
from countbayes.predictive.components import Components
from countbayes.predictive.quantiles import quantiles
from countbayes.tables.columns import counts_column


def arguments(values: Any, name: str) -> Array:
    try:
        array = np.asarray(values, dtype=float)
        if array.ndim <= 1 and array.size and not np.isnan(array).any():
            return array
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a number or a sequence of numbers.")


class Shortcuts(NamedTuple):
    """Quicker ways to what `components` would give."""

    at_draws: Callable[[Any], Callable[[Array], Components]]
    """From some draws to the `components` of those alone."""
    at_nodes: Callable[[Array], tuple[Array, Components]]
    """From rows to those that a quadrature rule suits, and their components by that rule."""
    nodes: int
    """The rule's size; 0 if there is none."""


@dataclass(frozen=True, eq=False, repr=False)
class CountDistribution:
    """One distribution a row. A scalar argument gives shape (rows,), a sequence (rows, length).

    `components(positions)` describes some rows, each by `width` components. If `shared`, column j
    is the same parameter draw in every row, which makes the rows dependent. A total counts each
    row `_repeats` times, if those are given.
    """

    components: Callable[[Array], Components]
    rows: int
    width: int
    shared: bool
    _shortcuts: Shortcuts | None = None
    _repeats: Array | None = None

    def _map(self, function: Callable[[Components], Array]) -> Array:
        """`function` of each row's own distribution."""
        return self._map_rows(lambda c, _: function(c))

    @numerical
    def _map_rows(self, function: Callable[[Components, Array], Array]) -> Array:
        """The same for a function that is also told the rows' positions."""

        def by_draws(positions: Array) -> Array:
            def block(part: slice) -> Array:
                return function(self.components(positions[part]), positions[part])

            return np.asarray(map_rows(block, len(positions), self.width))

        positions, shortcuts = np.arange(self.rows), self._shortcuts
        if shortcuts is None or not shortcuts.nodes or not self.rows:
            return by_draws(positions)

        def by_nodes(part: slice) -> Array:
            suited, components = shortcuts.at_nodes(positions[part])
            some = function(components, positions[part][suited])
            found = np.empty((len(suited), *some.shape[1:]))
            found[suited] = some
            if not suited.all():
                found[~suited] = by_draws(positions[part][~suited])
            return found

        return np.asarray(map_rows(by_nodes, self.rows, max(shortcuts.nodes, 16)))

    def _table(self, function: Callable[[Components, Array], Array], points: Array) -> Array:
        check_limit("values", self.rows * points.size, 1e9, "Ask for fewer rows at a time.")
        return self._map(lambda c: function(c, points.ravel())).reshape(self.rows, *points.shape)

    def _at_each(self, function: Callable[[Components, Any], Array], points: Array) -> Array:
        return self._table(lambda c, all_: np.column_stack([function(c, x) for x in all_]), points)

    def mean(self) -> Array:
        return self._map(lambda c: c.average(c.means()))

    def std(self) -> Array:
        return self._map(lambda c: np.sqrt(c.mixture_moments()[1]))

    def pmf(self, k: Any) -> Array:
        def at(c: Components, count: Any) -> Array:
            possible = 0 <= count < np.inf and count == np.floor(count)
            return c.average(np.exp(c.log_pmf(count)) if possible else 0 * c.mean)

        return self._at_each(at, arguments(k, "k"))

    @numerical
    def log_probability(self, counts: Any) -> Array:
        """The log probability that each row gives to its own count.

        Parameters
        ----------
        counts : array, shape (rows,)
            Matched to the rows by position.

        Returns
        -------
        ndarray, shape (rows,)
            NaN where the count or the prediction is missing. It stays finite far in the tails,
            where `pmf` is 0. Past 20 million rows × draws, each row uses only enough draws for a
            Monte Carlo error of 0.01.
        """
        values = counts_column(counts, rows=self.rows, missing=True)
        shortcuts = self._shortcuts
        is_large = self.rows * self.width > log_scores.LARGE_TABLE
        if is_large and shortcuts and not shortcuts.nodes:
            logs = log_scores.in_passes(shortcuts.at_draws, self.width, values)
        else:
            logs = self._map_rows(lambda c, at: log_scores.log_mixture(c, values[at]))[:, 0]
        return np.where(np.isnan(values), np.nan, logs)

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
        return self._table(quantiles, levels)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        lower, upper = self.ppf(tail_probabilities(level)).T
        return lower, upper

    def summary(self, *, level: float = 0.95) -> pd.DataFrame:
        """By position: each row's `mean`, `sd`, `lower`, `upper` and `p_zero`."""
        lower, upper = self.interval(level)
        columns = {"mean": self.mean(), "sd": self.std(), "lower": lower, "upper": upper}
        return pd.DataFrame(columns | {"p_zero": self.pmf(0)})

    @numerical
    def rvs(self, size: int | None = None, seed: Seed = None) -> Array:
        """Simulated counts; each column is one joint draw for all rows."""
        rng = generator(seed)
        return self._rvs(size, rng, rng)

    def _rvs(
        self, size: int | None, shared: np.random.Generator, own: np.random.Generator
    ) -> Array:
        """`shared` chooses the parameter draws, which the parts of one table have in common."""
        count = 1 if size is None else check_whole("size", size)
        check_limit("values", self.rows * count, 1e9, "Ask for fewer draws at a time.")
        draws = self._simulate(np.arange(self.rows), shared.integers(self.width, size=count), own)
        draws = draws.astype(np.int64) if np.all(draws < 2.0**63) else draws
        return draws[:, 0] if size is None else draws

    @property
    def _jointly(self) -> Callable[[Array], Components]:
        """The same as `components` for each row alone; together, new groups' rows differ."""
        return self._shortcuts.at_draws(slice(None)) if self._shortcuts else self.components

    def _simulate(self, positions: Array, common: Array, rng: np.random.Generator) -> Array:
        if self._shortcuts and len(common) <= self.width:
            components, blocks = (
                self._shortcuts.at_draws(common),
                slices(len(positions), 65_536 // len(common)),
            )
            return np.concatenate([components(positions[part]).sample(rng) for part in blocks])
        draws = []
        for part in slices(len(positions), 262_144 // max(self.width, len(common))):
            c = self._jointly(positions[part])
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
        return self if self.rows == 1 and self._repeats is None else total(Shards(self))

    def __repr__(self) -> str:
        return f"Predictive distribution of {self.rows:,} count{'s' * (self.rows != 1)}"


def total(parts: Shards[CountDistribution]) -> CountDistribution:
    summed = totals.components(parts)
    width, shared = summed.mean.shape[1], summed.weights is None
    return CountDistribution(partial(_only_row, summed), 1, width, shared)


def _only_row(components: Components, _: Array) -> Components:
    return components


def _tail(c: Components, count: Any, *, upper: bool) -> Array:
    if 0 <= count < np.inf:
        return c.average(c.tail(np.floor(count), upper=upper))
    return c.average(0 * c.mean + ((count < 0) == upper))
