"""nutpie and NumPyro: a chain on each core, warm-up timed, compiling not."""

from dataclasses import replace

import numpy as np
import nutpie
from threadpoolctl import threadpool_limits

from benchmarks.measure import Sample, timed
from benchmarks.peers import CORES
from benchmarks.peers.pymc_model import compile_model
from benchmarks.problems import Regression

SETTINGS = [(metric, warmup) for metric in ("diag", "low_rank") for warmup in (200, 400, 800)]
PILOT_ROWS = 1000


def compiled(problem: Regression):
    options = {"priors": problem.priors, "family": problem.family, "offset": problem.offset}
    return compile_model(problem.design, problem.counts, zeros_design=problem.design, **options)


def run_nutpie(model, draws: int, metric: str, warmup: int) -> tuple[Sample, int]:
    """The sample, and the number of gradients that it took."""
    options = {"chains": CORES, "cores": CORES, "seed": 1, "progress_bar": False}
    with threadpool_limits(1, "blas"):
        seconds, trace = timed(
            lambda: nutpie.sample(
                model, draws=-(-draws // CORES), tune=warmup, adaptation=metric, **options
            )
        )
    names = ("mean", "zeros", "theta")
    parts = [trace.posterior[name] for name in names if name in trace.posterior]
    gradients = trace.sample_stats["n_steps"].sum() + trace.warmup_sample_stats["n_steps"].sum()
    return Sample(seconds, np.dstack(parts)), int(gradients)


def best_nutpie(problem: Regression, draws: int) -> dict[str, Sample]:
    """Every setting is run on a small problem.

    A large one costs its gradients, so it gets the setting with the most effective draws a
    gradient on its first rows.
    """
    pilot = compiled(replace(problem, table=problem.table.head(PILOT_ROWS)))
    run_nutpie(pilot, 100, *SETTINGS[0])  # the first call imports more than it samples
    runs = {setting: run_nutpie(pilot, draws, *setting) for setting in SETTINGS}
    if len(problem.table) > PILOT_ROWS:
        best = max(runs, key=lambda setting: runs[setting][0].ess / runs[setting][1])
        runs = {best: run_nutpie(compiled(problem), draws, *best)}
    best = max(runs, key=lambda setting: runs[setting][0].speed)
    return {f"nutpie ({best[0]}, warm-up {best[1]})": runs[best][0]}


def dense_numpyro(problem: Regression, draws: int) -> dict[str, Sample]:
    """A Poisson regression under independent normal priors."""
    import jax
    import numpyro
    from numpyro import distributions, infer

    numpyro.set_host_device_count(CORES)
    numpyro.enable_x64()

    def model(design, counts):
        prior = distributions.Normal(*problem.priors["mean"]).expand([design.shape[1]])
        predictor = design @ numpyro.sample("mean", prior) + problem.offset
        numpyro.factor("counts", (counts * predictor - jax.numpy.exp(predictor)).sum())

    def chain(key, design, counts):
        kernel = infer.NUTS(model, dense_mass=True, init_strategy=infer.init_to_feasible)
        mcmc = infer.MCMC(kernel, num_warmup=400, num_samples=draws // CORES, progress_bar=False)
        mcmc.run(key, design, counts)
        return mcmc.get_samples()["mean"]

    inputs = jax.random.split(jax.random.PRNGKey(1), CORES), problem.design, problem.counts
    chains = jax.pmap(chain, in_axes=(0, None, None)).lower(*inputs).compile()
    return {"NumPyro (dense)": Sample(*timed(lambda: np.asarray(chains(*inputs))))}
