"""Means and predictive distributions of rows, from any fit's draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, roots_hermitenorm

from countbayes.errors import tail_probabilities, warn
from countbayes.inference.chains import summary_rows
from countbayes.numerics import Array
from countbayes.numerics.threads import as_slice, map_rows
from countbayes.predictive import Components, CountDistribution, Shortcuts
from countbayes.regression.data.collinearity import NEGLIGIBLE
from countbayes.regression.data.design import Design, coefficient_slices
from countbayes.regression.data.rows import Rows
from countbayes.regression.families import Family
from countbayes.regression.methods.estimate import Estimate
from countbayes.regression.methods.laplace import LaplaceEstimate
from countbayes.regression.methods.stretch import DRAWS_LEVEL
from countbayes.regression.results import quadrature
from countbayes.regression.results.latent import Draws, Latent, Shifts

_COLUMNS = ["estimate", "sd", "lower", "upper"]
# Gauss–Hermite nodes over a new group's effect, in each predictor.
_AVERAGING_NODES = 15
# A far forecast can have so long a tail that a few draws make up its mean. If that lies above this
# fraction of the draws, the median is given instead.
_HIGHEST_RANK_OF_MEAN = 0.95
# Even at one estimate a new level's effects have to be integrated out, over this many values.
_PLUG_IN_DRAWS = 400
# A central difference in a predictor is most accurate over about this step.
_STEP = 1e-5


class Raw(NamedTuple):
    """Draws in the form that predictions read. The last axis of each array runs over them."""

    coefficients: list[Array]
    """Of each predictor's raw columns."""
    latent: Latent | None = None
    is_joint: bool = False

    @property
    def width(self) -> int:
        """The number of draws."""
        return int(self.coefficients[0].shape[1])


