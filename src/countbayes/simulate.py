"""Seeded example data, with the truth beside it so that a fit can be judged."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_between, check_limit, check_whole
from countbayes.numerics import Seed, generator
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.tables.columns import exposure_column

__all__ = ["CLAIM_COEFFICIENTS", "adverse_events", "cells", "claims", "districts", "rates"]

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


def districts(rows: int = 150, *, seed: Seed = None) -> pd.DataFrame:
    """Disease counts: cases ~ Poisson(expected · true_risk), one row a district.

    true_risk is exp(0.25 · deprivation) · true_excess. The excess is near 1, except in about one
    district in twelve, where it is near 2.
    """
    rng = generator(seed)
    expected = rng.lognormal(2.3, 1, _rows(rows)).round(1) + 0.5
    deprivation = rng.standard_normal(rows).round(2)
    excess = rng.gamma(60, 1 / 60, rows) * np.where(rng.random(rows) < 1 / 12, 2, 0.92)
    risk = np.exp(0.25 * deprivation) * excess
    columns = {
        "cases": rng.poisson(expected * risk),
        "expected": expected,
        "deprivation": deprivation,
        "true_risk": risk,
        "true_excess": excess,
    }
    return pd.DataFrame(columns, index=_names("district", rows))


def adverse_events(drugs: int = 60, events: int = 80, *, seed: Seed = None) -> pd.DataFrame:
    """Spontaneous reports, one row for every pair of a drug and an event, zeros included.

    A pair's mean is the product of a drug's factor, an event's factor and true_ratio. That ratio
    is near 1, except in about 2% of the pairs, where it is near 5.
    """
    rng, pairs = generator(seed), _table_size(drugs=drugs, events=events)
    usual = np.outer(rng.lognormal(0, 1, drugs), rng.lognormal(0, 1, events)).ravel()
    ratio = np.where(rng.random(pairs) < 0.02, rng.gamma(5, 1, pairs), rng.gamma(25, 0.04, pairs))
    index = pd.MultiIndex.from_product([_names("drug", drugs), _names("event", events)])
    return pd.DataFrame({"reports": rng.poisson(usual * ratio), "true_ratio": ratio}, index=index)


def cells(
    rows: int = 500, genes: int = 200, *, seed: Seed = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Molecule counts, cells × genes, and each gene's true share of each cell's molecules.

    Shares vary by about 30% between cells. The first five genes are markers: they are 15 times
    as active in a type that about a quarter of the cells belong to.
    """
    _table_size(rows=rows, genes=genes)
    rng = generator(seed)
    levels = rng.lognormal(0, 1.3, genes)
    levels[:5] = 0.3
    activity = levels * rng.gamma(11, 1 / 11, (rows, genes))
    activity[rng.random(rows) < 0.25, :5] *= 15
    shares = pd.DataFrame(
        activity / activity.sum(1, keepdims=True), _names("cell", rows), _names("gene", genes)
    )
    counts = rng.poisson(shares * (2 * genes * rng.lognormal(0, 0.4, (rows, 1))))
    return pd.DataFrame(counts, shares.index, shares.columns), shares


def _names(kind: str, size: int) -> pd.Index:
    return pd.Index([f"{kind}_{i:0{len(str(size))}}" for i in range(1, size + 1)], name=kind)


def _table_size(**sides: int) -> int:
    size = math.prod(check_whole(name, side) for name, side in sides.items())
    check_limit("values", size, 1e8, "Simulate fewer at a time.")
    return size


def _rows(rows: int) -> int:
    check_limit("rows", check_whole("rows", rows), 1e9, "Simulate fewer at a time.")
    return rows
