"""Random intercepts and slopes: `(1 | g)`, `(x | g)`, `(0 + x | g)` and `(x || g)`."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from countbayes.numerics import Array
from countbayes.regression.data.rows import Slopes
from countbayes.regression.priors.densities import Correlation, Density, LogOfPositive, StandardT
from countbayes.regression.terms.base import Layer, Term

_LKJ = 2.0
_START_SD = 0.5


@dataclass(frozen=True, eq=False)
class Grouped(Term):
    """Correlations are held as the partial ones of a C-vine (Lewandowski, Kurowicka and Joe 2009),
    so that every value of the hyperparameters gives a valid covariance."""

    predictor: str
    group: str
    columns: list[str]
    is_correlated: bool
    size: int
    centres: Array
    """Taken from each column, so that nothing depends on where its zero lies."""
    units: Array
    """A large change in each column."""

    @classmethod
    def of(cls, slopes: Slopes, size: int, weights: Array, stated: Collection[str]) -> "Grouped":
        """`stated` names the parameters that have a prior of the user's."""
        centres, units = np.zeros(len(slopes.names)), np.ones(len(slopes.names))
        has_intercept = slopes.values[0] is None
        for j, values in enumerate(slopes.values):
            if values is not None:
                centres[j] = np.average(values, weights=weights) * has_intercept
                units[j] = _large_change(values, centres[j], weights)
        names, is_correlated = slopes.names, slopes.is_correlated
        term = cls(slopes.predictor, slopes.group, names, is_correlated, size, centres, units)
        # Independent effects are independent at 0, and a stated prior concerns what users see.
        can_centre = is_correlated and not set(term.names) & set(stated)
        return term if can_centre else replace(term, centres=0 * centres)

    @property
    def layer_names(self) -> list[str]:
        return [self._prefix + label for label in self._labels]

    @property
    def names(self) -> list[str]:
        pairs = [f"{self.columns[i]},{self.columns[j]}|{self.group}" for i, j in self._pairs]
        names = [f"sd({label})" for label in self._labels] + [f"cor({pair})" for pair in pairs]
        return [self._prefix + name for name in names]

    @property
    def _prefix(self) -> str:
        return "" if self.predictor == "mean" else f"{self.predictor}:"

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
