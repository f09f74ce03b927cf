"""The joint posterior of coefficients and effects, in coordinates that whiten its expansion."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from countbayes.numerics import Array
from countbayes.regression.data.design import Design
from countbayes.regression.model.factor import Factor, Precisions
from countbayes.regression.model.likelihood import Likelihood
from countbayes.regression.model.marginal import Marginal, Mode
from countbayes.regression.model.problem import Problem
from countbayes.regression.model.system import Columns
from countbayes.regression.priors.joint import JointPrior

# Crossed levels are whitened apart, unless that leaves a direction's curvature off by this factor.
_POORLY_MIXED = 0.25
# Even then, a dense block for more levels than this would cost more than the slow mixing.
_MOST_DENSE_LEVELS = 500
# Of the power method, which need only tell 0.25 from 1.
_POWER_STEPS = 12
# So that a flat dispersion is not whitened to a vast scale.
_LEAST_DISPERSION_CURVATURE = 0.1


@dataclass
class Whitening:
    """For each chain's hyperparameters, which are the end of its row of `points`."""

    points: Array
    precisions: Precisions
    factor: Factor
    mode: Array
    centre: Array
    """In white coordinates, how far these hyperparameters move the mode."""
    constant: Array
    """The part of the log density that depends on them alone."""

    def colour(self, white: Array) -> Array:
        """The coefficients and effects."""
        return np.asarray(self.mode + self.factor.colour(self.centre + white))

    def restore(self, earlier: "Whitening", chains: Array) -> None:
        """Give some chains what they had before."""
        for array, before in zip(self._arrays(), earlier._arrays(), strict=True):
            array[chains] = before[chains]

    def _arrays(self) -> list[Array]:
        own = [self.points, self.centre, self.constant]
        return [*own, *self.precisions.values(), *self.factor.batched]


