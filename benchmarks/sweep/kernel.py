"""How close the row kernels come to a bare X B, exp and X' R. Only this file reaches inside."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks import problems
from benchmarks.sweep.case import Case, Race

POINTS = 64
BLOCK_ROWS = (256, 512, 1024, 2048)


def _bare(runs: list[list[np.ndarray]], points: np.ndarray, pool: ThreadPoolExecutor) -> None:
    def add_up(blocks: list[np.ndarray]) -> None:
        for block in blocks:
            values = block @ points
            block.T @ np.exp(values, out=values)

    helpers = [pool.submit(add_up, blocks) for blocks in runs[1:] if blocks]
    add_up(runs[0])
    for helper in helpers:
        helper.result()


def gradients(family: str, dtype: type | None, rows: int) -> Race:
    """The chains' kernel in the given precision, or else `Likelihood`, which is always double."""
    import countbayes as cb
    from countbayes.numerics.executor import Executor
    from countbayes.numerics.threads import numerical, thread_count
    from countbayes.regression.families.fast.negative_binomial import NegativeBinomialKernel
    from countbayes.regression.families.fast.poisson import PoissonKernel

    problem = problems.simulated(family, rows)
    fit = cb.regress(problem.formula, problem.table, family=family, method="laplace")
    kernel, mode = fit._problem.likelihood, np.zeros(len(fit.names))
    if dtype and family == "poisson":
        kernel = PoissonKernel(kernel, mode, Executor(dtype))
    elif dtype:
        kernel = NegativeBinomialKernel(kernel, mode, 0.1, Executor(dtype))
    points = np.random.default_rng(1).normal(0, 0.01, (POINTS, len(mode)))
    design = problem.design.astype(dtype or float, order="C")
    columns = points.T[: design.shape[1]].astype(design.dtype, order="C")
    threads = thread_count()
    pool, floors = ThreadPoolExecutor(threads), {}
    for size in BLOCK_ROWS:
        blocks = [design[start : start + size] for start in range(0, rows, size)]
        runs = [blocks[thread::threads] for thread in range(threads)]
        name = f"X B, exp and X' R in {design.dtype}, {size:,} rows a block"
        floors[name] = partial(numerical(_bare), runs, columns, pool)
    return Race(partial(numerical(kernel.batch), points, 1), floors=floors)


CASES = [
    Case(f"row kernel, {name}", 1000, 100_000, partial(gradients, family, dtype))
    for name, family, dtype in (
        ("PoissonKernel, single", "poisson", np.float32),
        ("PoissonKernel, double", "poisson", np.float64),
        ("NegativeBinomialKernel, single", "negative_binomial", np.float32),
        ("Likelihood, Poisson", "poisson", None),
        ("Likelihood, negative binomial", "negative_binomial", None),
    )
]
