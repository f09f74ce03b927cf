"""Both jobs on simulated data, so that the answers can be held against the truth."""

import numpy as np
import pandas as pd
import typer

import countbayes as cb
from countbayes.cli.files import print_table
from countbayes.numerics import generator


def run(seed: int) -> None:
    """Print a regression and a shrinkage, each beside its truth."""
    _regression(seed)
    _shrinkage(seed)
    typer.echo("\nFor your own file, see: countbayes regress --help, countbayes shrink --help")


def _regression(seed: int) -> None:
    formula = "claims ~ age + urban + region"
    theta = 2.0
    policies = cb.simulate.claims(2000, theta=theta, seed=seed)
    fit = cb.regress(formula, policies, exposure="years", seed=seed)
    table = fit.summary()[["estimate", "sd", "lower", "upper"]]
    table = table.assign(truth=pd.Series({**cb.simulate.CLAIM_COEFFICIENTS, "theta": theta}))
    typer.echo(f"1. Regression: {formula}, on simulated insurance policies\n")
    print_table(fit.heading(), table.rename_axis("parameter").reset_index())
    new = {"age": [25], "urban": [1], "region": ["south"], "years": [1.0]}
    chance = fit.predict(new).pmf(0)[0]
    typer.echo(f"\nAn urban driver of 25 in the south has no claim next year: {chance:.0%} likely.")


def _shrinkage(seed: int) -> None:
    rng = generator(seed)
    truth = cb.GammaMixture(weights=[0.9, 0.1], shapes=[20, 20], rates=[20, 7])
    units = cb.simulate.rates(truth, 500, exposure=rng.lognormal(1.2, 0.8, 500).round(2), seed=rng)
    fit = cb.shrink(units["count"], exposure=units["exposure"])
    table = fit.summary().assign(truth=units["true_rate"])
    typer.echo("\n2. Shrinkage: simulated hospitals, of which these have the highest raw rates\n")
    print_table(fit.heading(), table.nlargest(8, "raw_rate").rename_axis("hospital").reset_index())
    raw, shrunken = (
        np.sqrt(np.mean((table[name] - table["truth"]) ** 2)) for name in ("raw_rate", "estimate")
    )
    typer.echo(f"\nRoot mean squared error: {raw:.3f} for raw rates, {shrunken:.3f} once shrunken.")
