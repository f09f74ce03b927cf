"""A log-normal distribution of rates, bent as far as the rows ask.

The log weights of a grid of gammas are a parabola plus a penalised spline, as in Efron's (2016)
g-modelling. This follows long tails and skew, which would take many free gammas.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from countbayes.inference.newton import Derivatives, maximise_each
from countbayes.numerics import Array
from countbayes.shrinkage.averaging.candidate import MEAN_DOUBT, Candidate
from countbayes.shrinkage.gammas import Gammas
from countbayes.shrinkage.likelihood import positive_table, scaled_likelihoods
from countbayes.shrinkage.rows import Rows

_GRID_SIZE = 40
_OVERLAP = 1.5
"""A gamma's shape times the squared spacing: close enough that their sum shows no ripple."""
_ROUGHNESS = (0.1, 0.5, 2.5)
"""Prior SDs of the log density's third derivative, from nearly log-normal to two-peaked."""
_LOG_ODDS = -1.0
"""Of each roughness, against one gamma."""
_WIDEST = 1.2
"""In log rate. A gamma that is wider only says that many rates are near 0."""
_LOW_COUNT, _UNSEEN_COUNT = 3, 0.1
"""If any count is that low, the grid goes down to rates that give large units this count."""
_LONGEST_STEP = 10.0
"""Log weights far in the tails have far to go, and the penalty keeps them well behaved."""


class _Grid(NamedTuple):
    """Gammas evenly spaced in log rate, and their places in SDs from the centre of the rates."""

    means: Array
    shapes: Array
    places: Array

    @classmethod
    def spanning(cls, rows: Rows, mean: float, shape: float) -> "_Grid":
        width = min(shape**-0.5, _WIDEST)
        log_rates = np.log((rows.counts + 0.5) / (rows.exposure + 0.5 / mean))
        low = log_rates.min() - width
        reaches_zero = rows.counts.min() < _LOW_COUNT
        if reaches_zero:
            low = min(low, np.log(_UNSEEN_COUNT / rows.quantiles(rows.exposure, [0.9])[0]))
        logs, spacing = np.linspace(low, log_rates.max() + width, _GRID_SIZE, retstep=True)
        means = np.exp(logs)
        shapes = np.full(_GRID_SIZE, _OVERLAP / spacing**2)
        if reaches_zero:  # an exponential stands for all the rates below the grid
            means[0] /= 3
            shapes[0] = 1
        return cls(means, shapes, (logs - np.log(mean)) / width)

    def prior(self) -> tuple[Array, Array]:
        """Matrices R, one a roughness, and c, such that R · log weights − c is standard normal."""
        bell = np.exp(-(self.places**2) / 4)
        powers = np.vander(self.places, 3, increasing=True)
        # These take log weights to the coefficients of the parabola nearest them at the centre.
        parabola = np.linalg.pinv(powers * bell[:, None]) * bell
        spacing = self.places[1] - self.places[0]
        third = np.diff(np.eye(_GRID_SIZE), 3, axis=0) / spacing**2.5
        roots = [np.vstack([third / roughness, parabola]) for roughness in _ROUGHNESS]
        return np.array(roots), np.r_[np.zeros(_GRID_SIZE - 1), -0.5]


def smooth_density(rows: Rows, single: Gammas, truncated: bool) -> Candidate:
    """`single` is the best one gamma, which sets the centre and the scale of the grid."""
    _, (mean,), (shape,) = single
    grid = _Grid.spanning(rows, mean, shape)
    roots, centre = grid.prior()
    precisions = roots.mT @ roots
    table, peaks = scaled_likelihoods(rows, grid.means, grid.shapes)
    if truncated:
        seen = positive_table(rows.exposure, grid.means, grid.shapes), rows.weights
    else:
        seen = np.ones((_GRID_SIZE, 1)), rows.weights.sum(keepdims=True)

    def objective(log_weights: Array, which: Array) -> Derivatives:
        residuals = np.vecdot(roots[which], log_weights[:, None]) - centre
        slopes = -np.vecdot(roots[which].mT, residuals[:, None])
        prior = -np.vecdot(residuals, residuals) / 2, slopes, precisions[which]
        weights = softmax(log_weights, axis=1)
        terms = zip(
            prior, _mixed(weights, table, rows.weights), _mixed(weights, *seen), strict=True
        )
        value, gradient, curvature = (a + b - c for a, b, c in terms)
        return value, gradient, curvature

    starts = np.tile(-np.hypot(1, grid.places), (len(roots), 1))
    found = maximise_each(objective, starts, max_step=_LONGEST_STEP)
    evidence = found.value + np.linalg.slogdet(roots)[1] - np.linalg.slogdet(found.curvature)[1] / 2
    # A roughness whose climb failed has no evidence to offer; the mixtures of gammas remain.
    evidence = np.where(found.converged & np.isfinite(evidence), evidence, -np.inf)
    weights = softmax(evidence) @ softmax(found.point, axis=1)
    level_information = rows.weights @ (1 / (1 / (mean * rows.exposure) + 1 / shape))
    gammas = Gammas(weights, grid.means, grid.shapes).blurred(MEAN_DOUBT / level_information)
    log_evidence = np.logaddexp.reduce(evidence) + peaks @ rows.weights + _LOG_ODDS
    return Candidate(gammas, float(log_evidence), converged=bool(log_evidence > -np.inf))


def _mixed(weights: Array, table: Array, row_weights: Array) -> Derivatives:
    """Σ row_weights · log(weights · table), with its derivatives in the log weights."""
    density = weights @ table
    root = np.sqrt(row_weights)
    relative = table * (root / density)[:, None]
    gradient = weights * (relative @ root)
    curvature = weights[:, :, None] * (relative @ relative.mT) * weights[:, None]
    curvature -= gradient[:, :, None] * np.eye(len(table))
    return np.log(density) @ row_weights, gradient, curvature
