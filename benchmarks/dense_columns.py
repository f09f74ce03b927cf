"""Time fits with thousands of dense columns, beside one product X' X. Run it on an idle machine."""

import argparse
import time

import numpy as np
import pandas as pd

import countbayes as cb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--columns", type=int, default=2_000)
    parser.add_argument("--method", default="auto")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    design = rng.standard_normal((options.rows, options.columns))
    design[:, 0] = 1
    slopes = rng.normal(0, 0.5 / np.sqrt(options.columns), options.columns - 1)
    counts = rng.poisson(np.exp(1 + design[:, 1:] @ slopes))
    table = pd.DataFrame(design[:, 1:]).add_prefix("x").assign(y=counts)
    jobs = {
        "X' X": lambda: design.T @ design,
        "regress_matrix": lambda: cb.regress_matrix(design, counts, method=options.method, seed=1),
        "regress": lambda: cb.regress("y ~ .", table, method=options.method, seed=1),
    }
    for name, job in jobs.items():
        start = time.perf_counter()
        job()
        print(f"{name}: {time.perf_counter() - start:.2f} s", flush=True)


if __name__ == "__main__":
    main()
