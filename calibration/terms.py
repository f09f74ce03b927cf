"""Scenarios with a curve, a series or a map, whose effects are drawn from dense covariances."""

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import stats

import countbayes as cb
from calibration.scenarios import NEW_ROWS, SIZES, DataSet, Scenario, Table

# A ring with a chord, a separate path, an island, and an area without data.
PAIRS = [*((a, (a + 1) % 9) for a in range(9)), (0, 4), (9, 10), (10, 11), (12, None), (3, 13)]
AREAS = 14
# The default priors' long tails make counts that no user has. Selecting on the counts alone leaves
# every posterior as it is.
MOST_EVENTS = 100_000


def _columns(rows: int) -> Table:
    """The same in every data set. Times have gaps, and the new rows lie after them."""
    place = np.arange(rows + NEW_ROWS)
    area = np.where(place < rows, place % (AREAS - 1), AREAS - 1 - place % 2)
    return {"t": 1.0 * (place + place // 5), "g": place % 3, "area": area}


def _map_covariance() -> np.ndarray:
    touching = np.zeros((AREAS, AREAS))
    for a, b in PAIRS:
        touching[a, a if b is None else b] = 1
    touching = touching + touching.T
    field = np.eye(AREAS)
    for piece in ([*range(9), 13], [9, 10, 11]):
        block = touching[np.ix_(piece, piece)]
        inverse = np.linalg.pinv(np.diag(block.sum(1)) - block, rcond=1e-10)
        field[np.ix_(piece, piece)] = inverse / stats.gmean(np.diag(inverse))
    return field


@cache
def _basis(term: str, rows: int) -> np.ndarray:
    """The library's own, (row, function). The tests compare its fits with mgcv's."""
    times = _columns(rows)["t"]
    table = {"t": times[:rows], "y": np.ones(rows)}
    fit = cb.regress(f"y ~ {term}", table, family="poisson", method="laplace")
    return fit._estimate.layout.terms[0]._basis(times).T


@dataclass(frozen=True)
class TermScenario(Scenario):
    """Its one entry of `groups` is the term, which keeps its default prior."""

    def _effects(self, rng: np.random.Generator) -> tuple[dict[str, float], np.ndarray]:
        """The term's hyperparameters, and its effect in every fitted and new row."""
        (term,), rows = self.groups, SIZES[self.size].rows
        columns, sd = _columns(rows), abs(rng.standard_normal())
        times = columns["t"]
        if term.startswith("s("):
            sd, basis = np.sqrt(rng.gamma(1 / 8) / rng.gamma(1 / 2)), _basis(term, rows)
            sds = np.full(basis.shape[1], sd)
            sds[-1] = sd if "period" in term else 1.25
            return {"sd(s(t))": sd}, basis @ rng.normal(0, sds)
        if term.startswith("ar1"):
            same = np.equal.outer(columns["g"], columns["g"]) | ("by" not in term)
            truth = {"sd(ar1(t))": sd, "cor(ar1(t))": rng.uniform(-1, 1)}
            covariance = same * truth["cor(ar1(t))"] ** abs(times[:, None] - times)
        elif term.startswith("spatial"):
            share = rng.uniform()
            truth = {"sd(spatial(area))": sd, "share(spatial(area))": share}
            covariance = share * _map_covariance() + (1 - share) * np.eye(AREAS)
            covariance = covariance[np.ix_(columns["area"], columns["area"])]
        else:
            return _walk(times, rows, "order=2" in term, rng)
        return truth, sd * rng.multivariate_normal(np.zeros(len(times)), covariance)

    def simulate(self, rng: np.random.Generator) -> DataSet:
        plain, count = Scenario(self.family, self.size), SIZES[self.size].rows
        while True:
            data = plain.simulate(rng)
            rows = {name: np.r_[data.fitted[name], data.new[name]] for name in data.fitted}
            hyperparameters, effects = self._effects(rng)
            if np.abs(effects).max() < 30:  # NumPy cannot draw larger counts
                rows["count"] = self.counts(data.truth, rows, effects).sample(rng)
                if rows["count"][:count].sum() < MOST_EVENTS:
                    break
        rows |= _columns(count)
        fitted = {name: column[:count] for name, column in rows.items()}
        new = {name: column[count:] for name, column in rows.items()}
        return DataSet(data.truth | hyperparameters, effects[:count], fitted, new)

    def fit(self, rows: Table, seed: int, **options: Any) -> cb.RegressionFit:
        (term,) = self.groups
        prior = {name: cb.priors.Normal(mean=m, sd=s) for name, (m, s) in self._normals.items()}
        options |= {"neighbours": PAIRS} if term.startswith("spatial") else {}
        options |= {"exposure": "exposure", "family": self.family, "prior": prior, "seed": seed}
        with warnings.catch_warnings(action="ignore", category=cb.FitWarning):
            return cb.regress(f"count ~ x + treated + {term}", rows, **options)


def _walk(
    times: np.ndarray, rows: int, is_second_order: bool, rng: np.random.Generator
) -> tuple[dict[str, float], np.ndarray]:
    gaps, length = np.diff(times), times[rows - 1] - times[0] + 1
    variance = length**3 / 420 if is_second_order else length / 6
    sd = abs(rng.standard_t(3)) / np.sqrt(max(variance, 1))
    if is_second_order:
        first = sd**2 * length / 3 + (5 / length) ** 2
        kicks = rng.normal(0, np.sqrt(np.r_[first, sd**2 * (gaps[1:] + gaps[:-1]) / 2]))
        changes = kicks.cumsum() * gaps
    else:
        changes = rng.normal(0, sd * np.sqrt(gaps))
    levels = np.r_[0, changes.cumsum()]
    return {"sd(rw(t))": sd}, levels - levels[:rows].mean()
