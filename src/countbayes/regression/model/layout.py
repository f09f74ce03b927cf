"""Where each block of parameters lies, and how users see it. Nothing else knows positions."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd

from countbayes.numerics import Array
from countbayes.regression.terms.base import Term
from countbayes.regression.terms.grouped import Grouped

_SHOWN_ORDER = ("mean", "zeros", "dispersion")


def _slices(sizes: list[int], start: int = 0) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=start))]


@dataclass(frozen=True, eq=False)
class Layout:
    """The parameters are each predictor's coefficients, and then each term's hyperparameters.

    The terms' effects form a vector of their own, term by term and layer by layer.
    """

    coefficient_names: dict[str, list[str]]
    """By predictor, in the family's order."""
    has_one_dispersion: bool = False
    """Whether the dispersion is one parameter, which is held as its log."""
    terms: tuple[Term, ...] = ()

    @cached_property
    def names(self) -> list[str]:
        blocks = [*self.coefficient_names.values(), *(term.names for term in self.terms)]
        return [name for block in blocks for name in block]

    @property
    def size(self) -> int:
        """The number of parameters, hyperparameters included."""
        return len(self.names)

    @cached_property
    def predictors(self) -> dict[str, slice]:
        """Each one's coefficients."""
        widths = [*map(len, self.coefficient_names.values())]
        return dict(zip(self.coefficient_names, _slices(widths), strict=True))

    @cached_property
    def width(self) -> int:
        """The number of coefficients."""
        return sum(map(len, self.coefficient_names.values()))

    @cached_property
    def hyperparameters(self) -> list[slice]:
        """Each term's, among the parameters."""
        return _slices([len(term.names) for term in self.terms], self.width)

    @cached_property
    def effects(self) -> list[slice]:
        """Each term's, among the effects."""
        return _slices([term.width * term.size for term in self.terms])

    @cached_property
    def layers(self) -> list[slice]:
        """Each layer's, among the effects."""
        return _slices([term.size for term in self.terms for _ in range(term.width)])

    @cached_property
    def term_layers(self) -> list[range]:
        """The numbers of each term's layers."""
        return [range(part.start, part.stop) for part in _slices([t.width for t in self.terms])]

    @property
    def effect_count(self) -> int:
        """The number of effects in all terms."""
        return sum(term.width * term.size for term in self.terms)

    @property
    def has_only_groups(self) -> bool:
        """Whether the levels of every term are independent."""
        return all(isinstance(term, Grouped) for term in self.terms)

    @property
    def is_one_scalar(self) -> bool:
        """Whether the effects are one for each level of one group, as quadrature needs."""
        return len(self.layers) == 1 and self.has_only_groups

    @cached_property
    def is_dispersion(self) -> Array:
        """Marks the one dispersion, such as theta, if there is one."""
        mask = np.zeros(self.size, dtype=bool)
        mask[self.predictors.get("dispersion", slice(0))] = self.has_one_dispersion
        return mask

    @cached_property
    def is_variance(self) -> Array:
        """Marks that and the hyperparameters."""
        return np.asarray(self.is_dispersion | (np.arange(self.size) >= self.width))

    @cached_property
    def is_correlation(self) -> Array:
        """Marks the correlations r, and the shares, which are held as (1 + r)/2."""
        mask = np.zeros(self.size, dtype=bool)
        for term, part in zip(self.terms, self.hyperparameters, strict=True):
            mask[part.start + term.sd_count : part.stop] = True
        return mask

    @cached_property
    def _is_share(self) -> Array:
        mask = self.is_correlation.copy()
        for term, part in zip(self.terms, self.hyperparameters, strict=True):
            mask[part] &= term.has_share
        return mask

    @cached_property
    def is_logged(self) -> Array:
        """Marks the positive parameters, which are held as logs."""
        return np.asarray(self.is_variance & ~self.is_correlation)

    @cached_property
    def order(self) -> Array:
        """The order in which parameters are shown."""
        parts = [self.predictors[kind] for kind in _SHOWN_ORDER if kind in self.predictors]
        return np.concatenate([np.arange(self.size)[part] for part in parts + self.hyperparameters])

    @property
    def index(self) -> pd.Index:
        """The names in the summary's order."""
        return pd.Index([self.names[j] for j in self.order], name="parameter")

    def linked(self, values: Array) -> Array:
        """Parameter vectors with the hyperparameters that users see, still unconstrained."""
        values = values.copy()
        for term, part in zip(self.terms, self.hyperparameters, strict=True):
            values[..., part] = term.to_user(values[..., part])
        return values

    def unlinked(self, values: Array) -> Array:
        """The inverse of `linked`, for one vector."""
        values = values.copy()
        for term, part in zip(self.terms, self.hyperparameters, strict=True):
            values[part] = term.from_user(values[part])
        return values

    def constrained(self, values: Array) -> Array:
        """With SDs, correlations and the one dispersion on their own scales."""
        values = values.copy()
        values[..., self.is_logged] = np.exp(values[..., self.is_logged])
        values[..., self.is_correlation] = np.tanh(values[..., self.is_correlation])
        values[..., self._is_share] = (1 + values[..., self._is_share]) / 2
        return values

    def unconstrained(self, values: Array) -> Array:
        """The inverse of `constrained`; NaN outside a parameter's range."""
        values = values.copy()
        values[..., self.is_logged] = np.log(values[..., self.is_logged])
        values[..., self._is_share] = 2 * values[..., self._is_share] - 1
        values[..., self.is_correlation] = np.arctanh(values[..., self.is_correlation])
        return values

    def slopes(self, values: Array) -> Array:
        """The derivative of `constrained`, entry by entry."""
        slopes = np.where(self.is_logged, np.exp(values), 1)
        return np.where(self.is_correlation, np.cosh(values) ** -2 / (1 + self._is_share), slopes)

    def max_step(self) -> Array:
        """All but the mean have plateaus, on which a long Newton step would be stranded."""
        steps = np.full(self.size, 3.0)
        steps[self.predictors["mean"]] = np.inf
        steps[self.width :] = 1.0
        return steps
