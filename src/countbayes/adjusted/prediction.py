"""Future counts of rows that share their unit's rate, and the errors of the coefficients."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.numerics.special import POISSON_THETA
from countbayes.numerics.threads import numerical, slices
from countbayes.predictive import Components, CountDistribution
from countbayes.predictive.components import BLOCK_VALUES
from countbayes.predictive.totals import SIMULATED_ROWS, SIMULATED_TOTALS
from countbayes.regression.data.design import Design
from countbayes.shrinkage.results.posterior import RatePosterior


@dataclass(frozen=True)
class CoefficientErrors:
    """The errors that the coefficients give the rows' log means, for one standard normal z.

    A unit's history makes up for an error that all its rows have, but not for one between them.
    So a row's error is x' (`damping` · `root` + (1 − `damping`) · `within`) z. Every row has a
    `damping`, and `design` has the `complete` ones.
    """

    design: Design
    complete: Array
    damping: Array
    root: Array
    within: Array

    def _errors(self, white: Array) -> Array:
        """Shape (row, draw), from z of shape (direction, draw)."""
        damping = self.damping[self.complete, None]
        errors = np.zeros((len(self.complete), white.shape[1]))
        errors[self.complete] = damping * self.design.times(self.root @ white)
        if self.within.any():
            errors[self.complete] += (1 - damping) * self.design.times(self.within @ white)
        return errors

    @cached_property
    def variances(self) -> Array:
        """Of each row's error."""
        axes = np.eye(self.root.shape[1])
        parts = slices(len(axes), BLOCK_VALUES // max(len(self.complete), 1))
        return np.asarray(sum(np.square(self._errors(axes[:, part])).sum(1) for part in parts))

    def factors(self, white: Array) -> Array:
        """Lognormal factors on the rows' means, with a mean of 1 and those variances."""
        variances = self.variances[:, None]
        spreads = np.log1p(variances)
        scales = np.sqrt(np.nan_to_num(spreads / variances))
        return np.asarray(np.exp(scales * self._errors(white) - spreads / 2))

    def of_sum(self, means: Array) -> float:
        """The variance of the log of the rows' total, to first order."""
        damped = (means * self.damping)[self.complete]
        loadings = self.design.transpose_times(damped) @ self.root
        loadings += self.design.transpose_times(means[self.complete] - damped) @ self.within
        return float(np.nan_to_num(np.sum((loadings / means.sum()) ** 2)))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UnitCounts(CountDistribution):
    """Rows whose totals and joint draws take each unit's rate, and the coefficients, once."""

    _units: Array
    """Each row's place in `_pooled`."""
    _shares: Array
    """Each row's share of its unit's expected count; NaN if it lacks a value."""
    _pooled: CountDistribution
    """Each unit's total, at the fitted coefficients."""
    _coefficient_errors: CoefficientErrors

    @classmethod
    def of(
        cls,
        rates: RatePosterior,
        places: Array,
        means: Array,
        coefficient_errors: CoefficientErrors,
    ) -> "UnitCounts":
        """`places` are the rows' units in `rates`, or new ones; `means` their expected counts."""
        plain = rates._counts_at(means, places)
        present, units = np.unique(places, return_inverse=True)
        totals = np.bincount(units, np.nan_to_num(means))
        return cls(
            partial(_blurred, plain, coefficient_errors.variances),
            plain.rows,
            plain._width,
            _shared=False,
            _units=units,
            _shares=means / np.where(totals > 0, totals, 1)[units],
            _pooled=rates._counts_at(totals, present),
            _coefficient_errors=coefficient_errors,
        )

    def _simulate(self, positions: Array, common: Array, rng: np.random.Generator) -> Array:
        units = np.arange(self._pooled.rows)
        draws = []
        for part in slices(len(common), BLOCK_VALUES // max(self.rows, 1)):
            count = len(common[part])
            means = self._draw_means(units, count, rng)[self._units] * self._shares[:, None]
            means *= self._coefficient_errors.factors(
                rng.standard_normal((self._coefficient_errors.root.shape[1], count))
            )
            draws.append(Components(means[positions]).sample(rng))
        return np.hstack(draws)

    def _draw_means(self, units: Array, count: int, rng: np.random.Generator) -> Array:
        """Poisson means of some units' totals, with shape (unit, draw)."""
        means = np.empty((len(units), count))
        for part in slices(len(units), BLOCK_VALUES // max(self._width, count)):
            mixtures = self._pooled._components(units[part])
            edges = np.cumsum(np.asarray(mixtures.weights), axis=1)
            uniform = rng.random(means[part].shape)
            passed = (edge[:, None] <= uniform for edge in edges.T[:-1])
            chosen = mixtures.pick(sum(passed, np.zeros(uniform.shape, dtype=np.intp)))
            means[part] = chosen.mean * _unit_gamma(1 / chosen.theta, uniform.shape, rng)
        return means

    @numerical
    def total(self) -> CountDistribution:
        """The distribution of the rows' sum, as a distribution with one row.

        For one unit it needs no simulation. Otherwise it rests on 40,000 seeded draws of the 200
        most variable units' rates; any others enter through their mean and variance.
        """
        if not self.rows:
            raise InputError("There are no rows to add up.")
        if not (known := np.isfinite(self._shares)).all():
            raise InputError(
                f"The row at position {np.argmin(known)} has a missing value or an infinite mean. "
                "Remove it."
            )
        means = self._pooled.mean()
        variance = self._coefficient_errors.of_sum(means[self._units] * self._shares)
        if self._pooled.rows == 1:
            components = partial(_blurred, self._pooled, np.array([variance]))
            return CountDistribution(components, 1, self._width, _shared=False)
        rng = np.random.default_rng(0)
        sums = self._summed_means(means, rng) * _unit_gamma(variance, SIMULATED_TOTALS, rng)
        sums *= np.nan_to_num(means.sum() / sums.mean())
        return CountDistribution(partial(_poissons, sums), 1, SIMULATED_TOTALS, _shared=True)

    def _summed_means(self, means: Array, rng: np.random.Generator) -> Array:
        variances = np.maximum(self._pooled.std() ** 2 - means, 0)
        widest, rest = np.split(np.argsort(-variances, kind="stable"), [SIMULATED_ROWS])
        mean = means[rest].sum()
        spread = np.nan_to_num(variances[rest].sum() / mean**2)
        others = mean * _unit_gamma(spread, SIMULATED_TOTALS, rng)
        return np.asarray(others + self._draw_means(widest, SIMULATED_TOTALS, rng).sum(0))


def _unit_gamma(
    variance: Array | float, size: int | tuple[int, ...], rng: np.random.Generator
) -> Array:
    """Draws of mean 1."""
    shape = np.minimum(np.divide(1.0, variance), POISSON_THETA)
    return np.asarray(rng.standard_gamma(shape, size) / shape)


def _blurred(plain: CountDistribution, variances: Array, positions: Array) -> Components:
    """With each row's mean times an independent factor of its variance."""
    found = plain._components(positions)
    spread = 1 / found.theta + variances[positions, None] * (1 + 1 / found.theta)
    return found._replace(theta=1 / spread)


def _poissons(means: Array, _: Array) -> Components:
    return Components(means[None])
