"""Penalised cubic splines: `s(x)`, `s(x, period=24)` and `s(x, by=f)`.

The penalty is the integral of the squared second derivative. In the basis that turns it into a sum
of squares, the curve's coefficients are independent effects with one SD (Wood 2017, section 5.8).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from countbayes.errors import InputError, check_limit
from countbayes.numerics import Array
from countbayes.numerics.threads import slices, threaded_map
from countbayes.regression.data.term_columns import Slopes
from countbayes.regression.priors.densities import Density
from countbayes.regression.priors.spreads import LogOfSpread
from countbayes.regression.terms.base import Layer, Term, TermInput, shown_values

MAX_EFFECTS = 200_000
MAX_VALUES = 1_000_000_000

# Twice mgcv's default. The penalty removes what is not needed, but cannot add what is lacking.
_BASIS = 20
_DEGREE = 3
# A line passes through any two.
_FEWEST_VALUES = 3
# The prior SD of the straight line's rise over one SD of x, as for any other covariate.
_LINE_SD = 1.25
# The pole at 0 lets a straight line be straight. The long tail allows sharp peaks, which take an SD
# many times their own height.
_PRIOR = LogOfSpread(rise=0.25, fall=1.0, scale=1.0)
# This variance is added to the curve's, so that an SD far below any effect leaves it a precision.
_NUGGET = 1e-14
# The basis is centred and scaled on this many quantiles of x.
_QUANTILES = 1000
# A value is an outlier if it lies beyond these quantiles of x by this many times their distance.
_CENTRAL_QUANTILES = (0.05, 0.95)
_FENCE = 5.0
_SHOWN_POINTS = 100
_BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Smooth(Term):
    """Its SD is the root mean square of the curve's departure from a line, outliers aside."""

    kind = "s"
    proposal_power = _PRIOR.rise

    label: str
    column: str
    is_date: bool
    knots: Array
    coefficients: Array
    """Shaped (B-spline, basis function). The last function is the line, if it `has_line`."""
    is_cyclic: bool
    has_line: bool

    @classmethod
    def of(cls, source: TermInput) -> "Smooth":
        """Knots lie at quantiles of the distinct values, or evenly round a period."""
        values = source.slopes.column
        options = dict(source.part.options)
        distinct, codes = np.unique(values, return_inverse=True)
        if len(distinct) < _FEWEST_VALUES:
            raise InputError(
                f"{source.label} needs at least {_FEWEST_VALUES} different values, and has "
                f"{len(distinct)}. Use the column as it is."
            )
        size = int(options.get("k", _BASIS))
        period = options.get("period")
        check_limit("curves × basis functions", source.size * size, MAX_EFFECTS, "Lower k.")
        check_limit("rows × basis functions", len(values) * size, MAX_VALUES, "Lower k.")
        cumulative = np.bincount(codes, source.weights).cumsum() / source.weights.sum()
        grid = distinct[np.searchsorted(cumulative, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)]
        grid = np.concatenate([grid, distinct[[0, -1]]])
        if period is None:
            knots, coefficients = _open_basis(distinct, size, grid)
        else:
            knots, coefficients = _cyclic_basis(distinct, size, grid, period)
        has_line = period is None and not source.has_own_slope
        return cls(
            *source.identity,
            label=source.label,
            column=source.column,
            is_date=source.slopes.is_date,
            knots=knots,
            coefficients=coefficients if has_line or period else coefficients[:, :-1],
            is_cyclic=period is not None,
            has_line=has_line,
        )

    @property
    def width(self) -> int:
        return int(self.coefficients.shape[1])

    @property
    def effect_names(self) -> list[str]:
        return [self.prefix + self.label]

    @property
    def names(self) -> list[str]:
        return [f"{self.prefix}sd({self.label})"]

    def layers(self, slopes: Slopes, predictor: int, room: Array | None = None) -> list[Layer]:
        """Their values are written into `room`, shaped (layer, row), if that is given."""
        basis = self._basis(slopes.column, room)
        return [Layer(predictor, slopes.codes, row, self.size) for row in basis]

    def _basis(self, values: Array, room: Array | None = None) -> Array:
        """Shaped (function, value). Past the data each goes on as a straight line."""
        extrapolation = "periodic" if self.is_cyclic else True
        spline = _b_spline()(self.knots, self.coefficients, _DEGREE, extrapolation)
        ends = self.knots[[_DEGREE, -_DEGREE - 1]]
        inside = values if self.is_cyclic else values.clip(*ends)
        basis = np.empty((self.width, len(values))) if room is None else room

        def fill(rows: slice) -> None:
            # Four B-splines reach each value, and one product then gives every function.
            local = _b_spline().design_matrix(inside[rows], self.knots, _DEGREE, extrapolation)
            np.matmul(self.coefficients.T, local.toarray().T, out=basis[:, rows])

        threaded_map(fill, slices(len(values), _BLOCK_ROWS))
        outside = np.flatnonzero(inside != values)
        beyond = values[outside] - inside[outside]
        basis[:, outside] += spline(inside[outside], nu=1).T * beyond
        return basis

    @cached_property
    def contrasts(self) -> Any:
        return sparse.eye_array(self.width * self.size, format="csr")

    def _variances(self, hyperparameters: Array) -> Array:
        variances = np.repeat(np.exp(2 * hyperparameters) + _NUGGET, self.width, axis=-1)
        if self.has_line:
            variances[..., -1] = _LINE_SD**2
        return variances

    def weights(self, hyperparameters: Array) -> Array:
        return np.repeat(1 / self._variances(hyperparameters), self.size, axis=-1)

    def log_determinant(self, hyperparameters: Array) -> Array:
        return np.asarray(-self.size * np.log(self._variances(hyperparameters)).sum(-1))

    def root(self, hyperparameters: Array) -> Array:
        return np.asarray(np.sqrt(self._variances(hyperparameters))[..., None] * np.eye(self.width))

    def priors(self) -> list[tuple[Density, str]]:
        return [(_PRIOR, "peaked at 0, with a half-Cauchy(1) tail")]

    def start(self) -> Array:
        return np.zeros(1)

    @property
    def _grid(self) -> Array:
        return np.asarray(np.linspace(self.knots[_DEGREE], self.knots[-_DEGREE - 1], _SHOWN_POINTS))

    def levels(self, groups: pd.Index | None) -> pd.Index:
        grid = shown_values(self._grid, self.column, is_date=self.is_date)
        return grid if groups is None else pd.MultiIndex.from_product([groups, grid])

    def user_effects(self, effects: Array) -> Array:
        curves = effects.swapaxes(-1, -2) @ self._basis(self._grid)
        return np.asarray(curves.reshape(*effects.shape[:-2], 1, -1))

    def description(self, degrees_of_freedom: float) -> str:
        curves = f" in {self.size:,} curves" * (self.size > 1)
        most = self.width * self.size
        return f"{degrees_of_freedom:.1f} effective degrees of freedom of {most:,}{curves}"


