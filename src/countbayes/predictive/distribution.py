"""One predictive distribution a row, computed a block of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import check_limit, tail_probabilities
from countbayes.numerics import Array, Seed, generator
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import map_rows, numerical, slices
from countbayes.predictive.arguments import MOST_VALUES, arguments, draw_count, probabilities
from countbayes.predictive.components import BLOCK_VALUES, Components
from countbayes.predictive.log_scores import LARGE_TABLE, in_passes, log_mixture
from countbayes.predictive.quantiles import quantiles
from countbayes.predictive.totals import Addends, total_components
from countbayes.tables.columns import counts_column

_SAMPLED_VALUES = 65_536
"""Sampling keeps several work arrays, which stay in cache at this size."""
_QUANTILE_BLOCKS = 2
"""Quantiles take many short steps, whose overhead longer blocks spread over more rows."""
_LEAST_WIDTH = 16
"""Placing a row's quadrature nodes takes about this many values, however few the nodes are."""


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
    """The distribution of each row's future count, as `predict()` returns it.

    Methods return NumPy arrays. A number as the argument gives shape (rows,), and a sequence gives
    (rows, length). On Dask they return lazy series and frames.

    Attributes
    ----------
    rows : int
        The number of rows.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.shrink([0, 3, 9], exposure=2, prior=cb.GammaMixture([1], [2], [2]))
    >>> counts = fit.predict()
    >>> counts.pmf(0).round(2).tolist()
    [0.44, 0.13, 0.01]
    >>> counts.ppf([0.5, 0.9]).tolist()
    [[1.0, 3.0], [2.0, 5.0], [5.0, 9.0]]
    """

    _components: Callable[[Array], Components]
    """From the positions of some rows to their mixture components."""
    rows: int
    _width: int
    """The number of components in each row."""
    _shared: bool
    """Whether component j is one parameter draw in every row, which makes the rows dependent."""
    _shortcuts: Shortcuts | None = None
    _repeats: Array | None = None
    """How often a total counts each row."""

    def _map(self, function: Callable[[Components], Array], longer: int = 1) -> Array:
        """`function` of each row's own distribution, in blocks `longer` times as long as usual."""
        return self._map_rows(lambda c, _: function(c), longer)

    @numerical
    def _map_rows(self, function: Callable[[Components, Array], Array], longer: int = 1) -> Array:
        """The same for a function that is also told the rows' positions."""

        def by_draws(positions: Array) -> Array:
            def block(part: slice) -> Array:
                return function(self._components(positions[part]), positions[part])

            return np.asarray(map_rows(block, len(positions), self._width // longer))

        positions = np.arange(self.rows)
        shortcuts = self._shortcuts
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

        return np.asarray(map_rows(by_nodes, self.rows, max(shortcuts.nodes, _LEAST_WIDTH)))

    def _table(
        self, function: Callable[[Components, Array], Array], points: Array, longer: int = 1
    ) -> Array:
        check_limit("values", self.rows * points.size, MOST_VALUES, "Ask for fewer rows at a time.")
        table = self._map(lambda c: function(c, points.ravel()), longer)
        return table.reshape(self.rows, *points.shape)

    def _at_each(self, function: Callable[[Components, Any], Array], points: Array) -> Array:
        return self._table(lambda c, all_: np.column_stack([function(c, x) for x in all_]), points)

    def mean(self) -> Array:
        """The mean of each row's count, with shape (rows,)."""
        return self._map(lambda c: c.average(c.means()))

    def std(self) -> Array:
        """The SD of each row's count, with shape (rows,)."""
        return self._map(lambda c: np.sqrt(c.mixture_moments()[1]))

    def pmf(self, k: Any) -> Array:
        """P(count = k) in each row, for a number or a sequence `k`."""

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
            Monte Carlo error of 0.01. It is refused on Dask.
        """
        values = counts_column(counts, rows=self.rows, missing=True)
        shortcuts = self._shortcuts
        is_large = self.rows * self._width > LARGE_TABLE
        if is_large and shortcuts and not shortcuts.nodes:
            logs = in_passes(shortcuts.at_draws, self._width, values)
        else:
            logs = self._map_rows(lambda c, at: log_mixture(c, values[at]))[:, 0]
        return np.where(np.isnan(values), np.nan, logs)

    def cdf(self, k: Any) -> Array:
        """P(count ≤ k) in each row, for a number or a sequence `k`."""
        return self._at_each(lambda c, count: _tail(c, count, upper=False), arguments(k, "k"))

    def sf(self, k: Any) -> Array:
        """P(count > k) in each row, for a number or a sequence `k`."""
        return self._at_each(lambda c, count: _tail(c, count, upper=True), arguments(k, "k"))

    def ppf(self, q: Any) -> Array:
        """The smallest count of each row whose cdf reaches `q`, a probability or a sequence."""
        return self._table(quantiles, probabilities(q), _QUANTILE_BLOCKS)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The (lower, upper) ends, each of shape (rows,), of equal-tailed intervals at `level`."""
        lower, upper = self.ppf(tail_probabilities(level)).T
        return lower, upper

    def summary(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each row's mean, SD, interval and chance of a zero.

        Parameters
        ----------
        level : float
            The probability inside each equal-tailed interval.

        Returns
        -------
        DataFrame
            Indexed by position, with `mean`, `sd`, `lower`, `upper` and `p_zero`.
        """
        lower, upper = self.interval(level)
        columns = {"mean": self.mean(), "sd": self.std(), "lower": lower, "upper": upper}
        return pd.DataFrame(columns | {"p_zero": self.pmf(0)})

    @numerical
    def rvs(self, size: int | None = None, seed: Seed = None) -> Array:
        """Simulated counts. Each column is one joint draw for all the rows.

        Parameters
        ----------
        size : int, optional
            The number of draws for each row.
        seed : int or numpy.random.Generator, optional
            The same seed gives the same draws.

        Returns
        -------
        ndarray
            Of shape (rows,), or (rows, size) if `size` is given.
        """
        rng = generator(seed)
        return self._rvs(size, rng, rng)

    def _rvs(
        self, size: int | None, shared: np.random.Generator, own: np.random.Generator
    ) -> Array:
        """`shared` chooses the parameter draws, which the parts of one table have in common."""
        count = draw_count(size, self.rows)
        draws = self._simulate(np.arange(self.rows), shared.integers(self._width, size=count), own)
        draws = draws.astype(np.int64) if np.all(draws < 2.0**63) else draws
        return draws[:, 0] if size is None else draws

    @property
    def _jointly(self) -> Callable[[Array], Components]:
        """The same as `components` for each row alone; together, new groups' rows differ."""
        return self._shortcuts.at_draws(slice(None)) if self._shortcuts else self._components

    def _simulate(self, positions: Array, common: Array, rng: np.random.Generator) -> Array:
        if self._shortcuts and len(common) <= self._width:
            components = self._shortcuts.at_draws(common)
            blocks = slices(len(positions), _SAMPLED_VALUES // len(common))
            return np.concatenate([components(positions[part]).sample(rng) for part in blocks])
        draws = []
        for part in slices(len(positions), BLOCK_VALUES // max(self._width, len(common))):
            c = self._jointly(positions[part])
            chosen = np.broadcast_to(common, (len(c.mean), len(common)))
            if not self._shared:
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

    def _addends(self) -> Addends:
        repeats = np.ones(self.rows) if self._repeats is None else self._repeats
        return Addends(repeats, self._width, self._shared, self._jointly, self.std, self._simulate)

    def __repr__(self) -> str:
        return f"Predictive distribution of {self.rows:,} count{'s' * (self.rows != 1)}"


def total(parts: Shards[CountDistribution]) -> CountDistribution:
    """The distribution of the sum of all the parts' rows."""
    summed = total_components(parts.derive(CountDistribution._addends))
    is_shared = summed.weights is None
    return CountDistribution(partial(_only_row, summed), 1, summed.mean.shape[1], is_shared)


def _only_row(components: Components, _: Array) -> Components:
    return components


def _tail(c: Components, count: Any, *, upper: bool) -> Array:
    if 0 <= count < np.inf:
        return c.average(c.tail(np.floor(count), upper=upper))
    return c.average(0 * c.mean + ((count < 0) == upper))
