"""The rows on group effects and adjusted shrinkage."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import countbayes as cb
from benchmarks import problems
from benchmarks.measure import Line, Sample, figure, memory_line, race, require, timed, warm_median
from benchmarks.peers import r
from benchmarks.problems import Grouped

PRIOR = cb.priors.Normal(sd=2.5)
POISSON_CHAINS = {"family": "poisson", "method": "mcmc"}
# nutpie's: whether the effects are centred, and its metric.
EVERY_SETTING = [(centred, metric) for centred in (False, True) for metric in ("diag", "low_rank")]
DIAGONAL = [(False, "diag"), (True, "diag")]


def _posterior(
    work: str, problem: Grouped, target: int, peers: bool, settings: list, options=POISSON_CHAINS
) -> Line:
    """ESS is the smallest over the coefficients, the SDs and every level's effect."""

    def sample(seed: int):
        formula, table = problem.formula, problem.table
        return cb.regress(formula, table, prior=PRIOR, draws=4000, seed=seed, **options)

    runs = []
    for seed in range(3):
        seconds, fit = timed(lambda seed=seed: sample(seed))
        require(fit.converged, "Our chains did not converge")
        terms = problem.groups + [f"{problem.slope}|{problem.groups[0]}"] * bool(problem.slope)
        levels = min(fit.group_effects(name)["ess"].min() for name in terms)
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
    yield _posterior(work, problem, 40, peers, [(True, "diag")])
    work, problem = "One group effect, 16,000 × 10, 800 levels", problems.one_group(16_000, 800)
    yield _posterior(work, problem, 20, peers, DIAGONAL)


def three_groups(peers: bool) -> Iterator[Line]:
    work = "Three group effects, grouseticks"
    yield _posterior(work, problems.grouseticks(), 10, peers, EVERY_SETTING)


def crossed_groups(peers: bool) -> Iterator[Line]:
    for levels, settings in ((300, EVERY_SETTING), (2000, DIAGONAL)):
        work = f"Default posterior, two crossed groups of {levels:,} levels"
        yield _posterior(work, problems.crossed_groups(levels), 5, peers, settings, {})


def slopes_mle(peers: bool) -> Iterator[Line]:
    problem = problems.random_slopes()

    def fit():
        found = cb.regress(problem.formula, problem.table, family="poisson", method="mle")
        return found, found.summary()

    seconds, (ours, summary) = warm_median(fit)
    others = {}
    if peers:
        theirs = r.glmmtmb(problem)
        gap = ours.log_likelihood - theirs["log_likelihood"].item()
        require(abs(gap) < 0.01, f"The log-likelihood is {gap:.3g} above glmmTMB's")
        require(np.allclose(summary["sd"][:2], theirs["sd"], rtol=0.01), "The errors differ")
        others["glmmTMB"] = theirs["seconds"].item()
    yield race("Random slopes, MLE with errors, 100,000 rows in 5,000 groups", seconds, others, 10)


def slopes_posterior(peers: bool) -> Iterator[Line]:
    yield _posterior("Random slopes, epil", problems.epil(), 5, peers, EVERY_SETTING)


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
