"""Tails of the gamma distribution, accurate for any shape."""

import numpy as np
from scipy import special

from countbayes.numerics import Array

HUGE_SHAPE = 1e5
"""Past this SciPy's series is cut short, which spoils tails beyond 4.5 standard deviations."""


def gamma_tail(shapes: Array, ratio: Array, *, upper: bool) -> Array:
    """P(X > ratio · mean) if `upper`, else P(X ≤ ratio · mean); the arrays have one shape."""
    incomplete = special.gammaincc if upper else special.gammainc
    huge = shapes > HUGE_SHAPE
    if not huge.any():
        return np.asarray(incomplete(shapes, shapes * ratio))
    tails = np.empty(shapes.shape)
    tails[~huge] = incomplete(shapes[~huge], (shapes * ratio)[~huge])
    # Temme's (1979) uniform expansion. Where the excess is clipped, the tail has underflowed.
    shapes = shapes[huge]
    excess = np.clip(ratio[huge] - 1, -0.5, 1)
    eta = np.sign(excess) * np.sqrt(2 * np.maximum(excess - np.log1p(excess), 0))
    series = np.polyval([1 / 2835, 1 / 864, -2 / 135, 1 / 12, -1 / 3], eta)
    series -= (1 / 540 + eta / 288) / shapes
    z = eta * np.sqrt(shapes)
    sign = 1 if upper else -1
    remainder = np.exp(-z * z / 2) / np.sqrt(2 * np.pi * shapes) * series
    tails[huge] = special.ndtr(-sign * z) + sign * remainder
    return tails
