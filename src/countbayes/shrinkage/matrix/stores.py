"""Where fitted columns are read from: a matrix in this process, or an array on a cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import threaded_map
from countbayes.shrinkage.data.rows import Collapsed, RateRows
from countbayes.shrinkage.matrix.column_matrix import checked_matrix, column_rows
from countbayes.shrinkage.shrink import unit_shards
from countbayes.tables.dask_input import lazy_column


@dataclass(frozen=True, eq=False)
class ColumnStore:
    """A checked CSC matrix of `counts`."""

    counts: Any

    def rows(self, position: int, exposure: Array) -> RateRows:
        """One column, in this process."""
        return column_rows(self.counts, position, exposure)

    def units(self, position: int, exposure: Array, labels: pd.Index | None) -> Shards[Collapsed]:
        """One column, where it lies."""
        return Shards(Collapsed.of(self.rows(position, exposure), labels))

    def for_each(self, task: Callable[[int], None], count: int) -> None:
        """Run `count` tasks that each read a column."""
        threaded_map(task, range(count))

    def to_save(self) -> Any:
        """The matrix, for a saved model."""
        return self.counts


class LazyColumnStore(ColumnStore):
    """A Dask array of `counts`."""

    def rows(self, position: int, exposure: Array) -> RateRows:
        """One column, brought into this process."""
        counts, _, _ = checked_matrix(self.counts[:, position : position + 1].compute())
        return column_rows(counts, 0, exposure)

    def units(self, position: int, exposure: Array, labels: pd.Index | None) -> Shards[Collapsed]:
        """One column, in partitions."""
        return unit_shards(*lazy_column(self.counts, position, exposure), None, False)

    def for_each(self, task: Callable[[int], None], count: int) -> None:
        """One task at a time, since Dask's own scheduler shares out the work."""
        for number in range(count):
            task(number)

    def to_save(self) -> Any:
        """Refused, because the counts may not fit in this process."""
        raise InputError(
            "Fits of a Dask array cannot be saved, as the file would hold all its counts. Write "
            "out fits.summary(), or save each fits[j].prior."
        )
