"""Overlapping gammas on an even grid, from which a smooth density of rates is built."""

from typing import NamedTuple

import numpy as np

from countbayes.numerics import Array
from countbayes.shrinkage.data.rows import RateRows
from countbayes.shrinkage.model.gammas import Gammas

GRID_SIZE = 40
"""Several gammas to each SD of the rates. Sharper features are left to the free gammas."""
_OVERLAP = 1.5
"""The squared spacing over a gamma's variance: close enough that their sum shows no ripple."""
_WIDEST = 1.2
"""As a share of the mean. A gamma that is wider only says that many rates are near 0."""
_LOW_COUNT = 3
"""A count below this cannot rule out a rate of 0, so the grid must reach down there."""
_UNSEEN_COUNT = 0.1
"""Rates that give even large units this count on average all look like 0."""
_LARGE_UNIT = 0.9
"""The quantile of exposure that counts as large."""
_BELOW_GRID = 1 / 3
"""An exponential with this share of a rate as its mean lies 95% below that rate."""
_LEAST_SHAPE = 0.5
"""Of the gamma beside 0, which would otherwise put much of its weight on absurdly low rates."""


class RateGrid(NamedTuple):
    """The gammas, and their `places`: on the grid's own scale, in SDs from the mean rate."""

    means: Array
    shapes: Array
    places: Array

    @classmethod
    def logarithmic(cls, rows: RateRows, single: Gammas) -> "RateGrid":
        """Evenly spaced in log rate, for a long right tail. `single` is the best one gamma."""
        mean, width = _mean_and_width(single)
        log_rates = np.log(_steadied_rates(rows, mean))
        low = log_rates.min() - width
        reaches_zero = rows.counts.min() < _LOW_COUNT
        if reaches_zero:
            (large,) = rows.quantiles(rows.exposure, [_LARGE_UNIT])
            low = min(low, np.log(_UNSEEN_COUNT / large))
        logs, spacing = np.linspace(low, log_rates.max() + width, GRID_SIZE, retstep=True)
        means = np.exp(logs)
        shapes = np.full(GRID_SIZE, _OVERLAP / spacing**2)
        if reaches_zero:  # an exponential stands for all the rates below the grid
            means[0] *= _BELOW_GRID
            shapes[0] = 1
        return cls(means, shapes, (logs - np.log(mean)) / width)

    @classmethod
    def linear(cls, rows: RateRows, single: Gammas) -> "RateGrid":
        """Evenly spaced in the rate, for a short right tail. `single` is the best one gamma."""
        mean, width = _mean_and_width(single)
        rates = _steadied_rates(rows, mean)
        sd = width * mean
        low = 0 if rows.counts.min() < _LOW_COUNT else max(rates.min() - sd, 0)
        spacing = (rates.max() + sd - low) / GRID_SIZE
        means = low + spacing * (np.arange(GRID_SIZE) + 0.5)
        shapes = np.maximum(_OVERLAP * (means / spacing) ** 2, _LEAST_SHAPE)
        return cls(means, shapes, (means - mean) / sd)


def _mean_and_width(single: Gammas) -> tuple[float, float]:
    """The mean, and the SD as a share of it."""
    return single.means[0], min(single.shapes[0] ** -0.5, _WIDEST)


def _steadied_rates(rows: RateRows, mean: float) -> Array:
    """Raw rates with half an event at the mean rate added, so that none is 0 or wild."""
    return np.asarray((rows.counts + 0.5) / (rows.exposure + 0.5 / mean))
