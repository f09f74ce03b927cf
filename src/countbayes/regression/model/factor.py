"""Factors of the curvature H of coefficients and effects, for many precisions at once.

Vectors are rows, one for each set of precisions; a single set serves any number of vectors.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.cholesky import inverse_roots
from countbayes.regression.data.design import row_sums

Pair = tuple[int, int]
Precisions = dict[Pair, Array]
"""The effects' prior precisions, a row for each set, in the form that a system chooses.

For nested groups, the key is two layers of one term, the earlier first.
"""

# Where the curvature is not positive, a pivot is held at this share of its prior precision.
_SMALLEST_PIVOT = 1e-6
_MOST_OUTER_PRODUCTS = 4_000_000
# From this many terms, a sum is long enough for other threads to use its time.
_LONG_SUM = 2000


class Factor(ABC):
    """H = L L', exactly or nearly."""

    log_determinant: Array
    is_exact = True
    """False if H was not positive definite, and has been made so."""

    @abstractmethod
    def whiten(self, vectors: Array) -> Array:
        """L⁻¹ v."""

    @abstractmethod
    def colour(self, white: Array) -> Array:
        """L⁻ᵀ z, whose covariance is H⁻¹ for standard normal z."""

    @property
    @abstractmethod
    def batched(self) -> list[Array]:
        """Every array that has a row for each set of precisions."""

    def solve(self, vectors: Array) -> Array:
        """H⁻¹ v."""
        return self.colour(self.whiten(vectors))

    def idle(self, white: Array) -> Array | None:
        """The part of white vectors that `colour` ignores because of constraints, if it has any."""
        return None


class Link(NamedTuple):
    """From the levels of one layer to those of a later one that they lie in."""

    parents: Array | slice
    sums: Any
    """A sparse (parent, child) matrix, or None between layers of the same levels."""

    def up(self, values: Array) -> Array:
        """Totals by parent, of an array whose second axis runs over the children."""
        if self.sums is None:
            return values
        if values.ndim == 2:
            return np.asarray((self.sums @ values.T).T)
        children = values.swapaxes(0, 1)
        totals = self.sums @ children.reshape(len(children), -1)
        return np.asarray(totals.reshape(len(totals), *children.shape[1:]).swapaxes(0, 1))


@dataclass(frozen=True)
class Curvature:
    """The log-likelihood's, in a chain of nested layers and a dense block of other unknowns."""

    layers: list[int]
    """Their numbers, from the finest up. The other fields go by positions in this list."""
    places: list[slice]
    """Of each layer's effects among the unknowns."""
    links: dict[Pair, Link]
    pairs: dict[Pair, Array]
    """Between each level of a layer and the level of itself or a later one that it lies in."""
    cross: list[Array]
    """Between each layer's levels and the dense unknowns."""
    dense: Array
    dense_places: Array | slice
    dense_layers: dict[int, Array]
    """The layers within the dense block, and where they lie in it."""

    @cached_property
    def _outer(self) -> Array:
        cross = self.cross[0]
        return (cross[:, :, None] * cross[:, None]).reshape(len(cross), -1)

    def absorbed(self, weights: Array) -> Array:
        """Cross' diag(weights) cross of the finest layer, for each row of `weights`."""
        cross = self.cross[0]
        size = len(self.dense)
        if len(weights) > 2 and cross.size * size < _MOST_OUTER_PRODUCTS:  # one product for all
            return row_sums(weights, self._outer).reshape(len(weights), size, size)
        return np.asarray(cross.T @ (cross * weights[:, :, None]))


