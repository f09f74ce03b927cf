"""How often `shrink_columns`' 95% intervals hold simulated genes' true rates.

Run it as `python -m benchmarks.column_coverage`.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

import countbayes as cb

SEEDS = range(1, 4)
POOR = 0.7
"""A gene's intervals are poor if they cover less than this share of its cells."""

Simulated = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Counts (cell, gene), each cell's exposure, and the true rates."""


def cells(seed: int) -> Simulated:
    """The library's example, whose exposure is each cell's total count."""
    counts, shares = cb.simulate.cells(500, 200, seed=seed)
    return counts.to_numpy(), counts.sum(axis=1).to_numpy(), shares.to_numpy()


def genes(
    rows: int, typical: float, dispersion: Callable[..., np.ndarray], lognormal: bool = False
) -> Callable[[int], Simulated]:
    """200 genes around a `typical` mean count; `dispersion(means, rng)` is their squared CV."""

    def simulate(seed: int) -> Simulated:
        rng = np.random.default_rng(seed)
        exposure = rng.lognormal(0, 0.5, rows)
        means = typical * rng.lognormal(0, 1.5, 200)
        variances = dispersion(means, rng) * np.ones((rows, len(means)))
        if lognormal:
            rates = means * rng.lognormal(-np.log1p(variances) / 2, np.log1p(variances) ** 0.5)
        else:
            rates = means * rng.gamma(1 / variances, variances)
        return rng.poisson(exposure[:, None] * rates), exposure, rates

    return simulate


def scattered(means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.lognormal(np.log(0.3), 1, len(means))


def falling(means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """DESeq2's trend."""
    return (0.05 + 0.5 / np.maximum(means, 0.25)) * rng.lognormal(0, 0.5, len(means))


def two_kinds(means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.random(len(means)) < 0.2, 1.5, 0.05)


CASES = {
    "simulate.cells(500, 200)": cells,
    "scattered dispersions": genes(500, 0.5, scattered),
    "dispersion falls with the mean": genes(500, 2, falling),
    "a fifth are highly variable": genes(500, 1, two_kinds),
    "lognormal rates": genes(500, 0.5, scattered, lognormal=True),
    "rare genes, 0.03 a cell": genes(500, 0.03, scattered),
    "nearly Poisson": genes(500, 1, lambda means, rng: 0.003),
    "12 samples of large counts": genes(12, 100, falling),
}


def coverage(simulated: Simulated, prior: str) -> np.ndarray:
    """For each gene, the share of cells whose interval holds the truth."""
    counts, exposure, rates = simulated
    intervals = (
        fit.posterior.interval() for fit in cb.shrink_columns(counts, exposure, prior=prior)
    )
    pairs = zip(intervals, rates.T, strict=True)
    return np.array([np.mean((low <= truth) & (truth <= high)) for (low, high), truth in pairs])


def main() -> None:
    table = {}
    for name, simulate in CASES.items():
        table[name] = {}
        for prior in ("shared", "gamma"):
            covered = np.concatenate([coverage(simulate(seed), prior) for seed in SEEDS])
            table[name][prior, "coverage"] = covered.mean()
            table[name][prior, f"genes under {POOR:.0%}"] = np.mean(covered < POOR)
    print(pd.DataFrame(table).T.to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
