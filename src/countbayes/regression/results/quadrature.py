"""A few Gauss–Hermite nodes in place of thousands of Gaussian draws, for one row at a time.

A large fit knows each row's predictors closely. The row's probabilities are then all but
polynomial across that uncertainty, so the rule is more accurate than the draws as well as faster.
"""

from functools import cache

import numpy as np

from countbayes.numerics import Array

LARGE_FIT = 10_000
"""Rows. Below this most rows are too uncertain for the rule, and drawing is quick enough."""
_NODES = (7, 4, 4)
_LARGEST_VARIANCES = np.array([0.05, 0.01, 0.01])


@cache
def _rule(dimensions: int) -> tuple[Array, Array]:
    """Nodes (dimension, node) and their weights, for a standard normal."""
    rules = [np.polynomial.hermite_e.hermegauss(count) for count in _NODES[:dimensions]]
    nodes, weights = (
        np.reshape(np.meshgrid(*part), (dimensions, -1)) for part in zip(*rules, strict=True)
    )
    return nodes, weights.prod(0) / weights.prod(0).sum()


def size(dimensions: int) -> int:
    return int(np.prod(_NODES[:dimensions]))


def predictor_nodes(
    centres: list[Array], spreads: list[Array], sharpness: Array
) -> tuple[Array, list[Array], Array]:
    """The rows that the rule suits, each predictor at their nodes, and the nodes' weights.

    A row's predictor i is `centres[i]` + `spreads[i]` · z. `sharpness` is the most that the
    row's log probabilities curve in its log mean.
    """
    variances = np.array([np.vecdot(spread, spread) for spread in spreads])
    variances[0] *= np.maximum(sharpness, 1)
    suited = (_LARGEST_VARIANCES[: len(spreads)] >= variances.T).all(1)
    suited &= np.isfinite(np.hstack(centres)).all(1)
    nodes, weights = _rule(len(spreads))
    axes: list[Array] = []
    values = []
    for centre, spread in zip(centres, spreads, strict=True):  # Gram–Schmidt, row by row
        rest = spread[suited]
        loadings = [np.vecdot(rest, axis) for axis in axes]
        for loading, axis in zip(loadings, axes, strict=True):
            rest -= loading[:, None] * axis
        loadings.append(np.sqrt(np.vecdot(rest, rest)))
        if len(loadings) < len(spreads):
            axes.append(rest / np.maximum(loadings[-1], 1e-300)[:, None])
        values.append(centre[suited] + np.column_stack(loadings) @ nodes[: len(loadings)])
    return suited, values, weights
