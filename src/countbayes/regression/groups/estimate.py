"""Fit a regression with group effects, by any method."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from countbayes.errors import InputError
from countbayes.inference.bfgs import QuasiNewton
from countbayes.inference.chains import Plan, run
from countbayes.inference.gaussian import Gaussian
from countbayes.inference.newton import Derivatives, Maximum, maximise
from countbayes.numerics import Array
from countbayes.regression.groups.fit import GroupedFit
from countbayes.regression.groups.marginal import PRECISION, Marginal
from countbayes.regression.groups.sampler import GroupSampler
from countbayes.regression.methods.parameters import (
    GAUSSIAN_DRAWS,
    Parameters,
    check_draws,
    determined_estimate,
)
from countbayes.regression.model.posterior import check_proper
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors.densities import Density, LogOfPositive, StandardT
from countbayes.regression.priors.joint import JointPrior, resolve, stated
from countbayes.regression.results.description import Model

# With more coefficients than this, their standard errors treat the determinant as constant.
_MAX_DIFFERENCED = 150


def fit_groups(
    problem: Problem,
    model: Model,
    method: Any,
    given: Any,
    plan: Plan,
    start: Array,
    rng: np.random.Generator,
    seed: int,
) -> GroupedFit:
    if "zeros" in problem.family.predictors:
        raise InputError("Group effects need family='poisson' or 'negative_binomial'.")
    if method not in ("mle", "laplace", "mcmc", "auto"):
        raise InputError("A random walk cannot explore group effects. Use method='mcmc'.")
    marginal = Marginal.of(problem)
    sd_names = [f"sd({name})" for name in problem.observed.rows.groups]
    unknowns = len(start) + len(sd_names) + len(marginal.structure.owner)
    chain_draws = 3200 if method in ("mcmc", "auto") else None
    check_draws(Plan(plan.draws or chain_draws, plan.chains), method, unknowns)
    prior, sd_priors, texts = (
        (None, [], []) if method == "mle" else _priors(given, problem, sd_names)
    )
    if prior is None:
        determined_estimate(problem, start, "The MLE with group effects")
    laplace, converged, lost = _laplace(marginal, problem, start, prior, sd_priors)
    to_user = linalg.block_diag(problem.to_user @ np.eye(len(start)), np.eye(len(sd_names)))
    names = [*problem.names, *sd_names]
    parameters = Parameters(
        names,
        np.arange(len(names)),
        np.r_[Parameters.layout(problem)[1], np.ones(len(sd_names), dtype=bool)],
        Gaussian(to_user @ laplace.mean, to_user @ laplace.root),
        None,
        plan.draws or int(np.clip(2e7 / len(marginal.structure.owner), 200, GAUSSIAN_DRAWS)),
        seed,
        extremes={int(j): np.inf if j < len(start) else -np.inf for j in np.flatnonzero(lost)},
    )
    if prior is not None and method != "laplace":
        count = plan.chain_count(efficiency=0.8 / len(sd_names))
        sampler = GroupSampler(marginal, prior, sd_priors, laplace, count, rng)
        sampler.warm_up()
        sampler.discard(plan.warmup or 0)
        chains = run(sampler, plan, count, 0.5, lambda draws: draws @ to_user.T, len(names))
        parameters = replace(parameters, chains=chains)
        method, converged = "mcmc", chains.converged
    if prior is not None:
        prior = replace(prior, descriptions=[*prior.descriptions, *texts])
        model = replace(model, prior=prior.recoded(problem.from_user))
    return GroupedFit(
        method, converged, model, parameters, problem, None, marginal.structure.owner, sd_priors
    )


def _priors(
    given: Any, problem: Problem, names: list[str]
) -> tuple[JointPrior, list[Density], list[str]]:
    named = dict(given) if isinstance(given, Mapping) else {}
    densities, texts = [], []
    for name in names:
        density: Density | None = LogOfPositive(StandardT(), 0, 1)
        text = "half-normal(1)"
        if name in named:
            part = stated(named.pop(name), np.eye(1), [name], positive=True)
            density, text = part.densities[0], part.descriptions[0]
        if density is None:
            raise InputError(f"A flat prior on {name!r} can be improper. Use Normal or StudentT.")
        densities.append(density)
        texts.append(text)
    prior = resolve(named if isinstance(given, Mapping) else given, problem)
    check_proper(problem, prior)
    return prior, densities, texts


def conditional_means(problem: Problem, start: Array) -> tuple[Array, float]:
    """A Poisson fit's means given the groups, and its effective number of parameters."""
    marginal = Marginal.of(problem)
    prior, sd_priors, _ = _priors(None, problem, list(problem.observed.rows.groups))
    at = marginal.conditional(_mode(marginal, problem, start, prior, sd_priors).point)
    return np.exp(at.predictors[0]), len(start) + float(at.weights @ marginal.row_variances(at))