class Elimination(Factor):
    """The exact Cholesky factor.

    Levels of one layer do not interact, so each layer is eliminated by a division and handed to the
    later ones. What is left is the dense block's Schur complement.
    """

    def __init__(self, curvature: Curvature, precisions: Precisions) -> None:
        self.curvature = curvature
        self.batch = len(next(iter(precisions.values())))
        self.pairs = {key: values[None] for key, values in curvature.pairs.items()}
        self.cross = [values[None] for values in curvature.cross]
        self.scales: list[Array] = []
        self.schur = np.repeat(curvature.dense[None], self.batch, axis=0)
        position = {layer: i for i, layer in enumerate(curvature.layers)}
        for (first, second), values in precisions.items():
            if first in position:
                key = position[first], position[second]
                self.pairs[key] = self.pairs[key] + values[:, None]
            elif first in curvature.dense_layers:
                rows = curvature.dense_layers[first]
                columns = curvature.dense_layers[second]
                self.schur[:, rows, columns] += values[:, None]
                self.schur[:, columns, rows] += values[:, None] * (first != second)
        for i, layer in enumerate(curvature.layers):
            self._eliminate(i, precisions[layer, layer][:, None])
        self.inverse, is_positive = inverse_roots(self.schur)
        self.is_exact &= is_positive
        logs = [np.log(np.diagonal(self.inverse, 0, 1, 2)), *map(np.log, self.scales)]
        self.log_determinant = -2 * np.sum([values.sum(1) for values in logs], axis=0)

    def _later(self, i: int) -> range:
        return range(i + 1, len(self.curvature.layers))

    def _eliminate(self, i: int, precision: Array) -> None:
        pivot = self.pairs.pop((i, i))
        cross = self.cross[i]
        if not pivot.min() > 0:
            self.is_exact = False
            pivot = np.where(pivot > 0, pivot, np.maximum(-pivot, _SMALLEST_PIVOT * precision))
        inverse = 1 / pivot
        self.scales.append(np.sqrt(inverse))
        if i == 0:
            self.schur -= self.curvature.absorbed(inverse)
        else:
            self.schur -= cross.swapaxes(1, 2) @ (cross * inverse[:, :, None])
        for j in self._later(i):
            link = self.curvature.links[i, j]
            share = self.pairs[i, j] * inverse
            self.cross[j] = self.cross[j] - link.up(_by_level(share, cross))
            for k in range(j, len(self.cross)):
                self.pairs[j, k] = self.pairs[j, k] - link.up(share * self.pairs[i, k])

    @property
    def batched(self) -> list[Array]:
        """Every array that has a row for each set of precisions."""
        arrays = [self.inverse, self.log_determinant, *self.scales, *self.pairs.values()]
        return [array for array in [*arrays, *self.cross] if len(array) == self.batch]

    def forward(self, vectors: Array, out: Array) -> Array:
        """Write L⁻¹ v for the layers, and return what they leave for the dense unknowns."""
        curvature = self.curvature
        left = [vectors[:, place] for place in curvature.places]
        dense = vectors[:, curvature.dense_places]
        for i, (place, scale) in enumerate(zip(curvature.places, self.scales, strict=True)):
            solved = np.multiply(left[i], scale, out=out[:, place]) * scale
            dense = dense - each(solved, self.cross[i])
            for j in self._later(i):
                left[j] = left[j] - curvature.links[i, j].up(self.pairs[i, j] * solved)
        return dense

    def backward(self, white: Array, dense: Array, out: Array) -> None:
        """Write L⁻ᵀ z for the layers, given the `dense` unknowns."""
        curvature = self.curvature
        for i in reversed(range(len(self.scales))):
            rest = each(-dense, self.cross[i].swapaxes(1, 2))
            for j in self._later(i):
                above = out[:, curvature.places[j]][:, curvature.links[i, j].parents]
                rest -= self.pairs[i, j] * above
            rest *= self.scales[i]
            rest += white[:, curvature.places[i]]
            np.multiply(rest, self.scales[i], out=out[:, curvature.places[i]])

    def whiten(self, vectors: Array) -> Array:
        """L⁻¹ v."""
        result = np.empty(vectors.shape)
        dense = self.forward(vectors, result)
        result[:, self.curvature.dense_places] = each(dense, self.inverse.swapaxes(1, 2))
        return result

    def colour(self, white: Array) -> Array:
        """L⁻ᵀ z, whose covariance is H⁻¹ for standard normal z."""
        result = np.empty(white.shape)
        places = self.curvature.dense_places
        result[:, places] = dense = each(white[:, places], self.inverse)
        self.backward(white, dense, result)
        return result

    def covariances(self) -> "Covariances":
        """For the first set of precisions, by Takahashi's recursion."""
        links = self.curvature.links
        dense = self.inverse[0].T @ self.inverse[0]
        pairs: dict[Pair, Array] = {}
        cross: dict[int, Array] = {}
        for i in reversed(range(len(self.scales))):
            inverse = self.scales[i][0] ** 2
            shares = {j: self.pairs[i, j][0] * inverse for j in self._later(i)}
            dense_shares = self.cross[i][0] * inverse[:, None]
            cross[i] = -dense_shares @ dense
            for j, share in shares.items():
                cross[i] -= share[:, None] * cross[j][links[i, j].parents]
            for k in self._later(i):
                pairs[i, k] = -np.vecdot(dense_shares, cross[k][links[i, k].parents])
                for j, share in shares.items():
                    pairs[i, k] -= share * pairs[min(j, k), max(j, k)][links[i, min(j, k)].parents]
            own = inverse - np.vecdot(dense_shares, cross[i])
            pairs[i, i] = own - sum(share * pairs[i, j] for j, share in shares.items())
        return Covariances(self.curvature, pairs, cross, dense)


