"""The rows from which a prior is learned, in memory or in partitions."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from countbayes.errors import InputError
from countbayes.numerics.shards import Shards
from countbayes.shrinkage.data.blocks import in_blocks
from countbayes.shrinkage.data.compression import Compressed, compress
from countbayes.shrinkage.data.rows import RateRows, collapse

FEW_ROWS = 2_000
"""Up to this many distinct rows are never compressed."""
_ROW_BYTES = 24
"""A count, an exposure and a weight."""


class Extremes(NamedTuple):
    """The ends of the rows' raw rates and exposure."""

    lowest_rate: float
    highest_rate: float
    finest_rate: float
    """min(max(count, 1) / exposure): the smallest rate that any row can tell from zero."""
    highest_exposure: float


@dataclass(frozen=True)
class Sample:
    """Within each shard the rows are distinct, sorted, and of positive exposure and weight."""

    shards: Shards[RateRows]
    size: int

    @classmethod
    def of(cls, shards: Shards[RateRows]) -> "Sample":
        """From informative rows, which are brought into this process if few are distinct."""
        size, table = shards.reduce(_frequencies, _merge_frequencies)
        if not size:
            raise InputError("No row has both a positive exposure and a positive weight. Give one.")
        # A short table of frequencies says all that the partitions could.
        if table is not None:
            return cls(Shards(table), table.size)
        return cls(shards.kept(_ROW_BYTES * size), size)

    def compressed(self, sharpest: float = np.inf, most: int = 20_000) -> RateRows:
        """The rows themselves, if they are few."""
        return self.resolved(sharpest, most).rows

    def resolved(self, sharpest: float = np.inf, most: int = 2_400) -> Compressed:
        """The compressed rows, with the sharpest gamma that they can judge."""
        if self.size <= FEW_ROWS:
            return Compressed(self.shards.only())
        return compress(in_blocks(self.shards), sharpest, most)

    @property
    def unit(self) -> float:
        """The pooled rate; with next to no events, its bound by the "rule of three"."""
        _, events, exposure = self.totals
        return max(events, 3) / exposure

    @cached_property
    def sketch(self) -> RateRows:
        """Good enough for a start and a first climb, under any prior."""
        return self.compressed()

    @cached_property
    def totals(self) -> list[float]:
        """Of the weights, the counts and the exposure."""
        return self.shards.sum(
            lambda r: [r.weights.sum(), r.weights @ r.counts, r.weights @ r.exposure]
        )

    @cached_property
    def extremes(self) -> Extremes:
        """Over all the shards."""
        lowest, highest, finest, exposure = zip(*in_blocks(self.shards).map(_extremes), strict=True)
        return Extremes(min(lowest), max(highest), min(finest), max(exposure))


def _frequencies(rows: RateRows) -> tuple[int, RateRows | None]:
    return rows.size, rows if rows.size <= FEW_ROWS else None


def _merge_frequencies(parts: list[tuple[int, RateRows | None]]) -> tuple[int, RateRows | None]:
    size = sum(size for size, _ in parts)
    tables = [rows for _, rows in parts if rows is not None]
    if len(tables) < len(parts):
        return size, None
    return size, _frequencies(collapse(RateRows.joined(tables))[0])[1]


def _extremes(rows: RateRows) -> Extremes:
    rates = rows.counts / rows.exposure
    finest = np.maximum(rows.counts, 1) / rows.exposure
    lowest = rates.min(initial=np.inf)
    highest = rates.max(initial=0)
    return Extremes(lowest, highest, finest.min(initial=np.inf), rows.exposure.max(initial=0))
