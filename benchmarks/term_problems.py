"""Curves, series and maps to fit."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import Delaunay

from benchmarks.problems import DATA


def bumps(x: np.ndarray) -> np.ndarray:
    """The hardest of Gu and Wahba's (1991) test functions, on the unit interval."""
    return 0.2 * x**11 * (10 * (1 - x)) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10


def four_curves(rows: int = 100_000) -> tuple[pd.DataFrame, np.ndarray]:
    """Gu and Wahba's four, of which the last is flat; and the true log means."""
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(4, rows))
    truth = (2 * np.sin(np.pi * x[0]) + np.exp(2 * x[1]) + bumps(x[2])) / 7
    table = pd.DataFrame({f"x{j}": column for j, column in enumerate(x)})
    return table.assign(y=rng.poisson(np.exp(truth))), truth


class Mapped(NamedTuple):
    """`table` has `y`, `exposure`, `area` and the `columns`; a pair's second may be blank."""

    table: pd.DataFrame
    neighbours: pd.DataFrame
    columns: tuple[str, ...] = ()

    @property
    def formula(self) -> str:
        return " + ".join(["y ~ 1", *self.columns, "spatial(area)"])


def _mapped(table: pd.DataFrame, pairs: pd.DataFrame, *columns: str) -> Mapped:
    islands = pd.DataFrame({"a": np.setdiff1d(table["area"], pairs.to_numpy())})
    return Mapped(table, pd.concat([pairs, islands], ignore_index=True), columns)


def lip_cancer() -> Mapped:
    names = {"district": "area", "observed": "y", "expected": "exposure"}
    table = pd.read_csv(DATA / "scotland_lip.csv").rename(columns=names)
    return _mapped(table, pd.read_csv(DATA / "scotland_neighbours.csv"), "AFF")


def kidney_cancer() -> Mapped:
    """Both periods together, against the deaths expected at the overall rate."""
    table = pd.read_csv(DATA / "kidney_cancer.csv").rename(columns={"fips": "area"})
    table["y"] = table["deaths_80_84"] + table["deaths_85_89"]
    people = table["pop_80_84"] + table["pop_85_89"]
    table["exposure"] = people * table["y"].sum() / people.sum()
    return _mapped(table, pd.read_csv(DATA / "kidney_neighbours.csv"))


def random_map(areas: int) -> Mapped:
    """Areas round random points, with a smooth field and a slope of 0.3."""
    rng = np.random.default_rng(0)
    points, x = rng.uniform(size=(areas, 2)), rng.normal(size=areas)
    corners = Delaunay(points).simplices
    pairs = pd.DataFrame({"a": corners.ravel(), "b": corners[:, [1, 2, 0]].ravel()})
    waves = np.sin(points @ rng.normal(0, areas**0.5 / 4, (2, 20)) + rng.uniform(0, 7, 20))
    exposure = rng.gamma(2, 5, areas)
    logs = 0.3 * x + 0.1 * waves.sum(1) + rng.normal(0, 0.2, areas)
    table = {"area": np.arange(areas), "x": x, "exposure": exposure}
    return Mapped(pd.DataFrame(table | {"y": rng.poisson(exposure * np.exp(logs))}), pairs, ("x",))


def long_series(times: int) -> pd.DataFrame:
    """A wandering level, and a slope of 0.3."""
    rng = np.random.default_rng(0)
    x, level = rng.normal(size=times), rng.normal(0, times**-0.5, times).cumsum()
    counts = rng.poisson(np.exp(2 + 0.3 * x + level))
    return pd.DataFrame({"t": np.arange(times), "x": x, "y": counts})
