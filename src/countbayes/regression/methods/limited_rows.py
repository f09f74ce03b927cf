"""Rows whose predictors may be held at infinity: the part of finding the MLE that reads rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from countbayes.numerics import Array
from countbayes.regression.model.identification import Separation
from countbayes.regression.model.likelihood import Likelihood
from countbayes.regression.model.problem import Problem

# A predictor has run off at the first size, or at the second if Newton's step still moves it.
_FAR = 25
_FAR_AND_MOVING = 10
_STILL = 0.02


@dataclass(frozen=True)
class LimitedRows:
    """One shard. Methods that return lists give sums, which add over the shards."""

    problem: Problem
    limits: list[Array]
    """For each predictor and row: −1 or 1 if it is infinite, else 0."""

    @classmethod
    def unlimited(cls, problem: Problem) -> "LimitedRows":
        """With every predictor finite."""
        rows = len(problem.observed.counts)
        return cls(problem, [np.zeros(rows, dtype=np.int8) for _ in problem.predictors])

    def separated_by(self, separation: Separation) -> "LimitedRows":
        """With the mean of the separated rows at 0."""
        fallen = -separation.rows(self.problem).astype(np.int8)
        return replace(self, limits=[fallen, *self.limits[1:]])

    def separated(self) -> Array:
        """For each input row, whether its mean is held at 0."""
        complete = self.problem.observed.rows.complete
        separated = np.zeros(len(complete), dtype=bool)
        separated[complete] = self.limits[0] < 0
        return separated

    def _settled(self) -> Array:
        """Zero counts that have become certain, and so say nothing of any parameter."""
        family = self.problem.family
        certain = np.zeros(len(self.limits[0]), dtype=bool)
        for kind, limit in zip(family.predictors, self.limits, strict=True):
            certain |= limit > 0 if kind == "zeros" else (limit < 0) & (family.floor == 0)
        return np.asarray(certain & (self.problem.observed.counts == 0))

    def _active(self) -> list[Array]:
        """For each predictor, the rows whose likelihood still depends on it."""
        family = self.problem.family
        counts = self.problem.observed.counts
        open_rows = ~self._settled()
        return [
            open_rows
            & family.informs(kind, counts)
            & (limit == 0)
            & (kind != "dispersion" or self.limits[0] == 0)
            for kind, limit in zip(family.predictors, self.limits, strict=True)
        ]

    def active_grams(self, first: int = 0) -> list[Array]:
        """X' X over the active rows, for each predictor from the `first`."""
        pairs = list(zip(self.problem.likelihood.designs, self._active(), strict=True))
        return [design.gram(rows * 1.0) for design, rows in pairs[first:]]

    def pinned(self) -> Likelihood:
        """Of all the rows, in all the coefficients."""
        return self.problem.likelihood.pinned(self.limits)

    def likelihood(self, kept: Array) -> Likelihood:
        """Of the unsettled rows, in the `kept` coefficients."""
        whole = self.problem.likelihood
        if kept.all() and not any(limit.any() for limit in self.limits):
            return whole
        designs = [d.select(kept[part]) for d, part in zip(whole.designs, whole.parts, strict=True)]
        reduced = replace(self.pinned(), designs=designs)
        rows = ~self._settled()
        return reduced if rows.all() else reduced.take(rows)

    def _far(self, point: Array, step: Array) -> list[tuple[Array, Array]]:
        """For each predictor, its values and the rows that are far out and still moving."""
        whole = self.problem.likelihood
        found = []
        family = whole.family
        predictors = whole.predictors(point)
        for i, active in enumerate(self._active()):
            logits = family.logit(family.predictors[i], predictors[i])
            is_moving = np.abs(whole.designs[i].times(step[whole.parts[i]])) > _STILL
            is_far = np.abs(logits) > np.where(is_moving, _FAR_AND_MOVING, _FAR)
            found.append((predictors[i], active & is_far))
        return found

    def _running(self, point: Array, step: Array) -> list[tuple[Array, Array]]:
        """The same, but for the mean, whose own separation is settled already."""
        (means, rows), *others = self._far(point, step)
        return [(means, np.zeros_like(rows)), *others]

    def count_running(self, point: Array, step: Array) -> list[Any]:
        """For each predictor, the rows that run down and those that run at all.

        For the mean, the rows that run down although their count is above the family's floor.
        """
        (means, rows), *others = self._far(point, step)
        is_above = self.problem.observed.counts > self.problem.family.floor
        counts = [np.array([(rows & (means < 0) & is_above).sum(), 0])]
        return counts + [np.array([(far & (at < 0)).sum(), far.sum()]) for at, far in others]

    def runaway_sums(self, index: int, point: Array, step: Array) -> list[Array]:
        """X' X of one predictor's still rows and of its running ones, and X' values of those."""
        design = self.problem.likelihood.designs[index]
        values, running = self._running(point, step)[index]
        still = design.gram((self._active()[index] & ~running) * 1.0)
        return [still, design.gram(running * 1.0), design.transpose_times(values * running)]

    def run_off(self, point: Array, step: Array, direction: Array) -> "LimitedRows":
        """With the running rows held at the limits to which `direction` takes them."""
        whole = self.problem.likelihood
        limits = [limit.copy() for limit in self.limits]
        for i, (_, rows) in enumerate(self._running(point, step)):
            moves = whole.designs[i].times(direction[whole.parts[i]])
            limits[i][rows] = np.sign(moves.round(6)[rows])
        return replace(self, limits=limits)
