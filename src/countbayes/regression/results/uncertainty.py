"""The parameter values at which a derived quantity is computed, and its summary from those."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from countbayes.errors import tail_probabilities
from countbayes.inference.chains import summary_rows
from countbayes.numerics import Array
from countbayes.regression.methods.estimate import Estimate
from countbayes.regression.methods.laplace import LaplaceEstimate
from countbayes.regression.results.latent import Draws
from countbayes.regression.results.prediction import Predictions

if TYPE_CHECKING:
    from countbayes.regression.results.fit import RegressionFit

COLUMNS = ["estimate", "sd", "lower", "upper"]
# In standard errors. A difference over this step is accurate to about six digits.
_STEP = 1e-5


@dataclass(frozen=True)
class Uncertainty:
    """Quantities come shaped (quantity, 1 + draw): at the `centre`, and then at the `draws`.

    A Gaussian fit uses the delta method: its draws are short steps along a root of its covariance.
    """

    estimate: Estimate
    centre: Draws
    draws: Draws
    groups: str
    level: float
    is_delta_method: bool

    @classmethod
    def of(cls, fit: "RegressionFit", groups: str, level: float) -> "Uncertainty":
        """`groups` says whose mean is meant, and `level` is that of the intervals."""
        estimate = fit._estimate
        tail_probabilities(level)
        groups = groups if fit._has_terms else "own"
        if fit._is_gaussian:
            assert isinstance(estimate, LaplaceEstimate)
            steps = np.pad(_STEP * estimate.root.T, ((0, 1), (0, 0)))  # there may be no others
            draws = Draws(estimate.point + steps)
        else:
            draws = fit._draws(groups, estimate.draws_at(level))
        return cls(estimate, fit._point(groups), draws, groups, level, fit._is_gaussian)

    def summary(self, values: Array, *, is_positive: bool = True) -> Array:
        """The four `COLUMNS`. If `is_positive`, a Gaussian interval is made on the log scale."""
        if self.is_delta_method:
            return self._by_delta_method(values, is_positive)
        table = summary_rows(values[:, 1:], self.level)
        if isinstance(self.estimate, LaplaceEstimate):
            table[:, 0] = values[:, 0]
        elif self.groups == "average":  # exp(SD²/2) has too long a tail for a mean
            table[:, 0] = np.median(values[:, 1:], axis=1)
        if is_positive:
            table[(values[:, 0] == 0) | (values[:, 0] == np.inf), 1:] = np.nan
        return table

    def probability_above_zero(self, values: Array) -> Array:
        """For each quantity."""
        if not self.is_delta_method:
            return np.asarray((1 + np.sign(values[:, 1:]).mean(1)) / 2)
        stretch = self.estimate.stretch
        z = np.where(values.any(1), values[:, 0] / _sd(values), 0)
        return np.asarray(special.stdtr(np.inf if stretch is None else stretch.df, z))

    def _by_delta_method(self, values: Array, is_positive: bool) -> Array:
        linked = np.log(values) if is_positive else values
        sd = _sd(linked)
        widened_sd = self.estimate.t_factor(self.level) * sd
        bounds = [
            linked[:, 0] + special.ndtri(q) * widened_sd for q in tail_probabilities(self.level)
        ]
        if is_positive:
            return np.column_stack([values[:, 0], values[:, 0] * sd, *np.exp(bounds)])
        return np.column_stack([values[:, 0], sd, *bounds])


def centred(values: Array, predictions: Predictions) -> Array:
    """A new group or time has no estimate, so the mean of the draws stands in for the centre."""
    if predictions._shifts.has_new_own_levels:
        values[:, 0] = values[:, 1:].mean(1)
    return values


def _sd(values: Array) -> Array:
    return np.asarray(np.linalg.norm(values[:, 1:] - values[:, :1], axis=1) / _STEP)
