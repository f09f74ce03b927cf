"""Residuals against the fitted means, a covariate or time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from scipy.special import ndtri

from countbayes.errors import InputError, check_limit
from countbayes.numerics import Array, Seed
from countbayes.plot import style
from countbayes.plot.parameters import A_FIT
from countbayes.regression.data.dependence import as_labels, as_times, column_name
from countbayes.regression.results.fit import RegressionFit
from countbayes.regression.results.residuals import fitted_means
from countbayes.tables.dates import as_days
from countbayes.tables.grouping import label_text

# Enough rows in each bin for its mean to say something, and no more bins than the eye can follow.
_ROWS_A_BIN = 12
_MOST_BINS = 25
_MOST_LEVELS = 100
_Z_95 = float(ndtri(0.975))


def residuals(
    fit: RegressionFit, against: Any = None, *, kind: str = "quantile", seed: Seed = 0
) -> Figure:
    """Draw each row's residual, and their mean in bins.

    In a good fit the binned means stay near 0.

    Parameters
    ----------
    fit : RegressionFit
        A fit from `cb.regress` or `cb.regress_matrix`.
    against : str or array of shape (rows,), optional
        A column's name or its values: numbers, dates or labels. By default it is the fitted mean
        count.
    kind : {"quantile", "pearson", "deviance"}, default "quantile"
        The kind of residual, as in `fit.residuals`.
    seed : int or Generator, default 0
        The seed that randomises quantile residuals.

    Returns
    -------
    Figure
        The residuals, and their binned means with 95% intervals.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(200, seed=1)
    >>> fit = cb.regress("claims ~ age + region", policies, method="laplace")
    >>> figure = cb.plot.residuals(fit, "age")
    """
    found = style.expect(fit, RegressionFit, A_FIT).residuals(kind, seed=seed)
    axes = style.single("", f"{kind.capitalize()} residual")
    places, is_level = _places(axes, fit, against, found.index)
    is_shown = np.isfinite(found.to_numpy() + places)
    if not is_shown.any():
        raise InputError("against has no value in any fitted row. Choose another column.")
    places = places[is_shown]
    values = found.to_numpy()[is_shown]
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(places)) * is_level
    style.points(axes, places + jitter, values)
    axes.axhline(0, color=style.GREY, linewidth=1)
    _binned_means(axes, places, values, is_level)
    return style.finish(axes)


def _places(axes: Axes, fit: RegressionFit, against: Any, labels: pd.Index) -> tuple[Array, bool]:
    """Where each row lies along the axis, which is set up here; and whether those are levels."""
    if against is None:
        means = fitted_means(fit)
        is_wide = np.nanmax(means) > 30 * np.nanmin(means) > 0
        axes.set(xlabel="Fitted mean count", xscale="log" if is_wide else "linear")
        return means, False
    given = fit._model.source.values(against)
    levels = as_labels(given, labels)
    axes.set_xlabel(style.literal(column_name(given)).replace("the given labels", "Given values"))
    distinct = levels.categories.to_series()
    if as_days(distinct) is not None:  # matplotlib too counts days from 1970
        locator = AutoDateLocator()  # type: ignore[no-untyped-call]
        formatter = ConciseDateFormatter(locator)  # type: ignore[no-untyped-call]
        axes.xaxis.set(major_locator=locator, major_formatter=formatter)
        return as_times(given, labels), False
    if pd.api.types.infer_dtype(distinct) in ("integer", "floating", "mixed-integer-float"):
        return as_times(given, labels), False
    check_limit("levels", len(distinct), _MOST_LEVELS, "Plot against a coarser column.")
    order = pd.factorize(pd.Series(given), sort=True)[1].tolist()
    names = [style.literal(label_text(level)) for level in order]
    axes.set_xticks(range(len(order)), names, rotation=90 * (len("".join(names)) > 60))
    codes = levels.reorder_categories(order).codes
    return np.where(codes < 0, np.nan, codes), True


def _binned_means(axes: Axes, places: Array, values: Array, is_level: bool) -> None:
    bins = places
    if not is_level and len(np.unique(places)) > _MOST_BINS:
        count = int(np.clip(len(places) // _ROWS_A_BIN, 1, _MOST_BINS))
        bins = np.searchsorted(np.quantile(places, np.arange(1, count) / count), places)
    rows = pd.DataFrame({"place": places, "value": values}).groupby(bins)
    half_width = _Z_95 * values.std() / np.sqrt(rows.size())
    axes.errorbar(
        rows["place"].median(),
        rows["value"].mean(),
        half_width,
        fmt="o" if is_level else "o-",
        color=style.RED,
        markersize=4,
        linewidth=1.2,
        label="mean, with 95% interval",
    )
