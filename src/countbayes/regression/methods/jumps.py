"""Jumps between the horseshoe's spike and its slab, for slopes whose evidence is borderline.

Such a slope has two modes, and a trajectory seldom crosses from one to the other. A jump mirrors
its log λ about the point between them. It is screened by taking the slope's likelihood for an
independent Gaussian, and what passes is judged by the exact density: delayed acceptance.
"""

from typing import NamedTuple

import numpy as np

from countbayes.numerics import Array
from countbayes.regression.model.shrunk import ShrunkPosterior

# Between these numbers of standard errors, both the spike and the slab have some of the mass.
_BORDERLINE = (2.5, 5.5)
# All of a chain's jumps stand or fall together, so only a few slopes can have them.
_MOST_SLOPES = 4


class Jumps(NamedTuple):
    target: ShrunkPosterior
    slopes: Array
    estimates: Array
    """Of those slopes, from the rows alone."""

    @classmethod
    def of(cls, target: ShrunkPosterior, points: Array, is_allowed: Array) -> "Jumps":
        """From some draws. `is_allowed` marks the slopes that are nearly independent of others."""
        count = target.scales.slopes
        information = target.own_information[:count]
        sds = target.sds(target.state(points).scales)[:, :count]
        # Given the scales, z is normal about the estimate times the information and the SD.
        estimates = points[:, :count].mean(0) / sds.mean(0) / information
        evidence = np.abs(estimates) * np.sqrt(information)
        found = np.flatnonzero(
            is_allowed & (evidence > _BORDERLINE[0]) & (evidence < _BORDERLINE[1])
        )
        slopes = found[np.argsort(np.abs(evidence[found] - np.mean(_BORDERLINE)))[:_MOST_SLOPES]]
        return cls(target, slopes, estimates[slopes])

    def propose(self, points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """How far each chain's coordinates move, and the gain that the screening has counted."""
        target = self.target
        slopes = self.slopes
        first = len(target.information)
        scales = points[:, first : first + target.scales.size]
        tau, slab_sd = target.scales.shared(scales).T[:, :, None]
        information = target.own_information[slopes]
        # Both ends of the jump lie along the first axis. The spike is where log λ is about 0.
        logs = np.array(
            [scales[:, slopes], np.log(np.abs(self.estimates) / tau) - scales[:, slopes]]
        )
        precisions = np.exp(-2 * logs) / tau**2 + slab_sd**-2
        variances = 1 / (precisions + information)
        centres = self.estimates * information * np.sqrt(variances)
        densities = (np.log(precisions * variances) + centres**2) / 2 - np.logaddexp(logs, -logs)
        gains = densities[1] - densities[0]
        passes = gains + rng.standard_exponential(gains.shape) > 0
        moves = np.zeros(points.shape)
        moves[:, slopes] = np.where(passes, centres[1] - centres[0], 0)
        moves[:, first + slopes] = np.where(passes, logs[1] - logs[0], 0)
        return moves, gains.sum(1, where=passes)
