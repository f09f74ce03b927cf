"""Means and predictive distributions of rows, from any fit's draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from countbayes.errors import tail_probabilities, warn
from countbayes.inference.chains import summary_rows
from countbayes.numerics import Array
from countbayes.numerics.threads import as_slice, map_rows
from countbayes.predictive import Components, CountDistribution, Shortcuts
from countbayes.regression.data.collinearity import NEGLIGIBLE
from countbayes.regression.data.design import Design, coefficient_slices
from countbayes.regression.data.rows import Rows
from countbayes.regression.families import Family
from countbayes.regression.methods.parameters import Parameters
from countbayes.regression.methods.stretch import DRAWS_LEVEL
from countbayes.regression.results import quadrature

_COLUMNS = ["estimate", "sd", "lower", "upper"]


@dataclass(frozen=True)
class Predictions:
    """A model's parameters applied to rows. Incomplete rows give NaN."""

    family: Family
    parameters: Parameters
    rows: Rows
    marks_undetermined: bool = False
    """Whether a row that the MLE does not determine gives NaN, and not the finite part's value."""

    @cached_property
    def _designs(self) -> list[tuple[Design, slice]]:
        designs = [self.rows.designs[kind] for kind in self.family.predictors]
        return list(zip(designs, coefficient_slices(designs), strict=True))

    @cached_property
    def _offsets(self) -> list[Array]:
        """Infinite in the rows where the MLE is, and NaN in the marked ones."""
        if self.marks_undetermined and self._undetermined.any():
            return [np.where(self._undetermined, np.nan, offset) for offset in self._limits]
        return self._limits

    @cached_property
    def _limits(self) -> list[Array]:
        offsets = []
        for i, (design, part) in enumerate(self._designs):
            offset = self.rows.offsets.get(self.family.predictors[i], np.zeros(design.rows))
            signs = np.zeros(design.rows)
            for direction in self.parameters.directions:
                signs = np.where(signs == 0, _moves(design, direction[part, None])[:, 0], signs)
            offsets.append(np.where(signs == 0, offset, signs * np.inf) if signs.any() else offset)
        return offsets

    @cached_property
    def _undetermined(self) -> Array:
        """The complete rows whose count depends on what the MLE leaves free."""
        free, limits = self.parameters.undetermined, self._limits
        found = np.zeros(len(limits[0]), dtype=bool)
        if free is None or not free.size:
            return found
        for (design, part), limit in zip(self._designs, limits, strict=True):
            found |= _moves(design, free[part]).any(1) & np.isfinite(limit)
        # A count that is certainly 0 stays so, wherever its other predictors lie.
        certain = (limits[0] == -np.inf) & (self.family.floor == 0)
        certain |= (limits[-1] == np.inf) & ("zeros" in self.family.predictors)
        return np.asarray(found & ~certain)

    def marked(self) -> "Predictions":
        """For users, who get NaN and a warning where the data do not determine a row."""
        if not self._undetermined.any():
            return self
        first = self.rows.labels[self.rows.complete][np.argmax(self._undetermined)]
        warn(
            f"The fitted data do not determine {self._undetermined.sum():,} of these rows, which "
            f"are predicted as NaN; the first is row {first}. It has a combination of values that "
            "the fit never saw. A prior gives an answer: use method='auto'."
        )
        return replace(self, marks_undetermined=True)

    @cached_property
    def _places(self) -> Array:
        return np.asarray(np.maximum(np.cumsum(self.rows.complete) - 1, 0))

    def raw(self, points: Array) -> list[Array]:
        return [design.coding @ points[:, part].T for design, part in self._designs]

    @cached_property
    def _same_in_all_rows(self) -> list[bool]:
        pairs = enumerate(zip(self._designs, self._offsets, strict=True))
        return [i > 0 and not offset.any() and d.is_constant() for i, ((d, _), offset) in pairs]

    def _linear(self, raw: list[Array], positions: Array, *, offsets: bool = True) -> list[Array]:
        """Shaped (row, point); a predictor that all these rows share has one row."""
        known, idle = self.rows.complete[positions], self._idle[positions]
        if not known.any():
            return [np.full((len(positions), part.shape[1]), np.nan) for part in raw]
        linear, ordinary = [], known.all() and not idle.any()
        for i, ((design, _), part) in enumerate(zip(self._designs, raw, strict=True)):
            places = self._places[
                positions[:1] if ordinary and self._same_in_all_rows[i] else positions
            ]
            values, offset = (
                design.take(as_slice(places)).raw_times(part),
                self._offsets[i][places],
            )
            if offsets and offset.any():
                values += offset[:, None]
            if not ordinary:
                values[~known] = np.nan
            linear.append(values)
        return linear

    def components(self, raw: list[Array], positions: Array) -> Components:
        linear = self._linear(raw, positions)
        idle = self._idle[positions]
        if idle.any():  # without exposure there are no events, whatever the hurdle
            for kind, values in zip(self.family.predictors, linear, strict=True):
                values[idle] = -np.inf if kind == "mean" else np.inf
        return self.family.components(linear)

    @cached_property
    def _idle(self) -> Array:
        idle = (
            np.zeros(len(self.rows.complete), bool)
            if self.rows.idle is None
            else self.rows.idle.copy()
        )
        idle[self.rows.complete] = self.rows.offsets["mean"] == -np.inf
        return idle

    def distribution(self, points: Array, *, by_quadrature: bool = False) -> CountDistribution:
        """`by_quadrature` says that the points are the draws of a large Gaussian fit."""
        raw, rows = self.raw(points), len(self.rows.labels)
        nodes = quadrature.size(len(self._designs)) * by_quadrature
        shortcuts = Shortcuts(partial(self._at_draws, raw), self._at_nodes, nodes)
        components = partial(self.components, raw)
        return CountDistribution(components, rows, len(points), True, shortcuts, self.rows.repeats)

    def _at_draws(self, raw: list[Array], draws: Array) -> Callable[[Array], Components]:
        return partial(self.components, [part[:, draws] for part in raw])

    @cached_property
    def _gaussian(self) -> tuple[list[Array], list[Array]]:
        """The raw coefficients of the estimate, and of a root of its covariance."""
        return self.raw(self.parameters.point[None]), self.raw(self.parameters.root.T)

    def _at_nodes(self, at: Array) -> tuple[Array, Components]:
        centre, root = self._gaussian
        root = [self.parameters.t_factor(DRAWS_LEVEL) * part for part in root]
        centres, spreads = (
            [np.broadcast_to(values, (len(at), values.shape[1])) for values in linear]
            for linear in (self._linear(centre, at), self._linear(root, at, offsets=False))
        )
        mean, theta, *_ = self.family.components(centres)
        sharpness = (mean / (1 + mean / theta))[:, 0]
        suited, linear, weights = quadrature.predictor_nodes(centres, spreads, sharpness)
        return suited, self.family.components(linear)._replace(weights=weights[None])

    def expected(self, level: float) -> pd.DataFrame:
        parameters = self.parameters
        if parameters.chains is not None:
            return self.expected_over(
                parameters.draws_at(level).reshape(-1, len(parameters.names)), level
            )
        centre, root = self._gaussian
        return self._tabulate(lambda at: self._delta_method(centre, root, at, level), root)

    def expected_over(self, points: Array, level: float) -> pd.DataFrame:
        raw = self.raw(points)

        def block(at: Array) -> Array:
            return summary_rows(self.components(raw, at).means(), level)

        return self._tabulate(block, raw)

    def _tabulate(self, block: Callable[[Array], Array], raw: list[Array]) -> pd.DataFrame:
        positions = np.arange(len(self.rows.labels))
        table = map_rows(lambda part: block(positions[part]), len(positions), raw[0].shape[1] // 4)
        return pd.DataFrame(table, index=self.rows.labels, columns=_COLUMNS)

    def _delta_method(
        self, centre: list[Array], root: list[Array], at: Array, level: float
    ) -> Array:
        linear, spread = self._linear(centre, at), self._linear(root, at, offsets=False)
        mean = self.components(centre, at).means()
        gradient: Any = spread[0]
        if "zeros" in self.family.predictors:

            def log_mean(index: int, step: float) -> Array:
                moved = [values + step * (i == index) for i, values in enumerate(linear)]
                return np.asarray(np.log(self.family.components(moved).means()))

            slopes = [(log_mean(i, 1e-5) - log_mean(i, -1e-5)) / 2e-5 for i in range(len(linear))]
            gradient = sum(np.nan_to_num(s) * part for s, part in zip(slopes, spread, strict=True))
        log_sd = np.where(mean == 0, 0, np.linalg.norm(gradient, axis=1, keepdims=True))
        reach = self.parameters.t_factor(level) * log_sd
        bounds = [mean * np.exp(ndtri(q) * reach) for q in tail_probabilities(level)]
        return np.hstack([mean, mean * log_sd, *bounds])


def _moves(design: Design, directions: Array) -> Array:
    """The sign of each direction's move of each row, or 0 where its terms cancel."""

    def signs(block: Design) -> Array:
        moves, sizes = block.times(directions), block.absolute().times(abs(directions))
        return np.where(abs(moves) > 10 * NEGLIGIBLE * sizes, np.sign(moves), 0).astype(np.int8)

    return np.vstack([signs(design.block(rows)) for rows in design.blocks])
