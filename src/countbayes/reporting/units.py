"""Each unit's numbers as a reader would write them, and the league table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from countbayes.plot.words import Words, capitalised, plain_number
from countbayes.reporting import content
from countbayes.reporting.content import Table, percent

_MOST_UNITS = 5_000
"""Up to this many are all listed, in a page of about a megabyte."""
_AT_EACH_END = 50
"""Of more units, these are listed besides the flagged ones."""
_MOST_FLAGGED = 100_000
"""These make a page of about 25 megabytes, which is as much as mail carries."""
_MOST_DECIMALS = 12
_CERTAIN = 0.999


@dataclass(frozen=True)
class Decimals:
    """Writes numbers of one kind, all to the same number of `places`."""

    places: int

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Decimals":
        """Enough for two digits of the typical estimate, and of its interval's half-width."""
        sizes = [table["estimate"].abs().median(), (table["upper"] - table["lower"]).median() / 2]
        smallest = min((size for size in sizes if 0 < size < np.inf), default=1)
        return cls(int(np.clip(1 - math.floor(math.log10(smallest)), 0, _MOST_DECIMALS)))

    def __call__(self, value: float) -> str:
        """A value that would round to 0 keeps a digit of its own."""
        if not 10.0**-self.places <= abs(value) < 1e15 and value:
            return plain_number(value, 1)
        return f"{value:,.{self.places}f}".replace("-", "−")


def amount(value: Any) -> str:
    """A count or an exposure."""
    return plain_number(float(value), 4)


def league_table(units: pd.DataFrame, words: Words, plain: Words | None, level: float) -> Table:
    """Every flagged unit and, unless they are too many, every other.

    `units` is a summary on the scale of `words` with `side`, `probability` and `excess`. It may
    have EBGM with its quantiles and `is_signal`, and a `plain_rate` in the words `plain`.
    """
    ranked = units.sort_values("estimate", ascending=False, kind="stable")
    ranks = ranked["estimate"].rank(ascending=False, method="min").to_numpy()
    ranked, caption = _listed(ranked.assign(rank=ranks), words)
    rate = Decimals.of(units)
    has_scores = "EBGM" in ranked
    # What a reader wants first comes first, where a narrow screen still shows it.
    columns: dict[str, tuple[str, Callable[[Any], str]]] = {
        "rank": ("Rank", amount),
        "estimate": (f"Estimated {words.rate}", rate),
    }
    if has_scores:  # they hold an interval of their own
        columns |= {name: (name, rate) for name in ("EBGM", "EB05", "EB95")}
    else:
        columns |= {end: (title, rate) for end, title in content.interval_columns(level).items()}
    columns |= {
        "side": ("Stands out", str),
        "probability": ("Probability", _probability),
        "count": (capitalised(words.event), amount),
        "exposure": ("Expected" if words.is_ratio else words.size, amount),
        "raw_rate": (f"Raw {words.rate}", rate),
    }
    caption += f" {capitalised(words.rate)}s are {_scale(words)}."
    if not has_scores:
        columns["excess"] = (f"Excess {words.event}", _excess)
        caption += (
            f" The excess is the estimated number of {words.event} beyond those at the reference "
            f"{words.rate}."
        )
    if plain is not None:
        columns["plain_rate"] = (plain.axis, plain_number)
    if not words.has_exposure:
        del columns["exposure"]
    cells = [map(show, ranked[name].tolist()) for name, (_, show) in columns.items()]
    rows = zip(map(content.label, ranked.index), *cells, strict=True)
    return Table(
        caption,
        [capitalised(words.unit), *(title for title, _ in columns.values())],
        list(map(list, rows)),
        [True, *(name == "side" for name in columns)],
        marks=ranked["side"].tolist(),
    )


def _scale(words: Words) -> str:
    return f"observed over expected {words.event}" if words.is_bare_ratio else words.measure


def _listed(ranked: pd.DataFrame, words: Words) -> tuple[pd.DataFrame, str]:
    if len(ranked) <= _MOST_UNITS:
        return ranked, f"Every {words.unit}, from the highest estimate down."
    places = np.arange(len(ranked))
    from_end = np.minimum(places, places[::-1])
    flagged = np.flatnonzero((ranked["side"] != "") | ranked.get("is_signal", False))
    which = f"Every {words.unit} that stands out{' or is a signal' * ('is_signal' in ranked)}"
    if len(flagged) > _MOST_FLAGGED:
        which = f"The {_MOST_FLAGGED:,} most extreme of the {len(flagged):,} that stand out"
        flagged = flagged[np.argsort(from_end[flagged], kind="stable")[:_MOST_FLAGGED]]
    caption = (
        f"{which}, and the {_AT_EACH_END} highest and {_AT_EACH_END} lowest of "
        f"{words.counted(len(ranked))}; the full summary has them all."
    )
    return ranked.iloc[np.union1d(flagged, places[from_end < _AT_EACH_END])], caption


def _excess(value: float) -> str:
    return f"{round(value, 1) + 0.0:,.1f}".replace("-", "−")


def _probability(value: float) -> str:
    if math.isnan(value):
        return ""
    return f">{percent(_CERTAIN)}" if value > _CERTAIN else f"{value:.1%}"
