"""The arithmetic of gamma mixtures, for a prior or for many posteriors at once."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from countbayes.numerics import Array
from countbayes.numerics.incomplete_gamma import HUGE_SHAPE, gamma_tail
from countbayes.numerics.special import LOG_TWO_PI, POISSON_THETA, stirling_remainder

_LOG_TINY = -745.0
"""The log of the smallest float."""
_IMPOSSIBLE = 1e-129
"""A weight at the floor of `exponentiate` belongs to an impossible component, not a rare one."""
_NEGLIGIBLE_WEIGHT = 1e-12
"""As a fraction of the tail that is sought. Lighter components cannot move a quantile."""
_LAST_STEP = 1e-4
"""Halley's method cubes its error, so after a step this short a quantile is exact."""
_HALLEY_STEPS = 10
"""After these, every other step bisects, so that the search is sure to end."""
_MOST_STEPS = 200
"""More than bisection needs to cross all the floats."""


class Gammas(NamedTuple):
    """Fields have shape (component,) for one mixture or (component, row) for many.

    An infinite shape is a point mass at the mean. Tails, quantiles and draws need the row axis.
    """

    weights: Array
    means: Array
    shapes: Array

    @classmethod
    def atom(cls, at: float) -> "Gammas":
        """A point mass."""
        return cls(np.ones(1), np.array([at]), np.array([np.inf]))

    @classmethod
    def mixed(cls, mixtures: "list[Gammas]", proportions: Any) -> "Gammas":
        """One mixture of several, in these proportions."""
        pairs = zip(mixtures, proportions, strict=True)
        return cls(*np.hstack([part._replace(weights=s * part.weights) for part, s in pairs]))

    def take(self, chosen: Any) -> "Gammas":
        """Every field at the index `chosen`."""
        return Gammas(*(field[chosen] for field in self))

    def support(self) -> "Gammas":
        """The components of positive weight."""
        return self.take(self.weights > 0)

    def scaled(self, factor: Any) -> "Gammas":
        """The distribution of `factor` times the rate."""
        return self._replace(means=self.means * factor)

    def blurred(self, variance: Any) -> "Gammas":
        """With the moments of the rate times an independent factor of mean 1 and this variance."""
        return self._replace(shapes=1 / (1 / self.shapes + variance * (1 + 1 / self.shapes)))

    @property
    def _is_atom(self) -> Array:
        """By component. All rows agree, and there may be none."""
        return np.asarray(np.isinf(self.shapes[:, :1]).any(1))

    def mean(self) -> Array:
        """The mean of each mixture."""
        return np.asarray(np.einsum("k...,k...->...", self.weights, self.means))

    def std(self) -> Array:
        """The SD of each mixture."""
        return self.mean_and_std()[1]

    def mean_and_std(self) -> tuple[Array, Array]:
        """Both, for the price of the second."""
        # Relative to the mean, so that squares neither cancel nor overflow.
        mean = self.mean()
        relative = self.means / np.where(mean > 0, mean, 1)
        squares = np.square(relative)
        squares /= self.shapes
        relative -= 1
        squares += np.square(relative, out=relative)
        variation = np.einsum("k...,k...->...", self.weights, squares)
        return mean, np.asarray(mean * np.sqrt(variation))

    def mean_log(self) -> Array:
        """The mean of the log rate under each mixture."""
        shapes = np.minimum(self.shapes, POISSON_THETA)
        logs = np.log(self.means) + (special.digamma(shapes) - np.log(shapes))
        return np.asarray(np.where(self.weights > _IMPOSSIBLE, self.weights * logs, 0).sum(0))

    def tail(self, rate: Any, *, upper: bool, inclusive: bool = True) -> Array:
        """P(X ≤ rate), or P(X < rate) if not `inclusive`; `upper` gives the complement."""
        below = self.means <= rate if inclusive else self.means < rate
        tails = (below != upper).astype(float)
        smooth = ~self._is_atom
        ratio = np.maximum(rate, 0) / self.means[smooth]
        tails[smooth] = gamma_tail(self.shapes[smooth], ratio, upper=upper)
        return np.asarray(np.minimum((self.weights * tails).sum(0), 1))

    def quantile(self, level: float) -> Array:
        """The smallest rate whose cdf reaches `level`."""
        is_atom = self._is_atom
        rows = self.weights.shape[1]
        if level == 1:
            return np.asarray(np.where(is_atom[:, None], self.means, np.inf).max(0))
        if not is_atom.any():
            return _smooth_quantile(self, np.full(rows, level), np.full(rows, 1 - level))
        smooth = self.take(~is_atom)
        atoms = self.take(is_atom)
        atoms = atoms.take(np.argsort(atoms.means[:, 0]))
        masses = np.where(atoms.weights > _IMPOSSIBLE, atoms.weights, 0)
        reached = masses.cumsum(0)
        if len(smooth.weights):
            reached += [smooth.tail(at, upper=False) for at in atoms.means[:, 0]]
        passed = (reached < level * (1 - 1e-13)) | (reached == 0)
        first = np.minimum(passed.sum(0), len(masses) - 1), np.arange(rows)
        result = atoms.means[first]
        if len(smooth.weights):
            between = passed[-1] | (reached[first] - masses[first] > level)
            lower = level - (masses * passed).sum(0)
            upper = 1 - level - (masses * ~passed).sum(0)
            total = smooth.weights.sum(0)
            smooth = smooth._replace(weights=smooth.weights / total).take(np.s_[:, between])
            result[between] = _smooth_quantile(
                smooth, *(np.array([lower, upper]) / total)[:, between]
            )
        return np.asarray(result)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Shape (row, size)."""
        components, rows = self.weights.shape
        row = np.arange(rows)[:, None]
        # Shifting row i's edges by i lets one sorted search serve every row.
        edges = (np.minimum(self.weights.cumsum(0), 1).T + row).ravel()
        found = np.searchsorted(edges, rng.random((rows, size)) + row, side="right")
        chosen = np.clip(found - row * components, 0, components - 1), row
        shapes = np.minimum(self.shapes[chosen], POISSON_THETA)
        return np.asarray(self.means[chosen] * (rng.standard_gamma(shapes) / shapes))


def log_peak(shapes: Array) -> Array:
    """The log density of log(rate) at the gamma's mean, without cancellation for huge shapes."""
    return np.asarray(0.5 * (np.log(shapes) - LOG_TWO_PI) - stirling_remainder(shapes))


