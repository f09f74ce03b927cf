"""The regularised horseshoe (Piironen and Vehtari 2017), on slopes of standardised columns.

Slope j is normal with mean 0 and precision 1/(τ λ_j)² + 1/c². The local scales λ_j and the global
scale τ are half-Cauchy, and the slab's variance c² is inverse gamma.
"""

from dataclasses import dataclass

import numpy as np

from countbayes.numerics import Array
from countbayes.regression.data.design import full
from countbayes.regression.data.scaling import Predictor

SLAB_DF = 4.0
SLAB_SCALE = 1.0
"""A slope that escapes is Student's t with these. The default prior's SD for a slope is 1.25."""


@dataclass(frozen=True)
class SharedScales:
    """The joint law of all slopes under the horseshoe."""

    global_scale: float
    """That of τ's half-Cauchy."""

    def sample(self, count: int, slopes: int, rng: np.random.Generator) -> Array:
        """Shaped (count, slopes)."""
        tau = self.global_scale * rng.standard_cauchy((count, 1))
        local = rng.standard_cauchy((count, slopes))
        slab_precision = rng.chisquare(SLAB_DF, (count, 1)) / (SLAB_DF * SLAB_SCALE**2)
        precisions = (tau * local) ** -2 + slab_precision
        return np.asarray(rng.standard_normal((count, slopes)) / np.sqrt(precisions))


def column_spreads(predictor: Predictor, gram: Array) -> Array:
    """The SD of each of the user's columns; without an intercept, its root mean square.

    A two-valued column gets half its gap, as if it were balanced, so that a rare level is allowed
    no vast effect. `gram` is X' W X of the standardised design, over the total weight.
    """
    back = predictor.from_user
    if predictor.constant.any():
        gram = gram - np.outer(predictor.centres, predictor.centres)
    variances = np.vecdot(full(back).T, back.T @ gram)
    half_gaps = predictor.units * np.abs(back.diagonal()) / 2
    is_discrete = predictor.is_discrete | (variances <= 0)
    return np.asarray(np.where(is_discrete, half_gaps, np.sqrt(variances)))
