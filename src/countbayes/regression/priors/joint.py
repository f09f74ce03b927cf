"""The prior of all parameters: independent standard densities on linear combinations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from countbayes.errors import InputError, listed
from countbayes.inference.custom import covariance_root
from countbayes.inference.newton import Derivatives
from countbayes.numerics import Array
from countbayes.numerics.special import LOG_TWO_PI
from countbayes.numerics.threads import as_slice
from countbayes.regression.data.design import compact, full
from countbayes.regression.priors import Flat, Normal, StudentT
from countbayes.regression.priors.densities import Density, LogOfPositive, StandardT
from countbayes.regression.priors.horseshoe import SharedScales


@dataclass(frozen=True)
class JointPrior:
    """Entry j of matrix · γ − centre has `densities[j]`, or a flat density if that is None.

    The entries under a horseshoe have a density only `given` their SDs.
    """

    matrix: Any
    centre: Array
    densities: list[Density | SharedScales | None]
    descriptions: list[str]
    excess: Array | None = None
    """If the centre is an earlier estimate, what its errors add to its covariance, which is I."""

    @cached_property
    def _groups(self) -> list[tuple[Any, Any]]:
        """Each density with its entries."""
        distinct = (density for density in dict.fromkeys(self.densities) if density is not None)
        return [(d, as_slice(np.flatnonzero([d == e for e in self.densities]))) for d in distinct]

    @property
    def flat(self) -> Array:
        """Marks the entries whose density is constant."""
        return np.array([density is None for density in self.densities])

    @cached_property
    def horseshoe(self) -> SharedScales | None:
        """The horseshoe, if some entries have one."""
        return next((d for d in self.densities if isinstance(d, SharedScales)), None)

    @cached_property
    def is_shrunk(self) -> Array:
        """Marks the entries under the horseshoe."""
        return np.array([isinstance(density, SharedScales) for density in self.densities])

    def given(self, sds: Array) -> "JointPrior":
        """With normal densities of these SDs in the horseshoe's place."""
        scales = np.ones(len(self.centre))
        scales[self.is_shrunk] = sds
        densities = [StandardT() if isinstance(d, SharedScales) else d for d in self.densities]
        matrix = compact(full(self.matrix) / scales[:, None])
        return replace(self, matrix=matrix, densities=list(densities))

    def normal_like(self, draws: Array) -> "JointPrior":
        """With normals in the horseshoe's place, whose variances are the draws' mean squares."""
        entries = self.matrix[np.flatnonzero(self.is_shrunk)] @ draws.reshape(-1, draws.shape[-1]).T
        return self.given(np.sqrt(np.square(entries).mean(1)))

    def unshrunk(self) -> "JointPrior":
        """The entries outside the horseshoe alone."""
        rows = np.flatnonzero(~self.is_shrunk)
        densities = [self.densities[row] for row in rows]
        return JointPrior(compact(self.matrix[rows]), self.centre[rows], densities, [])

    @cached_property
    def _is_normal(self) -> bool:
        return set(self.densities) == {StandardT()}

    @cached_property
    def _transposed(self) -> Any:
        """Kept, since transposing a sparse matrix costs more than a product with it."""
        return self.matrix.T

    def _jets(self, points: Array) -> tuple[Array, Array, Array]:
        standard = (self.matrix @ points.T).T - self.centre
        values, first, second = np.zeros((3, *standard.shape))
        for density, rows in self._groups:
            values[:, rows], first[:, rows], second[:, rows] = density.jet(standard[:, rows])
        return values.sum(1), first, second

    def batch(self, points: Array, order: int) -> tuple[Array, Array]:
        """Log densities, less `log_jacobian`, and their gradients if `order` is 1."""
        if self._is_normal:  # the usual case, and a sampler asks at every step
            first = self.centre - (self.matrix @ points.T).T
            values = -0.5 * (np.vecdot(first, first) + len(self.centre) * LOG_TWO_PI)
        else:
            values, first, _ = self._jets(points)
        return values, (self._transposed @ first.T).T if order else first

    def derivatives(self, point: Array) -> Derivatives:
        """The log density, less `log_jacobian`, with its gradient and curvature."""
        values, first, second = self._jets(point[None])
        normal, others = self._normal_part
        rows = self.matrix[others]
        return (
            values[0],
            first[0] @ self.matrix,
            normal + full((rows.T * -second[0, others]) @ rows),
        )

    @cached_property
    def _normal_part(self) -> tuple[Array, Array]:
        """The curvature of the normal entries, which never changes; and the other entries."""
        is_normal = np.array([density == StandardT() for density in self.densities], dtype=bool)
        rows = self.matrix[np.flatnonzero(is_normal)]
        return full(rows.T @ rows), np.flatnonzero(~is_normal)

    def recoded(self, matrix: Any) -> "JointPrior":
        """The same prior on b, where γ = matrix · b."""
        return replace(self, matrix=self.matrix @ matrix)

    def part(self, at: slice) -> "JointPrior":
        """That of some parameters, which must be independent of the others."""
        matrix = compact(self.matrix[at, at])
        return JointPrior(matrix, self.centre[at], self.densities[at], self.descriptions[at])

    def log_jacobian(self) -> float:
        """What the change from the entries to the parameters adds to the log density."""
        return float(np.linalg.slogdet(full(self.matrix))[1])

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draws of the parameters, shaped (count, parameter)."""
        if self.flat.any():
            raise InputError("A flat prior cannot be simulated. Use a Normal or StudentT prior.")
        standard = rng.random((count, len(self.centre)))
        for density, rows in self._groups:
            if isinstance(density, SharedScales):
                standard[:, rows] = density.sample(count, self.is_shrunk.sum(), rng)
            else:
                standard[:, rows] = density.ppf(standard[:, rows])
        return np.asarray(np.linalg.solve(full(self.matrix), (standard + self.centre).T).T)


def stated(prior: Any, to_user: Array, names: list[str], positive: bool) -> JointPrior:
    """A user's prior on the parameters `names`, which are the rows of `to_user`.

    If `positive`, there is one parameter, which is held as its log.
    """
    size = len(names)
    if isinstance(prior, Flat):
        return JointPrior(to_user, np.zeros(size), [None] * size, ["flat"] * size)
    if not isinstance(prior, Normal | StudentT):
        raise InputError(
            f"{prior!r} is not a prior for {listed(names)}. Use cb.priors.Normal, StudentT or "
            "Flat, or a dict of them by parameter name. Zellner, Horseshoe and an earlier fit "
            "stand alone, outside any dict."
        )
    means = _per_coefficient(prior.mean, "mean", names, -np.inf)
    if isinstance(prior, Normal) and prior.cov is not None:
        root = covariance_root(_in_order(prior.cov, "cov", names), size, "The prior's cov")
        scales = np.linalg.norm(root, axis=1)
    else:
        given = prior.sd if isinstance(prior, Normal) else prior.scale
        root = None
        scales = _per_coefficient(given, "sd or scale", names, 0)
    t = StandardT() if isinstance(prior, Normal) else StandardT(prior.df)
    label = "normal(" if isinstance(prior, Normal) else f"student_t({prior.df:g}, "
    texts = [f"{label}{mean:g}, {scale:g})" for mean, scale in zip(means, scales, strict=True)]
    if positive:
        return JointPrior(to_user, np.zeros(1), [LogOfPositive(t, means[0], scales[0])], texts)
    if root is None:
        return JointPrior(to_user / scales[:, None], means / scales, [t] * size, texts)
    whitened = linalg.solve_triangular(root, np.column_stack([to_user, means]), lower=True)
    return JointPrior(whitened[:, :-1], whitened[:, -1], [t] * size, texts)


def _in_order(values: Any, option: str, names: list[str]) -> Any:
    """Values that are labelled by parameter, in the order of `names`; others as they are."""
    values = pd.Series(values) if isinstance(values, Mapping) else values
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.dtype.kind in "iu":
        return values
    for labels in values.axes:
        if lacking := [name for name in names if name not in labels]:
            raise InputError(
                f"The prior's {option} is labelled, but lacks {listed(lacking)}. Add that, or "
                "pass .to_numpy() to match by position."
            )
    return values.loc[names, names] if isinstance(values, pd.DataFrame) else values[names]


def _per_coefficient(values: Any, option: str, names: list[str], above: float) -> Array:
    values = _in_order(values, option, names)
    try:
        array = np.broadcast_to(np.asarray(values, float), len(names))
        if np.all((array > above) & (array < np.inf)):
            return array
    except (TypeError, ValueError):
        pass
    kind = "positive" if above == 0 else "finite"
    raise InputError(
        f"The prior's {option} must be one {kind} number, or one for each of {listed(names)}."
    )
