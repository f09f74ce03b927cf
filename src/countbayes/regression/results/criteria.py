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
from countbayes.regression.methods.parameters import Parameters
from countbayes.regression.model.posterior import Posterior
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors.joint import JointPrior
from countbayes.regression.results.prediction import Predictions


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
        raw, used, rows = self.predictions.raw(point[None]), self.used, self.problem.likelihood

        def block(part: slice) -> list[float]:
            fitted, counts = self.predictions.components(raw, used[part]), rows.counts[part, None]
            fitted = fitted._replace(mean=counts) if saturated else fitted
            return [float(rows.row_weights[part] @ fitted.log_pmf(counts)[:, 0])]

        return threaded_sum(block, slices(len(used), BLOCK_ROWS))


def log_evidence(
    problem: Problem, prior: JointPrior, parameters: Parameters, at_mode: float
) -> float:
    """`prior` is on the user's coefficients, and `at_mode` is the log-likelihood at the mode."""
    gaussian, back = parameters.gaussian, problem.from_user
    laplace, prior = (
        Gaussian(back @ gaussian.mean, back @ gaussian.root),
        prior.recoded(problem.to_user),
    )
    mode = laplace.mean[None]
    peak = at_mode + prior.batch(mode, 0)[0][0] + prior.log_jacobian()
    if parameters.chains is None:
        return float(peak - laplace.log_density(0 * mode)[0])
    target = Posterior(problem.summed, prior).accelerated(laplace)
    draws = parameters.own_draws.reshape(-1, mode.size) @ back.T
    return float(
        importance.log_evidence(target, laplace, draws) + peak - target.log_density(mode)[0]
    )
