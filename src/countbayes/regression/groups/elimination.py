"""Factor the curvature of group effects without forming it, for many precisions at once.

Unknowns are ordered: a dense block, then a chain of nested factors from the finest up. Levels of
one nested factor do not interact, so each factor is eliminated by a division and handed to its
parent. What is left is the dense block's Schur complement.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from countbayes.numerics import Array


@dataclass(frozen=True)
class Curvature:
    """Of the log-likelihood, without the effects' own precisions."""

    dense: Array
    finest: Array
    """The diagonal for the finest factor."""
    cross: Array
    """Finest levels × dense unknowns."""

    @cached_property
    def _outer(self) -> Array:
        return (self.cross[:, :, None] * self.cross[:, None]).reshape(len(self.cross), -1)

    def absorbed(self, pivot: Array) -> Array:
        """cross' diag(1/pivot) cross, for each row of `pivot`."""
        size = len(self.dense)
        if len(pivot) > 2 and self.cross.size * size < 4_000_000:  # then it is one product for all
            return ((1 / pivot) @ self._outer).reshape(len(pivot), size, size)
        return np.asarray(self.cross.T @ (self.cross / pivot[:, :, None]))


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
            first = not self.stages
            self.stages.append((part, weight, cross, 1 / np.sqrt(pivot)))
            schur = schur - (
                curvature.absorbed(pivot)
                if first
                else cross.transpose(0, 2, 1) @ (cross / pivot[:, :, None])
            )
            if total is not None:
                kept = precisions[:, part] / pivot
                weight = (total @ (weight * kept).T).T
                passed = cross.transpose(1, 0, 2) * kept.T[:, :, None]
                summed = total @ passed.reshape(len(passed), batch * self.size)
                cross = summed.reshape(len(summed), batch, self.size).transpose(1, 0, 2)
        lower = np.linalg.cholesky(schur)
        self.inverse = np.linalg.inv(lower)
        scales = [np.diagonal(self.inverse, axis1=1, axis2=2), *(stage[3] for stage in self.stages)]
        self.log_determinant: Array = -2 * np.sum(
            [np.log(scale).sum(1) for scale in scales], axis=0
        )

    @property
    def batched(self) -> list[Array]:
        """Every array that has a row for each row of the precisions."""
        later = (array for stage in self.stages[1:] for array in stage[1:])
        return [self.inverse, self.log_determinant, self.stages[0][3], *later]

    def whiten(self, vectors: Array) -> Array:
        """L⁻¹ v."""
        result, dense = np.empty(vectors.shape), vectors[:, : self.size].copy()
        carried: Any = 0
        for (part, weight, cross, scale), total in zip(
            self.stages, [*self.nesting.sums, None], strict=True
        ):
            left = vectors[:, part] if part.start == self.size else vectors[:, part] - carried
            solved = np.multiply(left, scale, out=result[:, part]) * scale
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
        for (part, weight, cross, scale), parents in zip(
            self.stages[::-1], [*self.nesting.parents[::-1], None], strict=True
        ):
            pull = _each(-dense, cross.transpose(0, 2, 1))
            if part.stop < white.shape[1]:
                pull -= weight * above
            pull *= scale
            pull += white[:, part]
            np.multiply(pull, scale, out=result[:, part])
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
        for (_, weight, cross, scale), parents in zip(
            self.stages[::-1], [*self.nesting.parents[::-1], None], strict=True
        ):
            own = scale[0] ** 2
            kept = 1 - weight[0] * own
            loadings = kept[:, None] * loadings - cross[0] * own[:, None]
            variance = kept**2 * variance + own
            if parents is not None:
                loadings, variance = loadings[parents], variance[parents]
        return loadings, variance


def _each(vectors: Array, matrices: Array) -> Array:
    """Each row times its own matrix, or all times the only one."""
    return np.asarray(
        vectors @ matrices[0] if len(matrices) == 1 else (vectors[:, None] @ matrices)[:, 0]
    )
