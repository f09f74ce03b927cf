"""Solve a positive definite system that is known only by its products."""

from collections.abc import Callable

from scipy.sparse.linalg import LinearOperator, cg

from countbayes.numerics import Array

Operator = Callable[[Array], Array]
# Of the residual, relative to the vector: far below what a Newton step needs.
_TOLERANCE = 1e-9


def conjugate_gradients(times: Operator, near_solve: Operator, vector: Array) -> Array:
    """`times` multiplies by the matrix, and `near_solve` roughly by its inverse."""
    shape = (len(vector), len(vector))
    matrix, inverse = (LinearOperator(shape, f, dtype=float) for f in (times, near_solve))
    solution: Array = cg(matrix, vector, rtol=_TOLERANCE, M=inverse)[0]
    return solution
