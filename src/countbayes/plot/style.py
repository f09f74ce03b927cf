"""The one style. It is set on each figure, never through pyplot or matplotlib's global settings."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from countbayes.errors import InputError, check_limit, described
from countbayes.numerics import Array
from countbayes.plot.words import plain_number

T = TypeVar("T")

# Okabe and Ito's palette. Overlaid lines differ in their dashes too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLUE, RED = COLOURS[:2]
INK = "#222222"
GREY = "#8C8C8C"
_DASHES = ("-", "--", "-.", ":")
_LONGEST_LABEL = 36
MOST_ROWS = 500
"""Labelled intervals in one figure, which is then over nine feet tall."""
_MARGIN = 0.05
"""Of an axis, beyond its values at each end."""
_LOG_RANGE = 1e8
"""On a log axis, values this far below the largest lie with the zeros."""
_MOST_TICKS = 8
# matplotlib's own font has no Chinese, Japanese or Korean glyphs.
_WIDE_FONTS = (
    "Noto Sans CJK JP", "Noto Sans CJK SC", "Hiragino Sans", "PingFang SC", "Yu Gothic",
    "Microsoft YaHei", "Malgun Gothic", "WenQuanYi Zen Hei", "Arial Unicode MS",
)  # fmt: skip


class Plot(Figure):
    """A figure that a notebook shows without pyplot having been imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def line_style(position: int) -> dict[str, Any]:
    """The colour and dashes of the line at that position among those overlaid."""
    return {"color": COLOURS[position % len(COLOURS)], "linestyle": _DASHES[position % 4]}


