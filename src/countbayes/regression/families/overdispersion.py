"""The test behind `family="auto"`."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtr, ndtr

from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import slices, threaded_sum
from countbayes.regression.data.design import BLOCK_ROWS

# The usual level of a test. Robust errors cover any overdispersion that it misses.
_LEVEL = 0.05
# Very many Poisson rows pass that level once in twenty, by an excess that changes no answer and
# leaves theta too ill-determined for the Laplace fit. So a slight excess needs firm evidence.
_SLIGHT_EXCESS = 0.05
_FIRM_LEVEL = 1e-5
# The test for a linear variance divides by the mean. A rare event at a smaller one would rule it.
_LEAST_MEAN = 0.1


class Overdispersion(NamedTuple):
    """The test's result, which prints as the reason for a family."""

    ratio: float
    """Pearson's statistic over its degrees of freedom."""
    p_value: float
    excess: float
    """The larger of ratio − 1 and the same for the variance of the total count."""
    is_underdispersed: bool = False
    may_be_linear: bool = False
    """Whether the evidence is stronger for extra variance that grows as the mean."""

    @property
    def found(self) -> bool:
        """Whether the evidence calls for a family with a dispersion."""
        return self.p_value < (_FIRM_LEVEL if self.excess < _SLIGHT_EXCESS else _LEVEL)

    def __str__(self) -> str:
        if np.isnan(self.ratio):
            return "too few rows to test for overdispersion"
        ratio = f"{self.ratio:.{4 if abs(self.ratio - 1) < 0.01 else 3}g}"
        variance = f"variance {ratio} times Poisson's"
        if not self.found and self.is_underdispersed:
            return f"the counts are underdispersed, so its intervals are cautious: {variance}"
        if self.found:
            verdict = f"{'the' if self.ratio > 1 else 'some'} counts are overdispersed"
        elif self.p_value < _LEVEL:
            verdict = "too little overdispersion to matter"
        else:
            verdict = "no overdispersion found"
        shown = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.2g}"
        return f"{verdict}: {variance}, {shown}"


def overdispersion(fitted: Shards[tuple[Array, ...]], rows: float, used: float) -> Overdispersion:
    """Test a Poisson fit against extra variance that grows as mean², or as the mean.

    `fitted` holds counts, means and weights; the fit `used` that many parameters. Both are
    one-sided score tests (Dean 1992); the smaller p-value is doubled.
    """
    if rows <= used:
        return Overdispersion(np.nan, 1.0, 0.0)
    scores, variances, pearson, events = fitted.sum(_sums, used / rows)
    quadratic, linear = scores / np.sqrt(2 * variances)
    p_value = min(1.0, 2 * float(ndtr(-max(quadratic, linear))))
    ratio = float(pearson / (rows - used))
    is_under = ratio < 1 - _SLIGHT_EXCESS and chdtr(rows - used, pearson) < _LEVEL / 2
    is_under = is_under and scores[0] < 0
    excess = max(ratio - 1, float(scores[0] / events))
    return Overdispersion(ratio, p_value, excess, bool(is_under), bool(linear > quadratic))


def _sums(fitted: tuple[Array, ...], absorbed: float) -> list[Any]:
    def block(part: slice) -> list[Any]:
        counts, means, weights = (values[part] for values in fitted)
        means = np.maximum(means, 1e-300)
        squares = (counts - means) ** 2
        # Each fitted parameter absorbs about one row's variance.
        excess = squares - counts + means * absorbed
        scores = [weights @ excess, weights @ (excess / np.maximum(means, _LEAST_MEAN))]
        variances = [weights @ means**2, weights @ np.minimum(means / _LEAST_MEAN, 1) ** 2]
        return [np.array(scores), np.array(variances), weights @ (squares / means), weights @ means]

    return threaded_sum(block, slices(len(fitted[0]), BLOCK_ROWS))
