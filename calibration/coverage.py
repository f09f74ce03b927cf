"""Do the default's intervals hold a true coefficient, also where its family is wrong?"""

import warnings
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import signal

import countbayes as cb
from calibration import p_values
from calibration.findings import Finding, Mapper

SLOPE = 0.3
CLUSTERS = 25
RIGHT, WRONG = 0.95, 0.92
"""The least coverage of 95% intervals if the family is right, and if it is not."""

Multipliers = Callable[[np.random.Generator, np.ndarray], np.ndarray]
"""From the covariate to each row's own factor on its rate. Its mean is 1 at every covariate."""


class Case(NamedTuple):
    rows: int
    multipliers: Multipliers
    least: float
    errors: Any = "auto"


def _none(rng, x):
    return np.ones(len(x))


def _gamma(rng, x):
    return rng.gamma(1.5, 1 / 1.5, len(x))


def _log_normal(rng, x):
    return rng.lognormal(-(1.5**2) / 2, 1.5, len(x))


def _growing(rng, x):
    shape = np.exp(-1.5 * np.abs(x))
    return rng.gamma(shape, 1 / shape)


def _extra_zeros(rng, x):
    return (rng.random(len(x)) < 0.4) / 0.4


def _clustered(rng, x):
    return np.repeat(rng.gamma(4, 1 / 4, CLUSTERS), len(x) // CLUSTERS)


def _serial(rng, x):
    noise = signal.lfilter([0.3], [1, -0.7], rng.standard_normal(len(x)))
    return np.exp(noise - 0.3**2 / (1 - 0.7**2) / 2)


CASES = {
    "Poisson": Case(40, _none, RIGHT),
    "negative binomial": Case(200, _gamma, RIGHT),
    "a heavy tail": Case(1000, _log_normal, WRONG),
    "a variance that follows the covariate": Case(1000, _growing, WRONG),
    "extra zeros": Case(500, _extra_zeros, WRONG),
    "clusters": Case(500, _clustered, WRONG, cb.Clustered("cluster")),
    "a series": Case(500, _serial, WRONG, cb.Serial("time")),
}


def trial(name: str, errors: Any, seed: int, index: int) -> tuple[bool, bool]:
    """Whether the slope's interval holds the truth, and whether the fit converged."""
    case, rng = CASES[name], np.random.default_rng([seed, zlib.crc32(name.encode()), index])
    time = np.arange(case.rows)
    cluster = time * CLUSTERS // case.rows
    # Half of its variance is shared by neighbouring rows, or their dependence would not matter.
    x = (rng.standard_normal(CLUSTERS)[cluster] + rng.standard_normal(case.rows)) / np.sqrt(2)
    counts = rng.poisson(np.exp(1 + SLOPE * x) * case.multipliers(rng, x))
    rows = {"count": counts, "x": x, "cluster": cluster, "time": time}
    with warnings.catch_warnings(action="ignore", category=cb.FitWarning):
        fit = cb.regress("count ~ x", rows, errors=errors or case.errors, seed=index)
    lower, upper = fit.summary().loc["x", ["lower", "upper"]]
    return bool(lower <= SLOPE <= upper), fit.converged


def check(
    title: str, names: list[str], sets: int, seed: int = 0, mapper: Mapper = map, errors: Any = None
) -> Finding:
    """`errors` replaces each case's own."""
    finding, shares = Finding(title, len(names), len(names) * sets), []
    for name in names:
        covered, converged = np.transpose(
            [*mapper(partial(trial, name, errors, seed), range(sets))]
        )
        finding.p_values[name] = p_values.coverage(covered, CASES[name].least)
        finding.unconverged += int((~converged).sum())
        shares.append(f"{name} {covered.mean():.1%}")
    finding.remark = f"95% intervals held the true slope: {'; '.join(shares)}."
    return finding
