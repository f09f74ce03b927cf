"""Chains: Hamiltonian Monte Carlo, or a random walk."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from countbayes.inference import hamiltonian
from countbayes.inference.chains import Chains, Plan, run, summarise
from countbayes.inference.diagnostics import diagnose
from countbayes.inference.gaussian import Gaussian
from countbayes.inference.metropolis import Metropolis, random_walk
from countbayes.numerics import Array
from countbayes.numerics.threads import numerical
from countbayes.regression.methods.estimate import Estimate, in_user_units
from countbayes.regression.methods.latent_sampler import LatentSampler
from countbayes.regression.methods.stretch import DRAWS_LEVEL
from countbayes.regression.model.posterior import Posterior
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors.joint import JointPrior

# Chains of no stated length stop once their passes have read this many rows.
_ROWS_READ = 1e9
# But they may make this many passes over any table.
_FEWEST_PASSES = 3_000
# And no more than this many over a small one, where each costs only NumPy's calls.
_MOST_PASSES = 60_000
# Hill's estimate of the tail index takes the draws above this quantile.
_TAIL = 0.95


@dataclass(frozen=True, eq=False, kw_only=True)
class ChainEstimate(Estimate):
    """Its estimates are posterior means."""

    method = "mcmc"
    title = "Hamiltonian Monte Carlo"

    chains: Chains

    @property
    def converged(self) -> bool:
        """Whether R-hat and the effective draws are within their limits, without divergences."""
        return self.chains.converged

    @property
    def own_draws(self) -> Array:
        """Shaped (chain, draw, parameter)."""
        return self.chains.draws

    def complaint(self) -> str:
        """Why the chains have not converged, and what to change."""
        return self.chains.complaint([self.layout.names[j] for j in range(self.layout.size)])

    def description(self) -> str:
        """The sampler and its draws, for the heading."""
        count, length, _ = self.chains.draws.shape
        accepted = f"{self.chains.acceptance_rate:.0%} accepted"
        return f"{self.title}, {count} chains of {length:,} draws, {accepted}"

    def remarks(self) -> list[str]:
        """Which estimates are medians."""
        names = (self.layout.names[j] for j in self._medians)
        return [
            f"The estimate of {n} is its median: its tail is too long for a mean." for n in names
        ]

    @cached_property
    @numerical
    def _medians(self) -> list[int]:
        """Where `point` is a median: near the Poisson, theta's tail is too long to have a mean."""
        found = {
            int(j): np.exp(self.own_draws[..., j])
            for j in np.flatnonzero(self.layout.is_dispersion)
        }
        return [j for j, values in found.items() if not values.std() < values.mean()]

    @cached_property
    def point(self) -> Array:
        """The means of the parameters as users see them, taken back to the layout's scale."""
        draws = self.layout.constrained(self.own_draws)
        point = draws.mean((0, 1))
        for j in self._medians:
            point[j] = np.median(draws[..., j])
        return self.layout.unconstrained(point)

    def covariance(self) -> Array:
        """Of the draws that users see."""
        draws = self.shown(self.draws) / self._t_factors(DRAWS_LEVEL)[self.layout.order]
        return np.atleast_2d(np.cov(draws.reshape(-1, self.layout.size).T))

    def table(self, level: float) -> pd.DataFrame:
        """The summary, with each row's effective draws and R-hat."""
        layout = self.layout
        order = self.layout.order
        table = summarise(self.shown(self.draws_at(level)), level).set_axis(layout.index)
        estimate = layout.constrained(self.point)[order]
        found = self.chains.diagnostics
        if layout.is_correlation.any():  # then the hyperparameters that are shown are others
            estimate[layout.width :] = table["estimate"].iloc[layout.width :]
            found = diagnose(self.linked(self.own_draws))
        sd = table["sd"] / self._t_factors(level)[order]
        return table.assign(
            estimate=estimate,
            sd=sd.mask([self._has_infinite_sd(j) for j in order], np.inf),
            ess=found.ess[order],
            r_hat=found.r_hat[order],
        )

    def rate_ratios(self, level: float) -> pd.DataFrame:
        """The summary of the exponentials of the draws."""
        mean = self.layout.predictors["mean"]
        table = self.table(level).iloc[mean].copy()
        ratios = summarise(np.exp(self.draws_at(level)[..., mean]), level)
        table[ratios.columns] = ratios.to_numpy()
        return table

    def _has_infinite_sd(self, j: int) -> bool:
        """Whether the tail index, by Hill's estimate, is below 2."""
        if j not in self._medians:
            return False
        logs = self.own_draws[..., j]
        threshold = np.quantile(logs, _TAIL)
        return bool((logs[logs >= threshold] - threshold).mean() > 0.5)


@dataclass(frozen=True, eq=False, kw_only=True)
class WalkEstimate(ChainEstimate):
    """The same from a random walk."""

    method = "metropolis"
    title = "random-walk Metropolis"


def hamiltonian_chains(
    problem: Problem, prior: JointPrior, laplace: Gaussian, plan: Plan, rng: np.random.Generator
) -> ChainEstimate:
    """`laplace` is in the standardised coefficients."""
    plan = budgeted(plan, problem)
    to_user = partial(user_draws, problem)
    if problem.layout.terms:
        sampler = LatentSampler(problem, prior, laplace, plan, rng)
        sampler.warm_up()
        sampler.discard(plan.warmup or 0)
        count = len(sampler.white)
        size = problem.layout.size
        chains = run(sampler, plan, count, sampler.efficiency, to_user, size)
    else:
        target = Posterior(problem.summed, prior).accelerated(laplace)
        chains = hamiltonian.sample(target, laplace, plan, rng, to_user)
    return ChainEstimate(
        layout=problem.layout, gaussian=in_user_units(problem, laplace), chains=chains
    )


def walk(
    problem: Problem,
    prior: JointPrior,
    laplace: Gaussian,
    plan: Plan,
    rng: np.random.Generator,
    method: Metropolis,
    start: Array | None,
) -> WalkEstimate:
    """From the user's `start`, or else from draws of the Laplace fit."""
    posterior = Posterior(problem.summed, prior)
    # Far from the mode, where a user's start may lie, only the plain likelihood is accurate.
    target = posterior.accelerated(laplace) if start is None else posterior

    def starts(count: int) -> Array:
        if start is not None:
            return np.tile(start, (count, 1))
        return laplace.colour(laplace.starts(target, count, rng))

    to_user = partial(user_draws, problem)
    chains = random_walk(target.log_density, starts, laplace.root, method, plan, rng, to_user)
    return WalkEstimate(
        layout=problem.layout, gaussian=in_user_units(problem, laplace), chains=chains
    )


def budgeted(plan: Plan, problem: Problem) -> Plan:
    """With what Hamiltonian chains must know of the problem's size and family."""
    passes = np.clip(_ROWS_READ / problem.totals.rows, _FEWEST_PASSES, _MOST_PASSES)
    return replace(plan, budget=int(passes), has_wall=problem.family.can_rule_out_counts)


def user_draws(problem: Problem, draws: Array) -> Array:
    """From draws of the standardised coefficients, which lie along the last axis."""
    return np.asarray(draws.reshape(-1, draws.shape[-1]) @ problem.to_user.T).reshape(draws.shape)
