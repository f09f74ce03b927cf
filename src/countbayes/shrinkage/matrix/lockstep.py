"""Fit one prior to each of many sparse columns at once.

A column is its nonzero rows, padded with weightless ones, plus a few nodes that stand for all its
zeros: a zero's log-likelihood is a smooth function of log exposure, so Lagrange interpolation
turns the sum over zeros into a weighted sum over Chebyshev nodes. Counts of 1 go the same way
where a column has many.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from countbayes.inference.mix_sqp import TOLERANCE, Iteration, solve_mixtures
from countbayes.numerics import Array
from countbayes.shrinkage.data.rows import RateRows
from countbayes.shrinkage.matrix.estimates import ColumnEstimates
from countbayes.shrinkage.matrix.nodes import Nodes
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import exponentiate, log_likelihoods
from countbayes.shrinkage.model.parametric import MixtureModel, moment_start
from countbayes.shrinkage.priors import ExponentialMixture, Gamma
from countbayes.shrinkage.priors.base import PriorEstimate

_GAMMA_CHUNK = 120_000
"""Rows in a chunk, few enough for its work arrays to stay in cache."""
_GRID_CHUNK = 36_000
"""A grid has a value for each row and component, so fewer rows do."""


class Chunk(NamedTuple):
    """The positions of some columns, and whether nodes stand for their counts of 1."""

    columns: Array
    pools_ones: bool


class Lockstep(NamedTuple):
    """A CSC matrix of `counts`, with what the fits of its columns have in common."""

    counts: Any
    exposure: Array
    family: Gamma | ExponentialMixture
    zeros: Nodes
    ones: Nodes
    order: Array
    """Of the rows, from the largest exposure down."""
    ranks: Array
    """Each row's place in that order."""

    @classmethod
    def of(cls, counts: Any, exposure: Array, family: Gamma | ExponentialMixture) -> "Lockstep":
        """From a checked matrix."""
        zeros = Nodes.of(exposure)
        # Under one gamma, every count's log probability is as smooth as a zero's.
        ones = zeros if isinstance(family, Gamma) else Nodes.of(exposure, count=1)
        order = np.argsort(-exposure)
        return cls(counts, exposure, family, zeros, ones, order, np.argsort(order))

    def chunks(self) -> list[Chunk]:
        """The columns that have entries, in groups of like length, so that little is padding."""
        entries = np.diff(self.counts.indptr)
        filled = np.flatnonzero(entries)
        ones = np.add.reduceat(self.counts.data == 1, self.counts.indptr[filled], dtype=np.intp)
        saved = ones - self.ones.size
        lengths = entries[filled] + self.zeros.size - np.maximum(saved, 0)
        rows = _GAMMA_CHUNK if isinstance(self.family, Gamma) else _GRID_CHUNK
        return [
            Chunk(filled[chosen][group], pools_ones)
            for pools_ones, chosen in ((True, saved > 0), (False, saved <= 0))
            for group in _like_lengths(lengths[chosen], rows)
        ]

    def fit(self, chunk: Chunk) -> ColumnEstimates:
        """Each of the chunk's columns."""
        columns = self.counts[:, chunk.columns]
        if isinstance(self.family, Gamma):
            return _fit_gammas(self._rows(columns, chunk.pools_ones))
        means, sizes = self.family._grids(*self._extremes(columns))
        return _fit_exponentials(self._rows(columns, chunk.pools_ones), means, sizes)

    def _rows(self, columns: Any, pools_ones: bool) -> RateRows:
        parts = [_at_nodes(0, self.zeros, self.zeros.of_zeros(columns))]
        if pools_ones:
            is_one = columns.data == 1
            parts.append(_at_nodes(1, self.ones, self.ones.of_entries(_only(columns, is_one))))
            columns = _only(columns, ~is_one)
        parts.append(_padded(columns, self.exposure))
        return RateRows(*map(np.hstack, zip(*parts, strict=True)))

    def _extremes(self, columns: Any) -> tuple[Array, Array]:
        """Each column's min(max(count, 1) / exposure) and max(count / exposure)."""
        lengths = np.diff(columns.indptr)
        starts = columns.indptr[:-1]
        exposure = self.exposure[columns.indices]
        finest = np.minimum.reduceat(np.maximum(columns.data, 1) / exposure, starts)
        highest = np.maximum.reduceat(columns.data / exposure, starts)
        # The zero of the largest exposure has the first rank that no entry takes.
        is_taken = np.zeros((len(lengths), lengths.max() + 1), dtype=bool)
        owners = np.repeat(np.arange(len(lengths)), lengths)
        is_taken[owners, np.minimum(self.ranks[columns.indices], lengths.max())] = True
        at_zero = np.append(self.exposure[self.order], 0)[is_taken.argmin(1)]
        return np.minimum(finest, 1 / at_zero), highest


