"""The prior of all parameters: independent standard densities on linear combinations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from countbayes.errors import InputError, listed, suggest
from countbayes.inference.custom import covariance_root
from countbayes.inference.newton import Derivatives
from countbayes.numerics import Array
from countbayes.numerics.special import LOG_TWO_PI
from countbayes.numerics.threads import as_slice
from countbayes.regression.data.collinearity import independent_columns, null_space
from countbayes.regression.data.design import compact, full
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors import Flat, Normal, Prior, StudentT, Zellner, default
from countbayes.regression.priors.densities import Density, LogOfPositive, StandardT, TowardPoisson

DEFAULT_SD = 2.5
_DISPERSION_SD = 1.0
# Fewer zeros than this may all be inflated ones, whatever their mean is.
_FEW_ZEROS = 10


@dataclass(frozen=True)
class JointPrior:
    """Entry j of matrix · γ − centre has `densities[j]`, or a flat density if that is None."""

    matrix: Any
    centre: Array
    densities: list[Density | None]
    descriptions: list[str]

    @cached_property
    def _groups(self) -> list[tuple[Density, Any]]:
        """Each density with its entries."""
        distinct = (density for density in dict.fromkeys(self.densities) if density is not None)
        return [(d, as_slice(np.flatnonzero([d == e for e in self.densities]))) for d in distinct]

    @property
    def flat(self) -> Array:
        return np.array([density is None for density in self.densities])

    @cached_property
    def _is_normal(self) -> bool:
        return set(self.densities) == {StandardT()}

    @cached_property
    def _transposed(self) -> Any:
        """Kept, since transposing a sparse matrix costs more than a product with it."""
        return self.matrix.T

    def _jets(self, points: Array) -> tuple[Array, Array, Array]:
        standard = (self.matrix @ points.T).T - self.centre
        values, slopes, bends = np.zeros((3, *standard.shape))
        for density, rows in self._groups:
            values[:, rows], slopes[:, rows], bends[:, rows] = density.jet(standard[:, rows])
        return values.sum(1), slopes, bends

    def batch(self, points: Array, order: int) -> tuple[Array, Array]:
        """Log densities, less `log_jacobian`, and their gradients if `order` is 1."""
        if self._is_normal:  # the usual case, and a sampler asks at every step
            slopes = self.centre - (self.matrix @ points.T).T
            values = -0.5 * (np.vecdot(slopes, slopes) + len(self.centre) * LOG_TWO_PI)
        else:
            values, slopes, _ = self._jets(points)
        return values, (self._transposed @ slopes.T).T if order else slopes

    def derivatives(self, point: Array) -> Derivatives:
        values, slopes, bends = self._jets(point[None])
        normal, others = self._normal_part
        rows = self.matrix[others]
        return (
            values[0],
            slopes[0] @ self.matrix,
            normal + full((rows.T * -bends[0, others]) @ rows),
        )

    @cached_property
    def _normal_part(self) -> tuple[Array, Array]:
        """The curvature of the normal entries, which never changes; and the other entries."""
        is_normal = np.array([density == StandardT() for density in self.densities])
        rows = self.matrix[np.flatnonzero(is_normal)]
        return full(rows.T @ rows), np.flatnonzero(~is_normal)

    def recoded(self, matrix: Any) -> "JointPrior":
        """The same prior on b, where γ = matrix · b."""
        return replace(self, matrix=self.matrix @ matrix)

    def log_jacobian(self) -> float:
        return float(np.linalg.slogdet(full(self.matrix))[1])

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        if self.flat.any():
            raise InputError("A flat prior cannot be simulated. Use a Normal or StudentT prior.")
        standard = rng.random((count, len(self.centre)))
        for density, rows in self._groups:
            standard[:, rows] = density.ppf(standard[:, rows])
        return np.asarray(np.linalg.solve(full(self.matrix), (standard + self.centre).T).T)


def resolve(prior: Prior | Mapping[str, Prior] | None, problem: Problem) -> JointPrior:
    """The default prior, with the rows that the user's prior covers replaced."""
    mean_width = problem.predictors["mean"].width
    if isinstance(prior, Mapping):
        for name in (name for name in prior if name not in problem.names):
            raise InputError(
                f"The prior names no parameter {name!r}. {suggest(name, problem.names)}"
            )
        chosen = [([problem.names.index(name)], given) for name, given in prior.items()]
    else:
        chosen = [] if prior is None else [(list(range(mean_width)), prior)]
    is_stated = np.zeros(len(problem.names), dtype=bool)
    is_stated[[row for rows, _ in chosen for row in rows]] = True
    defaults = [_default(kind, problem, is_stated[at]) for kind, at in problem.slices.items()]
    matrix = linalg.block_diag(*(part.matrix for part in defaults))
    centre = np.concatenate([part.centre for part in defaults])
    densities = [density for part in defaults for density in part.densities]
    descriptions = [text for part in defaults for text in part.descriptions]
    for rows, given in chosen:
        names = [problem.names[row] for row in rows]
        if isinstance(given, Zellner) and not isinstance(prior, Mapping):
            part = _zellner(given, problem)
        elif isinstance(given, Flat) and rows[0] >= mean_width:
            raise InputError(f"A flat prior on {names[0]!r} is improper. Use Normal or StudentT.")
        else:
            positive = rows[0] >= mean_width and names == ["theta"]
            part = stated(given, full(problem.to_user[rows]), names, positive)
        matrix[rows] = 0
        matrix[rows, : part.matrix.shape[1]], centre[rows] = part.matrix, part.centre
        for row, density, text in zip(rows, part.densities, part.descriptions, strict=True):
            densities[row], descriptions[row] = density, text
    return JointPrior(compact(matrix), centre, densities, descriptions)


