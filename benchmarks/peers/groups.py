"""Poisson regressions with normal random intercepts, in PyMC and sampled by nutpie."""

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
    """Normal(0, 2.5) coefficients, half-normal(1) SDs and a half-normal(5) theta."""
    design = problem.table[problem.columns].to_numpy(float)
    with pm.Model() as model:
        predictor = pt.dot(design, pm.Normal("mean", 0, 2.5, shape=design.shape[1]))
        sds = pm.HalfNormal("sd", 1, shape=len(problem.groups))
        for i, name in enumerate(problem.groups):
            codes, levels = pd.factorize(problem.table[name])
            effects = pm.Normal(name, 0, sds[i] if centred else 1, shape=len(levels))
            predictor += (effects if centred else effects * sds[i])[codes]
        counts = problem.table["y"].to_numpy()
        if family == "poisson":
            pm.Poisson("counts", pt.exp(predictor), observed=counts)
        else:
            theta = pm.HalfNormal("theta", 5)
            pm.NegativeBinomial("counts", mu=pt.exp(predictor), alpha=theta, observed=counts)
    return nutpie.compile_pymc_model(model)


def sample(model, draws: int, **options) -> Sample:
    options = {"tune": 400, "chains": CORES, "cores": CORES, "seed": 1} | options
    with threadpool_limits(1, "blas"):
        seconds, trace = timed(
            lambda: nutpie.sample(model, draws=draws // CORES, progress_bar=False, **options)
        )
    names = [name for name in ("mean", "theta", "sd") if name in trace.posterior]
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
