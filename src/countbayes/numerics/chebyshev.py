"""Chebyshev interpolation: a smooth function at many points for the price of a few."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from countbayes.numerics import Array

_PANEL_NODES = 28
_WORTHWHILE = 2 * _PANEL_NODES


def interpolation_rule(size: int) -> tuple[Array, Array]:
    """Nodes in [-1, 1], and the matrix that takes values there to Chebyshev coefficients."""
    nodes = chebyshev.chebpts1(size)
    transform = chebyshev.chebvander(nodes, size - 1).T * 2 / size
    transform[0] /= 2
    return nodes, transform


def lagrange_basis(points: Array, size: int) -> tuple[Array, Array]:
    """Nodes that span the points, and B such that f(points) ≈ B f(nodes)."""
    nodes, transform = interpolation_rule(size)
    centre = (points.max() + points.min()) / 2
    radius = np.ptp(points) / 2
    basis = chebyshev.chebvander((points - centre) / radius, size - 1) @ transform
    return centre + radius * nodes, basis


def interpolate_groups(
    function: Callable[[Array, Array], Array], groups: Array, points: Array, tolerance: float
) -> Array:
    """`function(groups, points)`, of shape (rows, outputs), which is smooth within each group.

    Rows come sorted by group, then point. A panel whose last coefficients exceed `tolerance` is
    split; one with few rows is evaluated directly.
    """
    nodes, transform = interpolation_rule(_PANEL_NODES)
    starts = np.flatnonzero(np.r_[True, groups[1:] != groups[:-1]])
    stops = np.r_[starts[1:], len(groups)]
    pieces: list[tuple[slice | Array, Array]] = []
    direct = np.ones(len(groups), dtype=bool)
    while True:
        large = (stops - starts > _WORTHWHILE) & np.isfinite(points[starts])
        large &= points[stops - 1] > points[starts]
        starts = starts[large]
        stops = stops[large]
        if not len(starts):
            break
        radii = (points[stops - 1] - points[starts]) / 2
        centres = points[starts] + radii
        at = centres[:, None] + radii[:, None] * nodes
        values = function(np.repeat(groups[starts], len(nodes)), at.ravel())
        coefficients = transform @ values.reshape(*at.shape, -1)
        errors = np.abs(coefficients[:, -3:]).max((1, 2))
        smooth = errors < tolerance
        for panel in np.flatnonzero(smooth):
            part = slice(starts[panel], stops[panel])
            scaled = (points[part] - centres[panel]) / radii[panel]
            pieces.append((part, chebyshev.chebval(scaled, coefficients[panel]).T))
            direct[part] = False
        rough = zip(starts[~smooth], stops[~smooth], errors[~smooth], strict=True)
        cuts = [a + _cuts(points[a:b], error, tolerance) for a, b, error in rough]
        starts = np.array([cut for edges in cuts for cut in edges[:-1]], dtype=int)
        stops = np.array([cut for edges in cuts for cut in edges[1:]], dtype=int)
    if direct.any():
        pieces.append((direct, function(groups[direct], points[direct])))
    result = np.empty((len(groups), pieces[0][1].shape[1]))
    for rows, values in pieces:
        result[rows] = values
    return result


def _cuts(points: Array, error: float, tolerance: float) -> Array:
    """Edges of equal sub-panels. The log of the error falls about in proportion to their number."""
    parts = int(np.ceil(2.0 * np.log(tolerance) / np.log(np.fmin(error, 1e-2))))
    inner = np.searchsorted(points, np.linspace(points[0], points[-1], parts + 1)[1:-1])
    return np.unique([0, *np.maximum(inner, 1), len(points)])
