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
# The default prior of phi is too wide to simulate from, so this one is stated.
PHI_MEAN, PHI_SD = 1.0, 0.6
LOG_THETA_MEAN, SLOPE_SD, LKJ = 1.0, 0.5, 2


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
    slopes: bool = False
    """Whether each site has its own slope in x, correlated with its intercept."""
    formulas: bool = False
    """Whether the zeros and the dispersion, where the family has them, depend on x."""

    @property
    def _formulas(self) -> dict[str, str]:
        has = {"zeros": has_zeros(self.family), "dispersion": has_theta(self.family)}
        return {part: "~ x" for part in has if has[part] and self.formulas}

    @property
    def _positives(self) -> dict[str, tuple[float, float]]:
        """Normal priors that are truncated at 0. One on the slopes' SD puts the intercepts at 0."""
        positives = {"sd(x|site)": (0.0, SLOPE_SD)} if self.slopes else {}
        return positives | ({"phi": (PHI_MEAN, PHI_SD)} if "generalised" in self.family else {})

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
        if "dispersion" in self._formulas:
            normals["dispersion:Intercept"] = (LOG_THETA_MEAN, 1.0)
        return normals | {f"{part}:x": (0.0, SLOPE_SD) for part in self._formulas}

    def draw_parameters(self, rng: np.random.Generator, count: int | None = None) -> dict[str, Any]:
        drawn = {name: rng.normal(*normal, count) for name, normal in self._normals.items()}
        if self.stated:
            mass = special.stdtr(STATED_DF, STATED_MEAN / STATED_SD)
            deviate = special.stdtrit(STATED_DF, mass * rng.random(count))
            drawn["theta"] = STATED_MEAN - STATED_SD * deviate
        elif has_theta(self.family) and not self.formulas:
            is_linear = self.family.endswith("_1")
            cauchy, exponential = rng.standard_cauchy, rng.standard_exponential
            drawn["theta"] = np.abs(cauchy(count)) if is_linear else exponential(count) ** -2
        for name, (mean, sd) in self._positives.items():
            drawn[name] = mean - sd * special.ndtri(special.ndtr(mean / sd) * rng.random(count))
        if self.slopes:
            drawn["cor(Intercept,x|site)"] = 2 * rng.beta(LKJ, LKJ, count) - 1
        return drawn | {f"sd({name})": np.abs(rng.standard_normal(count)) for name in self.groups}

    def log_mean(self, parameters: dict[str, Any], rows: Table) -> np.ndarray:
        """Without group effects. Parameters are numbers, or columns of draws."""
        slopes = parameters["x"] * rows["x"] + parameters["treated"] * rows["treated"]
        return np.log(rows["exposure"]) + parameters["Intercept"] + slopes

    def counts(self, parameters: dict[str, Any], rows: Table, effects: Any) -> Counts:
        mean = np.exp(self.log_mean(parameters, rows) + effects)
        level = parameters.get("zeros:Intercept", -np.inf)
        theta = parameters.get("theta", parameters.get("phi", np.inf))
        if "zeros" in self._formulas:
            level = level + parameters["zeros:x"] * rows["x"]
        if "dispersion" in self._formulas:
            theta = np.exp(
                parameters["dispersion:Intercept"] + parameters["dispersion:x"] * rows["x"]
            )
        is_hurdle = self.family.startswith("hurdle")  # the exposure enters that, by its own link
        zero = np.exp(-rows["exposure"] * np.exp(-level)) if is_hurdle else special.expit(level)
        return Counts(self.family, mean, theta, zero)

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
            scores = rng.standard_normal(size.levels + 1)
            effects += truth[f"sd({name})"] * scores[rows[name]]
            if self.slopes and name == "site":
                shared = truth["cor(Intercept,x|site)"]
                scores = shared * scores + np.sqrt(1 - shared**2) * rng.standard_normal(len(scores))
                effects += truth["sd(x|site)"] * scores[rows[name]] * rows["x"]
        rows["count"] = self.counts(truth, rows, effects).sample(rng)
        fitted = {name: column[: size.rows] for name, column in rows.items()}
        new = {name: column[size.rows :] for name, column in rows.items()}
        return DataSet(truth, effects[: size.rows], fitted, new)

    def fit(self, rows: Table, seed: int, **options: Any) -> cb.RegressionFit:
        """Warnings are silenced, since `converged` is recorded instead."""
        normals = self._normals | self._positives
        prior = {name: cb.priors.Normal(mean=m, sd=s) for name, (m, s) in normals.items()}
        if self.stated:
            prior["theta"] = cb.priors.StudentT(df=STATED_DF, mean=STATED_MEAN, scale=STATED_SD)
        formula = " + ".join(["count ~ x + treated", *(f"(1 | {name})" for name in self.groups)])
        formula = formula.replace("(1 | site)", "(x | site)") if self.slopes else formula
        with warnings.catch_warnings(action="ignore", category=cb.FitWarning):
            return cb.regress(
                formula,
                rows,
                exposure="exposure",
                family=self.family,
                errors="model",
                prior=prior,
                seed=seed,
                **self._formulas,
                **options,
            )
