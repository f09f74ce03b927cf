"""The posterior of every row's rate, as one vectorised distribution."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from countbayes.errors import check_limit, tail_probabilities
from countbayes.numerics import Array, Seed, generator
from countbayes.numerics.chebyshev import interpolate_groups
from countbayes.numerics.threads import numerical, slices, threaded_map
from countbayes.predictive import Components, CountDistribution
from countbayes.predictive.arguments import MOST_VALUES, arguments, draw_count, probabilities
from countbayes.shrinkage.data.rows import BLOCK_ROWS, RateRows
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import factors_of, map_posteriors, update
from countbayes.shrinkage.model.trend import ExposureTrend

_INTERPOLATE_FROM = 2_000
"""With fewer distinct rows, few counts are common enough to pay for their nodes."""
_QUANTILE_ACCURACY = 1e-9
"""Relative, and far below the last digit that anyone reads."""
_SOLVED_ROWS = 56
"""Interpolation solves for the quantiles of about this many rows of each count."""
_SOLVING_COST = 60
"""A row that is solved takes at least this many times as long as one that is interpolated."""


@dataclass(frozen=True, eq=False, repr=False)
class RatePosterior:
    """The posterior distribution of each row's rate, as in `fit.posterior`.

    Methods return NumPy arrays. A number as the argument gives shape (rows,), and a sequence gives
    (rows, length).

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.shrink([0, 3, 9], exposure=2, prior=cb.GammaMixture([1], [2], [2]))
    >>> fit.posterior.mean().round(2).tolist()
    [0.5, 1.25, 2.75]
    >>> fit.posterior.sf(1).round(2).tolist()
    [0.09, 0.63, 1.0]
    """

    _prior: Gammas
    _trend: ExposureTrend
    _distinct: RateRows
    _places: Array
    _shape_factors: Array | None = None
    """What each row multiplies the prior's shapes by. Rows that have these are all distinct."""

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"Posterior distribution of {len(self):,} rate{'s' * (len(self) != 1)}"

    @numerical
    def _map(self, function: Callable[[Gammas], Array]) -> Array:
        counts, exposure, _ = self._distinct
        options = self._trend, self._shape_factors
        values = map_posteriors(function, self._prior, counts, exposure, *options)
        return self._by_row(values)

    def _by_row(self, values: Array) -> Array:
        """From the distinct rows to all of them."""
        found = np.empty((len(self), *values.shape[1:]), values.dtype)

        def fill(part: slice) -> None:
            found[part] = values.take(self._places[part], axis=0)

        threaded_map(fill, slices(len(self), BLOCK_ROWS))
        return found

    def _mean_and_std(self) -> Array:
        """Both in one pass, with shape (2, rows)."""
        return self._map(lambda posteriors: np.column_stack(posteriors.mean_and_std())).T

    def _shape(self, points: Array) -> tuple[int, ...]:
        check_limit(
            "values", len(self) * points.size, MOST_VALUES, "Ask for fewer points at a time."
        )
        return len(self), *points.shape

    def _of_rows(self, positions: Array | slice) -> Gammas:
        counts, exposure, _ = self._distinct.take(self._places[positions])
        factors = factors_of(self._shape_factors, positions)
        return update(self._prior, counts, exposure, self._trend, factors)

    def _with_new_units(self, shape_factors: Array) -> "RatePosterior":
        """With further rows that have no history, each under its own prior."""
        assert self._shape_factors is not None
        rows = RateRows.joined([self._distinct, RateRows(*np.zeros((3, len(shape_factors))))])
        factors = np.concatenate([self._shape_factors, shape_factors])
        return replace(self, _distinct=rows, _places=np.arange(rows.size), _shape_factors=factors)

    def mean(self) -> Array:
        """The mean of each row's rate, with shape (rows,)."""
        return self._map(Gammas.mean)

    def std(self) -> Array:
        """The SD of each row's rate, with shape (rows,)."""
        return self._map(Gammas.std)

    def mean_log(self) -> Array:
        """The mean of each row's log rate, which is −inf where the rate may be exactly 0."""
        return self._map(Gammas.mean_log)

    def _tail(self, t: Any, **side: bool) -> Array:
        points = arguments(t, "t")
        shape = self._shape(points)
        table = self._map(lambda g: np.column_stack([g.tail(x, **side) for x in points.ravel()]))
        return table.reshape(shape)

    def cdf(self, t: Any, *, inclusive: bool = True) -> Array:
        """The probability that each row's rate is at most `t`.

        Parameters
        ----------
        t : float or sequence
            The rates.
        inclusive : bool
            If false, it is P(rate < t). The two differ only at a point mass.

        Returns
        -------
        ndarray
            Of shape (rows,) for a number, and (rows, length) for a sequence.
        """
        return self._tail(t, upper=False, inclusive=inclusive)

    def sf(self, t: Any) -> Array:
        """The probability that each row's rate exceeds `t`, shaped as for `cdf`."""
        return self._tail(t, upper=True)

    @numerical
    def ppf(self, q: Any) -> Array:
        """The quantiles of each row's rate.

        On many rows they are interpolated in exposure, to a relative error of 1e-9.

        Parameters
        ----------
        q : float or sequence
            Probabilities from 0 to 1.

        Returns
        -------
        ndarray
            Of shape (rows,) for a number, and (rows, length) for a sequence.
        """
        levels = probabilities(q)
        shape = self._shape(levels)

        def quantiles(posteriors: Gammas) -> Array:
            return np.column_stack([posteriors.quantile(level) for level in levels.ravel()])

        def log_quantiles(counts: Array, log_exposure: Array) -> Array:
            return np.log(map_posteriors(quantiles, self._prior, counts, np.exp(log_exposure)))

        # A point mass makes quantiles jump, where interpolation could miss it, and a trend as
        # steep as 1/exposure undoes the rows' order.
        is_smooth = np.isfinite(self._prior.shapes).all() and self._trend.power > -1
        is_shared = self._shape_factors is None
        if self._distinct.size < _INTERPOLATE_FROM or not (is_smooth and is_shared):
            return self._map(quantiles).reshape(shape)

        def interpolated(part: slice) -> Array:
            rows = self._distinct.take(part)
            scale = self._trend.scale(rows.exposure)
            # Rows without exposure form their own group, which is evaluated directly.
            logs = interpolate_groups(
                lambda group, at: log_quantiles(np.maximum(group, 0), at),
                np.where(rows.exposure > 0, rows.counts, -1),
                np.log(rows.exposure * scale),
                _QUANTILE_ACCURACY,
            )
            return np.asarray(np.exp(logs) * scale[:, None])

        blocks = threaded_map(interpolated, _equal_work(self._distinct.counts))
        return self._by_row(np.concatenate(blocks)).reshape(shape)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The (lower, upper) ends, each of shape (rows,), of equal-tailed intervals at `level`."""
        lower, upper = self.ppf(tail_probabilities(level)).T
        return lower, upper

    @numerical
    def rvs(self, size: int | None = None, seed: Seed = None) -> Array:
        """Simulated rates, which are independent between rows.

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
        count = draw_count(size, len(self))
        draws = np.empty((len(self), count))
        for part in slices(len(self), BLOCK_ROWS // max(len(self._prior.weights), count)):
            draws[part] = self._of_rows(part).draw(count, rng)
        return draws[:, 0] if size is None else draws

    def _counts_at(self, exposure: Array, units: Array | None = None) -> CountDistribution:
        """The distribution of counts over a further, checked, `exposure`.

        `units` gives each count's row of the fit, by default its own. Past the last it is new,
        and its size is the total `exposure` of its counts.
        """
        units = np.arange(len(self)) if units is None else units
        sizes = exposure
        if self._trend.power and (units >= len(self)).any():
            sizes = np.bincount(units, np.nan_to_num(exposure))[units]
        components = partial(self._next_counts, exposure, units, sizes)
        return CountDistribution(components, len(units), len(self._prior.weights), _shared=False)

    def _next_counts(
        self, exposure: Array, units: Array, sizes: Array, positions: Array
    ) -> Components:
        weights, means, shapes = self._of_units(units[positions], sizes[positions])
        return Components((means * exposure[positions]).T, shapes.T, weights.T)

    def _of_units(self, units: Array, sizes: Array) -> Gammas:
        """Each unit's posterior or, for a new one, the prior at an exposure of its size."""
        known = units < len(self)
        counts, history, _ = self._distinct.take(self._places[units * known])
        factors = factors_of(self._shape_factors, units * known)
        found = update(self._prior, counts * known, history * known, self._trend, factors)
        return found.scaled(np.where(known, 1, self._trend.scale(sizes)))


def _equal_work(counts: Array) -> list[slice]:
    """Blocks of rows, which are sorted by count, whose quantiles take about equally long."""
    edges = np.concatenate([[0], np.flatnonzero(counts[1:] != counts[:-1]) + 1, [len(counts)]])
    sizes = np.diff(edges)
    work = np.concatenate([[0], np.cumsum(sizes + _SOLVING_COST * np.minimum(sizes, _SOLVED_ROWS))])
    marks = np.linspace(0, work[-1], int(work[-1]) // BLOCK_ROWS + 2)
    cuts = np.unique(np.interp(marks, work, edges).round().astype(int))
    return [slice(start, stop) for start, stop in pairwise(cuts)]
