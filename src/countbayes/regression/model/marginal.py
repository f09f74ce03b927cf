"""The likelihood with the terms' effects integrated out by Laplace's method, as glmmTMB does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from countbayes.errors import check_limit
from countbayes.inference.conjugate_gradients import conjugate_gradients
from countbayes.numerics import Array
from countbayes.numerics.threads import slices, threaded_map
from countbayes.progress import report
from countbayes.regression.data.design import BLOCK_ROWS
from countbayes.regression.model.factor import Precisions
from countbayes.regression.model.graph import Graph
from countbayes.regression.model.layout import Layout
from countbayes.regression.model.likelihood import Likelihood
from countbayes.regression.model.nesting import Nesting
from countbayes.regression.model.system import RowCurvature, Spread, System
from countbayes.regression.terms.base import derivatives

FEW_CROSSED_LEVELS = 60
"""Up to this many levels crossed with the largest group, a dense block for them costs little."""
MAX_CROSSED_LEVELS = 3_000
MAX_CROSSED_PAIRS = 50_000_000

# The mode is found when no step moves a predictor by this much.
_MODE_TOLERANCE = 1e-9
# Or by this much, if rounding keeps the steps from shrinking further.
_ROUNDING = 1e-6
# Newton's method takes about five steps, and a hundred only from a hopeless start.
_MOST_STEPS = 200
# In a predictor. The exponential makes a longer step overshoot.
_LONGEST_MOVE = 2.0
# An earlier factor serves while each step is at most this share of the last.
_CONTRACTION = 0.3
# Added to the hyperparameters' rough curvature, which a few levels leave near 0.
_LEAST_CURVATURE = 0.1


class _Rows(NamedTuple):
    value: float
    scores: Array
    """Shaped (predictor, row), and weighted like the `curvature`."""
    curvature: RowCurvature


@dataclass(frozen=True)
class Mode:
    """The effects' most likely values given the parameters, and the curvature H there."""

    marginal: "Marginal"
    point: Array
    effects: Array
    predictors: list[Array]
    rows: _Rows
    precisions: Precisions
    whole: bool
    """Whether H has one factor or, near enough, one for each chain of nested layers."""

    @cached_property
    def curvatures(self) -> list[Any]:
        """Z' W Z, for each factor."""
        system = self.marginal.system
        nothing = np.zeros((0, 0)), np.zeros((len(self.effects), 0))
        return system.curvatures(self.rows.curvature, *nothing, whole=self.whole)

    @cached_property
    def parts(self) -> list[Any]:
        """The factors of H."""
        return [self.marginal.system.factor([part], self.precisions) for part in self.curvatures]

    @cached_property
    def prior_slopes(self) -> Array:
        """The prior's precision times the effects."""
        return np.asarray(self.marginal.system.prior_times(self.precisions, self.effects[None])[0])

    @cached_property
    def gradient(self) -> Array:
        """In the effects. It is all but 0."""
        return self.marginal.system.transpose_times(self.rows.scores) - self.prior_slopes

    def solve(self, vectors: Array) -> Array:
        """H⁻¹ v for each row, exactly."""
        if len(self.parts) == 1:
            return np.asarray(self.parts[0].solve(vectors))
        return np.array([conjugate_gradients(self.times, self._near_solve, v) for v in vectors])

    def times(self, vector: Array) -> Array:
        """H v."""
        system = self.marginal.system
        weights = self.rows.curvature
        shifts = system.times(vector)
        rows = {i: sum(weights[i, j] * shift for j, shift in shifts.items()) for i in shifts}
        prior = self.marginal.system.prior_times(self.precisions, vector[None])[0]
        return np.asarray(system.transpose_times(rows) + prior)

    def _near_solve(self, vector: Array) -> Array:
        white, solved = np.empty((2, 1, len(vector)))
        for part in self.parts:
            nothing = part.forward(vector[None], white)
            part.backward(white, nothing, solved)
        return np.asarray(solved[0])

    @cached_property
    def spread(self) -> Spread:
        """Of the effects, under N(mode, H⁻¹)."""
        return self.marginal.system.spread(self.parts)

    @cached_property
    def row_covariances(self) -> RowCurvature:
        """Of each row's summed effects, between any two predictors that have them."""
        return self.spread.of_rows()

    @cached_property
    def cross(self) -> Array:
        """The curvature between the effects and the coefficients: Z' W X."""
        return self.marginal.system.cross(self.rows.curvature, self.marginal.likelihood.designs)

    @cached_property
    def absorbed(self) -> Array:
        """How far the mode falls as each coefficient rises: (coefficient, effect)."""
        return self.solve(np.ascontiguousarray(self.cross.T))

    @cached_property
    def direct(self) -> Array:
        """The curvature in the coefficients with the effects held fixed."""
        marginal = self.marginal
        shifted = marginal.likelihood.shifted(marginal.system.times(self.effects))
        return shifted.derivatives(self.point[: marginal.width])[2]

    @cached_property
    def prior_changes(self) -> Array:
        """The derivative of `prior_slopes` in each hyperparameter: (hyperparameter, effect)."""
        layout = self.marginal.layout
        owns = self.marginal.hyperparameters(self.point)
        blocks = []
        for term, at, own in zip(layout.terms, layout.effects, owns, strict=True):
            changes = derivatives(term.weights, own) * (term.contrasts @ self.effects[at])
            blocks.append(changes @ term.contrasts)
        return np.asarray(linalg.block_diag(*blocks))

    @cached_property
    def falls(self) -> Array:
        """How far the mode falls as each parameter rises: (parameter, effect)."""
        return np.vstack([self.absorbed, self.solve(self.prior_changes)])

    def scores(self) -> list[Array]:
        """The gradient in each term's hyperparameters at fixed curvature, in parts."""
        return self.spread.scores(self.marginal.hyperparameters(self.point), self.effects)


