"""The Laplace approximation: a Gaussian that whitens a posterior, and a test of its accuracy."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import linalg

from countbayes.numerics import Array
from countbayes.numerics.special import LOG_TWO_PI

# The Laplace fit is judged on so many antithetic pairs of points.
_PAIRS = 24
# Its error must be this small, which leaves a margin to the promised 0.1.
_SMALL = 0.07
# Where each pair is a pass over very many rows, these few come first.
_FEW_PAIRS = 6
# They settle it only by a margin that their chance error cannot cross.
_CLEARLY_SMALL = 0.01


class Target(Protocol):
    """A log density over a batch of points, one a row. Samplers see nothing else."""

    def log_density(self, points: Array) -> Array:
        """Up to a constant."""

    def with_gradient(self, points: Array) -> tuple[Array, Array]:
        """The same, with a row of derivatives for each point."""


@dataclass(frozen=True)
class Gaussian:
    """The law of mean + root · z for standard normal z."""

    mean: Array
    root: Array

    @classmethod
    def from_curvature(cls, mode: Array, curvature: Array) -> "Gaussian":
        """Raises `LinAlgError` unless the curvature is positive definite."""
        if not np.isfinite(curvature).all():
            raise np.linalg.LinAlgError("the curvature is not finite")
        upper = np.linalg.cholesky(curvature).T
        return cls(mode, linalg.lapack.dtrtri(upper)[0] if len(mode) else upper)

    def colour(self, white: Array) -> Array:
        """The points whose white coordinates these are."""
        return np.asarray(self.mean + white @ self.root.T)

    def after(self, inner: "Gaussian") -> "Gaussian":
        """The Gaussian that colours by `inner` first, and then by this one."""
        return Gaussian(self.colour(inner.mean), self.root @ inner.root)

    def log_density(self, white: Array) -> Array:
        """At the points that `colour` makes from `white`."""
        scale = np.linalg.slogdet(self.root)[1] + len(self.mean) * LOG_TWO_PI / 2
        return np.asarray(-0.5 * (white**2).sum(-1) - scale)

    def balanced_draws(self, count: int, rng: np.random.Generator) -> Array:
        """Antithetic draws; with few parameters their covariance is exact as well."""
        half = rng.standard_normal((-(-count // 2), self.root.shape[1]))
        if 0 < 10 * half.shape[1] <= len(half):
            half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
        return self.colour(np.stack([half, -half], axis=1).reshape(2 * len(half), -1)[:count])

    def starts(self, target: Target, count: int, rng: np.random.Generator) -> Array:
        """White start points, pulled inward where the target falls far faster than the Gaussian."""
        white = rng.standard_normal((count, len(self.mean)))
        peak = target.log_density(self.mean[None])
        for _ in range(40):
            drop = peak - target.log_density(self.colour(white))
            too_low = ~(drop < (white**2).sum(1) + 3)
            if not too_low.any():
                break
            white[too_low] *= 0.6
        return white


def is_accurate(target: Target, laplace: Gaussian, *, is_dear: bool = False) -> bool:
    """Whether the Laplace fit has means within 0.1 SD and SDs within 10% of the target's.

    In white coordinates write the log density as −|z|²/2 + r(z). Integrating by parts gives
    E z = E ∇r and Cov z = I + Cov(z, ∇r). Antithetic pairs split ∇r into its even part, which
    moves the mean, and its odd part, which bounds the change of variance. Both are measured
    under the Gaussian, so the thresholds keep a margin. The bound on the mean holds for every
    linear combination, since predictions and totals depend on those.

    If the target `is_dear` to evaluate, a few pairs may settle it first, by a far wider margin.
    """
    if is_dear and _largest_error(target, laplace, _FEW_PAIRS) < _CLEARLY_SMALL:
        return True
    return _largest_error(target, laplace, _PAIRS) < _SMALL


def _largest_error(target: Target, laplace: Gaussian, pairs: int) -> float:
    """In a mean, in SDs, or in the ratio of an SD to the true one."""
    half = np.random.default_rng(0).standard_normal((pairs, len(laplace.mean)))
    half /= np.sqrt((half**2).mean(0))
    white = np.concatenate([half, -half])
    remainder = target.with_gradient(laplace.colour(white))[1] @ laplace.root + white
    even = (remainder[:pairs] + remainder[pairs:]) / 2
    odd = remainder[:pairs] - remainder[pairs:]
    shift = np.linalg.norm(even.mean(0)) + 3 * np.sqrt(even.var(0).max() / pairs)
    axes = laplace.root / np.linalg.norm(laplace.root, axis=1, keepdims=True)
    stretch = np.sqrt(((odd @ axes.T / 2) ** 2).mean(0)).max()
    return float(np.maximum(shift, stretch))
