"""The Laplace fit and the random walk for a log density that the user writes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from countbayes.errors import InputError, tail_probabilities, warn
from countbayes.inference.chains import Chains, Plan, summarise
from countbayes.inference.differences import Batched
from countbayes.inference.metropolis import Metropolis, random_walk
from countbayes.inference.peak import find_peak
from countbayes.numerics import Array, Seed, generator
from countbayes.numerics.threads import numerical
from countbayes.results import Result

_NO_MAXIMUM = "No interior maximum of log_density was found."
# A covariance that was computed or printed may be this far from symmetric, in correlations.
_ASYMMETRY = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class LaplaceFit(Result):
    """The Gaussian at the peak of a log density, as `laplace` returns it."""

    mode: Array
    """The peak, shaped (parameters,)."""
    covariance: Array
    """The inverse of the negated Hessian at the peak, shaped (parameters, parameters)."""
    converged: bool
    """Whether the peak is an interior maximum. If not, a `FitWarning` has said so."""

    def heading(self) -> list[str]:
        """The line printed above the summary."""
        return ["Laplace approximation" + ("" if self.converged else " (NOT CONVERGED)")]

    def summary(self, *, level: float = 0.95) -> pd.DataFrame:
        """The estimate and interval of each parameter.

        Parameters
        ----------
        level : float, default 0.95
            The probability inside the equal-tailed intervals.

        Returns
        -------
        DataFrame
            A row for each parameter: `estimate`, which is the mode, `sd`, `lower` and `upper`.
        """
        sd = np.sqrt(np.diag(self.covariance))
        lower, upper = (self.mode + ndtri(q) * sd for q in tail_probabilities(level))
        return pd.DataFrame({"estimate": self.mode, "sd": sd, "lower": lower, "upper": upper})


@dataclass(frozen=True, eq=False, repr=False)
class MetropolisFit(Result):
    """The chains of a random walk, as `sample_metropolis` returns them."""

    _chains: Chains

    @property
    def draws(self) -> Array:
        """The kept draws, shaped (chain, draw, parameter)."""
        return self._chains.draws

    @property
    def acceptance_rate(self) -> float:
        """The fraction of the proposals that were accepted."""
        return self._chains.acceptance_rate

    @property
    def converged(self) -> bool:
        """Whether R-hat and ESS meet their limits. If not, a `FitWarning` has said why."""
        return self._chains.converged

    def heading(self) -> list[str]:
        """The line printed above the summary."""
        status = "" if self.converged else " (NOT CONVERGED)"
        return [f"Random-walk Metropolis, acceptance rate {self.acceptance_rate:.0%}{status}"]

    def summary(self, *, level: float = 0.95) -> pd.DataFrame:
        """The estimate and interval of each parameter.

        Parameters
        ----------
        level : float, default 0.95
            The probability inside the equal-tailed intervals.

        Returns
        -------
        DataFrame
            A row for each parameter: `estimate`, `sd`, `lower`, `upper`, `ess` and `r_hat`.
        """
        found = self._chains.diagnostics
        return summarise(self.draws, level).assign(ess=found.ess, r_hat=found.r_hat)


@numerical
def laplace(log_density: Callable[..., Any], start: Any, *, vectorized: bool = False) -> LaplaceFit:
    """Approximate your own log density by the Gaussian at its mode.

    Parameters
    ----------
    log_density : callable
        Takes a vector of parameters and returns its log density, up to a constant. Outside the
        support it returns -inf.
    start : array of shape (parameters,)
        A point at which the density is positive.
    vectorized : bool, default False
        Whether `log_density` takes a matrix of shape (points, parameters), and returns a value for
        each point. That is much faster.

    Returns
    -------
    LaplaceFit
        The mode, and the inverse of the negated Hessian there, which is found by differences.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.laplace(lambda x: -((x[0] - 3) ** 2) / 8, start=[0])
    >>> fit.summary().round(2)
       estimate   sd  lower  upper
    0       3.0  2.0  -0.92   6.92
    """
    fit = LaplaceFit(*find_peak(*_prepare(log_density, start, vectorized)))
    if not fit.converged:
        warn(f"{_NO_MAXIMUM} Check that it has one, or move start.")
    return fit


@numerical
def sample_metropolis(
    log_density: Callable[..., Any],
    start: Any,
    *,
    covariance: Any = None,
    covariance_scale: float | None = None,
    draws: int | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    seed: Seed = None,
    vectorized: bool = False,
) -> MetropolisFit:
    """Sample your own log density by random-walk Metropolis.

    Parameters
    ----------
    log_density : callable
        Takes a vector of parameters and returns its log density, up to a constant. Outside the
        support it returns -inf.
    start : array of shape (parameters,)
        A point at which the density is positive.
    covariance : array of shape (parameters, parameters), optional
        The shape of the normal proposals. By default it is the covariance of the Laplace fit.
    covariance_scale : float, optional
        What `covariance` is multiplied by. The default is 2.38² over the number of parameters.
    draws : int, optional
        The number of draws kept over all chains. By default they run until they have converged.
    chains : int, optional
        By default 16 or, given `draws`, as many as should leave each about 100 effective draws.
    warmup : int, optional
        The discarded draws of each chain. By default the warm-up lasts until no chain is climbing.
    seed : int or numpy.random.Generator, optional
        The same seed gives the same draws.
    vectorized : bool, default False
        Whether `log_density` takes a matrix of shape (points, parameters), and returns a value for
        each point. That is much faster.

    Returns
    -------
    MetropolisFit
        The draws and their diagnostics.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.sample_metropolis(lambda x: -((x[0] - 3) ** 2) / 8, start=[0], seed=1)
    >>> fit.converged, round(fit.draws.mean()), round(fit.draws.std())
    (True, 3, 2)
    """
    method = Metropolis(covariance_scale=covariance_scale)
    plan = Plan(draws, chains, warmup)
    batched, start = _prepare(log_density, start, vectorized)
    plan.check_size(len(start), "Ask for fewer draws or chains.")
    if covariance is None:
        fit = find_peak(batched, start)
        if not fit.converged:
            raise InputError(f"{_NO_MAXIMUM} Give covariance for the proposals, or move start.")
        covariance = fit.covariance
    root = covariance_root(covariance, len(start), "covariance")
    result = random_walk(
        batched, lambda count: np.tile(start, (count, 1)), root, method, plan, generator(seed)
    )
    if not result.converged:
        warn(result.complaint())
    return MetropolisFit(result)


def covariance_root(covariance: Any, size: int, name: str) -> Array:
    """The Cholesky factor of a covariance that the user gave."""
    try:
        matrix = np.atleast_2d(np.asarray(covariance, dtype=float))
        scale = np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
        if matrix.shape == (size, size) and np.all(np.abs(matrix - matrix.T) <= _ASYMMETRY * scale):
            return np.linalg.cholesky(matrix)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a symmetric, positive definite {size} × {size} matrix.")


def _floats(values: Any) -> Array:
    """Empty if the values are not numbers."""
    try:
        return np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        return np.empty(0)


def _prepare(log_density: Callable[..., Any], start: Any, batch: bool) -> tuple[Batched, Array]:
    def batched(points: Array) -> Array:
        points = points.copy()  # the user's function may write to its argument
        values = log_density(points) if batch else [log_density(point) for point in points]
        values = _floats(values).ravel()
        if len(values) != len(points):
            raise InputError("log_density must return one number for each parameter vector.")
        if (values == np.inf).any():
            point = points[np.argmax(values == np.inf)]
            raise InputError(f"log_density is +inf at {point}. Return -inf outside the support.")
        return np.asarray(values)

    if not callable(log_density):
        raise InputError("log_density must be a function of the parameter vector.")
    start = _floats(start)
    if start.ndim != 1 or not len(start) or not np.isfinite(start).all():
        raise InputError("start must be a vector of finite numbers, one for each parameter.")
    if not np.isfinite(batched(start[None])[0]):
        raise InputError("log_density is not finite at start. Start where the density is positive.")
    return batched, start