def _belief(point: Array, prior: JointPrior | None, sd_priors: list[Density]) -> Derivatives:
    if prior is None:
        return np.zeros(()), 0 * point, np.zeros((len(point),) * 2)
    fixed, log_sds = np.split(point, [len(prior.centre)])
    value, slopes, curvature = prior.derivatives(fixed)
    scales = np.array([density.jet(x) for density, x in zip(sd_priors, log_sds, strict=True)]).T
    return (
        value + scales[0].sum(),
        np.r_[slopes, scales[1]],
        linalg.block_diag(curvature, np.diag(-scales[2])),
    )


def _mode(
    marginal: Marginal,
    problem: Problem,
    start: Array,
    prior: JointPrior | None,
    sd_priors: list[Density],
) -> Maximum:
    groups = len(marginal.structure.sizes)
    start = np.r_[start, np.full(groups, np.log(0.5))]
    secant = QuasiNewton(marginal.value_and_gradient, marginal.rough_curvature(start))

    def objective(point: Array) -> Derivatives:
        data, belief = secant(point), _belief(point, prior, sd_priors)
        return data[0] + belief[0], data[1] + belief[1], data[2] + belief[2]

    # Each effect's own small error reaches the value through the determinant.
    longest, noise = (
        np.r_[problem.max_step(), np.ones(groups)],
        PRECISION * len(marginal.structure.owner),
    )
    return maximise(objective, start, max_step=longest, tolerance=1e-8, noise=noise)


def _laplace(
    marginal: Marginal,
    problem: Problem,
    start: Array,
    prior: JointPrior | None,
    sd_priors: list[Density],
) -> tuple[Gaussian, bool, Array]:
    """The Gaussian at the mode, whether that was reached, and the parameters on a boundary."""
    width, groups = marginal.width, len(marginal.structure.sizes)
    found = _mode(marginal, problem, start, prior, sd_priors)
    curvature = marginal.rough_curvature(found.point)
    if width <= _MAX_DIFFERENCED:
        curvature = marginal.exact_curvature(
            found.point, marginal.value_and_gradient(found.point)[1], curvature
        )
    curvature += _belief(found.point, prior, sd_priors)[2]
    # An SD that goes to 0, or a theta that goes to infinity, leaves no curvature behind.
    lost = np.r_[Parameters.layout(problem)[1], np.ones(groups, dtype=bool)] & (
        np.diag(curvature) < 1e-4
    )
    root = np.zeros((len(lost), int((~lost).sum())))
    try:
        root[~lost] = Gaussian.from_curvature(
            found.point[~lost], curvature[np.ix_(~lost, ~lost)]
        ).root
    except np.linalg.LinAlgError:
        raise InputError(
            "The groups' SDs cannot be told apart from each other or from theta. Remove a group "
            "that repeats another, or give the SDs tighter priors."
        ) from None
    return Gaussian(found.point, root), bool(found.converged), lost
