"""How the grouping factors relate: one nested chain, and the rest crossed with it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from countbayes.errors import check_limit
from countbayes.numerics import Array
from countbayes.regression.groups.elimination import Curvature, Nesting

MAX_CROSSED_LEVELS = 3_000


def _indicators(codes: Array, size: int) -> Any:
    return sparse.csr_array(
        (np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(codes), size)
    )


@dataclass(frozen=True)
class Structure:
    """Effects are ordered as `Elimination` needs: crossed factors, then nested from the finest."""

    codes: list[Array]
    sizes: list[int]
    crossed: list[int]
    nested: list[int]
    nesting: Nesting

    @classmethod
    def of(cls, codes: list[Array], sizes: list[int]) -> "Structure":
        finest, *others = sorted(range(len(sizes)), key=lambda factor: -sizes[factor])
        nested, crossed, nesting = [finest], [], Nesting([], [])
        for factor in others:
            parents = np.zeros(sizes[nested[-1]], dtype=np.intp)
            parents[codes[nested[-1]]] = codes[factor]
            if np.array_equal(parents[codes[nested[-1]]], codes[factor]):
                nested.append(factor)
                nesting.parents.append(parents)
                nesting.sums.append(_indicators(parents, sizes[factor]).T.tocsr())
            else:
                crossed.append(factor)
        levels, way_out = sum(sizes[f] for f in crossed), "Pool the levels of the smaller factors."
        check_limit("levels crossed with the largest group", levels, MAX_CROSSED_LEVELS, way_out)
        check_limit("pairs of crossed levels", levels * sizes[finest], 5e7, way_out)
        return cls(codes, sizes, crossed, nested, nesting)

    @cached_property
    def owner(self) -> Array:
        """Each effect's factor."""
        order = self.crossed + self.nested
        return np.repeat(order, [self.sizes[factor] for factor in order])

    @cached_property
    def starts(self) -> list[int]:
        return [int(np.argmax(self.owner == factor)) for factor in range(len(self.sizes))]

    @cached_property
    def matrix(self) -> Any:
        """Z, the rows × effects indicators."""
        parts = [_indicators(self.codes[f], self.sizes[f]) for f in self.crossed + self.nested]
        return sparse.hstack(parts, format="csr") if len(parts) > 1 else parts[0]

    def curvature(self, weights: Array) -> Curvature:
        """Z' W Z."""
        finest, size = self.nested[0], self.starts[self.nested[0]]
        diagonal = np.bincount(self.codes[finest], weights, self.sizes[finest])
        dense, cross = np.zeros(size * size), np.zeros(len(diagonal) * size)
        for column in self._crossed_columns:
            cross += np.bincount(self.codes[finest] * size + column, weights, len(cross))
            for other in self._crossed_columns:
                dense += np.bincount(other * size + column, weights, len(dense))
        return Curvature(dense.reshape(size, size), diagonal, cross.reshape(len(diagonal), size))

    @cached_property
    def _crossed_columns(self) -> list[Array]:
        return [self.starts[factor] + self.codes[factor] for factor in self.crossed]

    def row_variances(self, loadings: Array, variance: Array, covariance: Array) -> Array:
        """The variance of each row's summed effects, given the crossed effects' covariance."""
        levels, shared = self.codes[self.nested[0]], loadings @ covariance
        result = (variance + (shared * loadings).sum(1))[levels]
        for column in self._crossed_columns:
            result += 2 * shared[levels, column]
            result += sum(covariance[column, other] for other in self._crossed_columns)
        return np.asarray(result)