class Marginal:
    """Its parameters are the `likelihood`'s coefficients, and then the hyperparameters.

    If not `is_exact`, the determinant takes many crossed levels to be independent. That costs
    time in proportion to rows, and is near enough to start chains.
    """

    def __init__(self, likelihood: Likelihood, layout: Layout, *, is_exact: bool = True) -> None:
        self.likelihood = likelihood
        self.layout = layout
        kind = Nesting if layout.has_only_groups else Graph
        self.system: System = kind(likelihood.layers, layout)
        self.width = likelihood.parts[-1].stop
        self.has_few_crossed = self.system.crossed_levels <= FEW_CROSSED_LEVELS
        self.is_exact = self.has_few_crossed or (is_exact and self.can_be_exact)
        self.last_effects = np.zeros(layout.effect_count)  # each mode starts the next search
        self._last_mode: Mode | None = None
        self._remembers = False

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Within this, the last mode serves again. Kept longer, it would tie up memory."""
        self._remembers = True
        try:
            yield
        finally:
            self._remembers = False
            self._last_mode = None

    @property
    def _crossed_pairs(self) -> int:
        crossed = self.system.crossed_levels
        return crossed * (self.layout.effect_count - crossed)

    @property
    def can_be_exact(self) -> bool:
        """Whether the dense block of the crossed levels is within the limits."""
        is_small = self.system.crossed_levels <= MAX_CROSSED_LEVELS
        return self.has_few_crossed or (is_small and self._crossed_pairs <= MAX_CROSSED_PAIRS)

    def check_exact(self) -> None:
        """Refuse what is past those limits."""
        if not self.can_be_exact:
            way_out = "Use method='auto', which has no such limit, or pool the smaller factors."
            levels = self.system.crossed_levels
            check_limit(
                "levels crossed with the largest group", levels, MAX_CROSSED_LEVELS, way_out
            )
            check_limit("pairs of crossed levels", self._crossed_pairs, MAX_CROSSED_PAIRS, way_out)

    def hyperparameters(self, points: Array) -> list[Array]:
        """Each term's. They end a point, from which coefficients may have been dropped."""
        shift = points.shape[-1] - self.layout.size
        return [points[..., p.start + shift : p.stop + shift] for p in self.layout.hyperparameters]

    def precisions(self, points: Array) -> Precisions:
        """For each row of `points`."""
        return self.system.precisions(self.hyperparameters(points))

    def prior_log_determinant(self, points: Array) -> Array:
        """Of the precision of all effects, for each row of `points`."""
        pairs = zip(self.layout.terms, self.hyperparameters(points), strict=True)
        return np.asarray(sum(term.log_determinant(own) for term, own in pairs))

    def in_blocks(
        self, function: Callable[[Array, list[Array]], list[Array]], at: list[Array]
    ) -> Array:
        """A function of counts and predictors, as a weighted table with a row for each result."""
        likelihood = self.likelihood

        def block(rows: slice) -> Array:
            results = function(likelihood.counts[rows], [values[rows] for values in at])
            table = np.array(np.broadcast_arrays(*results))
            return table if likelihood.weights is None else table * likelihood.weights[rows]

        blocks = threaded_map(block, slices(len(likelihood.counts), 2 * BLOCK_ROWS))
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def _rows(self, predictors: list[Array]) -> _Rows:
        def jet(counts: Array, at: list[Array]) -> list[Array]:
            value, first, second = self.likelihood.row_family.kernel(counts, at, 2)
            return [value, *first, *(-entry for row in second for entry in row)]

        table = self.in_blocks(jet, predictors)
        count = len(predictors)
        return _Rows(table[0].sum(), table[1 : 1 + count], _by_pair(table[1 + count :], count))

    def mode(self, point: Array, tolerance: float = _MODE_TOLERANCE) -> Mode:
        """By Newton's method, until no effect would move a predictor by the `tolerance`.

        Raises `LinAlgError` if there is none.
        """
        last = self._last_mode
        if last is not None and last.effects is self.last_effects and (last.point == point).all():
            return last
        precisions = self.precisions(point[None])
        fixed = self.likelihood.predictors(point[: self.width])
        effects = self.last_effects
        step = 0 * self.last_effects
        best = -np.inf
        longest = np.inf
        guide = last if self.system.has_dear_factor else None
        for _ in range(_MOST_STEPS):
            trial = effects + step
            shifts = self.system.times(trial)
            predictors = [values + shifts.get(i, 0) for i, values in enumerate(fixed)]
            rows = self._rows(predictors)
            value = rows.value - trial @ self.system.prior_times(precisions, trial[None])[0] / 2
            if not value >= best - 1e-12 * abs(best) or not np.isfinite(value):
                if not step.any():
                    break
                step /= 3
                continue
            effects = trial
            best = value
            mode = Mode(
                self, point.copy(), effects, predictors, rows, precisions, self.has_few_crossed
            )
            guide, step = self._step(mode, guide, tolerance, longest)
            moves = np.abs(step) * self.system.entry_sizes
            before = longest
            longest = moves.max()
            if guide is mode and (longest < tolerance or before / 2 < longest < _ROUNDING):
                self.last_effects = effects
                mode = replace(mode, whole=True) if self.is_exact and not mode.whole else mode
                self._last_mode = mode if self._remembers and tolerance <= _MODE_TOLERANCE else None
                return mode
            # Levels of a single layer do not interact, so one's long step need not slow the rest.
            step /= np.maximum((moves if self.layout.is_one_scalar else longest) / _LONGEST_MOVE, 1)
        raise np.linalg.LinAlgError("the group effects have no mode here")

    def _step(
        self, mode: Mode, guide: Mode | None, tolerance: float, before: float
    ) -> tuple[Mode, Array]:
        """Newton's, and whose factor gave it. A dear one is kept while its steps shrink fast."""
        if guide is not None and self.system.has_dear_factor:
            step = guide.solve(mode.gradient[None])[0]
            longest = np.max(np.abs(step) * self.system.entry_sizes)
            if tolerance < longest < min(_CONTRACTION * before, _LONGEST_MOVE):
                return guide, step
        return mode, mode.solve(mode.gradient[None])[0]

    def value_at(self, mode: Mode) -> float:
        """Less the terms that are constant in the parameters."""
        if not all(part.is_exact for part in mode.parts):
            return -np.inf  # a saddle, which a family that is not log-concave can have
        determinants = self.prior_log_determinant(mode.point[None])
        determinants = determinants - sum(part.log_determinant for part in mode.parts)
        rest = self.likelihood.rest(mode.point[None, : self.width], 0)[0]
        value = mode.rows.value - mode.effects @ mode.prior_slopes / 2 + determinants / 2 + rest
        return float(value[0])

    def value(self, point: Array) -> float:
        """−inf where the effects have no mode."""
        try:
            return self.value_at(self.mode(point))
        except np.linalg.LinAlgError:
            return -np.inf

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        """With −inf and zeros where the effects have no mode."""
        report("Finding the maximum")
        try:
            mode = self.mode(point)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(len(point))
        return self.value_at(mode), self.gradient_at(mode)

    def gradient_at(self, mode: Mode) -> Array:
        """The determinant moves with each row's curvature: directly, and through the mode."""
        likelihood = self.likelihood
        system = self.system
        count = len(mode.predictors)
        drifts = np.zeros(mode.rows.scores.shape)
        for along in system.predictors:

            def thirds(counts: Array, at: list[Array], along: int = along) -> list[Array]:
                return [e for row in likelihood.row_family.third(counts, at, along) for e in row]

            changes = _by_pair(self.in_blocks(thirds, mode.predictors), count)
            for other, k in product(system.predictors, range(count)):
                drifts[k] += mode.row_covariances[along, other] * changes[other, k] / 2
        # The mode's own small error counts too, since huge counts magnify it.
        response = mode.solve((system.transpose_times(drifts) + mode.gradient)[None])[0]
        totals = mode.rows.scores + drifts
        for (i, shift), k in product(system.times(response).items(), range(count)):
            totals[k] -= mode.rows.curvature[i, k] * shift
        direct = np.concatenate([scores.sum(1) for scores in mode.scores()])
        hyperparameters = direct - mode.prior_changes @ response
        return np.concatenate([self.coefficient_gradient(mode.point, totals), hyperparameters])

    def coefficient_gradient(self, point: Array, scores: Array) -> Array:
        """From each row's weighted derivatives in the predictors."""
        designs = self.likelihood.designs
        parts = [design.transpose_times(rows) for design, rows in zip(designs, scores, strict=True)]
        rest = self.likelihood.rest(point[None, : self.width], 1)[1]
        return np.asarray(np.concatenate(parts) + np.ravel(rest))

    def rough_curvature(self, mode: Mode) -> Array:
        """It leaves out how the determinant varies, and takes the levels' scores as independent."""
        curvature = np.zeros((len(mode.point),) * 2)
        curvature[: self.width, : self.width] = mode.direct - mode.absorbed @ mode.cross
        places = self.hyperparameters(np.arange(len(mode.point)))
        for at, scores in zip(places, mode.scores(), strict=True):
            deviations = scores - scores.mean(1, keepdims=True)
            curvature[np.ix_(at, at)] = deviations @ deviations.T + _LEAST_CURVATURE * np.eye(
                len(at)
            )
        return curvature


def _by_pair(table: Array, count: int) -> RowCurvature:
    """From the rows of a lower triangle."""
    pairs = [(i, j) for i in range(count) for j in range(i + 1)]
    return {key: row for (i, j), row in zip(pairs, table, strict=True) for key in ((i, j), (j, i))}
