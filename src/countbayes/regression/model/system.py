"""The linear algebra of the terms' effects.

Z is their design, Q their prior precision, and H = Z' W Z + Q their curvature. `Nesting` serves
group effects alone, and `Graph` any terms.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from countbayes.numerics import Array
from countbayes.numerics.threads import slices, threaded_map
from countbayes.regression.data.design import Design, membership, row_sums
from countbayes.regression.model.factor import Factor, Pair, Precisions
from countbayes.regression.model.layout import Layout
from countbayes.regression.terms.base import Layer

RowCurvature = dict[Pair, Array]
"""Each row's negated second derivative in two predictors, under both orders of the two."""


# The dense layers are shared between threads in this many parts, if they have this many values.
_PARTS = 4
_MANY_VALUES = 1_000_000
# A design of up to this many columns is quicker to write out than to pair block by block.
_NARROW = 8

Factoriser = Callable[[Array, Precisions], Factor]
"""From rows of parameters, and their precisions, to a factor."""


class Spread(Protocol):
    """What the marginal likelihood needs of H⁻¹."""

    def of_rows(self) -> RowCurvature:
        """The covariance of each row's summed effects, between two predictors that have them."""

    def scores(self, hyperparameters: list[Array], effects: Array) -> list[Array]:
        """The gradient in each term's hyperparameters at a fixed W, in parts that add up to it.

        Each is shaped (hyperparameter, part).
        """


class Columns(NamedTuple):
    """One predictor's part of Z."""

    dense: Array
    """Shaped (effect, row), for the layers that have one level."""
    cells: Any
    """A sparse (row, effect) matrix for the others, or None."""
    places: Array
    """Of the effects of both, among all."""


@dataclass(frozen=True, eq=False)
class System(ABC):
    """For the `layers` of the layout's terms in some rows."""

    layers: tuple[Layer, ...]
    layout: Layout

    @property
    def places(self) -> list[slice]:
        """Each layer's, among the effects."""
        return self.layout.layers

    @cached_property
    def predictors(self) -> list[int]:
        """Those that have effects."""
        return sorted({layer.predictor for layer in self.layers})

    @cached_property
    def dense(self) -> dict[int, tuple[Design, Array]]:
        """By predictor, the layers that are multiplied as one matrix, and their effects' places."""
        return {}

    @cached_property
    def coded(self) -> list[tuple[Layer, slice]]:
        """The other layers, with their places."""
        return list(zip(self.layers, self.places, strict=True))

    def times(self, effects: Array) -> dict[int, Array]:
        """Z b, for each predictor that has effects."""
        shifts: dict[int, Any] = {}
        for i, (design, at) in self.dense.items():
            parts = [design.dense[:, rows] for rows in design.blocks]
            shifts[i] = np.concatenate(threaded_map(effects[at].__matmul__, parts))
        for layer, place in self.coded:
            shift = layer.scaled(effects[place][layer.codes])
            shifts[layer.predictor] = shifts.get(layer.predictor, 0) + shift
        return shifts

    def transpose_times(self, rows: Any) -> Array:
        """Z' r, where `rows[k]` belongs to the predictor k."""
        totals = np.empty(self.layout.effect_count)
        for i, (design, at) in self.dense.items():
            totals[at] = _dense_sums(design.dense, rows[i])
        for layer, place in self.coded:
            totals[place] = layer.totals(rows[layer.predictor])
        return totals

    def cross(self, rows: RowCurvature, designs: list[Design]) -> Array:
        """Z' W X, for the `designs` of all predictors."""
        found = np.empty((self.layout.effect_count, sum(design.width for design in designs)))
        for i, (own, at) in self.dense.items():
            found[at] = np.hstack([_dense_cross(own, rows[i, k], d) for k, d in enumerate(designs)])
        for layer, place in self.coded:
            weights = (layer.scaled(rows[layer.predictor, k]) for k in range(len(designs)))
            sums = (membership(layer.codes, w, layer.size) for w in weights)
            found[place] = np.hstack(
                [d.left_product(s) for d, s in zip(designs, sums, strict=True)]
            )
        return found

    def columns(self, predictor: int) -> Columns:
        """Z as matrices."""
        every = np.arange(self.layout.effect_count)
        own = [(layer, at) for layer, at in self.coded if layer.predictor == predictor]
        cells = sparse.hstack([layer.matrix() for layer, _ in own], "csr") if own else None
        dense = np.empty((0, len(self.layers[0].codes)))
        places = every[:0]
        if predictor in self.dense:
            design, places = self.dense[predictor]
            dense = design.dense
        return Columns(dense, cells, np.concatenate([places, *(every[at] for _, at in own)]))

    @cached_property
    def entry_sizes(self) -> Array:
        """For each effect, the root mean square of its layer's entries."""
        sizes = [
            1 if layer.values is None else np.linalg.norm(layer.values) / len(layer.values) ** 0.5
            for layer in self.layers
        ]
        return np.repeat(sizes, [layer.size for layer in self.layers])

    @property
    def crossed_levels(self) -> int:
        """The effects that only a `whole` factor treats exactly, at the cost of a dense block."""
        return 0

    @abstractmethod
    def precisions(self, hyperparameters: list[Array]) -> Precisions:
        """Q, for each row of the terms' `hyperparameters`."""

    @abstractmethod
    def prior_times(self, precisions: Precisions, effects: Array) -> Array:
        """Each row of `effects` times its Q."""

    @abstractmethod
    def curvatures(
        self, rows: RowCurvature, coefficients: Array, cross: Array, *, whole: bool
    ) -> list[Any]:
        """Z' W Z, with the `coefficients`' own curvature and their `cross` with the effects.

        If `whole` there is one; otherwise there may be several, which ignore that they are crossed.
        """

    @abstractmethod
    def factor(self, curvatures: list[Any], precisions: Precisions) -> Factor:
        """Of some `curvatures` plus each Q."""

    @property
    def has_dear_factor(self) -> bool:
        """Whether a factor costs as much as many solves."""
        return False

    def factoriser(self, curvatures: list[Any], point: Array) -> Factoriser:
        """For chains near `point`, whose factors need only be near."""
        return lambda _, precisions: self.factor(curvatures, precisions)

    @abstractmethod
    def spread(self, parts: list[Any]) -> Spread:
        """From the factor of each of the curvatures that leave out the coefficients."""


def _dense_sums(dense: Array, values: Array) -> Array:
    """`dense @ values`, by parts of its columns, which lie whole in memory."""
    parts = slices(
        len(dense), -(-len(dense) // _PARTS) if dense.size > _MANY_VALUES else len(dense)
    )
    return np.concatenate(threaded_map(lambda part: row_sums(dense[part], values), parts))


def _dense_cross(own: Design, weights: Array, design: Design) -> Array:
    """Z' W X, for the dense layers Z."""
    if design.width > _NARROW:
        return design.gram(weights, own).T
    columns = design.times(np.eye(design.width)) * weights[:, None]
    return _dense_sums(own.dense, columns)
