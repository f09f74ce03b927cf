"""`python -m benchmarks.curve_accuracy` compares `s(x)` with mgcv's on simulated curves.

Both sides have their default basis, and mgcv uses REML. The error is the root mean square on the
log scale, over the rows and the repeats. Exits with 1 if one is above 1.1 times mgcv's, or if the
95% bands cover under 92% on average.
"""

import argparse
import sys

import numpy as np
import pandas as pd

import countbayes as cb
from benchmarks.peers import r
from benchmarks.term_problems import bumps

CURVES = {
    "flat": lambda x: 0 * x,
    "line": lambda x: x - 0.5,
    "slight bend": lambda x: x - 0.5 + 0.3 * (2 * x - 1) ** 2,
    "arch": lambda x: np.sin(np.pi * x) - 0.6,
    "wave": lambda x: 0.6 * np.sin(2 * np.pi * x),
    "bumps": lambda x: bumps(x) / 5 - 0.7,
    "step": lambda x: 0.5 * np.tanh(20 * (x - 0.4)),
}
# Rows, and the mean count.
SIZES = ((100, 3), (400, 1), (1000, 20))
MOST_ERROR, LEAST_COVERAGE = 1.1, 0.92


def cell(curve, rows: int, mean: float, repeats: int, method: str) -> tuple[float, float, float]:
    """Our error over mgcv's, our coverage and mgcv's."""
    rng = np.random.default_rng(rows)
    x = rng.uniform(size=(rows, repeats))
    truth = np.log(mean) + curve(x)
    counts = rng.poisson(np.exp(truth))
    ours = []
    for j in range(repeats):
        table = pd.DataFrame({"x": x[:, j], "y": counts[:, j]})
        fit = cb.regress("y ~ s(x)", table, family="poisson", method=method, seed=j)
        ours.append(np.log(fit.expected()[["estimate", "lower", "upper"]].to_numpy()))
    estimate, lower, upper = np.transpose(ours, (2, 1, 0))
    theirs, errors = r.one_smooth(x, counts)
    ratio = np.linalg.norm(estimate - truth) / np.linalg.norm(theirs - truth)
    covered = (lower < truth) & (truth < upper)
    return ratio, covered.mean(), np.mean(np.abs(theirs - truth) < 1.96 * errors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--method", default="laplace")
    options = parser.parse_args()
    print(
        "| Curve | Rows | Mean count | Error over mgcv's | Coverage | mgcv's |\n"
        + "| --- " * 6
        + "|"
    )
    found = []
    for name, curve in CURVES.items():
        for rows, mean in SIZES:
            found.append(cell(curve, rows, mean, options.repeats, options.method))
            print(
                "| {} | {} | {} | {:.2f} | {:.1%} | {:.1%} |".format(name, rows, mean, *found[-1]),
                flush=True,
            )
    ratios, ours, theirs = np.transpose(found)
    print(
        f"\nWorst ratio {ratios.max():.2f}; coverage {ours.mean():.1%}, mgcv's {theirs.mean():.1%}."
    )
    return int(ratios.max() > MOST_ERROR or ours.mean() < LEAST_COVERAGE)


if __name__ == "__main__":
    sys.exit(main())
