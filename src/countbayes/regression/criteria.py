"""Measures of a fit: its likelihood, evidence, sandwich errors and leave-one-out accuracy."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from countbayes.errors import InputError, listed, warn
from countbayes.inference import importance
from countbayes.inference.gaussian import Gaussian
from countbayes.numerics import Array
from countbayes.numerics.threads import map_rows
from countbayes.predictive import Components
from countbayes.regression.joint_prior import JointPrior
from countbayes.regression.parameters import Parameters
from countbayes.regression.posterior import Posterior
from countbayes.regression.prediction import Predictions
from countbayes.regression.problem import Problem
from countbayes.results import Result

PARETO_LIMIT = 0.7


def total(problem: Problem, fitted: Components) -> float:
    """The log-likelihood, constants included."""
    return float(
        problem.likelihood.row_weights @ fitted.log_pmf(problem.observed.counts[:, None])[:, 0]
    )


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
    target = Posterior(problem.likelihood, prior).accelerated(laplace)
    draws = parameters.draws.reshape(-1, mode.size) @ back.T
    return float(
        importance.log_evidence(target, laplace, draws) + peak - target.log_density(mode)[0]
    )


def sandwich_root(problem: Problem, parameters: Parameters, limits: list[Array]) -> Array:
    """A root of White's HC0 covariance, which holds even if the family is wrong."""
    likelihood = problem.likelihood.pinned(limits)
    scores = likelihood.row_scores(likelihood.predictors(problem.from_user @ parameters.point))
    root = problem.from_user @ parameters.gaussian.root

    def product(i: int, j: int) -> Array:
        left, right = likelihood.designs[i], likelihood.designs[j]
        return left.code_gram(
            left.raw_gram(likelihood.row_weights * scores[i] * scores[j], right), right
        )

    meat = np.block([[product(i, j) for j in range(len(scores))] for i in range(len(scores))])
    sizes, axes = np.linalg.eigh(root.T @ meat @ root)
    return np.asarray(parameters.gaussian.root @ axes * np.sqrt(sizes.clip(0)))


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut(Result):
    elpd: float
    """The sum over rows of the log predictive probability of each, fitted without it."""
    se: float
    effective_parameters: float
    _pointwise: pd.DataFrame

    @property
    def pointwise(self) -> pd.DataFrame:
        """Each fitted row's `count`, `weight`, `elpd`, `pareto_k`, and whether it is `flagged`."""
        return self._pointwise.copy()

    def heading(self) -> list[str]:
        return [f"Leave-one-out; {self._pointwise['flagged'].sum()} rows flagged as unreliable"]

    def summary(self) -> pd.DataFrame:
        names = ("elpd", "se", "effective_parameters")
        return pd.DataFrame({name: [getattr(self, name)] for name in names})


def sum_and_error(values: Array, weights: Array) -> tuple[float, float]:
    summed = float(weights @ values)
    return summed, float(np.sqrt(weights @ (values - summed / weights.sum()) ** 2))


def leave_one_out(problem: Problem, training: Predictions, points: Array) -> LeaveOneOut:
    if len(points) < 100:
        raise InputError("Leave-one-out needs at least 100 draws. Fit again with more.")
    used, counts = np.flatnonzero(training.rows.complete), problem.observed.counts
    raw, weights = training.raw(points), problem.likelihood.row_weights

    def block(part: slice) -> Array:
        values = training.components(raw, used[part]).log_pmf(counts[part, None])
        top = values.max(1)
        within = top + np.log(np.exp(values - top[:, None]).mean(1))
        return np.column_stack([*importance.leave_one_out(values), within])

    elpd, shape, within = map_rows(block, len(used), len(points)).T
    flagged, labels = shape > PARETO_LIMIT, training.rows.labels[used]
    if flagged.any():
        warn(
            f"Leave-one-out is unreliable (Pareto k above {PARETO_LIMIT}) for the influential rows "
            f"{listed(labels[flagged].tolist())}. Check them, or try a family with a longer tail."
        )
    columns = {
        "count": counts,
        "weight": weights,
        "elpd": elpd,
        "pareto_k": shape,
        "flagged": flagged,
    }
    pointwise = pd.DataFrame(columns, index=labels)
    return LeaveOneOut(*sum_and_error(elpd, weights), float(weights @ (within - elpd)), pointwise)
