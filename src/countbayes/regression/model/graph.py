"""Effects of any terms as the nodes of a sparse graph. Curves, which touch all rows, border it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from countbayes.numerics import Array
from countbayes.numerics.cholesky import SparseCholesky, eliminate, product_map
from countbayes.numerics.ordering import Ordering
from countbayes.numerics.threads import as_slice, slices, threaded_map, threaded_sum
from countbayes.regression.data.design import Design, membership, row_sums, stacked, weighted_square
from countbayes.regression.model.bordered import Bordered
from countbayes.regression.model.factor import Precisions
from countbayes.regression.model.lattice import Lattice
from countbayes.regression.model.system import Factoriser, RowCurvature, System
from countbayes.regression.terms.base import Layer, Term, derivatives

_TOO_DENSE = "Use fewer terms whose levels are crossed with each other, or pool their levels."
# A block of the dense layers has about this many values, so that it stays in cache.
_BLOCK_VALUES = 131_072
# A factor is dear if it takes this many products for each entry, of which a solve takes one.
_DEAR = 3
# And this many more, below which NumPy's calls are most of its cost.
_CHEAP_WORK = 10_000
# With more hyperparameters than this, chains would seldom meet the same corner of a lattice twice.
_MOST_AXES = 4
# All the contrasts' weights are kept under this one key.
_ALL = (0, 0)
# A fit builds its graph for each family that it tries and again for its results, and ordering a
# large map takes seconds. So the last ordering stays with the model's first term.
_ORDERINGS: WeakKeyDictionary[Term, tuple[Any, Ordering]] = WeakKeyDictionary()


class _Bundle(NamedTuple):
    """The layers of one term, which share their codes."""

    predictor: int
    codes: Array
    values: Array
    """Shaped (row, layer)."""
    nodes: Array
    """Shaped (level, layer)."""


class _Meeting(NamedTuple):
    """Two bundles, and the pairs of their levels that share a row."""

    first: _Bundle
    second: _Bundle
    cells: Array
    """Each row's pair."""
    nodes: Array
    """Shaped (2, first's layer, pair, second's layer)."""


class _Curvature(NamedTuple):
    entries: Array
    """Between nodes, as the ordering lays them out."""
    cross: Array
    """Between the nodes and the border: the coefficients, and then the dense layers' effects."""
    dense: Array
    coefficients: int


