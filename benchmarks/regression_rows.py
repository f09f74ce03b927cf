"""The regression rows. Each yields its lines, beside the peers if `peers` is true."""

import compileall
import io
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import countbayes as cb
from benchmarks import problems
from benchmarks.measure import Line, Sample, memory_line, python, race, require, timed, warm_median
from benchmarks.peers import r
from benchmarks.problems import DATA, Regression


def _nutpie(problem: Regression, draws: int) -> dict[str, Sample]:
    from benchmarks.peers import nuts

    return nuts.best_nutpie(problem, draws)


def _numpyro(problem: Regression, draws: int) -> dict[str, Sample]:
    from benchmarks.peers import nuts

    return nuts.dense_numpyro(problem, draws)


def _prior(problem: Regression):
    if "zeros" in problem.priors:  # the others are the default
        return {"theta": cb.priors.Normal(sd=problem.priors["theta"][1])}
    if np.ndim(problem.priors["mean"][1]):
        return cb.priors.Zellner(g=100)
    parts = dict.fromkeys(problem.columns, "mean")
    parts |= {} if problem.family == "poisson" else {"theta": "theta"}
    priors = {part: cb.priors.Normal(mean=m, sd=sd) for part, (m, sd) in problem.priors.items()}
    return {name: priors[part] for name, part in parts.items()}


def _posterior(
    work: str, problem: Regression, draws: int, target: int, peers: list, method: str = "mcmc"
) -> Line:
    options = {"exposure": problem.exposure, "family": problem.family, "prior": _prior(problem)}
    formula = problem.formula
    if "zeros" in problem.priors:
        options["zeros"] = problem.predictors

    def sample(seed: int) -> np.ndarray:
        fit = cb.regress(formula, problem.table, method=method, draws=draws, seed=seed, **options)
        require(fit.converged, "Our chains did not converge")
        return fit.draws

    repeats = 3 if timed(lambda: sample(0))[0] > 0.5 else 7
    runs = [Sample(*timed(lambda seed=seed: sample(seed))) for seed in range(1, repeats + 1)]
    ours = sorted(runs, key=lambda run: run.speed)[repeats // 2]
    others = {name: run for peer in peers for name, run in peer(problem, draws).items()}
    for name, run in others.items():
        ours.require_same(run, name)
    speeds = {name: run.speed for name, run in others.items()}
    return race(f"{work}, {draws:,} draws", ours.speed, speeds, target, "ESS/s")


def ebay_posterior(peers: bool) -> Iterator[Line]:
    yield _posterior("eBay posterior", problems.ebay(), 20_000, 20, [_nutpie, r.mcmcpack] * peers)


def large_posterior(peers: bool) -> Iterator[Line]:
    problem = problems.simulated("poisson")
    yield _posterior("Posterior, 100,000 × 20", problem, 4000, 100, [_nutpie, _numpyro] * peers)


def ebay_metropolis(peers: bool) -> Iterator[Line]:
    others = [r.mcmcpack] * peers
    yield _posterior("eBay, Metropolis", problems.ebay(), 200_000, 5, others, "metropolis")


def cold_start(peers: bool) -> Iterator[Line]:
    command = ["-m", "countbayes", "regress", str(DATA / "ebay.dat"), "nBids ~ 0 + ."]
    options = "--family poisson --prior zellner:100 --method mcmc --draws 4000 --format csv"
    compileall.compile_dir(Path(cb.__file__).parent, quiet=1)  # as pip has done for the peers
    seconds, printed = warm_median(lambda: python(*command, *options.split()))
    others = {}
    if peers:
        from benchmarks.peers import nuts

        nuts.compiled(problems.ebay())  # fills PyTensor's disk cache, as any earlier use would
        others["PyMC + nutpie"], text = timed(lambda: python("-m", "benchmarks.peers.cold_start"))
        ours, theirs = (pd.read_csv(io.StringIO(table)) for table in (printed, text))
        error = np.hypot(ours["sd"] / np.sqrt(ours["ess"]), theirs["mcse_mean"])
        require(abs(ours["estimate"] - theirs["mean"]) < 5 * error, "The means differ from PyMC's")
    yield race("Cold start: eBay file to posterior table", seconds, others, 10)


def motor_mle(peers: bool) -> Iterator[Line]:
    table = problems.motor()
    columns = [name for name in table if name not in ("ClaimNb", "Exposure")]
    formula = "ClaimNb ~ " + " + ".join(columns)

    def fit():
        found = cb.regress(formula, table, exposure="Exposure", family="poisson", method="mle")
        return found, found.summary()

    seconds, (ours, summary) = warm_median(fit)
    in_r = json.loads((DATA.parent / "reference/maximum_likelihood.json").read_text())["motor"]
    require(abs(ours.log_likelihood - in_r["log_likelihood"]) < 1e-4, "The fit differs from R's")
    errors = sorted(in_r["sd"].values())
    require(np.allclose(np.sort(summary["sd"]), errors, rtol=1e-3, atol=0), "SEs differ from R's")
    others = {}
    if peers:
        from glum import GeneralizedLinearRegressor

        def glum():
            model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True)
            return model.fit(table[columns], table["ClaimNb"], offset=np.log(table["Exposure"]))

        others["glum, without errors,"], theirs = warm_median(glum)
        means = theirs.predict(table[columns]) * table["Exposure"]
        gap = ours.log_likelihood - stats.poisson.logpmf(table["ClaimNb"], means).sum()
        require(-1e-5 < gap < 0.5, f"The log-likelihood is {gap:.3g} above glum's")
    yield race("MLE with standard errors, motor claims, 678,013 × 43", seconds, others, 5)


def negative_binomial(peers: bool) -> Iterator[Line]:
    others, large = [_nutpie] * peers, problems.simulated("negative_binomial")
    yield _posterior("Negative binomial, roaches", problems.roaches(), 20_000, 15, others)
    yield _posterior("Negative binomial, 100,000 × 20", large, 4000, 170, others)


def inflated_zeros(peers: bool) -> Iterator[Line]:
    work = "Zero-inflated negative binomial, bioChemists"
    yield _posterior(work, problems.articles(), 4000, 5, [_nutpie] * peers)


def many_levels(_: bool) -> Iterator[Line]:
    yield memory_line("MLE, a factor of 2,000 levels on 1,000,000 rows", "factor", 2)
