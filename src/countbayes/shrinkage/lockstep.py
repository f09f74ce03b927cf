"""Fit one prior to each of many sparse columns at once.

A column is its nonzero rows, padded with weightless ones, plus a few nodes that stand for all its
zeros: a zero's log-likelihood is a smooth function of log exposure, so Lagrange interpolation
turns the sum over zeros into a weighted sum over Chebyshev nodes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from countbayes.inference.mix_sqp import TOLERANCE, Iteration, solve_mixtures
from countbayes.numerics import Array
from countbayes.numerics.chebyshev import lagrange_basis
from countbayes.shrinkage.gammas import Gammas
from countbayes.shrinkage.likelihood import exponentiate, log_likelihoods
from countbayes.shrinkage.parametric import Model, moment_start
from countbayes.shrinkage.priors import ExponentialMixture
from countbayes.shrinkage.priors.base import Estimate
from countbayes.shrinkage.rows import Rows

# Rows in a chunk. A grid has a value for each row and component, so fewer stay in cache.
GRID_CHUNK, GAMMA_CHUNK = 36_000, 120_000


class ColumnFit(NamedTuple):
    """`estimate` builds the prior on demand, since most columns' are never looked at."""

    mean: float
    sd: float
    log_likelihood: float
    converged: bool
    estimate: Callable[[], Estimate]


class Zeros(NamedTuple):
    """Σ f(exposure_i) over any set of rows is (Σ basis[i]) · f(nodes); `totals` sums all rows."""

    nodes: Array
    basis: Array
    totals: Array

    @classmethod
    def of(cls, exposure: Array) -> "Zeros":
        levels, places = np.unique(exposure, return_inverse=True)
        # The function is analytic within π of the real axis, which sets the rate of convergence.
        size = int(30 / np.arcsinh(2 * np.pi / (np.log(levels[-1] / levels[0]) + 1e-9))) + 2
        if len(levels) <= size:
            nodes, basis = levels, np.eye(len(levels))[places]
        else:
            log_nodes, basis = lagrange_basis(np.log(exposure), size)
            nodes = np.exp(log_nodes)
        return cls(nodes, basis, basis.sum(0))


def chunks(nonzeros: Array, extra: int, rows: int) -> list[Array]:
    """Groups of columns with like numbers of nonzeros, so that little is padding; largest first."""
    order, groups, first = np.argsort(-nonzeros, kind="stable"), [], 0
    while first < len(order):
        size = max(1, rows // (int(nonzeros[order[first]]) + extra))
        groups.append(order[first : first + size])
        first += size
    return groups


def padded(columns: Any, exposure: Array, zeros: Zeros) -> tuple[Rows, Array]:
    """The rows of some CSC columns, and the largest exposure among each column's zeros.

    `exposure` is in descending order, and so are each column's entries.
    """
    lengths = np.diff(columns.indptr)
    width = int(lengths.max())
    filled = np.arange(width) < lengths[:, None]
    counts, weights = np.zeros((2, len(lengths), width + len(zeros.nodes)))
    positions = np.full(filled.shape, -1)
    counts[:, :width][filled], positions[filled] = columns.data, columns.indices
    pattern = type(columns)((np.ones(columns.nnz), columns.indices, columns.indptr), columns.shape)
    weights[:, :width], weights[:, width:] = filled, zeros.totals - pattern.T @ zeros.basis
    weights[lengths == len(exposure), width:] = 0
    exposures = np.hstack([exposure[positions], np.tile(zeros.nodes, (len(lengths), 1))])
    first_zero = (positions == np.arange(width)).sum(1)
    return Rows(counts, exposures, weights), np.append(exposure, 0)[first_zero]


def fit_gammas(rows: Rows) -> list[ColumnFit]:
    found = Model().climb(rows, moment_start(rows))
    means, shapes = np.exp(found.point.T)
    estimates = map(partial, [_gamma_estimate] * len(means), found.point, found.converged)
    return list(map(ColumnFit, means, means / shapes**0.5, found.value, found.converged, estimates))


def _gamma_estimate(point: Array, converged: bool) -> Estimate:
    return Estimate.of(Model().gammas(point), converged)


def fit_exponentials(family: ExponentialMixture, rows: Rows, at_zero: Array) -> list[ColumnFit]:
    rates = rows.counts / rows.exposure
    smallest = np.where(rates > 0, np.maximum(rows.counts, 1) / rows.exposure, np.inf).min(1)
    means, sizes = family.grids(np.minimum(smallest, 1 / at_zero), rates.max(1))
    # A column with a shorter grid repeats its last component.
    last = np.minimum(np.arange(means.shape[1]), sizes[:, None] - 1)
    means, shapes = np.take_along_axis(means, last, 1), np.ones(means.shape)
    table = log_likelihoods(rows.counts, rows.exposure, means, shapes)
    constants, totals = np.vecdot(exponentiate(table), rows.weights), rows.weights.sum(1)
    table[np.arange(means.shape[1]) >= sizes[:, None]] = 0
    found = solve_mixtures(table, rows.weights / totals[:, None])
    values, converged = found.log_likelihood * totals + constants, found.gap <= TOLERANCE
    priors = Gammas(found.proportions.T, means.T, shapes.T)
    estimates = [
        partial(_grid_estimate, priors, np.s_[:size, column], *rest)
        for column, (size, *rest) in enumerate(
            zip(sizes, values, found.gap * totals, converged, strict=True)
        )
    ]
    return list(map(ColumnFit, priors.mean(), priors.std(), values, converged, estimates))


def _grid_estimate(priors: Gammas, own: Any, value: float, gap: float, converged: bool) -> Estimate:
    gammas = priors.take(own)
    last = Iteration(float(value), float(gap), int(np.count_nonzero(gammas.weights)))
    return Estimate.of(gammas, converged, [last])
