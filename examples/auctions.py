"""How many bidders will an auction draw? One Poisson regression, by three methods.

    python examples/auctions.py [FILE] [--output FOLDER]

FILE has the columns of Wegmann and Villani's eBay coin auctions: nBids and those of NEW_AUCTION.
Without it, auctions are simulated.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import countbayes as cb

FORMULA = "nBids ~ 0 + ."  # "0 +" because the data bring their own constant column
NEW_AUCTION = {
    "Const": 1, "PowerSeller": 1, "VerifyID": 1, "Sealed": 1, "Minblem": 0, "MajBlem": 0,
    "LargNeg": 0, "LogBook": 1, "MinBidShare": 0.5,
}  # fmt: skip


def simulated_auctions(rows: int = 1000) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    features = rng.random((rows, 6)) < [0.5, 0.06, 0.1, 0.09, 0.05, 0.09]
    design = np.column_stack([np.ones(rows), features, rng.normal(0, [0.8, 0.3], (rows, 2))])
    coefficients = [1.07, -0.02, -0.39, 0.44, -0.05, -0.22, 0.07, -0.12, -1.89]
    bids = rng.poisson(np.exp(design @ coefficients))
    return pd.DataFrame(design, columns=list(NEW_AUCTION)).assign(nBids=bids)


def analyse(auctions: pd.DataFrame, output: Path) -> None:
    print("1. Maximum likelihood")
    mle = cb.regress(FORMULA, auctions, family="poisson", method="mle")
    print(mle)
    print("Significant at 5%:", ", ".join(mle.summary().query("p_value < 0.05").index))

    print("\n2. A normal approximation to the posterior under Zellner's prior")
    model = {"family": "poisson", "prior": cb.priors.Zellner(g=100), "seed": 1}
    laplace = cb.regress(FORMULA, auctions, method="laplace", **model)
    print(laplace)
    print("Covariance:", laplace.covariance.round(5).to_string(), sep="\n")

    print("\n3. The exact posterior, by a random walk and by the fast sampler")
    method = cb.Metropolis(covariance_scale=0.6)
    walk = cb.regress(FORMULA, auctions, method=method, draws=40_000, **model)
    fast = cb.regress(FORMULA, auctions, method="mcmc", **model)
    print(walk, fast, sep="\n\n")
    print("\nRate ratios:", fast.rate_ratios().round(3).to_string(), sep="\n")

    print("\n4. Bidders in a new auction")
    new = pd.DataFrame([NEW_AUCTION])
    bidders, plug_in = fast.predict(new), fast.predict(new, plug_in=True)
    table = pd.DataFrame(
        {"posterior": bidders.pmf(range(8))[0], "plug-in": plug_in.pmf(range(8))[0]}
    )
    print(table.rename_axis("bidders").round(4).to_string())
    print(f"P(no bids) = {bidders.pmf(0)[0]:.3f}")

    figures = {
        "densities": cb.plot.densities({"MLE": mle, "Laplace": laplace, "Metropolis": walk}),
        "traces": cb.plot.traces(walk),
        "autocorrelation": cb.plot.autocorrelation(walk),
        "predictive": cb.plot.predictive({"posterior": bidders, "plug-in": plug_in}),
    }
    output.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(output / f"auctions_{name}.png")
    print(f"\nThe figures are in {output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", help="default: simulated auctions")
    parser.add_argument("--output", type=Path, default=Path("output"), help="default: output/")
    options = parser.parse_args()
    try:
        if options.file:
            columns = ["nBids", *NEW_AUCTION]
            analyse(cb.read_table(options.file, numbers=columns)[columns], options.output)
        else:
            analyse(simulated_auctions(), options.output)
    except cb.InputError as error:
        parser.exit(2, f"Error: {error}\n")
