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
from countbayes.regression.results.thinning import BLOCK_VALUES, thinned

if TYPE_CHECKING:
    from countbayes.regression.results.fit import RegressionFit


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
    """The mean count of each row, with its uncertainty.

    Parameters
    ----------
    new : table or matrix, optional
        The rows, with the fit's `covariates`. By default they are the fitted rows, of which those
        that were left out for a zero exposure or weight give NaN.
    exposure : str, float or array of shape (rows,), optional
        By default the fit's column of exposure in `new`, or the fitted rows' own. The fitted rows
        can take another only in a model without an offset.
    offset : array of shape (rows,), optional
        The offset of the new rows, for a fit by `regress_matrix`.
    level : float, default 0.95
        The probability inside the equal-tailed intervals.
    groups : {"own", "typical", "average"}, default "own"
        Whose mean is meant: that with the row's own group effects, that with effects of 0, or the
        average over new groups. It applies to `ar1` and `spatial` too.

    Returns
    -------
    DataFrame
        `estimate`, `sd`, `lower` and `upper`, by the rows' labels. A level that the fit has not
        seen gives NaN, with a warning. Where a forecast's tail is too long for a mean, `estimate`
        is the median and `sd` is infinite.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> formula = "claims ~ age + region"
    >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
    >>> new = {"age": [25, 60], "region": ["north", "south"], "years": [1, 1]}
    >>> fit.expected(new).round(2)
       estimate    sd  lower  upper
    0      0.46  0.03   0.41   0.52
    1      0.32  0.02   0.30   0.36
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

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> formula = "claims ~ age + region"
    >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
    >>> fit.expected_draws(policies[:3], draws=100).shape
    (100, 3)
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

    Parameters
    ----------
    new, exposure, offset, groups
        As in `expected`.
    plug_in : bool, default False
        Use the estimate alone and ignore its uncertainty, which is too narrow on little data.

    Returns
    -------
    CountDistribution
        One distribution for each row. For Dask rows its methods give lazy results.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> formula = "claims ~ age + region"
    >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
    >>> new = {"age": [25, 60], "region": ["north", "south"], "years": [1, 1]}
    >>> fit.predict(new).pmf(0).round(1)
    array([0.6, 0.7])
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
    """The distribution of each row's count under the prior alone, which must be proper.

    Parameters
    ----------
    new, exposure, offset
        As in `expected`.
    draws : int, default 4000
        The number of draws from the prior.
    seed : int or numpy.random.Generator, default 0
        For those draws.

    Returns
    -------
    CountDistribution
        One distribution for each row.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> formula = "claims ~ age + region"
    >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
    >>> new = {"age": [25, 60], "region": ["north", "south"], "years": [1, 1]}
    >>> fit.prior_predict(new).ppf(0.25)
    array([0., 0.])
    """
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
    """The mean count at exposure 1 as one covariate varies, the others at their median or mode.

    Parameters
    ----------
    column : str
        The covariate. It takes each of its levels or times, or 100 values across its range.
    by : str, optional
        Another covariate, for each value of which there is a curve.
    level : float, default 0.95
        The probability inside the equal-tailed intervals.
    groups : {"average", "own", "typical"}, optional
        As in `expected`. By default it is "average", or "own" for a column that names groups,
        areas or the times of `ar1`.

    Returns
    -------
    DataFrame
        Any `by`, then `column`, `estimate`, `sd`, `lower` and `upper`.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> formula = "claims ~ age + region"
    >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
    >>> fit.effect("region").round(2)
      region  estimate    sd  lower  upper
    0  north      0.31  0.01   0.28   0.34
    1  south      0.40  0.02   0.37   0.44
    2   west      0.24  0.01   0.22   0.27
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
