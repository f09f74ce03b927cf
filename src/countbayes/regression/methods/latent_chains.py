"""Some chains of a model with terms, in a whitening that follows their hyperparameters.

For any hyperparameters, a quadratic expansion of the likelihood gives a Gaussian for the
coefficients and effects. Chains live in that Gaussian's white coordinates. There they are nearly
independent of the hyperparameters, so there is no funnel: Hamiltonian moves at fixed
hyperparameters alternate with Metropolis moves of those at fixed white coordinates. Both accept by
the exact density.

Near the Poisson, log theta has a tail far longer than any Gaussian's, so an uncertain theta gets
Metropolis moves as well, proposed in 1/√theta, where that tail is a short interval.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from countbayes.inference.gaussian import Gaussian
from countbayes.inference.hamiltonian import Trajectories
from countbayes.inference.proposal import KernelProposal
from countbayes.numerics import Array
from countbayes.regression.model.expansion import Expansion
from countbayes.regression.model.layout import Layout

# Of the proposals; the rest are steps of a random walk, which frees a chain far out in a tail.
_FRESH_SHARE = 0.9
# A proposal may take a hyperparameter this far from its mode, on its unconstrained scale.
_FARTHEST = 16.0


class Move(NamedTuple):
    """Of the parameters `at`, on the scale of `Tuning.proposed`."""

    at: slice
    proposal: KernelProposal


@dataclass
class Tuning:
    """What all chains share, and what warm-up learns. It changes only between transitions."""

    expansion: Expansion
    mode: Array
    powers: Array
    """Of each SD, under which its prior is flat near 0; 1 for the other parameters."""
    moves: list[Move]
    repeats: int
    """Of the moves, in one transition."""
    theta_proposal: KernelProposal | None = None
    reshaping: Gaussian | None = None
    """From the coefficients' white coordinates to the expansion's, if the draws called for it."""

    @property
    def layout(self) -> Layout:
        """The model's."""
        return self.expansion.layout

    @property
    def theta_column(self) -> int:
        """Log theta's place or, with a dispersion formula, its first coefficient's."""
        return int(self.layout.predictors["dispersion"].start)

    def proposed(self, points: Array) -> Array:
        """As correlations, and powers of SDs."""
        return self.layout.constrained(self.powers * points)

    def slopes(self, points: Array) -> Array:
        """The derivative of `proposed`, entry by entry."""
        return np.asarray(self.powers * self.layout.slopes(self.powers * points))


class LatentChains(Trajectories):
    """They start at the hyperparameters of `points`, and move in lockstep."""

    def __init__(
        self, tuning: Tuning, points: Array, white: Array, rng: np.random.Generator
    ) -> None:
        self.tuning = tuning
        self.whitening = tuning.expansion.whitening(points)
        super().__init__(white, rng)
        self.unknowns = self._trial

    def evaluate(self, white: Array) -> tuple[Array, Array]:
        """The log density, and the gradient of its remainder."""
        tuning = self.tuning
        width = self.tuning.layout.width
        expanded = white
        if tuning.reshaping is not None:
            expanded = np.hstack([tuning.reshaping.colour(white[:, :width]), white[:, width:]])
        self._trial: Array = self.whitening.colour(expanded)
        values, kicks = tuning.expansion.evaluate(self.whitening, expanded, self._trial)
        if tuning.reshaping is not None:
            gradients = (kicks[:, :width] - expanded[:, :width]) @ tuning.reshaping.root
            kicks[:, :width] = gradients + white[:, :width]
        return values, kicks

    def _take(self, chains: Array, white: Array, values: Array, kicks: Array) -> None:
        super()._take(chains, white, values, kicks)
        self.unknowns = np.where(chains[:, None], self._trial, self.unknowns)

    def restart(self, coefficients: Array) -> None:
        """From other white coordinates of the coefficients, after a reshaping."""
        self.white = np.hstack([coefficients, self.white[:, coefficients.shape[1] :]])
        self.values, self.kicks = self._evaluated(self.white)
        self.unknowns = self._trial

    def position(self) -> Array:
        """The parameters, and then the effects."""
        coefficients, effects = np.split(self.unknowns, [self.tuning.layout.width], axis=1)
        hyperparameters = self.whitening.points[:, coefficients.shape[1] :]
        return np.hstack([coefficients, hyperparameters, effects])

    def excess(self) -> Array:
        """1/√theta, as a column."""
        return np.exp(-self.unknowns[:, [self.tuning.theta_column]] / 2)

    def transition(self) -> Array:
        """One trajectory and the Metropolis moves. Returns the trajectory's energy errors."""
        errors = super().transition()
        for move in self.tuning.moves * self.tuning.repeats:
            self._move_hyperparameters(move)
        if self.tuning.theta_proposal is not None:
            self._move_theta(self.tuning.theta_proposal)
        return errors

    def _move_hyperparameters(self, move: Move) -> None:
        at, proposal = move
        tuning = self.tuning
        before = self.whitening
        old = tuning.proposed(before.points)
        new = old.copy()
        gain = np.zeros(len(old))
        if self.rng.random() < _FRESH_SHARE:
            new[:, at] = proposal.sample(len(old), self.rng)
            back, forth = proposal.log_density(np.vstack([old[:, at], new[:, at]])).reshape(2, -1)
            gain += back - forth
        else:
            new[:, at] += 2 * self.rng.standard_normal(old[:, at].shape) @ proposal.root.T
        proposed = (tuning.layout.unconstrained(new) / tuning.powers)[:, at]
        distances = proposed - tuning.mode[at]
        # A prior with a pole at an SD of 0 has mass farther down.
        distances *= np.where(distances < 0, -tuning.powers[at], 1)
        is_valid = np.all(distances < _FARTHEST, axis=1)
        points = before.points.copy()
        points[is_valid, at] = proposed[is_valid]
        gain += np.log(tuning.slopes(before.points)[:, at] / tuning.slopes(points)[:, at]).sum(1)
        self.whitening = tuning.expansion.whitening(points)
        is_accepted = self._try(self.white, np.where(is_valid, gain, -np.inf))
        self.whitening.restore(before, ~is_accepted)

    def _move_theta(self, proposal: KernelProposal) -> None:
        tuning = self.tuning
        old = self.excess()
        new = proposal.sample(len(old), self.rng)
        back, forth = proposal.log_density(np.vstack([old, new])).reshape(2, -1)
        is_valid = new[:, 0] > 0
        log_ratio = np.log(np.where(is_valid, (new / old)[:, 0], 1))
        # The expansion whitens the dispersion on its own, so this coordinate moves nothing else.
        direction = np.eye(tuning.layout.width)[tuning.theta_column]
        direction *= tuning.expansion.dispersion_scale
        if tuning.reshaping is not None:
            direction = np.linalg.solve(tuning.reshaping.root, direction)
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
