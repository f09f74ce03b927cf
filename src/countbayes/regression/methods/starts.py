"""Further starts for the MLE of a zero-inflated family, whose likelihood has several maxima.

The highest often lies on the boundary: a plane in the zeros' covariates has only zeros beyond it,
all of them inflated, and no zero before it is. The best plane cuts off the zeros that the plain
family finds most surprising. Finding it is a hard problem, so this is a search and not a proof.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from countbayes.numerics import Array
from countbayes.regression.model.problem import Problem

# The cross-entropy method: rounds of directions, each drawn round the best of the last.
_ROUNDS = 12
_DIRECTIONS = 192
_ELITE = 12
# Each attempt is one search for a plane and the random starts. Chance maxima matter in few rows.
_MOST_ATTEMPTS = 8
_ROW_BUDGET = 20_000
# The logit's SD over the rows at a soft start on a plane, and its size at the plane's nearest rows.
_SOFT = 10.0
_SHARP = 5.0
# The SD and the mean of the logit at random starts inside the boundary.
_RANDOM_STARTS = ((2.0, -2.0), (4.0, -7.0), (10.0, -20.0))
# The search's spread narrows from 1 to this.
_LAST_SPREAD = 0.1
# Smaller variances of standardised columns, and distances from a plane, are rounding.
_LEAST_VARIANCE = 1e-10
_LEAST_DISTANCE = 1e-8


def inflation_starts(problem: Problem, plain: Array) -> Iterator[Array]:
    """`plain` has the coefficients of the fit without inflation."""
    zeros = problem.predictors["zeros"]
    rng = np.random.default_rng(0)
    gram = problem.gram("zeros") / problem.totals.weight
    sizes, axes = np.linalg.eigh(gram - np.outer(zeros.centres, zeros.centres))
    # Its columns give uncorrelated logits with an SD of 1.
    varies = sizes > _LEAST_VARIANCE
    white = axes[:, varies] / np.sqrt(sizes[varies])
    if not white.size:
        return
    for _ in range(np.clip(_ROW_BUDGET // problem.totals.rows, 1, _MOST_ATTEMPTS)):
        for sd, mean in _RANDOM_STARTS:
            slopes = sd * white @ _unit(rng.standard_normal(white.shape[1]))
            yield np.r_[plain, slopes + (mean - slopes @ zeros.centres) * zeros.constant]
        slopes, edge, margin = _best_plane(problem, plain, white, rng)
        if np.isfinite(margin):
            plane = slopes - (edge + margin / 2) * zeros.constant
            yield np.r_[plain, _SOFT * plane]
            yield np.r_[plain, 2 * _SHARP / margin * plane]


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=0))


def _best_plane(
    problem: Problem, plain: Array, white: Array, rng: np.random.Generator
) -> tuple[Array, float, float]:
    """Its slopes, its last positive count's place, and the gap to the first zero beyond that."""
    rows = problem.parts.derive(_surprises, plain)
    elite = np.zeros((white.shape[1], 1))
    for spread in np.geomspace(1, _LAST_SPREAD, _ROUNDS) / np.sqrt(white.shape[1]):
        parents = elite[:, rng.integers(elite.shape[1], size=_DIRECTIONS)]
        directions = _unit(parents + spread * rng.standard_normal(parents.shape))
        directions[:, : elite.shape[1]] = elite if elite.any() else directions[:, :1]
        edges = rows.reduce(_edges, partial(np.max, axis=0), white @ directions)
        gains, margins = rows.reduce(_beyond, _merge_beyond, white @ directions, edges)
        order = np.argsort(-gains, kind="stable")
        elite = directions[:, order[:_ELITE]]
    return white @ elite[:, 0], edges[order[0]], margins[order[0]]


def _surprises(part: Problem, plain: Array) -> tuple[Any, Any, Array]:
    """The zeros' design at the positive counts and at the zeros; and what each zero costs."""
    likelihood = part.likelihood
    is_zero = likelihood.counts == 0
    zeros = likelihood.take(is_zero)
    predictors = zeros.predictors(np.pad(plain, (0, zeros.designs[-1].width)))
    predictors[-1] = np.full(len(zeros.counts), -np.inf)
    cost = -zeros.row_weights * zeros.family.components(predictors).log_pmf(0.0)
    return likelihood.designs[-1].take(~is_zero), zeros.designs[-1], cost


def _edges(rows: tuple[Any, Any, Array], slopes: Array) -> Array:
    blocks = map(rows[0].block, rows[0].blocks)
    return np.asarray(np.max([b.times(slopes).max(0, initial=-np.inf) for b in blocks], axis=0))


def _beyond(rows: tuple[Any, Any, Array], slopes: Array, edges: Array) -> tuple[Array, Array]:
    """For each plane, the cost of the zeros beyond it and the distance to the nearest of them."""
    _, design, cost = rows

    def of_block(block: slice) -> tuple[Array, Array]:
        distances = design.block(block).times(slopes) - edges
        is_beyond = distances > _LEAST_DISTANCE
        return cost[block] @ is_beyond, distances.min(0, initial=np.inf, where=is_beyond)

    return _merge_beyond([of_block(block) for block in design.blocks])


def _merge_beyond(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    gains, margins = zip(*parts, strict=True)
    return np.sum(gains, axis=0), np.min(margins, axis=0)
