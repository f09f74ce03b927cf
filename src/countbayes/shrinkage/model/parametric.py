"""The likelihood of a few gammas and a point mass, and Newton's method on it.

A point holds (log mean, log shape) for each gamma; then each part's log odds against the last
part; then, if it is learned, the power of exposure. Many starts or columns climb in lockstep.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from countbayes.inference.newton import Derivatives, Maximum, maximise_each
from countbayes.numerics import Array, derivatives, special
from countbayes.numerics.derivatives import Jet
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import slices, threaded_sum
from countbayes.shrinkage.data.rows import COMPONENTS, RateRows, Truncation, distinct
from countbayes.shrinkage.data.sample import FEW_ROWS, Sample
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import LOG_RANGE
from countbayes.shrinkage.model.trend import FLAT, ExposureTrend

Penalty = Callable[[Array], Derivatives]
_Block = tuple[RateRows, Array, Array]
"""Some rows, their distinct counts, and each row's place among those."""
_LARGE_COUNT = 1e3
"""Past this, the kernel and the coefficient cancel too much to be added."""
_LONGEST_STEP = 2.0
"""Shapes and weights have plateaus, on which a longer Newton step would be stranded."""
_TOLERANCE = 1e-11
"""A climb ends when it can gain less log-likelihood than this."""
_BLOCK_VALUES = 32_768
"""Work arrays of this size stay in cache."""
_SMALLEST_BLOCK = 4_096
"""With fewer rows a block's overhead outweighs the cache."""
_LOG_MEAN, _LOG_SHAPE, _LOG_WEIGHT, _POWER = range(4)
"""A part's own coordinates."""


