"""Relative rates whose spread depends on covariates.

A unit's relative rate is a gamma of mean 1 and shape exp(z'γ), where z is the average of its rows.
A longer tail comes from letting the log shape scatter around that value.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import logsumexp

from countbayes.adjusted.settling import Search, Settled
from countbayes.adjusted.units import Units
from countbayes.errors import InputError
from countbayes.inference.gaussian import Gaussian
from countbayes.inference.newton import Derivatives, Maximum, maximise
from countbayes.numerics import Array, derivatives, special
from countbayes.numerics.derivatives import Jet
from countbayes.regression.data.rows import Rows
from countbayes.regression.methods.laplace import LaplaceEstimate
from countbayes.regression.model.layout import Layout
from countbayes.regression.model.problem import Problem
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.mixture import GammaMixture

KIND = "dispersion"
"""The predictor's name, as in a regression."""
_SCATTERS = (1.0, 2.0)
"""The SDs of the log shape that the default prior tries, besides 0."""
_CONVINCING = 1.0
"""The log-likelihood that more scatter must gain: Akaike's price for one parameter."""
_NODES = 5
"""Gauss-Hermite nodes for that scatter. The outermost have a weight of 1%."""
_TYPICAL_SD = 1.0
"""The SD of the relative rates has an exponential prior of this mean, which keeps shapes finite."""
_START_LOG_SHAPE = 1.0
"""Relative rates that vary by about 60%, which is far from both flat extremes."""
_LONGEST_STEP = 1.0
"""In standardised coefficients. Shapes have plateaus, on which a longer step would be stranded."""
_TOLERANCE = 1e-9
"""The climb ends when it can gain less log-likelihood than this."""
_SINGULAR = 1e-12
"""With a unit diagonal, a smaller eigenvalue of the curvature may be rounding alone."""


class PriorDispersion(NamedTuple):
    """The coefficients γ, and the log shape of the typical unit, which the fit's prior has."""

    parameters: LaplaceEstimate
    typical: float

    def shape_factors(self, rows: Rows, places: Array, size: int) -> Array:
        """For `size` units, from new rows that lie in `places`. A unit without rows is typical."""
        values = rows.designs[KIND].times(self.parameters.point) + rows.offsets.get(KIND, 0)
        members = places[rows.complete]
        totals = np.bincount(members, values - self.typical, size)
        return np.asarray(np.exp(totals / np.maximum(np.bincount(members, minlength=size), 1)))


class Dispersed(NamedTuple):
    """A finished search: its `state` for the mean, and γ as `point`, standardised, and as shown."""

    state: Settled
    point: Array
    dispersion: PriorDispersion

    def shape_factors(self, units: Units) -> Array:
        """How much narrower than the typical unit's each unit's prior is."""
        return np.asarray(np.exp(_log_shapes(units, self.point) - self.dispersion.typical))


def learn_dispersion(search: Search, problem: Problem, *, is_default: bool) -> Dispersed:
    """Climb β and γ together. The default prior also scatters the shapes, as far as they need."""
    predictor = problem.available[KIND]
    if not predictor.constant.any():
        raise InputError("The dispersion needs a level of its own: keep its intercept.")
    width = len(search.start)
    informative, offsets = search.units.sum(_shape_sums, 0 * predictor.constant)
    climb = _Climb(search, len(predictor.names) / informative)
    level = _START_LOG_SHAPE - offsets / informative
    peak = climb.under(0.0, np.concatenate([search.start, level * predictor.constant]))
    scatter = 0.0
    for wider in _SCATTERS if is_default else ():
        rival = climb.under(wider, peak.polished)
        if not (rival.converged and rival.value > peak.value + _CONVINCING):
            break
        peak = rival
        scatter = wider
    covariance = _covariance(peak)
    point = peak.polished[width:]
    root = linalg.cholesky(covariance[width:, width:], lower=True)
    typical = search.units.sum(_shape_sums, point)[1] / informative
    if is_default:
        (squares,) = search.units.sum(_shape_variances, root)
        scatter = float(np.sqrt(scatter**2 + squares / informative))
    levelled = search.levelled(peak.polished[:width])
    shift = (peak.polished[:width] - levelled) @ search.constant / (search.constant**2).sum()
    weights, deviations = _scattered(scatter)
    prior = Gammas(weights, np.full(len(weights), np.exp(shift)), np.exp(typical + deviations))
    curvature = linalg.inv(covariance[:width, :width])
    mixture = GammaMixture._from_gammas(prior)
    state = Settled(levelled, curvature, mixture, prior, bool(peak.converged))
    layout = Layout({KIND: [f"{KIND}:{name}" for name in predictor.names]})
    gaussian = Gaussian(predictor.to_user @ point, predictor.to_user @ root)
    parameters = LaplaceEstimate(layout=layout, gaussian=gaussian)
    return Dispersed(state, point, PriorDispersion(parameters, float(typical)))


