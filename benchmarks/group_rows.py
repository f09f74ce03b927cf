"""The rows on group effects and adjusted shrinkage."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import countbayes as cb
from benchmarks import problems
from benchmarks.measure import Line, Sample, figure, memory_line, race, require, timed, warm_median
from benchmarks.problems import Grouped

PRIOR = cb.priors.Normal(sd=2.5)


def _posterior(work: str, problem: Grouped, target: int, peers: bool, settings: list) -> Line:
    """ESS is the smallest over the coefficients, the SDs and every level's effect."""

    def sample(seed: int):
        options = {"family": "poisson", "prior": PRIOR, "method": "mcmc", "draws": 4000}
        return cb.regress(problem.formula, problem.table, seed=seed, **options)

    runs = []
    for seed in range(3):
        seconds, fit = timed(lambda seed=seed: sample(seed))
        require(fit.converged, "Our chains did not converge")
        levels = min(fit.group_effects(name)["ess"].min() for name in problem.groups)
        ours = Sample(seconds, fit.draws)
        runs.append(min(ours.ess, levels) / seconds)
    speeds = {}
    if peers:
        from benchmarks.peers import groups

        name, theirs = groups.best_nutpie(problem, 4000, settings)
        ours.require_same(theirs, name)
        speeds[name] = theirs.speed  # its effects are left out, which can only favour it
    return race(f"{work}, 4,000 draws", float(np.median(runs)), speeds, target, "ESS/s")


def one_group(peers: bool) -> Iterator[Line]:
    work, problem = "One group effect, 100,000 × 10, 5,000 levels", problems.one_group()
    # One setting, as each takes minutes: the centred form suits levels with many events.
    yield _posterior(work, problem, 20, peers, [(True, "diag")])


def three_groups(peers: bool) -> Iterator[Line]:
    settings = [(centred, metric) for centred in (False, True) for metric in ("diag", "low_rank")]
    yield _posterior("Three group effects, grouseticks", problems.grouseticks(), 5, peers, settings)


def many_units(_: bool) -> Iterator[Line]:
    problem = problems.one_group(1_000_000, 100_000)
    plain, _ = warm_median(lambda: UNIT_JOBS["mle"](problem))
    for job, work in (("adjusted", "`shrink_adjusted`"), ("group", "A group effect by Laplace")):
        seconds, table = timed(lambda job=job: UNIT_JOBS[job](problem))
        slope = table.loc["x1"]
        require(abs(slope["estimate"] - 0.1) < 5 * slope["sd"], "The true slope was not recovered")
        work, ratio = f"{work}, 1,000,000 × 10 in 100,000 units", seconds / plain
        peer = f"our Poisson MLE {figure(plain, 's')}"
        yield Line(work, figure(seconds, "s"), peer, f"{ratio:.1f}× its time", "≤ 20×", ratio <= 20)
        yield memory_line("The same", job, 2)


def _plain(problem: Grouped, formula: str, method: str) -> pd.DataFrame:
    return cb.regress(formula, problem.table, family="poisson", method=method).summary()


UNIT_JOBS = {
    "mle": lambda problem: _plain(problem, problem.fixed, "mle"),
    "group": lambda problem: _plain(problem, problem.formula, "laplace"),
    "adjusted": lambda p: cb.shrink_adjusted(p.fixed, p.table, by="unit").coefficients(),
}
