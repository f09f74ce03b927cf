"""The negative binomial with one theta, θ = exp φ.

With odds o = μ/θ a row gives y log o − (y + θ) log(1 + o), and a term in θ alone. If log o moves by
δ from the mode, where s = o/(1 + o), then log(1 + o) moves by log1p(s · expm1(δ)). Everything that
depends on φ alone, the gamma functions included, is one polynomial.
"""

import numpy as np
from scipy.special import expit

from countbayes.numerics import Array
from countbayes.numerics.executor import Executor
from countbayes.regression.data.tiles import Terms, Tiles
from countbayes.regression.families.fast import MOST_POINTS, Rows, in_groups, sums_of_change

# Farther out, θ would magnify the rounding of log(1 + o) at the mode.
_LARGEST_RADIUS = 3.0
# The rounding that θ Σ log(1 + o) may carry for each row. A large θ magnifies that of the sum.
_ROUNDING_A_ROW = 2.5e-7


def radius_for(likelihood: Rows, sd: float) -> float | None:
    """How far from its mode the kernel should serve φ; None if chains would often go farther."""
    if likelihood.split is None:
        return None
    design = likelihood.designs[1].take(slice(1))
    is_log_theta = design.width == 1 and design.times(np.ones(1))[0] == 1
    return min(8 * sd, _LARGEST_RADIUS) if is_log_theta and 5 * sd < _LARGEST_RADIUS else None


class NegativeBinomialKernel:
    """As a change from `mode`. Farther than `radius` in log theta, the plain likelihood serves."""

    def __init__(self, likelihood: Rows, mode: Array, radius: float, executor: Executor) -> None:
        design = likelihood.designs[0]
        weights = likelihood.row_weights
        counts = likelihood.counts
        self.likelihood = likelihood
        self.mode = mode
        self.radius = radius
        log_odds = likelihood.predictors(mode)[0] - mode[-1]
        success = expit(log_odds)
        failure = expit(-log_odds)
        events = weights * counts
        values = np.array([weights * failure, events, weights, success, counts])
        self.tiles = Tiles(executor, [design], [values], scale=values[0])
        self.totals = design.transpose_times(events)
        self.scores = (
            design.transpose_times(events * failure),
            design.transpose_times(weights * success),
        )
        # The functions are analytic within π of the real axis, which sets the number of terms.
        nodes = np.polynomial.chebyshev.chebpts1(int(34 / np.arcsinh(np.pi / radius)) + 3)
        log_thetas = mode[-1] + radius * np.r_[nodes, 0]
        theta_term = likelihood.split.rest
        gammas = theta_term(log_thetas, 1)
        thetas = np.exp(log_thetas)
        spread = thetas * (weights @ np.logaddexp(0, log_odds))
        value = gammas.value - spread - events.sum() * radius * np.r_[nodes, 0]
        slope = gammas.first[0] - spread + thetas * (weights @ success) - events @ failure
        # Plain powers are safe here, as the coefficients fall faster than their rounding grows.
        known = np.column_stack([value - value[-1], slope])[:-1]
        self.series = np.linalg.solve(np.vander(nodes, increasing=True), known)
        self.largest_sum = (
            _ROUNDING_A_ROW * max(weights.sum(), 400) / np.finfo(executor.precision).eps
        )
        self.at_mode = likelihood.batch(mode[None], 0)[0]

    def batch(self, points: Array, order: int) -> tuple[Array, Array]:
        """Values up to a constant and, if `order` is 1, gradients, for each row of `points`."""
        if len(points) > MOST_POINTS:
            return in_groups(self, points, order)
        change = points - self.mode
        coefficients = change[:, :-1]
        log_theta = change[:, -1]
        theta = np.exp(points[:, -1])
        shift, narrow_theta = map(self.tiles.executor.place, (log_theta, theta))

        def terms(predictors: list[Array], vectors: list[Array]) -> Terms:
            (moves,) = predictors
            (rows,) = vectors
            moves -= shift
            growth = np.expm1(moves, out=moves)
            growth *= rows[3, :, None]
            work = np.log1p(growth)
            sums = np.zeros_like(work, shape=(3, len(points)))
            np.dot(rows[1:3], work, out=sums[:2])
            if order:  # to (y + θ) times the change in s, over 1 − s
                growth /= np.add(growth, 1, out=work)
                growth *= np.add(rows[4, :, None], narrow_theta, out=work)
                np.dot(rows[0], growth, out=sums[2])
            return Terms(sums, [growth] * order)

        (by_count, by_row, theta_slopes), slopes = sums_of_change(self.tiles, coefficients, terms)
        by_row *= theta
        alone = np.vander(log_theta / self.radius, len(self.series), increasing=True) @ self.series
        values = coefficients @ self.totals - by_count - by_row + alone[:, 0]
        gradients = change
        # Single precision overflows at δ = 88, where a small θ still leaves some of the posterior.
        outside = ~((np.abs(log_theta) < self.radius) & np.isfinite(values))
        outside |= np.abs(by_row) > self.largest_sum
        if order:
            gradients[:, :-1] = self.scores[0] - theta[:, None] * self.scores[1] - slopes
            gradients[:, -1] = alone[:, 1] + theta_slopes - by_row
        if outside.any():
            values[outside], gradients[outside] = self.likelihood.batch(points[outside], order)
            values[outside] -= self.at_mode
        return values, gradients
