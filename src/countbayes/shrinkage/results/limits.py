"""The counts between which most units of a given size should fall: a funnel's limits."""

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.special import count_tail
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import row_shapes
from countbayes.shrinkage.results.fit import ShrinkageFit

_POISSON_SHAPE = 1e9
"""A finite shape keeps the tail continuous in the count, and this one adds no visible spread."""
_NEGLIGIBLE = 1e-6
"""Components of less weight cannot move a limit that leaves out one unit in a thousand."""
_HALVINGS = 24
"""These find a count to about a millionth of itself."""
_FARTHEST = 1e3
"""By Markov's inequality, under one unit in this many passes so many times its mean."""


def chance_limits(fit: ShrinkageFit, exposure: Array, levels: Array) -> Array:
    """Quantiles of shape (level, exposure), if every unit had the reference rate."""
    return _quantiles(Gammas.atom(fit.reference), exposure, None, levels, bool(fit.truncated))


def spread_limits(fit: ShrinkageFit, exposure: Array, levels: Array) -> Array:
    """The same, if the units' rates vary as the fitted prior says."""
    prior = fit.prior._as_gammas()
    scaled = exposure * fit.prior.trend.scale(exposure)
    factors = _typical_factors(fit, exposure)
    common = prior.take(prior.weights > _NEGLIGIBLE)
    return _quantiles(common, scaled, factors, levels, bool(fit.truncated))


def _typical_factors(fit: ShrinkageFit, exposure: Array) -> Array | None:
    """Where units have their own spread, that of each exposure, from a line through the logs."""
    if fit._shape_factors is None:
        return None
    seen = fit.exposure > 0
    design = np.vander(np.log(fit.exposure[seen]), 2)
    line = np.linalg.lstsq(design, np.log(fit._shape_factors[seen]))[0]
    return np.asarray(np.exp(np.polyval(line, np.log(exposure))))


def _quantiles(
    prior: Gammas, exposure: Array, shape_factors: Array | None, levels: Array, truncated: bool
) -> Array:
    """Counts are interpolated, so that the funnel is smooth (as in Spiegelhalter 2005)."""
    means = exposure[:, None] * prior.means
    shapes = np.minimum(row_shapes(prior, shape_factors).T, _POISSON_SHAPE)

    def above(counts: Array) -> Array:
        return np.asarray(count_tail(counts[..., None], means, shapes, upper=True) @ prior.weights)

    wanted = (1 - levels[:, None]) * (above(0 * exposure) if truncated else np.ones(len(exposure)))
    low = np.zeros(wanted.shape)
    high = low + np.log1p(_FARTHEST * (1 + means.max(1)))
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_short = above(np.expm1(middle)) > wanted
        low = np.where(is_short, middle, low)
        high = np.where(is_short, high, middle)
    return np.asarray(np.maximum(np.expm1(low), 1 if truncated else 0))
