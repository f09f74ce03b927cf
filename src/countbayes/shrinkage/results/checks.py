"""Whether the fitted prior reproduces the observed counts."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from countbayes.errors import InputError
from countbayes.numerics import Array
from countbayes.numerics.special import count_tail
from countbayes.numerics.threads import map_rows
from countbayes.shrinkage.data.rows import COMPONENTS, RateRows, Truncation
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import (
    factors_of,
    log_marginal,
    positive_probability,
    row_shapes,
)

_TAIL = 0.025
"""Each tail of the default 95% interval."""


def goodness_of_fit(
    prior: Gammas, rows: RateRows, truncated: Truncation, shape_factors: Array | None = None
) -> pd.DataFrame:
    """Tests on the smallest count and on the non-randomised PIT of Czado, Gneiting and Held (2009).

    The prior was fitted to the same rows, so the p-values err on the large side.
    """
    counts, _, weights = rows
    if np.any(counts != np.floor(counts)):
        raise InputError("check() needs whole counts: fractional ones have no probabilities.")
    total = weights.sum()
    smallest = 1.0 if truncated else 0.0
    at_smallest, mass, above = _probabilities(prior, rows, truncated, shape_factors)
    mass = np.maximum(mass, 1e-15)
    below = np.clip(1 - above - mass, 0, 1 - 1e-15)

    def pit_below(level: float) -> float:
        return float(weights @ np.clip((level - below) / mass, 0, 1))

    def compare(observed: Any, expected: Any, variance: Any) -> list[float]:
        z = max(abs(observed - expected) - 0.5, 0) / np.sqrt(variance + 1e-300)
        return [observed, expected, 2 * special.ndtr(-z)]

    in_tail = total * _TAIL, total * _TAIL * (1 - _TAIL)
    distance = max(abs(pit_below(level) / total - level) for level in np.arange(1, 40) / 40)
    # The mean of Kolmogorov's distribution is √(π/2) log 2.
    usual_distance = np.sqrt(np.pi / 2 / total) * np.log(2)
    table = {
        "ones" if truncated else "zeros": compare(
            weights @ (counts == smallest),
            weights @ at_smallest,
            max(weights @ (at_smallest * (1 - at_smallest)), 0),
        ),
        "low_tail": compare(pit_below(_TAIL), *in_tail),
        "high_tail": compare(total - pit_below(1 - _TAIL), *in_tail),
        "pit": [distance, usual_distance, special.kolmogorov(distance * np.sqrt(total))],
    }
    frame = pd.DataFrame.from_dict(table, "index", columns=["observed", "expected", "p_value"])
    return frame.assign(passed=frame["p_value"] >= 0.01).rename_axis("check")


def _probabilities(
    prior: Gammas, rows: RateRows, truncated: Truncation, shape_factors: Array | None
) -> Array:
    """Of the smallest possible count, of each row's own, and of a higher one: shape (3, row)."""
    if truncated == COMPONENTS:
        alone = (prior.take([k])._replace(weights=np.ones(1)) for k in range(len(prior.weights)))
        each = (_probabilities(gamma, rows, True, shape_factors) for gamma in alone)
        return np.asarray(sum(w * part for w, part in zip(prior.weights, each, strict=True)))
    smallest = np.full(rows.size, 1.0 if truncated else 0.0)
    masses = [
        np.exp(log_marginal(prior, counts, rows.exposure, shape_factors))
        for counts in (smallest, rows.counts)
    ]
    seen = positive_probability(prior, rows.exposure) if truncated else 1.0
    return np.asarray(np.array([*masses, _upper_tail(prior, rows, shape_factors)]) / seen)


def _upper_tail(prior: Gammas, rows: RateRows, shape_factors: Array | None) -> Array:
    def block(part: slice) -> Array:
        means = rows.exposure[part, None] * prior.means
        shapes = row_shapes(prior, factors_of(shape_factors, part)).T
        tails = count_tail(rows.counts[part, None], means, shapes, upper=True)
        return np.asarray(tails @ prior.weights)

    return np.asarray(map_rows(block, rows.size, len(prior.weights)))
