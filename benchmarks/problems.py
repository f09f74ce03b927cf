"""The data that both sides of a benchmark are given."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import countbayes as cb

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
NORMAL_PRIORS = {"mean": (0.0, 2.5), "theta": (0.0, 5.0)}


@dataclass(frozen=True)
class Regression:
    """The counts are the table's first column, and all but `exposure` of the rest predict them."""

    table: pd.DataFrame
    priors: dict
    """As `compile_model` takes them."""
    family: str = "poisson"
    exposure: str | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name in self.table.columns[1:] if name != self.exposure]

    @property
    def predictors(self) -> str:
        return f"~ 0 + {' + '.join(self.columns)}"

    @property
    def formula(self) -> str:
        return f"{self.table.columns[0]} {self.predictors}"

    @property
    def design(self) -> np.ndarray:
        return self.table[self.columns].to_numpy(float)

    @property
    def counts(self) -> np.ndarray:
        return self.table.iloc[:, 0].to_numpy(int)

    @property
    def offset(self) -> np.ndarray | float:
        return np.log(self.table[self.exposure].to_numpy()) if self.exposure else 0.0


def ebay() -> Regression:
    """Under Zellner's prior with g = 100."""
    problem = Regression(pd.read_csv(DATA / "ebay.dat", sep=r"\s+"), {})
    covariance = 100 * np.linalg.inv(problem.design.T @ problem.design)
    return replace(problem, priors={"mean": (0.0, covariance)})


def roaches() -> Regression:
    table = pd.read_csv(DATA / "roaches.csv")
    table = table.assign(roach1=table["roach1"] / 100, one=1.0)  # scaled as in rstanarm's vignette
    return Regression(table, NORMAL_PRIORS, "negative_binomial", "exposure2")


def simulated(family: str, rows: int = 100_000) -> Regression:
    """An intercept and 19 normal columns; a negative binomial has theta 2."""
    rng = np.random.default_rng(1)
    design = np.column_stack([np.ones(rows), rng.standard_normal((rows, 19))])
    mean = np.exp(design @ np.r_[0.5, rng.normal(0, 0.1, 19)])
    table = pd.DataFrame(design).add_prefix("x")
    table.insert(0, "y", rng.poisson(mean if family == "poisson" else rng.gamma(2, mean / 2)))
    return Regression(table, NORMAL_PRIORS, family)