def _default(kind: str, problem: Problem, is_stated: Array) -> JointPrior:
    """One predictor's default, given the coefficients whose priors the user has stated."""
    predictor, location = problem.predictors[kind], problem.typical_level(kind)
    sd = _DISPERSION_SD if kind == "dispersion" else DEFAULT_SD
    matrix, centre = np.zeros((predictor.width, predictor.width)), np.zeros(predictor.width)
    densities: list[Density | None] = [StandardT()] * predictor.width
    descriptions = [""] * predictor.width
    levels = np.flatnonzero((predictor.constant != 0) & ~is_stated)
    slopes = np.setdiff1d(np.flatnonzero(~is_stated), levels[:1])
    if len(slopes):
        evidence = _evidence(kind, problem)
        precision = default.precision(predictor, evidence, sd)
        inverse = linalg.lapack.dtrtri(np.linalg.cholesky(precision[np.ix_(slopes, slopes)]), 1)[0]
        matrix[slopes] = inverse @ precision[slopes]
        user_sds = np.linalg.norm(predictor.to_user[slopes][:, slopes] @ inverse.T, axis=1)
        means = np.zeros(predictor.width)
        if (
            not predictor.constant.any()
        ):  # the columns come as near to the typical level as they can
            means = location * default.projection(evidence.gram, predictor.centres)
            centre = matrix @ means
        for row, mean, user_sd in zip(
            slopes, (predictor.to_user @ means)[slopes], user_sds, strict=True
        ):
            descriptions[row] = f"normal({mean:.3g}, {user_sd:.3g})"
    level = f"normal({location:.3g}, {sd:g}) at the columns' means"
    for row in levels:
        descriptions[row] = "1/sqrt(theta) ~ exponential(1)" if kind == "dispersion" else level
    for row in levels[:1]:
        matrix[row], centre[row] = predictor.centres / sd, location / sd
        densities[row] = TowardPoisson() if kind == "dispersion" else StandardT()
    return JointPrior(matrix, centre, densities, descriptions)


def _evidence(kind: str, problem: Problem) -> default.Evidence:
    gram, family, rows = problem.gram(kind), problem.family, problem.totals.weight
    # Two-part families can explain any zero without the mean, which is then free to be huge.
    from_positives = "zeros" in family.predictors and kind != "zeros"
    undetermined = null_space(problem.gram(kind, above=0) if from_positives else gram)
    if from_positives and not family.floor and undetermined.size:
        can_follow = null_space(problem.gram("zeros", above=0)).size > 0
        zeros = (undetermined * (gram @ undetermined)).sum(0)
        undetermined = undetermined[:, can_follow | (zeros < _FEW_ZEROS)]
    return default.Evidence(gram / rows, rows, undetermined)


def _zellner(prior: Zellner, problem: Problem) -> JointPrior:
    mean = problem.predictors["mean"]
    gram = problem.gram("mean")
    if not (kept := independent_columns(gram)).all():
        raise InputError(
            "Zellner's prior needs independent columns, but "
            f"{listed(name for name, keep in zip(mean.names, kept, strict=True) if not keep)} "
            "can be made from the others. Remove that, or use a Normal prior."
        )
    size = len(gram)
    root = np.linalg.cholesky(gram / prior.g).T
    return JointPrior(
        root, np.zeros(size), [StandardT()] * size, [f"Zellner(g={prior.g:g})"] * size
    )


def stated(prior: Any, to_user: Array, names: list[str], positive: bool) -> JointPrior:
    size = len(names)
    if isinstance(prior, Flat):
        return JointPrior(to_user, np.zeros(size), [None] * size, ["flat"] * size)
    if not isinstance(prior, Normal | StudentT):
        raise InputError(
            f"{prior!r} is not a prior for {listed(names)}. Use cb.priors.Normal, StudentT or "
            "Flat, a dict of them by parameter name, or Zellner for all coefficients."
        )
    means = _per_coefficient(prior.mean, "mean", names, -np.inf)
    if isinstance(prior, Normal) and prior.cov is not None:
        root = covariance_root(_in_order(prior.cov, "cov", names), size, "The prior's cov")
        scales = np.linalg.norm(root, axis=1)
    else:
        given = prior.sd if isinstance(prior, Normal) else prior.scale
        root, scales = None, _per_coefficient(given, "sd or scale", names, 0)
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
