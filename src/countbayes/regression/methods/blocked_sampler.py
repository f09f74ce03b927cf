"""Chains under a horseshoe that alternate between the unknowns and their scales.

Where columns nearly repeat each other, or groups are nested, no fixed coordinates are free of
funnels. Given the scales there is none, and each chain can be whitened exactly. That costs a
Cholesky factor for each chain at each move, so it is kept for the models that need it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from countbayes.inference.chains import Plan
from countbayes.inference.hamiltonian import SplitHamiltonian
from countbayes.numerics import Array
from countbayes.regression.model.shrunk import Joint, State

# A random walk in one dimension does best with steps of this many SDs.
_STRIDE = 2.4
_ROUNDS = 2
_ITERATIONS = 30
# Each retuning doubles the moves between two draws, up to this many.
_MOST_MOVES = 4
# As a fraction of the largest. It keeps each factor's pivots above the rounding.
_LEAST_CURVATURE = 1e-12


class _Whitening(NamedTuple):
    """A row for each chain. Its unknowns are mean + root · white."""

    scales: Array
    precisions: Array
    mean: Array
    root: Array
    constant: Array
    """The part of the log density that depends on the scales alone."""

    def colour(self, white: Array) -> Array:
        return np.asarray(self.mean + (self.root @ white[:, :, None])[:, :, 0])


class BlockedSampler(SplitHamiltonian):
    """Hamiltonian moves of the unknowns, and Metropolis moves of the scales."""

    efficiency = 0.2
    moves = 1
    """Between two draws."""

    def __init__(
        self,
        joint: Joint,
        describe: Callable[[State], Array],
        starts: State,
        plan: Plan,
        rng: np.random.Generator,
    ) -> None:
        """`describe` gives what is kept of each draw."""
        self.joint = joint
        self.describe = describe
        self._expand(starts)
        super().__init__(self._whiten(starts), rng, plan.budget)
        self.steps = 2
        self.has_wall = plan.has_wall

    def _expand(self, visited: State) -> None:
        """Take the quadratic expansion, and the scales' strides, from some draws."""
        point = visited.unknowns.mean(0)
        _, gradient, curvature = self.joint.derivatives(point)
        sizes, axes = np.linalg.eigh(curvature)
        sizes = np.maximum(np.abs(sizes), _LEAST_CURVATURE * sizes.max())
        self.curvature = axes * sizes @ axes.T
        self.linear = self.curvature @ point + gradient
        self.strides = _STRIDE * visited.scales.std(0)

    def _whitening(self, scales: Array) -> _Whitening:
        joint = self.joint
        precisions = joint.scales.precisions(scales)
        places = np.flatnonzero(joint.is_shrunk)
        matrices = np.tile(self.curvature, (len(scales), 1, 1))
        matrices[:, places, places] += precisions
        for matrix in matrices:  # to the inverse of its upper Cholesky factor, in place
            lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
            lapack.dtrtri(matrix.T, lower=True, overwrite_c=True)
        mean = (matrices @ (self.linear @ matrices)[:, :, None])[:, :, 0]
        constant = joint.scales.log_prior(scales) + np.log(precisions).sum(1) / 2
        constant += np.log(matrices.diagonal(axis1=1, axis2=2)).sum(1)
        return _Whitening(scales, precisions, mean, matrices, constant)

    def _whiten(self, state: State) -> Array:
        """Adopt the state's scales, and give its unknowns' white coordinates under those."""
        self.whitening = whitening = self._whitening(state.scales)
        deviations = state.unknowns - whitening.mean
        products = deviations @ self.curvature
        products[:, self.joint.is_shrunk] += (
            whitening.precisions * deviations[:, self.joint.is_shrunk]
        )
        return np.asarray((products[:, None] @ whitening.root)[:, 0])

    def _move_to(self, state: State) -> None:
        self.white = self._whiten(state)
        self.values, self.kicks = self._evaluated(self.white)

    def evaluate(self, white: Array) -> tuple[Array, Array]:
        whitening = self.whitening
        is_shrunk = self.joint.is_shrunk
        unknowns = whitening.colour(white)
        values, gradients = self.joint.posterior.with_gradient(unknowns)
        restraint = whitening.precisions * unknowns[:, is_shrunk]
        gradients[:, is_shrunk] -= restraint
        values += whitening.constant - np.vecdot(restraint, unknowns[:, is_shrunk]) / 2
        return values, (gradients[:, None] @ whitening.root)[:, 0] + white

    def _state(self) -> State:
        return State(self.whitening.colour(self.white), self.whitening.scales)

    def position(self) -> Array:
        return self.describe(self._state())

    def transition(self) -> Array:
        """The energy errors are each chain's worst."""
        errors = []
        joint = self.joint
        for _ in range(self.moves):
            errors.append(super().transition())
            unknowns, scales = self._state()
            scales = joint.scales.moved(scales, unknowns[:, joint.is_shrunk], self.rng)
            self._move_to(State(unknowns, scales))
            for column in joint.scales.common:
                self._move_together(column)
        return np.asarray(np.max(errors, axis=0))

    def _move_together(self, column: int) -> None:
        """Move a scale that many unknowns share and, at fixed white coordinates, those with it."""
        before = self.whitening
        scales = before.scales.copy()
        scales[:, column] += self.strides[column] * self.rng.standard_normal(len(scales))
        self.whitening = self._whitening(scales)
        values, kicks = self._evaluated(self.white)
        is_accepted = values - self.values + self.rng.standard_exponential(len(scales)) > 0
        self._take(is_accepted, self.white, values, kicks)
        for array, earlier in zip(self.whitening, before, strict=True):
            array[~is_accepted] = earlier[~is_accepted]

    def affordable(self) -> float:
        each = self.moves * (self.steps + 1 + len(self.joint.scales.common))
        return (self.budget - self.evaluations) / each

    def warm_up(self) -> None:
        """Fit the expansion, and then the steps, to the first draws."""
        self.tune_steps()
        self._adapt(_ITERATIONS)

    def retune(self) -> bool:
        """Slow mixing lies in the scales, which more steps would not help."""
        if self.moves == _MOST_MOVES or not self._may_tune:
            return False
        self.moves *= 2
        return True

    def _adapt(self, iterations: int) -> None:
        for _ in range(_ROUNDS):
            visited = []
            for _ in self._warming(iterations):
                self.transition()
                visited.append(self._state())
            self._expand(State(*map(np.concatenate, zip(*visited, strict=True))))
            self._move_to(visited[-1])
        self.steps = 2
        self.tune_steps()
