"""BFGS: curvature learned from the gradients along a climb, where the exact one is dear."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy import linalg

from countbayes.inference.newton import Derivatives
from countbayes.numerics import Array

# A trial point that loses more than this lies too far away to say anything of the peak.
_FARTHEST_FALL = 10.0


def updated(inverse: Array, move: Array, fall: Array) -> Array:
    """The inverse curvature, given that the gradient fell by `fall` over `move`."""
    curvature = move @ fall
    if not curvature > 0:
        return inverse
    foreseen = inverse @ fall
    half = np.outer(move, (1 + fall @ foreseen / curvature) / 2 * move - foreseen) / curvature
    return np.asarray(inverse + half + half.T)


class QuasiNewton:
    """An objective for Newton's method, from values and gradients and a first guess."""

    def __init__(self, function: Callable[[Array], tuple[float, Array]], curvature: Array) -> None:
        self.function = function
        self.curvature = curvature
        self.inverse = np.linalg.inv(curvature)
        self.last: tuple[float, Array, Array] | None = None

    def __call__(self, point: Array) -> Derivatives:
        """The value, the gradient, and the curvature that has been learned so far."""
        value, gradient = self.function(point)
        if self.last is None or value > self.last[0] - _FARTHEST_FALL:
            if self.last is not None:
                self._learn(point - self.last[1], self.last[2] - gradient)
            self.last = value, point.copy(), gradient
        return np.asarray(value), gradient, self.curvature.copy()

    def _learn(self, move: Array, fall: Array) -> None:
        """Beside a saddle a gradient can be so large that its update is lost in rounding."""
        inverse = updated(self.inverse, move, fall)
        with suppress(np.linalg.LinAlgError):
            root = linalg.lapack.dtrtri(np.linalg.cholesky(inverse), lower=True)[0]
            self.curvature = root.T @ root
            self.inverse = inverse
