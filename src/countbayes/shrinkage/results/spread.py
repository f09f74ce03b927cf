"""How much the true rates vary between units, with chance set aside."""

import numpy as np
import pandas as pd
from scipy import special

from countbayes.errors import tail_probabilities
from countbayes.numerics import Array
from countbayes.shrinkage.data.rows import RateRows
from countbayes.shrinkage.data.sample import Sample
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.parametric import MixtureModel, matched_point

_MOST_ROUNDS = 30
"""A handful is usual; this only ends a cycle between two near values."""
_CLOSE = 1e-3
"""The estimate sets the rows' weights, so it is repeated until it moves by less than this share."""


def spread(sample: Sample, prior: Gammas, truncated: bool, level: float) -> pd.Series:
    """The SD of the rates as `estimate`, with an interval from `lower` to `upper`."""
    tails = np.array(tail_probabilities(level))
    found = _from_likelihood(sample, prior, tails) if truncated else _from_moments(sample, tails)
    return pd.Series(found, ["estimate", "lower", "upper"], name="spread")


def _from_moments(sample: Sample, tails: Array) -> Array:
    """The variance that the counts show beyond the Poisson's. It assumes no shape for the rates.

    A weighted sum of squared residuals is taken as a scaled chi-square (Satterthwaite 1946).
    """
    rows, events, _ = sample.totals
    if rows <= 1 or not events:
        return np.array([np.nan, 0, np.inf])
    unit = sample.unit
    mean = 1.0
    variance = 0.0
    for _ in range(_MOST_ROUNDS):
        counted, information = sample.shards.sum(_mean_sums, unit, variance / mean)
        mean = counted / information
        sums = sample.shards.sum(_square_sums, unit, mean, variance, information / mean)
        squares, chance, per_variance, gamma_noise, observed_noise = sums
        previous = variance
        variance = max((squares - chance) / per_variance, 0)
        if abs(variance - previous) <= _CLOSE * variance:
            break
    degrees = 2 * (chance + variance * per_variance) ** 2 / max(gamma_noise, observed_noise)
    ratios = special.chdtri(degrees, tails) / degrees
    # Counts that are steadier than chance still leave room for some spread.
    bounds = (np.array([squares, max(squares, chance)]) / ratios - chance) / per_variance
    return np.asarray(unit * np.sqrt(np.maximum([variance, *bounds], 0)))


def _mean_sums(rows: RateRows, unit: float, dispersion: float) -> list[Array]:
    exposure = unit * rows.exposure
    weights = rows.weights / (1 + dispersion * exposure)
    return [weights @ rows.counts, weights @ exposure]


def _square_sums(
    rows: RateRows, unit: float, mean: float, variance: float, information: float
) -> list[Array]:
    """Weighted squares; their mean by chance and per unit of variance; and their noise, twice."""
    exposure = unit * rows.exposure
    expected = mean * exposure
    count_variance = expected + variance * exposure**2
    precision = exposure**2 / count_variance
    # Fitting the mean leaves each residual this share of its variance.
    left = np.maximum(1 - precision / information, 0)
    residuals = rows.counts - expected
    # Taking the residual off its square removes the skew of small counts, and adds no bias.
    squares = precision * (residuals**2 - residuals) / count_variance
    # A square's variance is 2 for normal rates, and more for gamma ones by their kurtosis.
    square_variance = 2 + 6 * variance / mean**2
    terms = [
        squares,
        precision * left * expected / count_variance,
        precision**2 * left,
        square_variance * precision**2 * left,
        (squares - precision * left) ** 2,
    ]
    return [rows.weights @ term for term in terms]


def _from_likelihood(sample: Sample, prior: Gammas, tails: Array) -> Array:
    """Without the zeros, moments need a model: the prior's SD, as uncertain as one gamma's is."""
    found = MixtureModel(1, truncated=True).climb(sample.sketch, matched_point(prior)[None])
    to_log_sd = np.array([1, -0.5])
    curvature = found.curvature[0]
    is_peak = found.converged[0] and np.linalg.eigvalsh(curvature).min() > 0
    variance = to_log_sd @ np.linalg.solve(curvature, to_log_sd) if is_peak else np.inf
    return np.asarray(prior.std() * np.exp([0, *np.sqrt(variance) * special.ndtri(tails)]))
