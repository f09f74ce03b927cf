"""Simulation-based calibration of the chains under a horseshoe."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np

import countbayes as cb
from calibration import p_values
from calibration.families import Counts
from calibration.findings import Finding, Mapper
from calibration.ranks import thinned
from countbayes.regression.methods import horseshoe as methods
from countbayes.regression.model import prior
from countbayes.regression.model.problem import Problem
from countbayes.regression.priors.horseshoe import SharedScales

# The prior takes these two from the counts, which must not happen here.
LEVEL, GLOBAL_SCALE = 1.0, 0.05
INTERCEPT_SD = 0.5
GROUPS = 5
# Beyond this a data set is drawn again. That depends on the counts alone, and so biases no rank.
LARGEST_COUNT = 2000


class Cell(NamedTuple):
    family: str
    rows: int
    width: int
    correlation: float = 0.0
    """Between any two columns."""
    has_groups: bool = False
    is_blocked: bool = False
    """Whether the chains that usually serve only hard cases give the draws."""


CELLS = [
    Cell("poisson", 30, 8),
    Cell("poisson", 15, 30),
    Cell("negative_binomial", 40, 8, correlation=0.8),
    Cell("poisson", 30, 5, has_groups=True),
    Cell("poisson", 30, 5, correlation=0.95, has_groups=True, is_blocked=True),
]


@contextmanager
def _fixed(cell: Cell, global_scale: float) -> Iterator[None]:
    with ExitStack() as stack:
        for patch in (
            mock.patch.object(prior, "SharedScales", lambda _: SharedScales(global_scale)),
            mock.patch.object(prior, "DEFAULT_SD", INTERCEPT_SD),
            mock.patch.object(Problem, "typical_level", lambda _, kind: LEVEL * (kind == "mean")),
        ):
            stack.enter_context(patch)
        if cell.is_blocked:
            stack.enter_context(mock.patch.object(methods, "has_failed", lambda *_: True))
        yield


def _simulated(cell: Cell, rng: np.random.Generator) -> tuple[dict, dict]:
    """The table and the true parameters, by the prior as Piironen and Vehtari write it."""
    design = np.sqrt(1 - cell.correlation) * rng.standard_normal((cell.rows, cell.width))
    design += np.sqrt(cell.correlation) * rng.standard_normal((cell.rows, 1))
    design = (design - design.mean(0)) / design.std(0)
    table = {f"x{j}": column for j, column in enumerate(design.T)}
    groups = np.arange(cell.rows) % GROUPS
    while True:
        tau, slab = GLOBAL_SCALE * abs(rng.standard_cauchy()), 2 / rng.gamma(2)
        local = rng.standard_cauchy(cell.width) ** 2
        slopes = rng.normal(0, tau * np.sqrt(slab * local / (slab + tau**2 * local)))
        truth = {"Intercept": rng.normal(LEVEL, INTERCEPT_SD)} | dict(
            zip(table, slopes, strict=True)
        )
        truth |= {"theta": rng.exponential() ** -2} if cell.family != "poisson" else {}
        truth |= {"sd(g)": abs(rng.normal())} if cell.has_groups else {}
        effects = rng.normal(0, truth.get("sd(g)", 0), GROUPS)[groups]
        # A mean that is cut off here gives a count far past the largest, in all but a few sets.
        means = np.exp(np.minimum(truth["Intercept"] + design @ slopes + effects, 30))
        counts = Counts(cell.family, means, truth.get("theta", np.inf), 0.0).sample(rng)
        if counts.max() <= LARGEST_COUNT:
            return table | {"y": counts} | ({"g": groups} if cell.has_groups else {}), truth


def _quantities(cell: Cell, table: dict, values: dict) -> dict:
    """`values` are by name, and have an axis for the draws."""
    names = [f"x{j}" for j in range(cell.width)]
    slopes = np.array([values[name] for name in names]).T
    found = {name: values[name] for name in values if name not in names[1:]}
    found["the largest slope"] = np.abs(slopes).max(1)
    found["the slopes' typical size"] = np.log(np.abs(slopes)).mean(1)
    if not cell.has_groups:
        means = np.exp(values["Intercept"][:, None] + slopes @ [table[name] for name in names])
        theta = values.get("theta", np.ones(1))[:, None]
        found["log-likelihood"] = Counts(cell.family, means, theta, 0.0).log_pmf(table["y"]).sum(1)
    return found


def trial(cell: Cell, seed: int, global_scale: float, index: int) -> tuple[bool, dict] | str:
    """Whether the fit converged, and the truth's ranks; the message if the library raises."""
    rng = np.random.default_rng([seed, zlib.crc32(repr(cell).encode()), index])
    table, truth = _simulated(cell, rng)
    formula = "y ~ . - g + (1 | g)" if cell.has_groups else "y ~ ."
    options = {"family": cell.family, "prior": cb.priors.Horseshoe(), "draws": 256, "chains": 16}
    try:
        with _fixed(cell, global_scale), warnings.catch_warnings(action="ignore"):
            fit = cb.regress(formula, table, seed=int(rng.integers(2**32)), **options)
    except Exception as error:
        return f"{cell}, data set {index}: {error!r}"
    draws = fit.draws.reshape(-1, len(fit.names))[thinned(*fit.draws.shape[:2])]
    drawn = _quantities(cell, table, dict(zip(fit.names, draws.T, strict=True)))
    true = _quantities(cell, table, {name: np.array([value]) for name, value in truth.items()})
    ranks = {name: p_values.rank_position(true[name][0], drawn[name], rng) for name in true}
    return not fit.divergences, ranks


def check(
    cells: list[Cell],
    sets: int,
    seed: int = 0,
    mapper: Mapper = map,
    global_scale: float = GLOBAL_SCALE,
) -> Finding:
    """The fits assume `global_scale`, which is wrong unless it is the default.

    Their chains are too short for R-hat, so only those with divergences count as not converged.
    """
    finding = Finding("The horseshoe", len(cells), len(cells) * sets)
    for cell in cells:
        results = list(mapper(partial(trial, cell, seed, global_scale), range(sets)))
        finding.errors += [result for result in results if isinstance(result, str)]
        outcomes = [result for result in results if not isinstance(result, str)]
        finding.unconverged += sum(not is_sound for is_sound, _ in outcomes)
        for name in outcomes[0][1] if outcomes else ():
            positions = np.array([ranks[name] for _, ranks in outcomes])
            finding.p_values[f"{cell}; {name}"] = p_values.uniformity(positions)
    return finding
