"""The log probability of one count for each row of a mixture."""

from collections.abc import Callable

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.threads import map_rows
from countbayes.predictive.components import Components

LARGE_TABLE = 2e7
"""In rows × draws. Beyond this, each row uses only as many draws as it needs."""
_FIRST_DRAWS = 128
"""Enough for most rows of a large fit."""
_GROWTH = 4
"""Each pass halves the error of the rows that are still open."""
# The Monte Carlo error that fewer draws may leave in a row's log probability.
_TOLERANCE = 0.01


def log_mixture(c: Components, counts: Array) -> Array:
    """Shaped (row, 2): the log probability, and the relative SD of the components' own."""
    own = counts[:, None]
    logs = np.where(own % 1 > 0, 0 * c.mean - np.inf, c.log_pmf(own))
    if c.weights is not None:
        logs = logs + np.log(c.weights * logs.shape[1])
    top = np.nan_to_num(logs.max(1), neginf=0)
    scaled = np.exp(logs - top[:, None])
    mean = scaled.mean(1)
    spread = np.sqrt((np.vecdot(scaled, scaled) / scaled.shape[1] / mean**2 - 1).clip(0))
    return np.column_stack([top + np.log(mean), spread])


def in_passes(
    at_draws: Callable[[Array], Callable[[Array], Components]], width: int, counts: Array
) -> Array:
    """`at_draws` gives, for some of the `width` draws, the components of any rows."""

    def evaluate(draws: Array, positions: Array) -> Array:
        components = at_draws(draws)

        def block(part: slice) -> Array:
            return log_mixture(components(positions[part]), counts[positions[part]])

        return np.asarray(map_rows(block, len(positions), len(draws)))

    found = np.empty(len(counts))
    open_rows = np.arange(len(counts))
    size = _FIRST_DRAWS
    while len(open_rows):
        # An odd stride takes both members of antithetic pairs.
        draws = np.arange(0, width, max(width // size - 1, 0) | 1)[:size]
        logs, spread = evaluate(draws, open_rows).T
        found[open_rows] = logs
        is_settled = np.isnan(logs) | (spread <= _TOLERANCE * np.sqrt(size)) | (size >= width)
        open_rows = open_rows[~is_settled]
        size *= _GROWTH
    return found
