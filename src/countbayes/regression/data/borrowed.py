"""Dense columns that stay in the user's table, since a copy would double a large fit's memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from countbayes.numerics import Array

LARGE_DESIGN = 50_000_000
"""From this many dense values a design is not copied."""


@dataclass(frozen=True)
class Borrowed:
    """Stands for the (column, row) array (columns − shifts) / scales. Indexing computes a part."""

    columns: list[Array]
    shifts: Array
    scales: Array
    claim: Any
    """A shallow copy of the table. While it lives, pandas copies a column before changing it."""

    @classmethod
    def of(cls, columns: list[Array], table: pd.DataFrame) -> "Borrowed":
        """Some of the `table`'s columns, as they are."""
        return cls(columns, np.zeros(len(columns)), np.ones(len(columns)), table.copy(deep=False))

    def extended(self, columns: Array) -> "Borrowed":
        """With these further columns, which are taken as they are."""
        shifts = np.r_[self.shifts, np.zeros(len(columns))]
        scales = np.r_[self.scales, np.ones(len(columns))]
        return Borrowed([*self.columns, *columns], shifts, scales, self.claim)

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def shape(self) -> tuple[int, int]:
        """Columns and rows."""
        return len(self), len(self.columns[0])

    @property
    def size(self) -> int:
        """The number of values."""
        return self.shape[0] * self.shape[1]

    def __getitem__(self, index: tuple[slice, Any]) -> Array:
        """As `array[:, rows]`."""
        parts = [column[index[1]] for column in self.columns]
        block = np.empty((len(parts), len(parts[0])))
        for part, out, shift in zip(parts, block, self.shifts, strict=True):
            np.subtract(part, shift, out=out)
        block *= 1 / self.scales[:, None]
        return block

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self[:, :]


def can_lend(data: Any) -> bool:
    """Whether later changes to `data` leave its present columns alone: pandas 3 promises that."""
    return isinstance(data, pd.DataFrame) and int(pd.__version__.partition(".")[0]) >= 3
