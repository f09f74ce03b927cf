"""Take the lower powers out of a column such as year³, which would otherwise drown in rounding.

Over twenty years, year and year² leave a trillionth of the variance of year³. X' W X cannot tell
that from nothing, but the rows can, so such a column is replaced by its residual.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.regression.data.collinearity import DEPENDENT, independent_columns
from countbayes.regression.data.design import compact, full
from countbayes.regression.data.observations import Observed
from countbayes.regression.data.scaling import Predictor

# A column that keeps less of its sum of squares than this needs coefficients in the hundreds,
# which is far for the bounded steps of the zeros and the dispersion.
_ILL_CONDITIONED = 1e-4
# The mean's steps are unbounded and its factors can be large, so their slopes stay sparse until
# they would cost half the digits of a fit.
_ILL_CONDITIONED_SLOPE = 1e-8
# A residual is rounding noise below these fractions of its column as centred, and as it was given.
_NOISE_OF_CENTRED = 1e-10
_NOISE_OF_GIVEN = 4e-15
_MOST_ROUNDS = 4
_MOST_NEW_VALUES = 200_000_000


def conditioned(
    kind: str, predictor: Predictor, shards: Shards[Observed], rows: int
) -> tuple[Predictor, Shards[Observed]]:
    """The same model in columns that are far from collinear, unless they truly are."""
    for _ in range(_MOST_ROUNDS if predictor.is_far_from_zero else 0):
        gram, weight = shards.sum(Observed.gram, kind)
        targets, recipes = _recipes(gram, predictor, kind)
        if not 0 < len(targets) * rows <= _MOST_NEW_VALUES:
            break
        sizes = np.sqrt(shards.sum(_squares, kind, recipes)[0] / weight)
        given = abs(predictor.from_user).T @ np.sqrt(np.diag(gram) / weight)
        noise = np.maximum(
            _NOISE_OF_CENTRED * np.sqrt(np.diag(gram)[targets] / weight),
            _NOISE_OF_GIVEN * given @ abs(predictor.to_user @ recipes),
        )
        real = sizes > noise
        if not real.any():
            break
        targets = targets[real]
        recipes = recipes[:, real] / sizes[real]
        shards = shards.derive(_replaced, kind, targets, recipes)
        predictor = _following(predictor, targets, recipes)
    return predictor, shards


def _recipes(gram: Array, predictor: Predictor, kind: str) -> tuple[Array, Array]:
    """The ill-conditioned columns, and the coefficients that make their residuals, as columns.

    Plain numbers and the factors' slopes are kept apart, since the default prior tells them apart.
    """
    targets = []
    recipes = []
    slopes = predictor.structure.columns(predictor.width, with_numbers=True)
    for members in (~predictor.is_discrete & ~slopes, slopes):
        order = np.r_[np.flatnonzero(predictor.is_discrete), np.flatnonzero(members)]
        is_lenient = kind == "mean" and members is slopes
        tolerance = _ILL_CONDITIONED_SLOPE if is_lenient else _ILL_CONDITIONED
        # A rare level is nearly the intercept less the others, and is sound all the same.
        tolerances = np.where(members[order], tolerance, DEPENDENT)
        sound = independent_columns(gram[np.ix_(order, order)], tolerances)
        basis = order[sound]
        weak = order[~sound & members[order]]
        made = np.eye(len(gram))[:, weak]
        made[basis] = -np.linalg.solve(gram[np.ix_(basis, basis)], gram[np.ix_(basis, weak)])
        targets.append(weak)
        recipes.append(made)
    return np.concatenate(targets), np.hstack(recipes)


def _squares(observed: Observed, kind: str, recipes: Array) -> list[Any]:
    return [observed.row_weights @ observed.rows.designs[kind].times(recipes) ** 2]


def _replaced(observed: Observed, kind: str, targets: Array, recipes: Array) -> Observed:
    design = observed.rows.designs[kind]
    designs = observed.rows.designs | {kind: design.with_columns(targets, design.times(recipes).T)}
    return replace(observed, rows=replace(observed.rows, designs=designs))


def _following(predictor: Predictor, targets: Array, recipes: Array) -> Predictor:
    """The predictor whose columns `targets` have become the design times `recipes`."""
    change = np.eye(predictor.width)
    change[:, targets] = recipes
    # The recipes use no other target, so the inverse needs no solving.
    own = recipes[targets, np.arange(len(targets))]
    inverse = np.eye(predictor.width)
    inverse[:, targets] = -recipes / own
    inverse[targets, targets] = 1 / own
    units = predictor.units.copy()
    units[targets] = 2
    return replace(
        predictor,
        to_user=compact(full(predictor.to_user @ change)),
        from_user=compact(full(inverse @ predictor.from_user)),
        centres=predictor.centres @ change,
        units=units,
    )
