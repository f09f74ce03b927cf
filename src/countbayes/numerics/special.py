"""Poisson and negative binomial probabilities, accurate for any count, mean and theta.

The log pmfs use the saddle-point form of Loader (2000), in which no large terms cancel.
"""

from typing import Any

import numpy as np
from scipy import special

from countbayes.numerics import Array

LOG_TWO_PI = float(np.log(2 * np.pi))
# Past this the negative binomial equals the Poisson to rounding, and inf - inf is avoided.
POISSON_THETA = 1e100
_ASYMPTOTIC = 15.0
# Below this, plain differences of gamma functions lose under 1e-12, and take half the time.
_MODERATE = 300.0
_SMALL_COUNT = 40.0


def stirling_remainder(x: Any) -> Array:
    """Log Γ(x) less Stirling's formula (x − ½) log x − x + ½ log 2π."""
    x = np.asarray(x, dtype=float)
    u = 1 / (x * x)
    result = np.asarray((1 / 12 - (1 / 360 - (1 / 1260 - (1 / 1680 - u / 1188) * u) * u) * u) / x)
    small = x < _ASYMPTOTIC
    if len(near := x[small]):
        result[small] = special.gammaln(near) - (near - 0.5) * np.log(near) + near - LOG_TWO_PI / 2
    return result


def _log_ratio(ratio: Array, excess: Array) -> Array:
    """log(ratio), given also ratio − 1 computed without cancellation."""
    return np.where(excess > -0.5, np.log1p(excess), np.log(ratio))


def poisson_log_pmf(counts: Any, mean: Any) -> Array:
    """The log probability of `counts`, which need not be whole."""
    counts = np.asarray(counts, dtype=float)
    if counts.max(initial=0) < _SMALL_COUNT:  # nothing large cancels
        # The bounds keep 0 · log 0 and ∞ − ∞ from giving NaN.
        logs = np.log(np.clip(mean, np.where(counts > 0, 0, 1), 1e300))
        return np.asarray(counts * logs - mean - special.gammaln(counts + 1))
    surplus = mean - counts
    peak = -0.5 * (LOG_TWO_PI + np.log(counts)) - stirling_remainder(counts)
    value = counts * _log_ratio(mean / counts, surplus / counts) - surplus + peak
    return np.where(mean == np.inf, -np.inf, np.where(counts > 0, value, -mean))


def _peak(counts: Any, theta: Any) -> Array:
    """The negative binomial log pmf when the mean equals the (positive) count."""
    remainder = stirling_remainder(counts + theta) - stirling_remainder(theta)
    width = LOG_TWO_PI + np.log(counts) + np.log1p(counts / theta)
    return np.asarray(remainder - stirling_remainder(counts) - 0.5 * width)


def negative_binomial_log_pmf(counts: Any, mean: Any, theta: Any) -> Array:
    """Variance mean + mean²/theta; theta may be infinite."""
    counts = np.asarray(counts, dtype=float)
    theta = np.minimum(theta, POISSON_THETA)
    ratio = (counts + theta) / (mean + theta)
    excess = (counts - mean) / (mean + theta)
    value = counts * _log_ratio(ratio * (mean / counts), -excess * (theta / counts))
    value = value + theta * _log_ratio(ratio, excess) + _peak(counts, theta)
    value = np.where(counts > 0, value, -theta * np.log1p(mean / theta))
    return np.where(mean == np.inf, -np.inf, value)


def log_coefficient(counts: Any, theta: Any, moderate: float = _MODERATE) -> Array:
    """log[Γ(counts + theta) / (Γ(theta) counts!)]."""
    if _all_below(moderate, counts, theta):
        rising = special.gammaln(counts + theta) - special.gammaln(theta)
        return np.asarray(rising - special.gammaln(counts + 1))
    entropy = counts * np.log1p(theta / counts) + theta * np.log1p(counts / theta)
    return np.where(counts > 0, entropy + _peak(counts, theta), 0.0)


def _all_below(limit: float, counts: Any, theta: Any) -> bool:
    return bool(np.max(counts, initial=0) < limit and np.all((theta < limit) & (theta > 1e-100)))


def _digamma_remainder(x: Array) -> Array:
    """ψ(x) − log x."""
    u = 1 / (x * x)
    series = -0.5 / x - (1 / 12 - (1 / 120 - (1 / 252 - (1 / 240 - u / 132) * u) * u) * u) * u
    return np.asarray(np.where(x < _ASYMPTOTIC, special.digamma(x) - np.log(x), series))


def _trigamma_remainder(x: Array) -> Array:
    """ψ'(x) − 1/x. The recurrence and series are many times faster than SciPy's polygamma."""
    far = x + 8
    u = 1 / (far * far)
    series = 0.5 * u + (1 / 6 - (1 / 30 - (1 / 42 - (1 / 30 - u * 5 / 66) * u) * u) * u) * u / far
    steps = np.add.outer(np.arange(9), x)
    return np.asarray(series + (1 / (steps[:-1] * steps[:-1] * steps[1:])).sum(0))


def log_coefficient_slope(counts: Any, theta: Any) -> Array:
    """The derivative of `log_coefficient` in log theta."""
    if _all_below(_MODERATE, counts, theta):
        return np.asarray(theta * (special.digamma(counts + theta) - special.digamma(theta)))
    remainder = _digamma_remainder(counts + theta) - _digamma_remainder(theta)
    return np.asarray(theta * (np.log1p(counts / theta) + remainder))


def log_coefficient_curvature(counts: Any, theta: Any) -> Array:
    """The second derivative of `log_coefficient` in log theta, less the first."""
    remainder = _trigamma_remainder(counts + theta) - _trigamma_remainder(theta)
    return np.asarray(theta * (theta * remainder - counts / (counts + theta)))


def count_tail(counts: Any, mean: Any, theta: Any, *, upper: bool) -> Array:
    """P(Y > counts) if `upper`, else P(Y ≤ counts), for whole counts ≥ 0."""
    if np.all(theta == np.inf):
        return np.asarray((special.pdtrc if upper else special.pdtr)(counts, mean))
    counts, mean, theta = np.broadcast_arrays(counts, mean, np.minimum(theta, 1e30))
    # The incomplete beta function is accurate only in the smaller of its argument and 1 − it.
    swap = mean > theta
    a = np.where(swap, theta, counts + 1)
    b = np.where(swap, counts + 1, theta)
    x = np.minimum(mean, theta) / (mean + theta)
    result = np.asarray(special.betainc(a, b, x))
    complement = swap == upper
    result[complement] = 1 - result[complement]
    tiny = complement & (result < 1e-5)  # betaincc is exact there, but far slower
    result[tiny] = special.betaincc(a[tiny], b[tiny], x[tiny])
    # Past 1e154 that function gives NaN. Long before, only the gamma's spread is left.
    if (vast := counts > 1e100).any():
        limit = special.gammaincc if upper else special.gammainc
        result[vast] = limit(theta[vast], counts[vast] / mean[vast] * theta[vast])
    return result
