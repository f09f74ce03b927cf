"""Stretch a posterior about its centre, so that its spread is the one that the data show.

The estimate of a mean stays right when the family's variance is wrong, or rows depend on each
other. Only the data's part of the precision is stretched, and the prior's is left alone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from countbayes.numerics import Array
from countbayes.regression.methods.scores import RowSums

# An excess variance counts once it is this many of its own chance SDs: for Pearson's ratio, and for
# one direction among very many. These keep a true model's intervals within 5% of its own.
_PEARSON_CAUTION = 0.4
_DIRECTION_CAUTION = 1.6
# A cluster that has its own coefficient shows no variance in it: none at all for the MLE, and
# just the prior's part otherwise. Below these fractions of the model's variance, that one is kept.
_UNSEEN = 1e-6
_UNSEEN_WITH_PRIOR = 0.05
DRAWS_LEVEL = 0.95
"""Draws are widened to match this t interval. A t's own tails would leave no mean count finite."""


@dataclass(frozen=True)
class Stretch:
    """A deviation d from the estimate becomes d + widen · whiten · d."""

    whiten: Array
    widen: Array
    df: float
    """Of the t intervals; infinite for normal ones."""
    note: str

    def apply(self, deviations: Array) -> Array:
        """The last axis runs over the parameters."""
        return np.asarray(deviations + deviations @ self.whiten.T @ self.widen.T)

    def t_factor(self, level: float) -> float:
        """How much wider the t interval is than the normal one."""
        if self.df == np.inf:
            return 1.0
        upper = (1 + level) / 2
        return float(special.stdtrit(self.df, upper) / special.ndtri(upper))


class White(NamedTuple):
    """Coordinates in which the stretched coefficients have covariance I, given the others."""

    root: Array
    """Shaped (parameter, coordinate)."""
    data: Array
    """The data's part of the precision, which with the prior's makes I."""
    has_prior: bool

    @classmethod
    def of(cls, root: Array, is_stretched: Array, prior_curvature: Array | None) -> "White":
        """`root` is that of all parameters' covariance; the prior covers the first of them."""
        held = root[~is_stretched & root.any(1)]
        root = root @ linalg.null_space(held) if len(held) else root
        root = np.where(is_stretched[:, None], root, 0)
        data = np.eye(root.shape[1])
        if prior_curvature is not None:
            covered = root[: len(prior_curvature)]
            data -= covered.T @ prior_curvature @ covered
        return cls(root, data, prior_curvature is not None)

    def form(self, matrix: Array) -> Array:
        """A quadratic form in the first parameters, in these coordinates."""
        root = self.root[: len(matrix)]
        return np.asarray(root.T @ matrix @ root)

    def inverse(self) -> Array:
        """From a deviation of the parameters to its coordinates."""
        free = self.root.any(1)
        inverse = np.zeros(self.root.T.shape)
        inverse[:, free] = np.linalg.inv(self.root[free])
        return inverse


def robust_covariance(white: White, sums: RowSums, doubt: float = 0.0) -> Array:
    """Widened along every direction in which independent rows show more variance, never narrowed.

    Pearson's ratio is a floor, which protects a small arm that happens to hold no outlier. `doubt`
    asks for that many more chance SDs before any excess counts.
    """
    squares, variance, chance = sums.pearson
    excess = _beyond_chance(squares / variance - 1, chance / variance**2, _PEARSON_CAUTION + doubt)
    mean = white.form(sums.information) if sums.information.any() else white.data
    floor = np.nan_to_num(excess) * mean
    rest = white.form(sums.meat) - white.data - floor
    return np.asarray(floor + widened(rest, white.form(sums.noise), doubt))


def widened(excess: Array, noise: Array, doubt: float = 0.0) -> Array:
    """I, and the positive part of the `excess` so far as chance does not explain it."""
    sizes, axes = np.linalg.eigh(excess)
    chances = (axes * (noise @ axes)).sum(0)
    # The more directions there are, the larger is the largest by chance.
    caution = max(_PEARSON_CAUTION, _DIRECTION_CAUTION * (1 - 1 / len(axes)))
    kept = _beyond_chance(sizes, chances, caution + doubt)
    return np.asarray(np.eye(len(axes)) + (axes * kept) @ axes.T)


def _beyond_chance(excess: Array, chance_variance: Array, caution: float) -> Array:
    """A small excess becomes 0, and a clear one is kept almost whole."""
    kept_fraction = 1 - (caution**2 * chance_variance / excess**2) ** 2
    return np.where(excess > 0, excess * kept_fraction.clip(0), 0)


def sandwich_covariance(white: White, meat: Array) -> Array:
    """The sandwich as it is, with the model's own variance where the data cannot show one."""
    sizes, axes = np.linalg.eigh(white.form(meat) + np.eye(len(white.data)) - white.data)
    unseen = (_UNSEEN_WITH_PRIOR if white.has_prior else _UNSEEN) * min(1, sizes.max())
    return np.asarray((axes * np.where(sizes > unseen, sizes, 1)) @ axes.T)


def symmetric_root(covariance: Array) -> Array:
    """The root that moves each point least, and so keeps a posterior's shape."""
    sizes, axes = np.linalg.eigh(covariance)
    return np.asarray((axes * np.sqrt(sizes.clip(0))) @ axes.T)
