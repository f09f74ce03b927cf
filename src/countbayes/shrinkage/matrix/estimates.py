"""The priors of many columns, as arrays.

An object for each column would be built under the interpreter's lock, and most are never read.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.shrinkage.priors.base import PriorEstimate

Lookup = Callable[[int], PriorEstimate]
"""Builds the estimate of the column at a position."""


class ColumnEstimates(NamedTuple):
    """Each array has an entry a column. A column that failed has a `mean` of NaN."""

    mean: Array
    sd: Array
    log_likelihood: Array
    converged: Array
    estimate: Lookup

    @classmethod
    def single(cls, found: PriorEstimate, log_likelihood: float) -> "ColumnEstimates":
        """Of one column."""
        values = found.prior.mean(), found.prior.std(), log_likelihood, found.converged
        mean, sd, value, converged = (np.array([value]) for value in values)
        return cls(mean, sd, value, converged, partial(_given, found))

    @classmethod
    def failed(cls, reason: str) -> "ColumnEstimates":
        """Of one column that could not be fitted."""
        missing = np.full(1, np.nan)
        return cls(missing, missing, missing, np.zeros(1, dtype=bool), partial(_refuse, reason))

    @classmethod
    def joined(cls, parts: "Sequence[ColumnEstimates]") -> "ColumnEstimates":
        """The columns of all the parts, in order."""
        mean, sd, value, converged = map(np.concatenate, list(zip(*parts, strict=True))[:4])
        starts = np.cumsum([0, *(len(part.mean) for part in parts)])
        lookup = partial(_in_parts, [part.estimate for part in parts], starts)
        return cls(mean, sd, value, converged, lookup)

    def take(self, positions: Array) -> "ColumnEstimates":
        """The columns at these positions."""
        return ColumnEstimates(
            self.mean[positions],
            self.sd[positions],
            self.log_likelihood[positions],
            self.converged[positions],
            partial(_at_positions, self.estimate, positions),
        )

    def summaries(self) -> dict[str, Array]:
        """The arrays, by name."""
        return {name: getattr(self, name) for name in self._fields[:-1]}


def _given(found: PriorEstimate, _: int) -> PriorEstimate:
    return found


def _refuse(reason: str, _: int) -> PriorEstimate:
    raise InputError(f"This column could not be fitted. {reason}")


def _in_parts(lookups: list[Lookup], starts: Array, position: int) -> PriorEstimate:
    part = int(np.searchsorted(starts, position, side="right")) - 1
    return lookups[part](position - int(starts[part]))


def _at_positions(lookup: Lookup, positions: Array, position: int) -> PriorEstimate:
    return lookup(int(positions[position]))
