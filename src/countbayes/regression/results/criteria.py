"""Measures of a fit: its likelihood and its evidence."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from countbayes.inference import importance
from countbayes.inference.gaussian import Gaussian
from countbayes.numerics import Array
from countbayes.numerics.threads import slices, threaded_sum
from countbayes.regression.data.design import BLOCK_ROWS
from countbayes.regression.data.rows import Rows
from countbayes.regression.methods.estimate import Estimate
from countbayes.regression.methods.mcmc import ChainEstimate
from countbayes.regression.model.marginal import Marginal, Mode
from countbayes.regression.model.posterior import Posterior
from countbayes.regression.model.problem import Problem
from countbayes.regression.model.quadrature import Quadrature
from countbayes.regression.priors.joint import JointPrior
from countbayes.regression.results.latent import Draws
from countbayes.regression.results.prediction import Predictions

# Each value of a marginal likelihood is a fit of the effects, so bridge sampling takes as many as
# read the middle number of rows, within the other two.
_FEWEST_POINTS = 8
_ROWS_READ = 200_000
_MOST_POINTS = 200


class Training(NamedTuple):
    """A shard of the fitted rows, and the fit's predictions for them."""

    problem: Problem
    predictions: Predictions

    @classmethod
    def of(cls, part: Problem, predictions_of: Callable[[Rows], Predictions]) -> "Training":
        """The user's coefficients act on the standardised designs."""
        rows = part.observed.rows
        designs = {
            kind: rows.designs[kind].recode(p.from_user) for kind, p in part.predictors.items()
        }
        return cls(part, predictions_of(replace(rows, designs=designs)))

    @property
    def used(self) -> Array:
        """The fitted rows' positions among the input's."""
        return np.flatnonzero(self.predictions.rows.complete)

    def log_likelihood(self, point: Array, saturated: bool = False) -> list[float]:
        """Constants included. If `saturated`, each row's mean is its count."""
        raw = self.predictions.raw(Draws(point[None]))
        used = self.used
        rows = self.problem.likelihood

        def block(part: slice) -> list[float]:
            fitted = self.predictions.components(raw, used[part])
            counts = rows.counts[part, None]
            fitted = fitted._replace(mean=counts) if saturated else fitted
            return [float(rows.row_weights[part] @ fitted.log_pmf(counts)[:, 0])]

        return threaded_sum(block, slices(len(used), BLOCK_ROWS))


def marginal_log_likelihood(mode: Mode) -> float:
    """With the effects integrated out, and constants included; NaN past the crossed limit."""
    marginal = mode.marginal
    likelihood = mode.marginal.likelihood
    if not marginal.is_exact:
        return np.nan
    if isinstance(marginal, Quadrature):
        marginal.choose_nodes(mode.point)
    return marginal.value_at(mode) + likelihood.constant(mode.predictors)


class _EachPoint(NamedTuple):
    marginal: Marginal

    def batch(self, points: Array, order: int) -> tuple[Array, Array]:
        return np.array([self.marginal.value(point) for point in points]), points


def log_evidence(
    problem: Problem, prior: JointPrior, estimate: Estimate, plain: Callable[[Array], float]
) -> float:
    """`prior` is on the user's coefficients; `plain` is the log-likelihood without terms."""
    back = problem.from_user
    prior = prior.recoded(problem.to_user)
    laplace = Gaussian(back @ estimate.gaussian.mean, back @ estimate.gaussian.root)
    is_sampled = isinstance(estimate, ChainEstimate)
    layout = problem.layout
    if layout.terms:
        kind = Quadrature if is_sampled and layout.is_one_scalar else Marginal
        marginal = kind(problem.likelihood, layout)
        at_mode = marginal_log_likelihood(marginal.mode(laplace.mean))
    else:
        at_mode = plain(estimate.gaussian.mean)
    mode = laplace.mean[None]
    peak = at_mode + prior.batch(mode, 0)[0][0] + prior.log_jacobian()
    if not is_sampled or np.isnan(peak):
        return float(peak - laplace.log_density(0 * mode)[0])
    draws = estimate.own_draws.reshape(-1, layout.size) @ back.T
    if layout.terms:
        most = int(np.clip(_ROWS_READ / problem.totals.rows, _FEWEST_POINTS, _MOST_POINTS))
        target = Posterior(_EachPoint(marginal), prior)
        found = importance.log_evidence(target, laplace, draws, most)
    else:
        target = Posterior(problem.summed, prior).accelerated(laplace)
        found = importance.log_evidence(target, laplace, draws)
    return float(found + peak - target.log_density(mode)[0])
