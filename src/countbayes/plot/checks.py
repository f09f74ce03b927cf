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

_MOST_BARS, _MOST_CURVES = 80, 8


def predictive(
    distributions: CountDistribution | Mapping[str, CountDistribution], *, row: int = 0
) -> Figure:
    """The probability of each count for the row at that position; a dict is drawn side by side."""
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
    """Observed frequencies hung from the expected ones: in a good fit the bars end near zero."""
    table = style.expect(fit, RegressionFit, A_FIT).check().frequencies
    observed, expected = np.sqrt(table[["observed", "expected"]].to_numpy(float).T)
    axes = style.single("Count", "Square root of the number of rows")
    counts = table.index.to_numpy()
    axes.bar(counts, observed, 0.85, expected - observed, color="#A9CFE5", label="observed")
    axes.plot(counts, expected, "o-", color=style.RED, markersize=3, label="expected")
    axes.axhline(0, color=style.INK, linewidth=1)
    axes.use_sticky_edges = False
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return style.finish(axes)


def pit(fit: RegressionFit, *, bins: int = 10) -> Figure:
    """The PIT histogram: flat in a good fit, U-shaped if the data are overdispersed."""
    checks = style.expect(fit, RegressionFit, A_FIT).check()
    check_limit("bins", check_whole("bins", bins), 1000, "Lower bins=.")
    counts, edges = checks._pit_histogram(bins), np.linspace(0, 1, bins + 1)
    axes = style.single("Probability integral transform", "Rows")
    axes.bar(edges[:-1], counts, 1 / bins, align="edge", color=style.BLUE, edgecolor="white")
    low, high = binom.interval(0.95, round(counts.sum()), 1 / bins)
    axes.axhspan(low, high, color=style.GREY, alpha=0.35, label="95% range if the model is right")
    axes.set_xlim(0, 1)
    return style.finish(axes)


def effect(
    fit: RegressionFit, column: str, *, by: str | None = None, level: float = 0.95
) -> Figure:
    """The mean count as one covariate varies, as `fit.effect(column, by=by)` gives it.

    A curve or a series that has one for each of a few levels is drawn for each, by default.
    """
    by = by or _own_series(style.expect(fit, RegressionFit, A_FIT), column)
    table = fit.effect(column, by=by, level=level)
    labels, table = table.iloc[:, :-4], table.iloc[:, -4:]
    values, name = labels.iloc[:, -1], style.literal(column)
    mean = f"Mean count and {100 * level:g}% interval"
    if values.dtype.kind not in "iufM" or values.nunique() <= 10:
        rows = labels.astype(str).agg(", ".join, axis=1) if labels.shape[1] > 1 else values
        return style.finish(style.interval_rows(table.set_axis(rows), mean, name))
    axes = style.single(name, mean)
    curves = table.groupby(labels.iloc[:, 0] if labels.shape[1] > 1 else np.zeros(len(table)))
    check_limit("curves", len(curves), _MOST_CURVES, "Plot some of fit.effect() yourself.")
    for position, (value, curve) in enumerate(curves):
        look, at = style.line_style(position), values[curve.index]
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
    return CountDistribution(lambda at: whole.components(at + row), 1, whole.width, whole.shared)
