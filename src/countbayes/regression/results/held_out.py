"""New rows that come with their counts, and what a fit predicts of them."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.predictive import CountDistribution
from countbayes.regression.data.rows import is_table, named
from countbayes.regression.results.predicting import predictions_for, row_means, suits_quadrature
from countbayes.regression.results.prediction import Predictions
from countbayes.regression.results.scenarios import warn_of_gaps
from countbayes.regression.results.thinning import affordable
from countbayes.tables.columns import check_zero_exposure, counts_column, weights_column
from countbayes.tables.formulas import expressions
from countbayes.tables.formulas.unread import response_of
from countbayes.tables.frames import as_frame, is_dask

if TYPE_CHECKING:
    from countbayes.regression.results.fit import RegressionFit

# Rows × draws that a score may cost. It is a mean over rows, so many rows need few draws.
_BUDGET = 8e6
_FEWEST_DRAWS = 80


class Counted(NamedTuple):
    """The arrays cover the `used` rows: those that have a count, a prediction and some exposure."""

    predictions: Predictions
    used: Array
    counts: Array
    weights: Array
    exposure: Array
    """Any offset included."""


def read_counted(
    fit: "RegressionFit",
    new: Any,
    counts: Any = None,
    exposure: Any = None,
    offset: Any = None,
    weights: Any = None,
    groups: str = "own",
) -> Counted:
    """The rows of `new`. Their counts are the formula's left side, unless they are given."""
    if new is None or is_dask(new):
        raise InputError("Give the rows as a table in memory; of a Dask frame, its .compute().")
    reader = fit._model.reader
    name = "counts"
    if reader.matrix_columns and counts is None:
        raise InputError("A design matrix holds no counts. Give them as counts=.")
    if counts is None:
        response = response_of(fit.recipe["formula"])
        name = response.name
        frame = as_frame(new, expressions.variables(response.code))
        counts = expressions.evaluate(response.code, frame, {})
    if not is_table(new):  # a bare matrix has no labels, so its companions go by position
        counts, exposure, offset, weights = map(_unlabelled, (counts, exposure, offset, weights))
    predictions = predictions_for(fit, new, exposure, offset, groups).only()
    rows = predictions.rows
    size = len(rows.labels)
    counts = counts_column(_values(counts, new, "counts"), name, rows.labels, size, missing=True)
    if weights is not None:
        weights = weights_column(_values(weights, new, "weights"), size, rows.labels, missing=True)
    else:
        weights = np.ones(size) if rows.repeats is None else rows.repeats
    exposures = np.full(size, np.nan)
    exposures[rows.complete] = np.exp(rows.offsets["mean"])
    check_zero_exposure(counts * (weights > 0), exposures, rows.labels, name)
    means = row_means(predictions, predictions.raw(fit._point(groups)))[:, 0]
    has_gap = np.isnan(counts + weights + exposures) | np.isnan(means)
    used = np.flatnonzero(~has_gap & (weights > 0) & (exposures > 0))
    if not len(used):
        raise InputError("No row has a count, an exposure and all its covariates. Pass other rows.")
    warn_of_gaps(has_gap, rows.labels)
    return Counted(predictions, used, counts[used], weights[used], exposures[used])


def _unlabelled(values: Any) -> Any:
    return values.to_numpy() if isinstance(values, pd.Series) else values


def _values(option: Any, table: Any, what: str) -> Any:
    """An array as it is, or a column by its name."""
    if isinstance(option, str) and is_table(table):
        table = as_frame(table, [option])
    return named(option, table, what)


def predicted(fit: "RegressionFit", rows: Counted) -> tuple[Array, CountDistribution]:
    """The mean counts of the used rows, and the distributions of all the rows."""
    predictions = rows.predictions
    draws = fit._draws(predictions.groups, fit._estimate.draws)
    draws = affordable(draws, len(predictions.rows.labels), _BUDGET, _FEWEST_DRAWS, None)
    distribution = predictions.distribution(draws, by_quadrature=suits_quadrature(fit))
    if fit._is_gaussian:  # as in `expected`
        means = row_means(predictions, predictions.raw(fit._point("own")))[:, 0]
    else:
        means = distribution.mean()
    return means[rows.used], distribution
