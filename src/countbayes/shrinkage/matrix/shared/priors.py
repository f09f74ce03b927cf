"""Each column's prior: its gamma, averaged over the posterior of its shape and its mean."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import roots_hermitenorm

from countbayes.numerics import Array, special
from countbayes.numerics.threads import slices, threaded_map
from countbayes.shrinkage.data.rows import distinct
from countbayes.shrinkage.matrix.column_matrix import column_rows
from countbayes.shrinkage.matrix.estimates import ColumnEstimates
from countbayes.shrinkage.matrix.nodes import Nodes
from countbayes.shrinkage.matrix.shared.hierarchy import Evidence, Hierarchy, merged
from countbayes.shrinkage.matrix.shared.profiles import HUGE_TOTAL, STEP, Grid, Profiles, profiles
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import exponentiate, total_log_likelihood
from countbayes.shrinkage.priors.base import PriorEstimate

NAME = "shared"
"""As `prior=` of `shrink_columns`, and as the `family` of its fits."""
_SCORES, _WEIGHTS = roots_hermitenorm(5)
"""A Gauss-Hermite rule through the shape's quantiles, which reaches those of 0.2% and 99.8%."""
_CHUNK_COLUMNS = 1_024
"""Arrays of this many columns by nodes, or by shapes, stay in cache."""
_RUN_ENTRIES = 48_000
"""So do those of this many entries by components."""
_BATCH = 16
"""Chunks between reports of progress."""


class Profiled(NamedTuple):
    """Some columns in chunks, each as CSC counts with their profiles and their grid."""

    hierarchy: Hierarchy
    chunks: list[tuple[Any, Profiles, Grid]]

    @classmethod
    def of(cls, counts: Any, exposure: Array) -> "Profiled":
        """From a checked CSC matrix."""
        grid = Grid.of(exposure)

        def chunk(columns: slice) -> tuple[Any, Profiles, Grid]:
            part = _view(counts, columns.start, columns.stop)
            own = grid.of_columns(columns)
            return part, profiles(part, own), own

        chunks = threaded_map(chunk, slices(counts.shape[1], _CHUNK_COLUMNS))
        return cls(Hierarchy(grid.log_shapes), chunks)

    def evidence(self) -> Evidence:
        """What these columns say about the shapes of all."""
        return merged(threaded_map(lambda chunk: self.hierarchy.evidence(chunk[1]), self.chunks))

    def fits(self, evidence: Evidence, report: Callable[[int], None]) -> ColumnEstimates:
        """Given the `evidence` of all the columns. `report` is told how many are done."""
        beliefs = self.hierarchy.beliefs(evidence)
        parts: list[ColumnEstimates] = []
        for batch in slices(len(self.chunks), _BATCH):
            parts += threaded_map(partial(self._chunk_fits, beliefs), self.chunks[batch])
            report(sum(len(part.mean) for part in parts))
        return ColumnEstimates.joined(parts)

    def _chunk_fits(self, beliefs: Array, chunk: tuple[Any, Profiles, Grid]) -> ColumnEstimates:
        counts, found, grid = chunk
        log_shapes = self.hierarchy.quantiles(found, beliefs, _SCORES)
        places = (log_shapes - grid.log_shapes[0]) / STEP
        means = np.exp(_interpolated(found.log_means, places))
        variances = np.exp(_interpolated(found.log_variances, places))
        weights = np.broadcast_to(_WEIGHTS / _WEIGHTS.sum(), means.shape)
        priors = Gammas(weights.T, means.T, np.exp(log_shapes).T).blurred(variances.T)
        values = _log_likelihoods(counts, found.totals, grid, priors)
        estimate = partial(_estimate, priors, found.converged)
        return ColumnEstimates(*priors.mean_and_std(), values, found.converged, estimate)


def _estimate(priors: Gammas, converged: Array, column: int) -> PriorEstimate:
    return PriorEstimate.of(priors.take(np.s_[:, column]), converged[column])


def _view(counts: Any, start: int, stop: int) -> Any:
    """Consecutive CSC columns, without the search that slicing makes."""
    edges = counts.indptr[start : stop + 1]
    entries = slice(edges[0], edges[-1])
    parts = counts.data[entries], counts.indices[entries], edges - edges[0]
    return type(counts)(parts, (counts.shape[0], stop - start))


def _interpolated(values: Array, places: Array) -> Array:
    """Each row of `values`, linearly, at its fractional `places`."""
    cells = np.minimum(places.astype(np.intp), values.shape[1] - 2)
    before = np.take_along_axis(values, cells, 1)
    after = np.take_along_axis(values, cells + 1, 1)
    return np.asarray(before + (places - cells) * (after - before))


def _log_likelihoods(counts: Any, totals: Array, grid: Grid, priors: Gammas) -> Array:
    """Of each column's rows under its prior, whose fields have shape (component, column)."""

    def by_row(column: int) -> float:
        rows = column_rows(counts, column, grid.exposure).informative()
        return total_log_likelihood(priors.take(np.s_[:, column]), rows, False)

    if grid.nodes is None:
        return np.array([by_row(column) for column in range(len(totals))])
    values = _of_zeros(counts, grid.nodes, priors)
    starts = np.unique(counts.indptr[:-1] // _RUN_ENTRIES, return_index=True)[1].tolist()
    for start, stop in zip(starts, [*starts[1:], len(values)], strict=True):
        own = priors.take(np.s_[:, start:stop])
        values[start:stop] += _of_entries(counts, slice(start, stop), grid.exposure, own)
    for column in np.flatnonzero(totals > HUGE_TOTAL).tolist():
        values[column] = by_row(column)
    return values


def _of_zeros(counts: Any, nodes: Nodes, priors: Gammas) -> Array:
    weights, means, shapes = (field.T[..., None] for field in priors)
    table = np.log(weights) - shapes * np.log1p(means / shapes * nodes.exposure)
    peaks = exponentiate(table)
    return np.asarray(np.vecdot(nodes.of_zeros(counts), peaks + np.log(table.sum(1))))


def _of_entries(matrix: Any, run: slice, exposure: Array, priors: Gammas) -> Array:
    """The costly terms are taken once for each distinct count of a column."""
    edges = matrix.indptr[run.start : run.stop + 1]
    counts = matrix.data[edges[0] : edges[-1]]
    width = len(edges) - 1
    columns = np.repeat(np.arange(width), np.diff(edges))
    levels, places = distinct(counts)
    pairs, places = distinct(columns * len(levels) + places)
    owners, own_levels = np.divmod(pairs.astype(np.intp), max(len(levels), 1))
    weights, means, shapes = priors.take(np.s_[:, owners])
    scales = means / shapes
    at = levels[own_levels]
    constants = np.log(weights) + special.log_coefficient(at, shapes) + at * np.log(scales)
    sizes = exposure.take(matrix.indices[edges[0] : edges[-1]])
    table = scales.take(places, 1)
    table *= sizes
    np.log1p(table, out=table)
    table *= (-shapes - at).take(places, 1)
    table += constants.take(places, 1)
    values = exponentiate(table) + np.log(table.sum(0)) + counts * np.log(sizes)
    return np.bincount(columns, values, width)
