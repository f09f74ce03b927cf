"""A few exposures that stand for all the rows of a matrix in sums of smooth functions."""

from typing import Any, NamedTuple

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.chebyshev import lagrange_basis

_LOG_ACCURACY = 30
"""Interpolation errs by about exp(-30), or 1e-13."""


class Nodes(NamedTuple):
    """Σ f(exposure_i) over any set of rows is (Σ basis[i]) · f(`exposure`).

    `totals` is that sum over all rows. Rows of no exposure have no weight.
    """

    exposure: Array
    basis: Array
    totals: Array

    @classmethod
    def of(cls, exposure: Array, count: int = 0) -> "Nodes":
        """Enough for the log probability of `count` under a mixture of exponentials."""
        exposed = exposure > 0
        levels, places = np.unique(exposure[exposed], return_inverse=True)
        # In log exposure it is analytic this far from the real axis, which sets the convergence.
        strip = np.pi / (count + 1)
        radius = np.log(levels[-1] / levels[0]) / 2
        size = int(_LOG_ACCURACY / np.arcsinh(strip / radius)) + 2
        basis = np.zeros((len(exposure), min(size, len(levels))))
        if len(levels) <= size:
            basis[exposed, places] = 1
            return cls(levels, basis, basis.sum(0))
        logs, basis[exposed] = lagrange_basis(np.log(exposure[exposed]), size)
        return cls(np.exp(logs), basis, basis.sum(0))

    @property
    def size(self) -> int:
        """The number of nodes."""
        return len(self.exposure)

    def of_entries(self, columns: Any) -> Array:
        """The weights, shaped (column, node), of the stored entries of some CSC columns."""
        parts = np.ones(columns.nnz), columns.indices, columns.indptr
        return np.asarray(type(columns)(parts, columns.shape).T @ self.basis)

    def of_zeros(self, columns: Any) -> Array:
        """The same for their other rows."""
        weights = self.totals - self.of_entries(columns)
        # A column without zeros is left with rounding errors, and has less than half a row.
        return np.asarray(weights * (weights.sum(1, keepdims=True) > 0.5))
