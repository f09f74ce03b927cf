"""What a method has learned about the parameters, and the table that shows it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from countbayes.errors import tail_probabilities
from countbayes.inference.gaussian import Gaussian
from countbayes.numerics import Array
from countbayes.regression.methods.stretch import DRAWS_LEVEL, Stretch
from countbayes.regression.model.layout import Layout
from countbayes.regression.model.problem import Problem
from countbayes.results import Immutable


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate(Immutable, ABC):
    """Of the coefficients of the user's columns, and the rest as the layout holds them."""

    method: ClassVar[str]
    title: ClassVar[str]

    layout: Layout
    gaussian: Gaussian
    """At the mode, and from before any `stretch`."""
    stretch: Stretch | None = None
    """For errors other than the model's own."""
    directions: list[Array] = field(default_factory=list)
    """The estimate runs to infinity along each of these; earlier ones dominate."""
    undetermined: Array | None = None
    """Columns that span the directions along which it could be anywhere."""

    @property
    @abstractmethod
    def converged(self) -> bool: ...

    @property
    @abstractmethod
    def point(self) -> Array:
        """The finite part of the estimate."""

    @property
    @abstractmethod
    def own_draws(self) -> Array:
        """The model's own, shaped (chain, draw, parameter)."""

    @abstractmethod
    def table(self, level: float) -> pd.DataFrame:
        """The summary: a row for each parameter."""

    @abstractmethod
    def rate_ratios(self, level: float) -> pd.DataFrame:
        """The summary of the exponentials of the mean's coefficients."""

    @abstractmethod
    def covariance(self) -> Array:
        """Of the parameters as they are shown."""

    @abstractmethod
    def complaint(self) -> str:
        """Why it has not converged, and what to change."""

    def description(self) -> str:
        """Of what ran, for the heading."""
        return self.title

    def remarks(self) -> list[str]:
        """Further lines for the heading."""
        return []

    @property
    def rank(self) -> int:
        """The number of parameters that were fitted."""
        return self.layout.size

    @cached_property
    def draws(self) -> Array:
        """Those that users see, which follow the errors."""
        return self._stretched_draws(DRAWS_LEVEL)

    def draws_at(self, level: float) -> Array:
        """Draws whose intervals of this `level` are the t intervals, if the errors have those."""
        same = self.t_factor(level) == self.t_factor(DRAWS_LEVEL)
        return self.draws if same else self._stretched_draws(level)

    def _stretched_draws(self, level: float) -> Array:
        if self.stretch is None:
            return self.own_draws
        deviations = self.stretch.apply(self.own_draws - self.point)
        return np.asarray(self.point + deviations * self._t_factors(level))

    def t_factor(self, level: float) -> float:
        """How much wider an interval is than the normal one with the same SD."""
        tail_probabilities(level)
        return 1.0 if self.stretch is None else self.stretch.t_factor(level)

    def _t_factors(self, level: float) -> Array:
        return np.where(self.layout.is_variance, 1, self.t_factor(level))

    def linked(self, values: Array) -> Array:
        """Parameter vectors as users see them, but unconstrained and in the layout's order."""
        return self.layout.linked(values)

    def shown(self, values: Array) -> Array:
        """Parameter vectors as users see them."""
        return self.layout.constrained(self.linked(values))[..., self.layout.order]


def in_user_units(problem: Problem, gaussian: Gaussian) -> Gaussian:
    """From the coefficients of the standardised designs."""
    return Gaussian(problem.to_user @ gaussian.mean, problem.to_user @ gaussian.root)
