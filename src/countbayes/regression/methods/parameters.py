"""What a fit has learned about its parameters, and the tables that show it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtr

from countbayes.errors import InputError, check_limit, listed, tail_probabilities
from countbayes.inference.chains import MAX_STORED_VALUES, Chains, Plan, summarise
from countbayes.inference.gaussian import Gaussian
from countbayes.numerics import Array
from countbayes.numerics.threads import numerical
from countbayes.regression.data.collinearity import NEGLIGIBLE
from countbayes.regression.methods.mle import Estimate, estimate
from countbayes.regression.methods.stretch import DRAWS_LEVEL, Stretch
from countbayes.regression.model.problem import Problem
from countbayes.results import Immutable

GAUSSIAN_DRAWS = 4000


@dataclass(frozen=True, eq=False)
class Parameters(Immutable):
    """Coefficients of the user's columns, in the family's order, with theta as its log."""

    names: list[str]
    order: Array
    """The order in which they are shown."""
    is_logged: Array
    """Theta and the groups' SDs."""
    gaussian: Gaussian
    chains: Chains | None
    draw_count: int
    seed: int
    directions: list[Array] = field(default_factory=list)
    """The MLE runs to infinity along each of these; earlier ones dominate."""
    extremes: dict[int, float] = field(default_factory=dict)
    """Estimates that are infinite, or NaN because the data do not determine them."""
    notes: tuple[str, ...] = ()
    dropped: int = 0
    undetermined: Array | None = None
    """Columns that span the directions along which the MLE could be anywhere."""
    stretch: Stretch | None = None
    """For errors other than the model's own. `gaussian` and `chains` are from before it."""
    saved_draws: Array | None = None
    """Gaussian draws from a file, since NumPy's random streams may change between releases."""

    @property
    def rank(self) -> int:
        return len(self.names) - self.dropped

    @staticmethod
    def layout(problem: Problem) -> tuple[Array, Array]:
        kinds = np.repeat(
            [*problem.predictors], [len(p.names) for p in problem.predictors.values()]
        )
        dispersion = kinds == "dispersion"
        return np.argsort(dispersion, kind="stable"), dispersion & (
            np.array(problem.names) == "theta"
        )

    @classmethod
    def from_posterior(
        cls,
        problem: Problem,
        laplace: Gaussian,
        chains: Chains | None,
        draws: int | None,
        seed: int,
    ) -> "Parameters":
        gaussian = Gaussian(problem.to_user @ laplace.mean, problem.to_user @ laplace.root)
        return cls(
            problem.names, *cls.layout(problem), gaussian, chains, draws or GAUSSIAN_DRAWS, seed
        )

    @classmethod
    def from_estimate(
        cls, problem: Problem, found: Estimate, draws: int | None, seed: int
    ) -> "Parameters":
        def to_user(vectors: Array) -> Array:
            moved = problem.to_user @ vectors
            return np.where(
                np.abs(moved) > NEGLIGIBLE * (abs(problem.to_user) @ np.abs(vectors)), moved, 0
            )

        names, notes = problem.names, []
        directions = [to_user(direction) for direction in found.directions]
        lost = np.flatnonzero(to_user(found.undetermined).any(1))
        extremes = dict.fromkeys(map(int, lost), np.nan)
        for direction in reversed(directions):
            extremes |= {int(j): np.inf * np.sign(direction[j]) for j in lost if direction[j]}
        finite = cls.from_posterior(problem, found.gaussian, None, draws, seed)
        # An infinite theta is the Poisson fit: an ordinary answer that needs no warning.
        odd = [names[j] for j, value in extremes.items() if not (finite.is_logged[j] and value > 0)]
        if odd:
            cause = f": {found.separated:,} separated rows have a fitted mean of 0"
            cause = cause if found.separated else ""
            notes.append(
                f"No finite maximum likelihood estimate exists for {listed(odd)}{cause}. "
                "A prior gives finite answers: use method='auto'."
            )
        if len(dropped := np.flatnonzero(found.collinear)):
            extremes |= dict.fromkeys(map(int, dropped), np.nan)
            where = " among the positive counts (try it in zeros=)" * problem.family.floor
            shown = listed(names[j] for j in dropped)
            notes.append(f"Dropped as collinear with earlier columns{where}: {shown}.")
        if found.log_series:
            notes.append(
                "The positive counts have so long a tail that 'theta' and the intercept fall "
                "without end. A prior gives finite answers: use method='auto'."
            )
        return replace(
            finite,
            directions=directions,
            extremes=extremes,
            notes=tuple(notes),
            dropped=len(dropped),
            undetermined=to_user(np.hstack([found.undetermined, found.aliased])),
        )

    @cached_property
    def own_draws(self) -> Array:
        """The model's own, shaped (chain, draw, parameter); only the finite part of an MLE."""
        if self.chains is not None:
            return self.chains.draws
        if self.saved_draws is not None:
            return self.saved_draws
        return self.gaussian.balanced_draws(self.draw_count, np.random.default_rng(self.seed))[None]

    @cached_property
    def draws(self) -> Array:
        """Those that users see, which follow the errors."""
        return self._stretched_draws(DRAWS_LEVEL)

    def draws_at(self, level: float) -> Array:
        """Draws whose intervals of this `level` are the t intervals, if the errors have those."""
        same = self.t_factor(level) == self.t_factor(DRAWS_LEVEL)
        return self.draws if same else self._stretched_draws(level)

    def _stretched_draws(self, level: float) -> Array:
        if self.stretch is None:
            return self.own_draws
        deviations = self.stretch.apply(self.own_draws - self.point)
        return np.asarray(self.point + deviations * self._t_factors(level))

    def t_factor(self, level: float) -> float:
        """How much wider an interval is than the normal one with the same SD."""
        tail_probabilities(level)
        return 1.0 if self.stretch is None else self.stretch.t_factor(level)

    def _t_factors(self, level: float) -> Array:
        return np.where(self.is_logged, 1, self.t_factor(level))

    @cached_property
    def root(self) -> Array:
        """Of the Gaussian's covariance, under the errors."""
        root = self.gaussian.root
        return root if self.stretch is None else self.stretch.apply(root.T).T

    @cached_property
    @numerical
    def medians(self) -> list[int]:
        """Where `point` is a median: near the Poisson, theta's tail is too long to have a mean."""
        logged = np.flatnonzero(self.is_logged) if self.chains else ()
        thetas = {
            int(j): np.exp(self.own_draws[..., j]) for j in logged if self.names[j] == "theta"
        }
        return [j for j, values in thetas.items() if not values.std() < values.mean()]

    @cached_property
    def point(self) -> Array:
        """The finite part of the estimate that the summary shows."""
        if self.chains is None:
            return self.gaussian.mean
        point = self.own_draws.mean((0, 1))
        for j in np.flatnonzero(self.is_logged):
            values = np.exp(self.own_draws[..., j])
            point[j] = np.log(np.median(values) if j in self.medians else values.mean())
        return np.asarray(point)

    def shown(self, values: Array) -> Array:
        """Parameter vectors as users see them."""
        values = values.copy()
        values[..., list(self.extremes)] = list(self.extremes.values())
        values[..., self.is_logged] = np.exp(values[..., self.is_logged])
        return values[..., self.order]

    @property
    def index(self) -> pd.Index:
        return pd.Index([self.names[j] for j in self.order], name="parameter")

    def covariance(self, root: Array | None = None) -> Array:
        if self.chains is not None:
            draws = self.shown(self.draws) / self._t_factors(DRAWS_LEVEL)[self.order]
            return np.atleast_2d(np.cov(draws.reshape(-1, len(self.names)).T))
        root = self._shown_root(root)
        return np.asarray(root @ root.T)

    def _shown_root(self, root: Array | None) -> Array:
        """By the delta method; NaN where there is no finite estimate."""
        slopes = np.where(self.is_logged, np.exp(self.point), 1)
        slopes[list(self.extremes)] = np.nan
        root = self.root if root is None else root
        return np.asarray((np.pad(root, ((0, 0), (0, 1))) * slopes[:, None])[self.order])

    def table(self, level: float, root: Array | None = None, tests: bool = False) -> pd.DataFrame:
        """`tests` adds Wald tests of zero, which is no hypothesis for theta."""
        estimate = self.shown(self.point)
        if self.chains is not None:
            found = self.chains.diagnostics
            table = summarise(self.shown(self.draws_at(level)), level).set_axis(self.index)
            sd = table["sd"] / self._t_factors(level)[self.order]
            return table.assign(
                estimate=estimate,
                sd=sd.mask([self._has_infinite_sd(j) for j in self.order], np.inf),
                ess=found.ess[self.order],
                r_hat=found.r_hat[self.order],
            )
        linear_sd = np.linalg.norm(self.root if root is None else root, axis=1)
        linear_sd *= self._t_factors(level)
        sd = np.linalg.norm(self._shown_root(root), axis=1)
        lower, upper = (
            self.shown(self.point + ndtri(q) * linear_sd) + 0 * sd
            for q in tail_probabilities(level)
        )
        columns = {"estimate": estimate, "sd": sd, "lower": lower, "upper": upper}
        if tests:
            z = np.where(self.is_logged[self.order], np.nan, estimate / sd)
            df = np.inf if self.stretch is None else self.stretch.df
            tails = ndtr(-np.abs(z)) if df == np.inf else stdtr(df, -np.abs(z))
            columns |= {"z": z, "p_value": 2 * tails}
        return pd.DataFrame(columns, index=self.index)

    def _has_infinite_sd(self, j: int) -> bool:
        """Whether the tail index, by Hill's estimate from the top 5% of draws, is below 2."""
        if j not in self.medians:
            return False
        logs = self.draws[..., j]
        threshold = np.quantile(logs, 0.95)
        return bool((logs[logs >= threshold] - threshold).mean() > 0.5)


