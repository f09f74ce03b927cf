"""How much does shrinkage improve on raw rates? Several priors, held against the truth.

    python examples/rates.py [FILE] [--true-prior FILE] [--output FOLDER]

FILE has counts in x, exposures in s and, if they are known, the true rates in true_rate. The true
prior is a mixture of exponentials, in the columns rate and weight.
Without FILE, both are simulated.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import countbayes as cb


def exponentials(rates, weights) -> cb.GammaMixture:
    return cb.GammaMixture(weights=weights / weights.sum(), shapes=np.ones(len(rates)), rates=rates)


def simulated_units() -> tuple[pd.DataFrame, cb.GammaMixture]:
    rng = np.random.default_rng(1)
    truth = exponentials(rng.uniform(0.5, 10, 50), rng.dirichlet(np.full(50, 0.05)))
    return cb.simulate.rates(truth, 4000, exposure=10, seed=rng), truth


def load(options: argparse.Namespace) -> tuple[pd.DataFrame, cb.GammaMixture | None]:
    if options.file is None:
        return simulated_units()
    names = {options.count: "count", options.exposure: "exposure"}
    units = cb.read_table(options.file, numbers=names)
    units = units.filter([*names, "true_rate"]).rename(columns=names)
    if options.true_prior is None:
        return units, None
    prior = cb.read_table(options.true_prior, numbers=["rate", "weight"])
    return units, exponentials(prior["rate"], prior["weight"])


def analyse(units: pd.DataFrame, truth: cb.GammaMixture | None, output: Path) -> None:
    priors = {"chosen grid": cb.rate_priors.ExponentialMixture(ratio=1.1), "default": "auto"}
    if truth is not None:
        priors["true grid"] = cb.rate_priors.ExponentialMixture(rates=truth.rates)
        priors["true prior"] = truth
    fits = {
        name: cb.shrink(units["count"], exposure=units["exposure"], prior=prior)
        for name, prior in priors.items()
    }
    chosen = fits["chosen grid"]
    print("1. Exponentials on a grid chosen from the data", *chosen.heading(), sep="\n")
    print(chosen.summary().head(10).round(4).to_string())
    print("\nThe solver's last steps:", chosen.iterations.tail().to_string(), sep="\n")

    print("\n2. Estimates compared")
    true_rates = units.get("true_rate")
    estimates = {name: fit.posterior.mean() for name, fit in fits.items()}
    estimates["raw rates"] = chosen.summary()["raw_rate"].fillna(0).to_numpy()
    table = pd.DataFrame(index=list(estimates))
    table["log-likelihood"] = pd.Series({name: fit.log_likelihood for name, fit in fits.items()})
    table["given the rates"] = [chosen.conditional_log_likelihood(e) for e in estimates.values()]
    if true_rates is not None:
        table["RMSE"] = [np.sqrt(np.mean((e - true_rates) ** 2)) for e in estimates.values()]
    print(table.to_string(float_format="{:.6f}".format, na_rep=""))

    fitted = {name: fit for name, fit in fits.items() if name != "true prior"}
    other = "default" if truth is None else "true grid"
    grids = {name: fit for name, fit in fits.items() if name.endswith("grid")}
    figures = {
        "shrinkage": cb.plot.shrinkage(chosen),
        "prior_density": cb.plot.prior_density(fitted, truth=truth),
        "prior_weights": cb.plot.prior_weights(grids, truth=truth),
        "means": cb.plot.compare_means({other: fits[other], "chosen grid": chosen}),
    }
    if true_rates is not None:
        figures["against_truth"] = cb.plot.shrinkage(chosen, true_rates=true_rates)
    output.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(output / f"rates_{name}.png")
    print(f"\nThe figures are in {output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", help="default: simulated counts")
    parser.add_argument("--count", default="x", metavar="COLUMN", help="default: x")
    parser.add_argument("--exposure", default="s", metavar="COLUMN", help="default: s")
    parser.add_argument("--true-prior", metavar="FILE", help="the prior behind FILE, if known")
    parser.add_argument("--output", type=Path, default=Path("output"), help="default: output/")
    options = parser.parse_args()
    if options.true_prior and not options.file:
        parser.error("--true-prior needs the FILE of counts that it belongs to")
    try:
        analyse(*load(options), options.output)
    except cb.InputError as error:
        parser.exit(2, f"Error: {error}\n")
