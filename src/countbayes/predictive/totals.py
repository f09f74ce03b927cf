"""The distribution of the sum of many rows' counts."""

from typing import TYPE_CHECKING, Any

import numpy as np

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import slices, threaded_sum
from countbayes.predictive.components import Components, Points

if TYPE_CHECKING:
    from countbayes.predictive.distribution import CountDistribution

_SIMULATED_TOTALS = 40_000
_SIMULATED_ROWS = 200


def components(parts: "Shards[CountDistribution]") -> Components:
    """One row: a Poisson for each draw if the rows are Poisson, and otherwise simulated points."""
    sizes, poisson = np.transpose(parts.map(_size_and_kind))
    if not sizes.sum():
        raise InputError("There are no rows to add up.")
    if poisson.all():
        (means,) = parts.sum(lambda part: [_moments(part, _repeats(part))[:1]])
        return Components(means)
    ranked = parts.derive(_ranked)
    widest = ranked.map(lambda part: part[2])
    owners = np.repeat(np.arange(len(widest)), [len(spreads) for spreads in widest])
    chosen = np.argsort(-np.concatenate(widest), kind="stable")[:_SIMULATED_ROWS]
    shares = np.bincount(owners[chosen], minlength=len(widest)).tolist()
    simulated, (mean, variance) = ranked.paired(list(enumerate(shares))).sum(_simulated_and_rest)
    draws = np.arange(_SIMULATED_TOTALS) % len(mean)
    sums = simulated + _matched(mean[draws], variance[draws], np.random.default_rng(0))
    values, frequency = np.unique(sums, return_counts=True)
    return Points(values[None], weights=frequency[None] / len(sums))


def _size_and_kind(part: "CountDistribution") -> tuple[int, bool]:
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


def _repeats(part: "CountDistribution") -> Array:
    return np.ones(part.rows) if part._repeats is None else part._repeats


def _moments(part: "CountDistribution", repeats: Array) -> Array:
    """The mean and variance of the sum of the rows, each `repeats` times, for each draw."""
    positions = np.flatnonzero(repeats)

    def block(rows: slice) -> list[Array]:
        c, times = part._jointly(positions[rows]), repeats[positions[rows]]
        sums = c.summed_moments(times) if part.shared else np.dot(c.mixture_moments(), times)
        if not np.isfinite(sums).all():
            _refuse_missing(c.mixture_moments()[1], positions[rows])
        return [np.reshape(sums, (2, -1))]

    blocks = slices(len(positions), 262_144 // part.width)
    sums = threaded_sum(block, blocks)[0] if len(positions) else 0
    return np.asarray(np.zeros((2, part.width)) + sums)


def _ranked(part: "CountDistribution") -> tuple["CountDistribution", Array, Array]:
    """The most variable rows, a repeated one as often as it occurs, and their SDs."""
    repeats = _repeats(part)
    spread = np.where(repeats == 0, 0, part.std())
    _refuse_missing(spread + repeats, np.arange(part.rows))
    order = np.argsort(-spread * (repeats >= 1), kind="stable")[:_SIMULATED_ROWS]
    order = np.repeat(order, np.minimum(repeats[order], _SIMULATED_ROWS).astype(int))
    return part, order[:_SIMULATED_ROWS], spread[order[:_SIMULATED_ROWS]]


def _simulated_and_rest(job: Any) -> list[Array]:
    (part, order, _), (number, share) = job
    draws, rng = np.arange(_SIMULATED_TOTALS) % part.width, np.random.default_rng(number + 1)
    simulated = part._simulate(order[:share], draws, rng).sum(0) if share else 0 * draws
    left = _repeats(part) - np.bincount(order[:share], minlength=part.rows)
    return [simulated, _moments(part, left)]


def _matched(mean: Array, variance: Array, rng: np.random.Generator) -> Array:
    """Counts with the given moments: negative binomial, or rounded normal if underdispersed."""
    theta = np.where(variance > mean, mean**2 / (variance - mean), np.inf)
    narrow = np.round(mean + np.sqrt(variance) * rng.standard_normal(len(mean))).clip(0)
    return np.where(variance >= mean * (1 - 1e-9), Components(mean, theta).sample(rng), narrow)
