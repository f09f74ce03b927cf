"""The Laplace fit: a Gaussian at the posterior's mode."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtr

from countbayes.errors import InputError, tail_probabilities
from countbayes.inference.bfgs import QuasiNewton
from countbayes.inference.gaussian import Gaussian
from countbayes.inference.newton import Derivatives, Maximum, maximise
from countbayes.numerics import Array
from countbayes.progress import report
from countbayes.regression.methods.climb import climb
from countbayes.regression.methods.estimate import Estimate
from countbayes.regression.model.layout import Layout
from countbayes.regression.model.marginal import Marginal
from countbayes.regression.model.posterior import Posterior
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors.joint import JointPrior

# The default number of draws is the most, unless their effects would exceed this many values.
_MOST_DRAWS = 4000
_FEWEST_DRAWS = 200
_EFFECT_VALUES = 2e7
_DIFFERENCE = 1e-6
# A curvature below this fraction of the largest may be rounding.
_FLAT = 1e-10
# BFGS takes several times as many steps as Newton's method. It pays from this many entries in a
# row, if a curvature also costs this many of the solves that each step needs.
_MANY_ENTRIES = 300
_SOLVES_A_CURVATURE = 4
_MOST_GRADIENTS = 40


def find_mode(
    problem: Problem, prior: JointPrior, start: Array, *, precise: bool = True
) -> Maximum:
    """With any effects integrated out. If not `precise`, it need only be good enough for chains."""
    max_step = problem.layout.max_step()
    if problem.layout.terms:
        marginal = Marginal(problem.likelihood, problem.layout, is_exact=precise)
        return climb(marginal, start, max_step, prior, precise=precise)

    def objective(point: Array) -> Derivatives:
        report("Finding the maximum")
        data = problem.summed.derivatives(point)
        belief = prior.derivatives(point)
        return data[0] + belief[0], data[1] + belief[1], data[2] + belief[2]

    if _has_dear_curvature(problem):
        posterior = Posterior(problem.summed, prior)
        if problem.family.name == "poisson":  # X' X is at hand, and BFGS soon learns the means
            mean_count = problem.totals.events / problem.totals.weight
            curvature = mean_count * problem.gram() + prior.derivatives(start)[2]
        else:
            curvature = objective(start)[2]
        start = _approach(posterior, start, curvature, max_step)
    return maximise(objective, start, max_step=max_step)


def _has_dear_curvature(problem: Problem) -> bool:
    """Whether summing X' W X costs far more than a gradient does, and than solving with it."""
    rows = problem.totals.rows
    entries_a_row = problem.totals.size / np.dtype(float).itemsize / rows
    is_tall = rows * entries_a_row**2 > _SOLVES_A_CURVATURE * problem.layout.size**3
    return bool(entries_a_row >= _MANY_ENTRIES and is_tall)


def _approach(posterior: Posterior, start: Array, curvature: Array, max_step: Array) -> Array:
    """Near the mode by gradients alone, so that Newton's method need only confirm it."""

    def function(point: Array) -> tuple[float, Array]:
        report("Finding the maximum")
        values, gradients = posterior.with_gradient(point[None])
        return float(values[0]), gradients[0]

    try:
        np.linalg.cholesky(curvature)
    except np.linalg.LinAlgError:  # BFGS must start from a peak's curvature
        return start
    objective = QuasiNewton(function, curvature)
    return maximise(objective, start, max_step=max_step, max_evaluations=_MOST_GRADIENTS).polished


def gaussian_at(mode: Maximum) -> tuple[Gaussian, bool]:
    """The Laplace fit, and whether it lies at a smooth peak. Refuses a mode that is flat."""
    with suppress(np.linalg.LinAlgError):
        return Gaussian.from_curvature(mode.polished, mode.curvature), bool(mode.converged)
    try:
        # A peak can be a corner, as where one more count becomes possible. Chains can start there.
        sizes, axes = np.linalg.eigh(mode.curvature)
        is_corner = sizes[0] < 0 and np.abs(sizes).min() > _FLAT * np.abs(sizes).max()
        mirrored = axes * np.abs(sizes) @ axes.T if is_corner else mode.curvature
        return Gaussian.from_curvature(mode.point, mirrored), False
    except np.linalg.LinAlgError:
        raise InputError(
            "The posterior has no clear peak. Leave start out, use a tighter prior, or remove "
            "columns or groups that repeat others."
        ) from None


