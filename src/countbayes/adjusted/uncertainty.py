"""How well the coefficients are known, and what that leaves open about each unit."""

from typing import NamedTuple

import numpy as np

from countbayes.adjusted.settling import Search, Settled
from countbayes.adjusted.units import Units
from countbayes.errors import InputError
from countbayes.inference.gaussian import Gaussian
from countbayes.numerics import Array
from countbayes.numerics.shards import Shards
from countbayes.regression.priors.default import projection


class UnitVariances(NamedTuple):
    """Variances of the units' log expected counts: each one's, and the `typical` one."""

    each: Shards[tuple[Units, Array]]
    typical: float

    @classmethod
    def of(cls, units: Shards[Units], gaussian: Gaussian) -> "UnitVariances":
        """Against the whole population's expected count, which its events fix."""
        expected, columns = units.sum(Units.column_sums, gaussian.mean)
        each = units.derive(lambda part: (part, part.log_variances(gaussian, columns / expected)))
        weight, weighted = each.sum(_weighted_variances, gaussian.mean)
        return cls(each, float(weighted / weight))


def _weighted_variances(part: tuple[Units, Array], point: Array) -> list[float]:
    """Units that expect next to no events, as in a level that has none, hardly count."""
    units, variances = part
    weights = np.minimum(units.total(units.means(point)), 1) ** 2
    return [weights.sum(), float(weights @ variances)]


def within_root(units: Shards[Units], gaussian: Gaussian) -> Array:
    """R such that x' R z is the error of a row's log mean against its unit's average row.

    The unit's average x is predicted from the row's by least squares, so none need be kept: it is
    the row's own for a trait of the unit, and the overall one for a year that all units share.
    """
    total, between = units.sum(Units.grams, gaussian.mean)
    return np.asarray(gaussian.root - projection(total, between @ gaussian.root))


def coefficient_gaussian(search: Search, state: Settled, *, learned: bool) -> Gaussian:
    """The inverse curvature, with the level no better known than a mean of the units can be.

    At a fixed, peaked prior the level would look precise, but a learned one's mean is estimated.
    """
    constant = search.constant
    try:
        root = Gaussian.from_curvature(state.point, state.curvature).root
    except np.linalg.LinAlgError:
        raise InputError(
            f"This prior leaves the {len(constant)} coefficients undetermined. Try prior='gamma'."
        ) from None
    (information,) = search.units.sum(Units.level_information, state.point, state.overall)
    missing = 1 / information - 1 / (constant @ state.curvature @ constant)
    extra = missing if learned and 0 < missing < np.inf else 0
    return Gaussian(state.point, np.column_stack([root, np.sqrt(extra) * constant]))
