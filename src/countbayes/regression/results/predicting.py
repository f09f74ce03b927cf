"""A fit's means and predictive distributions for some rows. These are methods of the fit."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_choice, check_limit, check_whole, suggest
from countbayes.inference.chains import MAX_STORED_VALUES
from countbayes.numerics import Array, Seed, generator
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import numerical, slices, threaded_map
from countbayes.predictive import CountDistribution
from countbayes.predictive.lazy import LazyCounts
from countbayes.regression.data.rows import Rows
from countbayes.regression.results import quadrature
from countbayes.regression.results.effects import prior_draws
from countbayes.regression.results.latent import GROUPS, Draws
from countbayes.regression.results.prediction import Predictions, Raw
from countbayes.regression.results.scenarios import effect_columns
from countbayes.regression.results.thinning import thinned

if TYPE_CHECKING:
    from countbayes.regression.results.fit import RegressionFit

BLOCK_VALUES = 65_536
"""Rows × draws of a work array that stays in cache."""


@numerical
def expected(
    fit: "RegressionFit",
    new: Any = None,
    *,
    exposure: Any = None,
    offset: Any = None,
    level: float = 0.95,
    groups: str = "own",
) -> pd.DataFrame:
    """Each row's mean count. Without `new`, the rows are those of the fit.

    `groups` is "own" for a row's own effects, "typical" for effects of 0, or "average" for the
    mean over a new group.
    """
    predictions = predictions_for(fit, new, exposure, offset, groups)
    draws = None if fit._is_gaussian else fit._draws(groups, fit._estimate.draws_at(level))
    return predictions.table(lambda part: part.expected(level, draws))


@numerical
def expected_draws(
    fit: "RegressionFit",
    new: Any = None,
    *,
    exposure: Any = None,
    offset: Any = None,
    groups: str = "own",
    draws: int | None = None,
) -> Array:
    """Draws of each row's mean count, from which any other question can be answered.

    Parameters
    ----------
    new, exposure, offset, groups
        As in `expected`.
    draws : int, optional
        The most draws to use. They are the same ones in every call.

    Returns
    -------
    ndarray, shape (draw, row)
        NaN for a row that cannot be predicted.
    """
    predictions = predictions_for(fit, new, exposure, offset, groups).only("expected_draws()")
    found = fit._draws(groups, fit._estimate.draws)
    if draws is not None:
        found = thinned(found, check_whole("draws", draws))
    asked = len(found.parameters) * len(predictions.rows.labels)
    check_limit("values (draws × rows)", asked, MAX_STORED_VALUES, "Ask for fewer with draws=.")
    # Rows of one new group share its effect, and those of different groups do not.
    return row_means(predictions, predictions.raw(found)._replace(is_joint=True)).T


@numerical
def predict(
    fit: "RegressionFit",
    new: Any = None,
    *,
    exposure: Any = None,
    offset: Any = None,
    plug_in: bool = False,
    groups: str = "own",
) -> CountDistribution | LazyCounts:
    """The distribution of each row's next count, averaged over the posterior.

    `groups` is as in `expected`.
    """
    predictions = predictions_for(fit, new, exposure, offset, groups)
    if plug_in:
        return _distribution(predictions, fit._point(groups))
    draws = fit._draws(groups, fit._estimate.draws)
    return _distribution(predictions, draws, suits_quadrature(fit))


@numerical
def prior_predict(
    fit: "RegressionFit",
    new: Any = None,
    *,
    exposure: Any = None,
    offset: Any = None,
    draws: int = 4000,
    seed: Seed = 0,
) -> CountDistribution | LazyCounts:
    """The distribution of each row's count under the prior alone."""
    layout = fit._estimate.layout
    rng = generator(seed)
    asked = check_whole("draws", draws) * (layout.size + layout.effect_count)
    check_limit("values (draws × parameters)", asked, MAX_STORED_VALUES, "Ask for fewer draws.")
    if fit._model.prior is None:
        raise InputError("The MLE has no prior. Fit with method='laplace' or 'auto'.")
    found = prior_draws(fit._model.prior.sample(draws, rng), fit._estimate, rng)
    return _distribution(predictions_for(fit, new, exposure, offset, "own"), found)


@numerical
def effect(
    fit: "RegressionFit",
    column: str,
    *,
    by: str | None = None,
    level: float = 0.95,
    groups: str | None = None,
) -> pd.DataFrame:
    """The mean count at exposure 1 as `column` varies, the others at their median or mode.

    With `by`, there is a curve for each value of that column.
    `groups` is as in `expected`; by default "average", or "own" if `column` names groups.
    """
    profiles = fit._profiles
    varied = [column] if by is None or by == column else [by, column]
    for name in varied:
        if name not in profiles:
            raise InputError(f"The formula has no covariate {name!r}. {suggest(name, profiles)}")
    is_grouping = bool(set(varied) & effect_columns(fit._model.reader))
    groups = groups or ("own" if is_grouping else fit._model.effect_groups)
    typical = {name: value for name, (value, _) in profiles.items()}
    crossed = pd.MultiIndex.from_product([profiles[name][1] for name in varied], names=varied)
    grid = pd.DataFrame(typical | dict(crossed.to_frame(index=False).items()))
    means = expected(fit, grid, exposure=1, level=level, groups=groups)
    return pd.concat([grid[varied], means], axis=1)


def suits_quadrature(fit: "RegressionFit") -> bool:
    """Whether a few nodes can stand in for the fit's draws."""
    return fit._is_gaussian and fit._model.rows >= quadrature.LARGE_FIT


def row_means(predictions: Predictions, raw: Raw) -> Array:
    """The mean count of every row, shaped (row, draw)."""
    positions = np.arange(len(predictions.rows.labels))
    found = np.empty((len(positions), raw.width))

    def fill(part: slice) -> None:
        found[part] = predictions._means(raw, positions[part])

    threaded_map(fill, slices(len(positions), BLOCK_VALUES // raw.width))
    return found


def predictions_for(
    fit: "RegressionFit", new: Any, exposure: Any, offset: Any, groups: str
) -> Shards[Predictions]:
    """The fit's parameters applied to the `new` rows or, without any, to the fitted ones."""
    check_choice("groups", groups, GROUPS)
    groups = groups if fit._has_terms else "own"
    of = partial(fit._predictions_of, groups=groups)
    return _rows(fit, new, exposure, offset, groups).derive(lambda rows: of(rows).marked())


def _rows(fit: "RegressionFit", new: Any, exposure: Any, offset: Any, groups: str) -> Shards[Rows]:
    reader = fit._model.reader
    if new is not None:
        return reader.read_shards(new, exposure, offset, needs_groups=groups == "own")
    rows = fit._training.derive(lambda training: training.predictions.rows)
    if exposure is None and offset is None:
        return rows
    # The fitted rows keep only the sum of their offset and their log exposure.
    if offset is not None or reader.has_offset:
        raise InputError(
            "With an offset, a new offset or exposure needs its rows: pass the data as well."
        )
    if not np.isscalar(exposure):
        rows.only("An exposure for each fitted row")
    return rows.derive(Rows.at_exposure, exposure, reader.exposed_hurdle)


def _distribution(
    predictions: Shards[Predictions], draws: Draws, by_quadrature: bool = False
) -> CountDistribution | LazyCounts:
    labelled = predictions.derive(
        lambda part: (part.rows.labels, part.distribution(draws, by_quadrature=by_quadrature))
    )
    return labelled.only()[1] if labelled.is_local else LazyCounts(labelled)
