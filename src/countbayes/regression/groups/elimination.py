"""Factor the curvature of group effects without forming it, for many precisions at once.

Unknowns are ordered: a dense block, then a chain of nested factors from the finest up. Levels of
one nested factor do not interact, so each factor is eliminated by a division and handed to its
parent. What is left is the dense block's Schur complement.
"""

from typing import Any, NamedTuple

import numpy as np

from countbayes.numerics import Array


class Curvature(NamedTuple):
    """Of the log-likelihood, without the effects' own precisions."""

    dense: Array
    finest: Array
    """The diagonal for the finest factor."""
    cross: Array
    """Finest levels × dense unknowns."""


class Nesting(NamedTuple):
    parents: list[Array]
    """For each nested factor but the last, each level's level in the next."""
    sums: list[Any]
    """The same as sparse (parent, child) matrices."""


class Elimination:
    """H = L L'. Vectors are rows, one for each row of `precisions` (unknown by unknown)."""

    def __init__(self, curvature: Curvature, nesting: Nesting, precisions: Array) -> None:
        self.nesting, self.size = nesting, len(curvature.dense)
        batch, start = len(precisions), self.size
        schur = curvature.dense + precisions[:, :start, None] * np.eye(start)
        weight, cross = curvature.finest[None], curvature.cross[None]
        self.stages: list[tuple[slice, Array, Array, Array]] = []
        for total in [*nesting.sums, None]:
            part = slice(start, start := start + weight.shape[1])
            pivot = weight + precisions[:, part]
            self.stages.append((part, weight, cross, pivot))
            scaled = cross / pivot[:, :, None]
            schur = schur - cross.transpose(0, 2, 1) @ scaled
            if total is not None:
                weight = (total @ (weight * precisions[:, part] / pivot).T).T
                passed = (scaled * precisions[:, part, None]).transpose(1, 0, 2)
                summed = total @ passed.reshape(len(passed), batch * self.size)
                cross = summed.reshape(len(summed), batch, self.size).transpose(1, 0, 2)
        lower = np.linalg.cholesky(schur)
        self.schur, self.inverse = schur, np.linalg.inv(lower)
        self.log_determinant = 2 * np.log(np.diagonal(lower, axis1=1, axis2=2)).sum(1) + sum(
            np.log(pivot).sum(1) for *_, pivot in self.stages
        )

    def whiten(self, vectors: Array) -> Array:
        """L⁻¹ v."""
        result, dense = np.empty_like(vectors), vectors[:, : self.size].copy()
        carried: Any = 0
        for (part, weight, cross, pivot), total in zip(
            self.stages, [*self.nesting.sums, None], strict=True
        ):
            solved = (vectors[:, part] - carried) / pivot
            result[:, part] = solved * np.sqrt(pivot)
            dense -= _each(solved, cross)
            if total is not None:
                carried = (total @ (carried + weight * solved).T).T
        result[:, : self.size] = _each(dense, self.inverse.transpose(0, 2, 1))
        return result

    def colour(self, white: Array) -> Array:
        """L⁻ᵀ z, whose covariance is H⁻¹ for standard normal z."""
        result = np.empty_like(white)
        dense = result[:, : self.size] = _each(white[:, : self.size], self.inverse)
        above: Any = 0
        for (part, weight, cross, pivot), parents in zip(
            self.stages[::-1], [*self.nesting.parents[::-1], None], strict=True
        ):
            pull = _each(dense, cross.transpose(0, 2, 1)) + weight * above
            result[:, part] = (white[:, part] * np.sqrt(pivot) - pull) / pivot
            if parents is not None:
                above = (above + result[:, part])[:, parents]
        return result

    def solve(self, vectors: Array) -> Array:
        return self.colour(self.whiten(vectors))

    def nested_total(self) -> tuple[Array, Array]:
        """Under N(0, H⁻¹), each finest level's sum of nested effects, for the first precisions.

        It is loadings · (dense unknowns) plus independent noise; returns those and its variance.
        """
        loadings: Any = 0
        variance: Any = 0
        for (_, weight, cross, pivot), parents in zip(
            self.stages[::-1], [*self.nesting.parents[::-1], None], strict=True
        ):
            kept = 1 - weight[0] / pivot[0]
            loadings = kept[:, None] * loadings - cross[0] / pivot[0, :, None]
            variance = kept**2 * variance + 1 / pivot[0]
            if parents is not None:
                loadings, variance = loadings[parents], variance[parents]
        return loadings, variance


def _each(vectors: Array, matrices: Array) -> Array:
    """Each row times its own matrix, or all times the only one."""
    return np.asarray(
        vectors @ matrices[0] if len(matrices) == 1 else (vectors[:, None] @ matrices)[:, 0]
    )
