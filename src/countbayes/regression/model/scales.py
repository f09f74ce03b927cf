"""The scales that set the prior precisions of a horseshoe's slopes, and of any group effects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from countbayes.numerics import Array
from countbayes.regression.priors.horseshoe import SLAB_DF, SLAB_SCALE
from countbayes.regression.priors.joint import JointPrior

_SLAB_RATE = SLAB_DF * SLAB_SCALE**2
# The SDs of log λ and of log c², which the rows seldom change much from their priors'.
_LOCAL_SD = 1.3
_SLAB_SD = 0.6
# Given the slopes each log λ has an SD near 1, and gets so many random-walk steps of this SD.
_SWEEPS = 3
_STRIDE = 2.0


@dataclass(frozen=True)
class Scales:
    """A row of scales is each log λ, log(τ / `global_scale`), log c², and each layer's log SD.

    A row of precisions is the slopes' and then the effects'.
    """

    global_scale: float
    slopes: int
    members: Any
    """A sparse (layer, effect) matrix that marks each layer's effects; None without groups."""
    hyperprior: JointPrior
    """Of the layers' log SDs."""

    @property
    def size(self) -> int:
        return self.slopes + 2 + len(self.hyperprior.centre)

    @property
    def common(self) -> list[int]:
        """The places of τ and the layers' SDs, each of which scales many unknowns."""
        return [self.slopes, *range(self.slopes + 2, self.size)]

    def of(self, sds: Array) -> Array:
        """Scales that give about these prior SDs, with τ and c at their priors' scales."""
        local = np.log(sds[: self.slopes] / self.global_scale)
        return np.hstack([local, 0, 2 * np.log(SLAB_SCALE), np.log(self.by_layer(sds))])

    def by_layer(self, values: Array) -> Array:
        """Each layer's mean of a number for each precision."""
        if self.members is None:
            return np.zeros(0)
        return np.asarray(self.members @ values[self.slopes :] / self.members.sum(1))

    def hyperparameters(self, scales: Array) -> Array:
        """The layers' log SDs."""
        return scales[:, self.slopes + 2 :]

    def shared(self, scales: Array) -> Array:
        """τ and c."""
        logs = scales[:, self.slopes : self.slopes + 2]
        return np.asarray(np.exp(logs * [1, 0.5]) * [self.global_scale, 1])

    def spreads(self, escaped: Array) -> Array:
        """Their posterior SDs, roughly, from the rows' part of each precision.

        Whatever escapes its prior tells about as much of a shared log scale as one observation.
        """
        counts = np.zeros(0) if self.members is None else self.members @ escaped[self.slopes :]
        tau_sd = (1 + escaped[: self.slopes].sum()) ** -0.5
        return np.hstack([np.full(self.slopes, _LOCAL_SD), tau_sd, _SLAB_SD, (1 + counts) ** -0.5])

    def precisions(self, scales: Array) -> Array:
        """Of the priors of the slopes and the effects."""
        count = self.slopes
        inverse_squares = np.exp(-2 * scales[:, : count + 1])
        own = inverse_squares[:, :-1] * (inverse_squares[:, -1:] / self.global_scale**2)
        own += np.exp(-scales[:, count + 1, None])
        if self.members is None:
            return np.asarray(own)
        return np.hstack([own, np.exp(-2 * self.hyperparameters(scales)) @ self.members])

    def with_gradient(
        self, scales: Array, precisions: Array, by_precisions: Array
    ) -> tuple[Array, Array]:
        """Their log prior, and the gradient of that plus a function of the `precisions`.

        `by_precisions` is twice that function's gradient.
        """
        count = self.slopes
        gradients = np.empty(scales.shape)
        # Both λ and τ over its scale are standard half-Cauchy.
        logs = scales[:, : count + 1]
        log_slab = scales[:, count + 1]
        exponents = -2 * logs
        widths = 1 + np.exp(exponents)
        slab = np.exp(-log_slab)
        values = (exponents.sum(1) - SLAB_DF * log_slab - _SLAB_RATE * slab) / 2
        values -= np.log(widths).sum(1)
        own = by_precisions[:, :count]
        by_local = own * (precisions[:, :count] - slab[:, None])
        gradients[:, : count + 1] = 1 - 2 / widths
        gradients[:, :count] -= by_local
        gradients[:, count] -= by_local.sum(1)
        gradients[:, count + 1] = (slab * (_SLAB_RATE - own.sum(1)) - SLAB_DF) / 2
        if self.members is not None:
            beliefs, slopes = self.hyperprior.batch(self.hyperparameters(scales), 1)
            by_sds = self.members @ (by_precisions * precisions)[:, count:].T
            gradients[:, count + 2 :] = slopes - by_sds.T
            values += beliefs
        return values, gradients

    def log_prior(self, scales: Array) -> Array:
        """Up to a constant."""
        precisions = self.precisions(scales)
        return self.with_gradient(scales, precisions, 0 * precisions)[0]

    def moved(self, scales: Array, shrunk: Array, rng: np.random.Generator) -> Array:
        """After Metropolis steps that leave their law given the slopes and effects as it is."""
        count = self.slopes
        squares = shrunk**2

        def normals(scales: Array) -> Array:
            precisions = self.precisions(scales)
            return np.asarray((np.log(precisions) - precisions * squares) / 2)

        def each_local(scales: Array) -> Array:
            logs = scales[:, :count]
            return np.asarray(normals(scales)[:, :count] - np.logaddexp(logs, -logs))

        def whole(scales: Array) -> Array:
            return np.asarray((normals(scales).sum(1) + self.log_prior(scales))[:, None])

        scales = scales.copy()
        for _ in range(_SWEEPS):  # given the rest, the local scales are independent
            proposed = scales.copy()
            proposed[:, :count] += _STRIDE * rng.standard_normal((len(scales), count))
            gains = each_local(proposed) - each_local(scales)
            is_accepted = gains + rng.standard_exponential(gains.shape) > 0
            scales[:, :count][is_accepted] = proposed[:, :count][is_accepted]
        # The first move raises τ and lowers each λ, which changes no precision.
        directions = np.zeros((2, self.size))
        directions[0, : count + 1] = np.r_[-np.ones(count), 1] * np.sqrt(2 / (count + 1))
        directions[1, count + 1] = _SLAB_SD
        for direction in directions:
            proposed = scales + _STRIDE * rng.standard_normal((len(scales), 1)) * direction
            gains = whole(proposed) - whole(scales)
            scales = np.where(gains + rng.standard_exponential(gains.shape) > 0, proposed, scales)
        return scales
