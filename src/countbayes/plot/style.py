"""The one style. It is set on each figure, never through pyplot or matplotlib's global settings."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from countbayes.errors import InputError, check_limit, described

T = TypeVar("T")

# Okabe and Ito's palette. Overlaid lines differ in their dashes too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLUE, RED = COLOURS[:2]
INK, GREY = "#222222", "#8C8C8C"
_DASHES = ("-", "--", "-.", ":")
_LONGEST_LABEL = 36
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
    return {"color": COLOURS[position % len(COLOURS)], "linestyle": _DASHES[position % 4]}


def literal(label: Any) -> str:
    """A user's label as plain text. A long one loses its middle, as levels differ at the end."""
    text, half = " ".join(str(label).split()), _LONGEST_LABEL // 2
    if len(text) > _LONGEST_LABEL:
        text = f"{text[: half - 1]}…{text[-half:]}"
    return text.replace("$", r"\$")


def labelled(items: T | Mapping[str, T], kind: type[T], what: str) -> dict[str, T]:
    """One item or a dict of them, as a dict. A lone item has an empty label."""
    found = dict(items) if isinstance(items, Mapping) else {"": items}
    if not found:
        raise InputError(f"The dict is empty: this plot needs {what}.")
    return {literal(label): expect(item, kind, what) for label, item in found.items()}


def expect(item: Any, kind: type[T], what: str) -> T:
    if not isinstance(item, kind):
        raise InputError(f"This plot needs {what}, not {described(item)}.")
    return item


def single(x: str, y: str, height: float = 4.2) -> Axes:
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
            ncols=4 if len("".join(entries)) < 60 else 2,
        )  # fmt: skip
    # Labels are written for matplotlib's own text: LaTeX would choke on a _ or a %, or be absent.
    if rcParams["text.usetex"]:
        for text in figure.findobj(Text):
            text.set_usetex(False)
    installed = {font.name for font in font_manager.fontManager.ttflist}
    fallbacks = [name for name in _WIDE_FONTS if name in installed]
    for text in figure.findobj(Text) if fallbacks else []:
        text.set_fontfamily([*text.get_fontfamily(), *fallbacks])
    return figure
