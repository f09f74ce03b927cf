"""Chains under a horseshoe: their unknowns, their starts, and the Gaussian that stands in."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from countbayes.errors import InputError, check_limit
from countbayes.inference.chains import Chains, Plan, run
from countbayes.inference.newton import Derivatives, Maximum, maximise
from countbayes.numerics import Array
from countbayes.progress import report
from countbayes.regression.data.design import compact, full, membership
from countbayes.regression.methods.blocked_sampler import BlockedSampler
from countbayes.regression.methods.estimate import in_user_units
from countbayes.regression.methods.horseshoe_sampler import HorseshoeSampler
from countbayes.regression.methods.laplace import find_mode, gaussian_at
from countbayes.regression.methods.mcmc import ChainEstimate, budgeted, user_draws
from countbayes.regression.model.expansion import with_effects
from countbayes.regression.model.layout import Layout
from countbayes.regression.model.likelihood import Likelihood, SummedLikelihood
from countbayes.regression.model.marginal import Marginal
from countbayes.regression.model.posterior import Posterior
from countbayes.regression.model.problem import Problem
from countbayes.regression.model.scales import Scales
from countbayes.regression.model.shrunk import Joint, State
from countbayes.regression.priors.horseshoe import SLAB_SCALE
from countbayes.regression.priors.joint import JointPrior
from countbayes.regression.terms.grouped import Grouped

MAX_EFFECTS = 2_000
"""The effects are whitened together with the slopes, by a dense matrix."""
# With up to this many unknowns, chains that diverge even at this multiple of their first steps
# give way to those that factor the curvature. Each of those pays for its own factor, so few run.
_MOST_FACTORED = 400
_CARE_BEFORE_FACTORING = 3
_FACTORED_CHAINS = 8
# Rounds of a rough fit, each of which ends at this gain.
_ROUNDS = 4
_ROUGH = 0.1
# The SD of the logs of the scales at which chains start.
_START_SPREAD = 0.3
# Effective draws a draw. Hoping for the best gives many short chains, which share each call's cost.
_BEST_EFFICIENCY = 0.8


def check_terms(layout: Layout) -> None:
    """Refuse the terms whose effects have no prior precision of their own."""
    for term, at in zip(layout.terms, layout.hyperparameters, strict=True):
        if not isinstance(term, Grouped) or layout.is_correlation[at].any():
            raise InputError(
                "The horseshoe goes with group effects that are independent, as in (1 | g) or "
                f"(x || g), but not with {term.names[-1]!r}. Change that term, or the prior."
            )
    way_out = "Pool the groups, or use another prior."
    check_limit("group effects under a horseshoe", layout.effect_count, MAX_EFFECTS, way_out)


def horseshoe_chains(
    problem: Problem, prior: JointPrior, start: Array, plan: Plan, rng: np.random.Generator
) -> ChainEstimate:
    """The chains' `latent` draws are the effects or, in a model without any, τ and c."""
    model = _Model.of(problem, prior)
    size = problem.layout.size
    plan = budgeted(plan, problem)
    count = plan.chain_count(_BEST_EFFICIENCY)
    joint, starts = model.started(start, count, rng)

    def draw(sampler: HorseshoeSampler | BlockedSampler) -> Chains:
        sampler.warm_up()
        sampler.discard(plan.warmup or 0)
        to_user = partial(user_draws, problem)
        return run(sampler, plan, len(sampler.white), sampler.efficiency, to_user, size)

    can_factor = len(joint.is_shrunk) <= _MOST_FACTORED
    sampler = HorseshoeSampler(joint, model.position, starts, plan, rng)
    sampler.most_care = _CARE_BEFORE_FACTORING if can_factor else np.inf
    chains = draw(sampler)
    if can_factor and has_failed(chains):
        kept = slice(plan.chains or _FACTORED_CHAINS)
        starts = State(*(part[kept] for part in sampler.state))
        chains = draw(BlockedSampler(joint, model.position, starts, plan, rng))
    # Errors, checks and leave-one-out need a smooth peak, which a like normal prior gives.
    draws = chains.draws.reshape(-1, size) @ problem.from_user.T
    peak = find_mode(problem, prior.normal_like(draws), np.median(draws, axis=0), precise=False)
    gaussian = in_user_units(problem, gaussian_at(peak)[0])
    return ChainEstimate(layout=problem.layout, gaussian=gaussian, chains=chains)


def has_failed(chains: Chains) -> bool:
    """Chains of a stated length that are merely too short have not."""
    return bool(chains.divergences) or not (chains.fixed_length or chains.converged)


