"""The posterior under a horseshoe, in coordinates that have no funnel.

A slope or group effect is written z / √(h + P), where P is its prior precision given the scales and
h is the rows' information about it. One that the prior holds is thus not centred, one that the rows
hold is centred, and z has a curvature near 1 in both cases and on the way between them. The other
unknowns are measured from their best values given these.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from countbayes.inference.newton import Derivatives
from countbayes.numerics import Array
from countbayes.numerics.threads import as_slice
from countbayes.regression.model.posterior import Posterior
from countbayes.regression.model.scales import Scales

# Log theta and the zeros' logit can lie on a plateau, and are then whitened as if by this prior.
_LEAST_CURVATURE = 0.1


class State(NamedTuple):
    """A row for each chain or draw."""

    unknowns: Array
    """Those of the likelihood: coefficients and effects."""
    scales: Array


class Joint(NamedTuple):
    """The posterior of the unknowns and the scales, in parts."""

    posterior: Posterior
    """Of the rows, and of the priors that have no unknown scale."""
    derivatives: Callable[[Array], Derivatives]
    """Those of `posterior`, at one point."""
    scales: Scales
    is_shrunk: Array
    """Marks the unknowns whose prior precision the scales set."""


@dataclass(frozen=True)
class ShrunkPosterior:
    """Its coordinates are each z, the scales, and then the other unknowns, whitened."""

    posterior: Posterior
    scales: Scales
    shrunk: Any
    others: Array
    """The places of both among the unknowns."""
    information: Array
    """The curvature in the shrunk unknowns when the others follow them."""
    following: Array
    """How far the others fall as each of those rises: (shrunk, other)."""
    others_root: Array

    @classmethod
    def of(cls, joint: Joint, typical: Array) -> "ShrunkPosterior":
        """In the coordinates that suit the curvature at `typical` unknowns."""
        posterior, derivatives, scales, is_shrunk = joint
        curvature = derivatives(typical)[2]
        shrunk = as_slice(np.flatnonzero(is_shrunk))
        others = np.flatnonzero(~is_shrunk)
        sizes, axes = np.linalg.eigh(curvature[np.ix_(others, others)])
        root = axes / np.sqrt(np.maximum(np.abs(sizes), _LEAST_CURVATURE))
        cross = curvature[shrunk][:, others] @ root
        information = curvature[shrunk][:, shrunk] - cross @ cross.T
        np.fill_diagonal(information, np.abs(information.diagonal()))
        return cls(posterior, scales, shrunk, others, information, cross @ root.T, root)

    @cached_property
    def own_information(self) -> Array:
        """Each h."""
        return self.information.diagonal().copy()

    def sds(self, scales: Array) -> Array:
        """Each 1 / √(h + P)."""
        return np.asarray(1 / np.sqrt(self.own_information + self.scales.precisions(scales)))

    def state(self, points: Array) -> State:
        """What these coordinates stand for."""
        standard, scales, others = self._split(points)
        return State(self._unknowns(standard * self.sds(scales), others), scales)

    def points(self, state: State) -> Array:
        """The inverse of `state`."""
        shrunk = state.unknowns[:, self.shrunk]
        others = state.unknowns[:, self.others] + shrunk @ self.following
        white = np.linalg.solve(self.others_root, others.T).T
        return np.hstack([shrunk / self.sds(state.scales), state.scales, white])

    def _split(self, points: Array) -> tuple[Array, Array, Array]:
        first = len(self.information)
        last = first + self.scales.size
        return points[:, :first], points[:, first:last], points[:, last:]

    def _unknowns(self, shrunk: Array, others: Array) -> Array:
        unknowns = np.empty((len(shrunk), shrunk.shape[1] + len(self.others)))
        unknowns[:, self.shrunk] = shrunk
        unknowns[:, self.others] = others @ self.others_root.T - shrunk @ self.following
        return unknowns

    def with_gradient(self, points: Array) -> tuple[Array, Array]:
        """The log density of these coordinates, up to a constant."""
        standard, scales, others = self._split(points)
        information = self.own_information
        precisions = self.scales.precisions(scales)
        variances = 1 / (precisions + information)
        sds = np.sqrt(variances)
        shrunk = standard * sds
        values, gradients = self.posterior.with_gradient(self._unknowns(shrunk, others))
        by_others = gradients[:, self.others]
        by_shrunk = gradients[:, self.shrunk] - np.dot(by_others, self.following.T)
        restraint = precisions * shrunk
        values += (np.log(precisions * variances).sum(1) - np.vecdot(restraint, shrunk)) / 2
        # This is twice the derivative in each precision, at fixed z.
        by_precisions = information / precisions - shrunk * (by_shrunk + information * shrunk)
        by_precisions *= variances
        beliefs, by_scales = self.scales.with_gradient(scales, precisions, by_precisions)
        by_standard = (by_shrunk - restraint) * sds
        return values + beliefs, np.hstack([by_standard, by_scales, by_others @ self.others_root])
