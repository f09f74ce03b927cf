"""The factor of a sparse block of effects that has constraints, and a dense border."""

from typing import Any

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.cholesky import SparseCholesky, inverse_roots
from countbayes.regression.model.factor import Factor, each


class Bordered(Factor):
    """The unknowns at `inside` are those of the `block`, and those at `border` the others.

    `cross` lies between the two, and `dense` is the border's own for each set of precisions.

    The columns of `constraints` are orthonormal. In white coordinates, conditioning on them is a
    projection (Rue and Held 2005, section 2.3.3), so that every coloured vector meets them.
    """

    def __init__(
        self,
        block: SparseCholesky,
        constraints: Array,
        cross: Array,
        dense: Array,
        places: tuple[Any, Any],
    ) -> None:
        self.block = block
        self.inside, self.border = places
        columns = np.hstack([constraints, cross], dtype=block.entries.dtype)[:, None]
        white = block.whiten(columns.repeat(len(dense), axis=1)).transpose(1, 2, 0)
        held = np.ascontiguousarray(white[:, : constraints.shape[1]], float)
        self.cross = np.ascontiguousarray(white[:, constraints.shape[1] :], float)
        normaliser = inverse_roots(held @ held.swapaxes(1, 2))[0]
        self.held = normaliser @ held
        if held.size:
            self.cross -= self.cross @ self.held.swapaxes(1, 2) @ self.held
        self.inverse, is_exact = inverse_roots(dense - self.cross @ self.cross.swapaxes(1, 2))
        self.is_exact = is_exact and block.is_exact
        logs = (np.log(np.diagonal(part, 0, 1, 2)).sum(1) for part in (normaliser, self.inverse))
        self.log_determinant = block.log_determinant - 2 * sum(logs)

    @property
    def batched(self) -> list[Array]:
        """Every array that has a row for each set of precisions."""
        return [self.held, self.cross, self.inverse, self.log_determinant, *self.block.batched]

    def _along_constraints(self, white: Array) -> Array:
        return each(each(white, self.held.swapaxes(1, 2)), self.held)

    def idle(self, white: Array) -> Array | None:
        """The part of white vectors that lies along the constraints."""
        if not self.held.size:
            return None
        part = np.zeros(white.shape)
        part[:, self.inside] = self._along_constraints(white[:, self.inside])
        return part

    def _apply(self, operation: Any, vectors: Array) -> Array:
        """One of the block's, for rows that each have their own matrix or all share one."""
        shape = vectors.shape[1], len(self.inverse), len(vectors) // len(self.inverse)
        return np.asarray(operation(vectors.T.reshape(shape)).reshape(vectors.T.shape).T)

    def whiten(self, vectors: Array) -> Array:
        """L⁻¹ v, less its part along the constraints."""
        result = np.empty(vectors.shape)
        inside = np.ascontiguousarray(
            self._apply(self.block.whiten, vectors[:, self.inside]), float
        )
        inside -= self._along_constraints(inside)
        result[:, self.inside] = inside
        rest = vectors[:, self.border] - each(inside, self.cross.swapaxes(1, 2))
        result[:, self.border] = each(rest, self.inverse.swapaxes(1, 2))
        return result

    def colour(self, white: Array) -> Array:
        """L⁻ᵀ z, conditioned on the constraints."""
        result = np.empty(white.shape)
        inside = white[:, self.inside]
        result[:, self.border] = border = each(white[:, self.border], self.inverse)
        inside = inside - self._along_constraints(inside) - each(border, self.cross)
        result[:, self.inside] = self._apply(self.block.colour, inside)
        return result

    def corrections(self) -> tuple[Array, Array]:
        """Vectors v and signs s, such that H⁻¹ is the block's own inverse plus Σ s v v'.

        They are those of the first set of precisions.
        """
        width = self.inverse.shape[1]
        count = self.held.shape[1]
        vectors = np.zeros((width + count, self.block.ordering.size + width))
        vectors[:width, self.border] = self.inverse[0]
        white = np.vstack([-self.inverse[0] @ self.cross[0], self.held[0]])
        vectors[:, self.inside] = self._apply(self.block.colour, white)
        return vectors, np.repeat([1.0, -1.0], [width, count])
