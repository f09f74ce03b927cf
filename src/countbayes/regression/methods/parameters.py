"""What a fit has learned about its parameters, and the tables that show it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from countbayes.errors import InputError, check_limit, listed, tail_probabilities
from countbayes.inference.chains import MAX_STORED_VALUES, Chains, Plan, summarise
from countbayes.inference.gaussian import Gaussian
from countbayes.numerics import Array
from countbayes.numerics.threads import numerical
from countbayes.regression.methods.mle import Estimate, estimate
from countbayes.regression.model.identification import NEGLIGIBLE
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
        )

    @cached_property
    def draws(self) -> Array:
        """Shaped (chain, draw, parameter); only the finite part of an MLE."""
        if self.chains is not None:
            return self.chains.draws
        return self.gaussian.balanced_draws(self.draw_count, np.random.default_rng(self.seed))[None]

    @cached_property
    @numerical
    def medians(self) -> list[int]:
        """Where `point` is a median: near the Poisson, theta's tail is too long to have a mean."""
        logged = np.flatnonzero(self.is_logged) if self.chains else ()
        thetas = {int(j): np.exp(self.draws[..., j]) for j in logged if self.names[j] == "theta"}
        return [j for j, values in thetas.items() if not values.std() < values.mean()]

    @cached_property
    def point(self) -> Array:
        """The finite part of the estimate that the summary shows."""
        if self.chains is None:
            return self.gaussian.mean
        point = self.draws.mean((0, 1))
        for j in np.flatnonzero(self.is_logged):
            values = np.exp(self.draws[..., j])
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
            return np.atleast_2d(np.cov(self.shown(self.draws).reshape(-1, len(self.names)).T))
        root = self._shown_root(root)
        return np.asarray(root @ root.T)

    def _shown_root(self, root: Array | None) -> Array:
        """By the delta method; NaN where there is no finite estimate."""
        slopes = np.where(self.is_logged, np.exp(self.point), 1)
        slopes[list(self.extremes)] = np.nan
        root = self.gaussian.root if root is None else root
        return np.asarray((np.pad(root, ((0, 0), (0, 1))) * slopes[:, None])[self.order])

    def table(self, level: float, root: Array | None = None, tests: bool = False) -> pd.DataFrame:
        """`tests` adds Wald tests of zero, which is no hypothesis for theta."""
        estimate = self.shown(self.point)
        if self.chains is not None:
            found = self.chains.diagnostics
            table = summarise(self.shown(self.draws), level).set_axis(self.index)
            return table.assign(
                estimate=estimate,
                sd=table["sd"].mask([self._has_infinite_sd(j) for j in self.order], np.inf),
                ess=found.ess[self.order],
                r_hat=found.r_hat[self.order],
            )
        linear_sd = np.linalg.norm(self.gaussian.root if root is None else root, axis=1)
        sd = np.linalg.norm(self._shown_root(root), axis=1)
        lower, upper = (
            self.shown(self.point + ndtri(q) * linear_sd) + 0 * sd
            for q in tail_probabilities(level)
        )
        columns = {"estimate": estimate, "sd": sd, "lower": lower, "upper": upper}
        if tests:
            z = np.where(self.is_logged[self.order], np.nan, estimate / sd)
            columns |= {"z": z, "p_value": 2 * ndtr(-np.abs(z))}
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