@dataclass(frozen=True, eq=False)
class Graph(System):
    """Its factors are always exact and whole."""

    @cached_property
    def dense(self) -> dict[int, tuple[Design, Array]]:
        """The layers that have one level, which form the border."""
        found = {}
        for predictor in self.predictors:
            pairs = zip(self.layers, self.places, strict=True)
            own = [(one, at) for one, at in pairs if one.size == 1 and one.predictor == predictor]
            if own:
                columns = _as_matrix([_entries(layer) for layer, _ in own])
                places = np.array([at.start for _, at in own])
                found[predictor] = Design(columns, None, np.eye(len(own))), places
        return found

    @cached_property
    def coded(self) -> list[tuple[Layer, slice]]:
        """The others, whose effects are the nodes."""
        return [pair for pair in zip(self.layers, self.places, strict=True) if pair[0].size > 1]

    @cached_property
    def is_node(self) -> Array:
        """Marks the effects of the graph, as against those of the border."""
        sizes = [layer.size for layer in self.layers]
        return np.repeat(np.array(sizes) > 1, sizes)

    @cached_property
    def _numbers(self) -> Array:
        """Of each effect, among the nodes or in the border."""
        return np.where(self.is_node, self.is_node.cumsum(), (~self.is_node).cumsum()) - 1

    @cached_property
    def contrasts(self) -> Any:
        """Those of all terms."""
        return sparse.csr_array(sparse.block_diag([t.contrasts for t in self.layout.terms], "csr"))

    @cached_property
    def _constraints(self) -> Array:
        """Shaped (node, constraint)."""
        rows = sparse.block_diag([term.constraints for term in self.layout.terms], "csr")
        return np.asarray(rows[:, self.is_node].T.toarray())

    @cached_property
    def bundles(self) -> list[_Bundle]:
        """Of the terms that have nodes."""
        found = []
        layout = self.layout
        for term, numbers, at in zip(layout.terms, layout.term_layers, layout.effects, strict=True):
            if term.size > 1:
                first = self.layers[numbers[0]]
                values = np.column_stack([_entries(self.layers[number]) for number in numbers])
                nodes = self._numbers[at].reshape(term.width, term.size).T
                found.append(_Bundle(first.predictor, first.codes, values, nodes))
        return found

    @cached_property
    def meetings(self) -> list[_Meeting]:
        """Of every two bundles, and of each with itself."""
        found = []
        for first, second in combinations_with_replacement(self.bundles, 2):
            keys = first.codes * len(second.nodes) + second.codes
            pairs, cells = np.unique(keys, return_inverse=True)
            one, other = np.divmod(pairs, len(second.nodes))
            nodes = np.broadcast_arrays(first.nodes[one].T[..., None], second.nodes[other])
            found.append(_Meeting(first, second, cells, np.array(nodes)))
        return found

    @cached_property
    def ordering(self) -> Ordering:
        """Of the nodes."""
        links = abs(self.contrasts[:, self.is_node])
        pattern = links.T @ links
        for meeting in self.meetings:
            ends = meeting.nodes.reshape(2, -1)
            pattern += sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=pattern.shape)
        pattern = sparse.csr_array(pattern + pattern.T, dtype=bool)
        owner = self.layout.terms[0]
        known = _ORDERINGS.get(owner)
        if known is None or known[0].shape != pattern.shape or (known[0] != pattern).nnz:
            known = _ORDERINGS[owner] = pattern, Ordering.of(pattern, _TOO_DENSE)
        return known[1]

    @cached_property
    def meeting_entries(self) -> list[Array]:
        """Where each meeting's nodes meet in the factor."""
        return [self.ordering.locate(*meeting.nodes) for meeting in self.meetings]

    @cached_property
    def node_products(self) -> Any:
        """From the contrasts' weights to Q's entries between nodes."""
        ordering = self.ordering
        return product_map(self.contrasts[:, self.is_node], ordering.locate, ordering.entry_count)

    @cached_property
    def _border_products(self) -> Any:
        """The same for one triangle of the border, row by row."""
        size = int(np.count_nonzero(~self.is_node))
        rows = self.contrasts[:, ~self.is_node].sorted_indices()
        return product_map(rows, lambda i, j: i * size + j, size**2)

    def precisions(self, hyperparameters: list[Array]) -> Precisions:
        """Q, for each row of the terms' `hyperparameters`."""
        pairs = zip(self.layout.terms, hyperparameters, strict=True)
        return {_ALL: np.asfortranarray(np.hstack([term.weights(own) for term, own in pairs]))}

    @cached_property
    def _transposed_contrasts(self) -> Any:
        return self.contrasts.T.tocsr()

    def prior_times(self, precisions: Precisions, effects: Array) -> Array:
        """Each row of `effects` times its Q."""
        # Differences come first, as a stiff walk's Q would lose them to rounding.
        weighted = self.contrasts @ effects.T
        weighted *= precisions[_ALL].T
        return np.asarray((self._transposed_contrasts @ weighted).T)

    def curvatures(
        self, rows: RowCurvature, coefficients: Array, cross: Array, *, whole: bool
    ) -> list[_Curvature]:
        """The one that is whole, with the coefficients first in its border."""
        size = np.count_nonzero(~self.is_node)
        between = np.zeros((self.ordering.size, size))
        own = np.zeros((size, size))
        for i, (design, places) in self.dense.items():
            at = self._numbers[places]
            for layer, place in self.coded:
                sums = membership(layer.codes, layer.scaled(rows[layer.predictor, i]), layer.size)
                between[np.ix_(self._numbers[place], at)] = sums @ self._dense_rows[i]
            for j, (other, other_places) in self.dense.items():
                block = _gram(design.dense, rows[i, j], other.dense)
                own[np.ix_(at, self._numbers[other_places])] = block
        beside = cross[~self.is_node]
        dense = np.block([[coefficients, beside.T], [beside, own]])
        between = np.hstack([cross[self.is_node], between])
        return [_Curvature(self._node_entries(rows), between, dense, len(coefficients))]

    @cached_property
    def _dense_rows(self) -> dict[int, Array]:
        """The dense layers row by row, as a product with a sparse matrix reads them."""
        return {i: np.ascontiguousarray(design.dense.T) for i, (design, _) in self.dense.items()}

    def _node_entries(self, rows: RowCurvature) -> Array:
        entries = np.zeros(self.ordering.entry_count)
        for (first, second, cells, _), places in zip(
            self.meetings, self.meeting_entries, strict=True
        ):
            weights = rows[first.predictor, second.predictor]
            # Within one bundle an entry is met twice, with the same value.
            for values, at in zip(first.values.T, places, strict=True):
                entries[at] = membership(cells, weights * values, len(at)) @ second.values
        return entries

    def factor(self, curvatures: list[_Curvature], precisions: Precisions) -> Bordered:
        """Of the curvature plus each Q."""
        parts = eliminate(self.ordering, self._entries(curvatures[0], precisions))
        return self._bordered(SparseCholesky(self.ordering, parts), curvatures[0], precisions)

    @property
    def has_dear_factor(self) -> bool:
        """True for a large map, and false for a series."""
        return self.ordering.work > _DEAR * self.ordering.entry_count + _CHEAP_WORK

    def factoriser(self, curvatures: list[_Curvature], point: Array) -> Factoriser:
        """A dear factor is blended from a lattice of exact ones."""
        pairs = zip(self.layout.terms, self.layout.hyperparameters, strict=True)
        own = [j for term, at in pairs if term.size > 1 for j in range(at.start, at.stop)]
        if not self.has_dear_factor or len(own) > _MOST_AXES:
            return super().factoriser(curvatures, point)

        def entries(hyperparameters: Array) -> Array:
            moved = np.tile(point, (len(hyperparameters), 1))
            moved[:, own] = hyperparameters
            precisions = self.precisions([moved[:, at] for at in self.layout.hyperparameters])
            return self._entries(curvatures[0], precisions)

        lattice = Lattice(self.ordering, entries, point[own])
        return lambda points, precisions: self._bordered(
            lattice.factor(points[:, own]), curvatures[0], precisions
        )

    def _entries(self, curvature: _Curvature, precisions: Precisions) -> Array:
        entries = self.node_products @ precisions[_ALL].T
        entries += curvature.entries[:, None]
        return np.asarray(entries)

    def _bordered(
        self, block: SparseCholesky, curvature: _Curvature, precisions: Precisions
    ) -> Bordered:
        weights = precisions[_ALL].T
        width = curvature.coefficients
        size = len(curvature.dense) - curvature.coefficients
        upper = (self._border_products @ weights).T.reshape(weights.shape[1], size, size)
        dense = np.repeat(curvature.dense[None], len(upper), axis=0)
        dense[:, width:, width:] += upper + np.triu(upper, 1).swapaxes(1, 2)
        is_inside = np.concatenate([np.zeros(width, dtype=bool), self.is_node])
        places = _compact(np.flatnonzero(is_inside)), _compact(np.flatnonzero(~is_inside))
        return Bordered(block, self._constraints, curvature.cross, dense, places)

    def spread(self, parts: list[Bordered]) -> "_Spread":
        """What the marginal likelihood needs of H⁻¹."""
        (factor,) = parts
        return _Spread(self, factor.block.selected_inverse(), *factor.corrections())


