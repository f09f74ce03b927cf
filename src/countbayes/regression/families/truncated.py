"""Any family, given that its count is not 0."""

from copy import copy
from typing import Self

import numpy as np

from countbayes.numerics import Array
from countbayes.numerics.derivatives import Jet, truncate_at_zero
from countbayes.predictive import Components
from countbayes.regression.families.base import Family, Split

# A truncated count with a vanishing mean is 1, which 0/0 would lose.
_SMALLEST_MEAN = 1e-150


class Wrapper(Family):
    """A family that is made from a `base`, and changes only what happens at 0."""

    prefix: str
    is_plain = has_deviance = False

    def __init__(self, base: Family) -> None:
        self.base = base
        self.name = f"{self.prefix}_{base.name}"
        self.predictors = base.predictors
        self.dispersion = base.dispersion
        self.can_rule_out_counts = base.can_rule_out_counts

    def split(self, counts: Array, weights: Array) -> Split | None:
        found = self.base.split(counts, weights)
        return None if found is None else found._replace(family=self._on(found.family))

    def _on(self, base: Family) -> Self:
        wrapped = copy(self)
        wrapped.base = base
        return wrapped


class Truncated(Wrapper):
    """The base family, given that the count is positive."""

    prefix = "truncated"
    floor = least = 1

    def kernel(self, counts: Array, predictors: list[Array], order: int) -> Jet:
        return truncate_at_zero(
            self.base.kernel(counts, predictors, order),
            self.base.kernel(np.zeros_like(counts), predictors, order),
        )

    def components(self, predictors: list[Array]) -> Components:
        log_mean = np.maximum(predictors[0], np.log(_SMALLEST_MEAN))
        return self.base.components([log_mean, *predictors[1:]])._replace(truncated=True)