def _open_basis(distinct: Array, size: int, grid: Array) -> tuple[Array, Array]:
    """The knots, and the coefficients of the curved functions followed by the line's."""
    inner = np.quantile(distinct, np.linspace(0, 1, min(size - 2, len(distinct))))
    knots = np.pad(inner, _DEGREE, mode="edge")
    # Greville's abscissae are the coefficients that give x itself.
    abscissae = np.convolve(knots[1:-1], np.ones(_DEGREE) / _DEGREE, mode="valid")
    line = (abscissae - grid.mean()) / grid.std()
    unpenalised = np.column_stack([np.ones(len(line)), line])
    curved = _curved(knots, np.eye(len(line)), unpenalised, grid)
    central = _without_outliers(grid)
    if len(central) < len(grid) and len(np.unique(central)) >= _FEWEST_VALUES:
        # Otherwise the empty stretch out to an outlier takes nearly all the prior's variance, and
        # a curve among the other rows needs an SD in the hundreds, which no search would find.
        values = _b_spline()(knots, curved, _DEGREE)(central)
        lines = np.vander((central - central.mean()) / central.std(), 2)
        departures = values - lines @ np.linalg.lstsq(lines, values)[0]
        curved *= np.sqrt(len(central)) / np.linalg.norm(departures)
    return knots, np.column_stack([curved, line])


def _without_outliers(values: Array) -> Array:
    low, high = np.quantile(values, _CENTRAL_QUANTILES)
    margin = _FENCE * (high - low)
    return np.asarray(values[(values >= low - margin) & (values <= high + margin)])


def _cyclic_basis(distinct: Array, size: int, grid: Array, period: float) -> tuple[Array, Array]:
    intervals = max(min(size - 1, len(np.unique(distinct % period))), _DEGREE)
    knots = period / intervals * np.arange(-_DEGREE, intervals + _DEGREE + 1)
    wrapping = np.eye(intervals)[np.arange(intervals + _DEGREE) % intervals]
    return knots, _curved(knots, wrapping, np.ones((len(wrapping), 1)), grid % period)


def _curved(knots: Array, free: Array, unpenalised: Array, grid: Array) -> Array:
    """Functions among the `free` coefficients' whose penalty is a sum of squares.

    On the `grid` they are orthogonal to the `unpenalised` ones, and their squares average 1 in all.
    """
    inner = knots[_DEGREE:-_DEGREE]
    gaps = np.diff(inner)
    # A second derivative is straight between knots, so two Gauss nodes integrate its square.
    nodes = (inner[:-1] + np.outer(0.5 + np.array([-1, 1]) / np.sqrt(12), gaps)).ravel()
    roughness = _b_spline()(knots, free, _DEGREE)(nodes, nu=2) * np.sqrt(np.tile(gaps, 2))[:, None]
    _, sizes, axes = np.linalg.svd(roughness)
    count = free.shape[1] - unpenalised.shape[1]
    curved = free @ axes[:count].T / sizes[:count]
    on_grid = _b_spline().design_matrix(grid, knots, _DEGREE, extrapolate=True)
    curved -= unpenalised @ np.linalg.lstsq(on_grid @ unpenalised, on_grid @ curved)[0]
    return np.asarray(curved * np.sqrt(len(grid)) / np.linalg.norm(on_grid @ curved))


def _b_spline() -> Any:
    """SciPy's class, whose import takes a tenth of a second that only curves should pay."""
    from scipy.interpolate import BSpline

    return BSpline
