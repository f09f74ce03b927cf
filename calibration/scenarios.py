"""Models with fixed priors, from which both the truth and the data are drawn."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

import countbayes as cb
from calibration.families import Counts, has_theta, has_zeros

NEW_ROWS = 4
Table = dict[str, np.ndarray]


class Size(NamedTuple):
    rows: int
    log_rate: float
    """The prior mean of the intercept."""
    intercept_sd: float
    slope_sd: float
    treated_share: float
    levels: int
    """Of the largest grouping factor."""


SIZES = {
    "easy": Size(60, 2.0, 0.5, 0.5, 0.5, 10),
    "small": Size(8, 0.5, 1.0, 1.0, 0.5, 4),
    "sparse": Size(30, -2.5, 1.5, 1.5, 0.1, 10),
}
ZEROS_MEAN, ZEROS_SD = -0.5, 1.0
STATED_MEAN, STATED_SD, STATED_DF = 1.0, 2.0, 5.0


class DataSet(NamedTuple):
    truth: dict[str, float]
    effects: np.ndarray
    """For each fitted row, the sum of its groups' effects."""
    fitted: Table
    new: Table
    """Further rows. With groups, the last has levels that the fitted rows lack."""


@dataclass(frozen=True)
class Scenario:
    """Theta and the groups' SDs keep their default priors, unless `stated` gives theta another."""

    family: str
    size: str
    groups: tuple[str, ...] = ()
    """Any of "site", "region" (in which sites nest) and "year" (crossed with both)."""
    stated: bool = False

    @property
    def _normals(self) -> dict[str, tuple[float, float]]:
        size = SIZES[self.size]
        normals = {
            "Intercept": (size.log_rate, size.intercept_sd),
            "x": (0.0, size.slope_sd / 2),
            "treated": (0.0, size.slope_sd),
        }
        if has_zeros(self.family):
            normals["zeros:Intercept"] = (ZEROS_MEAN, ZEROS_SD)
        return normals

    def draw_parameters(self, rng: np.random.Generator, count: int | None = None) -> dict[str, Any]:
        drawn = {name: rng.normal(*normal, count) for name, normal in self._normals.items()}
        if self.stated:
            mass = special.stdtr(STATED_DF, STATED_MEAN / STATED_SD)
            deviate = special.stdtrit(STATED_DF, mass * rng.random(count))
            drawn["theta"] = STATED_MEAN - STATED_SD * deviate
        elif has_theta(self.family):
            drawn["theta"] = rng.standard_exponential(count) ** -2
        return drawn | {f"sd({name})": np.abs(rng.standard_normal(count)) for name in self.groups}

    def log_mean(self, parameters: dict[str, Any], rows: Table) -> np.ndarray:
        """Without group effects. Parameters are numbers, or columns of draws."""
        slopes = parameters["x"] * rows["x"] + parameters["treated"] * rows["treated"]
        return np.log(rows["exposure"]) + parameters["Intercept"] + slopes

    def counts(self, parameters: dict[str, Any], rows: Table, effects: Any) -> Counts:
        mean = np.exp(self.log_mean(parameters, rows) + effects)
        level = parameters.get("zeros:Intercept", -np.inf)
        is_hurdle = self.family.startswith("hurdle")  # the exposure enters that, by its own link
        zero = np.exp(-rows["exposure"] * np.exp(-level)) if is_hurdle else special.expit(level)
        return Counts(self.family, mean, parameters.get("theta", np.inf), zero)

    def simulate(self, rng: np.random.Generator) -> DataSet:
        size, truth = SIZES[self.size], self.draw_parameters(rng)
        place = np.arange(size.rows + NEW_ROWS)
        rows = {
            "x": rng.uniform(-1, 2, len(place)),
            "treated": 1.0 * (rng.permutation(size.rows) < size.treated_share * size.rows),
            "exposure": rng.uniform(0.5, 2, len(place)),
        }
        rows["treated"] = np.r_[rows["treated"], np.arange(NEW_ROWS) % 2]
        site = place % size.levels
        codes = {"site": site, "region": site // 2, "year": rng.permutation(size.rows) % 3}
        codes["year"] = np.resize(codes["year"], len(place))
        effects = np.zeros(len(place))
        for name in self.groups:
            rows[name] = np.r_[codes[name][:-1], size.levels]
            effects += rng.normal(0, truth[f"sd({name})"], size.levels + 1)[rows[name]]
        rows["count"] = self.counts(truth, rows, effects).sample(rng)
        fitted = {name: column[: size.rows] for name, column in rows.items()}
        new = {name: column[size.rows :] for name, column in rows.items()}
        return DataSet(truth, effects[: size.rows], fitted, new)

    def fit(self, rows: Table, seed: int, **options: Any) -> cb.RegressionFit:
        """Warnings are silenced, since `converged` is recorded instead."""
        prior = {name: cb.priors.Normal(mean=m, sd=s) for name, (m, s) in self._normals.items()}
        if self.stated:
            prior["theta"] = cb.priors.StudentT(df=STATED_DF, mean=STATED_MEAN, scale=STATED_SD)
        formula = " + ".join(["count ~ x + treated", *(f"(1 | {name})" for name in self.groups)])
        with warnings.catch_warnings(action="ignore", category=cb.FitWarning):
            return cb.regress(
                formula,
                rows,
                exposure="exposure",
                family=self.family,
                errors="model",
                prior=prior,
                seed=seed,
                **options,
            )