def default_draws(layout: Layout) -> int:
    """The number of Gaussian draws, which is lower if each has very many effects."""
    return int(np.clip(_EFFECT_VALUES / max(layout.effect_count, 1), _FEWEST_DRAWS, _MOST_DRAWS))


@dataclass(frozen=True, eq=False, kw_only=True)
class LaplaceEstimate(Estimate):
    """Its summary is analytic: SDs by the delta method, and intervals from the link's scale."""

    method = "laplace"
    title = "Laplace approximation"

    at_mode: bool = True
    draw_count: int | None = None
    seed: int = 0
    saved_draws: Array | None = None
    """From a file, since NumPy's random streams may change between releases."""

    @property
    def converged(self) -> bool:
        return self.at_mode

    @property
    def point(self) -> Array:
        return self.gaussian.mean

    @cached_property
    def own_draws(self) -> Array:
        if self.saved_draws is not None:
            return self.saved_draws
        count = self.draw_count or default_draws(self.layout)
        return self.gaussian.balanced_draws(count, np.random.default_rng(self.seed))[None]

    @cached_property
    def root(self) -> Array:
        """Of the covariance, under the errors."""
        root = self.gaussian.root
        return root if self.stretch is None else self.stretch.apply(root.T).T

    def complaint(self) -> str:
        return "Newton's method found no maximum. Simplify the model."

    def _linked_root(self) -> Array:
        """NaN in the rows of parameters that have no finite estimate."""
        layout = self.layout
        root = self.root.copy()
        for term, at in zip(layout.terms, layout.hyperparameters, strict=True):
            steps = _DIFFERENCE * np.eye(len(term.names))
            changes = term.to_user(self.point[at] + steps) - term.to_user(self.point[at] - steps)
            root[at] = changes.T / (2 * _DIFFERENCE) @ root[at]
        root = np.pad(root, ((0, 0), (0, 1)))  # so that there is a column to mark
        root[~np.isfinite(self.linked(self.point))] = np.nan
        return root

    def covariance(self) -> Array:
        root = self._linked_root() * self.layout.slopes(self.linked(self.point))[:, None]
        return np.asarray(root[self.layout.order] @ root[self.layout.order].T)

    def table(self, level: float) -> pd.DataFrame:
        layout = self.layout
        centre = self.linked(self.point)
        sds = np.linalg.norm(self._linked_root(), axis=1)
        lower, upper = (
            layout.constrained(centre + ndtri(q) * sds * self._t_factors(level))
            for q in tail_probabilities(level)
        )
        table = np.array([layout.constrained(centre), sds * layout.slopes(centre), lower, upper])
        columns = ["estimate", "sd", "lower", "upper"]
        return pd.DataFrame(table.T[layout.order], layout.index, columns)

    def with_tests(self, table: pd.DataFrame) -> pd.DataFrame:
        """Adds Wald tests of zero, which is no hypothesis for a variance."""
        estimate, sd = table.to_numpy().T[:2]
        z = np.where(self.layout.is_variance[self.layout.order], np.nan, estimate / sd)
        df = np.inf if self.stretch is None else self.stretch.df
        tails = ndtr(-np.abs(z)) if df == np.inf else stdtr(df, -np.abs(z))
        columns = [*table.columns, "z", "p_value"]
        return pd.DataFrame(np.column_stack([table, z, 2 * tails]), table.index, columns)

    def rate_ratios(self, level: float) -> pd.DataFrame:
        return exponentiated(self.table(level).iloc[self.layout.predictors["mean"]])


def exponentiated(table: pd.DataFrame) -> pd.DataFrame:
    """A Gaussian summary of β as one of exp(β), with delta-method SDs."""
    ratios = np.exp(table[["estimate", "lower", "upper"]])
    return table.assign(**ratios, sd=ratios["estimate"] * table["sd"])
