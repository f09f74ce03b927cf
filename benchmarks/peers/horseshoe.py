"""A Poisson regression under the regularised horseshoe, in PyMC and sampled by nutpie."""

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from threadpoolctl import threadpool_limits

from benchmarks.measure import Sample, timed
from benchmarks.peers import CORES


def compiled(design: np.ndarray, counts: np.ndarray, nonzero: int, *, as_mixture: bool):
    """Not centred, as Piironen and Vehtari write it. The columns must be standardised.

    `as_mixture` is their second form, with each half-Cauchy as a normal times a root of an
    inverse gamma.
    """
    rows, width = design.shape
    global_scale = nonzero / (width - nonzero) / np.sqrt(counts.sum() + 0.5)

    def half_cauchy(name: str, size: int):
        if not as_mixture:
            return pm.HalfCauchy(name, 1, shape=size)
        variance = pm.InverseGamma(f"{name}_variance", 0.5, 0.5, shape=size)
        return pm.HalfNormal(name, 1, shape=size) * pt.sqrt(variance)

    with pm.Model() as model:
        intercept = pm.Normal("intercept", np.log((counts.sum() + 0.5) / rows), 2.5, shape=1)
        tau = global_scale * half_cauchy("global", 1)
        slab_variance = pm.InverseGamma("slab_variance", 2, 2, shape=1)
        sds = ((tau * half_cauchy("local", width)) ** -2 + 1 / slab_variance) ** -0.5
        slopes = sds * pm.Normal("standard", shape=width)
        pm.Deterministic("all", pt.concatenate([intercept, slopes, tau, pt.sqrt(slab_variance)]))
        # In single precision, as ours is: the product is then about twice as fast.
        product = pt.dot(design.astype("float32"), slopes.astype("float32")).astype("float64")
        pm.Poisson("counts", pt.exp(intercept + product), observed=counts)
    return nutpie.compile_pymc_model(model)


def sample(model, draws: int, **options) -> tuple[Sample, int]:
    """With the number of divergences, which count nothing against it."""
    options = {"tune": 400, "chains": CORES, "cores": CORES, "seed": 1} | options
    with threadpool_limits(1, "blas"):
        seconds, trace = timed(
            lambda: nutpie.sample(model, draws=draws // CORES, progress_bar=False, **options)
        )
    divergences = int(trace.sample_stats["diverging"].sum())
    return Sample(seconds, trace.posterior["all"].to_numpy()), divergences


def best_nutpie(
    design: np.ndarray, counts: np.ndarray, nonzero: int, draws: int, settings: list, repeats: int
) -> tuple[str, Sample]:
    """The best setting's median run, since its ESS varies severalfold from seed to seed.

    `settings` are the form and the acceptance rate. The low-rank metric is far slower here.
    """
    models = {form: compiled(design, counts, nonzero, as_mixture=form) for form in dict(settings)}
    sample(models[settings[0][0]], 4, tune=2)  # the first call imports more than it samples
    medians = {}
    for as_mixture, acceptance in settings:
        model = models[as_mixture]
        runs = [sample(model, draws, target_accept=acceptance, seed=i + 1) for i in range(repeats)]
        found, divergences = sorted(runs, key=lambda run: run[0].speed)[repeats // 2]
        form = "mixtures" if as_mixture else "half-Cauchys"
        medians[f"nutpie ({form}, accepting {acceptance}, {divergences} divergences)"] = found
    return max(medians.items(), key=lambda run: run[1].speed)
