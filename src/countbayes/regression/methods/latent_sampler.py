"""Exact chains for a model with terms, with a whitening that follows the hyperparameters.

For any hyperparameters, a quadratic expansion of the likelihood gives a Gaussian for the
coefficients and effects. Chains live in that Gaussian's white coordinates. There they are nearly
independent of the hyperparameters, so there is no funnel: Hamiltonian moves at fixed
hyperparameters alternate with Metropolis moves of those at fixed white coordinates. Both accept by
the exact density.

Near the Poisson, log theta has a tail far longer than any Gaussian's, so an uncertain theta gets
Metropolis moves as well, proposed in 1/√theta, where that tail is a short interval.
"""

from typing import NamedTuple

import numpy as np

from countbayes.inference.chains import Plan
from countbayes.inference.gaussian import Gaussian
from countbayes.inference.hamiltonian import SplitHamiltonian
from countbayes.inference.proposal import KernelProposal
from countbayes.numerics import Array
from countbayes.regression.model.expansion import Expansion
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors.joint import JointPrior

# With a smaller SD than this, log theta is near enough to Gaussian for the Hamiltonian moves.
_UNCERTAIN_LOG_THETA = 0.2
# One proposal moves whole terms, with up to this many hyperparameters unless one has more.
_JOINT_HYPERPARAMETERS = 3
_FRESH_SHARE = 0.9
# A proposal may take a hyperparameter this far from its mode, on its unconstrained scale.
_FARTHEST = 16.0
_ADAPTATIONS = 3
# Effective draws a draw. Hoping for the best gives many short chains, which share each call's cost.
_BEST_EFFICIENCY = 0.8
# The coefficients are whitened again from the draws if one has this SD in white coordinates.
_TOO_WIDE = 1.4


class _Move(NamedTuple):
    """Of the parameters `at`, proposed as correlations and as powers of SDs."""

    at: slice
    proposal: KernelProposal


