"""`method=`: each one's limits, and the way from a problem to its kind of estimate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from countbayes.errors import InputError, check_limit
from countbayes.inference.chains import MAX_STORED_VALUES, Plan
from countbayes.inference.gaussian import Gaussian, is_accurate
from countbayes.inference.metropolis import Metropolis
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.regression.methods import mcmc
from countbayes.regression.methods.estimate import Estimate, in_user_units
from countbayes.regression.methods.family_choice import Choice, choose_family
from countbayes.regression.methods.horseshoe import check_terms, horseshoe_chains
from countbayes.regression.methods.laplace import LaplaceEstimate, find_mode, gaussian_at
from countbayes.regression.methods.limited_rows import LimitedRows
from countbayes.regression.methods.mle import maximum_likelihood
from countbayes.regression.model.marginal import Marginal
from countbayes.regression.model.posterior import Posterior, check_proper
from countbayes.regression.model.prior import Priors, resolve
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors import Horseshoe
from countbayes.regression.priors.joint import JointPrior

# Chains of no stated length take at least this many draws of a model with terms.
_LATENT_DRAWS = 3200
# From this many rows, the Laplace fit is usually so close that a cheap check can show it.
_VERY_MANY_ROWS = 1_000_000
# With fewer rows than this for each coefficient, the test for overdispersion misses most of it
# in small counts.
_ROWS_A_COEFFICIENT = 5


@dataclass(frozen=True)
class Task:
    """What the user has asked of a method."""

    choice: Choice
    prior: Priors
    plan: Plan
    start: Array | None
    rng: np.random.Generator
    draw_seed: int
    """Of Gaussian draws."""
    walk: Metropolis


class Outcome(NamedTuple):
    """What a method returns: its estimate, and the prior that it used."""

    estimate: Estimate
    prior: JointPrior | None = None
    rows: Shards[LimitedRows] | None = None
    """For the MLE, with where their predictors are infinite."""


def family_under(prior: Priors, poisson: Problem, family: str, *, has_own_theta: bool) -> Choice:
    """`choose_family`, whose pilot fits use the default prior and so may not suit a horseshoe."""
    if isinstance(prior, Horseshoe):
        check_terms(poisson.layout)  # before any pilot takes its time
    is_wide = poisson.totals.weight < _ROWS_A_COEFFICIENT * poisson.layout.width
    if not isinstance(prior, Horseshoe) or (family == "auto" and not is_wide):
        return choose_family(poisson, family, has_own_theta=has_own_theta)
    reason = ""
    if family == "auto":  # a Poisson would explain any extra variance by slopes that are not there
        family = "negative_binomial"
        reason = "too few rows a column to rule out overdispersion"
    problem = poisson.with_family(family)
    return Choice(problem, reason, problem.start())


def _mle(task: Task) -> Outcome:
    _check_gaussian(task)
    start = task.choice.start if task.start is None else task.start
    estimate, rows = maximum_likelihood(task.choice.problem, start, task.plan.draws, task.draw_seed)
    return Outcome(estimate, None, rows)


def _laplace(task: Task) -> Outcome:
    _refuse_horseshoe(task, "A Laplace fit cannot follow the horseshoe's spike at 0.")
    _check_gaussian(task)
    return _as_laplace(task, *_peak(task, precise=True))


def _auto(task: Task) -> Outcome:
    """The Laplace fit if it can be shown to be accurate, and otherwise chains."""
    if task.choice.problem.layout.terms or isinstance(task.prior, Horseshoe):
        return _mcmc(task)
    _check_chains(task)
    prior, laplace, at_mode = _peak(task, precise=True)
    posterior = Posterior(task.choice.problem.summed, prior)
    is_dear = task.choice.problem.totals.rows >= _VERY_MANY_ROWS
    if at_mode and is_accurate(posterior, laplace, is_dear=is_dear):
        return _as_laplace(task, prior, laplace, at_mode)
    return _as_chains(task, prior, laplace)


def _mcmc(task: Task) -> Outcome:
    _check_chains(task)
    if isinstance(task.prior, Horseshoe):
        return _horseshoe(task)
    return _as_chains(task, *_peak(task, precise=False)[:2])


def _horseshoe(task: Task) -> Outcome:
    problem = task.choice.problem
    check_terms(problem.layout)
    prior = resolve(task.prior, problem)
    start = problem.start() if task.start is None else task.start
    return Outcome(horseshoe_chains(problem, prior, start, task.plan, task.rng), prior)


def _refuse_horseshoe(task: Task, reason: str) -> None:
    if isinstance(task.prior, Horseshoe):
        raise InputError(f"{reason} Use method='auto' or 'mcmc'.")


def _metropolis(task: Task) -> Outcome:
    _refuse_horseshoe(task, "A random walk cannot explore the horseshoe.")
    problem = task.choice.problem
    if problem.layout.terms:
        raise InputError("A random walk cannot explore group effects. Use method='mcmc'.")
    _check_chains(task)
    prior, laplace, _ = _peak(task, precise=True)
    return Outcome(
        mcmc.walk(problem, prior, laplace, task.plan, task.rng, task.walk, task.start), prior
    )


METHODS: dict[str, Callable[[Task], Outcome]] = {
    "auto": _auto,
    "mle": _mle,
    "laplace": _laplace,
    "metropolis": _metropolis,
    "mcmc": _mcmc,
}


def _peak(task: Task, *, precise: bool) -> tuple[JointPrior, Gaussian, bool]:
    """The prior, the Laplace fit, and whether that lies at the mode."""
    problem, _, start, mode, prior = task.choice
    if prior is None or task.prior is not None:
        prior = resolve(task.prior, problem)
    check_proper(problem, prior)
    is_too_rough = precise and bool(problem.layout.terms)
    if mode is None or is_too_rough or task.prior is not None or task.start is not None:
        mode = find_mode(
            problem, prior, start if task.start is None else task.start, precise=precise
        )
    return prior, *gaussian_at(mode)


def _as_laplace(task: Task, prior: JointPrior, laplace: Gaussian, at_mode: bool) -> Outcome:
    problem = task.choice.problem
    estimate = LaplaceEstimate(
        layout=problem.layout,
        gaussian=in_user_units(problem, laplace),
        at_mode=at_mode,
        draw_count=task.plan.draws,
        seed=task.draw_seed,
    )
    return Outcome(estimate, prior)


def _as_chains(task: Task, prior: JointPrior, laplace: Gaussian) -> Outcome:
    problem = task.choice.problem
    return Outcome(mcmc.hamiltonian_chains(problem, prior, laplace, task.plan, task.rng), prior)


def _check_gaussian(task: Task) -> None:
    problem = task.choice.problem
    asked = (task.plan.draws or 0) * (problem.layout.size + problem.layout.effect_count)
    check_limit("values (draws × parameters)", asked, MAX_STORED_VALUES, "Ask for fewer draws.")
    if problem.layout.terms:
        Marginal(problem.likelihood, problem.layout).check_exact()


def _check_chains(task: Task) -> None:
    layout = task.choice.problem.layout
    plan = task.plan
    if layout.terms:
        plan = replace(plan, draws=plan.draws or _LATENT_DRAWS)
    way_out = "Ask for fewer draws or chains, or use method='laplace'."
    plan.check_size(layout.size + layout.effect_count, way_out)
