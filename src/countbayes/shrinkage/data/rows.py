"""Weighted (count, exposure) rows, and their distinct ones."""

from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from countbayes.numerics import Array
from countbayes.numerics.threads import slices, threaded_map

Truncation = bool | Literal["components"]
"""Whether zeros go unrecorded. With "components", each gamma is truncated before they are mixed."""
COMPONENTS: Literal["components"] = "components"
BLOCK_ROWS = 65_536
"""A NumPy call on this many rows is long beside the time that it holds the interpreter's lock."""


class RateRows(NamedTuple):
    """Counts with their exposure and weights.

    The last axis runs over rows. A first axis, where present, runs over separate problems.
    """

    counts: Array
    exposure: Array
    weights: Array

    @classmethod
    def joined(cls, parts: "list[RateRows]") -> "RateRows":
        """The rows of all the parts, in order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        """The number of rows."""
        return int(self.counts.shape[-1])

    def take(self, chosen: Array | slice) -> "RateRows":
        """Some of the rows."""
        return RateRows(
            *(column[chosen] if column.ndim == 1 else column[..., chosen] for column in self)
        )

    def informative(self) -> "RateRows":
        """The rows that say something about the prior."""
        useful = self.is_informative()
        return self if useful.all() else self.take(useful)

    def is_informative(self) -> Array:
        """Marks those rows."""
        return np.asarray((self.exposure > 0) & (self.weights > 0))

    def pooled_rate(self) -> Array:
        """Total count over total exposure; half an event stands in for none."""
        events = np.vecdot(self.weights, self.counts)
        return np.asarray(
            np.where(events > 0, events, 0.5) / np.vecdot(self.weights, self.exposure)
        )

    def quantiles(self, values: Array, levels: Array | list[float]) -> Array:
        """The weighted quantiles of one value for each row."""
        return np.asarray(np.quantile(values, levels, weights=self.weights, method="inverted_cdf"))


def distinct(values: Array) -> tuple[Array, Array]:
    """Sorted distinct values and each value's place among them, unsorted for small whole ones."""
    if (
        values.max(initial=0) < 4 * values.size + 256
        and ((whole := values.astype(np.intp)) == values).all()
    ):
        # Unlike bincount, this never holds the interpreter's lock for a pass over the values.
        present = np.zeros(whole.max(initial=0) + 1, dtype=bool)
        present[whole] = True
        return np.flatnonzero(present).astype(float), (present.cumsum() - 1).take(whole)
    levels, places = np.unique(values, return_inverse=True)
    return levels, places.reshape(values.shape)


def collapse(rows: RateRows) -> tuple[RateRows, Array]:
    """Distinct rows sorted by count, then exposure, and each input row's place among them."""
    levels, places = distinct(rows.counts)
    if not rows.size or rows.exposure.min() == rows.exposure.max():
        exposure = rows.exposure[:1].repeat(len(levels))
        return RateRows(levels, exposure, np.bincount(places, rows.weights)), places
    # Narrow integers get NumPy's radix sort, several times faster than a lexicographic one.
    ranks = places.astype(np.min_scalar_type(len(levels)))
    if rows.size <= BLOCK_ROWS:
        return _collapse_ranked(rows, ranks)
    # Rows of different counts never merge, so each run of whole counts is sorted on its own.
    by_count = np.argsort(ranks, kind="stable")
    ends = np.bincount(places).cumsum()
    cuts = ends[np.searchsorted(ends, [part.stop for part in slices(rows.size, BLOCK_ROWS)])]
    runs = [by_count[start:stop] for start, stop in pairwise([0, *np.unique(cuts)])]
    found = threaded_map(lambda run: _collapse_ranked(rows.take(run), ranks[run]), runs)
    offsets = np.cumsum([0, *(part.size for part, _ in found)])

    def place(number: int) -> None:
        places[runs[number]] = found[number][1] + offsets[number]

    threaded_map(place, range(len(runs)))
    return RateRows.joined([part for part, _ in found]), places


def _collapse_ranked(rows: RateRows, ranks: Array) -> tuple[RateRows, Array]:
    """As `collapse`, given the rank of each row's count."""
    order = np.argsort(rows.exposure)
    order = order[np.argsort(ranks[order], kind="stable")]
    counts = rows.counts[order]
    exposure = rows.exposure[order]
    first = np.ones(rows.size, dtype=bool)
    first[1:] = (counts[1:] != counts[:-1]) | (exposure[1:] != exposure[:-1])
    places = np.empty(rows.size, dtype=np.intp)
    places[order] = first.cumsum() - 1
    return RateRows(counts[first], exposure[first], np.bincount(places, rows.weights)), places


class Collapsed(NamedTuple):
    """Checked rows with their labels; the distinct ones; and each row's place among those."""

    rows: RateRows
    labels: pd.Index | None
    distinct: RateRows
    places: Array
    shape_factors: Array | None = None
    """What each row multiplies the prior's shapes by. Rows that have these are all distinct."""

    @classmethod
    def of(
        cls, rows: RateRows, labels: pd.Index | None = None, shape_factors: Array | None = None
    ) -> "Collapsed":
        """Find the distinct ones among checked rows."""
        if shape_factors is None:
            return cls(rows, labels, *collapse(rows))
        return cls(rows, labels, rows, np.arange(rows.size), shape_factors)

    def informative(self) -> RateRows:
        """The distinct rows that say something about the prior."""
        return self.distinct.informative()
