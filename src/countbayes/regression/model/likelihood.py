"""The log-likelihood and its derivatives, as sums over row blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from countbayes.inference.newton import Derivatives
from countbayes.numerics import Array
from countbayes.numerics.derivatives import Jet
from countbayes.numerics.executor import Executor
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import slices, threaded_map
from countbayes.regression.data.design import Design, coefficient_slices
from countbayes.regression.data.tiles import Terms, Tiles
from countbayes.regression.families import Family
from countbayes.regression.families.base import Split
from countbayes.regression.families.fast import Kernel, Rounded, fastest
from countbayes.regression.terms.base import Layer

# Rows × points in one tile, so that a family's work arrays stay in the core's cache.
_TILE = 32_768
# A predictor this far out is at its limit to double precision.
_FAR = 60.0


@dataclass(frozen=True)
class Likelihood:
    """Parameters are the coefficients of `designs`, one design for each predictor, end to end.

    Values leave out terms that are constant in the parameters.
    """

    family: Family
    counts: Array
    weights: Array | None
    designs: list[Design]
    offsets: list[Array | None]
    layers: tuple[Layer, ...] = ()
    """The designs of any terms. Their effects enter only through `Marginal`."""
    executor: Executor = field(default_factory=Executor)
    """Of the rows' arithmetic. Their values are always added up in double precision."""

    @cached_property
    def parts(self) -> list[slice]:
        """Where each predictor's coefficients lie."""
        return coefficient_slices(self.designs)

    @cached_property
    def row_weights(self) -> Array:
        """The weights, or ones."""
        return np.ones(len(self.counts)) if self.weights is None else self.weights

    def take(self, rows: Any, designs: list[Design] | None = None) -> "Likelihood":
        """Of some rows, whose `designs` may be at hand."""
        return replace(
            self,
            counts=self.counts[rows],
            weights=None if self.weights is None else self.weights[rows],
            designs=designs or [design.take(rows) for design in self.designs],
            offsets=[None if offset is None else offset[rows] for offset in self.offsets],
            layers=tuple(layer.take(rows) for layer in self.layers),
        )

    def block(self, rows: slice) -> "Likelihood":
        """One of the designs' `blocks`, which they may have kept from an earlier pass."""
        return self.take(rows, [design.block(rows) for design in self.designs])

    def predictors(self, point: Array) -> list[Array]:
        """Each one's value in every row, without any effects."""
        found = [d.times(point[part]) for d, part in zip(self.designs, self.parts, strict=True)]
        for values, offset in zip(found, self.offsets, strict=True):
            if offset is not None:
                values += offset
        return found

    @cached_property
    def _constant(self) -> list[bool]:
        """Predictors that are equal in all rows, and so are computed once for a block."""
        varying = {0, *(layer.predictor for layer in self.layers)}
        return [
            i not in varying and offset is None and d.is_constant()
            for i, (d, offset) in enumerate(zip(self.designs, self.offsets, strict=True))
        ]

    @cached_property
    def split(self) -> Split | None:
        """The family's cheaper form, if it has one and these rows share their dispersion."""
        is_shared = "dispersion" in self.family.predictors and self._constant[1]
        is_useful = is_shared and len(self.counts) > 0
        return self.family.split(self.counts, self.row_weights) if is_useful else None

    @property
    def row_family(self) -> Family:
        """Its kernel lacks only what `split` sums apart."""
        return self.family if self.split is None else self.split.family

    @cached_property
    def _tiles(self) -> Tiles:
        vectors = [self.row_weights, self.counts, *self.offsets]
        constant = np.flatnonzero(self._constant).tolist()
        return Tiles(self.executor, self.designs, vectors, doubles=[0], constant=constant)

    def _row_terms(self, order: int, predictors: list[Array], vectors: list[Any]) -> Terms:
        weights, counts, *offsets = vectors
        for values, offset in zip(predictors, offsets, strict=True):
            if offset is not None:
                values += offset[:, None]
        jet = self.row_family.kernel(counts[:, None], predictors, order)
        slopes = jet.first
        if self.weights is not None:
            slopes = [part * weights[:, None] for part in slopes]
        curvatures = [[entry.ravel() * weights for entry in row] for row in jet.second]
        return Terms(np.dot(weights, jet.value), slopes, curvatures)

    def _sums(self, points: Array, order: int, blocks: list[slice]) -> tuple[Array, Array, Array]:
        """Values, gradients as columns and, for one point, the Hessian."""
        coefficients = [points[:, part].T for part in self.parts]
        values, slopes, grams = self._tiles.sums(
            coefficients, partial(self._row_terms, order), blocks
        )
        gradients = np.vstack(slopes) if order else np.zeros(points.T.shape)
        hessian = np.zeros((points.shape[1] * (order > 1),) * 2)
        for (i, j), gram in grams.items():
            hessian[self.parts[i], self.parts[j]] = gram
            hessian[self.parts[j], self.parts[i]] = gram.T
        rest_values, rest_gradients, rest_hessian = self.rest(points, order)
        return values + rest_values, gradients + rest_gradients, hessian + rest_hessian

    def rest(self, points: Array, order: int) -> tuple[Any, Any, Any]:
        """What `row_family` leaves out of the values, the gradients as columns and the Hessian."""
        if self.split is None:
            return 0, 0, 0
        row = self._dispersion_row
        jet = self.split.rest(points @ row, order)
        gradients = row[:, None] * jet.first[0] if order > 0 else 0
        return jet.value, gradients, np.outer(row, row) * jet.second[0][0] if order > 1 else 0

    @cached_property
    def _dispersion_row(self) -> Array:
        row = np.zeros(self.parts[-1].stop)
        row[self.parts[1]] = self.designs[1].dense[:, :1][:, 0] @ self.designs[1].coding
        return row

    def derivatives(self, point: Array) -> Derivatives:
        """The value, the gradient and the curvature at one point."""
        values, gradients, hessian = self._sums(point[None], 2, self.designs[0].blocks)
        return values[0], gradients[:, 0], -hessian

    def batch(self, points: Array, order: int) -> tuple[Array, Array]:
        """Values and, if `order` is 1, gradients, for each row of `points`."""
        rows = len(self.counts)
        groups = [points[part] for part in slices(len(points), max(64, _TILE // max(rows, 1)))]
        blocks = self._tiles.cut(len(groups[-1]), _TILE)
        blocks = [slice(0, rows)] if len(blocks) <= 2 else blocks
        sums = threaded_map(lambda group: self._sums(group, order, blocks), groups)
        values, gradients, _ = zip(*sums, strict=True)
        return np.concatenate(values), np.concatenate(gradients, axis=1).T

    def shifted(self, shifts: dict[int, Array]) -> "Likelihood":
        """With some predictors' offsets moved."""
        offsets = list(self.offsets)
        for i, shift in shifts.items():
            offsets[i] = shift if offsets[i] is None else shift + offsets[i]
        return replace(self, offsets=offsets)

    def pinned(self, limits: list[Array]) -> "Likelihood":
        """With each predictor held far out in the rows where its limit is −1 or 1."""
        offsets = [
            np.where(limit == 0, 0 if offset is None else offset, _FAR * limit)
            if limit.any()
            else offset
            for limit, offset in zip(limits, self.offsets, strict=True)
        ]
        return replace(self, offsets=offsets)

    def constant(self, predictors: list[Array]) -> float:
        """What the family's kernel leaves out, found at `predictors` where it is accurate."""
        whole = self.family.components(predictors).log_pmf(self.counts)
        kernel = self.family.kernel(self.counts, predictors, 0).value
        return float(self.row_weights @ (whole - kernel))

    def row_jet(self, predictors: list[Array], order: int, used: Sequence[int]) -> Jet:
        """Each row's derivatives, of which those in the predictors `used` are whole."""
        needs_all = any(self.family.predictors[i] == "dispersion" for i in used)
        return (self.family if needs_all else self.row_family).kernel(
            self.counts, predictors, order
        )

    def fastest(self, mode: Array, probes: Array, dispersion_sd: float) -> Kernel:
        """The quickest kernel for chains that is accurate at `probes`."""
        make = self.family.change_from(self, mode, dispersion_sd)
        # Gamma functions in each row would gain nothing from single precision, and cancel badly.
        if make is None and (self.split is not None or "dispersion" not in self.family.predictors):
            make = self._run_by
        return fastest(make, self, mode, probes)

    def _run_by(self, executor: Executor) -> Kernel:
        return (
            self if executor == self.executor else Rounded(replace(self, executor=executor), self)
        )


@dataclass(frozen=True)
class SummedLikelihood:
    """The likelihood of rows in shards. Each call is one pass, and only its sums come back."""

    shards: Shards[Likelihood]

    def derivatives(self, point: Array) -> Derivatives:
        """The value, the gradient and the curvature at one point."""
        value, gradient, curvature = self.shards.sum(Likelihood.derivatives, point)
        return value, gradient, curvature

    def batch(self, points: Array, order: int) -> tuple[Array, Array]:
        """Values up to a constant and, if `order` is 1, gradients, for each row of `points`."""
        values, gradients = self.shards.sum(Likelihood.batch, points, order)
        return values, gradients
