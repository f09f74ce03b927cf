"""The rows of a shrinkage fit: how far they moved, and which stand out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from countbayes.adjusted.fit import AdjustedFit
from countbayes.errors import InputError, check_limit, check_whole, tail_probabilities
from countbayes.numerics import Array
from countbayes.numerics.threads import numerical
from countbayes.plot import style
from countbayes.plot.labels import name_points
from countbayes.plot.standing import MARKS, Standing
from countbayes.plot.words import Words, capitalised
from countbayes.shrinkage.results.fit import ShrinkageFit
from countbayes.shrinkage.results.limits import chance_limits, spread_limits
from countbayes.tables.columns import numeric_column

_A_FIT = "a fit from cb.shrink"
_LOG_SIZES = 30
"""Exposures that span more than this ratio get a log axis."""
_LOG_RATES = 8
"""So do rates of which the highest is this many times the reference."""
_MOST_NAMED = 12
"""More names would bury the funnel."""
_MOST_TRIED = 60
"""Flagged units for whose names room is sought."""
_LIMIT_POINTS = 80
_CHANCE_LEVELS = {0.95: "--", 0.998: ":"}
"""The usual two, near two and three SDs, with their dashes."""
_SPREAD_LEVEL = 0.95
_LEGEND_INCHES = 0.5


def shrinkage(
    fit: ShrinkageFit, *, true_rates: Any = None, per: float | None = 1, event: str | None = None
) -> Figure:
    """Draw the shrunken rates against the raw ones, or both against the truth.

    Parameters
    ----------
    fit : ShrinkageFit or AdjustedFit
        A fit from `cb.shrink` or `cb.shrink_adjusted`.
    true_rates : array of shape (rows,), optional
        The true rates of a simulation.
    per : float or None, default 1
        Rates are drawn per this much exposure. None picks a multiplier that suits them.
    event : str, optional
        What is counted, such as "deaths". By default it comes from the name of the counts.

    Returns
    -------
    Figure
        A point for each unit, and the line of equality.

    Examples
    --------
    >>> import countbayes as cb
    >>> districts = cb.simulate.districts(30, seed=1)
    >>> fit = cb.shrink(districts["cases"], districts["expected"], prior="gamma")
    >>> figure = cb.plot.shrinkage(fit, true_rates=districts["true_risk"])
    """
    style.expect(fit, ShrinkageFit, _A_FIT)
    if isinstance(fit, AdjustedFit):
        words = Words.of_plain_rates(fit, per, event, None)
    else:
        words = Words.of(fit, per, event)
    table = fit.summary(per=words.per)
    if true_rates is not None:
        truth = words.per * numeric_column(true_rates, "true_rates", table.index, len(table))
        axes = style.single(f"True {words.rate}", f"Estimated {words.rate}")
        style.points(axes, truth, table["raw_rate"], color=style.RED, marker="^", label="raw")
        style.points(axes, truth, table["estimate"], label="shrunken")
        return _with_diagonal(axes)
    name = style.escaped(words.axis)
    axes = style.single(f"{name}, raw", f"Shrunken {words.rate}")
    style.points(axes, table["raw_rate"], table["estimate"])
    is_log = table["raw_rate"].max() > _LOG_RATES * table["estimate"].median()
    style.scale(axes.xaxis, table["raw_rate"].to_numpy(), is_log=is_log)
    style.scale(axes.yaxis, table["estimate"].to_numpy(), is_log=is_log)
    return _with_diagonal(axes)


def compare_means(fits: Mapping[str, ShrinkageFit]) -> Figure:
    """Draw the posterior means of one fit against those of another.

    Parameters
    ----------
    fits : dict
        Two fits to the same rows, by label. The first goes along the x axis.

    Returns
    -------
    Figure
        A point for each unit, and the line of equality.

    Examples
    --------
    >>> import countbayes as cb
    >>> districts = cb.simulate.districts(30, seed=1)
    >>> fit = cb.shrink(districts["cases"], districts["expected"], prior="gamma")
    >>> other = cb.shrink(districts["cases"], districts["expected"], prior="npmle")
    >>> figure = cb.plot.compare_means({"gamma": fit, "NPMLE": other})
    """
    found = style.labelled(fits, ShrinkageFit, _A_FIT)
    means = [fit.posterior.mean() for fit in found.values()]
    if len(means) != 2 or len(means[0]) != len(means[1]):
        raise InputError('Give two fits to the same rows, as {"label": fit, "other label": other}.')
    x, y = (f"Posterior mean: {label}" for label in found)
    axes = style.single(x, y)
    style.points(axes, *means)
    return _with_diagonal(axes)


@numerical
def funnel(
    fit: ShrinkageFit,
    *,
    above: float | None = None,
    below: float | None = None,
    fdr: float = 0.05,
    per: float | None = 1,
    event: str | None = None,
    unit: str | None = None,
) -> Figure:
    """Draw raw rates by exposure, with the limits of chance and the range of real spread.

    The lines are 95% and 99.8% Poisson limits around `fit.reference` (Spiegelhalter 2005). The
    shaded range holds 95% of units under the fitted prior. An adjusted fit shows counts over
    expected counts, which is the scale of its thresholds.

    Parameters
    ----------
    fit : ShrinkageFit or AdjustedFit
        A fit from `cb.shrink` or `cb.shrink_adjusted`.
    above, below : float, optional
        Thresholds as in `fit.flag`, per unit of exposure. Each is drawn, and the units that it
        flags are marked.
    fdr : float, default 0.05
        The false discovery rate of the flags on each side.
    per : float or None, default 1
        Rates are drawn per this much exposure. None picks a multiplier that suits them.
    event : str, optional
        What is counted, such as "deaths". By default it comes from the name of the counts.
    unit : str, optional
        What a row is, such as "county". By default it comes from the name of the index.

    Returns
    -------
    Figure
        A point for each unit. The clearest of the flagged units are named.

    Examples
    --------
    >>> import countbayes as cb
    >>> districts = cb.simulate.districts(30, seed=1)
    >>> fit = cb.shrink(districts["cases"], districts["expected"], prior="gamma")
    >>> figure = cb.plot.funnel(fit, above=1.2)
    """
    words = Words.of(style.expect(fit, ShrinkageFit, _A_FIT), per, event, unit)
    standing = Standing.of(fit, above, below, fdr)
    standing.query_scale(fit, words)
    return draw_funnel(fit, standing, words)


@numerical
def ranked_intervals(
    fit: ShrinkageFit,
    *,
    most: int = 60,
    level: float = 0.95,
    above: float | None = None,
    below: float | None = None,
    fdr: float = 0.05,
    per: float | None = 1,
    event: str | None = None,
    unit: str | None = None,
) -> Figure:
    """Draw each unit's interval, from the highest rate down.

    An adjusted fit shows its relative rates, by which it ranks and flags.

    Parameters
    ----------
    fit : ShrinkageFit or AdjustedFit
        A fit from `cb.shrink` or `cb.shrink_adjusted`.
    most : int, default 60
        Of more units than this, only the top and the bottom are drawn.
    level : float, default 0.95
        The probability inside each interval.
    above, below : float, optional
        Thresholds as in `fit.flag`, per unit of exposure. Each is drawn, and the units that it
        flags are marked.
    fdr : float, default 0.05
        The false discovery rate of the flags on each side.
    per : float or None, default 1
        Rates are drawn per this much exposure. None picks a multiplier that suits them.
    event : str, optional
        What is counted, such as "deaths". By default it comes from the name of the counts.
    unit : str, optional
        What a row is, such as "county". By default it comes from the name of the index.

    Returns
    -------
    Figure
        A labelled line for each unit, and an upright one at `fit.reference`.

    Examples
    --------
    >>> import countbayes as cb
    >>> districts = cb.simulate.districts(30, seed=1)
    >>> fit = cb.shrink(districts["cases"], districts["expected"], prior="gamma")
    >>> figure = cb.plot.ranked_intervals(fit, most=10)
    """
    words = Words.of(style.expect(fit, ShrinkageFit, _A_FIT), per, event, unit)
    drawn = min(len(fit.counts), check_whole("most", most, 2))
    check_limit("labelled rows", drawn, style.MOST_ROWS, "Lower most=.")
    plain = fit.relative if isinstance(fit, AdjustedFit) else fit
    table = plain.summary(level, per=words.per)
    standing = Standing.of(fit, above, below, fdr)
    standing.query_scale(fit, words)
    return draw_ranked(fit, table, standing, words, most, level)


def draw_funnel(fit: ShrinkageFit, standing: Standing, words: Words) -> Figure:
    """`funnel`, for flags that have been found."""
    seen = np.flatnonzero(fit.exposure > 0)
    exposure = fit.exposure[seen]
    raw = words.per * fit.counts[seen] / exposure
    sides = standing.side[seen]
    axes = style.single(style.escaped(words.size), style.escaped(words.axis), height=4.8)
    style.points(axes, exposure[sides == ""], raw[sides == ""])
    for side, (marker, colour) in MARKS.items():
        if (rows := sides == side).any():
            label = f"stands out {side}"
            axes.plot(exposure[rows], raw[rows], marker, color=colour, ms=5, zorder=3, label=label)
    grid = np.geomspace(exposure.min() / 1.2, exposure.max() * 1.2, _LIMIT_POINTS)
    _draw_limits(axes, fit, grid, words)
    standing.draw_lines(axes, fit, words, upright=False)
    lines = words.per * np.array([fit.reference, *standing.thresholds.values()])
    style.scale(axes.xaxis, exposure, is_log=grid[-1] > _LOG_SIZES * grid[0])
    style.scale(axes.yaxis, np.append(raw, lines), is_log=raw.max() > _LOG_RATES * lines[0])
    figure = style.finish(axes)
    if not standing.thresholds:
        return figure
    named = _clearest(fit, standing, seen)
    labels = seen[named] if fit.labels is None else fit.labels[seen[named]]
    names = dict(zip(named.tolist(), map(style.literal, labels), strict=True))
    name_points(axes, np.column_stack([exposure, raw]), names, _MOST_NAMED)
    return figure


def draw_ranked(
    fit: ShrinkageFit,
    summary: pd.DataFrame,
    standing: Standing,
    words: Words,
    most: int,
    level: float,
) -> Figure:
    """`ranked_intervals`, for a `summary` on the scale of `words`, and flags already found."""
    table = summary.assign(side=standing.side)
    table = table.sort_values("estimate", ascending=False, kind="stable")
    half = most // 2
    y = f"{capitalised(words.unit)}, by estimated {words.rate}"
    if len(summary) > most:
        table = pd.concat([table.head(half), table.tail(half)])
        y = f"Top and bottom {half} of {words.counted(len(summary))}"
    x = f"{words.axis}\nEstimate and {100 * level:g}% interval"
    axes = style.interval_rows(table, style.escaped(x), style.escaped(y))
    for side, (marker, colour) in MARKS.items():
        if len(places := np.flatnonzero(table["side"] == side)):
            rows = table.iloc[places]
            axes.hlines(places, rows["lower"], rows["upper"], color=colour, linewidth=1.8)
            label = f"stands out {side}"
            axes.plot(rows["estimate"], places, marker, color=colour, ms=7, label=label)
    if len(summary) > most:
        axes.axhline(half - 0.5, color=style.GREY, linestyle=":", linewidth=1)
    standing.draw_lines(axes, fit, words, upright=True)
    lines = words.per * np.array([fit.reference, *standing.thresholds.values()])
    ends = np.append(table[["lower", "upper"]], lines)
    style.scale(axes.xaxis, ends, is_log=table["estimate"].max() > _LOG_RATES * lines[0])
    figure = style.finish(axes)
    figure.set_figheight(figure.get_figheight() + _LEGEND_INCHES)
    return figure


def _draw_limits(axes: Axes, fit: ShrinkageFit, grid: Array, words: Words) -> None:
    def as_rates(counts: Array) -> tuple[Array, Array]:
        lower, upper = words.per * counts / grid
        # Where even one event is unlikely the upper limit would bend back toward zero.
        return lower, np.where(counts[1] < 1, np.maximum.accumulate(upper[::-1])[::-1], upper)

    tails = np.array(tail_probabilities(_SPREAD_LEVEL))
    label = f"{_SPREAD_LEVEL:.0%} range with real spread"
    band = as_rates(spread_limits(fit, grid, tails))
    axes.fill_between(grid, *band, color=style.BLUE, alpha=0.13, linewidth=0, label=label)
    for level, dashes in _CHANCE_LEVELS.items():
        lower, upper = as_rates(chance_limits(fit, grid, np.array(tail_probabilities(level))))
        look: dict[str, Any] = {"color": style.INK, "linestyle": dashes, "linewidth": 0.9}
        axes.plot(grid, lower, **look)
        axes.plot(grid, upper, label=f"{100 * level:g}% limits of chance", **look)


def _clearest(fit: ShrinkageFit, standing: Standing, seen: Array) -> Array:
    """Places among `seen` of the flagged units: the highest and the lowest, in turn."""
    estimates = fit.posterior.mean()[seen]
    turns = np.full(len(seen), np.inf)
    for side, sign in (("above", -1), ("below", 1)):
        rows = np.flatnonzero(standing.side[seen] == side)
        turns[rows[np.argsort(sign * estimates[rows])]] = np.arange(len(rows))
    order = np.argsort(turns, kind="stable")[:_MOST_TRIED]
    return np.asarray(order[np.isfinite(turns[order])])


def _with_diagonal(axes: Axes) -> Figure:
    """The line of equality is drawn without moving the limits."""
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    low, high = axes.get_xlim()
    # Enough points for the line to bend, where the two axes have different scales.
    ends = np.union1d(np.linspace(low, high, 50), abs(high) * np.geomspace(1e-8, 1, 200))
    axes.plot(ends, ends, color=style.GREY, linestyle="--", linewidth=1, label="equal")
    return style.finish(axes)
