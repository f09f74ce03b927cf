"""Separation: rows whose fitted mean can be sent to 0 without moving the others."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from countbayes.numerics import Array
from countbayes.regression.data.collinearity import NEGLIGIBLE
from countbayes.regression.model.problem import Problem


class Separation(NamedTuple):
    """A direction, `free` · `mix`, that sends some of the smallest counts' means to 0."""

    free: Array
    mix: Array

    @property
    def direction(self) -> Array:
        return np.asarray(self.free @ self.mix)

    def rows(self, part: Problem) -> Array:
        rows, moves = _moves(part, self.free)
        rows[rows] = moves @ self.mix < -0.5
        return rows


def separate(problem: Problem, free: Array) -> Separation | None:
    """The direction that sends the most rows to −∞, if one sends any.

    It must lie in the span of `free`, which leaves the other rows still, and raise no row. One
    linear programme finds it (Konis 2007; Correia, Guimarães and Zylkin 2021).
    """
    if not free.shape[1]:
        return None
    moves = problem.parts.reduce(lambda part: _distinct([_moves(part, free)[1]]), _distinct)
    if not moves.shape[0]:
        return None
    mix, falls = _programme(moves)
    return Separation(free, mix) if falls.any() else None


def _moves(part: Problem, free: Array) -> tuple[Array, Any]:
    """The smallest counts whose means `free` can move, and how, with each row's largest move 1."""
    falling = part.observed.counts == part.family.floor
    rows = part.likelihood.designs[0].take(falling).to_sparse()
    basis = sparse.csr_array(free)
    moves = rows @ basis
    moves = moves.multiply(abs(moves) > NEGLIGIBLE * (abs(rows) @ abs(basis))).tocsr()
    moves.eliminate_zeros()
    moving = np.diff(moves.indptr) > 0
    falling[falling] = moving
    moves = moves[moving]
    if moving.any():
        moves = moves.multiply(1 / abs(moves).max(axis=1).toarray().reshape(-1, 1)).tocsr()
    return falling, moves


def _distinct(parts: list[Any]) -> Any:
    """Equal rows, as of one factor level, need only one constraint."""
    moves = sparse.vstack(parts, format="csr")
    fingerprint = moves @ np.random.default_rng(0).random(moves.shape[1])
    return moves[np.unique(fingerprint, return_index=True)[1]]


def _programme(moves: Any) -> tuple[Array, Array]:
    """Maximise Σ t subject to moves · d + t ≤ 0 and 0 ≤ t ≤ 1."""
    from scipy.optimize import linprog

    rows, width = moves.shape
    solution = linprog(
        np.concatenate([np.zeros(width), -np.ones(rows)]),
        A_ub=sparse.hstack([moves, sparse.eye_array(rows)]),
        b_ub=np.zeros(rows),
        bounds=[(None, None)] * width + [(0, 1)] * rows,
    ).x
    return solution[:width], solution[width:] > 0.5