@dataclass(frozen=True)
class _Model:
    """A model whose unknowns are its effects and coefficients, with slopes in the prior's units."""

    layout: Layout
    likelihood: Likelihood | SummedLikelihood
    others: JointPrior
    """The priors that have no unknown scale."""
    scales: Scales
    is_shrunk: Array
    back: Any
    """From the unknowns to the standardised coefficients."""
    places: Array
    """Of the coefficients and then the effects, among the unknowns."""

    @classmethod
    def of(cls, problem: Problem, prior: JointPrior) -> "_Model":
        layout = problem.layout
        own = prior.part(slice(problem.layout.width))
        assert own.horseshoe is not None
        back = np.linalg.inv(
            np.where(own.is_shrunk[:, None], full(own.matrix), np.eye(layout.width))
        )
        mean = layout.predictors["mean"]
        parts = problem.parts.derive(_recoded, compact(back[mean, mean]))
        likelihood = parts.only() if parts.is_local else SummedLikelihood(parts)
        order = np.arange(layout.width)
        members = None
        if layout.terms:
            likelihood, order = with_effects(Marginal(parts.only(), layout, is_exact=False))
            sizes = [at.stop - at.start for at in layout.layers]
            layers = np.repeat(np.arange(len(sizes)), sizes)
            layers = layers[order[order >= layout.width] - layout.width]
            members = membership(layers, np.ones(len(layers)), len(sizes))
        back = compact(np.pad(back, ((0, 0), (0, layout.effect_count)))[:, order])
        hyperprior = prior.part(slice(layout.width, None))
        scales = Scales(own.horseshoe.global_scale, int(own.is_shrunk.sum()), members, hyperprior)
        is_shrunk = np.pad(own.is_shrunk, (0, layout.effect_count), constant_values=True)[order]
        others = own.unshrunk().recoded(back)
        return cls(layout, likelihood, others, scales, is_shrunk, back, np.argsort(order))

    def derivatives(self, unknowns: Array, precisions: Array | float = 0.0) -> Derivatives:
        """With normal priors of these `precisions` on the shrunk unknowns."""
        data = self.likelihood.derivatives(unknowns)
        belief = self.others.derivatives(unknowns)
        diagonal = np.zeros(len(unknowns))
        diagonal[self.is_shrunk] = precisions
        value = data[0] + belief[0] - diagonal @ unknowns**2 / 2
        gradient = data[1] + belief[1] - diagonal * unknowns
        return value, gradient, data[2] + belief[2] + np.diag(diagonal)

    def rough_fit(self, start: Array) -> tuple[Array, Maximum]:
        """SDs of normal priors that free the clear slopes alone, and the mode under those."""
        layout = self.layout
        scales = self.scales
        coefficients = self.places[: self.layout.width]
        point = np.zeros(len(self.places))
        max_step = np.full(len(self.places), np.inf)
        point[coefficients] = np.linalg.solve(
            full(self.back)[:, coefficients], start[: layout.width]
        )
        max_step[coefficients] = layout.max_step()[: layout.width]
        slope_sds = np.full(scales.slopes, SLAB_SCALE / np.sqrt(scales.slopes))
        layer_sds = np.exp(start[layout.width :])
        for _ in range(_ROUNDS):
            report("Finding the maximum")
            sds = slope_sds
            if scales.members is not None:
                sds = np.r_[slope_sds, layer_sds @ scales.members]
            objective = partial(self.derivatives, precisions=sds**-2)
            mode = maximise(objective, point, max_step=max_step, tolerance=_ROUGH)
            point = mode.polished
            squares = point[self.is_shrunk] ** 2
            slope_sds = np.sqrt(scales.global_scale**2 + squares[: scales.slopes] / 2)
            # Modes understate the effects' spread, so the start keeps some of it.
            layer_sds = np.sqrt(scales.by_layer(squares) + layer_sds**2 / 2)
        return sds, mode

    def started(self, start: Array, count: int, rng: np.random.Generator) -> tuple[Joint, State]:
        """The samplers' target, and the starts of so many chains about a rough fit."""
        sds, mode = self.rough_fit(start)
        rough = gaussian_at(mode)[0]
        posterior = Posterior(self.likelihood, self.others).accelerated(rough)
        unknowns = rough.colour(rough.starts(posterior, count, rng))
        noise = _START_SPREAD * rng.standard_normal((count, self.scales.size))
        joint = Joint(posterior, self.derivatives, self.scales, self.is_shrunk)
        return joint, State(unknowns, self.scales.of(sds) + noise)

    def position(self, state: State) -> Array:
        """The parameters, and then the effects or, in a model without any, τ and c."""
        coefficients = (self.back @ state.unknowns.T).T
        if not self.layout.terms:
            return np.hstack([coefficients, self.scales.shared(state.scales)])
        effects = state.unknowns[:, self.places[self.layout.width :]]
        return np.hstack([coefficients, self.scales.hyperparameters(state.scales), effects])


def _recoded(part: Problem, matrix: Any) -> Likelihood:
    mean, *others = part.likelihood.designs
    mean = replace(mean, coding=compact(mean.coding @ matrix))
    return replace(part.likelihood, designs=[mean, *others])