@dataclass(frozen=True)
class _Climb:
    """Each unit bears `prior_share` of the shapes' prior, so there is one for each coefficient."""

    search: Search
    prior_share: float

    def under(self, scatter: float, start: Array) -> Maximum:
        """β and γ, end to end, when log shapes have this SD around their prediction."""
        belief = self.search.belief
        mean = slice(len(self.search.start))

        def objective(point: Array) -> Derivatives:
            options = point[mean], point[mean.stop :], scatter, self.prior_share
            value, gradient, curvature = self.search.units.sum(_derivatives, *options)
            if belief is not None:
                extra = belief.derivatives(point[mean])
                value = value + extra[0]
                gradient[mean] += extra[1]
                curvature[mean, mean] += extra[2]
            return value, gradient, curvature

        return maximise(objective, start, max_step=_LONGEST_STEP, tolerance=_TOLERANCE)


def _covariance(peak: Maximum) -> Array:
    # Rounding decides whether a singular matrix has a Cholesky factor, so that is no test.
    scale = np.sqrt(peak.curvature.diagonal())
    scaled = peak.curvature / np.outer(scale, scale)
    if not np.isfinite(scaled).all() or np.linalg.eigvalsh(scaled)[0] < _SINGULAR:
        raise InputError(
            "The counts do not determine the dispersion's coefficients. Remove the terms of its "
            "formula that repeat others, or that are the same for every unit."
        )
    root = Gaussian.from_curvature(peak.point, peak.curvature).root
    return np.asarray(root @ root.T)


def _scattered(scatter: float) -> tuple[Array, Array]:
    """The weights and values of a normal deviation with this SD."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES if scatter else 1)
    return weights / weights.sum(), scatter * nodes


def _log_shapes(units: Units, point: Array) -> Array:
    design, offset = units.dispersion
    return units.total(units.even_shares * (design.times(point) + offset))


def _shape_sums(units: Units, point: Array) -> list[float]:
    """The number of units that have rows, and the sum of their log shapes."""
    return [int(np.count_nonzero(units.sizes)), _log_shapes(units, point).sum()]


def _shape_variances(units: Units, root: Array) -> list[float]:
    """The sum over the units of the variance of the log shape."""
    design, _ = units.dispersion
    moves = (units.total(units.even_shares * design.times(direction)) for direction in root.T)
    return [sum(float(move @ move) for move in moves)]


def _unit_jet(counts: Array, expected: Array, log_shapes: Array, scatter: float) -> Jet:
    """Each unit's log probability, in (log expected count, log shape)."""
    weights, deviations = _scattered(scatter)
    log_shapes = log_shapes + deviations[:, None]
    kernel = derivatives.negative_binomial_kernel(counts, np.log(expected), log_shapes, 2)
    coefficient = derivatives.negative_binomial_coefficient(counts, log_shapes, 2)
    first = [kernel.first[0], kernel.first[1] + coefficient.first[0]]
    second = kernel.second
    second[1][1] += coefficient.second[0][0]
    joint = special.negative_binomial_log_pmf(counts, expected, np.exp(log_shapes))
    joint += np.log(weights)[:, None]
    value = logsumexp(joint, axis=0)
    responsibilities = np.exp(joint - value)
    slopes = [(responsibilities * entry).sum(0) for entry in first]
    centred = [entry - slope for entry, slope in zip(first, slopes, strict=True)]
    curvatures = [
        [
            (responsibilities * (entry + centred[i] * centred[j])).sum(0)
            for j, entry in enumerate(row)
        ]
        for i, row in enumerate(second)
    ]
    return Jet(value, slopes, curvatures)


def _derivatives(
    units: Units, mean_point: Array, point: Array, scatter: float, prior_share: float
) -> Derivatives:
    """The log-likelihood of β and γ with the shapes' prior, and its gradient and curvature."""
    linear = units.likelihood.predictors(mean_point)[0]
    means = np.exp(linear)
    has_rows = units.sizes > 0
    expected = np.where(has_rows, units.total(means), 1)
    log_shapes = _log_shapes(units, point)
    jet = _unit_jet(units.counts, expected, log_shapes, scatter)
    (mean_mean,), (shape_mean, shape_shape) = jet.second
    sds = np.exp(-log_shapes / 2) / _TYPICAL_SD
    values = jet.value - units.counts * np.log(expected) - prior_share * (sds + log_shapes / 2)
    value = values[has_rows].sum() + units.likelihood.counts @ linear
    shares = means / expected[units.codes]
    explained = units.counts - jet.first[0]
    fitted = shares * explained[units.codes]
    shape_slopes = jet.first[1] + prior_share * (sds - 1) / 2
    design = units.likelihood.designs[0]
    shape_design, _ = units.dispersion
    gradient = [
        design.transpose_times(units.likelihood.counts - fitted),
        shape_design.transpose_times(units.even_shares * shape_slopes[units.codes]),
    ]
    of_mean = design, shares
    of_shape = shape_design, units.even_shares
    mean_block = design.gram(fitted) - units.pooled_gram(mean_mean + explained, of_mean, of_mean)
    cross = units.pooled_gram(-shape_mean, of_mean, of_shape)
    shape_block = units.pooled_gram(prior_share * sds / 4 - shape_shape, of_shape, of_shape)
    return value, np.concatenate(gradient), np.block([[mean_block, cross], [cross.T, shape_block]])
