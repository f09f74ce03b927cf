"""A regression's means and contrasts, and its record on held-out rows."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from countbayes.errors import check_limit
from countbayes.plot import style
from countbayes.plot.parameters import A_FIT
from countbayes.regression.results.fit import RegressionFit
from countbayes.regression.results.scores import lift_table
from countbayes.tables.grouping import label_text

_FEWER_ROWS = "Choose some levels with at=."


def means(fit: RegressionFit, column: str, *, level: float = 0.95, **options: Any) -> Figure:
    """Draw the mean count for each value of a column, with its interval.

    Parameters
    ----------
    fit : RegressionFit
        A fit from `cb.regress` or `cb.regress_matrix`.
    column : str
        The covariate whose values are compared.
    level : float, default 0.95
        The probability inside each interval.
    **options
        The options of `fit.means`, such as `by` and `at`.

    Returns
    -------
    Figure
        A line for each row of `fit.means`.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(200, seed=1)
    >>> fit = cb.regress("claims ~ age + region", policies, method="laplace")
    >>> figure = cb.plot.means(fit, "region")
    """
    table = style.expect(fit, RegressionFit, A_FIT).means(column, level=level, **options)
    what = "Total count" if options.get("total") else "Mean count at exposure 1"
    keys = table.index.to_frame(index=False)
    labels = [style.literal(label_text(value)) for value in keys[column]]
    axes = _rows(table, keys.drop(columns=column), labels, what, column, level)
    return style.finish(axes)


def contrasts(fit: RegressionFit, column: str, *, level: float = 0.95, **options: Any) -> Figure:
    """Draw the ratios or differences of the means, with a line at no difference.

    Parameters
    ----------
    fit : RegressionFit
        A fit from `cb.regress` or `cb.regress_matrix`.
    column : str
        The covariate whose values are compared.
    level : float, default 0.95
        The probability inside each interval.
    **options
        The options of `fit.contrasts`, such as `against` and `scale`.

    Returns
    -------
    Figure
        A line for each row of `fit.contrasts`.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(200, seed=1)
    >>> fit = cb.regress("claims ~ age + region", policies, method="laplace")
    >>> figure = cb.plot.contrasts(fit, "region", against="north")
    """
    table = style.expect(fit, RegressionFit, A_FIT).contrasts(column, level=level, **options)
    scale = options.get("scale", "ratio")
    what = f"{scale.capitalize()} of the {'totals' if options.get('total') else 'means'}"
    pairs = zip(table["level"], table["against"], strict=True)
    labels = [" against ".join(style.literal(label_text(side)) for side in pair) for pair in pairs]
    strata = table.iloc[:, : table.columns.get_loc("level")]
    axes = _rows(table, strata, labels, what, column, level)
    if scale == "ratio":
        ratio_axis(axes)
    else:
        axes.axvline(0, color=style.GREY, linewidth=1)
    return style.finish(axes)


def ratio_axis(axes: Axes) -> None:
    """A log scale with plain numbers, and a line at 1."""
    axes.axvline(1, color=style.GREY, linewidth=1)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    wide = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
    axes.xaxis.set_major_locator(MaxNLocator(6) if high < 8 * low else wide)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.8g}"))


def _rows(
    table: pd.DataFrame,
    strata: pd.DataFrame,
    labels: list[str],
    what: str,
    column: str,
    level: float,
) -> Axes:
    """A line for each row, named by its stratum and its label, which must be plain text already."""
    check_limit("intervals", len(table), style.MOST_ROWS, _FEWER_ROWS)
    for name, values in reversed(list(strata.items())):
        shown = (style.literal(f"{name} {label_text(value)}") for value in values)
        labels = [f"{stratum}: {label}" for stratum, label in zip(shown, labels, strict=True)]
    axes = style.interval_rows(
        table, f"{what}, with {100 * level:g}% interval", style.literal(column)
    )
    axes.set_yticklabels(labels)
    for boundary in np.flatnonzero(strata.ne(strata.shift()).any(axis=1))[1:]:
        axes.axhline(boundary - 0.5, color=style.GREY, linewidth=0.6)
    return axes


def lift(
    fit: RegressionFit, new: Any, *, bins: int = 10, level: float = 0.95, **options: Any
) -> Figure:
    """Draw the actual and predicted rates of held-out rows, by predicted rate.

    A steep rise shows that the fit ranks the rows well. Ratios near 1 show that its rates are
    right.

    Parameters
    ----------
    fit : RegressionFit
        A fit from `cb.regress` or `cb.regress_matrix`.
    new : table
        Held-out rows, with their counts.
    bins : int, default 10
        The number of parts, which have equal exposure.
    level : float, default 0.95
        The probability inside the range of each ratio, if the model is right.
    **options
        The options of `fit.score`.

    Returns
    -------
    Figure
        The rates above, and their ratios below.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(200, seed=1)
    >>> fit = cb.regress("claims ~ age + region", policies, method="laplace")
    >>> figure = cb.plot.lift(fit, cb.simulate.claims(200, seed=2), bins=5)
    """
    table = lift_table(style.expect(fit, RegressionFit, A_FIT), new, bins, level, **options)
    figure = style.Plot(figsize=(6.8, 5.6), layout="constrained")
    rates, ratios = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    places = np.arange(1, len(table) + 1)
    rates.bar(places, table["actual"] / table["exposure"], color="#A9CFE5", label="actual")
    predicted = table["expected"] / table["exposure"]
    rates.plot(places, predicted, "o-", color=style.RED, markersize=4, label="predicted")
    rates.set_ylabel("Count for each unit of exposure")
    relative = table.div(table["expected"], axis=0)
    label = f"{100 * level:g}% range if the model is right"
    spans = relative["upper"] - relative["lower"]
    ratios.bar(places, spans, bottom=relative["lower"], color=style.GREY, alpha=0.35, label=label)
    ratios.axhline(1, color=style.GREY, linewidth=1)
    ratios.plot(places, relative["actual"], "o", color=style.BLUE, markersize=5)
    ratios.set(xlabel="Equal parts of the exposure, by predicted rate", ylabel="Actual / predicted")
    ratios.use_sticky_edges = False
    ratios.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return style.finish(rates)