def literal(label: Any) -> str:
    """A user's label as plain text. A long one loses its middle, as levels differ at the end."""
    parts = label if isinstance(label, tuple) else (label,)
    return escaped(
        ", ".join(_shortened(part, max(_LONGEST_LABEL // len(parts), 20)) for part in parts)
    )


def _shortened(label: Any, longest: int) -> str:
    text = " ".join(str(label).split())
    half = longest // 2
    return f"{text[: half - 1]}…{text[-half:]}" if len(text) > longest else text


def escaped(text: str) -> str:
    """Text that matplotlib will not take for mathematics."""
    return text.replace("$", r"\$")


def scale(axis: Axis, values: Array, *, is_log: bool) -> None:
    """Fit an axis to `values`, none of them negative, and write its ticks without exponents.

    A log axis gives zeros a place of their own, a short way below the smallest other value.
    """
    name = "x" if axis is axis.axes.xaxis else "y"
    values = values[np.isfinite(values)]
    top = float(values.max(initial=0)) or 1.0
    bottom = float(values.min(initial=top))
    if is_log and bottom < top:
        floor = max(values[values > 0].min(), top / _LOG_RANGE)
        has_zeros = bottom < floor
        set_scale = getattr(axis.axes, f"set_{name}scale")
        if has_zeros:
            set_scale("symlog", linthresh=floor, linscale=0.2)
        else:
            set_scale("log")
        ticks = ([0.0] if has_zeros else []) + _round_values(floor, top)
        axis.set_major_locator(FixedLocator(ticks))
        axis.set_minor_locator(NullLocator())
    elif bottom < top / 2 or bottom == top:
        bottom = 0.0
    transform = axis.get_transform()
    low, high = transform.transform(np.array([bottom, top]))
    margin = _MARGIN * (high - low)
    ends = transform.inverted().transform(np.array([low - margin, high + margin]))
    axis.axes.set(**{f"{name}lim": tuple(ends)})
    axis.set_major_formatter(FuncFormatter(lambda value, _: plain_number(value, 8)))


def _round_values(low: float, high: float) -> list[float]:
    """Ticks for a log axis: as close as 1, 2, 5, 10, or as far apart as their number needs."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in ((1, 2, 5), (1, 3), (1,)):
        ticks = [step * 10.0**power for power in powers for step in steps]
        ticks = [tick for tick in ticks if low <= tick <= high]
        if len(ticks) <= _MOST_TICKS:
            break
    return ticks[:: math.ceil(len(ticks) / _MOST_TICKS) or 1]


def labelled(items: T | Mapping[str, T], kind: type[T], what: str) -> dict[str, T]:
    """One item or a dict of them, as a dict. A lone item has an empty label."""
    found = dict(items) if isinstance(items, Mapping) else {"": items}
    if not found:
        raise InputError(f"The dict is empty: this plot needs {what}.")
    return {literal(label): expect(item, kind, what) for label, item in found.items()}


def expect(item: Any, kind: type[T], what: str) -> T:
    """The item, which is refused unless it is a `kind`. `what` names that kind for the user."""
    if not isinstance(item, kind):
        raise InputError(f"This plot needs {what}, not {described(item)}.")
    return item


def single(x: str, y: str, height: float = 4.2) -> Axes:
    """The axes of a new figure of one panel, with the titles `x` and `y`."""
    axes = Plot(figsize=(6.8, height), layout="constrained").add_subplot()
    axes.set(xlabel=x, ylabel=y)
    return axes


def panels(titles: Sequence[str], x: str, y: str) -> list[Axes]:
    """One panel a title. The figure grows, so that each stays legible."""
    check_limit("panels", len(titles), 100, "Choose some parameters with names=.")
    columns = min(math.ceil(math.sqrt(len(titles))), 5)
    rows = math.ceil(len(titles) / columns)
    figure = Plot(figsize=(max(2.8 * columns, 6), 1.8 * rows + 1.2), layout="constrained")
    figure.supxlabel(x, fontsize=11)
    figure.supylabel(y, fontsize=11)
    grid = [figure.add_subplot(rows, columns, position + 1) for position in range(len(titles))]
    for axes, title in zip(grid, titles, strict=True):
        axes.set_title(literal(title), fontsize=9)
        axes.locator_params(nbins=4)
    return grid


def interval_rows(table: pd.DataFrame, x: str, y: str) -> Axes:
    """A labelled line for each row of a summary, the first on top."""
    axes = single(x, y, height=1.4 + 0.22 * len(table))
    places = np.arange(len(table))
    axes.hlines(places, table["lower"], table["upper"], color=BLUE, linewidth=1.5)
    axes.plot(table["estimate"], places, "o", color=BLUE, markersize=4)
    axes.set_yticks(places, [literal(label) for label in table.index])
    axes.set_ylim(len(table) - 0.4, -0.6)
    return axes


def points(axes: Axes, x: Any, y: Any, **style: Any) -> None:
    """Many points are smaller and rasterised, which keeps SVG and PDF files small."""
    many = len(x) > 500
    look: dict[str, Any] = {
        "color": BLUE,
        "marker": "o",
        "markersize": 3 if many else 5,
        "markeredgewidth": 0,
    }
    axes.plot(x, y, linestyle="", alpha=0.45 if many else 0.8, rasterized=many, **{**look, **style})


def finish(first: Axes) -> Figure:
    """Style every panel of `first`'s figure, and put its legend where it hides nothing."""
    figure = first.figure
    assert isinstance(figure, Figure)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
        axes.grid(color="#E8E8E8", linewidth=0.6)
        axes.set_axisbelow(True)
        if axes.get_xscale() == "log" and axes.get_xlim()[1] > 10 * axes.get_xlim()[0]:
            axes.tick_params(axis="x", which="minor", labelbottom=False)  # they would overlap
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    if entries:
        figure.legend(
            entries.values(), entries, loc="outside upper center", frameon=False, fontsize=9,
            ncols=4 if len("".join(entries)) < 60 else 3 if max(map(len, entries)) < 28 else 2,
        )  # fmt: skip
    if rcParams["text.usetex"] or _wide_fonts():  # finding all the text is slow
        as_plain_text(figure.findobj(Text))
    return figure


def as_plain_text(texts: Sequence[Text]) -> None:
    """Without LaTeX, which would choke on a _ or a %, and with fonts for every script."""
    fallbacks = _wide_fonts()
    for text in texts:
        text.set_usetex(False)
        text.set_fontfamily([*text.get_fontfamily(), *fallbacks])


def _wide_fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [name for name in _WIDE_FONTS if name in installed]
