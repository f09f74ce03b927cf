"""Each limit refuses at once. Every request runs in a child process, under caps on its memory and
CPU time that most would hit without the refusal."""

import json
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import countbayes as cb

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's address space cap")

SPARE_BYTES = 2**30
CPU_SECONDS = 20
MILLION = 10**6


@cache
def table(rows):
    rng, ids = np.random.default_rng(1), np.arange(rows)
    factors = {"id": ids, "a": ids % 4000, "b": ids % 3999, "c": ids % 2999, "few": ids % 3}
    numbers = {"y": rng.poisson(2, rows), "x": rng.random(rows), "z": rng.random(rows)}
    return pd.DataFrame(numbers | factors)


def regress(formula, rows=MILLION, **options):
    return cb.regress(formula, table(rows), **{"family": "poisson", "seed": 1} | options)


def small(formula="y ~ x", **options):
    return regress(formula, 200, **options)


def wide(formula, columns):
    names = ["y", *(f"x{j}" for j in range(1, columns))]
    return cb.regress(formula, pd.DataFrame(np.ones((3, columns)), columns=names))


def matrix(design):
    return cb.regress_matrix(design, np.ones(design.shape[0]))


def sum_of(first, last):
    return "(" + " + ".join(f"x{j}" for j in range(first, last + 1)) + ")"


def shrink(prior, rows=100_000):
    data = table(rows)
    return cb.shrink(data["y"], 1 + data["x"], prior=prior)


def mixture(components=1):
    return cb.GammaMixture(np.full(components, 1 / components), 2, np.linspace(1, 2, components))


def predictions():
    return small().predict(table(MILLION))


def t(point):
    return -point @ point


