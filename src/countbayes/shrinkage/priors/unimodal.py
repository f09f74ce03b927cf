"""Priors with one mode, which is estimated."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from countbayes.numerics import Array
from countbayes.shrinkage.data.rows import RateRows
from countbayes.shrinkage.data.sample import Sample
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.grid import GridFit, fit_weights, solve_directly
from countbayes.shrinkage.priors.base import PriorEstimate, PriorProblem, RatePrior
from countbayes.shrinkage.priors.exponential_mixture import ExponentialMixture
from countbayes.shrinkage.priors.gamma import Gamma


@dataclass(frozen=True)
class Unimodal(RatePrior):
    """The prior "unimodal": gammas that share one fitted mode, and a point mass there.

    The best single gamma and the default exponential mixture are both among the candidates.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.shrink([0, 0, 0, 1, 2, 4, 7, 12], prior=cb.rate_priors.Unimodal())
    >>> fit.family
    'unimodal'
    """

    name = "unimodal"

    def estimate(self, problem: PriorProblem) -> PriorEstimate:
        """Search for the mode, with the best weights at each mode that is tried."""
        rows = problem.sample.compressed(most=4_000)
        single = Gamma().estimate(problem).prior._as_gammas()
        shape = single.shapes[0]
        fits: dict[float, GridFit] = {}

        def loss(mode: float) -> float:
            if mode > 0:
                grid = _sharing_mode(mode, shape, rows)
            else:
                grid = _decreasing(single, problem.sample)
            fits[mode] = solve_directly(rows, *grid)
            return -fits[mode].log[-1].log_likelihood

        centre = float(rows.pooled_rate())
        rates = (rows.counts + 0.5) / (rows.exposure + 0.5 / centre)
        typical = rows.quantiles(rates, np.linspace(0.02, 0.98, 13))
        own_mode = single.means[0] * max(1 - 1 / shape, 0)
        modes = np.unique([0, own_mode, *typical, *typical[0] / [2, 4, 10], 1.3 * typical[-1]])
        best = int(np.argmin([loss(mode) for mode in modes]))
        if best > 0:
            bounds = np.array([modes[best - 1], modes[min(best + 1, len(modes) - 1)]]) / centre
            optimize.minimize_scalar(
                lambda relative: loss(relative * centre),
                bounds=(bounds[0], bounds[1]),
                method="bounded",
                options={"xatol": 1e-3 * float(np.ptp(bounds))},
            )
        weights, means, shapes = max(fits.values(), key=lambda f: f.log[-1].log_likelihood).gammas
        return PriorEstimate.on_grid(fit_weights(problem.sample, means, shapes, weights))


def _sharing_mode(mode: float, fitted_shape: float, rows: RateRows) -> tuple[Array, Array]:
    """From a gamma wide enough for the largest rate to one sharper than any row can resolve."""
    widest = mode / max(2 * (rows.counts / rows.exposure).max(), 2 * mode)
    sharpest = 30 * max(mode * rows.exposure.max(), 1)
    size = min(int(2 * np.log(sharpest / widest)) + 2, 80)
    excess = np.geomspace(widest, sharpest, size)
    excess = np.r_[excess, [fitted_shape - 1] * int(fitted_shape > 1), np.inf]
    return mode * (1 + 1 / excess), 1 + excess


def _decreasing(single: Gammas, sample: Sample) -> tuple[Array, Array]:
    """Components whose mode is 0."""
    coarse = ExponentialMixture()._grid(sample)
    means = np.r_[coarse, coarse * np.sqrt(2)]
    own = single.take(single.shapes <= 1)
    return np.r_[means, own.means, 0], np.r_[np.ones(len(means)), own.shapes, np.inf]
