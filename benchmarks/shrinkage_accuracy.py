"""Regret, interval coverage and false discovery rate of every prior family on simulated rates.

    python benchmarks/shrinkage_accuracy.py [--repeats 50] [--seed 0] [--families auto npmle]
        [--priors tuning held-out]

Regret is the mean squared distance from the posterior mean under the true prior, over that
estimator's own risk. The exit status is 1 if the default prior misses a target.
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import countbayes as cb

FDR = 0.1
MOST_REGRET_AT_1000 = 0.011
# The default's mean regret at 60 rows in release 0.2.0, with this script's default options.
EARLIER_REGRET_AT_60 = {"tuning": 0.178, "held-out": 0.150}
MOST_OF_NPMLE_REGRET = {"tuning": {1000: 0.5, 60: 1.0}, "held-out": {1000: 1.0, 60: 1.0}}


def gammas(*parts):
    return [(weight, stats.gamma(shape, scale=mean / shape)) for weight, shape, mean in parts]


# A prior is a list of (weight, distribution or point). The list was fixed before any tuning.
CONTINUOUS = {
    "narrow gamma": gammas((1, 25, 1)),
    "skewed gamma": gammas((1, 0.5, 1)),
    "two peaks": gammas((0.7, 30, 0.5), (0.3, 30, 3)),
    "peak and outliers": gammas((0.95, 100, 1), (0.05, 4, 5)),
    "half near zero": gammas((0.5, 0.01, 0.001), (0.5, 5, 2)),
    "long tail": gammas((0.8, 2, 0.5), (0.17, 2, 2), (0.03, 2, 10)),
    "log-normal 0.5": [(1, stats.lognorm(0.5))],
    "log-normal 1.2": [(1, stats.lognorm(1.2))],
    "uniform": [(1, stats.uniform(0.2, 2.8))],
    "Pareto": [(1, stats.pareto(3, scale=0.7))],
    "three peaks": [(w, stats.lognorm(0.2, scale=m)) for w, m in ((0.4, 0.3), (0.4, 2), (0.2, 7))],
}
DISCRETE = {
    "two points": [(0.6, 0.5), (0.4, 2.0)],
    "zero and two": [(0.3, 0.0), (0.5, 1.0), (0.2, 4.0)],
}
PRIORS = CONTINUOUS | DISCRETE
# These were fixed beforehand too, and no constant of the default prior was tuned on them.
HELD_OUT = {
    "Weibull": [(1, stats.weibull_min(1.5))],
    "inverse gamma": [(1, stats.invgamma(4, scale=3))],
    "half-normal": [(1, stats.halfnorm(scale=2))],
    "triangular": [(1, stats.triang(0.2, 0.1, 3))],
    "log-logistic": [(1, stats.fisk(4))],
    "log-uniform": [(1, stats.loguniform(0.2, 5))],
    "normal": [(1, stats.truncnorm(-3, 3, 1.2, 0.35))],
    "left-skewed": [(1, stats.beta(5, 1.5, scale=3))],
    "peak in a slab": [(0.7, stats.lognorm(0.15)), (0.3, stats.lognorm(0.8))],
    "close peaks": [(0.5, stats.lognorm(0.25, scale=0.8)), (0.5, stats.lognorm(0.25, scale=2))],
    "zero and log-normal": [(0.2, 0.0), (0.8, stats.lognorm(0.6, scale=1.5))],
    "three points": [(0.3, 0.4), (0.5, 1.5), (0.2, 5.0)],
}
SETS = {"tuning": PRIORS, "held-out": HELD_OUT}


def draw(prior, rows, rng):
    draws = [np.full(rows, p) if np.isscalar(p) else p.rvs(rows, rng) for _, p in prior]
    return np.choose(rng.choice(len(prior), rows, p=[weight for weight, _ in prior]), draws)


def discretise(prior):
    """Points and masses fine enough for the true posterior, computed without countbayes."""
    edges = np.r_[0, np.geomspace(1e-6, 1e-2, 60), np.geomspace(1.01e-2, 2e3, 1500)]
    points, masses = [], []
    for weight, part in prior:
        points.append([part] if np.isscalar(part) else (edges[1:] + edges[:-1]) / 2)
        masses.append([weight] if np.isscalar(part) else -weight * np.diff(part.sf(edges)))
    points, masses = np.concatenate(points), np.concatenate(masses)
    return points[masses > 0], masses[masses > 0]


def true_posterior(points, masses, counts, exposure):
    logs = counts[:, None] * np.log(points + 1e-300) - exposure[:, None] * points + np.log(masses)
    weights = special.softmax(logs, axis=1)
    mean = weights @ points
    return mean, weights @ points**2 - mean**2


def false_share(fit, rates, threshold):
    """Of the default alone: flags refit one model of their own, whatever the family."""
    if fit.family != "auto":
        return np.nan
    flagged = fit.flag(above=threshold, fdr=FDR)["flagged"].to_numpy()
    return np.sum(rates[flagged] <= threshold) / max(flagged.sum(), 1)


def trials(priors, rows, repeats, families, seed):
    for number, (name, prior) in enumerate(priors.items()):
        points, masses = discretise(prior)
        mean_rate = points @ masses
        for repeat in range(repeats):
            rng = np.random.default_rng([seed, rows, number, repeat])
            rates, exposure = draw(prior, rows, rng), rng.lognormal(1.2, 0.8, rows)
            counts = rng.poisson(rates * exposure)
            best, risk = true_posterior(points, masses, counts, exposure)
            for family in families:
                fit = cb.shrink(counts, exposure, prior=family)
                lower, upper = fit.posterior.interval()
                slack = 1e-3 * mean_rate
                yield {
                    "prior": name,
                    "family": family,
                    "loss": np.mean((fit.posterior.mean() - best) ** 2),
                    "risk": risk.mean(),
                    "coverage": np.mean((lower - slack <= rates) & (rates <= upper + slack)),
                    "fdr": false_share(fit, rates, 1.2 * mean_rate),
                    "converged": fit.converged,
                }


def measure(priors, rows, repeats, families, seed):
    frame = pd.DataFrame(trials(priors, rows, repeats, families, seed))
    means = frame.groupby(["prior", "family"], sort=False).mean()
    means["regret"] = means["loss"] / means["risk"]
    tables = {key: means[key].unstack(sort=False) for key in ("regret", "coverage", "fdr")}
    for key, table in tables.items():
        shown = pd.concat([table, table.mean().to_frame("mean").T]).dropna(axis=1, how="all")
        print(f"\n{key}, {rows:,} rows, {repeats} repeats\n{shown.round(4).to_string()}")
    print(f"fits that did not converge: {(~frame['converged']).sum()} of {len(frame):,}")
    return tables


def targets(name, results):
    """Each target as (description, measured value, whether it is met)."""
    for rows, most in ((60, EARLIER_REGRET_AT_60[name]), (1000, MOST_REGRET_AT_1000)):
        regret = results[rows]["regret"]["auto"].mean()
        yield f"mean regret at {rows} rows <= {most}", regret, regret <= most
    for rows, most in MOST_OF_NPMLE_REGRET[name].items():
        regret = results[rows]["regret"].mean()
        ratio = regret["auto"] / regret["npmle"]
        yield f"regret / NPMLE's at {rows} rows <= {most}", ratio, ratio <= most
    for rows in (40, 1000):
        coverage = results[rows]["coverage"]["auto"]
        least = coverage.drop(list(DISCRETE), errors="ignore").min()
        mean = coverage.mean()
        yield f"least coverage at {rows} rows >= 0.92", least, least >= 0.92
        yield f"mean coverage at {rows} rows <= 0.98", mean, mean <= 0.98
    for rows, tables in results.items():
        fdr = tables["fdr"]["auto"].mean()
        yield f"mean false discovery rate at {rows} rows <= {FDR}", fdr, fdr <= FDR


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=50, help="a fifth as many at 1,000 rows")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--families", nargs="*", default=list(cb.rate_priors.NAMED))
    parser.add_argument("--priors", nargs="*", choices=list(SETS), default=list(SETS))
    options = parser.parse_args()
    warnings.simplefilter("ignore", cb.FitWarning)  # counted in the output instead
    families = list(dict.fromkeys(["auto", "npmle", *options.families]))
    repeats = {40: options.repeats, 60: options.repeats, 1000: max(options.repeats // 5, 1)}
    verdicts = []
    for name in options.priors:
        results = {
            rows: measure(SETS[name], rows, times, families, options.seed)
            for rows, times in repeats.items()
        }
        verdicts += [(name, *verdict) for verdict in targets(name, results)]
    print()
    for name, description, value, met in verdicts:
        print(f"{'met   ' if met else 'MISSED'} {name} priors, {description}: {value:.4f}")
    return int(not all(met for *_, met in verdicts))


if __name__ == "__main__":
    sys.exit(main())
