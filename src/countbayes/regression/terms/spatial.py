"""`spatial(area)`: the BYM2 model of Riebler, Sørbye, Simpson and Rue (2016).

An area's effect is an independent part plus one that is like its neighbours'. Each connected piece
of the map has its own sum of zero and its own scale, and an island's second part is independent too
(Freni-Sterrantino, Ventrucci and Rue 2018).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from countbayes.errors import check_limit
from countbayes.numerics import Array
from countbayes.numerics.cholesky import SparseCholesky
from countbayes.numerics.ordering import Ordering
from countbayes.regression.data.term_columns import Slopes
from countbayes.regression.priors.densities import Correlation, Density, LogOfPositive, StandardT
from countbayes.regression.terms.base import Layer, Term, TermInput

MAX_PIECES_TIMES_AREAS = 20_000_000

# Each area's own precision, which keeps a piece without data from being singular: the first over
# the piece's size squared, which no variance notices, but no less than rounding leaves.
_JITTER = 1e-4
_LEAST_JITTER = 1e-11
_START_SD = 0.5
_TOO_DENSE = "Give each area only the neighbours that it touches."


class _Scaled(NamedTuple):
    """The part that follows the neighbours, with a geometric mean variance of 1 in each piece."""

    weights: Array
    """Of each area's own square, and then of each pair's squared difference."""
    log_determinant: float
    scales: Array
    """The geometric mean variance of each area's piece before scaling."""


@dataclass(frozen=True, eq=False)
class Spatial(Term):
    """Its hyperparameters are the log SD, and half the logit of the neighbours' share of it."""

    kind = "spatial"

    label: str
    pairs: Array

    @classmethod
    def of(cls, source: TermInput) -> "Spatial":
        """The map's areas are the levels, whether they have data or not."""
        term = cls(*source.identity, label=source.label, pairs=source.slopes.pairs)
        asked = term.constraints.shape[0] * term.size
        way_out = "Link small pieces to their nearest neighbours."
        check_limit("separate pieces × areas", asked, MAX_PIECES_TIMES_AREAS, way_out)
        return term

    @property
    def width(self) -> int:
        return 2

    @property
    def has_share(self) -> bool:
        return True

    @property
    def effect_names(self) -> list[str]:
        return [self.prefix + self.label]

    @property
    def names(self) -> list[str]:
        return [f"{self.prefix}{name}({self.label})" for name in ("sd", "share")]

    def layers(self, slopes: Slopes, predictor: int) -> list[Layer]:
        return [Layer(predictor, slopes.codes, None, self.size)] * self.width

    @cached_property
    def _squares(self) -> Any:
        """The contrasts of the second layer: each area, and then each pair's difference."""
        areas = sparse.eye_array(self.size, format="csr")
        return sparse.vstack([areas, areas[self.pairs[:, 0]] - areas[self.pairs[:, 1]]], "csr")

    @cached_property
    def _pieces(self) -> Array:
        """The connected piece that each area lies in."""
        return np.asarray(sparse.csgraph.connected_components(self._squares.T @ self._squares)[1])

    @cached_property
    def _piece_sizes(self) -> Array:
        """For each area."""
        return np.bincount(self._pieces)[self._pieces]

    def _unscaled(self) -> tuple[Array, SparseCholesky]:
        """The second layer's weights before scaling, and the factor of their precision."""
        jitters = np.maximum(_JITTER / self._piece_sizes**2, _LEAST_JITTER)
        own = np.where(self._piece_sizes > 1, jitters, 1)
        weights = np.concatenate([own, np.ones(len(self.pairs))])
        precision = self._squares.T @ sparse.diags_array(weights) @ self._squares
        return weights, SparseCholesky.of(precision, Ordering.of(precision, _TOO_DENSE))

    @cached_property
    def _scaled(self) -> _Scaled:
        weights, factor = self._unscaled()
        sizes = self._piece_sizes
        is_linked = self._piece_sizes > 1
        # Condition on each piece's mean, from its covariance with each area and its variance.
        covariances = factor.colour(factor.whiten(1 / sizes[:, None, None]))[:, 0, 0]
        of_means = np.bincount(self._pieces, covariances / sizes)[self._pieces]
        variances = factor.selected_inverse()[factor.ordering.ranks]
        variances -= is_linked * covariances**2 / of_means
        scales = np.exp(np.bincount(self._pieces, np.log(variances) / sizes))[self._pieces]
        log_determinant = factor.log_determinant[0] + np.log(scales).sum()
        log_determinant += np.sum(is_linked * np.log(sizes * of_means / scales) / sizes)
        scaled = weights * np.concatenate([scales, scales[self.pairs[:, 0]]])
        return _Scaled(scaled, float(log_determinant), scales)

    @cached_property
    def contrasts(self) -> Any:
        return sparse.block_diag([sparse.eye_array(self.size), self._squares], "csr")

    @cached_property
    def constraints(self) -> Any:
        linked = np.flatnonzero(self._piece_sizes > 1)
        pieces = np.unique(self._pieces[linked], return_inverse=True)[1]
        entries = self._piece_sizes[linked] ** -0.5, (pieces, self.size + linked)
        return sparse.csr_array(entries, shape=(pieces.max() + 1, 2 * self.size))

    def _precisions(self, hyperparameters: Array) -> Array:
        """Of the two layers: 1 / (SD² (1 − share)) and 1 / (SD² share)."""
        odds = np.exp(hyperparameters[..., 1:] * np.array([2, -2]))
        return np.asarray(np.exp(-2 * hyperparameters[..., :1]) * (1 + odds))

    def weights(self, hyperparameters: Array) -> Array:
        precisions = self._precisions(hyperparameters)
        independent = np.repeat(precisions[..., :1], self.size, axis=-1)
        return np.concatenate([independent, precisions[..., 1:] * self._scaled.weights], axis=-1)

    def log_determinant(self, hyperparameters: Array) -> Array:
        ranks = np.array([self.size, self.size - self.constraints.shape[0]])
        logs = np.log(self._precisions(hyperparameters)) @ ranks
        return np.asarray(logs + self._scaled.log_determinant)

    def root(self, hyperparameters: Array) -> Array:
        return np.asarray(self._precisions(hyperparameters)[..., None] ** -0.5 * np.eye(2))

    def sample(self, hyperparameters: Array, rng: np.random.Generator) -> Array:
        effects = rng.standard_normal((len(hyperparameters), 2, self.size))
        field = self._unscaled()[1].colour(effects[:, 1].T[:, None])[:, 0]
        sums = self.constraints[:, self.size :]
        effects[:, 1] = (field - sums.T @ (sums @ field)).T / np.sqrt(self._scaled.scales)
        return np.asarray(self.root(hyperparameters) @ effects)

    def priors(self) -> list[tuple[Density, str]]:
        return [(LogOfPositive(StandardT(), 0, 1), "half-normal(1)"), (Correlation(1), "uniform")]

    def start(self) -> Array:
        return np.array([np.log(_START_SD), 0])

    def user_effects(self, effects: Array) -> Array:
        return np.asarray(effects.sum(-2, keepdims=True))

    def description(self, degrees_of_freedom: float) -> str:
        islands = np.sum(self._piece_sizes == 1)
        pieces = self.constraints.shape[0]
        apart = f" in {pieces:,} separate pieces" * (pieces > 1)
        return f"{self.size:,} areas{apart}" + f", {islands:,} without neighbours" * bool(islands)
