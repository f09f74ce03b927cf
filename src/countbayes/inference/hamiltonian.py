"""Hamiltonian Monte Carlo that integrates the Gaussian part exactly (Shahbaba et al. 2014).

In coordinates whitened by the Laplace fit the log density is −|z|²/2 plus a small remainder.
Position and momentum rotate exactly under the first part and are kicked by the remainder's
gradient, so a quarter turn in one or two steps gives a nearly independent draw.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from countbayes.inference.chains import Chains, Plan, Segment, run
from countbayes.inference.gaussian import Gaussian, Target
from countbayes.numerics import Array
from countbayes.progress import report

MAX_STEPS = 256
# From this many steps, it pays to spell out the factors that NumPy would broadcast at each.
_LONG_TRAJECTORY = 8
# So many chains judge a step size as well as hundreds would.
_TUNING_CHAINS = 32
# Of the budget of evaluations, so that as much is left for the draws.
_TUNING_SHARE = 0.5
# A stage of warm-up runs this long even past the budget, or it would have nothing to learn from.
_FEWEST_ITERATIONS = 3
# A round of retuning takes so many draws over all chains.
_RETUNING_DRAWS = 960
# Its iterations lie within these, however few or many the chains are.
_RETUNING_ITERATIONS = (20, 60)
# An energy error this large is a divergence, as in Stan.
_DIVERGENT_ENERGY = 1000
# A chain that accepts less than this is stuck, however good the average is.
_LOWEST_ACCEPTANCE = 0.2
# Warm-up can understate the effective draws a draw, and a few long chains share no call's cost.
_LEAST_HOPED_EFFICIENCY = 0.5
# Past this, warm-up has too few draws to learn a covariance, and moves only the centre.
_MAX_METRIC_DIMENSION = 400


class Trajectories(ABC):
    """Lockstep chains in white coordinates, each turned by an `angle` in so many `steps`."""

    has_wall = False

    def __init__(self, white: Array, rng: np.random.Generator) -> None:
        self.white = white
        self.rng = rng
        self.evaluations = 0
        self.steps = 1
        self.angle = np.pi / 2
        self.values, self.kicks = self._evaluated(white)

    @abstractmethod
    def evaluate(self, white: Array) -> tuple[Array, Array]:
        """The log density, and the gradient of its remainder."""

    def _evaluated(self, white: Array) -> tuple[Array, Array]:
        self.evaluations += 1
        return self.evaluate(white)

    def _take(self, chains: Array, white: Array, values: Array, kicks: Array) -> None:
        self.white = np.where(chains[:, None], white, self.white)
        self.kicks = np.where(chains[:, None], kicks, self.kicks)
        self.values = np.where(chains, values, self.values)

    def transition(self) -> Array:
        """Move every chain once, and return the energy errors."""
        white = self.white
        kicks = self.kicks
        chains = len(self.white)
        momentum = self.rng.standard_normal(white.shape)
        # Varied steps free a chain from a place that is too stiff for the usual one.
        jitter = 0.1 if self.steps <= 2 else 0.4
        step = self.angle / self.steps * self.rng.uniform(1 - jitter, 1 + jitter, (chains, 1))
        cosine = np.cos(step)
        sine = np.sin(step)
        # This kick length, not step/2, makes the integrator exact for a shifted Gaussian.
        half = sine / (1 + cosine)
        if self.steps >= _LONG_TRAJECTORY:
            cosine, sine, half = (part.repeat(white.shape[1], 1) for part in (cosine, sine, half))
        error = self.values - 0.5 * np.einsum("ij,ij->i", momentum, momentum)
        for _ in range(self.steps):
            momentum += half * kicks
            turned = cosine * white
            turned += sine * momentum
            momentum *= cosine
            momentum -= sine * white
            white = turned
            values, kicks = self._evaluated(white)
            momentum += half * kicks
        error += 0.5 * np.einsum("ij,ij->i", momentum, momentum)
        # To end beyond a known wall is no fault of the steps. Overflow leaves no finite momentum.
        is_outside = self.has_wall & np.isneginf(values) & np.isfinite(error)
        error = np.where(is_outside, _DIVERGENT_ENERGY - 1, error - values)
        self._take(error < self.rng.standard_exponential(chains), white, values, kicks)
        return np.asarray(error)


class Tuner(ABC):
    """The tuning of some chains' steps, which stops at a share of the `budget` of evaluations."""

    retunings = 0
    efficiency = 1.0
    """Effective draws a draw."""
    wanted_acceptance = 0.85

    white: Array
    steps: int
    angle: float
    evaluations: int
    budget: float

    @abstractmethod
    def transition(self) -> Array:
        """Move every chain once, and return the energy errors."""

    @abstractmethod
    def position(self) -> Array:
        """Where each chain is, in the target's own coordinates."""

    @abstractmethod
    def _adapt(self, iterations: int) -> None:
        """Learn from some rounds of so many iterations."""

    def affordable(self) -> float:
        """How many more iterations the budget allows."""
        return (self.budget - self.evaluations) / (self.steps + 1)

    @property
    def _may_tune(self) -> bool:
        return self.evaluations < _TUNING_SHARE * self.budget

    def _warming(self, iterations: int) -> Iterator[int]:
        """Counts iterations of warm-up, which end early once its share of the budget is spent."""
        for iteration in range(iterations):
            if iteration >= _FEWEST_ITERATIONS and not self._may_tune:
                return
            report("Warming up")
            yield iteration

    def advance(self, iterations: int) -> Segment:
        """Move every chain so many times, and keep the draws."""
        errors = np.empty((iterations, len(self.white)))
        draws = np.empty((len(self.white), iterations, self.position().shape[1]))
        for iteration in range(iterations):
            report("Sampling", iteration, iterations)
            errors[iteration] = self.transition()
            draws[:, iteration] = self.position()
        acceptance, divergences = judge(errors)
        return Segment(draws, float(acceptance.mean()), divergences)

    def take_more_care(self) -> bool:
        """Shorten the steps; False if they cannot be."""
        if self.steps >= MAX_STEPS or not self._may_tune:
            return False
        self.steps += max(1, self.steps // 2)
        return True

    def retune(self) -> bool:
        """Learn the whitening again, with shorter steps; False if that has been tried."""
        if self.retunings == 2 or not self._may_tune:
            return False
        self.retunings += 1
        self.steps = min(MAX_STEPS, 2 * self.steps + 4)
        iterations = np.clip(_RETUNING_DRAWS // len(self.white), *_RETUNING_ITERATIONS)
        self._adapt(int(iterations) * self.retunings)
        self.take_more_care()
        return True

    def discard(self, iterations: int) -> None:
        """Move the chains without keeping their draws."""
        for iteration in range(iterations):
            report("Warming up", iteration, iterations)
            self.transition()

    def _window(self) -> int:
        """Iterations that judge a step size; a stiff target needs more to show its divergences."""
        return max(3, min(10 * self.steps, 120 * self.steps // len(self.white)))

    def _reshape(self, white: Array, kicks: Array) -> Gaussian:
        """Move the chains to coordinates that whiten these draws of their first ones.

        Returns the way back to the earlier coordinates, which the caller must take into `evaluate`.
        """
        width = white.shape[1]
        centre = kicks.mean(0)  # E z = E ∇r, with less noise
        root = np.eye(width)
        if width <= _MAX_METRIC_DIMENSION:
            centre = white.mean(0)
            root, widest_sd = _matched_root(white - centre, kicks - white)
            self.angle = np.pi / 2 * widest_sd
            self.steps = max(self.steps, int(4 * widest_sd))
        moved = np.linalg.solve(root, (self.white[:, :width] - centre).T).T
        self.white = np.hstack([moved, self.white[:, width:]])
        return Gaussian(centre, root)

    def tune_steps(self) -> None:
        """Shorten the steps until enough trajectories are accepted."""
        while True:
            errors = [self.transition() for _ in self._warming(self._window())]
            acceptance, divergences = judge(np.array(errors))
            good = (
                acceptance.mean() > self.wanted_acceptance
                and acceptance.mean(0).min() > _LOWEST_ACCEPTANCE
            )
            if (good and not divergences) or not self.take_more_care():
                return


class SplitHamiltonian(Trajectories, Tuner):
    """Chains that tune themselves."""

    def __init__(self, white: Array, rng: np.random.Generator, budget: float) -> None:
        self.budget = budget
        super().__init__(white, rng)


class Hamiltonian(SplitHamiltonian):
    """For a target that one Gaussian whitens."""

    def __init__(
        self,
        target: Target,
        gaussian: Gaussian,
        white: Array,
        rng: np.random.Generator,
        budget: float = np.inf,
    ) -> None:
        self.target = target
        self.gaussian = gaussian
        super().__init__(white, rng, budget)

    def evaluate(self, white: Array) -> tuple[Array, Array]:
        """The log density, and the gradient of its remainder."""
        values, gradients = self.target.with_gradient(self.gaussian.colour(white))
        return values, gradients @ self.gaussian.root + white

    def position(self) -> Array:
        """Where each chain is, in the target's own coordinates."""
        return self.gaussian.colour(self.white)

    def warm_up(self) -> None:
        """Choose the steps and, if the Laplace fit is a poor guide, the whitening."""
        self.tune_steps()
        if self.steps > 2:
            self._adapt(max(20, 500 // len(self.white)))

    def resize(self, chains: int) -> None:
        """Drop chains, or copy them and let the copies part ways."""
        copied = chains > len(self.white)
        chosen = np.arange(chains) % len(self.white)
        self.white = self.white[chosen]
        self.values = self.values[chosen]
        self.kicks = self.kicks[chosen]
        self.discard(copied * int(3 / self.efficiency))

    def _adapt(self, iterations: int) -> None:
        for _ in range(3):
            if self._may_tune:
                self._rewhiten(iterations)
                self.steps = max(3, self.steps // 2)
                self.tune_steps()

    def _rewhiten(self, iterations: int) -> None:
        visited = []
        for _ in self._warming(iterations):
            self.transition()
            visited.append((self.white, self.kicks))
        white, kicks = (np.concatenate(part) for part in zip(*visited, strict=True))
        self.efficiency = _efficiency(white, len(self.white))
        found = self._reshape(white, kicks)
        self.gaussian = self.gaussian.after(found)
        self.values, self.kicks = self.evaluate(self.white)


def _efficiency(white: Array, chains: int) -> float:
    """Effective draws a draw, from the lag-one correlation of the distance from the centre."""
    spread = np.abs(white - white.mean(0))
    spread -= spread.mean(0)
    memory = np.nan_to_num((spread[chains:] * spread[:-chains]).mean(0) / spread.var(0), nan=1)
    return float(np.clip(0.7 * (1 - memory.max()) / (1 + memory.max()), 0.05, 1))


def judge(errors: Array) -> tuple[Array, int]:
    """Acceptance probabilities and the number of divergences."""
    divergent = ~(errors < _DIVERGENT_ENERGY)
    return np.where(divergent, 0, np.exp(-np.maximum(errors, 0))), int(divergent.sum())


def _matched_root(deviations: Array, gradients: Array) -> tuple[Array, float]:
    """A root of the geometric mean of Cov(z) and Cov(gradient)⁻¹, and the widest SD under it.

    The two estimates err in opposite directions, so their mean is exact for a Gaussian however
    few the draws, and it balances a long tail against a steep wall.
    """
    count, dimension = deviations.shape
    ridge = np.eye(dimension) * (5 + dimension) / count
    spread = np.linalg.cholesky(deviations.T @ deviations / count + ridge)
    sizes, axes = np.linalg.eigh(spread.T @ (gradients.T @ gradients / count + ridge) @ spread)
    sizes = np.clip(sizes, 1e-4, 1e4) ** 0.25
    root = spread @ axes / sizes
    widest = np.linalg.solve(root, deviations.T).std(1).max()
    return root, float(np.clip(widest, 1, 3))


def sample(
    target: Target,
    laplace: Gaussian,
    plan: Plan,
    rng: np.random.Generator,
    transform: Callable[[Array], Array] = lambda draws: draws,
) -> Chains:
    """Tune and run chains on `target`, which `laplace` whitens. `transform` maps their draws."""
    # A few chains tune as well as hundreds, and show how many the draws can be shared among.
    tuning = min(plan.chain_count(efficiency=1), _TUNING_CHAINS)
    sampler = Hamiltonian(target, laplace, laplace.starts(target, tuning, rng), rng, plan.budget)
    sampler.has_wall = plan.has_wall
    sampler.warm_up()
    chains = plan.chain_count(max(sampler.efficiency, _LEAST_HOPED_EFFICIENCY))
    sampler.resize(chains)
    sampler.discard(plan.warmup or 0)
    return run(sampler, plan, chains, max(sampler.efficiency, 0.25), transform)
