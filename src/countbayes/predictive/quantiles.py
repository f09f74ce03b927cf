"""Quantiles of mixtures of count distributions."""

import numpy as np
from scipy import special

from countbayes.numerics import Array
from countbayes.predictive.components import Components, Points
from countbayes.predictive.condensed import Condensed

_RECURRENCE_STEPS = 500
"""So many steps of the pmf's recurrence cost as much as a search by incomplete beta functions."""
_SPARE_STEPS = 20
"""Even one open row is worth this many more steps, since a search has its overhead."""
_CONDENSE_FROM = 25
"""Below this count, the recurrence over all the draws is quicker than condensing them."""
_LOWEST_START = -600
"""The recurrence starts from P(0), whose log must be above this so as not to underflow."""
_SKETCH_WIDTH = 32
"""So many of the draws give a search its first guess."""
_SECANT_STEPS = 8
"""After these, every other step of a search bisects, so that it is sure to end."""
_MOST_STEPS = 4_000
"""More than bisection needs to cross all the floats."""


def quantiles(c: Components, levels: Array) -> Array:
    """Shaped (row, level): the smallest counts whose cdf reaches each level."""
    # A cdf that equals the level up to rounding reaches it.
    targets = levels * (1 - 1e-12)
    if isinstance(c, Points):
        places = np.searchsorted(np.asarray(c.weights).cumsum(), targets)
        return np.asarray(c.mean[:, np.minimum(places, c.mean.shape[1] - 1)])
    mean, variance = c.mixture_moments()
    found = np.full((len(mean), len(levels)), np.nan)
    found[:, levels == 1] = np.where(mean > 0, np.inf, mean)[:, None]
    inner = levels < 1
    if not inner.any():
        return found
    high_counts = mean + 2 * np.sqrt(variance)
    counts = found[:, inner]
    is_high = (high_counts > _CONDENSE_FROM) & (high_counts < np.inf)
    if is_high.any() and (is_high := is_high & Condensed.suited_rows(c)).any():
        counts[is_high] = _by_condensing(c.take(is_high), targets[inner], high_counts[is_high])
    is_open = np.isnan(counts).any(1) & ~np.isnan(mean)
    if is_open.any():
        known = counts[is_open]
        counts[is_open] = _completed(c.take(is_open), targets[inner], high_counts[is_open], known)
    found[:, inner] = counts
    return found


def _by_condensing(draws: Components, levels: Array, high_counts: Array) -> Array:
    """NaN where the error of condensing leaves the count in doubt."""
    condensed = Condensed.of(draws)
    unknown = np.full((len(high_counts), len(levels)), np.nan)
    found = _completed(condensed.components, levels, high_counts, unknown)
    for counts, level in zip(found.T, levels, strict=True):
        counts[~condensed.confirms(counts, level)] = np.nan
    return found


def _completed(c: Components, levels: Array, high_counts: Array, found: Array) -> Array:
    """`found` with its gaps filled: by recurrence if a row's `high_counts` is low, or by search."""
    is_near = high_counts < _RECURRENCE_STEPS
    if is_near.any() and (is_near := is_near & (c.base_zero().min(1) > _LOWEST_START)).any():
        found[is_near] = _scan(c.take(is_near), levels)
    for counts, level in zip(found.T, levels, strict=True):
        if (rows := np.isnan(counts)).any():
            counts[rows] = _search(c.take(rows), level)
    return found


def _scan(c: Components, levels: Array) -> Array:
    """By the pmf's recurrence; NaN for the few that lie too far beyond the other rows."""
    cumulative = np.zeros((len(c.mean), 1))
    found = np.zeros((len(c.mean), len(levels)))
    for count, pmf in enumerate(c.pmfs()):
        cumulative[:, 0] += pmf
        short = cumulative < levels
        found += short
        if count >= 2 * _RECURRENCE_STEPS * short.any(1).mean() + _SPARE_STEPS * short.any():
            break
    return np.where(short, np.nan, found)


def _search(c: Components, level: float) -> Array:
    """The secant method on the probit of the cdf against log count, inside a shrinking bracket."""
    mean, variance = c.mixture_moments()
    # Cantelli's inequality brackets the quantile.
    sd = np.sqrt(variance)
    low = np.fmax(np.floor(mean - sd * np.sqrt((1 - level) / level)) - 1, -1)
    high = np.fmin(np.ceil(mean + sd * np.sqrt(level / (1 - level))), 1e300)
    # The first guess, and slope, are those of a gamma with the same moments.
    shape = mean**2 / variance
    goal = special.ndtri(level)
    guess = np.round(special.gammaincinv(shape, level) / shape * mean)
    if c.weights is None and c.mean.shape[1] > 8 * _SKETCH_WIDTH and np.ndim(c.theta):
        # With a long tail, moments say little, and a few of the draws say much.
        guess = _search(
            c.pick(np.arange(_SKETCH_WIDTH)[None] * (c.mean.shape[1] // _SKETCH_WIDTH)), level
        )
    slope = np.sqrt(shape)
    place, miss = np.full((2, len(mean)), np.nan)
    for step in range(_MOST_STEPS):
        rows = np.flatnonzero(high - low > np.maximum(1, 1e-15 * high))
        if not len(rows):
            break
        below = low[rows]
        above = high[rows]
        geometric = np.sqrt(above) * np.sqrt(below + 2)  # their product can overflow
        middle = np.where(above > 8 * (below + 2), geometric, (below + above) / 2)
        trusted = np.isfinite(guess[rows]) & (step < _SECANT_STEPS or step % 2 == 0)
        tried = np.clip(np.where(trusted, guess[rows], np.floor(middle)), below + 1, above - 1)
        some = c.take(rows)
        cdf = some.average(some.tail(tried[:, None], upper=False))
        reached = cdf >= level
        low[rows] = np.where(reached, below, tried)
        high[rows] = np.where(reached, tried, above)
        here = np.log1p(tried)
        off = special.ndtri(cdf) - goal
        secant = (off - miss[rows]) / (here - place[rows])
        slope[rows] = np.where((secant > 0) & (secant < np.inf), secant, slope[rows])
        place[rows] = here
        miss[rows] = off
        guess[rows] = np.ceil(np.expm1(here - off / slope[rows]))
    return np.asarray(high)
