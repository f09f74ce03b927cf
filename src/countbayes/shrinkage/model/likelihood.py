"""Marginal likelihoods of rows under gamma components: negative binomial probabilities."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import gammaln, logsumexp, xlogy

from countbayes.numerics import Array, special
from countbayes.numerics.threads import map_rows
from countbayes.shrinkage.data.rows import COMPONENTS, RateRows, Truncation, distinct
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.trend import FLAT, ExposureTrend

LARGE_COUNT = 1e5
"""Past this, terms of size count · log(count) cancel too much for the quick formulas."""
_LONGER_BLOCKS = 2
"""Posteriors take many calls, which must be long or threads queue for the interpreter's lock."""
LOG_RANGE = 300
"""Log ratios are held to this size. Subnormal numbers would slow every product a hundredfold."""


def log_likelihoods(counts: Array, exposure: Array, means: Array, shapes: Array) -> Array:
    """Shape (..., component, row), from rows (..., row) and components (..., component)."""
    if counts.ndim == means.ndim == 1 and np.isinf(shapes).all():
        return _poisson_table(counts, exposure, means)
    counts = counts[..., None, :]
    exposure = exposure[..., None, :]
    means = means[..., None]
    shapes = np.minimum(shapes, special.POISSON_THETA)[..., None]
    if not counts.size or counts.max() > LARGE_COUNT:
        return special.negative_binomial_log_pmf(counts, means * exposure, shapes)
    scales = means / shapes
    table = np.log1p(scales * exposure)
    if (shapes == 1).all():
        table *= -1 - counts
        table += _times_log(counts, scales)
    else:
        table *= -shapes - counts
        levels, places = distinct(counts.ravel())
        by_level = special.log_coefficient(levels, shapes, LARGE_COUNT / 10)
        table += (by_level + _times_log(levels, scales)).take(places, -1)
    table += xlogy(counts, exposure)
    return np.asarray(table)


def _times_log(counts: Array, values: Array) -> Array:
    return np.asarray(counts * np.log(values) if values.all() else xlogy(counts, values))


def _poisson_table(counts: Array, exposure: Array, rates: Array) -> Array:
    """For point masses, whose table of small counts is one matrix product."""
    by_rate = np.column_stack([np.log(np.where(rates > 0, rates, 1)), -rates, np.ones(len(rates))])
    table = by_rate @ np.array([counts, exposure, xlogy(counts, exposure) - gammaln(counts + 1)])
    table[rates == 0] = np.where(counts > 0, -np.inf, 0)
    if len(large := np.flatnonzero(counts > LARGE_COUNT)):
        table[:, large] = special.poisson_log_pmf(counts[large], rates[:, None] * exposure[large])
    return np.asarray(table)


def exponentiate(table: Array) -> Array:
    """Turn log-likelihoods, in place, into likelihoods whose largest in each row is 1.

    Returns the log of the factor that was taken out.
    """
    peak = table.max(-2, keepdims=True)
    table -= peak
    np.exp(np.maximum(table, -LOG_RANGE, out=table), out=table)
    return np.asarray(peak[..., 0, :])


def scaled_likelihoods(rows: RateRows, means: Array, shapes: Array) -> tuple[Array, Array]:
    """The likelihood table and the log of each row's scale."""
    table = log_likelihoods(rows.counts, rows.exposure, means, shapes)
    return table, exponentiate(table)


def row_shapes(prior: Gammas, shape_factors: Array | None) -> Array:
    """The prior's shapes as (component, row), where rows may each have a factor on them."""
    return np.asarray(prior.shapes[:, None] * (1 if shape_factors is None else shape_factors))


def factors_of(shape_factors: Array | None, chosen: Array | slice) -> Array | None:
    """Those of the `chosen` rows, if there are any."""
    return None if shape_factors is None else shape_factors[chosen]