def _like_lengths(lengths: Array, rows: int) -> list[Array]:
    """Groups of about `rows` in all, from the longest down."""
    order = np.argsort(-lengths, kind="stable")
    groups = []
    while len(order):
        size = max(1, rows // int(lengths[order[0]]))
        groups.append(order[:size])
        order = order[size:]
    return groups


def _only(columns: Any, kept: Array) -> Any:
    """CSC columns with only the entries that `kept` marks."""
    entries = np.flatnonzero(kept)
    edges = np.searchsorted(entries, columns.indptr).astype(columns.indices.dtype)
    parts = columns.data.take(entries), columns.indices.take(entries), edges
    return type(columns)(parts, columns.shape)


def _at_nodes(count: float, nodes: Nodes, weights: Array) -> RateRows:
    exposure = np.broadcast_to(nodes.exposure, weights.shape)
    return RateRows(np.broadcast_to(float(count), weights.shape), exposure, weights)


def _padded(columns: Any, exposure: Array) -> RateRows:
    lengths = np.diff(columns.indptr)
    filled = np.arange(lengths.max()) < lengths[:, None]
    counts = np.zeros(filled.shape)
    counts[filled] = columns.data
    exposures = np.full(filled.shape, exposure.min(where=exposure > 0, initial=np.inf))
    exposures[filled] = exposure[columns.indices]
    return RateRows(counts, exposures, filled)


def _fit_gammas(rows: RateRows) -> ColumnEstimates:
    found = MixtureModel().climb(rows, moment_start(rows))
    means, shapes = np.exp(found.point.T)
    estimate = partial(_gamma_estimate, found.point, found.converged)
    return ColumnEstimates(means, means / shapes**0.5, found.value, found.converged, estimate)


def _gamma_estimate(points: Array, converged: Array, column: int) -> PriorEstimate:
    return PriorEstimate.of(MixtureModel().gammas(points[column]), converged[column])


class _Grids(NamedTuple):
    """`priors` has shape (component, column), of which each column uses the first `sizes`."""

    priors: Gammas
    sizes: Array
    values: Array
    gaps: Array
    converged: Array

    def estimate(self, column: int) -> PriorEstimate:
        gammas = self.priors.take(np.s_[: self.sizes[column], column])
        used = int(np.count_nonzero(gammas.weights))
        last = Iteration(float(self.values[column]), float(self.gaps[column]), used)
        return PriorEstimate.of(gammas, self.converged[column], [last])


def _fit_exponentials(rows: RateRows, means: Array, sizes: Array) -> ColumnEstimates:
    # A column with a shorter grid repeats its last component.
    means = np.take_along_axis(means, np.minimum(np.arange(means.shape[1]), sizes[:, None] - 1), 1)
    shapes = np.ones(means.shape)
    table = log_likelihoods(rows.counts, rows.exposure, means, shapes)
    constants = np.vecdot(exponentiate(table), rows.weights)
    table[np.arange(means.shape[1]) >= sizes[:, None]] = 0
    totals = rows.weights.sum(1)
    start = _either_side(means, rows.pooled_rate())
    found = solve_mixtures(table, rows.weights / totals[:, None], start)
    values = found.log_likelihood * totals + constants
    priors = Gammas(found.proportions.T, means.T, shapes.T)
    grids = _Grids(priors, sizes, values, found.gap * totals, found.gap <= TOLERANCE)
    return ColumnEstimates(*priors.mean_and_std(), values, grids.converged, grids.estimate)


def _either_side(means: Array, rates: Array) -> Array:
    """Weights on the two `means` around each column's rate, such that their average is that rate.

    Most columns vary less than an exponential does, and their best weights are then near these.
    """
    gaps = means - np.clip(rates, means.min(1), means.max(1))[:, None]
    each = np.arange(len(means))
    below = each, np.where(gaps <= 0, gaps, -np.inf).argmax(1)
    above = each, np.where(gaps >= 0, gaps, np.inf).argmin(1)
    upper_weight = np.nan_to_num(gaps[below] / (gaps[below] - gaps[above]))
    weights = np.zeros(means.shape)
    weights[above] = upper_weight
    weights[below] += 1 - upper_weight
    return weights
