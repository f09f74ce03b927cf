"""Cholesky factors of many matrices at once, dense or of one sparse pattern.

A matrix that is not positive definite is made so, and its factor says that it is not exact.
"""

from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from countbayes.numerics import Array
from countbayes.numerics.ordering import Ordering, pairs_within

# From this size, LAPACK's triangular inverse of each matrix beats NumPy's general one of all.
_LARGE = 24
# No mirrored eigenvalue or pivot is smaller than this share of the largest.
_FLAT = 1e-12


def inverse_roots(matrices: Array) -> tuple[Array, bool]:
    """L⁻¹ for each matrix L L', and whether all were positive definite."""
    try:
        roots = np.linalg.cholesky(matrices)
        is_exact = True
    except np.linalg.LinAlgError:
        sizes, axes = np.linalg.eigh(matrices)
        mirrored = np.maximum(np.abs(sizes), _FLAT * np.abs(sizes).max(1, keepdims=True))
        roots = np.linalg.cholesky((axes * mirrored[:, None]) @ axes.swapaxes(1, 2))
        is_exact = False
    if roots.shape[1] < _LARGE:
        return np.linalg.inv(roots), is_exact
    for root in roots:
        linalg.lapack.dtrtri(root.T, overwrite_c=True)
    return roots, is_exact


def product_map(rows: Any, locate: Callable[[Array, Array], Array], count: int) -> Any:
    """The sparse matrix that takes weights w to one triangle of R' diag(w) R, for sparse `rows`.

    `locate` gives the place, among `count`, of the entry between two columns.
    """
    lengths = np.diff(rows.indptr).astype(np.intp)
    left, right = pairs_within(lengths)
    places = locate(rows.indices[left], rows.indices[right])
    starts = np.concatenate([[0], np.cumsum(lengths * (lengths + 1) // 2)])
    products = rows.data[left] * rows.data[right]
    return sparse.csc_array((products, places, starts), shape=(count, rows.shape[0]))


class Parts(NamedTuple):
    """The numbers of some sparse factors."""

    columns: Array
    """Shaped (entry, matrix), as the ordering lays them out up to the tail.

    With H = U D U' and ones on U's diagonal, they are 1 / √D and then the rest of U.
    """
    inverse: Array
    """Of each tail's factor."""
    is_exact: bool


def eliminate(ordering: Ordering, entries: Array) -> Parts:
    """Factor each column of `entries`, which lie as the `ordering` says and are overwritten."""
    is_exact = True
    end = ordering.size
    for part in ordering.rounds:
        pivots = entries[part.pivots]
        below = entries[part.entries]
        end = part.entries.stop
        if not pivots.min() > 0:
            is_exact = False
            pivots[:] = np.maximum(np.abs(pivots), _FLAT * np.abs(pivots).max(0))
        products = below.take(part.left, axis=0)
        below /= pivots.take(part.columns, axis=0)
        products *= below.take(part.right, axis=0)
        pivots **= -0.5
        entries[part.targets] -= part.sums @ products
    inverse, is_positive = inverse_roots(np.moveaxis(entries[ordering.tail], 2, 0))
    return Parts(entries[:end], inverse, is_exact and is_positive)


class _Columns(NamedTuple):
    """One round's, with the rows of a flat vector that they read and that they change."""

    own: slice
    later: slice
    matrix: Any
    transposed: Any


class SparseCholesky:
    """H = L L' for several matrices of one pattern.

    Vectors are shaped (unknown, matrix, vector). White ones are in the order of elimination.
    """

    def __init__(self, ordering: Ordering, parts: Parts) -> None:
        self.ordering = ordering
        self.entries, self.inverse, self.is_exact = parts
        self.scales = self.entries[: ordering.ends[-1]]
        batch = len(self.inverse)
        self.rounds: list[_Columns] = []
        for part, pair in zip(ordering.rounds, ordering.patterns(batch), strict=True):
            # A copy shares the pattern, which SciPy would otherwise check again.
            matrix, transposed = map(copy, pair)
            matrix.data = transposed.data = self.entries[part.entries].ravel()
            own = slice(batch * part.pivots.start, batch * part.pivots.stop)
            self.rounds.append(_Columns(own, slice(own.stop, None), matrix, transposed))
        pivots = self.scales, np.diagonal(self.inverse, 0, 1, 2).T
        self.log_determinant: Any = -2 * sum(np.log(part).sum(0, dtype=float) for part in pivots)

    @classmethod
    def of(cls, matrix: Any, ordering: Ordering) -> "SparseCholesky":
        """Of one sparse matrix."""
        lower = sparse.tril(matrix, format="coo")
        entries = np.zeros((ordering.entry_count, 1))
        entries[ordering.locate(lower.row, lower.col), 0] = lower.data
        return cls(ordering, eliminate(ordering, entries))

    @property
    def batched(self) -> list[Array]:
        """Views of all that it holds, each with a row for each matrix."""
        return [self.entries.T, self.inverse, self.log_determinant]

    def whiten(self, vectors: Array) -> Array:
        """L⁻¹ v."""
        white = np.ascontiguousarray(vectors, self.entries.dtype).take(self.ordering.order, axis=0)
        flat = _flat(white)
        for own, later, matrix, _ in self.rounds:
            flat[later] -= matrix @ flat[own]
        white[: len(self.scales)] *= self.scales[..., None]
        tail = white[len(self.scales) :].swapaxes(0, 1)
        tail[:] = self.inverse @ np.ascontiguousarray(tail)
        return np.asarray(white)

    def colour(self, white: Array) -> Array:
        """L⁻ᵀ z, whose covariance is H⁻¹ for standard normal z."""
        vectors = np.array(white, self.entries.dtype, order="C")
        tail = vectors[len(self.scales) :].swapaxes(0, 1)
        tail[:] = self.inverse.swapaxes(1, 2) @ np.ascontiguousarray(tail)
        vectors[: len(self.scales)] *= self.scales[..., None]
        flat = _flat(vectors)
        for own, later, _, transposed in reversed(self.rounds):
            flat[own] -= transposed @ flat[later]
        return vectors.take(self.ordering.ranks, axis=0)

    def selected_inverse(self) -> Array:
        """The first matrix's inverse at the factor's entries, by Takahashi's recursion."""
        found = np.empty(self.ordering.entry_count)
        found[self.ordering.tail] = self.inverse[0].T @ self.inverse[0]
        for part in reversed(self.ordering.rounds):
            scales = self.scales[part.pivots, 0]
            shares = self.entries[part.entries, 0]
            later = found[part.targets].take(part.sums.indices)
            count = len(shares)
            below = np.bincount(part.left, later * shares.take(part.right), count)
            later *= part.left != part.right
            below += np.bincount(part.right, later * shares.take(part.left), count)
            found[part.entries] = -below
            found[part.pivots] = scales**2 + np.bincount(part.columns, shares * below, len(scales))
        return found


def _flat(vectors: Array) -> Array:
    """A view in which the matrices alternate. SciPy is quickest if a single vector is flat."""
    rows = vectors.shape[0] * vectors.shape[1]
    return (
        vectors.reshape(rows) if vectors.shape[2] == 1 else vectors.reshape(rows, vectors.shape[2])
    )
