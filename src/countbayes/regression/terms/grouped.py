"""Random intercepts and slopes: `(1 | g)`, `(x | g)`, `(0 + x | g)` and `(x || g)`."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from countbayes.numerics import Array
from countbayes.regression.data.term_columns import Slopes
from countbayes.regression.priors.densities import Correlation, Density, LogOfPositive, StandardT
from countbayes.regression.terms.base import Layer, Term, TermInput

# This shape takes the prior's density to 0 at correlations of ±1.
_LKJ = 2.0
_START_SD = 0.5
# This fraction is added to each variance, so that a correlation of 1 still leaves a precision.
_NUGGET = 1e-6


@dataclass(frozen=True, eq=False)
class Grouped(Term):
    """Effects that are independent between the levels of a grouping.

    Correlations are held as the partial ones of a C-vine (Lewandowski, Kurowicka and Joe 2009), so
    that every value of the hyperparameters gives a valid covariance.
    """

    kind = "group"

    columns: list[str]
    is_correlated: bool
    centres: Array
    """Taken from each column, so that nothing depends on where its zero lies."""
    units: Array
    """A large change in each column."""

    @classmethod
    def of(cls, source: TermInput) -> "Grouped":
        slopes = source.slopes
        weights = source.weights
        centres = np.zeros(len(slopes.names))
        units = np.ones(len(slopes.names))
        has_intercept = slopes.values[0] is None
        for j, values in enumerate(slopes.values):
            if values is not None:
                centres[j] = np.average(values, weights=weights) * has_intercept
                units[j] = _large_change(values, centres[j], weights)
        term = cls(*source.identity, slopes.names, slopes.is_correlated, centres, units)
        # Independent effects are independent at 0, and a stated prior concerns what users see.
        can_centre = term.is_correlated and not set(term.names) & set(source.stated)
        return term if can_centre else replace(term, centres=0 * centres)

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def sd_count(self) -> int:
        return self.width

    @property
    def effect_names(self) -> list[str]:
        return [self.prefix + label for label in self._labels]

    @property
    def names(self) -> list[str]:
        pairs = [f"{self.columns[i]},{self.columns[j]}|{self.group}" for i, j in self._pairs]
        names = [f"sd({label})" for label in self._labels] + [f"cor({pair})" for pair in pairs]
        return [self.prefix + name for name in names]

    @property
    def _labels(self) -> list[str]:
        return [self.group if c == "Intercept" else f"{c}|{self.group}" for c in self.columns]

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.columns)), 2)) if self.is_correlated else []

    def layers(self, slopes: Slopes, predictor: int) -> list[Layer]:
        return [
            Layer(predictor, slopes.codes, None if values is None else values - centre, self.size)
            for values, centre in zip(slopes.values, self.centres, strict=True)
        ]

    def root(self, hyperparameters: Array) -> Array:
        width = len(self.columns)
        root = np.zeros((*hyperparameters.shape[:-1], width, width), hyperparameters.dtype)
        left = np.exp(hyperparameters[..., :width])  # the SD that earlier columns leave over
        for place, (i, j) in enumerate(self._pairs, width):
            root[..., j, i] = left[..., j] * np.tanh(hyperparameters[..., place])
            left[..., j] /= np.cosh(hyperparameters[..., place])
        root[..., range(width), range(width)] = left
        return root

    def precision(self, hyperparameters: Array) -> Array:
        """Of one level's effects. Levels are independent of each other."""
        if self.width == 1:
            return np.asarray(np.exp(-2 * hyperparameters[..., None]))
        return np.linalg.inv(self._covariance(hyperparameters))

    def _covariance(self, hyperparameters: Array) -> Array:
        root = self.root(hyperparameters)
        return np.asarray(root @ root.swapaxes(-1, -2) * (1 + _NUGGET * np.eye(self.width)))

    def log_determinant(self, hyperparameters: Array) -> Array:
        if self.width == 1:
            return np.asarray(-2 * self.size * hyperparameters[..., 0])
        return np.asarray(-self.size * np.log(np.linalg.det(self._covariance(hyperparameters))))

    @cached_property
    def contrasts(self) -> Any:
        """A level's effects, and the sum of every two, each in the size of a large change."""
        alone = np.diag(self.units)
        sums = [alone[i] + alone[j] for i, j in self._pairs]
        levels = sparse.eye_array(self.size)
        return sparse.kron(sparse.csr_array(np.vstack([alone, *sums])), levels, "csr")

    def weights(self, hyperparameters: Array) -> Array:
        precision = self.precision(hyperparameters) / np.outer(self.units, self.units)
        alone = 2 * np.diagonal(precision, 0, -2, -1) - precision.sum(-1)
        sums = [precision[..., i, j, None] for i, j in self._pairs]
        return np.repeat(np.concatenate([alone, *sums], axis=-1), self.size, axis=-1)

    def priors(self) -> list[tuple[Density, str]]:
        priors: list[tuple[Density, str]] = [
            (LogOfPositive(StandardT(), 0, 1 / unit), f"half-normal({1 / unit:.3g})")
            for unit in self.units
        ]
        shapes = (_LKJ + (len(self.columns) - 2 - i) / 2 for i, _ in self._pairs)
        priors += [(Correlation(shape), f"LKJ({_LKJ:g})") for shape in shapes]
        where = " at the columns' means" if self.centres.any() else ""
        is_slope = [0 < j < len(self.columns) for j in range(len(priors))]
        return [(d, text + where * (not s)) for (d, text), s in zip(priors, is_slope, strict=True)]

    def start(self) -> Array:
        return np.concatenate([np.log(_START_SD / self.units), np.zeros(len(self._pairs))])

    def to_user(self, hyperparameters: Array) -> Array:
        if not self._pairs:
            return hyperparameters
        root = self._uncentring @ self.root(hyperparameters)
        sds = np.linalg.norm(root, axis=-1)
        directions = root / sds[..., None]
        first, second = np.transpose(self._pairs)
        correlations = np.vecdot(directions[..., first, :], directions[..., second, :])
        return np.concatenate([np.log(sds), np.arctanh(correlations.clip(-1, 1))], axis=-1)

    def from_user(self, hyperparameters: Array) -> Array:
        if not self._pairs:
            return hyperparameters
        width = len(self.columns)
        first, second = np.transpose(self._pairs)
        correlations = np.eye(width)
        correlations[second, first] = np.tanh(hyperparameters[width:])
        root = np.exp(hyperparameters[:width, None]) * np.linalg.cholesky(correlations)
        root = np.linalg.solve(self._uncentring, root)
        root = np.linalg.cholesky(root @ root.T)
        left = np.sqrt(np.cumsum(root[:, ::-1] ** 2, axis=1)[:, ::-1])
        return np.concatenate([np.log(left[:, 0]), np.arctanh((root / left)[second, first])])

    def user_effects(self, effects: Array) -> Array:
        return np.asarray(self._uncentring @ effects) if self.centres.any() else effects

    @property
    def _uncentring(self) -> Array:
        """The intercept at 0 is that at the centres, less what the slopes add on the way."""
        matrix = np.eye(len(self.columns))
        matrix[0] -= self.centres
        return matrix


def _large_change(values: Array, centre: float, weights: Array) -> float:
    """The gap of a two-valued column, or else twice its root mean square about the centre."""
    low, high = values.min(), values.max()
    if low < high and np.all((values == low) | (values == high)):
        return float(high - low)
    return float(2 * np.sqrt(np.average((values - centre) ** 2, weights=weights))) or 1.0