def tall(rows: int, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """Poisson counts `y` and 19 normal columns, made without a second copy; and the true slopes."""
    rng, slopes = np.random.default_rng([2, seed]), np.linspace(-0.15, 0.15, 19)
    columns = rng.standard_normal((19, rows))
    counts = rng.poisson(np.exp(0.5 + slopes @ columns))
    table = {"y": counts} | {f"x{j}": column for j, column in enumerate(columns)}
    return pd.DataFrame(table, copy=False), slopes


def motor() -> pd.DataFrame:
    factors = dict.fromkeys(["Area", "VehBrand", "VehGas", "Region"], "category")
    table = pd.read_csv(DATA / "freMTPL2freq.csv.gz", dtype=factors).drop(columns="IDpol")
    return table.assign(Density=np.log(table["Density"]))


def many_levels(rows: int, levels: int, slope: float) -> pd.DataFrame:
    """Counts `y` by a column `x` and a factor `level`."""
    rng = np.random.default_rng(1)
    level, x = rng.integers(levels, size=rows), rng.standard_normal(rows)
    counts = rng.poisson(np.exp(rng.normal(0, 0.5, levels)[level] + slope * x))
    return pd.DataFrame({"y": counts, "x": x, "level": pd.Categorical(level)})


def exponential_rates(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Counts and distinct exposures, with rates from the prior behind simulated_rates.csv."""
    rng, prior = np.random.default_rng(1), pd.read_csv(DATA / "simulated_rates_prior.csv")
    rates = rng.choice(prior["rate"], rows, p=prior["weight"] / prior["weight"].sum())
    exposure = rng.lognormal(np.log(10), 0.8, rows)
    return rng.poisson(exposure * rng.exponential(1 / rates)), exposure


def peaked_rates(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts, exposures and true rates. Both gammas have mode 1, as ashrink's priors do."""
    rng = np.random.default_rng(1)
    strength = rng.choice([16, 1], rows, p=[0.8, 0.2])
    truth, exposure = rng.gamma(1 + strength, 1 / strength), rng.lognormal(1.2, 0.8, rows)
    return rng.poisson(exposure * truth), exposure, truth


@dataclass(frozen=True)
class Grouped:
    """Counts `y`, the columns that name `groups`, and a design in all the other columns."""

    table: pd.DataFrame
    groups: list[str]
    slope: str | None = None
    """A column of mean 0 and SD 0.5 whose slope varies with the first group."""
    zeros: tuple[str, ...] = ()
    """The columns that predict inflated zeros."""

    @property
    def columns(self) -> list[str]:
        return [name for name in self.table if name not in ("y", *self.groups)]

    @property
    def fixed(self) -> str:
        return "y ~ 0 + " + " + ".join(f"`{name}`" for name in self.columns)

    @property
    def formula(self) -> str:
        terms = [f"(1 | {name})" for name in self.groups]
        if self.slope:
            terms[0] = f"({self.slope} | {self.groups[0]})"
        return " + ".join([self.fixed, *terms])


def one_group(rows: int = 100_000, levels: int = 5000) -> Grouped:
    """An intercept, nine normal columns of slope 0.1, and effects of SD 0.5."""
    rng = np.random.default_rng(1)
    table = pd.DataFrame({f"x{j}": rng.standard_normal(rows) if j else 1.0 for j in range(10)})
    unit = rng.integers(levels, size=rows)
    mean = np.exp(0.2 + 0.1 * table.sum(axis=1) + rng.normal(0, 0.5, levels)[unit])
    return Grouped(table.assign(y=rng.poisson(mean), unit=unit), ["unit"])


def crossed_groups(levels: int) -> Grouped:
    """Two factors dealt at random, with 20 rows a level and effects of SD 0.5 and 0.3."""
    rng, rows = np.random.default_rng(1), 20 * levels
    table = pd.DataFrame({"one": 1.0, "x": rng.standard_normal(rows)})
    log_mean = 0.5 + 0.2 * table["x"]
    for name, sd in (("first", 0.5), ("second", 0.3)):
        table[name] = rng.integers(levels, size=rows)
        log_mean += rng.normal(0, sd, levels)[table[name]]
    return Grouped(table.assign(y=rng.poisson(np.exp(log_mean))), ["first", "second"])


def random_slopes(rows: int = 100_000, levels: int = 5000) -> Grouped:
    """Intercepts and slopes of SD 0.5 and 0.4, with a correlation of 0.3."""
    rng = np.random.default_rng(1)
    unit, x = rng.integers(levels, size=rows), rng.normal(0, 0.5, rows)
    effects = rng.multivariate_normal([0.5, 0.3], [[0.25, 0.06], [0.06, 0.16]], levels)[unit]
    counts = rng.poisson(np.exp(effects[:, 0] + effects[:, 1] * x))
    return Grouped(pd.DataFrame({"one": 1.0, "x": x, "y": counts, "unit": unit}), ["unit"], "x")


def _grouped(table: pd.DataFrame, counts: str, columns: list[str], groups: list[str]) -> Grouped:
    design = pd.get_dummies(table[columns], drop_first=True, dtype=float).assign(one=1.0)
    return Grouped(design.assign(y=table[counts], **table[groups]), groups)


def grouseticks() -> Grouped:
    table = pd.read_csv(DATA / "grouseticks.csv", dtype={"YEAR": str})
    table["height"] = table["cHEIGHT"] / table["cHEIGHT"].std()
    return _grouped(table, "TICKS", ["YEAR", "height"], ["BROOD", "LOCATION", "INDEX"])


def salamanders() -> Grouped:
    return _grouped(pd.read_csv(DATA / "Salamanders.csv"), "count", ["mined", "spp"], ["site"])


def inflated_salamanders() -> Grouped:
    return replace(salamanders(), zeros=("one", "mined_yes"))


def epil() -> Grouped:
    table = pd.read_csv(DATA / "epil.csv")
    table["period"] = (table["period"] - table["period"].mean()) / (2 * table["period"].std(ddof=0))
    return replace(_grouped(table, "y", ["lbase", "trt", "period"], ["subject"]), slope="period")


def articles() -> Regression:
    """Every covariate predicts both the mean and the inflated zeros, under the default prior.

    Independent normal(0, 2.5) priors on these raw columns give modes that neither side can join.
    """
    table = pd.get_dummies(pd.read_csv(DATA / "bioChemists.csv"), drop_first=True, dtype=float)
    problem = Regression(table.assign(one=1.0), {}, "zero_inflated_negative_binomial")
    options = {"family": problem.family, "zeros": problem.predictors, "method": "laplace"}
    prior = cb.regress(problem.formula, problem.table, **options)._model.prior
    root, width = np.linalg.inv(prior.matrix), len(problem.columns)
    priors = {
        part: (root[at] @ prior.centre, root[at] @ root[at].T)
        for part, at in (("mean", slice(width)), ("zeros", slice(-width, None)))
    }
    return replace(problem, priors=priors | {"theta": NORMAL_PRIORS["theta"]})
