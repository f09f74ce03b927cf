"""The generalised Poisson (Consul and Jain 1973), whose variance is phi times its mean.

With a = y + (mean − y)/√phi, P(y) = mean/√phi · a^(y − 1) exp(−a) / y!. Below phi = 1 that ends
where a reaches 0. If few counts are then possible, it is divided by its sum to make that 1.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from countbayes.numerics import Array
from countbayes.numerics.derivatives import Jet, chain_rule
from countbayes.numerics.special import poisson_log_pmf
from countbayes.predictive import Components
from countbayes.predictive.by_pmf import ByPmf, sample_log_concave
from countbayes.regression.families.base import Dispersion, Family
from countbayes.regression.priors.densities import StandardT

# The sum is within 1e-9 of 1 if this many counts are possible, and the variance is no smaller than
# this or half the mean. Otherwise a window of so many counts about the mean holds all the mass.
_MANY_COUNTS = 14
_SMALL_VARIANCE = 2.0
_WINDOW = 24
# The squared normal score that the integral of a tail must gain to be complete.
_REACH = 100


class GeneralisedPoisson(Family):
    """Its variance is a multiple of the mean, which may lie below 1."""

    name = "generalised_poisson"
    predictors = ("mean", "dispersion")
    dispersion = Dispersion("phi", StandardT(3), "log(phi) ~ student_t(3, 1)")
    has_deviance = False
    can_rule_out_counts = True

    def kernel(self, counts: Array, predictors: list[Array], order: int) -> Jet:
        jet = _formula(counts, predictors[0], predictors[1], order)
        log_mean, log_phi, _ = np.broadcast_arrays(*predictors, jet.value)
        if (is_short := _is_short(np.exp(log_mean), np.exp(log_phi))).any():
            total = _log_sum(log_mean[is_short], log_phi[is_short], order)
            for entry, part in zip(jet.entries(), total.entries(), strict=True):
                entry[is_short] -= part
        return jet

    def components(self, predictors: list[Array]) -> Components:
        return GeneralisedCounts(np.exp(predictors[0]), np.exp(predictors[1]))


class GeneralisedCounts(ByPmf):
    """Here `theta` holds phi."""

    def log_base(self, counts: Any) -> Array:
        logs = _formula(counts, np.log(self.mean), np.log(self.theta), 0).value
        return np.asarray(logs + (_constant(counts) - self._log_total))

    @cached_property
    def _log_total(self) -> Array:
        is_short, log_mean, log_phi = self._short()
        total = np.zeros(is_short.shape)
        total[is_short] = _log_sum(log_mean, log_phi, 0).value if is_short.any() else 0
        return total

    def entries(self, chosen: Array) -> Self:
        some = super().entries(chosen)
        some._log_total = self._log_total[chosen]
        return some

    def _short(self) -> tuple[Array, Array, Array]:
        mean, phi = np.broadcast_arrays(self.mean, self.theta)
        is_short = _is_short(mean, phi)
        return is_short, np.log(mean[is_short]), np.log(phi[is_short])

    def base_cumulants(self, order: int) -> list[Array]:
        phi = self.theta
        root = np.sqrt(self.theta)
        ratios = [1.0, phi, phi * (3 * phi - 2 * root), phi**2 * (15 * phi - 20 * root + 6)]
        cumulants = [self.mean * ratio for ratio in ratios[:order]]
        is_short, log_mean, log_phi = self._short()
        if is_short.any():
            counts, jet = _window(log_mean, log_phi, 0)
            probabilities = special.softmax(jet.value, axis=0)
            mean = (probabilities * counts).sum(0)
            moments = [(probabilities * (counts - mean) ** k).sum(0) for k in (2, 3, 4)]
            exact = [mean, *moments[:2], moments[2] - 3 * moments[0] ** 2]
            for cumulant, values in zip(cumulants, exact, strict=False):
                cumulant[is_short] = values
        return cumulants

    def far_count(self, counts: Array, sides: Array) -> Array:
        """By the inverse Gaussian, whose normal score is (y − mean)/√(phi · y)."""
        scores = (counts - self.mean) / np.sqrt(self.theta * counts)
        far = sides * np.sqrt(self.theta * (scores**2 + _REACH))
        return np.asarray((far + np.sqrt(far**2 + 4 * self.mean)) ** 2 / 4)

    def sample_base(self, rng: np.random.Generator) -> Array:
        mean, phi = np.broadcast_arrays(self.mean, self.theta)
        counts = np.empty(mean.shape)
        is_narrow = (phi < 1) & np.isfinite(mean)
        counts[is_narrow] = sample_log_concave(self.entries(is_narrow), rng)
        # The rest are the whole offspring of a Poisson number of ancestors.
        wide = self.entries(~is_narrow)
        fertility = 1 - wide.theta**-0.5
        ancestors = Components(wide.mean * (1 - fertility), truncated=self.truncated).sample(rng)
        total = ancestors.copy()
        alive = np.arange(len(ancestors))
        young = ancestors
        while len(alive := alive[is_left := (young > 0) & (young < np.inf)]):
            young = Components(young[is_left] * fertility[alive]).sample(rng)
            total[alive] += young
        counts[~is_narrow] = total
        return counts


def _formula(counts: Any, log_mean: Array, log_phi: Array, order: int) -> Jet:
    """Its log, less `_constant`, as a function of the gap a − y."""
    scale = np.exp(-log_phi / 2)
    is_positive = counts > 0
    rate = scale * np.exp(log_mean)
    gap = rate - scale * counts
    inner = Jet(gap, [rate, -gap / 2], [[rate], [-rate / 2, gap / 4]] if order > 1 else [])
    # Counts of 0 and 1 need no logarithm, and are always possible.
    has_power = (counts != 1) & is_positive
    power = (counts - 1) * is_positive
    ratio = np.where(has_power, gap / np.maximum(counts, 1e-300), 0)
    is_possible = ~(ratio <= -1)
    ratio = np.where(is_possible, ratio, 0)
    value = power * np.log1p(ratio) - gap + np.where(is_positive, log_mean - log_phi / 2, 0)
    value = np.where(is_possible & (rate != np.inf), value, -np.inf)
    if order == 0:
        return Jet(value, [], [])
    inverse = 1 / (np.maximum(counts, 1) * (1 + ratio))
    jet = chain_rule(inner, value, power * inverse - 1, -power * inverse**2)
    return jet._replace(first=[jet.first[0] + is_positive, jet.first[1] - is_positive / 2])


def _constant(counts: Any) -> Array:
    return np.where(counts > 0, poisson_log_pmf(counts, counts) - np.log(counts), 0)


def _is_short(mean: Array, phi: Array) -> Array:
    is_narrow = (mean * phi < _SMALL_VARIANCE) & (phi < 0.5)
    return np.asarray(is_narrow | ((mean < _MANY_COUNTS * (1 - np.sqrt(phi))) & (mean > 0)))


def _window(log_mean: Array, log_phi: Array, order: int) -> tuple[Array, Jet]:
    """Counts along a new first axis, and the formula's whole log at them."""
    mean = np.exp(log_mean)
    possible = np.nan_to_num(mean / -np.expm1(log_phi / 2)).max()
    counts = np.arange(np.clip(possible, 2, _WINDOW))[:, None]
    if mean.max() > _WINDOW // 2:
        counts = counts + np.maximum(np.floor(mean) - _WINDOW // 2, 0)
    jet = _formula(counts, log_mean, log_phi, order)
    return counts, jet._replace(value=jet.value + _constant(counts))


def _log_sum(log_mean: Array, log_phi: Array, order: int) -> Jet:
    value, first, second = _window(log_mean, log_phi, order)[1]
    total = special.logsumexp(value, axis=0)
    probabilities = np.exp(value - total)
    slopes = [(probabilities * entry).sum(0) for entry in first]
    second_derivatives = [
        [
            (probabilities * (entry + first[i] * first[j])).sum(0) - slopes[i] * slopes[j]
            for j, entry in enumerate(row)
        ]
        for i, row in enumerate(second)
    ]
    return Jet(total, slopes, second_derivatives)
