"""How the layers of effects relate: chains of nested ones, which are crossed with each other."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, combinations_with_replacement, product
from typing import Any, NamedTuple, cast

import numpy as np

from countbayes.numerics import Array
from countbayes.regression.data.design import membership
from countbayes.regression.model.factor import (
    Blockwise,
    Covariances,
    Curvature,
    Elimination,
    Factor,
    Link,
    Pair,
    Precisions,
)
from countbayes.regression.model.system import RowCurvature, System
from countbayes.regression.terms.base import Layer, derivatives
from countbayes.regression.terms.grouped import Grouped


@dataclass(frozen=True, eq=False)
class Nesting(System):
    """For group effects alone, whose levels are independent under the prior."""

    @property
    def terms(self) -> tuple[Grouped, ...]:
        """The layout's."""
        return cast(tuple[Grouped, ...], self.layout.terms)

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
        one = self.layers[first]
        other = self.layers[second]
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

    def precisions(self, hyperparameters: list[Array]) -> Precisions:
        """Q, for each row of the terms' `hyperparameters`."""
        found = {}
        for term, layers, own in zip(
            self.terms, self.layout.term_layers, hyperparameters, strict=True
        ):
            matrices = term.precision(own)
            for i, j in combinations_with_replacement(range(term.width), 2):
                found[layers[i], layers[j]] = matrices[:, i, j].copy()
        return found

    def prior_times(self, precisions: Precisions, effects: Array) -> Array:
        """Each row of `effects` times its Q."""
        result = np.empty(effects.shape)
        places = self.places
        for i, place in enumerate(places):
            np.multiply(effects[:, place], precisions[i, i][:, None], out=result[:, place])
        for (i, j), values in precisions.items():
            if i != j:
                result[:, places[i]] += effects[:, places[j]] * values[:, None]
                result[:, places[j]] += effects[:, places[i]] * values[:, None]
        return result

    def factor(self, curvatures: list[Curvature], precisions: Precisions) -> Factor:
        """The exact one of a single curvature, or a near one of several."""
        if len(curvatures) > 1:
            return Blockwise(curvatures, precisions)
        return Elimination(curvatures[0], precisions)

    def spread(self, parts: list[Elimination]) -> "_Spread":
        """What the marginal likelihood needs of H⁻¹."""
        return _Spread(self, [part.covariances() for part in parts])

    def curvatures(
        self, rows: RowCurvature, coefficients: Array, cross: Array, *, whole: bool
    ) -> list[Curvature]:
        """There is one for each chain; or, if `whole`, one with the later chains as dense."""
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

        dense = coefficients
        dense_places = slice(width)
        dense_layers = {}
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
        one = self.layers[first]
        other = self.layers[second]
        return other.scaled(rows[one.predictor, other.predictor])

    def _table(self, rows: RowCurvature, first: int, second: int) -> Array:
        """The whole block of Z' W Z between two layers."""
        one = self.layers[first]
        other = self.layers[second]
        cells = one.codes * other.size + other.codes
        weights = self._weights(rows, first, second)
        return np.bincount(cells, one.scaled(weights), one.size * other.size).reshape(one.size, -1)


class _Spread(NamedTuple):
    nesting: Nesting
    parts: list[Covariances]

    def _between(self, first: int, second: int, first_levels: Any, second_levels: Any) -> Any:
        """The covariance of two layers' effects, at levels that share a row."""
        return sum(c.between(first, second, first_levels, second_levels) for c in self.parts)

    def of_rows(self) -> RowCurvature:
        layers = self.nesting.layers
        predictors = self.nesting.predictors
        found: dict[Any, Any] = dict.fromkeys(product(predictors, predictors), 0)
        for i, j in combinations_with_replacement(range(len(layers)), 2):
            one = layers[i]
            other = layers[j]
            entries = one.scaled(other.scaled(self._between(i, j, one.codes, other.codes)))
            found[one.predictor, other.predictor] += entries
            if i != j:
                found[other.predictor, one.predictor] += entries
        return found

    def scores(self, hyperparameters: list[Array], effects: Array) -> list[Array]:
        """Each level has its part."""
        layout = self.nesting.layout
        scores = []
        for term, layers, at, own in zip(
            self.nesting.terms, layout.term_layers, layout.effects, hyperparameters, strict=True
        ):
            table = effects[at].reshape(term.width, -1)
            levels = np.arange(term.size)
            moments = table[:, None] * table
            moments += [[self._between(i, j, levels, levels) for j in layers] for i in layers]
            logs = derivatives(term.log_determinant, own) / term.size
            changes = derivatives(term.precision, own)
            scores.append((logs[:, None] - np.tensordot(changes, moments)) / 2)
        return scores


def _parents(fine: Layer, coarse: Layer) -> Array | None:
    """The level of `coarse` that each level of `fine` lies in; None if they are crossed."""
    parents = np.zeros(fine.size, dtype=np.intp)
    parents[fine.codes] = coarse.codes
    return parents if np.array_equal(parents[fine.codes], coarse.codes) else None
