"""Exact chains for a model with terms: their start, their tuning, and how threads share them."""

import numpy as np

from countbayes.inference.chains import Plan
from countbayes.inference.gaussian import Gaussian
from countbayes.inference.hamiltonian import Tuner
from countbayes.inference.proposal import KernelProposal
from countbayes.numerics import Array
from countbayes.numerics.threads import slices, threaded_map
from countbayes.regression.methods.latent_chains import LatentChains, Move, Tuning
from countbayes.regression.model.expansion import Expansion
from countbayes.regression.model.layout import Layout
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors.joint import JointPrior

# With a smaller SD than this, log theta is near enough to Gaussian for the Hamiltonian moves.
_UNCERTAIN_LOG_THETA = 0.2
# One proposal moves whole terms, with up to this many hyperparameters unless one has more.
_JOINT_HYPERPARAMETERS = 3
_ADAPTATIONS = 3
# Effective draws a draw. Hoping for the best gives many short chains, which share each call's cost.
_BEST_EFFICIENCY = 0.8
# The coefficients are whitened again from the draws if one has this SD in white coordinates.
_TOO_WIDE = 1.4
# Chains start within this share of the hyperparameters' Laplace SDs, whose tails can be far off.
_START_SPREAD = 0.5
# And this share of the other unknowns', so that no mean overflows.
_WHITE_SPREAD = 0.7
# With this many effects, NumPy's calls are long enough for batches of chains to run side by side.
_MANY_EFFECTS = 2000
# A batch then has at least this many, however many threads there are. Fewer would read the rows
# more often than they gain.
_BATCH = 16


class LatentSampler(Tuner):
    """Its own `white` holds the coefficients alone, which are all that tuning reshapes."""

    wanted_acceptance = 0.83  # the hyperparameters mix more slowly than the effects anyway
    efficiency = 0.5

    def __init__(
        self,
        problem: Problem,
        prior: JointPrior,
        laplace: Gaussian,
        plan: Plan,
        rng: np.random.Generator,
    ) -> None:
        self.layout = layout = problem.layout
        self.tuning = tuning = _first_tuning(problem, prior, laplace, rng)
        chains = plan.chain_count(_BEST_EFFICIENCY)
        deviations = rng.standard_normal((chains, laplace.root.shape[1])) @ laplace.root.T
        points = laplace.mean + _START_SPREAD * deviations.clip(-2, 2)
        white = _WHITE_SPREAD * rng.standard_normal((chains, layout.width + layout.effect_count))
        count = max(chains // _BATCH, 1) if layout.effect_count >= _MANY_EFFECTS else 1
        self.places = slices(chains, -(-chains // count))
        streams = rng.spawn(len(self.places)) if count > 1 else [rng]
        self.batches = [
            LatentChains(tuning, points[at], white[at], stream)
            for at, stream in zip(self.places, streams, strict=True)
        ]
        for batch in self.batches:
            batch.has_wall = plan.has_wall
        self.budget = plan.budget
        self.steps = 2
        self.angle = np.pi / 2
        self._gather()

    def _gather(self) -> None:
        width = self.layout.width
        self.white = np.vstack([batch.white[:, :width] for batch in self.batches])
        self.kicks = np.vstack([batch.kicks[:, :width] for batch in self.batches])
        self.evaluations = self.batches[0].evaluations

    def position(self) -> Array:
        """The parameters, and then the effects."""
        return np.vstack([batch.position() for batch in self.batches])

    def transition(self) -> Array:
        """Move every batch once, side by side."""
        for batch in self.batches:
            batch.steps = self.steps
            batch.angle = self.angle
        errors = np.concatenate(threaded_map(LatentChains.transition, self.batches))
        self._gather()
        return errors

    def _window(self) -> int:
        return max(4, 64 // len(self.white))

    def warm_up(self) -> None:
        """Choose the steps, and fit the proposals."""
        self.tune_steps()
        count = max(at.stop - at.start for at, _ in self.tuning.moves)
        self._adapt(max(6, 100 * count // len(self.white)))

    def _adapt(self, iterations: int) -> None:
        """Fit the proposals to the draws."""
        tuning = self.tuning
        points: list[Array] = []
        excesses: list[Array] = []
        # A large map's hyperparameters are well known, so their first proposal is near already.
        is_near = tuning.expansion.marginal.system.has_dear_factor and not self.retunings
        for _ in range(1 if is_near else _ADAPTATIONS):
            coefficients = []
            for _ in self._warming(iterations):
                self.transition()
                coefficients.append([self.white, self.kicks])
                points.append(np.vstack([batch.whitening.points for batch in self.batches]))
                if tuning.theta_proposal is not None:
                    excesses.append(np.vstack([batch.excess() for batch in self.batches]))
            settled = slice(len(points) // 4, None)
            visited = tuning.proposed(np.concatenate(points[settled]))
            tuning.moves = [Move(at, old.refitted(visited[:, at])) for at, old in tuning.moves]
            if tuning.theta_proposal is not None:
                visited = np.concatenate(excesses[settled])
                tuning.theta_proposal = tuning.theta_proposal.refitted(visited)
            self._rewhiten(*np.concatenate(coefficients, axis=1))
        if self.retunings:
            # The short steps were for reaching the tails, and cost too much to keep.
            self.steps //= 2
        self.tune_steps()

    def _rewhiten(self, white: Array, kicks: Array) -> None:
        """No expansion foresees a long tail, such as that of a rare inflated zero's logit."""
        if white.std(0).max() > _TOO_WIDE:
            found = self._reshape(white, kicks)
            before = self.tuning.reshaping
            self.tuning.reshaping = found if before is None else before.after(found)
            for batch, at in zip(self.batches, self.places, strict=True):
                batch.restart(self.white[at])
            self._gather()


def _first_tuning(
    problem: Problem, prior: JointPrior, laplace: Gaussian, rng: np.random.Generator
) -> Tuning:
    """With proposals from the Laplace fit."""
    layout = problem.layout
    dispersion = layout.predictors.get("dispersion", slice(0, 0))
    theta_sd = float(np.linalg.norm(laplace.root[dispersion][:1]))
    expansion = Expansion(problem, prior, laplace.mean, theta_sd, rng)
    powers = np.ones(layout.size)
    for term, at in zip(layout.terms, layout.hyperparameters, strict=True):
        powers[at.start : at.start + term.sd_count] = term.proposal_power
    # Several hyperparameters trade off and mix slowly, so they move twice unless that is dear.
    is_twice = layout.size - layout.width > 1 and not expansion.marginal.system.has_dear_factor
    tuning = Tuning(expansion, laplace.mean, powers, [], 1 + is_twice)
    roots = tuning.slopes(laplace.mean)[:, None] * laplace.root
    centre = tuning.proposed(laplace.mean[None])
    for at in _blocks(layout):
        root = np.linalg.cholesky(roots[at] @ roots[at].T)
        tuning.moves.append(Move(at, KernelProposal(centre[:, at], root)))
    if theta_sd > _UNCERTAIN_LOG_THETA:
        excess = np.exp(-laplace.mean[None, [dispersion.start]] / 2)
        tuning.theta_proposal = KernelProposal(excess, excess * theta_sd / 2)
    return tuning


def _blocks(layout: Layout) -> list[slice]:
    """The hyperparameters that move together."""
    blocks: list[slice] = []
    for at in layout.hyperparameters:
        if blocks and at.stop - blocks[-1].start <= _JOINT_HYPERPARAMETERS:
            at = slice(blocks.pop().start, at.stop)
        blocks.append(at)
    return blocks
