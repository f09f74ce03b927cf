"""Simulation-based calibration: where the truth falls in posteriors and predictions."""

import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import countbayes as cb
from calibration import p_values
from calibration.findings import Finding, Mapper
from calibration.scenarios import DataSet, Scenario

RANKED_DRAWS = 64
LEVEL = 0.95
PREDICTED_ROWS = {"new row": 0, "new treated row": -1}


@dataclass(frozen=True)
class Cell:
    scenario: Scenario
    options: dict[str, Any]
    """For `cb.regress`."""
    predicts: bool = False
    fault: Callable[[], AbstractContextManager] = nullcontext

    @property
    def name(self) -> str:
        scenario = self.scenario
        words = [scenario.family, scenario.size, *scenario.groups]
        words += ["stated prior"] * scenario.stated
        words += ["slopes"] * scenario.slopes + ["formulas"] * scenario.formulas
        return ", ".join(words + [f"{key}={value}" for key, value in self.options.items()])


class Outcome(NamedTuple):
    """Of one data set. Positions are uniform if the library is right."""

    converged: bool
    ranks: dict[str, float]
    predictions: dict[str, float]
    covered: dict[str, bool]


def thinned(chains: int, length: int) -> np.ndarray:
    """Flat indices of draws that lie as far apart as the chains allow."""
    each = -(-RANKED_DRAWS // chains)
    steps = length * np.arange(1, each + 1) // each - 1
    return (length * np.arange(chains)[:, None] + steps).ravel()


def _quantities(
    scenario: Scenario, data: DataSet, parameters: dict[str, Any], effects: Any
) -> dict[str, Any]:
    counts = scenario.counts(parameters, data.fitted, effects)
    quantities = parameters | {"log-likelihood": counts.log_pmf(data.fitted["count"]).sum(-1)}
    if scenario.groups:
        quantities["a level's effect"] = effects[..., 0]
        quantities["a contrast of levels"] = effects[..., 1] - effects[..., 2]
    return quantities


def _ranks(
    scenario: Scenario, data: DataSet, fit: cb.RegressionFit, rng: np.random.Generator
) -> dict[str, float]:
    kept = thinned(*fit.draws.shape[:2])
    draws = dict(
        zip(fit.names, fit.draws.reshape(-1, len(fit.names)).T[:, kept, None], strict=True)
    )
    effects = 0.0
    if scenario.groups:
        # A prediction has one component for each draw, and its mean includes the effects.
        means = fit.predict()._components(np.arange(len(data.effects))).mean[:, kept].T
        effects = np.log(means) - scenario.log_mean(draws, data.fitted)
    true = _quantities(scenario, data, data.truth, data.effects)
    drawn = _quantities(scenario, data, draws, effects)
    return {name: p_values.rank_position(true[name], drawn[name].ravel(), rng) for name in true}


def _predictions(
    data: DataSet, fit: cb.RegressionFit, rng: np.random.Generator
) -> tuple[dict[str, float], dict[str, bool]]:
    """The randomised PIT of further counts and of their total, and whether intervals hold them."""
    cases = {"total": (fit.predict(data.new).total(), data.new["count"].sum())}
    for name, row in PREDICTED_ROWS.items():
        alone = {column: values[[row]] for column, values in data.new.items()}
        cases[name] = fit.predict(alone), data.new["count"][row]
    positions, covered = {}, {}
    for name, (distribution, count) in cases.items():
        below, through = distribution.cdf([count - 1, count])[0]
        positions[name] = below + rng.random() * (through - below)
        lower, upper = distribution.interval(LEVEL)
        covered[name] = bool(lower[0] <= count <= upper[0])
    return positions, covered


def trial(cell: Cell, seed: int, index: int) -> Outcome | str:
    """One data set, seeded by its cell and number alone; the message if the library raises."""
    rng = np.random.default_rng([seed, zlib.crc32(cell.name.encode()), index])
    data = cell.scenario.simulate(rng)
    try:
        with cell.fault(), np.errstate(all="ignore"):
            fit = cell.scenario.fit(data.fitted, int(rng.integers(2**32)), **cell.options)
            ranks = _ranks(cell.scenario, data, fit, rng)
            predictions = _predictions(data, fit, rng) if cell.predicts else ({}, {})
    except Exception as error:
        return f"{cell.name}, data set {index}: {error!r}"
    return Outcome(fit.converged, ranks, *predictions)


def _tests(outcomes: list[Outcome]) -> dict[str, float]:
    positions, covered = defaultdict(list), defaultdict(list)
    for outcome in outcomes:
        for name, position in (outcome.ranks | outcome.predictions).items():
            positions[name].append(position)
        for name, inside in outcome.covered.items():
            covered[f"interval of {name}"].append(inside)
    tests = {name: p_values.uniformity(np.array(values)) for name, values in positions.items()}
    return tests | {name: p_values.coverage(np.array(v), LEVEL) for name, v in covered.items()}


def check(title: str, cells: list[Cell], sets: int, seed: int = 0, mapper: Mapper = map) -> Finding:
    """Test each cell, and all together for a small error that they share.

    Fits that did not converge are ranked like the rest: dropping them would select on the data.
    """
    finding, pooled = Finding(title, len(cells), len(cells) * sets), []
    for cell in cells:
        results = list(mapper(partial(trial, cell, seed), range(sets)))
        outcomes = [result for result in results if isinstance(result, Outcome)]
        finding.errors += [result for result in results if isinstance(result, str)]
        finding.p_values |= {f"{cell.name}; {name}": p for name, p in _tests(outcomes).items()}
        pooled += outcomes
    if len(cells) > 1:
        finding.p_values |= {f"all cells; {name}": p for name, p in _tests(pooled).items()}
    finding.unconverged = sum(not outcome.converged for outcome in pooled)
    if predicted := [outcome.covered for outcome in pooled if outcome.covered]:
        totals = np.mean([covered["total"] for covered in predicted])
        rows = np.mean([covered[name] for covered in predicted for name in PREDICTED_ROWS])
        finding.remark = (
            f"{LEVEL:.0%} intervals held {rows:.1%} of new counts and {totals:.1%} of totals."
        )
    return finding
