"""Fit the coefficients and the prior on relative rates in turn, until neither moves the other."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from countbayes.adjusted.units import Units
from countbayes.inference.newton import Derivatives, Maximum, maximise
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.regression.methods.laplace import find_mode
from countbayes.regression.methods.maximum import find_supremum
from countbayes.regression.model.prior import resolve
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors.joint import JointPrior
from countbayes.shrinkage.data.rows import Collapsed
from countbayes.shrinkage.data.sample import Sample
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.shrinkage.priors import NPMLE, Auto, Gamma, RatePrior, Unimodal, base

_MOST_ROUNDS = 100
"""Most fits settle in about five, and few need twenty."""
_SETTLED = 0.01
"""A round that would move the coefficients by less than this, in standard errors, is the last."""
_EXACT = 1e-5
"""The same for one gamma, whose rounds are cheap and climb to a true maximum."""
_JITTER = 0.2
"""The same for rounds that go back and forth, as when a grid follows the data."""
_LEAST_STEP_SIZE = 0.01
"""Of a step. A cycle that outlasts steps this short straddles a jump in the prior."""
_LONGEST_STEP = 1.0
"""In standardised coefficients. A longer one could carry units to another peak of the prior."""
_NO_EVENTS = 0.5
"""Half an event stands in for none."""


class Settled(NamedTuple):
    """The standardised coefficients at `point`, their curvature, and the prior that goes with them.

    `overall` is that prior over units of all sizes.
    """

    point: Array
    curvature: Array
    prior: GammaMixture
    overall: Gammas
    converged: bool


@dataclass(frozen=True)
class Search:
    """`belief` is the coefficients' prior, if they need one. `constant` raises every row by 1."""

    units: Shards[Units]
    constant: Array
    events: float
    belief: JointPrior | None
    start: Array

    @classmethod
    def of(cls, problem: Problem, units: Shards[Units]) -> "Search":
        """From the Poisson fit, under `regress`'s default prior if it has no single maximum."""
        found = find_supremum(problem, problem.start())
        belief = None
        start = found.gaussian.mean
        if found.directions or found.undetermined.size or found.collinear.any():
            belief = resolve(None, problem)
            start = find_mode(problem, belief, problem.start()).point
        events = problem.totals.events or _NO_EVENTS
        return cls(units, problem.predictors["mean"].constant, events, belief, start)

    def under(self, prior: GammaMixture) -> Settled:
        """The coefficients under a fixed prior, which sets their level too."""
        overall = _over_all_sizes(prior, self.sample(self.start))
        peak = self._climb(self.start, overall)
        return Settled(peak.polished, peak.curvature, prior, overall, bool(peak.converged))

    def learn(self, family: RatePrior) -> Settled:
        """The coefficients and a prior of `family`, with expected counts that add to the events."""
        if isinstance(family, Gamma):
            return self._alternate(family, self.start, _EXACT)
        if isinstance(family, NPMLE | Unimodal):
            # Sharp peaks, fitted to the units, would pin the coefficients wherever they stood.
            smooth = self.learn(Auto())
            prior, converged, _ = family.estimate(base.PriorProblem(self.sample(smooth.point)))
            return smooth._replace(prior=prior, converged=smooth.converged and converged)
        # A flexible prior would fit itself to the errors of a poor start.
        rough = self._alternate(Gamma(), self.start, _JITTER)
        return self._alternate(family, rough.point, _SETTLED)

    def _alternate(self, family: RatePrior, point: Array, tolerance: float) -> Settled:
        last_step = np.zeros(len(point))
        last_distance = np.inf
        step_size = 1.0
        for _ in range(_MOST_ROUNDS):
            point = self.levelled(point)
            sample = self.sample(point)
            estimate = family.estimate(base.PriorProblem(sample))
            overall = _over_all_sizes(estimate.prior, sample)
            peak = self._climb(point, overall)
            state = Settled(point, peak.curvature, estimate.prior, overall, converged=False)
            step = self._across(peak.polished - point, peak.curvature)
            distance = np.sqrt(abs(step @ peak.curvature @ step))
            # Each of two priors can send the point to the other. Shorter steps end that.
            turns_back = step @ peak.curvature @ last_step < 0 and distance > last_distance / 2
            if distance < tolerance or (turns_back and distance < _JITTER):
                return state._replace(converged=estimate.converged and bool(peak.converged))
            step_size = step_size / 2 if turns_back else step_size
            if step_size < _LEAST_STEP_SIZE or not np.isfinite(distance):
                break
            point = point + step_size * step
            last_step = step
            last_distance = distance
        return state

    def levelled(self, point: Array) -> Array:
        """With the level at which the expected counts add up to the events."""
        (expected,) = self.units.sum(lambda units: [units.means(point).sum()])
        return np.asarray(point + np.log(self.events / expected) * self.constant)

    def sample(self, point: Array) -> Sample:
        """The units' counts, with their expected counts as the exposure."""
        totals = self.units.derive(Units.against_expected, point)
        return Sample.of(totals.derive(Collapsed.informative))

    def _climb(self, start: Array, prior: Gammas) -> Maximum:
        def objective(point: Array) -> Derivatives:
            sums = self.units.sum(Units.derivatives, point, prior)
            if self.belief is not None:
                sums = [a + b for a, b in zip(sums, self.belief.derivatives(point), strict=True)]
            return sums[0], sums[1], sums[2]

        return maximise(objective, start, max_step=_LONGEST_STEP, tolerance=1e-9)

    def _across(self, step: Array, curvature: Array) -> Array:
        """The part of a step that no change of level, which the prior would take back, can make."""
        level = curvature @ self.constant
        return np.asarray(step - self.constant * (level @ step) / (level @ self.constant))


def _over_all_sizes(prior: GammaMixture, sample: Sample) -> Gammas:
    """The prior with its trend averaged out.

    A trend in the expected count would multiply the coefficients of a climb that followed it.
    """
    if not prior.trend.power:
        return prior._as_gammas()
    _, expected, weights = sample.sketch
    scales = prior.trend.scale(expected)
    mean = np.average(scales, weights=weights)
    variance = np.average((scales / mean - 1) ** 2, weights=weights)
    return prior._as_gammas().scaled(mean).blurred(variance)
