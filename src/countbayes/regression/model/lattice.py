"""Factors of a large map's curvature for any hyperparameters, blended from a few exact ones.

A sampler's whitening need only be near, and the same each time for the same hyperparameters. Any
triangular factor has an exact determinant, so its draws stay exact. Factors are computed as they
are needed at the points of a lattice, and interpolated within its simplices (Freudenthal 1942).
"""

import threading
from collections.abc import Callable

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.cholesky import Parts, SparseCholesky, eliminate
from countbayes.numerics.ordering import Ordering

# The error of a blend is the spacing squared in each of n effects, and so √n times that in the log
# density. The spacing is this over the fourth root of n, which keeps that error well under 1.
_SPACING = 1.0
# The factors that are kept hold at most this many values.
_MOST_VALUES = 50_000_000
# A blend errs by far more than single precision does, and its solves wait on memory.
_PRECISION = np.float32

Corner = tuple[int, ...]


class Lattice:
    """About the hyperparameters `origin`. `entries` gives the matrices for rows of them."""

    def __init__(
        self, ordering: Ordering, entries: Callable[[Array], Array], origin: Array
    ) -> None:
        self.ordering = ordering
        self.entries = entries
        self.origin = origin
        self.spacing = _SPACING * ordering.size**-0.25
        self._factors: dict[Corner, Array] = {}
        self._lock = threading.Lock()

    def factor(self, hyperparameters: Array) -> SparseCholesky:
        """For each row."""
        corners, weights = simplices((hyperparameters - self.origin) / self.spacing)
        needed, places = np.unique(
            corners.reshape(-1, corners.shape[2]), axis=0, return_inverse=True
        )
        shares = np.zeros((len(needed), len(weights)), _PRECISION)
        shares[places.reshape(weights.shape), np.arange(len(weights))[:, None]] = weights
        exact = np.array([self._at(tuple(corner)) for corner in needed.tolist()])
        size = self.ordering.size - self.ordering.ends[-1]
        columns, inverse = np.split(exact, [exact.shape[1] - size**2], axis=1)
        inverse = (shares.T @ inverse).reshape(len(weights), size, size)
        return SparseCholesky(self.ordering, Parts(columns.T @ shares, inverse, True))

    def _at(self, corner: Corner) -> Array:
        """One exact factor, as a vector. The least recently used are forgotten first."""
        if (found := self._factors.get(corner)) is None:
            point = self.origin + self.spacing * np.array([corner])
            parts = eliminate(self.ordering, self.entries(point))
            found = np.concatenate([parts.columns.ravel(), parts.inverse.ravel()], dtype=_PRECISION)
        with self._lock:  # batches of chains share the lattice
            self._factors.pop(corner, None)
            self._factors[corner] = found
            if len(self._factors) * len(found) > _MOST_VALUES:
                del self._factors[next(iter(self._factors))]
        return found


def simplices(points: Array) -> tuple[Array, Array]:
    """Whole corners round each point, shaped (point, corner, axis); and their convex weights."""
    base = np.floor(points)
    fractions = points - base
    order = np.argsort(-fractions, axis=1, kind="stable")
    moves = np.eye(points.shape[1])[order].cumsum(1)
    corners = base[:, None] + np.pad(moves, ((0, 0), (1, 0), (0, 0)))
    falling = np.take_along_axis(fractions, order, axis=1)
    return corners.astype(int), -np.diff(falling, axis=1, prepend=1, append=0)
