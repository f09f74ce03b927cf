"""The distribution of the sum of many rows' counts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import slices, threaded_sum
from countbayes.predictive.components import BLOCK_VALUES, Components, Points

SIMULATED_TOTALS = 40_000
"""Enough to place a 2.5% tail to within a thirtieth of itself."""
SIMULATED_ROWS = 200
"""The most variable ones. The sum of the others is smooth enough to be known by its moments."""


class Addends(NamedTuple):
    """What a total needs to know of the rows of a distribution."""

    repeats: Array
    """How often each row counts."""
    width: int
    shared: bool
    """Whether each of the `width` components is one parameter draw for all the rows."""
    components: Callable[[Array], Components]
    std: Callable[[], Array]
    simulate: Callable[[Array, Array, np.random.Generator], Array]

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.repeats)


def total_components(parts: Shards[Addends]) -> Components:
    """One row: a Poisson for each draw if the rows are Poisson, and otherwise simulated points."""
    sizes, poisson = np.transpose(parts.map(_size_and_kind))
    if not sizes.sum():
        raise InputError("There are no rows to add up.")
    if poisson.all():
        (means,) = parts.sum(lambda part: [_moments(part, part.repeats)[:1]])
        return Components(means)
    ranked = parts.derive(_ranked)
    widest = ranked.map(lambda part: part[2])
    owners = np.repeat(np.arange(len(widest)), [len(spreads) for spreads in widest])
    chosen = np.argsort(-np.concatenate(widest), kind="stable")[:SIMULATED_ROWS]
    quotas = np.bincount(owners[chosen], minlength=len(widest)).tolist()
    simulated, (mean, variance) = ranked.paired(list(enumerate(quotas))).sum(_simulated_and_rest)
    draws = np.arange(SIMULATED_TOTALS) % len(mean)
    sums = simulated + _matched(mean[draws], variance[draws], np.random.default_rng(0))
    values, frequency = np.unique(sums, return_counts=True)
    return Points(values[None], weights=frequency[None] / len(sums))


def _size_and_kind(part: Addends) -> tuple[int, bool]:
    if not part.rows:
        return 0, True
    probe = part.components(np.arange(1))
    plain = part.shared and np.ndim(probe.theta) == 0 == np.ndim(probe.zero)
    return part.rows, plain and probe.is_poisson and probe.is_plain


def _refuse_missing(values: Array, positions: Array) -> None:
    if not (known := np.isfinite(values)).all():
        row = positions[np.argmin(known)]
        raise InputError(
            f"The row at position {row} has a missing value or an infinite mean. Remove it."
        )


def _moments(part: Addends, repeats: Array) -> Array:
    """The mean and variance of the sum of the rows, each `repeats` times, for each draw."""
    positions = np.flatnonzero(repeats)

    def block(rows: slice) -> list[Array]:
        c = part.components(positions[rows])
        times = repeats[positions[rows]]
        sums = c.summed_moments(times) if part.shared else np.dot(c.mixture_moments(), times)
        if not np.isfinite(sums).all():
            _refuse_missing(c.mixture_moments()[1], positions[rows])
        return [np.reshape(sums, (2, -1))]

    blocks = slices(len(positions), BLOCK_VALUES // part.width)
    sums = threaded_sum(block, blocks)[0] if len(positions) else 0
    return np.asarray(np.zeros((2, part.width)) + sums)


def _ranked(part: Addends) -> tuple[Addends, Array, Array]:
    """The most variable rows, a repeated one as often as it occurs, and their SDs."""
    repeats = part.repeats
    spread = np.where(repeats == 0, 0, part.std())
    _refuse_missing(spread + repeats, np.arange(part.rows))
    order = np.argsort(-spread * (repeats >= 1), kind="stable")[:SIMULATED_ROWS]
    order = np.repeat(order, np.minimum(repeats[order], SIMULATED_ROWS).astype(int))
    return part, order[:SIMULATED_ROWS], spread[order[:SIMULATED_ROWS]]


def _simulated_and_rest(job: Any) -> list[Array]:
    (part, order, _), (number, quota) = job
    draws = np.arange(SIMULATED_TOTALS) % part.width
    rng = np.random.default_rng(number + 1)
    simulated = part.simulate(order[:quota], draws, rng).sum(0) if quota else 0 * draws
    left = part.repeats - np.bincount(order[:quota], minlength=part.rows)
    return [simulated, _moments(part, left)]


def _matched(mean: Array, variance: Array, rng: np.random.Generator) -> Array:
    """Counts with the given moments: negative binomial, or rounded normal if underdispersed."""
    theta = np.where(variance > mean, mean**2 / (variance - mean), np.inf)
    narrow = np.round(mean + np.sqrt(variance) * rng.standard_normal(len(mean))).clip(0)
    return np.where(variance >= mean * (1 - 1e-9), Components(mean, theta).sample(rng), narrow)
