"""Seeded example data, with the truth beside it so that a fit can be judged."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_between, check_limit, check_whole
from countbayes.numerics import Seed, generator
from countbayes.shrinkage.mixture import GammaMixture
from countbayes.tables.columns import exposure_column

__all__ = ["CLAIM_COEFFICIENTS", "claims", "rates"]

CLAIM_COEFFICIENTS: Mapping[str, float] = MappingProxyType(
    {"Intercept": -0.5, "age": -0.02, "urban": 0.4, "region[T.south]": 0.3, "region[T.west]": -0.2}
)


def rates(prior: GammaMixture, rows: int, *, exposure: Any = 1, seed: Seed = None) -> pd.DataFrame:
    """true_rate ~ prior and count ~ Poisson(exposure · true_rate), one row a unit."""
    if not isinstance(prior, GammaMixture):
        raise InputError("prior must be a cb.GammaMixture, such as an earlier fit.prior.")
    exposures, rng = exposure_column(exposure, _rows(rows)), generator(seed)
    true_rates = prior.rvs(rows, seed=rng)
    means = exposures * true_rates
    check_limit("events in one row", means.max(), 1e18, "Use a smaller exposure or smaller rates.")
    return pd.DataFrame(
        {"count": rng.poisson(means), "exposure": exposures, "true_rate": true_rates}
    )


def claims(rows: int = 1000, *, theta: float | None = None, seed: Seed = None) -> pd.DataFrame:
    """Insurance policies that follow "claims ~ age + urban + region" with exposure "years".

    The coefficients are `CLAIM_COEFFICIENTS`. Counts are Poisson, or negative binomial with
    variance mean + mean²/theta.
    """
    rng, truth = generator(seed), CLAIM_COEFFICIENTS
    age, urban = rng.integers(18, 80, _rows(rows)), rng.integers(0, 2, rows)
    regions, region = np.array(["north", "south", "west"]), rng.integers(0, 3, rows)
    years = rng.uniform(0.5, 8, rows).round(1)
    by_region = np.array([truth.get(f"region[T.{name}]", 0.0) for name in regions])
    log_rate = truth["Intercept"] + truth["age"] * age + truth["urban"] * urban + by_region[region]
    means = years * np.exp(log_rate)
    if theta is not None:
        means *= rng.standard_gamma(check_between("theta", theta), rows) / theta
    covariates = {"years": years, "age": age, "urban": urban, "region": regions[region]}
    return pd.DataFrame({"claims": rng.poisson(means), **covariates})


def _rows(rows: int) -> int:
    check_limit("rows", check_whole("rows", rows), 1e9, "Simulate fewer at a time.")
    return rows
