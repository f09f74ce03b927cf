"""The row on cores: seven jobs, each on one thread and on all.

`python -m benchmarks.core_rows` prints each job's share of time under the interpreter's lock, which
bounds what more cores can gain. That needs py-spy.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import countbayes as cb
from benchmarks.measure import Line, figure, timed
from benchmarks.peers import CORES

# The speed-up that is wanted on two cores, and on sixteen.
ON_TWO, ON_SIXTEEN = 1.6, 8
REPEATS = 3


def _regression(rows: int, columns: int, levels=0, theta=None, **options) -> Callable:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    formula = "y ~ " + " + ".join(table)
    logs = table.to_numpy() @ rng.normal(0, 0.4 / columns**0.5, columns) - 0.3
    if levels:
        table["g"] = rng.integers(levels, size=rows)
        logs += rng.normal(0, 0.4, levels)[table["g"]]
        formula += " + (1 | g)"
    table["y"] = rng.poisson(np.exp(logs) * (rng.gamma(theta, 1 / theta, rows) if theta else 1))
    return lambda: cb.regress(formula, table, seed=1, **options).summary()


def _rates() -> Callable:
    rng = np.random.default_rng(0)
    exposure = rng.lognormal(1, 1, 1_000_000)
    counts = rng.poisson(exposure * rng.lognormal(0, 0.8, len(exposure)))
    return lambda: cb.shrink(counts, exposure).summary()


def _columns(**options) -> Callable:
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(0, 0.4, 3000)
    means = sizes[:, None] * rng.lognormal(-3, 1.5, 8000) * rng.gamma(2, 0.5, (3000, 8000))
    return partial(cb.shrink_columns, sparse.csc_array(rng.poisson(means)), sizes, **options)


_chains = partial(_regression, 100_000, method="mcmc")
JOBS = {
    "Poisson chains, 100,000 × 20": partial(_chains, 20, family="poisson", draws=4000),
    "Negative binomial chains": partial(_chains, 20, 0, 2, family="negative_binomial", draws=4000),
    "Default fit, 5,000,000 × 20": partial(_regression, 5_000_000, 20),
    "Groups, 5,000 levels": partial(_chains, 10, 5000, family="poisson", draws=2000),
    "`shrink`, 1,000,000 rows": _rates,
    "`shrink_columns`, default": _columns,
    "`shrink_columns`, exponential mixture": partial(_columns, prior="exponential_mixture"),
}


def _seconds(job: Callable, threads: int) -> float:
    os.environ["COUNTBAYES_THREADS"] = str(threads)
    try:
        return timed(job)[0]
    finally:
        del os.environ["COUNTBAYES_THREADS"]


def every_core(_: bool) -> Iterator[Line]:
    target = round(float(np.interp(CORES, [1, 2, 16], [1, ON_TWO, ON_SIXTEEN])), 1)
    for name, make in JOBS.items():
        job = make()
        job()
        runs = [[_seconds(job, threads) for threads in (1, CORES)] for _ in range(REPEATS)]
        alone, shared = np.median(runs, axis=0)
        work, ratio = f"{name}, on {CORES} cores", alone / shared
        peer = f"ourselves on one {figure(alone, 's')}"
        yield Line(
            work, figure(shared, "s"), peer, f"{ratio:.2f}×", f"{target}×", bool(ratio >= target)
        )


def _samples(number: int, *options: str) -> int:
    """Those that py-spy takes within a job, on one thread."""
    with tempfile.TemporaryDirectory() as folder:
        path, spy = Path(folder) / "samples", Path(sys.executable).with_name("py-spy")
        command = [spy, "record", "-r", "250", "-f", "raw", "-o", path, *options, "--"]
        command += [sys.executable, "-m", "benchmarks.core_rows", str(number)]
        subprocess.run(command, env=os.environ | {"COUNTBAYES_THREADS": "1"}, capture_output=True)
        lines = path.read_text().splitlines()
    return sum(int(line.split()[-1]) for line in lines if "_sampled (" in line)


def _sampled(job: Callable) -> None:
    job()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        chosen = list(JOBS.values())[int(sys.argv[1])]()
        chosen()
        _sampled(chosen)
    else:
        print("| Job | Time under the lock |\n| --- | --- |")
        for place, title in enumerate(JOBS):
            print(f"| {title} | {_samples(place, '--gil') / _samples(place):.0%} |", flush=True)
