"""What a term provides. The engine knows no kind of term by name."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from countbayes.numerics import Array
from countbayes.regression.data.design import membership
from countbayes.regression.data.term_columns import Slopes
from countbayes.regression.priors.densities import Density
from countbayes.tables.dates import from_days
from countbayes.tables.formulas.formula import TRENDS, Formula, Varying

# A complex step gives a derivative without the cancellation of a difference.
_IMAGINARY_STEP = 1e-30


class Layer(NamedTuple):
    """A sparse design with one effect for each of `size` levels, and one entry in each row."""

    predictor: int
    codes: Array
    values: Array | None
    """None for entries of 1."""
    size: int

    def take(self, rows: Array | slice) -> "Layer":
        """For some of the rows."""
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


class TermInput(NamedTuple):
    """What a term is made from: its `part` of a `formula`, and its columns in the fitted rows."""

    formula: Formula
    part: Varying
    slopes: Slopes
    size: int
    """The number of levels of its grouping; 1 if it has none."""
    weights: Array
    stated: Collection[str]
    """The parameters that have a prior of the user's."""

    @property
    def identity(self) -> tuple[str, str, int]:
        """The fields that every term has."""
        return self.slopes.predictor, self.slopes.group, self.size

    @property
    def label(self) -> str:
        """Such as s(x)."""
        return self.formula.label(self.part)

    @property
    def column(self) -> str:
        """The name of its one column."""
        return self.slopes.names[0]

    @property
    def has_own_slope(self) -> bool:
        """Whether the formula has a coefficient for that column already, in each level."""
        return self.formula.has_term({self.column, *self.part.columns})


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """Jointly normal effects, in `width` layers of `size` levels. A row has one level in all.

    Their precision is C' diag(w) C, for constant `contrasts` C and `weights` w. Hyperparameters are
    unconstrained, and lie along the last axis of their arrays: first the logs of `sd_count` SDs,
    then the inverse hyperbolic tangents of any correlations. They may be complex.
    """

    kind: ClassVar[str]
    proposal_power: ClassVar[float] = 1.0
    """The power of its SD whose prior is flat near 0."""

    predictor: str
    group: str
    """The name under which the reader keeps the labels of its grouping; empty if it has none."""
    size: int

    @classmethod
    @abstractmethod
    def of(cls, source: TermInput) -> Self:
        """The term for some fitted rows."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of layers."""

    @property
    def sd_count(self) -> int:
        """How many of its hyperparameters are SDs."""
        return 1

    @property
    def is_trend(self) -> bool:
        """Whether it is a function of a covariate, which no prediction zeroes or averages over."""
        return self.kind in TRENDS

    @property
    def has_share(self) -> bool:
        """Whether users see (1 + r)/2 in place of a correlation r."""
        return False

    @property
    def prefix(self) -> str:
        """Of its names."""
        return "" if self.predictor == "mean" else f"{self.predictor}:"

    @property
    @abstractmethod
    def effect_names(self) -> list[str]:
        """Under which users ask for its effects."""

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """Of the hyperparameters."""

    @abstractmethod
    def layers(self, slopes: Slopes, predictor: int) -> list[Layer]:
        """Its design for some rows, in the predictor at that position."""

    @property
    @abstractmethod
    def contrasts(self) -> Any:
        """A CSR matrix with a column for each effect, layer by layer."""

    @abstractmethod
    def weights(self, hyperparameters: Array) -> Array:
        """One for each contrast."""

    @cached_property
    def constraints(self) -> Any:
        """Sparse, orthonormal rows whose product with the effects is 0."""
        return sparse.csr_array((0, self.width * self.size))

    @abstractmethod
    def log_determinant(self, hyperparameters: Array) -> Array:
        """Of the precision, among the effects that meet the constraints."""

    @abstractmethod
    def root(self, hyperparameters: Array) -> Array:
        """The lower Cholesky factor of the covariance of a new level that has no link to others."""

    def new_effects(
        self, slopes: Slopes, hyperparameters: Array, effects: Array, rng: np.random.Generator
    ) -> Array | None:
        """Draws at the new levels of some rows, if they depend on the fitted levels' `effects`.

        Both are shaped (draw, level).
        """
        return None

    def sample(self, hyperparameters: Array, rng: np.random.Generator) -> Array:
        """From the prior, for each row of `hyperparameters`: (draw, layer, level)."""
        noise = rng.standard_normal((len(hyperparameters), self.width, self.size))
        return np.asarray(self.root(hyperparameters) @ noise)

    @abstractmethod
    def priors(self) -> list[tuple[Density, str]]:
        """Each hyperparameter's default, and its description."""

    @abstractmethod
    def start(self) -> Array:
        """Hyperparameters of a moderate size."""

    def to_user(self, hyperparameters: Array) -> Array:
        """The log SDs and the correlations' inverse hyperbolic tangents that users see."""
        return hyperparameters

    def from_user(self, hyperparameters: Array) -> Array:
        """The inverse of `to_user`."""
        return hyperparameters

    def user_effects(self, effects: Array) -> Array:
        """From last axes (layer, level) to those that users see: (name, entry of `levels`)."""
        return effects

    def levels(self, groups: pd.Index | None) -> pd.Index:
        """The index of its table of effects, given the labels of its grouping."""
        return groups

    def description(self, degrees_of_freedom: float) -> str:
        """For the heading, given the effective number of its effects."""
        return f"{self.size:,} level{'s' * (self.size != 1)}"


def derivatives(function: Any, hyperparameters: Array) -> Array:
    """Of one of a term's functions, in each hyperparameter along a new first axis."""
    moved = hyperparameters + 1j * _IMAGINARY_STEP * np.eye(len(hyperparameters))
    return np.asarray(function(moved).imag / _IMAGINARY_STEP)


def shown_values(values: Array, name: str, *, is_date: bool) -> pd.Index:
    """A column's numbers as users wrote them: days as dates, and whole numbers as such."""
    if is_date:
        return from_days(values).rename(name)
    return pd.Index(values if (values % 1).any() else values.astype(np.int64), name=name)