class _Spread(NamedTuple):
    """H⁻¹ is the sparse block's inverse, of which some entries are `selected`, plus Σ s v v'."""

    graph: Graph
    selected: Array
    vectors: Array
    signs: Array

    def of_rows(self) -> RowCurvature:
        graph = self.graph
        found = self._corrections_of_rows()
        for (first, second, cells, _), places in zip(
            graph.meetings, graph.meeting_entries, strict=True
        ):
            shared = sum(
                values * np.einsum("ij,ij->i", self.selected[at][cells], second.values)
                for values, at in zip(first.values.T, places, strict=True)
            )
            found[first.predictor, second.predictor] += shared
            if first is not second:
                found[second.predictor, first.predictor] += shared
        return found

    def _corrections_of_rows(self) -> RowCurvature:
        graph = self.graph
        columns = {i: graph.columns(i) for i in graph.predictors}
        loadings = {i: self.vectors.T[part.places] for i, part in columns.items()}
        pairs = list(product(columns, columns))

        def block(rows: slice) -> Array:
            moves = {}
            for i, (dense, cells, _) in columns.items():
                moves[i] = dense[:, rows].T @ loadings[i][: len(dense)]
                if cells is not None:
                    moves[i] += cells[rows] @ loadings[i][len(dense) :]
            return np.array([(moves[i] * moves[j]) @ self.signs for i, j in pairs])

        blocks = slices(len(graph.layers[0].codes), _BLOCK_VALUES // max(len(self.signs), 1))
        return dict(zip(pairs, np.hstack(threaded_map(block, blocks)), strict=True))

    def of_contrasts(self) -> list[Array]:
        """The variances of each term's contrasts."""
        graph = self.graph
        doubled = 2 * self.selected
        doubled[: graph.ordering.size] /= 2
        variances = graph.node_products.T @ doubled
        for part in slices(len(self.signs), max(_BLOCK_VALUES // len(variances), 1)):
            variances += np.square(graph.contrasts @ self.vectors[part].T) @ self.signs[part]
        counts = [term.contrasts.shape[0] for term in graph.layout.terms]
        return np.split(variances, np.cumsum(counts)[:-1])

    def scores(self, hyperparameters: list[Array], effects: Array) -> list[Array]:
        layout = self.graph.layout
        found = []
        for term, at, own, variances in zip(
            layout.terms, layout.effects, hyperparameters, self.of_contrasts(), strict=True
        ):
            squares = (term.contrasts @ effects[at]) ** 2 + variances
            total = (
                derivatives(term.log_determinant, own) - derivatives(term.weights, own) @ squares
            )
            found.append(total[:, None] / 2)
        return found


def _entries(layer: Layer) -> Array:
    return np.ones(len(layer.codes)) if layer.values is None else layer.values


def _as_matrix(columns: list[Array]) -> Array:
    """Shaped (column, row): the array whose rows they are, if there is one, or else a copy."""
    whole = columns[0].base
    if whole is not None and whole.shape == (len(columns), len(columns[0])):
        pairs = zip(columns, whole, strict=True)
        if all(one.ctypes.data == row.ctypes.data for one, row in pairs):
            return whole
    return stacked(columns, len(columns[0]))


def _compact(places: Array) -> Any:
    return as_slice(places) if len(places) else places


def _gram(first: Array, weights: Array, second: Array) -> Array:
    """First · diag(weights) · second'."""

    def block(rows: slice) -> list[Array]:
        if first is second:
            return [weighted_square(first[:, rows], weights[rows])]
        return [row_sums(first[:, rows] * weights[rows], second[:, rows].T)]

    return np.asarray(threaded_sum(block, slices(len(weights), _BLOCK_VALUES // len(first)))[0])
