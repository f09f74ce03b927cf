"""What a page is made of. A plain string is a paragraph; the template escapes all text."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from countbayes.results import format_number

MOST_ROWS = 500


@dataclass(frozen=True)
class Bullets:
    """A list of sentences."""

    lines: list[str]


@dataclass(frozen=True)
class Facts:
    """A list of names, each with its value."""

    pairs: dict[str, str]


@dataclass(frozen=True)
class Table:
    """Cells that are formatted already. `is_text` says which columns hold no numbers."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    is_text: list[bool]
    marks: list[str] | None = None
    """Each row's side, "above", "below" or "". A table that has these sorts and searches."""
    is_folded: bool = False
    """Whether the reader must open it."""


@dataclass(frozen=True)
class Picture:
    """A plot, as SVG."""

    caption: str
    svg: str


Block = str | Bullets | Facts | Table | Picture


@dataclass(frozen=True)
class Content:
    """The blocks of each of the page's sections."""

    title: str
    warnings: list[str]
    findings: list[Block]
    plots: list[Block]
    checks: list[Block]
    estimates: list[Block]
    method: list[Block]
    heading: list[str] | None = None
    """What is shown of the printed fit's heading, if not all of it."""


def number(value: float) -> str:
    """To four significant digits, with thousands marked."""
    if math.isnan(value):
        return "–"
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else format_number(value)


def p_value(value: float) -> str:
    """Without the digits of one that is tiny."""
    return "< 0.001" if value < 0.001 else number(value)


def percent(share: float) -> str:
    """As in "95%"."""
    return f"{100 * share:g}%"


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "2,000 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def label(value: Any) -> str:
    """A row's label, with the parts of a tuple joined."""
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def interval_columns(level: float) -> dict[str, str]:
    """The titles of an interval's two columns."""
    return {"lower": f"{percent(level)} lower", "upper": f"{percent(level)} upper"}


def table(
    caption: str,
    frame: pd.DataFrame,
    first: str,
    columns: Mapping[str, str],
    show: Callable[[float], str] = number,
) -> Table:
    """The frame's labels under `first`, then those of `columns` that it has, renamed."""
    if len(frame) > MOST_ROWS:
        caption += f" Only the first {MOST_ROWS} of {len(frame):,} are listed."
    shown = frame[[name for name in columns if name in frame]].head(MOST_ROWS)
    rows = [
        [label(name), *(cell if isinstance(cell, str) else show(cell) for cell in cells)]
        for name, *cells in shown.itertuples()
    ]
    is_text = [not pd.api.types.is_numeric_dtype(kind) for kind in shown.dtypes]
    return Table(caption, [first, *(columns[name] for name in shown)], rows, [True, *is_text])
