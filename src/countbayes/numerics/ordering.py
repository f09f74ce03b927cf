"""The order in which a sparse Cholesky factor eliminates its unknowns, and where its entries lie.

Each round takes unknowns of low degree of which no two are neighbours, as in Liu's (1985) multiple
minimum degree. A whole round is then a few array operations. A series takes a logarithmic number of
rounds. Once rounds no longer pay, the unknowns that are left form a dense tail.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from countbayes.errors import check_limit
from countbayes.numerics import Array

MAX_PRODUCTS = 200_000_000
MAX_TAIL = 5_000

# A round takes unknowns whose degree is within this ratio of the least, which keeps the fill low.
_DEGREE_RATIO = 1.6
# Or this many more, so that the first rounds are large too.
_DEGREE_SLACK = 2
# Passes of Luby's method, after which few unknowns could still join a round.
_PASSES = 3
# A product of two entries takes the time of this many operations of a dense factor.
_PRODUCT_COST = 20
# And NumPy's calls for one round take this many.
_ROUND_COST = 60_000


@dataclass(frozen=True, eq=False)
class Round:
    """Unknowns that are eliminated together. Each has a column of entries below its pivot."""

    pivots: slice
    entries: slice
    columns: Array
    """Of each entry, counted from the round's first pivot."""
    rows: Array
    """Of each entry, counted from the end of the round's pivots."""
    left: Array
    right: Array
    """Every two entries of one column, and each with itself, counted from the round's first."""
    targets: Array
    """The later entries that those products change."""
    sums: Any
    """A sparse (target, product) matrix of ones."""


@dataclass(frozen=True, eq=False)
class Ordering:
    """A factor's entries are its pivots, and then those below the diagonal, column by column."""

    order: Array
    """The unknowns, in the order of their elimination."""
    keys: Array
    """column × size + row of each entry below the diagonal, in that order."""
    ends: list[int]
    """Where each round's pivots end."""
    _patterns: dict[int, list[tuple[Any, Any]]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, pattern: Any, way_out: str) -> "Ordering":
        """For matrices with a symmetric `pattern`. `way_out` is the advice if it is too dense."""
        size = pattern.shape[0]
        graph = _without_diagonal(pattern)
        nodes = np.arange(size)
        rng = np.random.default_rng(0)
        rounds = []
        edges = []
        products = 0.0
        while len(nodes):
            is_taken = _independent_set(graph, rng)
            degrees = np.diff(graph.indptr)[is_taken].astype(float)
            cost = degrees @ (degrees + 1) / 2
            if len(degrees) * len(nodes) ** 2 < _PRODUCT_COST * cost + _ROUND_COST:
                break
            products += cost
            check_limit("products in a sparse factor", products, MAX_PRODUCTS, way_out)
            below = graph[is_taken][:, ~is_taken]
            rounds.append(nodes[is_taken])
            nodes = nodes[~is_taken]
            edges.append([rounds[-1].repeat(np.diff(below.indptr)), nodes[below.indices]])
            graph = _without_diagonal(graph[~is_taken][:, ~is_taken] + below.T.tocsr() @ below)
        check_limit("effects that all depend on each other", len(nodes), MAX_TAIL, way_out)
        order = np.concatenate([*rounds, nodes])
        columns, rows = np.argsort(order)[np.hstack([*edges, nodes[_above(len(nodes))]])]
        ends = np.cumsum([0, *map(len, rounds)]).tolist()
        return cls(order, np.sort(columns * size + rows), ends)

    @property
    def size(self) -> int:
        """The number of unknowns."""
        return len(self.order)

    @property
    def entry_count(self) -> int:
        """Those of the lower triangle that the factor may fill."""
        return self.size + len(self.keys)

    @cached_property
    def ranks(self) -> Array:
        """Each unknown's place in the `order`."""
        return np.argsort(self.order)

    def locate(self, first: Array, second: Array) -> Array:
        """The entries between unknowns that the pattern links, or that are the same."""
        one = self.ranks[first]
        other = self.ranks[second]
        return self._locate(np.minimum(one, other), np.maximum(one, other))

    def _locate(self, columns: Array, rows: Array) -> Array:
        below = self.size + np.searchsorted(self.keys, columns * self.size + rows)
        return np.where(columns == rows, columns, below)

    @cached_property
    def rounds(self) -> list[Round]:
        """In order; the tail follows the last."""
        return [self._round(slice(*ends)) for ends in pairwise(self.ends)]

    def _round(self, pivots: slice) -> Round:
        start, stop = np.searchsorted(self.keys, np.array([pivots.start, pivots.stop]) * self.size)
        columns, rows = np.divmod(self.keys[start:stop], self.size)
        left, right = pairs_within(np.bincount(columns - pivots.start))
        places = self._locate(rows[left], rows[right])
        is_target = np.zeros(self.entry_count, dtype=bool)
        is_target[places] = True
        targets = np.flatnonzero(is_target)
        numbers = np.empty(self.entry_count, dtype=np.int32)
        numbers[targets] = np.arange(len(targets))
        starts = np.arange(len(left) + 1, dtype=np.int32)
        layout = np.ones(len(left)), numbers[places], starts
        return Round(
            pivots,
            slice(self.size + start, self.size + stop),
            columns - pivots.start,
            rows - pivots.stop,
            left.astype(np.int32),
            right.astype(np.int32),
            targets,
            sparse.csc_array(layout, shape=(len(targets), len(left))),
        )

    @cached_property
    def tail(self) -> Array:
        """The entries of the dense tail, as a symmetric matrix."""
        first = self.ends[-1]
        count = self.size - self.ends[-1]
        entries = np.diag(first + np.arange(count))
        columns, rows = _above(count)
        below = np.arange(self.entry_count - len(rows), self.entry_count)
        entries[rows, columns] = entries[columns, rows] = below
        return np.asarray(entries)

    @cached_property
    def work(self) -> float:
        """The cost of a factor, in products of two entries."""
        return sum(len(part.left) for part in self.rounds) + len(self.tail) ** 3 / _PRODUCT_COST

    def patterns(self, batch: int) -> list[tuple[Any, Any]]:
        """Each round's columns and their transpose, for `batch` factors that alternate."""

        def spread(places: Array) -> Array:
            return np.asarray(places[:, None] * batch + np.arange(batch), np.int32).ravel()

        def pattern(part: Round) -> tuple[Any, Any]:
            rows = spread(part.rows)
            columns = spread(part.columns)
            shape = np.array([self.size - part.pivots.stop, part.pivots.stop - part.pivots.start])
            ones = np.broadcast_to(1.0, len(rows))
            matrix = sparse.coo_array((ones, (rows, columns)), shape=tuple(batch * shape))
            return matrix, matrix.T

        if batch not in self._patterns:
            self._patterns[batch] = [pattern(part) for part in self.rounds]
        return self._patterns[batch]


