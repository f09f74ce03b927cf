"""The likelihood with the group effects integrated out by Laplace's method, as glmmTMB does.

Parameters are the regression's, then each group's log SD.
"""

from typing import NamedTuple

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.threads import map_rows
from countbayes.regression.groups.elimination import Curvature, Elimination
from countbayes.regression.groups.structure import Structure
from countbayes.regression.model.likelihood import Likelihood
from countbayes.regression.model.problem import Problem

_STEP = 1e-4
PRECISION = 1e-9
"""Of each effect's mode."""


class Conditional(NamedTuple):
    """The effects' mode, given the parameters."""

    value: float
    effects: Array
    predictors: list[Array]
    score: Array
    weights: Array
    curvature: Curvature
    factor: Elimination


class Marginal:
    def __init__(self, likelihood: Likelihood, structure: Structure) -> None:
        self.likelihood, self.structure = likelihood, structure
        self.width = likelihood.parts[-1].stop
        self._effects = np.zeros(len(structure.owner))  # the last mode starts the next search

    @classmethod
    def of(cls, problem: Problem) -> "Marginal":
        sizes = [len(levels) for levels in problem.reader.encoders["mean"].groups.values()]
        codes = list(problem.observed.rows.groups.values())
        return cls(problem.likelihood, Structure.of(codes, sizes))

    def _rows(self, predictors: list[Array], shift: tuple[int, float] = (0, 0)) -> Array:
        """Each row's value, score, curvature in the mean, and cross curvature with theta."""
        likelihood = self.likelihood

        def block(part: slice) -> Array:
            moved = [values[part] for values in predictors]
            moved[shift[0]] = moved[shift[0]] + shift[1]
            jet = likelihood.row_family.kernel(likelihood.counts[part], moved, 2)
            terms = [jet.value, jet.first[0], *(-row[0] for row in jet.second)]
            for term, out in zip(terms, table[:, part], strict=True):
                np.multiply(term, likelihood.row_weights[part], out=out)
            return np.empty(0)

        table = np.empty((2 + len(predictors), len(likelihood.counts)))
        map_rows(block, table.shape[1], 2)
        return table

    def precisions(self, log_sds: Array) -> Array:
        return np.asarray(np.exp(-2 * log_sds)[..., self.structure.owner])

    def conditional(self, point: Array) -> Conditional:
        structure, precisions = self.structure, self.precisions(point[self.width :])
        fixed = self.likelihood.predictors(point[: self.width])
        effects, step, best = self._effects, np.zeros(len(precisions)), -np.inf
        for _ in range(200):
            predictors = [fixed[0] + structure.matrix @ (effects + step), *fixed[1:]]
            values, score, weights, *_ = self._rows(predictors)
            value = values.sum() - precisions @ (effects + step) ** 2 / 2
            if not value >= best - 1e-12 * abs(best) or not np.isfinite(value):
                if not step.any():
                    break
                step /= 3
                continue
            effects, best, curvature = effects + step, value, structure.curvature(weights)
            factor = Elimination(curvature, structure.nesting, precisions[None])
            step = factor.solve((score @ structure.matrix - precisions * effects)[None])[0]
            if (largest := np.abs(step).max()) < PRECISION:
                self._effects = effects
                value += (np.log(precisions).sum() - factor.log_determinant[0]) / 2
                value += np.sum(self.likelihood.rest(point[None, : self.width], 0)[0])
                return Conditional(value, effects, predictors, score, weights, curvature, factor)
            step = (
                step.clip(-2, 2)
                if largest > 2 and len(structure.sizes) == 1
                else step / max(1, largest / 2)
            )
        raise np.linalg.LinAlgError("the group effects have no mode here")

    def row_variances(self, at: Conditional) -> Array:
        covariance = at.factor.inverse[0].T @ at.factor.inverse[0]
        return self.structure.row_variances(*at.factor.nested_total(), covariance)

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        try:
            at = self.conditional(point)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(len(point))
        structure, likelihood, log_sds = self.structure, self.likelihood, point[self.width :]
        variances = self.row_variances(at)
        # The determinant moves with each row's curvature, directly and through the mode.
        if likelihood.family.name == "poisson":
            scores, bends, slopes = [at.score], [at.weights], [at.weights]
        else:
            jet = likelihood.row_jet(at.predictors, 1, range(len(at.predictors)))
            scores = [score * likelihood.row_weights for score in jet.first]
            bends = list(self._rows(at.predictors)[2:])
            ahead, behind = (self._rows(at.predictors, (0, h))[2:] for h in (_STEP, -_STEP))
            slopes = list((ahead - behind) / (2 * _STEP))
        pulls = [-0.5 * variances * slope for slope in slopes]
        response = at.factor.solve((pulls[0] @ structure.matrix)[None])[0]
        moved = structure.matrix @ response
        gradient = [
            design.transpose_times(score + pull - bend * moved)
            for design, score, pull, bend in zip(
                likelihood.designs, scores, pulls, bends, strict=True
            )
        ]
        steps = _STEP * np.eye(len(log_sds))
        nearby = self.precisions(np.concatenate([log_sds + steps, log_sds - steps]))
        ahead, behind = Elimination(
            at.curvature, structure.nesting, nearby
        ).log_determinant.reshape(2, -1)
        squares = self.precisions(log_sds) * at.effects * (at.effects + 2 * response) - 1
        gradient.append(np.bincount(structure.owner, squares) - (ahead - behind) / (4 * _STEP))
        return at.value, np.concatenate(gradient)

    def expansion(self, point: Array) -> tuple[Conditional, Array, Array]:
        """The mode; the likelihood's curvature in the parameters; and its effects × those part."""
        at, likelihood = self.conditional(point), self.likelihood
        shifted = likelihood.shifted(self.structure.matrix @ at.effects)
        cross = [
            design.left_product(self.structure.matrix.T.multiply(bend))
            for design, bend in zip(likelihood.designs, self._rows(at.predictors)[2:], strict=True)
        ]
        return at, shifted.derivatives(point[: self.width])[2], np.hstack(cross)

    def rough_curvature(self, point: Array) -> Array:
        """Leaves out how the determinant varies; good enough to start a quasi-Newton search."""
        at, direct, cross = self.expansion(point)
        white = at.factor.whiten(np.ascontiguousarray(cross.T))
        curvature = np.zeros((len(point), len(point)))
        curvature[: self.width, : self.width] = direct - white @ white.T
        information = at.weights @ self.structure.matrix
        learned = information / (information + self.precisions(point[self.width :]))
        scales = np.arange(self.width, len(point))
        curvature[scales, scales] = 2 * np.bincount(self.structure.owner, learned**2) + 0.1
        sizes, axes = np.linalg.eigh(curvature)
        return np.asarray(axes * np.maximum(np.abs(sizes), 1e-8) @ axes.T)

    def exact_curvature(self, point: Array, gradient: Array, rough: Array) -> Array:
        """By differences of the gradient along directions that `rough` makes independent."""
        sizes, axes = np.linalg.eigh(rough)
        lengths = 1e-3 / np.sqrt(np.maximum(sizes, 1))
        mode, changes = self._effects, []
        for move in (axes * lengths).T:
            changes.append(gradient - self.value_and_gradient(point + move)[1])
            self._effects = mode
        curvature = np.transpose(changes) / lengths @ axes.T
        return np.asarray((curvature + curvature.T) / 2)