@dataclass(frozen=True)
class Predictions:
    """A model's parameters applied to rows. Incomplete rows give NaN."""

    family: Family
    estimate: Estimate
    rows: Rows
    groups: str = "own"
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
            for direction in self.estimate.directions:
                signs = np.where(signs == 0, _moves(design, direction[part, None])[:, 0], signs)
            offsets.append(np.where(signs == 0, offset, signs * np.inf) if signs.any() else offset)
        return offsets

    @cached_property
    def _undetermined(self) -> Array:
        """The complete rows whose count depends on what the MLE leaves free."""
        free = self.estimate.undetermined
        limits = self._limits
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

    @cached_property
    def _shifts(self) -> Shifts:
        return Shifts(self.estimate.layout, self.rows, self.groups)

    def raw(self, draws: Draws) -> Raw:
        """The draws in the form that these rows read."""
        coefficients = [design.coding @ draws.parameters[:, at].T for design, at in self._designs]
        return Raw(coefficients, self._shifts.latent(draws) if self.estimate.layout.terms else None)

    @cached_property
    def _same_in_all_rows(self) -> list[bool]:
        varying = {0, *self._shifts.predictors}
        pairs = enumerate(zip(self._designs, self._offsets, strict=True))
        return [i not in varying and not o.any() and d.is_constant() for i, ((d, _), o) in pairs]

    def linear(self, raw: Raw, positions: Array, *, offsets: bool = True) -> list[Array]:
        """The predictors, shaped (row, draw); one that all these rows share has one row."""
        known = self.rows.complete[positions]
        idle = self._idle[positions]
        if not known.any():
            return [np.full((len(positions), raw.width), np.nan) for _ in raw.coefficients]
        linear = []
        is_ordinary = known.all() and not idle.any()
        for i, ((design, _), part) in enumerate(zip(self._designs, raw.coefficients, strict=True)):
            is_shared = is_ordinary and self._same_in_all_rows[i]
            places = self._places[positions[:1] if is_shared else positions]
            values = design.take(as_slice(places)).raw_times(part)
            if offsets and (offset := self._offsets[i][places]).any():
                values += offset[:, None]
            if not is_ordinary:
                values[~known] = np.nan
            linear.append(values)
        if raw.latent is not None:
            self._shifts.add(linear, raw.latent, self._places[positions], jointly=raw.is_joint)
        return linear

    def components(self, raw: Raw, positions: Array) -> Components:
        """The distribution of each row's count at each draw."""
        return self._components(self.linear(raw, positions), positions)

    def _components(self, linear: list[Array], positions: Array) -> Components:
        idle = self._idle[positions]
        if not idle.any():
            return self.family.components(linear)
        # Without exposure there are no events, whatever the family.
        found = self.family.components([np.where(idle[:, None], 0, values) for values in linear])
        return found._replace(zero=np.where(idle[:, None], 1.0, found.zero + 0 * found.mean))

    @cached_property
    def _idle(self) -> Array:
        idle = (
            np.zeros(len(self.rows.complete), bool)
            if self.rows.idle is None
            else self.rows.idle.copy()
        )
        idle[self.rows.complete] = self.rows.offsets["mean"] == -np.inf
        return idle

    def distribution(self, draws: Draws, *, by_quadrature: bool = False) -> CountDistribution:
        """`by_quadrature` says that the draws are those of a large Gaussian fit without terms."""
        if len(draws.parameters) == 1 and self._shifts.has_new_levels:
            repeated = (None if part is None else part.repeat(_PLUG_IN_DRAWS, 0) for part in draws)
            draws = Draws._make(repeated)
        raw = self.raw(draws)
        rows = len(self.rows.labels)
        nodes = quadrature.size(len(self._designs)) * by_quadrature
        shortcuts = Shortcuts(partial(self._at_draws, raw), self._at_nodes, nodes)
        components = partial(self.components, raw)
        return CountDistribution(components, rows, raw.width, True, shortcuts, self.rows.repeats)

    def _at_draws(self, raw: Raw, draws: Any) -> Callable[[Array], Components]:
        coefficients = [part[:, draws] for part in raw.coefficients]
        latent = None if raw.latent is None else raw.latent.take(draws)
        return partial(self.components, Raw(coefficients, latent, is_joint=True))

    @cached_property
    def _gaussian(self) -> tuple[Raw, Raw]:
        """The estimate, and a root of its covariance."""
        assert isinstance(self.estimate, LaplaceEstimate)
        return self.raw(Draws(self.estimate.point[None])), self.raw(Draws(self.estimate.root.T))

    def _at_nodes(self, at: Array) -> tuple[Array, Components]:
        centre, root = self._gaussian
        root = Raw([self.estimate.t_factor(DRAWS_LEVEL) * part for part in root.coefficients])
        centres, spreads = (
            [np.broadcast_to(values, (len(at), values.shape[1])) for values in linear]
            for linear in (self.linear(centre, at), self.linear(root, at, offsets=False))
        )
        mean, variance = self.family.components(centres).base_cumulants(2)
        sharpness = np.nan_to_num(mean**2 / variance)[:, 0]
        suited, linear, weights = quadrature.predictor_nodes(centres, spreads, sharpness)
        return suited, self.family.components(linear)._replace(weights=weights[None])

    def expected(self, level: float, draws: Draws | None = None) -> pd.DataFrame:
        """Each row's mean count: summarised over the `draws`, or else by the delta method."""
        if draws is None:
            centre, root = self._gaussian
            return self._tabulate(lambda at: self._delta_method(centre, root, at, level), root)
        raw = self.raw(draws)
        estimate = self.estimate
        is_gaussian = isinstance(estimate, LaplaceEstimate)
        # Antithetic draws of the effects average to their mode.
        effects = None if draws.effects is None else draws.effects.mean(0, keepdims=True)
        centre = self.raw(Draws(estimate.point[None], effects))
        is_central = self.groups != "own" and is_gaussian and not self._shifts.has_new_own_levels

        def block(at: Array) -> Array:
            means = self._means(raw, at)
            table = summary_rows(means, level)
            if is_central:
                table[:, 0] = self._means(centre, at)[:, 0]
            elif self.groups == "average":  # exp(SD²/2) has too long a tail for a mean
                table[:, 0] = np.median(means, axis=1)
            elif self._shifts.has_new_own_levels:
                has_no_mean = (means < table[:, :1]).mean(1) > _HIGHEST_RANK_OF_MEAN
                table[has_no_mean, 0] = np.median(means[has_no_mean], axis=1)
                table[has_no_mean, 1] = np.inf
            return table

        return self._tabulate(block, raw)

    def _means(self, raw: Raw, at: Array) -> Array:
        if self.groups != "average" or raw.latent is None:
            return self.components(raw, at).means()
        linear = self.linear(raw._replace(latent=raw.latent._replace(noise=None)), at)
        variances = self._shifts.variances(raw.latent, self._places[at])
        if self.family.is_plain:
            return self._components([linear[0] + variances.get(0, 0) / 2, *linear[1:]], at).means()
        nodes, weights = roots_hermitenorm(_AVERAGING_NODES)
        total = np.zeros(linear[0].shape)
        for chosen in product(range(len(nodes)), repeat=len(variances)):
            moved = list(linear)
            for (i, variance), k in zip(variances.items(), chosen, strict=True):
                moved[i] = linear[i] + nodes[k] * np.sqrt(variance)
            total += (
                np.prod(weights[[*chosen]] / weights.sum()) * self._components(moved, at).means()
            )
        return total

    def _tabulate(self, block: Callable[[Array], Array], raw: Raw) -> pd.DataFrame:
        positions = np.arange(len(self.rows.labels))
        table = map_rows(lambda part: block(positions[part]), len(positions), raw.width // 4)
        return pd.DataFrame(table, index=self.rows.labels, columns=_COLUMNS)

    def _delta_method(self, centre: Raw, root: Raw, at: Array, level: float) -> Array:
        linear = self.linear(centre, at)
        spread = self.linear(root, at, offsets=False)
        mean = self.components(centre, at).means()
        gradient: Any = spread[0]
        if not self.family.is_plain:

            def log_mean(index: int, step: float) -> Array:
                moved = [values + step * (i == index) for i, values in enumerate(linear)]
                return np.asarray(np.log(self.family.components(moved).means()))

            rises = [log_mean(i, _STEP) - log_mean(i, -_STEP) for i in range(len(linear))]
            slopes = [rise / (2 * _STEP) for rise in rises]
            gradient = sum(np.nan_to_num(s) * part for s, part in zip(slopes, spread, strict=True))
        log_sd = np.where(mean == 0, 0, np.linalg.norm(gradient, axis=1, keepdims=True))
        widened_sd = self.estimate.t_factor(level) * log_sd
        bounds = [mean * np.exp(ndtri(q) * widened_sd) for q in tail_probabilities(level)]
        return np.hstack([mean, mean * log_sd, *bounds])


def _moves(design: Design, directions: Array) -> Array:
    """The sign of each direction's move of each row, or 0 where its terms cancel."""

    def signs(block: Design) -> Array:
        moves = block.times(directions)
        sizes = block.absolute().times(abs(directions))
        return np.where(abs(moves) > 10 * NEGLIGIBLE * sizes, np.sign(moves), 0).astype(np.int8)

    return np.vstack([signs(design.block(rows)) for rows in design.blocks])
