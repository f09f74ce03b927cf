"""What every result shares: it cannot be changed, and it prints as a table."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 100
"""A longer table is cut when it is printed."""
_SHOWN_ROWS = 20
"""The rows that are left of it, which fit on a screen."""


class Immutable:
    """Base of frozen dataclasses whose arrays must be read-only too."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False


class Result(Immutable):
    """Prints as a few heading lines above `summary()`."""

    def heading(self) -> list[str]:
        """The lines that are printed above the summary."""
        raise NotImplementedError

    def summary(self) -> pd.DataFrame:
        """The result's main table."""
        raise NotImplementedError

    def _preview(self) -> pd.DataFrame:
        return self.summary()

    def __repr__(self) -> str:
        table = self._preview().to_string(
            float_format=format_number, max_rows=_MOST_ROWS, min_rows=_SHOWN_ROWS
        )
        return "\n".join([*self.heading(), table])

    def _repr_html_(self) -> str:
        lines = "<br>".join(html.escape(line) for line in self.heading())
        table = self._preview()
        most = _SHOWN_ROWS if len(table) > _MOST_ROWS else None
        return f"<p>{lines}</p>{table.to_html(float_format=format_number, max_rows=most)}"


def format_number(value: float) -> str:
    """Four significant digits, without an exponent for everyday sizes."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
