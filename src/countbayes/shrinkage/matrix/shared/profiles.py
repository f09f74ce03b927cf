"""What each column says about its gamma's shape, with its mean integrated out.

A negative binomial's log-likelihood is a term in (count, shape) plus (count + shape) times a
smooth function of log exposure. Interpolating that function turns every column, however many
entries it has, into its counts at a few nodes of exposure.
"""

from typing import Any, NamedTuple

import numpy as np

from countbayes.numerics import Array, special
from countbayes.numerics.threads import slices
from countbayes.shrinkage.data.rows import distinct
from countbayes.shrinkage.matrix.column_matrix import column_rows
from countbayes.shrinkage.matrix.nodes import Nodes

STEP = 0.75
"""Between log shapes. A cubic spline through them places a peak to within about 0.01."""
HUGE_TOTAL = 1e9
"""Past this total count, sums over the nodes cancel too much, and a column is summed by row."""
_HIGHEST_SHAPE = 1e6
"""Rates that vary by a thousandth are as good as equal."""
_NO_EVENTS = 0.5
"""Half an event stands in for none, as under Jeffreys' prior."""
_CLOSE = 1e-3
"""Newton's method stops at this squared distance, in SDs, and its last step is still taken."""
_LONGEST_STEP = 1.0
"""In log mean. Far from its peak the log-likelihood is nearly straight."""
_MOST_STEPS = 100
"""Enough for the mean to cross 40 orders of magnitude between two shapes."""
_TABLE_ROWS = 4_096
"""Distinct counts whose coefficients are tabulated at a time, to bound memory."""


class Grid(NamedTuple):
    """What all the columns share: the `exposure`, its `nodes`, and the shapes to try.

    An exposure for each entry has no nodes, since each column then needs its own.
    """

    exposure: Array
    nodes: Nodes | None
    log_shapes: Array

    @classmethod
    def of(cls, exposure: Array) -> "Grid":
        """The lowest shape is 1 / rows, at which one row holds a whole column's count."""
        lowest = -np.log(np.max(np.count_nonzero(exposure, axis=0)))
        log_shapes = np.arange(lowest, np.log(_HIGHEST_SHAPE) + STEP, STEP)
        return cls(exposure, Nodes.of(exposure) if exposure.ndim == 1 else None, log_shapes)

    def of_columns(self, columns: slice) -> "Grid":
        """For a run of the columns."""
        return self if self.nodes else self._replace(exposure=self.exposure[:, columns])


class _AtNodes(NamedTuple):
    """`counts` has shape (column, node). The others have that too, or one value a node."""

    counts: Array
    exposure: Array
    rows: Array


class Profiles(NamedTuple):
    """`totals` and `converged` have an entry a column; the rest have shape (column, shape)."""

    totals: Array
    converged: Array
    log_evidence: Array
    """Up to a constant for each column, under a flat prior on the log mean."""
    log_means: Array
    log_variances: Array
    """The log of the variance of the log mean."""


class _Peak(NamedTuple):
    log_mean: Array
    curvature: Array
    value: Array
    converged: Array


def profiles(counts: Any, grid: Grid) -> Profiles:
    """Of some CSC columns. The integral over the mean is Laplace's, as Cox and Reid take it."""
    nodes = _at_nodes(counts, grid)
    total_exposure = grid.exposure.sum(0)
    totals = counts.sum(0)
    exposure_fractions = nodes.rows * nodes.exposure / total_exposure[..., None]
    np.copyto(nodes.counts, _NO_EVENTS * exposure_fractions, where=totals[:, None] == 0)
    events = np.where(totals > 0, totals, _NO_EVENTS)
    shapes = np.exp(grid.log_shapes)
    # The pooled rate is exact at an infinite shape, and each peak starts the next.
    log_mean = np.log(events / total_exposure)
    peaks: list[_Peak] = []
    for shape in shapes[::-1]:
        peaks.insert(0, _peak(nodes, events, shape, log_mean))
        log_mean = peaks[0].log_mean
    log_means, curvatures, values, converged = map(np.column_stack, zip(*peaks, strict=True))
    values += _coefficients(counts, shapes)
    for column in np.flatnonzero(totals > HUGE_TOTAL).tolist():
        values[column] = _summed_by_row(counts, column, grid, log_means[column])
    log_variances = -np.log(curvatures)
    log_evidence = values + log_variances / 2
    usable = converged.all(1) & np.isfinite(log_evidence).all(1)
    log_evidence[(totals == 0) | ~usable] = 0
    return Profiles(totals, usable, log_evidence, log_means, log_variances)


def _at_nodes(counts: Any, grid: Grid) -> _AtNodes:
    if grid.nodes:
        return _AtNodes(counts.T @ grid.nodes.basis, grid.nodes.exposure, grid.nodes.totals)
    columns = []
    for column in range(counts.shape[1]):
        rows = column_rows(counts, column, grid.exposure)
        nodes = Nodes.of(rows.exposure)
        columns.append(np.array([rows.counts @ nodes.basis, nodes.exposure, nodes.totals]))
    table = np.zeros((3, len(columns), max(values.shape[1] for values in columns)))
    for column, values in enumerate(columns):
        table[:, column, : values.shape[1]] = values
    return _AtNodes(*table)


def _peak(nodes: _AtNodes, events: Array, shape: float, log_mean: Array) -> _Peak:
    """Each column's best log mean at one shape, and the part of its likelihood that has a mean."""
    trials = nodes.counts + shape * nodes.rows
    for _ in range(_MOST_STEPS):
        log_scale = log_mean - np.log(shape)
        odds = np.exp(log_scale)[:, None] * nodes.exposure
        failure = 1 / (1 + odds)
        success = odds * failure
        score = np.vecdot(nodes.counts, failure) - shape * np.vecdot(success, nodes.rows)
        curvature = np.vecdot(trials, success * failure)
        step = score / curvature
        is_far = score * step > _CLOSE
        if not is_far.any():
            break
        # Columns that have arrived stay put, so that none depends on its neighbours in the matrix.
        log_mean = log_mean + is_far * np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
    value = events * log_scale - np.vecdot(trials, np.log1p(odds)) + score * step / 2
    return _Peak(log_mean + step, curvature, value, ~is_far)


def _coefficients(counts: Any, shapes: Array) -> Array:
    """The part of each column's log-likelihood that has no mean, at each shape."""
    levels, places = distinct(counts.data)
    size = len(levels), counts.shape[1]
    frequencies = type(counts)((np.ones(counts.nnz), places, counts.indptr), size)
    if len(levels) <= _TABLE_ROWS:
        return np.asarray(frequencies.T @ special.log_coefficient(levels[:, None], shapes))
    by_level = frequencies.tocsr()
    parts = slices(len(levels), _TABLE_ROWS)
    return np.asarray(
        sum(by_level[at].T @ special.log_coefficient(levels[at, None], shapes) for at in parts)
    )


def _summed_by_row(counts: Any, column: int, grid: Grid, log_means: Array) -> list[float]:
    rows = column_rows(counts, column, grid.exposure).informative()
    return [
        special.negative_binomial_log_pmf(rows.counts, mean * rows.exposure, shape).sum()
        for mean, shape in zip(np.exp(log_means), np.exp(grid.log_shapes), strict=True)
    ]
