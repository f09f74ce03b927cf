"""Columns that can be made from others, found from their Gram matrix X' W X."""

import numpy as np
from scipy import linalg

from countbayes.numerics import Array

# A column is dependent if the earlier ones leave less than this fraction of its sum of squares.
DEPENDENT = 1e-12
NEGLIGIBLE = 1e-7
"""A sum is taken for 0 below this fraction of its terms' sizes."""

# An entry of a null vector is rounding below this fraction of its largest.
_ROUNDING = 1e-9


def independent_columns(gram: Array, tolerance: Array | float = DEPENDENT) -> Array:
    """A mask that keeps the earlier of dependent columns, as R does."""
    floor = tolerance * np.diag(gram)
    kept = np.diag(gram) > 0
    factor, failed = linalg.lapack.dpotrf(gram[np.ix_(kept, kept)], lower=True)
    if not failed and np.all(np.diag(factor) ** 2 > floor[kept]):
        return np.asarray(kept)
    factor = np.zeros_like(gram)
    for j in np.flatnonzero(kept):
        residual = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        kept[j] = residual[0] > floor[j]
        if kept[j]:
            factor[j:, j] = residual / np.sqrt(residual[0])
    return np.asarray(kept)


def null_space(gram: Array) -> Array:
    """Columns d with gram · d = 0, one for each dependent column."""
    kept = independent_columns(gram)
    basis = np.eye(len(gram))[:, ~kept]
    if kept.any() and not kept.all():
        factor = linalg.cho_factor(gram[np.ix_(kept, kept)])
        basis[kept] = -linalg.cho_solve(factor, gram[np.ix_(kept, ~kept)])
        sizes = np.abs(basis) * np.sqrt(np.diag(gram))[:, None]
        basis[kept[:, None] & (sizes < _ROUNDING * sizes.max(0))] = 0
    return np.asarray(basis)
