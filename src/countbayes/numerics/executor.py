"""Where the arithmetic of a pass over rows runs, in what precision, and how its sums are formed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from countbayes.numerics.threads import MOST_RUNS, add_entries, slices, threaded_map

Block = TypeVar("Block")


@dataclass(frozen=True)
class Executor:
    """Row arithmetic is written once, in NumPy's functions, and runs on whatever `place` returns.

    One executor serves the rows of one shard, on threads here or on a worker of Dask's.
    """

    precision: type = np.float64
    arrays: Any = None
    """A module like CuPy, with `asarray` and `asnumpy`, whose arrays take NumPy's functions.

    None keeps the rows in NumPy's own.
    """

    @property
    def is_plain(self) -> bool:
        """Whether it reads rows as they are, without a copy."""
        return self.precision is np.float64 and self.arrays is None

    def place(self, values: Any, precision: type | None = None) -> Any:
        """An array or a sparse matrix where the arithmetic runs, by default in its precision."""
        precision = precision or self.precision
        if sparse.issparse(values):
            values = values.astype(precision, copy=False)
            return values if self.arrays is None else self.arrays.sparse.csr_matrix(values)
        return (self.arrays or np).asarray(values, dtype=precision, order="C")

    def fetch(self, values: Any) -> Any:
        """Back in NumPy, and in double precision. A number or a sparse matrix stays as it is."""
        if self.arrays is not None and not np.isscalar(values):
            values = self.arrays.asnumpy(values)
        return values.astype(float, copy=False) if isinstance(values, np.ndarray) else values

    def blocks(self, rows: int, width: int, values: int) -> list[slice]:
        """Those whose rows × `width` hold about so many `values`.

        Their length is a power of two, so that few ways to cut the same rows are ever kept.
        """
        return slices(rows, 1 << max(values // max(width, 1), 1).bit_length() - 1)

    def runs(
        self, function: Callable[[Sequence[Block]], Any], blocks: Sequence[Block], fewest: int = 1
    ) -> list[Any]:
        """`function` of each run of at least `fewest` blocks, where there are so many.

        The runs do not depend on the number of threads, and so neither does any rounding.
        """
        count = min(max(len(blocks) // fewest, 1), MOST_RUNS)
        parts = slices(len(blocks), -(-len(blocks) // count))
        return threaded_map(lambda part: function(blocks[part]), parts)

    def sum(
        self, function: Callable[[Block], list[Any]], blocks: Sequence[Block], fewest: int = 1
    ) -> list[Any]:
        """The lists of arrays that `function` gives, added entry by entry in double precision."""

        def add_run(run: Sequence[Block]) -> list[Any]:
            return add_entries([*map(self.fetch, function(block))] for block in run)

        if len(blocks) == 1:  # a small model comes here at every step
            return [*map(self.fetch, function(blocks[0]))]
        return add_entries(self.runs(add_run, blocks, fewest))
