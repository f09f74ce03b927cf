"""The likelihood of the coefficients, with each unit's relative rate integrated out.

A unit's rows matter to its rate only through their total count Y and total expected count M, so
the log-likelihood is Σ y η + Σ log E[uʸ exp(−u M)], up to a constant.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import gammaln, xlogy

from countbayes.inference.gaussian import Gaussian
from countbayes.inference.newton import Derivatives
from countbayes.numerics import Array
from countbayes.regression.data.design import Design
from countbayes.regression.model.likelihood import Likelihood
from countbayes.regression.model.problem import Problem
from countbayes.shrinkage.data.rows import Collapsed, RateRows
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import log_marginal, map_posteriors

_ROUNDING = 1e-13
"""Exposures are held as logarithms, from which a population comes back this far from whole."""


@dataclass(frozen=True)
class Units:
    """The units of one shard. Methods that return lists give sums, which add over the shards."""

    likelihood: Likelihood
    codes: Array
    labels: pd.Index
    dispersion: tuple[Design, Array | float]
    """The design and the offset of the rows' log shapes."""
    shifts: Array | float = 0.0
    """What the likelihood's offset holds besides the log exposure."""

    @classmethod
    def of(cls, part: Problem, by: str | None) -> "Units":
        """Each label of the grouping `by` is a unit; without it, each row is."""
        rows = part.observed.rows
        dispersion = rows.designs["dispersion"], rows.offsets.get("dispersion", 0.0)
        if by is not None:
            return cls(part.likelihood, rows.groups[by], rows.levels[by], dispersion)
        kept = rows.complete if rows.idle is None else rows.complete | rows.idle
        codes = (np.cumsum(kept) - 1)[rows.complete]
        return cls(part.likelihood, codes, rows.labels[kept], dispersion)

    def shifted(self, shifts: Array) -> "Units":
        """With each row's log expected count moved."""
        return replace(self, likelihood=self.likelihood.shifted({0: shifts}), shifts=shifts)

    @property
    def size(self) -> int:
        """The number of units."""
        return len(self.labels)

    @cached_property
    def counts(self) -> Array:
        """Each unit's total count."""
        return self.total(self.likelihood.counts)

    @cached_property
    def sizes(self) -> Array:
        """Each unit's number of rows. One without exposure has none."""
        return np.bincount(self.codes, minlength=self.size)

    @cached_property
    def even_shares(self) -> Array:
        """Each row's weight in the plain average of its unit's rows."""
        return np.asarray(1 / self.sizes[self.codes])

    @cached_property
    def _members(self) -> Any:
        return sparse.csr_array(
            (np.ones(len(self.codes)), (self.codes, np.arange(len(self.codes)))),
            (self.size, len(self.codes)),
        )

    def total(self, values: Array) -> Array:
        """From a value a row to their sum in each unit."""
        return np.bincount(self.codes, values, self.size).astype(float, copy=False)

    def means(self, point: Array) -> Array:
        """Each row's expected count, at a relative rate of 1."""
        return np.asarray(np.exp(self.likelihood.predictors(point)[0]))

    def exposure(self) -> Array:
        """Each unit's total exposure."""
        offset = self.likelihood.offsets[0]
        totals = self.total(
            self.likelihood.row_weights if offset is None else np.exp(offset - self.shifts)
        )
        whole = np.rint(totals)
        return np.where(np.abs(totals - whole) < _ROUNDING * whole, whole, totals)

    def against_expected(self, point: Array, shape_factors: Array | None = None) -> Collapsed:
        """Each unit's count, with its expected count as the exposure."""
        totals = RateRows(self.counts, self.total(self.means(point)), np.ones(self.size))
        return Collapsed.of(totals, self.labels, shape_factors)

    def level_information(self, point: Array, prior: Gammas) -> list[float]:
        """About the log of the overall level, when relative rates vary as under `prior`."""
        expected = prior.mean() * self.total(self.means(point))
        return [np.sum(expected / (1 + expected * (prior.std() / prior.mean()) ** 2))]

    def column_sums(self, point: Array) -> list[Any]:
        """The total expected count, and the design's columns summed with it as their weight."""
        means = self.means(point)
        return [means.sum(), self.likelihood.designs[0].transpose_times(means)]

    def log_variances(self, gaussian: Gaussian, centre: Array) -> Array:
        """Of each unit's log expected count, less that of a row whose columns are `centre`."""
        means = self.means(gaussian.mean)
        shares = means / self.total(means)[self.codes]
        variances = np.zeros(self.size)
        for direction in gaussian.root.T:
            moves = self.likelihood.designs[0].times(direction) - centre @ direction
            variances += self.total(shares * moves) ** 2
        return variances

    def grams(self, point: Array) -> list[Array]:
        """X' W X by expected count, and the same with each row's x at its unit's average."""
        means = self.means(point)
        expected = self.total(means)
        pooled = self._pooled_design(means) / np.sqrt(np.where(expected > 0, expected, 1))[:, None]
        return [self.likelihood.designs[0].gram(means), pooled.T @ pooled]

    def pooled_gram(
        self, weights: Array, left: tuple[Design, Array], right: tuple[Design, Array]
    ) -> Array:
        """Σ weight · x z' over the units, where x and z pool designs' rows in the given shares."""
        if self.sizes.max(initial=0) <= 1:
            return left[0].gram(weights[self.codes], right[0])
        pooled = self._pooled_design(left[1], left[0]) * weights[:, None]
        return np.asarray(pooled.T @ self._pooled_design(right[1], right[0]))

    def _pooled_design(self, weights: Array, design: Design | None = None) -> Array:
        """Each unit's weighted sum of its rows of a design, by default the mean's."""
        design = self.likelihood.designs[0] if design is None else design
        members = self._members
        parts = weights[members.indices], members.indices, members.indptr
        return design.left_product(sparse.csr_array(parts, members.shape))

    def within(self, point: Array) -> float:
        """The multinomial log probability of the rows' counts, given their units' totals."""
        counts = self.likelihood.counts
        means = self.means(point)
        rows = xlogy(counts, means / self.total(means)[self.codes]) - gammaln(counts + 1)
        return float(gammaln(self.counts + 1).sum() + rows.sum())

    def derivatives(self, point: Array, prior: Gammas) -> Derivatives:
        """The log-likelihood of the coefficients, with its gradient and curvature."""
        design = self.likelihood.designs[0]
        counts = self.likelihood.counts
        linear = self.likelihood.predictors(point)[0]
        means = np.exp(linear)
        expected = self.total(means)
        value = log_marginal(prior, self.counts, expected).sum() + counts @ linear
        value -= self.counts @ np.log(np.where(self.counts > 0, expected, 1))
        rate, sd = map_posteriors(
            lambda u: np.column_stack([u.mean(), u.std()]), prior, self.counts, expected
        ).T
        fitted = means * rate[self.codes]
        if self.size >= len(means) == np.count_nonzero(expected):  # one row a unit
            curvature = design.gram(fitted - (means * sd[self.codes]) ** 2)
        else:
            pooled = self._pooled_design(means) * sd[:, None]
            curvature = design.gram(fitted) - pooled.T @ pooled
        return value, design.transpose_times(counts - fitted), curvature
