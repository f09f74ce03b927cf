"""Fewer draws, for work whose cost is rows × draws."""

import numpy as np

from countbayes.regression.results.latent import Draws

BLOCK_VALUES = 65_536
"""Rows × draws of a work array that stays in cache."""


def thinned(draws: Draws, most: int) -> Draws:
    """At most so many, evenly spaced. An odd stride takes both members of antithetic pairs."""
    stride = max(len(draws.parameters) // most - 1, 0) | 1
    return Draws._make(None if part is None else part[::stride][:most] for part in draws)


def affordable(draws: Draws, rows: float, budget: float, fewest: int, most: int | None) -> Draws:
    """As many as keep rows × draws within the `budget`, but between `fewest` and `most`."""
    return thinned(draws, int(np.clip(budget / max(rows, 1), fewest, most)))