class Covariances(NamedTuple):
    """The entries of H⁻¹ at which H is not 0, laid out like a `Curvature`."""

    curvature: Curvature
    pairs: dict[Pair, Array]
    cross: dict[int, Array]
    dense: Array

    def between(self, first: int, second: int, first_levels: Any, second_levels: Any) -> Any:
        """Of two layers' effects at levels that share a row; 0 if either is not in this factor."""
        chain = self.curvature.layers
        dense = self.curvature.dense_layers
        if first in chain and second in chain:
            i = chain.index(first)
            j = chain.index(second)
            return self.pairs[i, j][first_levels] if i <= j else self.pairs[j, i][second_levels]
        if first in chain and second in dense:
            return self.cross[chain.index(first)][first_levels, dense[second][second_levels]]
        if first in dense and second in dense:
            return self.dense[dense[first][first_levels], dense[second][second_levels]]
        return self.between(second, first, second_levels, first_levels) if first in dense else 0


class Blockwise(Factor):
    """A near factor for crossed layers, in time proportional to their levels.

    It takes chains of layers to be orthogonal once the coefficients are projected out. That keeps
    the mean that they share, which is their one strong tie in a well-mixed design
    (Papaspiliopoulos, Roberts and Zanella 2020). Every chain's dense block is the coefficients.
    """

    def __init__(self, curvatures: list[Curvature], precisions: Precisions) -> None:
        self.first, *self.others = (Elimination(part, precisions) for part in curvatures)
        self.width = len(curvatures[0].dense)
        sizes, axes = np.linalg.eigh(curvatures[0].dense)
        white = axes / np.sqrt(np.abs(sizes))
        self.covariance = white @ white.T
        self.log_determinant = self.first.log_determinant.copy()
        self.corrections = []
        for other in self.others:
            # With the coefficients projected out a chain's precision is L (I − V V') L'. Its root
            # needs only the eigenvalues of I − V'V, which is the whitened Schur complement.
            kept, directions = np.linalg.eigh(white.T @ other.schur @ white)
            kept = np.abs(kept)
            directions = white @ directions
            growth = 1 / (np.sqrt(kept) + kept)
            self.corrections.append((directions * growth[:, None]) @ directions.swapaxes(1, 2))
            self.log_determinant += other.log_determinant - np.log(np.abs(sizes)).sum()

    @property
    def batched(self) -> list[Array]:
        """Every array that has a row for each set of precisions."""
        parts = (array for part in (self.first, *self.others) for array in part.batched)
        return [self.log_determinant, *self.corrections, *parts]

    def whiten(self, vectors: Array) -> Array:
        """L⁻¹ v."""
        result = self.first.whiten(vectors)
        shared = vectors[:, : self.width] @ self.covariance
        left = np.zeros(vectors.shape)
        for other, correction in zip(self.others, self.corrections, strict=True):
            places = other.curvature.places
            for place, cross in zip(places, other.curvature.cross, strict=True):
                left[:, place] = vectors[:, place] - shared @ cross.T
            along = each(-other.forward(left, result), correction)
            for place, cross, scale in zip(places, other.cross, other.scales, strict=True):
                result[:, place] += scale * each(along, cross.swapaxes(1, 2))
        return result

    def colour(self, white: Array) -> Array:
        """L⁻ᵀ z, whose covariance is H⁻¹ for standard normal z."""
        result = self.first.colour(white)
        for other, correction in zip(self.others, self.corrections, strict=True):
            places = other.curvature.places
            stages = zip(places, other.cross, other.scales, strict=True)
            along = sum(each(white[:, place] * scale, cross) for place, cross, scale in stages)
            other.backward(white, -each(np.asarray(along), correction), result)
            for place, cross in zip(places, other.curvature.cross, strict=True):
                result[:, : self.width] -= result[:, place] @ cross @ self.covariance
        return result


def _by_level(shares: Array, cross: Array) -> Array:
    """shares[:, :, None] * cross, stored level by level, as `Link.up` reads it."""
    return np.asarray(np.einsum("bl,blw->lbw", shares, cross, order="C").swapaxes(0, 1))


def each(vectors: Array, matrices: Array) -> Array:
    """Each row times its own matrix, or all times the only one."""
    if len(matrices) == 1:
        return row_sums(vectors, matrices[0])
    if vectors.shape[1] == 1:  # BLAS is slow at this
        return np.asarray(vectors * matrices[:, 0])
    if vectors.shape[1] > _LONG_SUM:  # `@` would hold the interpreter's lock
        return np.asarray(np.einsum("bi,bij->bj", vectors, matrices))
    return np.asarray((vectors[:, None] @ matrices)[:, 0])
