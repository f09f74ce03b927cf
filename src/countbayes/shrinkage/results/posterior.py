"""The posterior of every row's rate, as one vectorised distribution."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from countbayes.errors import check_limit, tail_probabilities
from countbayes.numerics import Array, Seed, generator
from countbayes.numerics.chebyshev import interpolate_groups
from countbayes.numerics.threads import numerical, slices
from countbayes.predictive import Components, CountDistribution, arguments
from countbayes.shrinkage.data.rows import Rows
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import factors_of, map_posteriors, update
from countbayes.shrinkage.model.mixture import draw_count, probabilities
from countbayes.shrinkage.model.trend import ExposureTrend

_INTERPOLATE_FROM = 2_000
_QUANTILE_ACCURACY = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class RatePosterior:
    """One distribution a row. A scalar argument gives shape (rows,), a sequence (rows, length)."""

    _prior: Gammas
    _trend: ExposureTrend
    _distinct: Rows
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
        return np.asarray(values[self._places])

    def _shape(self, points: Array) -> tuple[int, ...]:
        check_limit("values", len(self) * points.size, 1e9, "Ask for fewer points at a time.")
        return len(self), *points.shape

    def _of_rows(self, positions: Array | slice) -> Gammas:
        counts, exposure, _ = self._distinct.take(self._places[positions])
        factors = factors_of(self._shape_factors, positions)
        return update(self._prior, counts, exposure, self._trend, factors)

    def _with_new_units(self, shape_factors: Array) -> "RatePosterior":
        """With further rows that have no history, each under its own prior."""
        assert self._shape_factors is not None
        rows = Rows.joined([self._distinct, Rows(*np.zeros((3, len(shape_factors))))])
        factors = np.concatenate([self._shape_factors, shape_factors])
        return replace(self, _distinct=rows, _places=np.arange(rows.size), _shape_factors=factors)

    def mean(self) -> Array:
        return self._map(Gammas.mean)

    def std(self) -> Array:
        return self._map(Gammas.std)

    def mean_log(self) -> Array:
        """E[log rate]; −inf only where the rate may be exactly 0."""
        return self._map(Gammas.mean_log)

    def _tail(self, t: Any, **side: bool) -> Array:
        points = arguments(t, "t")
        shape = self._shape(points)
        table = self._map(lambda g: np.column_stack([g.tail(x, **side) for x in points.ravel()]))
        return table.reshape(shape)

    def cdf(self, t: Any, *, inclusive: bool = True) -> Array:
        """P(rate ≤ t), or P(rate < t) if not `inclusive`. They differ only at a point mass."""
        return self._tail(t, upper=False, inclusive=inclusive)

    def sf(self, t: Any) -> Array:
        """P(rate > t)."""
        return self._tail(t, upper=True)

    @numerical
    def ppf(self, q: Any) -> Array:
        """Quantiles. On many rows they are interpolated in exposure, to a relative 1e-9."""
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
        counts, exposure, _ = self._trend.applied(self._distinct)
        # Rows without exposure form their own group, which is evaluated directly.
        groups = np.where(exposure > 0, counts, -1)
        logs = interpolate_groups(
            lambda group, at: log_quantiles(np.maximum(group, 0), at),
            groups,
            np.log(exposure),
            _QUANTILE_ACCURACY,
        )
        found = np.exp(logs) * self._trend.scale(self._distinct.exposure)[:, None]
        return np.asarray(found[self._places].reshape(shape))

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        lower, upper = self.ppf(tail_probabilities(level)).T
        return lower, upper

    @numerical
    def rvs(self, size: int | None = None, seed: Seed = None) -> Array:
        """Draws of shape (rows,) or (rows, size); rows are independent given the prior."""
        rng, count = generator(seed), draw_count(size, len(self))
        draws = np.empty((len(self), count))
        for part in slices(len(self), 65_536 // max(len(self._prior.weights), count)):
            draws[part] = self._of_rows(part).draw(count, rng)
        return draws[:, 0] if size is None else draws

    def counts_at(self, exposure: Array, units: Array | None = None) -> CountDistribution:
        """The distribution of counts over a further, checked, `exposure`.

        `units` gives each count's row of the fit, by default its own. Past the last it is new,
        and its size is the total `exposure` of its counts.
        """
        units = np.arange(len(self)) if units is None else units
        sizes = exposure
        if self._trend.power and (units >= len(self)).any():
            sizes = np.bincount(units, np.nan_to_num(exposure))[units]
        components = partial(self._next_counts, exposure, units, sizes)
        return CountDistribution(components, len(units), len(self._prior.weights), shared=False)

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
