"""Errors planted from outside the library, which the checks must catch."""

from contextlib import AbstractContextManager
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from calibration import auto, coverage, ranks
from calibration.cells import MCMC, METROPOLIS
from calibration.families import FAMILIES
from calibration.findings import Finding, Mapper
from calibration.ranks import RANKED_DRAWS, Cell
from calibration.scenarios import Scenario
from countbayes import RegressionFit
from countbayes.regression.priors.densities import LogOfPositive


def without_jacobian() -> AbstractContextManager:
    """The density of theta is taken for that of its log."""
    right = LogOfPositive.jet

    def wrong(density: LogOfPositive, log_value: np.ndarray) -> tuple:
        value, slope, bend = right(density, log_value)
        return value - log_value, slope - 1, bend

    return patch.object(LogOfPositive, "jet", wrong)


def laplace_as_exact() -> AbstractContextManager:
    right = Scenario.fit

    def wrong(scenario: Scenario, rows: dict, seed: int, **options: object) -> RegressionFit:
        return right(scenario, rows, seed, **options | {"method": "laplace"})

    return patch.object(Scenario, "fit", wrong)


def ignoring_the_data() -> AbstractContextManager:
    """Draws from the prior rank every parameter uniformly. Only the log-likelihood shows them."""

    def wrong(scenario: Scenario, rows: dict, seed: int, **options: object) -> SimpleNamespace:
        drawn = scenario.draw_parameters(np.random.default_rng(seed), RANKED_DRAWS)
        draws = np.column_stack(list(drawn.values()))[None]
        return SimpleNamespace(names=list(drawn), draws=draws, converged=True)

    return patch.object(Scenario, "fit", wrong)


def plug_in_predictions() -> AbstractContextManager:
    right = RegressionFit.predict
    return patch.object(RegressionFit, "predict", lambda fit, new: right(fit, new, plug_in=True))


CELLS = {
    # With no events this posterior is improper, and Hamiltonian chains would shrink their steps
    # for a long time.
    "a dropped Jacobian": [
        Cell(
            Scenario("negative_binomial", "small", stated=True), METROPOLIS, fault=without_jacobian
        )
    ],
    "Laplace as exact": [
        Cell(Scenario(family, "sparse"), MCMC, fault=laplace_as_exact) for family in FAMILIES[:2]
    ],
    "draws from the prior": [Cell(Scenario("poisson", "small"), MCMC, fault=ignoring_the_data)],
    "plug-in predictions": [
        Cell(Scenario("poisson", "small"), MCMC, predicts=True, fault=plug_in_predictions)
    ],
}


def lenient_auto(seed: int = 0) -> Finding:
    problems = [auto.Problem("poisson", design, 0) for design in ("plain", "rare level")]
    return auto.check('Planted: `"auto"` always keeps Laplace', problems, seed, method="laplace")


def unwidened(sets: int, seed: int = 0, mapper: Mapper = map) -> Finding:
    title, cases = "Planted: the model's own errors", ["a variance that follows the covariate"]
    return coverage.check(title, cases, sets, seed, mapper, errors="model")


def check(sets: int, seed: int = 0, mapper: Mapper = map) -> list[Finding]:
    findings = [
        ranks.check(f"Planted: {name}", cells, sets, seed, mapper) for name, cells in CELLS.items()
    ]
    findings += [lenient_auto(seed), unwidened(sets, seed, mapper)]
    return [replace(found, planted=True, remark="") for found in findings]