def _smooth_quantile(mixture: Gammas, lower: Array, upper: Array) -> Array:
    """Rates with probability `lower` below and `upper` above, solved in the smaller tail."""
    result = np.where(lower <= 0, 0.0, np.inf)
    inside = (lower > 0) & (upper > 0)
    for is_upper, chosen in ((False, inside & (lower <= upper)), (True, inside & (lower > upper))):
        if chosen.any():
            part = mixture if chosen.all() else mixture.take(np.s_[:, chosen])
            result[chosen] = _invert_tail(part, (upper if is_upper else lower)[chosen], is_upper)
    return result


def _invert_tail(mixture: Gammas, target: Array, upper: bool) -> Array:
    """Halley's method on log tail against log(rate / mean), inside a shrinking bracket."""
    mean = mixture.mean()
    rows = len(target)
    sign = -1 if upper else 1
    matched = (mean / mixture.std()) ** 2 if len(mixture.shapes) > 1 else mixture.shapes[0]
    guess = (special.gammainccinv if upper else special.gammaincinv)(matched, target) / matched
    if len(mixture.shapes) == 1 and (matched.max() <= HUGE_SHAPE or target.min() > 1e-4):
        return np.asarray(mean * guess)
    low = np.full(rows, _LOG_TINY)
    high = -np.log(target if upper else 1 - target)  # Markov
    point = np.fmin(np.fmax(np.log(guess), -20), high)
    kept = np.nonzero(mixture.weights > _NEGLIGIBLE_WEIGHT * target)
    row = kept[1]
    (weights, means, shapes) = mixture.take(kept)
    pairs = np.array([weights, mean[row] / means, shapes, log_peak(shapes)])
    going = np.isfinite(mean)
    for iteration in range(_MOST_STEPS):
        weights, inverse_means, shapes, peaks = pairs
        ratio = np.exp(point)[row] * inverse_means
        tails = gamma_tail(shapes, ratio, upper=upper)
        densities = weights * np.exp(peaks + shapes * (np.log(ratio) - (ratio - 1)))
        tail = np.bincount(row, weights * tails, rows)
        slope = sign * np.bincount(row, densities, rows) / tail
        second_derivative = (
            sign * np.bincount(row, densities * shapes * (1 - ratio), rows) / tail - slope**2
        )
        miss = np.log(tail / target)
        beyond = sign * miss > 0
        low = np.where(beyond, low, point)
        high = np.where(beyond, point, high)
        correction = miss * second_derivative / (2 * slope**2)
        step = -miss / slope / (1 - np.clip(correction, -1, 0.5))
        trusted = (point + step >= low) & (point + step <= high)
        settled = trusted & (np.abs(miss) + np.abs(correction) + np.abs(step) < _LAST_STEP)
        trusted &= settled | (iteration < _HALLEY_STEPS or iteration % 2 == 0)
        middle = np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2)
        point = np.where(going, np.where(trusted, point + step, middle), point)
        going &= ~settled & (high - low > 1e-15 * (1 + np.abs(point)))
        if not going.any():
            break
        if not (needed := going[row]).all():
            row = row[needed]
            pairs = pairs[:, needed]
    return np.asarray(mean * np.exp(point))