def pairs_within(lengths: Array) -> tuple[Array, Array]:
    """Every two places within runs of these `lengths`, the earlier first, and each with itself."""
    places = np.arange(lengths.sum())
    partners = np.repeat(lengths.cumsum(), lengths) - places
    left = np.repeat(places, partners)
    shifts = partners.cumsum() - partners - places
    return left, np.arange(len(left)) - np.repeat(shifts, partners)


def _above(size: int) -> Array:
    return np.asarray(np.triu_indices(size, 1))


def _without_diagonal(pattern: Any) -> Any:
    graph = sparse.csr_array(pattern, dtype=bool, copy=True)
    rows = np.repeat(np.arange(graph.shape[0], dtype=graph.indices.dtype), np.diff(graph.indptr))
    graph.data &= rows != graph.indices
    graph.eliminate_zeros()
    return graph


def _independent_set(graph: Any, rng: np.random.Generator) -> Array:
    """Marks unknowns of low degree, of which no two are neighbours."""
    degrees = np.diff(graph.indptr)
    priorities = degrees + rng.random(len(degrees))
    is_free = degrees <= _DEGREE_RATIO * degrees.min() + _DEGREE_SLACK
    is_taken = np.zeros(len(degrees), dtype=bool)
    free = np.flatnonzero(is_free)
    rows = graph[free]
    owners = free.repeat(np.diff(rows.indptr))
    others = rows.indices
    for _ in range(_PASSES):
        is_contest = is_free[owners] & is_free[others]
        owners = owners[is_contest]
        others = others[is_contest]
        wins = is_free.copy()
        wins[owners[priorities[others] < priorities[owners]]] = False
        is_taken |= wins
        is_free &= ~wins
        is_free[others[wins[owners]]] = False
    return is_taken
