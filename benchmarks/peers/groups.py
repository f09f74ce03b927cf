"""Count regressions with normal group effects, in PyMC and sampled by nutpie."""

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from threadpoolctl import threadpool_limits

from benchmarks.measure import Sample, timed
from benchmarks.peers import CORES
from benchmarks.problems import Grouped


def compiled(problem: Grouped, *, centred: bool, family: str = "poisson"):
    """Normal(0, 2.5) coefficients, half-normal(1) SDs, LKJ(2) and a half-normal(5) theta."""
    table = problem.table
    with pm.Model() as model:
        predictor = _linear("mean", table[problem.columns])
        sds = pm.HalfNormal("sd", 1, shape=len(problem.groups) + bool(problem.slope))
        for i, name in enumerate(problem.groups):
            codes, levels = pd.factorize(table[name])
            effects = _effects(name, 0, sds[i], len(levels), centred)
            predictor += effects[codes]
        if problem.slope:
            correlation = pm.Deterministic("cor", 2 * pm.Beta("share", 2, 2, shape=1) - 1)[0]
            given = correlation * sds[1] / sds[0] * effects
            left = sds[1] * pt.sqrt(1 - correlation**2)
            slopes = _effects("slopes", given, left, len(levels), centred)
            predictor += slopes[codes] * table[problem.slope].to_numpy()
        counts, mean = table["y"].to_numpy(), pt.exp(predictor)
        if family == "poisson":
            pm.Poisson("counts", mean, observed=counts)
        elif problem.zeros:
            psi = pm.math.sigmoid(-_linear("zeros", table[list(problem.zeros)]))
            theta = pm.HalfNormal("theta", 5)
            pm.ZeroInflatedNegativeBinomial("counts", psi, mu=mean, alpha=theta, observed=counts)
        else:
            pm.NegativeBinomial("counts", mu=mean, alpha=pm.HalfNormal("theta", 5), observed=counts)
    return nutpie.compile_pymc_model(model)


def _linear(name: str, design: pd.DataFrame):
    return pt.dot(design.to_numpy(float), pm.Normal(name, 0, 2.5, shape=design.shape[1]))


def _effects(name: str, mean, sd, count: int, centred: bool):
    if centred:
        return pm.Normal(name, mean, sd, shape=count)
    return mean + sd * pm.Normal(name, 0, 1, shape=count)


def sample(model, draws: int, **options) -> Sample:
    options = {"tune": 400, "chains": CORES, "cores": CORES, "seed": 1} | options
    with threadpool_limits(1, "blas"):
        seconds, trace = timed(
            lambda: nutpie.sample(model, draws=draws // CORES, progress_bar=False, **options)
        )
    names = [name for name in ("mean", "zeros", "theta", "sd", "cor") if name in trace.posterior]
    return Sample(seconds, np.dstack([trace.posterior[name] for name in names]))


def best_nutpie(problem: Grouped, draws: int, settings: list) -> tuple[str, Sample]:
    models = {centred: compiled(problem, centred=centred) for centred in dict(settings)}
    runs = {
        f"nutpie ({'' if centred else 'non-'}centred, {metric})": sample(
            models[centred], draws, adaptation=metric
        )
        for centred, metric in settings
    }
    return max(runs.items(), key=lambda run: run[1].speed)