@dataclass(frozen=True)
class MixtureModel:
    """A mixture of `size` gammas and, if `atom` is given, a point mass at that rate.

    The gammas' scale follows `trend`; the point mass stays where it is. If `learns_power`, the
    trend's power is the last coordinate of a point.
    """

    size: int = 1
    truncated: Truncation = False
    atom: float | None = None
    trend: ExposureTrend = FLAT
    learns_power: bool = False

    @property
    def parts(self) -> int:
        """The number of gammas and point masses."""
        return self.size + (self.atom is not None)

    @property
    def odds(self) -> slice:
        """Where a point holds its log odds."""
        return slice(2 * self.size, 2 * self.size + self.parts - 1)

    def log_means(self, points: Array) -> Array:
        """A view of the gammas' log means."""
        return points[..., 0 : 2 * self.size : 2]

    def log_shapes(self, points: Array) -> Array:
        """A view of the gammas' log shapes."""
        return points[..., 1 : 2 * self.size : 2]

    def log_weights(self, points: Array) -> Array:
        """Of every part, up to a constant."""
        return np.concatenate([points[..., self.odds], np.zeros((*points.shape[:-1], 1))], axis=-1)

    def gammas(self, point: Array) -> Gammas:
        """The mixture at one point."""
        means = np.exp(self.log_means(point))
        shapes = np.exp(self.log_shapes(point))
        if self.atom is not None:
            means = np.append(means, self.atom)
            shapes = np.append(shapes, np.inf)
        return Gammas(softmax(self.log_weights(point)), means, shapes)

    def point(self, gammas: Gammas) -> Array:
        """The inverse of `gammas`."""
        pairs = np.log([gammas.means[: self.size], gammas.shapes[: self.size]]).T
        power = [self.trend.power] if self.learns_power else []
        log_odds = np.log(gammas.weights[:-1] / gammas.weights[-1])
        return np.concatenate([pairs.ravel(), log_odds, power])

    def climb(
        self,
        rows: RateRows | Shards[RateRows],
        starts: Array,
        penalty: Penalty | None = None,
        tolerance: float = _TOLERANCE,
    ) -> Maximum:
        """A column of `rows` with two axes has one line for each start; others are shared."""
        shards = rows if isinstance(rows, Shards) else Shards(rows)
        block_size = max(_BLOCK_VALUES // len(starts) // self.parts, _SMALLEST_BLOCK)
        blocks = shards.derive(_blocks, block_size)

        def objective(points: Array, which: Array) -> Derivatives:
            sums = blocks.sum(self._block_sums, points, which)
            if penalty is not None:
                sums = [a + b for a, b in zip(sums, penalty(points), strict=True)]
            return sums[0], sums[1], sums[2]

        return maximise_each(objective, starts, max_step=_LONGEST_STEP, tolerance=tolerance)

    def best(self, sample: Sample, starts: Array) -> tuple[Gammas, bool]:
        """The highest maximum from the starts, found on compressed rows and polished on all."""
        found = self.climb(sample.sketch, starts)
        winner = int(np.argmax(np.nan_to_num(found.value, nan=-np.inf) + 1e-6 * found.converged))
        if sample.size > FEW_ROWS:
            found = self.climb(sample.shards, found.point[[winner]])
            winner = 0
        return self.gammas(found.point[winner]), bool(found.converged[winner])

    @cached_property
    def _to_parts(self) -> Array:
        """The Jacobian of the parts' own coordinates, stacked, in those of a point."""
        width = self.odds.stop + self.learns_power
        jacobian = np.zeros((self.parts, 3 + self.learns_power, width))
        identity = np.eye(width)
        jacobian[: self.size, _LOG_MEAN] = self.log_means(identity).T
        jacobian[: self.size, _LOG_SHAPE] = self.log_shapes(identity).T
        jacobian[:, _LOG_WEIGHT] = self.log_weights(identity).T
        if self.learns_power:
            jacobian[:, _POWER, -1] = 1
        return jacobian.reshape(-1, width)

    def _block_sums(self, blocks: list[_Block], points: Array, which: Array) -> list[Any]:
        def add(block: _Block) -> list[Array]:
            part, levels, places = block
            *columns, places = (x[which] if x.ndim == 2 else x for x in (*part, places))
            return self._sums(points, RateRows(*columns), levels, places)

        return threaded_sum(add, blocks) if blocks else [0, 0, 0]

    def _sums(self, points: Array, rows: RateRows, levels: Array, places: Array) -> list[Array]:
        """The rows' sum of log Σ weight · P(count) less log Σ weight · P(seen)."""
        # Arrays below have the axes (point, part, row).
        counts = rows.counts[..., None, :]
        exposure = rows.exposure[..., None, :]
        log_shape = self.log_shapes(points)[..., None]
        log_mean = self.log_means(points)[..., None] + np.log(exposure)
        log_size = None
        if self.learns_power:
            log_size = self.trend.log_size(rows.exposure)
            log_mean += points[:, -1, None, None] * log_size
        elif self.trend.power:
            log_mean += self.trend.power * self.trend.log_size(exposure)
        jet = _gamma_jet(counts, log_mean, log_shape, levels, places[..., None, :])
        if self.atom is not None:
            jet = _with_atom(jet, special.poisson_log_pmf(counts, self.atom * exposure))
        if self.truncated:
            at_zero = derivatives.negative_binomial_kernel(np.zeros(1), log_mean, log_shape, 2)
            if self.atom is not None:
                at_zero = _with_atom(at_zero, -self.atom * exposure)
            if self.truncated == COMPONENTS:
                jet = derivatives.truncate_at_zero(jet, at_zero)
        sums = self._mixed(jet, points, rows.weights, log_size)
        if self.truncated and self.truncated != COMPONENTS:
            seen = self._mixed(_complement(at_zero), points, rows.weights, log_size)
        elif self.parts > 1:
            seen = self._normaliser(points, rows.weights.sum(-1))
        else:
            return sums
        return [a - b for a, b in zip(sums, seen, strict=True)]

    def _normaliser(self, points: Array, total: Array) -> list[Array]:
        """`total` times the log of the weights' sum, with its gradient and curvature."""
        value, weights = _log_sum(self.log_weights(points))
        gradient = np.zeros(points.shape)
        gradient[:, self.odds] = weights[:, :-1]
        curvature = gradient[:, :, None] * (gradient[:, None] - np.eye(points.shape[1]))
        return [total * value, total[..., None] * gradient, total[..., None, None] * curvature]

    def _mixed(
        self, jet: Jet, points: Array, weights: Array, log_size: Array | None
    ) -> list[Array]:
        """Σ weights · log Σ_parts weight · exp(jet), with its gradient and curvature."""
        first = {_LOG_MEAN: jet.first[0], _LOG_SHAPE: jet.first[1]}
        (mean_mean,), (shape_mean, shape_shape) = jet.second
        second = {
            (_LOG_MEAN, _LOG_MEAN): mean_mean,
            (_LOG_SHAPE, _LOG_MEAN): shape_mean,
            (_LOG_SHAPE, _LOG_SHAPE): shape_shape,
        }
        if log_size is not None:
            first[_POWER] = log_size * jet.first[0]
            second[_POWER, _LOG_MEAN] = log_size * mean_mean
            second[_POWER, _LOG_SHAPE] = log_size * shape_mean
            second[_POWER, _POWER] = log_size**2 * mean_mean
        count, parts, _ = jet.value.shape
        own = 3 + self.learns_power
        if parts == 1:
            value = jet.value[:, 0]
            owned = weights[..., None, :]
        else:
            value, responsibilities = _log_sum(jet.value + self.log_weights(points)[..., None])
            owned = responsibilities * weights[..., None, :]
        gradient = np.zeros((count, parts, own))
        blocks = np.zeros((count, parts, own, own))
        for i, entry in first.items():
            gradient[..., i] = np.vecdot(entry, owned)
        for (i, j), entry in second.items():
            blocks[..., i, j] = blocks[..., j, i] = np.vecdot(entry, owned)
        hessian = blocks[:, 0]
        if parts > 1:
            gradient[..., _LOG_WEIGHT] = owned.sum(-1)
            hessian = _mixture_hessian(blocks, first, responsibilities, owned)
        jacobian = self._to_parts
        return [
            np.vecdot(value, weights),
            gradient.reshape(count, -1) @ jacobian,
            -jacobian.T @ hessian @ jacobian,
        ]


def _mixture_hessian(
    blocks: Array, first: dict[int, Array], responsibilities: Array, owned: Array
) -> Array:
    """Each part's own Hessian, in `blocks`, plus the covariance of the scores over the parts.

    `responsibilities` are each row's probabilities of the parts; `owned` is those times its weight.
    """
    count, parts, own, _ = blocks.shape
    rows = responsibilities.shape[-1]
    scores = np.ones((count, parts, own, rows))
    for i, entry in first.items():
        scores[:, :, i] = entry
    weighted = scores * owned[:, :, None]
    within = blocks + weighted @ scores.mT
    scores *= responsibilities[:, :, None]
    hessian = -weighted.reshape(count, -1, rows) @ scores.reshape(count, -1, rows).mT
    each = np.arange(parts)
    hessian.reshape(count, parts, own, parts, own)[:, each, :, each] += within.swapaxes(0, 1)
    return np.asarray(hessian)


def _blocks(rows: RateRows, size: int) -> list[_Block]:
    parts = (rows.take(part) for part in slices(rows.size, size))
    return [(part, *distinct(part.counts)) for part in parts if part.size]


def _gamma_jet(
    counts: Array, log_mean: Array, log_shape: Array, levels: Array, places: Array
) -> Jet:
    """The negative binomial log pmf, in (log mean, log shape)."""
    jet = derivatives.negative_binomial_kernel(counts, log_mean, log_shape, 2)
    # The costly gamma functions are taken once for each distinct count.
    tabulate = len(levels) <= places.shape[-1]
    at = levels if tabulate else counts
    value, (slope,), ((second,),) = derivatives.negative_binomial_coefficient(at, log_shape, 2)
    if tabulate:
        flat = places + len(levels) * np.arange(log_shape.size).reshape(log_shape.shape)
        value, slope, second = (term.take(flat) for term in (value, slope, second))
    jet.first[1] += slope
    jet.second[1][1] += second
    value = jet.value + value
    if levels[-1] > _LARGE_COUNT:
        large = np.flatnonzero(counts.reshape(-1, counts.shape[-1]).max(0) > _LARGE_COUNT)
        value[..., large] = special.negative_binomial_log_pmf(
            counts[..., large], np.exp(log_mean[..., large]), np.exp(log_shape)
        )
    return jet._replace(value=value)


def _with_atom(jet: Jet, value: Array) -> Jet:
    """One more part, whose log probability has no parameters."""

    def extended(entry: Array, last: Any = 0.0) -> Array:
        count, _, rows = entry.shape
        return np.concatenate([entry, np.broadcast_to(last, (count, 1, rows))], axis=1)

    second = [list(map(extended, line)) for line in jet.second]
    return Jet(extended(jet.value, value), list(map(extended, jet.first)), second)


def _complement(jet: Jet) -> Jet:
    """log(1 − p), from the jet of log p."""
    odds = np.where(jet.value < 0, 1 / np.expm1(-jet.value), 0)
    return derivatives.chain_rule(jet, np.log(-np.expm1(jet.value)), -odds, -odds * (1 + odds))


def _log_sum(logs: Array) -> tuple[Array, Array]:
    """The log of Σ exp over the second axis, and each term's fraction of that sum."""
    peak = logs.max(1, keepdims=True)
    responsibilities = np.exp(np.maximum(logs - peak, -LOG_RANGE))
    total = responsibilities.sum(1, keepdims=True)
    return (peak + np.log(total))[:, 0], responsibilities / total


def moment_start(rows: RateRows) -> Array:
    """(log mean, log shape) by the method of moments, for each problem."""
    rate = rows.pooled_rate()
    expected = rate[..., None] * rows.exposure
    excess = np.vecdot(rows.weights, (rows.counts - expected) ** 2 - rows.counts)
    square = np.vecdot(rows.weights, expected**2)
    # An excess within its own noise says only that the shape is large.
    shape = square / np.maximum(excess, np.sqrt(2 * np.abs(square)))
    return np.stack([np.log(rate), np.log(np.clip(np.nan_to_num(shape), 0.05, 1e4))], axis=-1)


def matched_point(gammas: Gammas) -> Array:
    """(log mean, log shape) of the gamma with the same moments, kept off the flat extremes."""
    mean = gammas.mean()
    return np.log([mean, np.clip(np.nan_to_num((mean / gammas.std()) ** 2), 1e-3, 1e3)])
