"""How the layers of effects relate: chains of nested ones, which are crossed with each other."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np

from countbayes.numerics import Array
from countbayes.regression.data.design import membership
from countbayes.regression.model.factor import Curvature, Link, Pair
from countbayes.regression.terms.base import Layer

RowCurvature = dict[Pair, Array]
"""Each row's negated second derivative in two predictors, under both orders of the two."""


@dataclass(frozen=True)
class Nesting:
    """The design Z of all layers, whose effects lie at `places`."""

    layers: tuple[Layer, ...]
    places: list[slice]

    @cached_property
    def chains(self) -> list[list[int]]:
        """The layers' numbers, each chain from its finest up. The first has the most levels."""
        chains: list[list[int]] = []
        for number in sorted(range(len(self.layers)), key=lambda n: -self.layers[n].size):
            layer = self.layers[number]
            same = (c for c in chains if any(self._shares_levels(n, number) for n in c))
            around = (c for c in chains if _parents(self.layers[c[-1]], layer) is not None)
            if (chain := next(same, None) or next(around, None)) is None:
                chains.append([number])
            else:
                chain.append(number)
        return chains

    def _shares_levels(self, first: int, second: int) -> bool:
        one, other = self.layers[first], self.layers[second]
        return one.size == other.size and np.array_equal(one.codes, other.codes)

    @property
    def crossed_levels(self) -> int:
        """The number of effects outside the first chain."""
        return sum(self.layers[number].size for chain in self.chains[1:] for number in chain)

    @cached_property
    def _links(self) -> dict[Pair, Link]:
        links = {}
        for first, second in (pair for chain in self.chains for pair in combinations(chain, 2)):
            links[first, second] = Link(slice(None), None)
            if not self._shares_levels(first, second):
                parents: Any = _parents(self.layers[first], self.layers[second])
                sums = membership(parents, np.ones(len(parents)), self.layers[second].size)
                links[first, second] = Link(parents, sums.tocsr())
        return links

    @cached_property
    def predictors(self) -> list[int]:
        """Those that have effects."""
        return sorted({layer.predictor for layer in self.layers})

    def times(self, effects: Array) -> dict[int, Array]:
        """Z b, for each predictor that has effects."""
        shifts: dict[int, Any] = {}
        for layer, place in zip(self.layers, self.places, strict=True):
            shift = layer.scaled(effects[place][layer.codes])
            shifts[layer.predictor] = shifts.get(layer.predictor, 0) + shift
        return shifts

    def transpose_times(self, rows: Any) -> Array:
        """Z' r, where `rows[k]` belongs to the predictor k."""
        return np.concatenate([layer.totals(rows[layer.predictor]) for layer in self.layers])

    def curvatures(
        self, rows: RowCurvature, coefficients: Array, cross: Array, *, whole: bool
    ) -> list[Curvature]:
        """Z' W Z, with the `coefficients`' own curvature and their `cross` with the effects.

        There is one for each chain; or, if `whole`, one with the later chains in its dense block.
        """
        crossed = [number for chain in self.chains[1:] for number in chain] if whole else []
        chains = self.chains[:1] if whole else self.chains
        return [self._curvature(rows, chain, crossed, coefficients, cross) for chain in chains]

    def _curvature(
        self,
        rows: RowCurvature,
        chain: list[int],
        crossed: list[int],
        coefficients: Array,
        cross: Array,
    ) -> Curvature:
        width = len(coefficients)
        places = [slice(width + place.start, width + place.stop) for place in self.places]
        steps = range(len(chain))

        def beside_dense(number: int) -> Array:
            tables = (self._table(rows, number, other) for other in crossed)
            return np.hstack([cross[self.places[number]], *tables])

        dense, dense_places, dense_layers = coefficients, slice(width), {}
        if crossed:
            lower = np.vstack([beside_dense(number) for number in crossed])
            dense = np.vstack([np.hstack([coefficients, lower[:, :width].T]), lower])
            dense_places = np.r_[(dense_places, *(places[number] for number in crossed))]
            ends = np.cumsum([width, *(self.layers[number].size for number in crossed)])
            dense_layers = dict(zip(crossed, map(np.arange, ends, ends[1:]), strict=False))
        return Curvature(
            chain,
            [places[number] for number in chain],
            {(i, j): self._links[chain[i], chain[j]] for i, j in combinations(steps, 2)},
            {
                (i, j): self.layers[chain[i]].totals(self._weights(rows, chain[i], chain[j]))
                for i, j in combinations_with_replacement(steps, 2)
            },
            [beside_dense(number) for number in chain],
            dense,
            dense_places,
            dense_layers,
        )

    def _weights(self, rows: RowCurvature, first: int, second: int) -> Array:
        """W between two layers' predictors, times the second's entries."""
        one, other = self.layers[first], self.layers[second]
        return other.scaled(rows[one.predictor, other.predictor])

    def _table(self, rows: RowCurvature, first: int, second: int) -> Array:
        """The whole block of Z' W Z between two layers."""
        one, other = self.layers[first], self.layers[second]
        cells, weights = one.codes * other.size + other.codes, self._weights(rows, first, second)
        return np.bincount(cells, one.scaled(weights), one.size * other.size).reshape(one.size, -1)


def _parents(fine: Layer, coarse: Layer) -> Array | None:
    """The level of `coarse` that each level of `fine` lies in; None if they are crossed."""
    parents = np.zeros(fine.size, dtype=np.intp)
    parents[fine.codes] = coarse.codes
    return parents if np.array_equal(parents[fine.codes], coarse.codes) else None
