"""The rows of a shrinkage fit: how far they moved, and which stand out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import poisson

from countbayes.adjusted.fit import AdjustedFit
from countbayes.errors import InputError, check_limit, check_whole, tail_probabilities
from countbayes.plot import style
from countbayes.shrinkage.fit import ShrinkageFit
from countbayes.tables.columns import numeric_column

_A_FIT = "a fit from cb.shrink"
_SIDES = {"above": ("^", style.RED), "below": ("v", style.COLOURS[2])}
"""The marker and colour of the rows that are flagged on each side."""


def shrinkage(fit: ShrinkageFit, *, true_rates: Any = None) -> Figure:
    """Shrunken against raw rates or, given `true_rates`, both against those."""
    table = style.expect(fit, ShrinkageFit, _A_FIT).summary()
    if true_rates is None:
        axes = style.single("Raw rate", "Shrunken rate")
        style.points(axes, table["raw_rate"], table["estimate"])
    else:
        truth = numeric_column(true_rates, "true_rates", table.index, len(table))
        axes = style.single("True rate", "Estimated rate")
        style.points(axes, truth, table["raw_rate"], color=style.RED, marker="^", label="raw")
        style.points(axes, truth, table["estimate"], label="shrunken")
    return _with_diagonal(axes)


def compare_means(fits: Mapping[str, ShrinkageFit]) -> Figure:
    """The posterior means of two labelled fits to the same rows, the first along the x axis."""
    found = style.labelled(fits, ShrinkageFit, _A_FIT)
    means = [fit.posterior.mean() for fit in found.values()]
    if len(means) != 2 or len(means[0]) != len(means[1]):
        raise InputError('Give two fits to the same rows, as {"label": fit, "other label": other}.')
    x, y = (f"Posterior mean: {label}" for label in found)
    axes = style.single(x, y)
    style.points(axes, *means)
    return _with_diagonal(axes)


def funnel(
    fit: ShrinkageFit, *, above: float | None = None, below: float | None = None, fdr: float = 0.05
) -> Figure:
    """Raw rates by exposure, inside the limits that chance would give around `fit.reference`.

    With `above` or `below`, the rows that `fit.flag` picks are marked. An adjusted fit shows
    counts over expected counts, which is the scale of its thresholds.
    """
    is_adjusted = isinstance(style.expect(fit, ShrinkageFit, _A_FIT), AdjustedFit)
    exposure, centre = fit.exposure, fit.reference
    seen = exposure > 0
    raw = fit.counts / np.where(seen, exposure, 1)
    thresholds = {side: at for side, at in (("above", above), ("below", below)) if at is not None}
    flagged = {
        side: fit.flag(**{side: at}, fdr=fdr)["flagged"].to_numpy() & seen
        for side, at in thresholds.items()
    }
    titles = ("Expected count", "Count / expected") if is_adjusted else ("Exposure", "Raw rate")
    axes = style.single(*titles)
    others = ~np.any([~seen, *flagged.values()], axis=0)
    style.points(axes, exposure[others], raw[others])
    for side, rows in flagged.items():
        marker, colour = _SIDES[side]
        label = f"{side} {thresholds[side]:.4g}, false discovery rate {100 * fdr:g}%"
        if rows.any():
            axes.plot(exposure[rows], raw[rows], marker, color=colour, markersize=5, label=label)
    top = 1.1 * max(raw[seen].max(), centre) or 1.0
    grid = np.geomspace(exposure[seen].min() / 1.2, exposure[seen].max() * 1.2, 200)
    for level, dashes in ((0.95, "--"), (0.998, ":")):
        lower, upper = (_limit(q, centre * grid) / grid for q in tail_probabilities(level))
        look: dict[str, Any] = {"color": style.INK, "linestyle": dashes, "linewidth": 1}
        axes.plot(grid, lower, **look)
        # Where even one event is unlikely the upper limit would bend back toward zero.
        upper = np.maximum.accumulate(upper[::-1])[::-1]
        axes.plot(grid, upper, label=f"{100 * level:g}% limits", **look)
    axes.axhline(centre, **_reference_line(fit))
    axes.set(xscale="log" if grid[-1] > 30 * grid[0] else "linear", ylim=(-0.03 * top, top))
    return style.finish(axes)


def ranked_intervals(fit: ShrinkageFit, *, most: int = 60, level: float = 0.95) -> Figure:
    """Intervals from the highest rate down. Beyond `most` rows, only the two ends are drawn.

    An adjusted fit shows its relative rates, by which it ranks and flags.
    """
    plain = fit.relative if isinstance(fit, AdjustedFit) else fit
    table = style.expect(plain, ShrinkageFit, _A_FIT).summary(level=level)
    table = table.sort_values("estimate", ascending=False, kind="stable")
    rows, half = len(table), check_whole("most", most, 2) // 2
    check_limit("labelled rows", min(rows, most), 500, "Lower most=.")
    y = "Unit, by estimated rate"
    if rows > most:
        table = pd.concat([table.head(half), table.tail(half)])
        y = f"Top and bottom {half} of {rows:,} units"
    rate = "Shrunken rate" if plain is fit else "Relative rate"
    axes = style.interval_rows(table, f"{rate} and {100 * level:g}% interval", y)
    if rows > most:
        axes.axhline(half - 0.5, color=style.GREY, linestyle=":", linewidth=1)
    axes.axvline(fit.reference, **_reference_line(fit))
    return style.finish(axes)


def _reference_line(fit: ShrinkageFit) -> dict[str, Any]:
    return {"color": style.GREY, "linewidth": 1, "label": f"reference, {fit.reference:.4g}"}


def _limit(q: float, mean: Any) -> Any:
    """The Poisson quantile, interpolated so that the funnel is smooth (Spiegelhalter 2005)."""
    count = poisson.ppf(q, mean)
    with np.errstate(all="ignore"):
        return np.maximum(count - (poisson.cdf(count, mean) - q) / poisson.pmf(count, mean), 0)


def _with_diagonal(axes: Axes) -> Figure:
    """The line of equality is drawn without moving the limits."""
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    ends = axes.get_xlim()
    axes.plot(ends, ends, color=style.GREY, linestyle="--", linewidth=1, label="equal")
    return style.finish(axes)
