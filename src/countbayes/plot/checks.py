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

_MOST_BARS = 80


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


def effect(fit: RegressionFit, column: str, *, level: float = 0.95) -> Figure:
    """The mean count as one covariate varies, as `fit.effect(column)` gives it."""
    table = style.expect(fit, RegressionFit, A_FIT).effect(column, level=level)
    values, name = table.iloc[:, 0], style.literal(column)
    mean = f"Mean count and {100 * level:g}% interval"
    table = table.iloc[:, 1:]
    if values.dtype.kind not in "iufM" or len(values) <= 10:
        axes = style.interval_rows(table.set_axis(values), mean, name)
    else:
        axes = style.single(name, mean)
        axes.fill_between(values, table["lower"], table["upper"], color=style.BLUE, alpha=0.2, lw=0)
        axes.plot(values, table["estimate"], color=style.BLUE)
    return style.finish(axes)


def _one_row(whole: CountDistribution, row: int) -> CountDistribution:
    if check_whole("row", row, 0) >= whole.rows:
        raise InputError(f"row is a position, so it must be below {whole.rows:,}, not {row}.")
    return CountDistribution(lambda at: whole.components(at + row), 1, whole.width, whole.shared)
