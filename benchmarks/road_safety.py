"""Coverage in two simulated road-safety studies.

    python -m benchmarks.road_safety [--repeats 300] [--seed 0] [--only before_after|segments]

In the before-after study, the sites with the highest counts get a treatment that does nothing, so
the interval should cover 1. In the other, short segments vary more than long ones. The exit status
is 1 if a cell misses its target by more than two Monte Carlo standard errors.
"""

import argparse
import sys

import numpy as np
import pandas as pd

import countbayes as cb

LEAST_NULL_COVERAGE = 0.93
LEAST_SHORT_COVERAGE = 0.92
STUDIES = [
    # sites, treated, mean count, shape of the rates, their kind, whether traffic is a covariate
    (100, 10, 3, 2, "gamma", False),
    (500, 50, 1, 1.5, "gamma", False),
    (500, 100, 3, 10, "gamma", False),
    (500, 25, 10, 4, "lognormal", False),
    (2_000, 200, 2, 3, "lognormal", False),
    (300, 30, 3, 1e6, "gamma", False),
    (500, 50, 3, 3, "gamma", True),
]


def relative_rates(rng, shapes, kind):
    """Of mean 1 and variance 1 / shapes."""
    if kind == "gamma":
        return rng.gamma(shapes, 1 / shapes)
    variances = np.log1p(1 / shapes)
    return rng.lognormal(-variances / 2, np.sqrt(variances))


def null_study(rng, sites, treated, mean, shape, kind, is_adjusted):
    """Whether the interval covers 1, its estimate, and the naive ratio of after to before."""
    table = pd.DataFrame({"traffic": rng.lognormal(0, 0.5, sites)})
    means = mean * table["traffic"] ** 0.8 if is_adjusted else mean * table["traffic"]
    means *= relative_rates(rng, np.full(sites, shape), kind)
    table["crashes"] = rng.poisson(means)
    chosen = table["crashes"].nlargest(treated).index
    after = table.assign(crashes=rng.poisson(means)).loc[chosen]
    if is_adjusted:
        fit = cb.shrink_adjusted("crashes ~ log(traffic)", table, truncated=False)
    else:
        fit = cb.shrink(table["crashes"], table["traffic"], truncated=False)
    found = fit.before_after(after)
    naive = after["crashes"].sum() / table["crashes"][chosen].sum()
    return found["lower"] <= 1 <= found["upper"], found["estimate"], naive


def segments(rng, size, kind):
    """Road segments whose overdispersion is in inverse proportion to their length."""
    table = pd.DataFrame(
        {"length": rng.lognormal(0, 1, size), "traffic": rng.lognormal(0, 0.6, size)}
    )
    table["rate"] = 3 * table["traffic"] ** 0.8 * relative_rates(rng, 3 * table["length"], kind)
    return table.assign(crashes=rng.poisson(table["rate"] * table["length"]))


def segment_coverage(rng, size, kind, dispersion):
    """Of the shortest fifth of the segments, and of the longest."""
    table = segments(rng, size, kind)
    options = {"exposure": "length", "dispersion": dispersion, "truncated": False}
    found = cb.shrink_adjusted("crashes ~ log(traffic)", table, **options).summary()
    covered = table["rate"].between(found["lower"], found["upper"])
    return covered.groupby(pd.qcut(table["length"], 5), observed=True).mean().iloc[[0, -1]]


def verdict(values, target):
    error = np.std(values) / np.sqrt(len(values))
    is_met = np.mean(values) + 2 * error >= target
    return f"{'met   ' if is_met else 'MISSED'} {np.mean(values):.3f} ± {error:.3f}", is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=300, help="a tenth as many for segments")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["before_after", "segments"])
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    results = []
    for study in STUDIES if options.only != "segments" else []:
        covered, ratios, naive = np.array(
            [null_study(rng, *study) for _ in range(options.repeats)]
        ).T
        line, is_met = verdict(covered, LEAST_NULL_COVERAGE)
        print(f"{line} cover 1; ratio {ratios.mean():.3f}, naive {naive.mean():.3f}: {study}")
        results.append(is_met)
    cells = [(200, "gamma"), (2_000, "gamma"), (2_000, "lognormal")]
    for size, kind in cells if options.only != "before_after" else []:
        repeats = range(max(options.repeats // 10, 2))
        short, long = np.array(
            [segment_coverage(rng, size, kind, "~ log(length)") for _ in repeats]
        ).T
        without = np.mean([segment_coverage(rng, size, kind, None).iloc[0] for _ in repeats])
        line, is_met = verdict(short, LEAST_SHORT_COVERAGE)
        print(
            f"{line} of short segments; long {long.mean():.3f}; short without dispersion= "
            f"{without:.3f}: {size:,} {kind}"
        )
        results.append(is_met)
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