def _joint(
    prior: Gammas, counts: Array, exposure: Array, shape_factors: Array | None
) -> tuple[Array, Array]:
    if shape_factors is None:
        table = log_likelihoods(counts, exposure, prior.means, prior.shapes)
    else:
        shapes = row_shapes(prior, shape_factors)
        table = special.negative_binomial_log_pmf(counts, prior.means[:, None] * exposure, shapes)
    table += np.log(prior.weights)[:, None]
    return table, exponentiate(table)


def log_marginal(
    prior: Gammas, counts: Array, exposure: Array, shape_factors: Array | None = None
) -> Array:
    """Each row's log probability under the whole mixture."""

    def block(part: slice) -> Array:
        table, peak = _joint(prior, counts[part], exposure[part], factors_of(shape_factors, part))
        return np.where(peak == -np.inf, peak, peak + np.log(table.sum(0)))

    return np.asarray(map_rows(block, len(counts), len(prior.weights)))


def positive_table(exposure: Array, means: Array, shapes: Array) -> Array:
    """P(count > 0) with shape (component, row), accurate however small."""
    shapes = np.minimum(shapes, special.POISSON_THETA)[:, None]
    return np.asarray(-np.expm1(-shapes * np.log1p(means[:, None] / shapes * exposure)))


def positive_probability(prior: Gammas, exposure: Array) -> Array:
    """Each row's P(count > 0) under the whole mixture."""

    def block(part: slice) -> Array:
        return np.asarray(prior.weights @ positive_table(exposure[part], prior.means, prior.shapes))

    return np.asarray(map_rows(block, len(exposure), len(prior.weights)))


def total_log_likelihood(
    prior: Gammas, rows: RateRows, truncated: Truncation, shape_factors: Array | None = None
) -> float:
    """The weighted sum of the rows' log probabilities under the prior."""
    if truncated == COMPONENTS:
        return float(rows.weights @ _truncated_components(prior, rows))
    values = log_marginal(prior, rows.counts, rows.exposure, shape_factors)
    if truncated:
        values -= np.log(positive_probability(prior, rows.exposure))
    return float(rows.weights @ values)


def _truncated_components(prior: Gammas, rows: RateRows) -> Array:
    """Each row's log probability, when each component is conditioned on a count above 0."""

    def block(part: slice) -> Array:
        table = log_likelihoods(rows.counts[part], rows.exposure[part], prior.means, prior.shapes)
        table -= np.log(positive_table(rows.exposure[part], prior.means, prior.shapes))
        return np.asarray(logsumexp(table + np.log(prior.weights)[:, None], axis=0))

    return np.asarray(map_rows(block, rows.size, len(prior.weights)))


def update(
    prior: Gammas,
    counts: Array,
    exposure: Array,
    trend: ExposureTrend = FLAT,
    shape_factors: Array | None = None,
) -> Gammas:
    """Bayes' rule: each row's posterior, with fields of shape (component, row)."""
    if trend.power:
        scale = trend.scale(exposure)
        return update(prior, counts, exposure * scale, FLAT, shape_factors).scaled(scale)
    weights, _ = _joint(prior, counts, exposure, shape_factors)
    weights /= weights.sum(0)
    means = prior.means[:, None]
    shapes = row_shapes(prior, shape_factors)
    scales = means / shapes
    updated = scales * counts
    updated += means
    divisor = scales * exposure
    divisor += 1
    updated /= divisor
    return Gammas(weights, updated, shapes + counts)


def map_posteriors(
    function: Callable[[Gammas], Any],
    prior: Gammas,
    counts: Array,
    exposure: Array,
    trend: ExposureTrend = FLAT,
    shape_factors: Array | None = None,
) -> Array:
    """Stack `function` over the rows' posteriors, a block at a time."""

    def block(part: slice) -> Any:
        factors = factors_of(shape_factors, part)
        return function(update(prior, counts[part], exposure[part], trend, factors))

    return np.asarray(map_rows(block, len(counts), len(prior.weights) // _LONGER_BLOCKS))
