"""What a regression predicts, and how that compares with the data."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.stats import binom

from countbayes.errors import InputError, check_limit, check_whole
from countbayes.plot import style
from countbayes.plot.parameters import A_FIT
from countbayes.predictive import CountDistribution
from countbayes.regression.results.fit import RegressionFit
from countbayes.regression.results.scenarios import parts_of

_MOST_BARS = 80
_MOST_CURVES = 8
_MOST_BINS = 1000
_FEW_VALUES = 10
"""A number with no more values than this is drawn as a factor is."""


def predictive(
    distributions: CountDistribution | Mapping[str, CountDistribution], *, row: int = 0
) -> Figure:
    """Draw the probability of each count for one row of a prediction.

    Parameters
    ----------
    distributions : CountDistribution or dict
        A result of `fit.predict`, or a dict from label to one, to draw side by side.
    row : int, default 0
        The row's position.

    Returns
    -------
    Figure
        A bar for each count or, beyond 80 counts, for each bin.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(200, seed=1)
    >>> fit = cb.regress("claims ~ age + region", policies, method="laplace")
    >>> figure = cb.plot.predictive(fit.predict(policies), row=2)
    """
    found = style.labelled(distributions, CountDistribution, "a result of fit.predict")
    found = {label: _one_row(distribution, row) for label, distribution in found.items()}
    ends = np.array([distribution.ppf([0.0005, 0.999]) for distribution in found.values()])
    if not np.isfinite(ends).all():
        raise InputError(f"The row at position {row} has no prediction. Fill its missing values.")
    # A wide distribution is drawn in equal bins of counts.
    step = np.ceil((np.ptp(ends) + 1) / _MOST_BARS)
    starts = np.arange(ends.min(), ends.max() + 1, step)
    axes = style.single("Count" if step == 1 else f"Count, in bins of {step:,.0f}", "Probability")
    width = 0.85 * step / len(found)
    for position, (label, distribution) in enumerate(found.items()):
        heights = np.diff(distribution.cdf(np.append(starts, starts[-1] + step) - 1)[0])
        centres = starts + (step - 1) / 2 + width * (position - (len(found) - 1) / 2)
        axes.bar(centres, heights, width, color=style.line_style(position)["color"], label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return style.finish(axes)


def rootogram(fit: RegressionFit) -> Figure:
    """Hang the observed frequency of each count from the expected one.

    In a good fit the bars end near zero. A bar that ends below zero is a count that the model
    expects too seldom.

    Parameters
    ----------
    fit : RegressionFit
        A fit from `cb.regress` or `cb.regress_matrix`.

    Returns
    -------
    Figure
        The square roots of both frequencies, by count.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(200, seed=1)
    >>> fit = cb.regress("claims ~ age + region", policies, method="laplace")
    >>> figure = cb.plot.rootogram(fit)
    """
    table = style.expect(fit, RegressionFit, A_FIT).check().frequencies
    observed, expected = np.sqrt(table[["observed", "expected"]].to_numpy(float).T)
    axes = style.single("Count", "Square root of the number of rows")
    counts = np.arange(len(table))
    axes.bar(counts, observed, 0.85, expected - observed, color="#A9CFE5", label="observed")
    axes.plot(counts, expected, "o-", color=style.RED, markersize=3, label="expected")
    axes.axhline(0, color=style.INK, linewidth=1)
    axes.use_sticky_edges = False
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if table.index.dtype == "interval":  # the bars are ranges, with ticks where they start
        step = 1 + len(table) // 6
        axes.set_xticks(counts[::step] - 0.5, [f"{edge:,}" for edge in table.index.left[::step]])
    return style.finish(axes)


def pit(fit: RegressionFit, *, bins: int = 10) -> Figure:
    """Draw a histogram of the non-randomised probability integral transform.

    It is flat in a good fit, and U-shaped if the counts are overdispersed.

    Parameters
    ----------
    fit : RegressionFit
        A fit from `cb.regress` or `cb.regress_matrix`.
    bins : int, default 10
        The number of bars.

    Returns
    -------
    Figure
        The bars, and the 95% range that a right model would give them.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(200, seed=1)
    >>> fit = cb.regress("claims ~ age + region", policies, method="laplace")
    >>> figure = cb.plot.pit(fit)
    """
    checks = style.expect(fit, RegressionFit, A_FIT).check()
    check_limit("bins", check_whole("bins", bins), _MOST_BINS, "Lower bins=.")
    counts = checks._pit_histogram(bins)
    edges = np.linspace(0, 1, bins + 1)
    axes = style.single("Probability integral transform", "Rows")
    axes.bar(edges[:-1], counts, 1 / bins, align="edge", color=style.BLUE, edgecolor="white")
    low, high = binom.interval(0.95, round(counts.sum()), 1 / bins)
    axes.axhspan(low, high, color=style.GREY, alpha=0.35, label="95% range if the model is right")
    axes.set_xlim(0, 1)
    return style.finish(axes)


def effect(
    fit: RegressionFit, column: str, *, by: str | None = None, level: float = 0.95
) -> Figure:
    """Draw the mean count as one covariate varies, as `fit.effect` gives it.

    Parameters
    ----------
    fit : RegressionFit
        A fit from `cb.regress` or `cb.regress_matrix`.
    column : str
        The covariate that varies.
    by : str, optional
        A column with a curve for each of its levels. By default it is the `by` of the covariate's
        own curve or series, if that has few levels.
    level : float, default 0.95
        The probability inside each interval.

    Returns
    -------
    Figure
        A curve with a band or, for a factor or a few numbers, an interval for each value.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(200, seed=1)
    >>> fit = cb.regress("claims ~ age + region", policies, method="laplace")
    >>> figure = cb.plot.effect(fit, "age")
    """
    by = by or _own_series(style.expect(fit, RegressionFit, A_FIT), column)
    table = fit.effect(column, by=by, level=level)
    labels = table.iloc[:, :-4]
    table = table.iloc[:, -4:]
    values = labels.iloc[:, -1]
    name = style.literal(column)
    mean = f"Mean count and {100 * level:g}% interval"
    if values.dtype.kind not in "iufM" or values.nunique() <= _FEW_VALUES:
        rows = labels.astype(str).agg(", ".join, axis=1) if labels.shape[1] > 1 else values
        return style.finish(style.interval_rows(table.set_axis(rows), mean, name))
    axes = style.single(name, mean)
    curves = table.groupby(labels.iloc[:, 0] if labels.shape[1] > 1 else np.zeros(len(table)))
    check_limit("curves", len(curves), _MOST_CURVES, "Plot some of fit.effect() yourself.")
    for position, (value, curve) in enumerate(curves):
        look = style.line_style(position)
        at = values[curve.index]
        axes.fill_between(at, curve["lower"], curve["upper"], color=look["color"], alpha=0.2, lw=0)
        label = style.literal(f"{by} {value}") if len(curves) > 1 else None
        axes.plot(at, curve["estimate"], label=label, **look)
    return style.finish(axes)


def _own_series(fit: RegressionFit, column: str) -> str | None:
    """The `by` of a curve or a series in `column`, if it has few enough levels to draw."""
    reader = fit._model.reader
    for part in parts_of(reader, "s", "ar1", "rw"):
        if part.columns and part.argument == column:
            return part.columns[0] if len(reader.levels[part.group]) <= _MOST_CURVES else None
    return None


def _one_row(whole: CountDistribution, row: int) -> CountDistribution:
    if check_whole("row", row, 0) >= whole.rows:
        raise InputError(f"row is a position, so it must be below {whole.rows:,}, not {row}.")
    return CountDistribution(lambda at: whole._components(at + row), 1, whole._width, whole._shared)
