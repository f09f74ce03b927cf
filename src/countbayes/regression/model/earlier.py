"""`prior=earlier_fit`: a normal prior with an earlier posterior's mean and covariance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from countbayes.errors import InputError, listed
from countbayes.inference.gaussian import Gaussian
from countbayes.numerics import Array
from countbayes.regression.data.design import full
from countbayes.regression.data.inheritance import TOGETHER
from countbayes.regression.data.rows import Reader
from countbayes.regression.families import Family
from countbayes.regression.model.layout import Layout
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors.densities import StandardT
from countbayes.regression.priors.joint import JointPrior
from countbayes.tables.grouping import match_levels

EARLIER = "(an earlier fit)"
"""How a recipe records this prior."""


@dataclass(frozen=True, eq=False, repr=False)
class Earlier:
    """What a later fit needs of an earlier one."""

    family: Family
    reader: Reader
    layout: Layout
    posterior: Gaussian
    """The model's own, of the coefficients of the user's columns."""
    stretched_root: Array | None
    """Of their covariance under the earlier errors, if those were not the model's."""
    hyperparameters: Array
    """Draws, as `Layout.linked` gives them."""
    will_stretch: bool
    """Whether the later fit has errors other than the model's."""

    def __repr__(self) -> str:
        return EARLIER


def carried(earlier: Earlier, problem: Problem) -> list[tuple[list[int], JointPrior]]:
    """The priors of the coefficients and of any hyperparameters, each with what it covers."""
    _check_model(earlier, problem)
    _check_groups(earlier, problem)
    return [_coefficients(earlier, problem), *_hyperparameters(earlier, problem)]


def _coefficients(earlier: Earlier, problem: Problem) -> tuple[list[int], JointPrior]:
    is_same = earlier.family.name == problem.family.name
    sources: list[int] = []
    rows: list[int] = []
    for kind in problem.predictors if is_same else ["mean"]:
        places = _places(kind, earlier, problem)
        sources += range(earlier.layout.size)[earlier.layout.predictors[kind]]
        rows += [problem.layout.predictors[kind].start + place for place in places]
    mean = earlier.posterior.mean[sources]
    root = earlier.posterior.root[sources]
    stretched = root if earlier.stretched_root is None else earlier.stretched_root[sources]
    # One fit to all rows would weigh both periods by the model, and only then stretch the result.
    is_deferred = is_same and earlier.will_stretch and earlier.stretched_root is not None
    law = Gaussian(mean, root if is_deferred else stretched)
    return rows, _normal(law, rows, problem, stretched if is_deferred else None)


def _hyperparameters(earlier: Earlier, problem: Problem) -> list[tuple[list[int], JointPrior]]:
    """They are held about the columns' means, which differ between the periods."""
    layout = problem.layout
    if not layout.terms:
        return []
    padded = np.pad(earlier.hyperparameters, ((0, 0), (layout.width, 0)))
    draws = np.array([layout.unlinked(point) for point in padded])[:, layout.width :]
    mean = draws.mean(0)
    rows = list(range(layout.width, layout.size))
    law = Gaussian(mean, (draws - mean).T / np.sqrt(len(draws) - 1))
    return [(rows, _normal(law, rows, problem))]


def _normal(
    law: Gaussian, rows: list[int], problem: Problem, stretched: Array | None = None
) -> JointPrior:
    """The `law` of the parameters at `rows`. Its root need not be square."""
    # The covariance itself would lose twice the digits, which powers of a year cannot spare.
    lower = np.asarray(np.linalg.qr(law.root.T, mode="r")).T

    def whitened(values: Any) -> Array:
        return np.asarray(linalg.solve_triangular(lower, values, lower=True))

    excess = None
    if stretched is not None:
        white = whitened(stretched)
        excess = white @ white.T - np.eye(len(rows))
    layout = problem.layout
    texts = []
    for row, mean, sd in zip(rows, law.mean, np.linalg.norm(lower, axis=1), strict=True):
        scale = " on its unbounded scale" if layout.is_variance[row] else ""
        texts.append(f"normal({mean:.3g}, {sd:.3g}){scale}, from the earlier fit")
    matrix = whitened(full(problem.to_user[rows]))
    return JointPrior(matrix, whitened(law.mean), [StandardT()] * len(rows), texts, excess)


def _places(kind: str, earlier: Earlier, problem: Problem) -> list[int]:
    """Where each earlier coefficient of a predictor lies among the present ones."""
    # Back quotes only tell a column from one of the family's own parameters.
    old = [name.strip("`") for name in earlier.layout.coefficient_names[kind]]
    new = {name.strip("`"): j for j, name in enumerate(problem.layout.coefficient_names[kind])}
    cure = "Use the same columns, of the same types, or fit the earlier rows again with these."
    if gone := [name for name in old if name not in new]:
        raise InputError(f"The earlier fit has {listed(gone)}, unlike this model. {cure}")
    if len(new) > len(old):
        if kind not in earlier.reader.encoders:
            added = [name for name in new if name not in old]
            raise InputError(f"The earlier fit lacks {listed(added)}, unlike this model. {cure}")
        _check_new_levels(kind, earlier, problem)
    return [new[name] for name in old]


def _check_new_levels(kind: str, earlier: Earlier, problem: Problem) -> None:
    """A new level's column must be 0 for the earlier levels, or it changes what the others mean."""
    levels = earlier.reader.encoders[kind].levels
    for block in problem.predictors[kind].structure.blocks:
        for factor, reduced, matrix in block.contrasts:
            count = len(levels.get(factor, ()))
            if count and full(matrix[:count]).any(0).sum() > count - reduced:
                raise InputError(
                    f"{factor!r} has a new level, which changes what its contrasts mean. Use the "
                    "default contrasts in both fits, or list all levels in both with levels=."
                )


def _check_model(earlier: Earlier, problem: Problem) -> None:
    old = earlier.family
    new = problem.family
    if old.name != new.name and not (old.is_plain and new.is_plain):
        raise InputError(
            f"The coefficients of the earlier family, {old.name!r}, do not mean what those of "
            f"{new.name!r} do. Use family={old.name!r}, or fit the earlier rows again."
        )
    before = earlier.reader
    now = problem.reader
    if bool(before.encoders) != bool(now.encoders):
        maker = "regress" if before.encoders else "regress_matrix"
        raise InputError(f"The earlier fit was made by {maker}. Use {maker} for this one too.")
    had, has = (bool(reader.exposure) or reader.has_offset for reader in (before, now))
    if had != has or before.exposed_hurdle != now.exposed_hurdle:
        raise InputError(
            "The earlier fit and this model must use an exposure or offset alike, or their "
            "intercepts are different rates. Give one to both, in the same units."
        )


def _check_groups(earlier: Earlier, problem: Problem) -> None:
    """Only the groups' spread is carried, which is all that new groups can learn from old ones."""
    old = earlier.layout
    new = problem.layout
    if old.names[old.width :] != new.names[new.width :]:
        raise InputError(f"The earlier fit has other group effects than this model. {TOGETHER}")
    for name, levels in problem.reader.levels.items():
        before = earlier.reader.levels[name]
        shared = levels[match_levels(levels.to_frame(index=False), before) < len(before)]
        if len(shared):
            raise InputError(
                f"{name!r} has {listed(shared.tolist(), 3)} in both periods, and an earlier fit "
                f"cannot hand on a level's own effect. {TOGETHER} If these are other groups, give "
                "them other labels."
            )
