"""False discoveries and coverage of the default prior, where they are hardest to hold.

    python -m benchmarks.shrinkage_flags [--repeats 200] [--seed 0] [--units 150] [--save FILE]

A cell is a kind of true rates, a typical expected count and a number of units. Exposures are
log-normal around that count, and rows are flagged by `flag(above=1, fdr=0.05)`. Power is held
against release 0.2.0: run this with that release and `--save FILE`, then with `--against FILE`.
The exit status is 1 if a cell misses a target by more than two Monte Carlo standard errors.
"""

import argparse
import itertools
import sys
import warnings

import numpy as np
import pandas as pd

import countbayes as cb

FDR, MOST_FDR, LEAST_COVERAGE, LEAST_KEPT = 0.05, 0.075, 0.90, 0.75
EXPECTED = (2, 20, 1_000, 1_000_000)
UNITS = (20, 150, 1_000)
QUARTERS = [f"quarter {number}" for number in (1, 2, 3, 4)]


def on_threshold(share, others):
    """That share of the units have a rate of exactly 1."""
    return lambda rng, sizes, expected: np.where(
        rng.random(len(sizes)) < share, 1, others(rng, len(sizes), expected)
    )


def doubled(rng, units, expected):
    return 2.0


def either_side(rng, units, expected):
    return rng.lognormal(0, 0.5, units)


def just_above(rng, units, expected):
    """About two Poisson SDs above the threshold, however large the counts are."""
    return 1 + rng.exponential(2 / np.sqrt(expected), units)


# Each takes a generator, the exposures over their median, and the typical expected count.
SMOOTH = {
    "gamma, SD 0.2": lambda rng, sizes, _: rng.gamma(25, 1 / 25, len(sizes)),
    "log-normal 0.5": lambda rng, sizes, _: rng.lognormal(0, 0.5, len(sizes)),
    "gamma, SD 1": lambda rng, sizes, _: rng.gamma(1, 1, len(sizes)),
}
KINDS = {
    "100% at 1": on_threshold(1, doubled),
    **{
        f"{share:.0%} at 1, rest {others.__name__.replace('_', ' ')}": on_threshold(share, others)
        for share in (0.9, 0.5)
        for others in (doubled, either_side, just_above)
    },
    "falls with exposure": lambda rng, sizes, _: sizes**-0.25 * rng.gamma(44, 1 / 44, len(sizes)),
    "rises with exposure": lambda rng, sizes, _: sizes**0.3 * rng.lognormal(0, 0.3, len(sizes)),
    "small units higher": lambda rng, sizes, _: (
        np.where(sizes < 0.6, 1.4, 0.9) * rng.gamma(25, 1 / 25, len(sizes))
    ),
    **SMOOTH,
}


def trial(kind, expected, units, rng):
    sizes = np.sort(rng.lognormal(0, 0.8, units))
    rates = KINDS[kind](rng, sizes, expected)
    fit = cb.shrink(rng.poisson(expected * sizes * rates), expected * sizes)
    flagged = fit.flag(above=1, fdr=FDR)["flagged"].to_numpy()
    lower, upper = fit.posterior.interval()
    covered = np.array_split((lower <= rates) & (rates <= upper), len(QUARTERS))
    return {
        "fdr": np.sum(rates[flagged] <= 1) / max(flagged.sum(), 1),
        "true flags": np.sum(rates[flagged] > 1),
        **dict(zip(QUARTERS, map(np.mean, covered), strict=True)),
        "converged": fit.converged,
    }


def cell(kind, expected, units, repeats, seed):
    """Mean results, with the standard errors of the false discovery rate and the least coverage."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind), expected, units])
    trials = pd.DataFrame([trial(kind, expected, units, rng) for _ in range(repeats)])
    means, errors = trials.mean(), trials.sem()
    worst = means[QUARTERS].idxmin()
    return {
        "kind": kind,
        "expected": expected,
        "units": units,
        **means[["fdr", "true flags", "converged"]],
        "fdr error": errors["fdr"],
        "coverage": means[worst],
        "coverage error": errors[worst],
    }


def targets(cells, earlier):
    """Each target as (description, measured value, whether it is met)."""
    met = (cells["fdr"] - 2 * cells["fdr error"] <= MOST_FDR).all()
    yield f"highest false discovery rate <= {MOST_FDR}", cells["fdr"].max(), met
    met = (cells["coverage"] + 2 * cells["coverage error"] >= LEAST_COVERAGE).all()
    yield f"least coverage in a quarter >= {LEAST_COVERAGE}", cells["coverage"].min(), met
    if earlier is not None:
        kept = (cells["true flags"] / earlier["true flags"]).loc[list(SMOOTH), :, 150]
        print(f"\ntrue flags kept, 150 units\n{kept.unstack().round(2).to_string()}")
        yield (
            f"mean share of true flags kept >= {LEAST_KEPT}",
            kept.mean(),
            kept.mean() >= LEAST_KEPT,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=200, help="a quarter as many at 1,000 units")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--units", type=int, nargs="*", default=UNITS)
    parser.add_argument("--save", metavar="FILE", help="write the cells as CSV")
    parser.add_argument("--against", metavar="FILE", help="the cells of an earlier release")
    options = parser.parse_args()
    warnings.simplefilter("ignore", cb.FitWarning)  # counted in the output instead
    keys = ["kind", "expected", "units"]
    cells = pd.DataFrame(
        cell(kind, expected, units, options.repeats // (4 if units >= 1_000 else 1), options.seed)
        for kind, expected, units in itertools.product(KINDS, EXPECTED, options.units)
    ).set_index(keys)
    if options.save:
        cells.to_csv(options.save)
    for column in ("fdr", "coverage"):
        table = cells[column].unstack(["units", "expected"], sort=False).sort_index(axis=1)
        print(f"\n{column}\n{table.round(3).to_string()}")
    print(f"\nshare of fits that converged: {cells['converged'].mean():.4f}")
    earlier = pd.read_csv(options.against, index_col=keys) if options.against else None
    verdicts = list(targets(cells, earlier))
    for description, value, met in verdicts:
        print(f"{'met   ' if met else 'MISSED'} {description}: {value:.3f}")
    return int(not all(met for *_, met in verdicts))


if __name__ == "__main__":
    sys.exit(main())
