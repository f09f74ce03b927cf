"""Hamiltonian Monte Carlo on the slopes and all the scales of a horseshoe at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from countbayes.inference.chains import Plan
from countbayes.inference.hamiltonian import MAX_STEPS, SplitHamiltonian, judge
from countbayes.numerics import Array
from countbayes.regression.methods.jumps import Jumps
from countbayes.regression.model.shrunk import Joint, ShrunkPosterior, State

# A trajectory is far longer than a Gaussian needs, so that slopes pass between spike and slab.
_ANGLE = 4.0
# Steps grow as the fourth root of the dimension: from these, by this factor.
_FEWEST_STEPS = 9
_STEPS_FACTOR = 2.9
_WARMING_DRAWS = 200
_FEWEST_ITERATIONS = 8
# At this median energy error nearly every move is refused, and warm-up would learn nothing.
_STUCK = 2.0
# Steps are tuned in up to so many rounds of so many draws, until they change by less than this.
_TUNINGS = 5
_TUNING_DRAWS = 96
_SETTLED = 0.2
# Each retuning doubles the trajectory, and learns from so many iterations.
_MOST_RETUNINGS = 2
_RETUNING_ITERATIONS = 40
# A slope is whitened jointly with others if its correlations with them have this length.
_LINKED = 0.3
# No direction is stretched by more than the root of this, as repeated columns would ask.
_LEAST_CURVATURE = 1e-6
# Each coordinate's present scale counts as so many draws.
_PRIOR_DRAWS = 10


@dataclass(frozen=True)
class _Metric:
    """A point is centre + scales · white, after which the `linked` coordinates are mixed."""

    centre: Array
    scales: Array
    linked: Array
    root: Array

    def colour(self, white: Array) -> Array:
        points = white * self.scales
        if len(self.linked):
            points[:, self.linked] = points[:, self.linked] @ self.root.T
        points += self.centre
        return points

    def whiten(self, points: Array) -> Array:
        """The inverse of `colour`."""
        white = points - self.centre
        white[:, self.linked] = np.linalg.solve(self.root, white[:, self.linked].T).T
        return np.asarray(white / self.scales)

    def white_gradients(self, gradients: Array) -> Array:
        """Overwrites its argument."""
        if len(self.linked):
            gradients[:, self.linked] = gradients[:, self.linked] @ self.root
        gradients *= self.scales
        return gradients


class HorseshoeSampler(SplitHamiltonian):
    """Lockstep chains, whose coordinates and whitening are fitted to their first draws."""

    wanted_acceptance = 0.82
    efficiency = 0.4
    target: ShrunkPosterior
    metric: _Metric
    jumps: Jumps | None
    most_care = np.inf
    """The multiple of its first steps at which it stops answering divergences with more."""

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
        self._fit_coordinates(starts)
        super().__init__(self.metric.whiten(self.target.points(starts)), rng, plan.budget)
        self.angle = _ANGLE
        self._least_steps = max(_FEWEST_STEPS, round(_STEPS_FACTOR * self.white.shape[1] ** 0.25))
        self.steps = self._least_steps
        self.has_wall = plan.has_wall

    def evaluate(self, white: Array) -> tuple[Array, Array]:
        values, gradients = self.target.with_gradient(self.metric.colour(white))
        kicks = self.metric.white_gradients(gradients)
        kicks += white
        return values, kicks

    def _state(self, white: Array) -> State:
        return self.target.state(self.metric.colour(white))

    def transition(self) -> Array:
        errors = super().transition()
        if self.jumps is not None and len(self.jumps.slopes):
            moves, screened = self.jumps.propose(self.metric.colour(self.white), self.rng)
            white = self.white + moves / self.metric.scales  # none of those slopes is linked
            values, kicks = self._evaluated(white)
            slack = self.rng.standard_exponential(len(white))
            self._take(values - self.values - screened + slack > 0, white, values, kicks)
        return errors

    @property
    def state(self) -> State:
        """Where each chain is."""
        return self._state(self.white)

    def position(self) -> Array:
        return self.describe(self.state)

    def warm_up(self) -> None:
        """Fit the coordinates, and then the steps, to the first draws."""
        self._adapt(max(_FEWEST_ITERATIONS, _WARMING_DRAWS // len(self.white)))

    def take_more_care(self) -> bool:
        return self.steps < self.most_care * self._least_steps and super().take_more_care()

    def retune(self) -> bool:
        """Slow mixing means columns that can stand in for each other, and a long way between."""
        if self.retunings == _MOST_RETUNINGS or not self._may_tune:
            return False
        self.retunings += 1
        self.angle *= 2
        self.steps *= 2
        self._least_steps *= 2
        self._adapt(_RETUNING_ITERATIONS)
        return True

    def _adapt(self, iterations: int) -> None:
        visited = self._state(self._visit(iterations)[0])
        present = self.state
        self._fit_coordinates(visited)
        self._move_to(self.target.points(present))
        white, gradients = self._visit(iterations)
        is_apart = ~np.isin(np.arange(self.target.scales.slopes), self.metric.linked)
        self.jumps = Jumps.of(self.target, self.metric.colour(white), is_apart)
        self._rescale(white, gradients)
        self.tune_steps()

    def tune_steps(self) -> None:
        """In either direction. The rate of rejections grows as the square of the step."""
        iterations = math.ceil(_TUNING_DRAWS / len(self.white))
        for _ in range(_TUNINGS):
            errors = [self.transition() for _ in self._warming(iterations)]
            acceptance, divergences = judge(np.array(errors))
            if divergences and self.take_more_care():
                continue
            factor = np.sqrt((1 - acceptance.mean()) / (1 - self.wanted_acceptance))
            most = min(self.most_care * self._least_steps, MAX_STEPS)
            self.steps = int(np.clip(round(self.steps * factor), self._least_steps, most))
            if abs(factor - 1) < _SETTLED or not self._least_steps < self.steps < most:
                return

    def _visit(self, iterations: int) -> tuple[Array, Array]:
        """White points and their gradients."""
        visited = []
        for _ in self._warming(iterations):
            errors = self.transition()
            if not np.median(errors) < _STUCK:
                self.take_more_care()
            visited.append((self.white, self.kicks - self.white))
        points, gradients = zip(*visited[len(visited) // 4 :], strict=True)
        return np.concatenate(points), np.concatenate(gradients)

    def _move_to(self, points: Array) -> None:
        self.white = self.metric.whiten(points)
        self.values, self.kicks = self._evaluated(self.white)

    def _fit_coordinates(self, visited: State) -> None:
        """Whiten by the average curvature, which links only the unknowns that escape the prior."""
        self.target = target = ShrunkPosterior.of(self.joint, visited.unknowns.mean(0))
        self.jumps = None
        sds = target.sds(visited.scales)
        curvature = target.information * (sds.T @ sds) / len(sds)
        escaped = curvature.diagonal().copy()
        np.fill_diagonal(curvature, 0)
        is_linked = np.linalg.norm(curvature, axis=1) > _LINKED
        # Many weak links among the effects add up to a strong one: the intercept can replace them.
        is_linked[target.scales.slopes :] = True
        linked = np.flatnonzero(is_linked)
        sizes, axes = np.linalg.eigh(curvature[np.ix_(linked, linked)])
        root = axes / np.sqrt(np.maximum(np.abs(1 + sizes), _LEAST_CURVATURE)) @ axes.T
        spreads = target.scales.spreads(escaped)
        scales = np.r_[np.ones(len(escaped)), spreads, np.ones(len(target.others))]
        self.metric = _Metric(target.points(visited).mean(0), scales, linked, root)

    def _rescale(self, white: Array, gradients: Array) -> None:
        """To the geometric mean of each coordinate's SD and its gradient's reciprocal SD."""
        points = self.metric.colour(self.white)
        ridge = _PRIOR_DRAWS / len(white)
        ratios = ((white.var(0) + ridge) / (gradients.var(0) + ridge)) ** 0.25
        centre = self.metric.colour(white.mean(0, keepdims=True))[0]
        self.metric = replace(self.metric, centre=centre, scales=self.metric.scales * ratios)
        self._move_to(points)
