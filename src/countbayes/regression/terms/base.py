"""What a term provides. The engine knows no kind of term by name."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from countbayes.numerics import Array
from countbayes.regression.data.design import membership
from countbayes.regression.data.rows import Slopes
from countbayes.regression.priors.densities import Density

# A complex step gives a derivative without the cancellation of a difference.
_IMAGINARY_STEP = 1e-30
# This share is added to each variance, so that a correlation of 1 still leaves a precision.
_NUGGET = 1e-6


class Layer(NamedTuple):
    """A sparse design with one effect for each of `size` levels, and one entry in each row."""

    predictor: int
    codes: Array
    values: Array | None
    """None for entries of 1."""
    size: int

    def take(self, rows: Array | slice) -> "Layer":
        values = None if self.values is None else self.values[rows]
        return self._replace(codes=self.codes[rows], values=values)

    def scaled(self, rows: Array) -> Array:
        """One number for each row, times the row's entry."""
        return rows if self.values is None else rows * self.values

    def matrix(self) -> Any:
        """Z itself, as a sparse (row, level) matrix."""
        return membership(self.codes, self.scaled(np.ones(len(self.codes))), self.size).T

    def totals(self, rows: Array) -> Array:
        """Z' times one number for each row."""
        return np.bincount(self.codes, self.scaled(rows), self.size)


class Term(ABC):
    """Effects in `width` layers of `size` levels. Each level's effects are jointly normal.

    Hyperparameters are unconstrained, and lie along the last axis of their arrays: first the logs
    of `width` SDs, then any correlations' inverse hyperbolic tangents.
    """

    predictor: str
    group: str
    """The name under which the reader keeps its levels."""
    size: int

    @property
    @abstractmethod
    def layer_names(self) -> list[str]:
        """Under which users ask for each layer's effects."""

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """Of the hyperparameters."""

    @property
    def width(self) -> int:
        return len(self.layer_names)

    @abstractmethod
    def layers(self, slopes: Slopes, predictor: int) -> list[Layer]:
        """Its design for some rows, in the predictor at that position."""

    @abstractmethod
    def root(self, hyperparameters: Array) -> Array:
        """The lower Cholesky factor of a level's covariance, from which a new level is drawn."""

    @abstractmethod
    def priors(self) -> list[tuple[Density, str]]:
        """Each hyperparameter's default, and its description."""

    @abstractmethod
    def start(self) -> Array:
        """Hyperparameters of a moderate size."""

    @abstractmethod
    def to_user(self, hyperparameters: Array) -> Array:
        """The log SDs and the correlations' inverse hyperbolic tangents that users see."""

    @abstractmethod
    def from_user(self, hyperparameters: Array) -> Array:
        """The inverse of `to_user`."""

    @abstractmethod
    def user_effects(self, effects: Array) -> Array:
        """The effects that users see, from an array whose last axes are (layer, level)."""

    def precision(self, hyperparameters: Array) -> Array:
        """Of one level's effects."""
        if self.width == 1:
            return np.asarray(np.exp(-2 * hyperparameters[..., None]))
        return np.linalg.inv(self._covariance(hyperparameters))

    def log_determinant(self, hyperparameters: Array) -> Array:
        """Of `precision`."""
        if self.width == 1:
            return np.asarray(-2 * hyperparameters[..., 0])
        return np.asarray(-np.log(np.linalg.det(self._covariance(hyperparameters))))

    def _covariance(self, hyperparameters: Array) -> Array:
        root = self.root(hyperparameters)
        return np.asarray(root @ root.swapaxes(-1, -2) * (1 + _NUGGET * np.eye(self.width)))

    def slopes_of_prior(self, hyperparameters: Array) -> tuple[Array, Array]:
        """The derivatives of `precision` and of `log_determinant` in each hyperparameter."""
        moved = hyperparameters + 1j * _IMAGINARY_STEP * np.eye(len(hyperparameters))
        precisions, logs = self.precision(moved), self.log_determinant(moved)
        return precisions.imag / _IMAGINARY_STEP, logs.imag / _IMAGINARY_STEP