class Expansion:
    """About the `point`, and the effects' mode there. Its unknowns are coefficients and effects."""

    def __init__(
        self,
        problem: Problem,
        prior: JointPrior,
        point: Array,
        dispersion_sd: float,
        rng: np.random.Generator,
    ) -> None:
        self.layout = layout = problem.layout
        self.marginal = Marginal(problem.likelihood, layout, is_exact=False)
        self.prior = prior.part(slice(layout.width))
        self.hyperprior = prior.part(slice(layout.width, None))
        mode = self.marginal.mode(point)
        self.mode = np.concatenate([point[: layout.width], mode.effects])
        self.likelihood_slopes = mode.prior_slopes  # at the mode the two balance
        self._expand(mode, rng)
        likelihood, order = with_effects(self.marginal)
        is_in_order = np.all(order == np.arange(len(order)))
        self.order: Any = slice(None) if is_in_order else order
        self.inverse_order: Any = slice(None) if is_in_order else np.argsort(order)
        probes = self.whitening(point[None]).colour(1.5 * rng.standard_normal((8, len(order))))
        self.kernel = likelihood.fastest(self.mode[order], probes[:, order], dispersion_sd)

    def _expand(self, mode: Mode, rng: np.random.Generator) -> None:
        marginal = self.marginal
        layout = self.layout
        direct = mode.direct + self.prior.derivatives(mode.point[: layout.width])[2]
        cross = mode.cross.copy()
        if (at := layout.predictors.get("dispersion")) is not None:
            # Its observed curvature can be negative, so it is whitened on its own.
            sizes, axes = np.linalg.eigh(direct[at, at])
            direct[at] = 0
            direct[:, at] = 0
            cross[:, at] = 0
            direct[at, at] = axes * np.maximum(np.abs(sizes), _LEAST_DISPERSION_CURVATURE) @ axes.T
            self.dispersion_scale = np.sqrt(direct[at.start, at.start])
        rows = mode.rows.curvature
        whole = marginal.has_few_crossed
        self.curvatures = marginal.system.curvatures(rows, direct, cross, whole=whole)
        self.factoriser = marginal.system.factoriser(self.curvatures, mode.point)
        is_affordable = not whole and marginal.system.crossed_levels <= _MOST_DENSE_LEVELS
        if is_affordable and self._least_curvature(mode, direct, cross, rng) < _POORLY_MIXED:
            self.curvatures = marginal.system.curvatures(rows, direct, cross, whole=True)
            self.factoriser = marginal.system.factoriser(self.curvatures, mode.point)

    def _least_curvature(
        self, mode: Mode, direct: Array, cross: Array, rng: np.random.Generator
    ) -> float:
        """Of the true expansion in white coordinates, where it would be 1 if they were exact."""
        factor = self.whitening(mode.point[None]).factor
        width = self.layout.width
        white = rng.standard_normal((1, len(self.mode)))
        for _ in range(_POWER_STEPS):  # the eigenvalues lie between 0 and the number of chains
            white /= np.linalg.norm(white)
            fixed, effects = np.split(factor.colour(white)[0], [width])
            product = np.r_[direct @ fixed + effects @ cross, cross @ fixed + mode.times(effects)]
            moved = factor.whiten(product[None])
            least = float(np.vdot(white, moved))
            white = len(self.curvatures) * white - moved
        return least

    def whitening(self, points: Array) -> Whitening:
        """For the hyperparameters in each row of `points`."""
        marginal = self.marginal
        width = self.layout.width
        precisions = marginal.precisions(points)
        factor = self.factoriser(points, precisions)
        slopes = np.zeros((len(points), len(self.mode)))
        effects = np.broadcast_to(self.mode[width:], slopes[:, width:].shape)
        slopes[:, width:] = self.likelihood_slopes - marginal.system.prior_times(
            precisions, effects
        )
        constant = (marginal.prior_log_determinant(points) - factor.log_determinant) / 2
        constant += self.hyperprior.batch(points[:, width:], 0)[0]
        return Whitening(points, precisions, factor, self.mode, factor.whiten(slopes), constant)

    def evaluate(self, whitening: Whitening, white: Array, unknowns: Array) -> tuple[Array, Array]:
        """The log density in white coordinates, and the gradient of its non-Gaussian remainder.

        The `unknowns` are those coordinates, coloured.
        """
        width = self.layout.width
        values, gradients = self.kernel.batch(unknowns[:, self.order], 1)
        gradients = gradients[:, self.inverse_order]
        beliefs, slopes = self.prior.batch(unknowns[:, :width], 1)
        effects = unknowns[:, width:]
        restraint = self.marginal.system.prior_times(whitening.precisions, effects)
        gradients[:, :width] += slopes
        gradients[:, width:] -= restraint
        values = values + beliefs + whitening.constant - np.vecdot(restraint, effects) / 2
        kicks = whitening.factor.whiten(gradients)
        kicks += white
        if (idle := whitening.factor.idle(white)) is not None:  # it stays standard normal
            values -= np.vecdot(idle, idle) / 2
            kicks -= idle
        return values, kicks


def with_effects(marginal: Marginal) -> tuple[Likelihood, Array]:
    """The likelihood whose designs include the layers, and the order of its unknowns."""
    likelihood = marginal.likelihood
    system = marginal.system
    designs = list(likelihood.designs)
    order = []
    for i, part in enumerate(likelihood.parts):
        order.append(np.arange(part.start, part.stop))
        if i in system.predictors:
            columns = system.columns(i)
            designs[i] = _joined(designs[i], columns)
            order.append(marginal.width + columns.places)
    # In this order a block of rows touches few levels.
    rows = np.argsort(max(system.layers, key=lambda layer: layer.size).codes, kind="stable")
    return replace(likelihood, designs=designs, layers=()).take(rows), np.concatenate(order)


def _joined(design: Design, columns: Columns) -> Design:
    """The design, followed by the columns."""
    blocks = [cells for cells in (design.cells, columns.cells) if cells is not None]
    identity = sparse.eye_array(len(columns.places))
    coding = sparse.block_diag([sparse.csr_array(design.coding), identity], format="csr")
    # Raw columns are dense before they are sparse.
    own = design.coding.shape[0]
    added = len(columns.dense)
    raw = np.r_[: len(design.dense), own : own + added, len(design.dense) : own]
    coding = coding[np.r_[raw, own + added : coding.shape[0]]]
    dense = np.vstack([design.dense, columns.dense]) if added else design.dense
    return Design(dense, sparse.hstack(blocks, "csr") if blocks else None, coding)