def exponentiated(table: pd.DataFrame) -> pd.DataFrame:
    """A Gaussian summary of β as one of exp(β), with delta-method SDs."""
    ratios = np.exp(table[["estimate", "lower", "upper"]])
    return table.assign(**ratios, sd=ratios["estimate"] * table["sd"])


def check_draws(plan: Plan, method: object, parameters: int) -> None:
    """Chains can fall back on the Laplace fit; Gaussian draws can only be fewer."""
    if method in ("mle", "laplace"):
        asked = (plan.draws or 0) * parameters
        check_limit("values (draws × parameters)", asked, MAX_STORED_VALUES, "Ask for fewer draws.")
    else:
        plan.check_size(parameters, "Ask for fewer draws or chains, or use method='laplace'.")


def determined_estimate(problem: Problem, start: Array, purpose: str) -> Array:
    """The Poisson MLE, for a `purpose` that has no way to drop a column or to reach infinity."""
    poisson = problem.with_family("poisson")
    found = estimate(poisson, start[: len(poisson.names)])
    if extremes := Parameters.from_estimate(poisson, found, None, 0).extremes:
        collinear = np.flatnonzero(found.collinear)
        names = listed(poisson.names[j] for j in (collinear if len(collinear) else extremes))
        cause = (
            f"the data make {names} collinear with earlier columns. Remove those terms"
            if len(collinear)
            else f"no finite estimate exists for {names}. Remove those terms, or pool levels that "
            "have no events"
        )
        raise InputError(f"{purpose} needs every coefficient determined, but {cause}.")
    return found.gaussian.mean
