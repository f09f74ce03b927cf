"""`GammaMixture`: the prior on rates, whatever its family."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

from countbayes.errors import (
    InputError,
    check_between,
    tail_probabilities,
)
from countbayes.numerics import Array, Seed, generator
from countbayes.numerics.threads import map_rows, numerical
from countbayes.predictive.arguments import arguments, draw_count, probabilities
from countbayes.results import Result
from countbayes.shrinkage.model.gammas import Gammas, log_peak
from countbayes.shrinkage.model.trend import FLAT, ExposureTrend
from countbayes.tables.columns import numeric_column, refuse_rows


def parameter_column(values: Any, name: str, size: int | None = None, zero: bool = False) -> Array:
    """Finite and positive, or also 0 if `zero`. Given `size`, a scalar is repeated."""
    column = numeric_column(values, name, rows=size)
    valid = (column >= 0 if zero else column > 0) & (column < np.inf)
    cure = f"Give a finite number {'of at least' if zero else 'above'} 0."
    refuse_rows(~valid, column, name, None, cure)
    return column


def checked_rate(option: str, value: Any) -> float:
    """An option that is a rate: finite, and positive or 0."""
    is_zero = isinstance(value, Real) and value == 0
    return 0.0 if is_zero else check_between(f"{option}, unless 0,", value)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class GammaMixture(Result):
    """A distribution of rates: a mixture of gammas and point masses.

    Every fitted prior is one, and `cb.shrink` takes one as a fixed prior. The arguments are kept as
    attributes of the same names.

    Parameters
    ----------
    weights, shapes, rates : array of shape (gammas,)
        Each gamma's weight, shape and rate. Its mean is shape / rate.
    atoms, atom_weights : array of shape (point masses,)
        The place and the weight of each point mass. These weights and the gammas' together sum to
        1.

    Attributes
    ----------
    trend : ExposureTrend
        How the scale follows exposure: as (exposure / `typical`) to the `power`, with the exposure
        clipped to `lowest` and `highest`. Only the default prior can have a `power` other than 0.
        The methods then describe units of the `typical` exposure, and `at` gives any other.

    Examples
    --------
    >>> import countbayes as cb
    >>> prior = cb.GammaMixture([0.75], [2], [1], atoms=[0], atom_weights=[0.25])
    >>> prior.mean()
    1.5
    >>> prior.cdf([0, 2]).round(2).tolist()
    [0.25, 0.7]
    """

    weights: Array
    shapes: Array
    rates: Array
    atoms: Array
    atom_weights: Array
    trend: ExposureTrend

    def __init__(
        self,
        weights: Any = (),
        shapes: Any = (),
        rates: Any = (),
        atoms: Any = (),
        atom_weights: Any = (),
    ) -> None:
        weights = parameter_column(weights, "weights", zero=True)
        atoms = parameter_column(atoms, "atoms", zero=True)
        atom_weights = parameter_column(atom_weights, "atom_weights", len(atoms), zero=True)
        total = weights.sum() + atom_weights.sum()
        if abs(total - 1) > 1e-6:
            raise InputError(
                f"weights and atom_weights sum to {total:.8g}. Scale them to sum to 1."
            )
        total = 1 if abs(total - 1) < 1e-12 else total  # so that a saved prior reloads exactly
        shapes = parameter_column(shapes, "shapes", len(weights))
        rates = parameter_column(rates, "rates", len(weights))
        self._fill(weights / total, shapes, rates, atoms, atom_weights / total)

    def _fill(self, *fields: Array, trend: ExposureTrend = FLAT) -> None:
        vars(self).update(zip(self.__dataclass_fields__, (*fields, trend), strict=True))
        self.__post_init__()

    @classmethod
    def _from_gammas(cls, gammas: Gammas) -> "GammaMixture":
        """Wrap a solver's output, which needs no checks."""
        is_atom = np.isinf(gammas.shapes)
        smooth = gammas.take(~is_atom)
        atoms = gammas.take(is_atom)
        mixture = cls.__new__(cls)
        rates = smooth.shapes / smooth.means
        mixture._fill(smooth.weights, smooth.shapes, rates, atoms.means, atoms.weights)
        return mixture

    def _following(self, trend: ExposureTrend) -> "GammaMixture":
        """The same mixture, with a scale that follows exposure."""
        mixture = GammaMixture.__new__(GammaMixture)
        fields = self.weights, self.shapes, self.rates, self.atoms, self.atom_weights
        mixture._fill(*fields, trend=trend)
        return mixture

    @numerical
    def at(self, exposure: float) -> "GammaMixture":
        """The distribution of rates among units of one exposure, with no trend of its own."""
        scale = self.trend.scale(check_between("exposure", exposure))
        return GammaMixture._from_gammas(self._components().scaled(scale))

    def _as_gammas(self) -> Gammas:
        """The components of positive weight."""
        return self._components().support()

    def _components(self) -> Gammas:
        return Gammas(
            np.concatenate([self.weights, self.atom_weights]),
            np.concatenate([self.shapes / self.rates, self.atoms]),
            np.concatenate([self.shapes, np.full(len(self.atoms), np.inf)]),
        )

    def _repeated(self, times: int) -> Gammas:
        return Gammas(*(np.repeat(field[:, None], times, 1) for field in self._as_gammas()))

    @numerical
    def mean(self) -> float:
        """The mean of the rate."""
        return float(self._as_gammas().mean())

    @numerical
    def std(self) -> float:
        """The SD of the rate."""
        return float(self._as_gammas().std())

    @numerical
    def mean_log(self) -> float:
        """The mean of the log rate, which is −inf if there is a point mass at 0."""
        return float(self._as_gammas().mean_log())

    def _at(self, function: Any, t: Any) -> Array:
        points = arguments(t, "t")
        flat = points.ravel()
        width = len(self.weights) + len(self.atoms)
        values = map_rows(lambda part: function(flat[part]), len(flat), width)
        return np.asarray(values).reshape(points.shape)[()]

    @numerical
    def pdf(self, t: Any) -> Array:
        """The density at the rates `t`, in their shape. It leaves out the point masses."""
        used = self.weights > 0
        shapes = self.shapes[used, None]
        means = (self.shapes / self.rates)[used, None]

        def density(points: Array) -> Array:
            ratio = points / means
            logs = log_peak(shapes) + xlogy(shapes - 1, ratio) - shapes * (ratio - 1)
            values = self.weights[used] @ (np.exp(logs) / means)
            return np.where((points >= 0) & (points < np.inf), values, 0)

        return self._at(density, t)

    @numerical
    def cdf(self, t: Any) -> Array:
        """P(rate ≤ t), in the shape of `t`."""
        return self._at(lambda at: self._repeated(len(at)).tail(at, upper=False), t)

    @numerical
    def sf(self, t: Any) -> Array:
        """P(rate > t), in the shape of `t`."""
        return self._at(lambda at: self._repeated(len(at)).tail(at, upper=True), t)

    @numerical
    def ppf(self, q: Any) -> Array:
        """The smallest rates whose cdf reaches the probabilities `q`, in their shape."""
        levels = probabilities(q)
        single = self._repeated(1)
        values = [single.quantile(level)[0] for level in levels.ravel()]
        return np.reshape(values, levels.shape)[()]

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The (lower, upper) ends of the equal-tailed interval with probability `level`."""
        lower, upper = self.ppf(tail_probabilities(level))
        return float(lower), float(upper)

    @numerical
    def rvs(self, size: int | None = None, seed: Seed = None) -> Array:
        """Simulated rates.

        Parameters
        ----------
        size : int, optional
            The number of draws.
        seed : int or numpy.random.Generator, optional
            The same seed gives the same draws.

        Returns
        -------
        float or ndarray
            One rate, or an array of shape (size,).
        """
        draws = self._repeated(1).draw(draw_count(size, 1), generator(seed))[0]
        return draws[0] if size is None else draws  # type: ignore[no-any-return]

    def heading(self) -> list[str]:
        """The lines that are printed above the summary."""
        return [
            f"Gamma mixture with mean {self.mean():.4g} and SD {self.std():.4g}",
            *self.trend.heading(),
        ]

    @numerical
    def summary(self) -> pd.DataFrame:
        """The components of the mixture.

        Returns
        -------
        DataFrame
            Each one's `weight`, `shape`, `rate` and `mean`. A point mass has an infinite shape and
            rate.
        """
        weights, means, shapes = self._components()
        rates = np.concatenate([self.rates, np.full(len(self.atoms), np.inf)])
        return pd.DataFrame({"weight": weights, "shape": shapes, "rate": rates, "mean": means})

    def _preview(self) -> pd.DataFrame:
        return self.summary().query("weight > 0")