class LatentSampler(SplitHamiltonian):
    """A position is the parameters, and then the effects."""

    wanted_acceptance = 0.83  # the hyperparameters mix more slowly than the effects anyway
    efficiency = 0.5
    reshaping: Gaussian | None = None
    """From the coefficients' white coordinates to the expansion's, if the draws called for it."""

    def __init__(
        self,
        problem: Problem,
        prior: JointPrior,
        laplace: Gaussian,
        plan: Plan,
        rng: np.random.Generator,
    ) -> None:
        self.layout = layout = problem.layout
        self.mode = laplace.mean
        self.powers = np.ones(layout.size)
        for term, at in zip(layout.terms, layout.hyperparameters, strict=True):
            self.powers[at.start : at.start + term.sd_count] = term.proposal_power
        dispersion = layout.predictors.get("dispersion", slice(0, 0))
        theta_sd = float(np.linalg.norm(laplace.root[dispersion][:1]))
        self.theta_column, self.theta_proposal = dispersion.start, None
        if theta_sd > _UNCERTAIN_LOG_THETA:
            excess = np.exp(-laplace.mean[None, [dispersion.start]] / 2)
            self.theta_proposal = KernelProposal(excess, excess * theta_sd / 2)
        self.expansion = Expansion(problem, prior, laplace.mean, theta_sd, rng)
        self.moves = [_Move(at, self._first_proposal(laplace, at)) for at in self._blocks()]
        chains = plan.chain_count(_BEST_EFFICIENCY)
        deviations = rng.standard_normal((chains, laplace.root.shape[1])) @ laplace.root.T
        self.whitening = self.expansion.whitening(laplace.mean + 0.5 * deviations.clip(-2, 2))
        white = 0.7 * rng.standard_normal((chains, layout.width + layout.effect_count))
        super().__init__(white, rng, plan.budget)
        # Where each evaluation is dear, the accept step is a better judge of the fewest steps.
        self.is_dear = self.expansion.marginal.system.has_dear_factor
        self.steps = 1 if self.is_dear else 2
        self.has_wall = plan.has_wall

    def _blocks(self) -> list[slice]:
        blocks: list[slice] = []
        for at in self.layout.hyperparameters:
            if blocks and at.stop - blocks[-1].start <= _JOINT_HYPERPARAMETERS:
                at = slice(blocks.pop().start, at.stop)
            blocks.append(at)
        return blocks

    def _first_proposal(self, laplace: Gaussian, at: slice) -> KernelProposal:
        root = (self._slopes(laplace.mean)[:, None] * laplace.root)[at]
        centre = self._proposed(laplace.mean)[at]
        return KernelProposal(centre[None], np.linalg.cholesky(root @ root.T))

    def _proposed(self, points: Array) -> Array:
        """On the scale of the proposals, where the prior is flat near an SD of 0."""
        return self.layout.constrained(self.powers * points)

    def _slopes(self, points: Array) -> Array:
        return np.asarray(self.powers * self.layout.slopes(self.powers * points))

    def _expanded(self, white: Array) -> Array:
        """In the expansion's white coordinates."""
        if self.reshaping is None:
            return white
        width = self.layout.width
        return np.hstack([self.reshaping.colour(white[:, :width]), white[:, width:]])

    def evaluate(self, white: Array) -> tuple[Array, Array]:
        expanded, own = self._expanded(white), np.s_[:, : self.layout.width]
        values, kicks = self.expansion.evaluate(self.whitening, expanded)
        if self.reshaping is not None:
            kicks[own] = (kicks[own] - expanded[own]) @ self.reshaping.root + white[own]
        return values, kicks

    def _unknowns(self) -> Array:
        return self.whitening.colour(self._expanded(self.white))

    def position(self) -> Array:
        width, unknowns = self.layout.width, self._unknowns()
        return np.hstack(
            [unknowns[:, :width], self.whitening.points[:, width:], unknowns[:, width:]]
        )

    def transition(self) -> Array:
        errors = super().transition()
        # Several hyperparameters trade off, and mix slowly.
        for move in self.moves * (
            1 + (self.layout.size - self.layout.width > 1 and not self.is_dear)
        ):
            self._move_hyperparameters(move)
        if self.theta_proposal is not None:
            self._move_theta(self.theta_proposal)
        return errors

    def _move_hyperparameters(self, move: _Move) -> None:
        """Mostly fresh proposals; a random walk now and then frees a chain far out in a tail."""
        (at, proposal), layout, before = move, self.layout, self.whitening
        old = self._proposed(before.points)
        new, gain = old.copy(), np.zeros(len(old))
        if self.rng.random() < _FRESH_SHARE:
            new[:, at] = proposal.sample(len(old), self.rng)
            back, forth = proposal.log_density(np.vstack([old[:, at], new[:, at]])).reshape(2, -1)
            gain += back - forth
        else:
            new[:, at] += 2 * self.rng.standard_normal(old[:, at].shape) @ proposal.root.T
        points = before.points.copy()
        proposed = (layout.unconstrained(new) / self.powers)[:, at]
        is_valid = np.all(
            np.abs(proposed - self.mode[at]) * self._reach(at, proposed) < _FARTHEST, axis=1
        )
        points[is_valid, at] = proposed[is_valid]
        gain += np.log(self._slopes(before.points)[:, at] / self._slopes(points)[:, at]).sum(1)
        self.whitening = self.expansion.whitening(points)
        is_accepted = self._try(self.white, np.where(is_valid, gain, -np.inf))
        self.whitening.restore(before, ~is_accepted)

    def _reach(self, at: slice, proposed: Array) -> Array:
        """Distances shrink toward an SD of 0 where the prior has a pole."""
        return np.where(proposed < self.mode[at], self.powers[at], 1)

    def _excess(self) -> Array:
        """1/√theta as a column; with a dispersion formula, from its first coefficient."""
        return np.exp(-self._unknowns()[:, [self.theta_column]] / 2)

    def _move_theta(self, proposal: KernelProposal) -> None:
        old = self._excess()
        new = proposal.sample(len(old), self.rng)
        back, forth = proposal.log_density(np.vstack([old, new])).reshape(2, -1)
        is_valid = new[:, 0] > 0
        log_ratio = np.log(np.where(is_valid, (new / old)[:, 0], 1))
        # The expansion whitens the dispersion on its own, so this coordinate moves nothing else.
        direction = np.eye(self.layout.width)[self.theta_column] * self.expansion.dispersion_scale
        if self.reshaping is not None:
            direction = np.linalg.solve(self.reshaping.root, direction)
        white = self.white.copy()
        white[:, : len(direction)] -= 2 * np.outer(log_ratio, direction)
        self._try(white, np.where(is_valid, back - forth - log_ratio, -np.inf))

    def _try(self, white: Array, correction: Array) -> Array:
        """A Metropolis step to `white`, under the present whitening. Returns who took it."""
        values, kicks = self._evaluated(white)
        slack = self.rng.standard_exponential(len(white))
        is_accepted = values - self.values + correction + slack > 0
        self._take(is_accepted, white, values, kicks)
        return np.asarray(is_accepted)

    def _window(self) -> int:
        return max(4, 64 // len(self.white))

    def warm_up(self) -> None:
        self.tune_steps()
        count = max(at.stop - at.start for at, _ in self.moves)
        self._adapt(max(6, 100 * count // len(self.white)))

    def _adapt(self, iterations: int) -> None:
        """Fit the proposals to the draws."""
        points, excesses, own = [], [], np.s_[:, : self.layout.width]
        for _ in range(_ADAPTATIONS):
            coefficients = []
            for _ in self._warming(iterations):
                self.transition()
                coefficients.append([self.white[own].copy(), self.kicks[own].copy()])
                points.append(self._proposed(self.whitening.points))
                if self.theta_proposal is not None:
                    excesses.append(self._excess())
            settled = slice(len(points) // 4, None)
            visited = np.concatenate(points[settled])
            self.moves = [_Move(at, old.refitted(visited[:, at])) for at, old in self.moves]
            if self.theta_proposal is not None:
                self.theta_proposal = self.theta_proposal.refitted(
                    np.concatenate(excesses[settled])
                )
            self._rewhiten(*np.concatenate(coefficients, axis=1))
        if self.retunings:
            # The short steps were for reaching the tails, and cost too much to keep.
            self.steps //= 2
        self.tune_steps()

    def _rewhiten(self, white: Array, kicks: Array) -> None:
        """No expansion foresees a long tail, such as that of a rare inflated zero's logit."""
        if white.std(0).max() > _TOO_WIDE:
            found = self._reshape(white, kicks)
            self.reshaping = found if self.reshaping is None else self.reshaping.after(found)
            self.values, self.kicks = self._evaluated(self.white)