def command(*arguments):
    """Raise what the command prints, if it ends as bad input does."""
    command = [sys.executable, "-m", "countbayes", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    raise (cb.InputError if done.returncode == 2 else RuntimeError)(done.stderr)


def identifier_in_a_file():
    table(100_000)[["y", "id"]].to_csv("counts.csv", index=False)
    command("regress", "counts.csv", "y ~ C(id)")


def long_workbook():
    Path("counts.csv").write_text("y\n" + "1\n2\n" * 2**19)
    command("shrink", "counts.csv", "--count", "y", "--prior", "gamma:1,1", "--out", "rates.xlsx")


def spline_on_dask():
    import dask.dataframe

    data = pd.DataFrame({"y": 1, "x": np.arange(2.0 * MILLION + 1)})
    with dask.config.set(scheduler="synchronous"):
        cb.regress("y ~ cr(x, df=5)", dask.dataframe.from_pandas(data, npartitions=2))


def huge_saved_fit():
    """Only the archive's directory claims the size, which spares writing 32 GiB."""
    cb.save(mixture(), "fit.cb")
    with zipfile.ZipFile("fit.cb", "a") as archive:
        archive.writestr("arrays/draws.npy", b"")
        *others, draws = archive.infolist()
        draws.file_size = 2**35 - sum(member.file_size for member in others)
    cb.load("fit.cb")


GRID = np.linspace(1, 2, MILLION)
KNOTS = np.linspace(0.1, 0.9, 2000).round(4).tolist()
Exponentials = cb.rate_priors.ExponentialMixture

# (limit, part of the way out): {name: (the size asked for, the request)}
LIMITS = {
    (5000, "(1 | id)"): {
        "identifier as a factor": (MILLION, lambda: regress("y ~ C(id)")),
        "identifier in an interaction": (MILLION, lambda: regress("y ~ x:C(id)")),
        "identifier in zeros": (
            MILLION,
            lambda: regress("y ~ x", family="hurdle_poisson", zeros="~ C(id)"),
        ),
        "identifier in dispersion": (
            MILLION,
            lambda: regress("y ~ x", family="auto", dispersion="~ C(id)"),
        ),
        "text identifier under a dot": (
            100_000,
            lambda: cb.regress("y ~ .", {"y": [1] * 100_000, "id": [*map(hex, range(100_000))]}),
        ),
        "identifier in adjusted rates": (
            MILLION,
            lambda: cb.shrink_adjusted("y ~ C(id)", table(MILLION)),
        ),
        "identifier on the command line": (100_000, identifier_in_a_file),
        "product of factors": (4000 * 3999, lambda: regress("y ~ 0 + x:C(a):C(b)")),
    },
    (5000, "fewer columns"): {
        "wide sparse matrix": (MILLION, lambda: matrix(sparse.eye_array(MILLION))),
        "wide matrix of bytes": (
            100_000,
            lambda: matrix(np.broadcast_to(np.int8(1), (100_000, 100_000))),
        ),
        "columns of three formulas": (
            6001,
            lambda: regress(
                "y ~ C(id % 2001)",
                10_000,
                family="hurdle_negative_binomial",
                zeros="~ C(id % 2000)",
                dispersion="~ C(id % 2000)",
            ),
        ),
        "terms": (20_000, lambda: wide("y ~ .", 20_000)),
    },
    (20_000, "Use '.'"): {
        "formula length": (4 * MILLION + 5, lambda: small("y ~ x" + " + x" * MILLION)),
    },
    (10, "List the interactions"): {
        "factors in a product": (40, lambda: wide("y ~ " + sum_of(1, 40).replace("+", "*"), 41)),
        "power": (40, lambda: wide(f"y ~ {sum_of(1, 40)}**40", 41)),
    },
    (100_000, "List the interactions"): {
        "power of a dot": (1000**3, lambda: wide("y ~ .**3", 1000)),
        "product of dots": (4000**2, lambda: wide("y ~ . * .", 4000)),
        "product of sums": (
            100**4,
            lambda: wide(
                "y ~ " + ":".join(sum_of(j + 1, j + 100) for j in range(0, 400, 100)), 401
            ),
        ),
    },
    (200, "fewer degrees of freedom"): {
        "polynomial": (MILLION, lambda: regress("y ~ poly(x, 1000000)")),
        "spline columns": (MILLION, lambda: regress("y ~ cr(x, df=1000000)")),
        "spline degree": (MILLION, lambda: regress("y ~ bs(x, degree=1000000)")),
        "spline knots": (2000, lambda: regress(f"y ~ bs(x, knots={KNOTS})")),
    },
    (10**9, "fewer degrees of freedom"): {
        "product of splines": (
            300_000 * 16**3,
            lambda: regress("y ~ bs(x, df=16):bs(z, df=16):bs(id, df=16)", 300_000),
        ),
    },
    (10**9, "SciPy sparse matrix"): {
        "frame of sparse columns": (
            2000 * MILLION,
            lambda: matrix(pd.DataFrame.sparse.from_spmatrix(sparse.eye_array(MILLION, 2000))),
        ),
    },
    (3000, "method='auto'"): {
        "crossed levels": (
            3999 + 2999,
            lambda: regress("y ~ (1 | a) + (1 | b) + (1 | c)", method="laplace"),
        ),
    },
    (50 * MILLION, "method='auto'"): {
        "pairs of crossed levels": (
            2999 * 100_000,
            lambda: cb.regress(
                "y ~ (1 | c) + (1 | id)", table(200_000).eval("id = id // 2"), method="mle"
            ),
        ),
    },
    (250 * MILLION, "fewer draws"): {
        "draws": (2 * 10**10, lambda: small(draws=10**10)),
        "chains of 100 draws": (2 * 10**10, lambda: small(chains=10**8)),
        "chains for a million groups": (3200 * (MILLION + 3), lambda: regress("y ~ x + (1 | id)")),
        "Gaussian draws of groups": (
            4003 * MILLION,
            lambda: regress("y ~ x + (1 | a)", 8000, method="laplace", draws=MILLION).predict(),
        ),
        "prior draws": (2 * 10**9, lambda: small().prior_predict(draws=10**9)),
        "prior draws of groups": (
            6 * 10**9,
            lambda: small("y ~ x + (1 | few)", method="laplace").prior_predict(draws=10**9),
        ),
        "random walk's warm-up": (
            2000 * MILLION,
            lambda: small(method="metropolis", chains=1000, warmup=MILLION),
        ),
        "random walk's draws": (10**10, lambda: cb.sample_metropolis(t, [0], draws=10**10)),
        "random walk's default length": (
            1600 * 2000 * 600,
            lambda: cb.sample_metropolis(t, np.zeros(600), covariance=np.eye(600)),
        ),
    },
    (250 * MILLION, "fewer columns"): {
        "posterior means": (
            100_000 * 3000,
            lambda: cb.shrink_columns(sparse.csc_array((100_000, 3000))).posterior_means(),
        ),
    },
    (MILLION, "Leave warmup out"): {
        "warm-up": (10**9, lambda: small(method="mcmc", warmup=10**9)),
    },
    (500, "give sample_metropolis a covariance"): {
        "numerical Hessian": (2000, lambda: cb.laplace(t, np.ones(2000))),
        "random walk's covariance": (2000, lambda: cb.sample_metropolis(t, np.ones(2000))),
    },
    (5000, "larger ratio"): {
        "grid over a wide range": (
            46_076,  # 1 + log(1e20) / log(1.001), rounded up
            lambda: cb.shrink([1, 1], [1, 2.5e18], prior=Exponentials(ratio=1.001)),
        ),
        "fine grid for every column": (
            3_688_882,  # log(40) / log(1.000001), rounded up
            lambda: cb.shrink_columns(sparse.eye_array(MILLION), prior=Exponentials(1.000001)),
        ),
    },
    (5000, "coarser grid"): {
        "gamma grid": (MILLION, lambda: shrink(cb.rate_priors.GammaGrid(2, GRID))),
        "given means": (MILLION, lambda: shrink(Exponentials(means=GRID))),
        "given rates": (MILLION, lambda: shrink(Exponentials(rates=GRID))),
    },
    (5000, "Merge similar components"): {
        "fixed prior": (MILLION, lambda: shrink(mixture(MILLION)).summary()),
    },
    (10**9, "at a time"): {
        "probabilities": (10**10, lambda: predictions().pmf(range(10_000))),
        "simulated counts": (10**10, lambda: predictions().rvs(10_000)),
        "rate quantiles": (10**11, lambda: shrink("gamma").posterior.ppf(GRID / 3)),
        "rate draws": (10**11, lambda: shrink("gamma").posterior.rvs(MILLION)),
        "draws from a rate prior": (10**10, lambda: mixture().rvs(10**10)),
        "simulated claims": (10**10, lambda: cb.simulate.claims(10**10)),
        "simulated rates": (10**10, lambda: cb.simulate.rates(mixture(), 10**10)),
    },
    (10**8, "at a time"): {
        "simulated cells": (10**10, lambda: cb.simulate.cells(MILLION, 10_000)),
        "simulated reports": (10**10, lambda: cb.simulate.adverse_events(100_000, 100_000)),
    },
    (10**18, "smaller exposure"): {
        "simulated events": (
            10**20,
            lambda: cb.simulate.rates(cb.GammaMixture(atoms=1, atom_weights=1), 1, exposure=1e20),
        ),
    },
    (50 * MILLION, "fit.loo()"): {
        "pointwise log-likelihood": (
            10**9,
            lambda: regress("y ~ x", method="laplace", draws=1000).pointwise_log_likelihood(),
        ),
    },
    (100, "names="): {
        "panels": (101, lambda: cb.plot.densities(regress("y ~ C(a)", 101, method="laplace"))),
    },
    (500, "names="): {
        "coefficients in a plot": (
            501,
            lambda: cb.plot.coefficients(regress("y ~ C(a)", 501, method="laplace")),
        ),
    },
    (500, "most="): {
        "ranked rows": (100_000, lambda: cb.plot.ranked_intervals(shrink("gamma"), most=MILLION)),
    },
    (1000, "bins="): {"bins": (10**9, lambda: cb.plot.pit(small(), bins=10**9))},
    (1_048_575, "CSV or Parquet"): {"workbook": (2**20, long_workbook)},
    (16 * 2**30, "fewer draws"): {"saved fit": (2**35, huge_saved_fit)},
}
if find_spec("dask"):
    LIMITS[2 * MILLION, "knots="] = {"cubic spline on Dask": (2 * MILLION + 1, spline_on_dask)}
CASES = {name: (*limit, *case) for limit, cases in LIMITS.items() for name, case in cases.items()}


def under_caps(request):
    """What a request ends with, in a child of this process."""
    import resource

    reader, writer = os.pipe()
    if not os.fork():
        try:
            used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES,) * 2)
            resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
            request()
            os.write(writer, b"It was not refused.")
        except Exception as error:
            os.write(writer, f"{type(error).__name__}: {error}".encode())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, encoding="utf-8") as pipe:
        ending = pipe.read()
    return ending + (" It was killed at a cap." if os.wait()[1] else "")


@pytest.fixture(scope="module")
def endings():
    """From a new process with one thread, which is safe to fork as pytest's own is not."""
    threads = dict.fromkeys(["COUNTBAYES_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], "1")
    environment = os.environ | threads | {"PYTHONPATH": str(Path(cb.__file__).parents[1])}
    environment["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # its own reserves a gigabyte at once
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.check_output([sys.executable, __file__], cwd=folder, env=environment)
    return json.loads(output)


def test_each_refusal_gives_the_size_the_limit_and_a_way_out(endings):
    """One test, so that only one of pytest's workers makes the requests."""
    wrong = {}
    for name, (limit, way_out, asked, _) in CASES.items():
        sizes = rf"InputError: .*asks for {asked:,} [^;]+; the limit is {limit:,}\. "
        if not re.match(f"{sizes}.*{re.escape(way_out)}", " ".join(endings[name].split())):
            wrong[name] = endings[name]
    assert not wrong


if __name__ == "__main__":
    for public in cb.__all__:  # imported once, for all the children
        getattr(cb, public)
    import matplotlib.figure  # noqa: F401

    table(MILLION)
    small().predict(table(200))
    print(json.dumps({name: under_caps(case[-1]) for name, case in CASES.items()}))
