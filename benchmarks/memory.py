"""`python -m benchmarks.memory JOB` prints a job's seconds and this process's peak memory in GB."""

import resource
import sys

import countbayes as cb
from benchmarks import group_rows, large_rows, problems, term_rows
from benchmarks.measure import require, timed


def rates() -> float:
    counts, exposure = problems.exponential_rates(1_000_000)
    prior = cb.rate_priors.ExponentialMixture(ratio=1.1)
    return timed(lambda: cb.shrink(counts, exposure=exposure, prior=prior).posterior.mean())[0]


def factor() -> float:
    table = problems.many_levels(1_000_000, 2000, slope=0.3)
    options = {"family": "poisson", "method": "mle"}
    seconds, summary = timed(lambda: cb.regress("y ~ x + level", table, **options).summary())
    slope = summary.loc["x"]
    require(abs(slope["estimate"] - 0.3) < 5 * slope["sd"], "The true slope was not recovered")
    return seconds


def tall() -> float:
    table, _ = problems.tall(large_rows.ROWS)
    return timed(lambda: cb.regress("y ~ .", table).summary())[0]


def units() -> float:
    problem = problems.one_group(1_000_000, 100_000)
    return timed(lambda: group_rows.UNIT_JOBS[sys.argv[1]](problem))[0]


def term() -> float:
    return term_rows.large_job(sys.argv[1], int(sys.argv[2]))


if __name__ == "__main__":
    jobs = {"rates": rates, "factor": factor, "tall": tall, "adjusted": units, "group": units}
    jobs |= dict.fromkeys(term_rows.SIZES, term)
    seconds = jobs[sys.argv[1]]()
    unit = 1 if sys.platform == "darwin" else 1024
    print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9)
