"""A normal or log-normal distribution of rates, bent as far as the rows ask.

The log weights of a grid of gammas are a parabola plus a penalised spline, as in Efron's (2016)
g-modelling. This follows skew and long or short tails, which would take many free gammas.
"""

import numpy as np
from scipy.special import softmax

from countbayes.inference.newton import Derivatives, Maximum, maximise_each
from countbayes.numerics import Array
from countbayes.shrinkage.averaging.candidate import (
    EVIDENCE_TOLERANCE,
    MEAN_VARIANCE_FACTOR,
    Candidate,
)
from countbayes.shrinkage.averaging.rate_grid import GRID_SIZE, RateGrid
from countbayes.shrinkage.data.rows import RateRows
from countbayes.shrinkage.model.gammas import Gammas
from countbayes.shrinkage.model.likelihood import positive_table, scaled_likelihoods

_ROUGHNESS = (0.5, 2.5)
"""Prior SDs of the log density's third derivative: for one skewed peak, and for two peaks."""
_LOG_ODDS = -float(np.log(2 * len(_ROUGHNESS)))
"""The smooth densities, on both grids, are together as likely beforehand as one gamma."""
_STANDARD_NORMAL = np.r_[np.zeros(GRID_SIZE - 1), -0.5]
"""The third differences of its log density, then its coefficients of 1, x and x²."""
_LONGEST_STEP = 10.0
"""Log weights far in the tails have far to go, and the penalty keeps them well behaved."""
_MOST_STEPS = 60
"""A grid that suits the rates needs under half as many. One that does not has no evidence."""


def smooth_densities(rows: RateRows, single: Gammas, truncated: bool) -> list[Candidate]:
    """One for each grid. `single` is the best one gamma, which sets their centre and scale."""
    _, (mean,), (shape,) = single
    mean_information = rows.weights @ (1 / (1 / (mean * rows.exposure) + 1 / shape))
    grids = RateGrid.logarithmic(rows, single), RateGrid.linear(rows, single)
    found = (_fitted(grid, rows, truncated) for grid in grids)
    return [
        candidate._replace(gammas=candidate.gammas.blurred(MEAN_VARIANCE_FACTOR / mean_information))
        for candidate in found
        if candidate.converged
    ]


def _fitted(grid: RateGrid, rows: RateRows, truncated: bool) -> Candidate:
    """The grid's weights, averaged over the roughnesses by Laplace's formula."""
    roots = _precision_roots(grid.places)
    table, peaks = scaled_likelihoods(rows, grid.means, grid.shapes)
    if truncated:
        seen = positive_table(rows.exposure, grid.means, grid.shapes), rows.weights
    else:
        seen = np.ones((GRID_SIZE, 1)), rows.weights.sum(keepdims=True)
    found = _climb(roots, (table, rows.weights), seen, grid.places)
    evidence = found.value + np.linalg.slogdet(roots)[1] - np.linalg.slogdet(found.curvature)[1] / 2
    evidence = np.where(found.converged & np.isfinite(evidence), evidence, -np.inf)
    weights = softmax(evidence) @ softmax(found.point, axis=1)
    log_evidence = float(np.logaddexp.reduce(evidence) + peaks @ rows.weights + _LOG_ODDS)
    return Candidate(Gammas(weights, grid.means, grid.shapes), log_evidence, log_evidence > -np.inf)


def _precision_roots(places: Array) -> Array:
    """A matrix R for each roughness: R · log weights has unit variance about `_STANDARD_NORMAL`."""
    near_centre = np.exp(-(places**2) / 4)
    powers = np.vander(places, 3, increasing=True)
    # These take log weights to the coefficients of the parabola nearest them at the centre.
    parabola = np.linalg.pinv(powers * near_centre[:, None]) * near_centre
    spacing = places[1] - places[0]
    third = np.diff(np.eye(GRID_SIZE), 3, axis=0) / spacing**2.5
    return np.array([np.vstack([third / roughness, parabola]) for roughness in _ROUGHNESS])


def _climb(
    roots: Array, observed: tuple[Array, Array], seen: tuple[Array, Array], places: Array
) -> Maximum:
    """`observed` and `seen` each pair a table of probabilities with the weights of its rows."""
    precisions = roots.mT @ roots

    def objective(log_weights: Array, which: Array) -> Derivatives:
        residuals = np.vecdot(roots[which], log_weights[:, None]) - _STANDARD_NORMAL
        slopes = -np.vecdot(roots[which].mT, residuals[:, None])
        prior = -np.vecdot(residuals, residuals) / 2, slopes, precisions[which]
        weights = softmax(log_weights, axis=1)
        terms = zip(prior, _mixed(weights, *observed), _mixed(weights, *seen), strict=True)
        value, gradient, curvature = (a + b - c for a, b, c in terms)
        return value, gradient, curvature

    starts = np.tile(-np.hypot(1, places), (len(roots), 1))
    return maximise_each(
        objective,
        starts,
        max_step=_LONGEST_STEP,
        tolerance=EVIDENCE_TOLERANCE,
        max_evaluations=_MOST_STEPS,
    )


def _mixed(weights: Array, table: Array, row_weights: Array) -> Derivatives:
    """Σ row_weights · log(weights · table), with its derivatives in the log weights."""
    density = weights @ table
    root = np.sqrt(row_weights)
    relative = table * (root / density)[:, None]
    gradient = weights * (relative @ root)
    curvature = weights[:, :, None] * (relative @ relative.mT) * weights[:, None]
    curvature -= gradient[:, :, None] * np.eye(len(table))
    return np.log(density) @ row_weights, gradient, curvature
