"""The rows on curves, series and maps."""

from collections.abc import Iterator

import numpy as np

import countbayes as cb
from benchmarks import term_problems
from benchmarks.measure import Line, Sample, figure, python, race, require, timed, warm_median
from benchmarks.peers import r

LAPLACE = {"family": "poisson", "method": "laplace"}
# Each job's size, and the power of that size which its factor's cost must follow.
SIZES = {"spatial": (30_000, 1.5), "rw": (100_000, 1), "ar1": (100_000, 1)}


def four_smooths(peers: bool) -> Iterator[Line]:
    table, truth = term_problems.four_curves()
    for size in (10, 20):
        formula = "y ~ " + " + ".join(f"s(x{j}, k={size})" for j in range(4))

        def fit(formula=formula):
            found = cb.regress(formula, table, **LAPLACE)
            return found, found.summary()

        seconds, (ours, _) = warm_median(fit)
        others = {}
        if peers:
            theirs = r.four_smooths(table, size)
            errors = [
                np.std(np.log(means) - truth)
                for means in (ours.predict(plug_in=True).mean(), theirs.pop("means"))
            ]
            require(errors[0] < 1.1 * errors[1], f"Our error and mgcv's are {errors}")
            others = {name.replace("_", ", "): time.item() for name, time in theirs.items()}
        yield race(f"Four smooths with k={size}, 100,000 rows, Laplace", seconds, others, 2)


def county_map(peers: bool) -> Iterator[Line]:
    """ESS is the smallest over the intercept, the SD, the share and every county's effect."""
    problem, runs = term_problems.kidney_cancer(), []
    options = {"family": "poisson", "method": "mcmc", "prior": cb.priors.Normal(sd=2.5)}
    for seed in range(3):
        seconds, fit = timed(lambda seed=seed: mapped(problem, draws=4000, seed=seed, **options))
        require(fit.converged, "Our chains did not converge")
        ours = Sample(seconds, fit.draws)
        runs.append(min(ours.ess, fit.group_effects("spatial(area)")["ess"].min()) / seconds)
    speeds = {}
    if peers:
        from benchmarks.peers import maps

        model = maps.compiled(problem)
        for metric in ("diag", "low_rank"):
            theirs = maps.sample(model, 4000, adaptation=metric)
            ours.require_same(theirs, "nutpie")
            speeds[f"nutpie ({metric})"] = theirs.speed  # without its effects, which can only help
    work = "BYM2 posterior, kidney cancer in 3,109 counties, 4,000 draws"
    yield race(work, float(np.median(runs)), speeds, 10, "ESS/s")


def mapped(problem: term_problems.Mapped, **options) -> cb.RegressionFit:
    table, pairs, _ = problem
    return cb.regress(problem.formula, table, exposure="exposure", neighbours=pairs, **options)


def large_job(kind: str, size: int) -> float:
    """The seconds from a table to the summary and every level's effect."""
    is_map = kind == "spatial"
    problem = term_problems.random_map(size) if is_map else term_problems.long_series(size)
    name = "spatial(area)" if is_map else f"{kind}(t)"

    def run():
        fit = (
            mapped(problem, **LAPLACE)
            if is_map
            else cb.regress(f"y ~ x + {name}", problem, **LAPLACE)
        )
        return fit, fit.group_effects(name)

    seconds, (fit, _) = timed(run)
    slope = fit.summary().loc["x"]
    require(fit.converged, "The fit did not converge")
    require(abs(slope["estimate"] - 0.3) < 5 * slope["sd"], "The true slope was not recovered")
    return seconds


def large_terms(_: bool) -> Iterator[Line]:
    for kind, (size, power) in SIZES.items():
        (small, _), (seconds, peak) = (
            map(float, python("-m", "benchmarks.memory", kind, str(levels)).split())
            for levels in (size // 10, size)
        )
        work = f"`{kind}()` with {size:,} levels, by Laplace"
        ours, tenth = f"{figure(seconds, 's')}, {figure(peak, 'GB')}", figure(small, "s")
        most = 1.5 * 10**power
        ratio, target = f"{seconds / small:.1f}× its time", f"≤ {most:.0f}×, < 2 GB"
        is_met = seconds / small <= most and peak < 2
        yield Line(work, ours, f"a tenth of the size {tenth}", ratio, target, is_met)
