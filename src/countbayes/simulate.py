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
"""The true coefficients of `claims`, under the names that a fit gives them."""

_LARGEST_MEAN = 1e18
"""NumPy's Poisson counts are 64-bit integers, which end at 9.2e18."""
_MOST_ROWS = 1e9
_MOST_ENTRIES = 1e8
"""Of a table by two kinds of label, which takes several arrays of that size to make."""


def rates(prior: GammaMixture, rows: int, *, exposure: Any = 1, seed: Seed = None) -> pd.DataFrame:
    """Simulate units whose true rates come from a prior.

    Each count is Poisson, with a mean of exposure × true rate.

    Parameters
    ----------
    prior : GammaMixture
        The distribution of the true rates.
    rows : int
        The number of units.
    exposure : float or array of shape (rows,), default 1
        Each unit's exposure.
    seed : int or Generator, optional
        The same seed gives the same table.

    Returns
    -------
    DataFrame
        The columns `count`, `exposure` and `true_rate`.

    Examples
    --------
    >>> import countbayes as cb
    >>> prior = cb.GammaMixture(weights=[1], shapes=[2], rates=[4])
    >>> cb.simulate.rates(prior, 100, exposure=10, seed=1).shape
    (100, 3)
    """
    if not isinstance(prior, GammaMixture):
        raise InputError("prior must be a cb.GammaMixture, such as an earlier fit.prior.")
    exposures = exposure_column(exposure, _rows(rows))
    rng = generator(seed)
    true_rates = prior.rvs(rows, seed=rng)
    means = exposures * true_rates
    check_limit(
        "events in one row", means.max(), _LARGEST_MEAN, "Use a smaller exposure or smaller rates."
    )
    return pd.DataFrame(
        {"count": rng.poisson(means), "exposure": exposures, "true_rate": true_rates}
    )


def claims(rows: int = 1000, *, theta: float | None = None, seed: Seed = None) -> pd.DataFrame:
    """Simulate insurance policies and their claims.

    They follow `"claims ~ age + urban + region"` with the exposure `"years"`, and the coefficients
    are `CLAIM_COEFFICIENTS`.

    Parameters
    ----------
    rows : int, default 1000
        The number of policies.
    theta : float, optional
        If given, counts are negative binomial with variance mean + mean²/theta. Otherwise they are
        Poisson.
    seed : int or Generator, optional
        The same seed gives the same table.

    Returns
    -------
    DataFrame
        The columns `claims`, `years`, `age`, `urban` and `region`.

    Examples
    --------
    >>> import countbayes as cb
    >>> list(cb.simulate.claims(5, seed=1))
    ['claims', 'years', 'age', 'urban', 'region']
    """
    rng = generator(seed)
    truth = CLAIM_COEFFICIENTS
    age = rng.integers(18, 80, _rows(rows))
    urban = rng.integers(0, 2, rows)
    regions = np.array(["north", "south", "west"])
    region = rng.integers(0, 3, rows)
    years = rng.uniform(0.5, 8, rows).round(1)
    by_region = np.array([truth.get(f"region[T.{name}]", 0.0) for name in regions])
    log_rate = truth["Intercept"] + truth["age"] * age + truth["urban"] * urban + by_region[region]
    means = years * np.exp(log_rate)
    if theta is not None:
        means *= rng.standard_gamma(check_between("theta", theta), rows) / theta
    covariates = {"years": years, "age": age, "urban": urban, "region": regions[region]}
    return pd.DataFrame({"claims": rng.poisson(means), **covariates})


def districts(rows: int = 150, *, seed: Seed = None) -> pd.DataFrame:
    """Simulate the cases of a disease in districts of very different sizes.

    Cases are Poisson with a mean of `expected` × `true_risk`, and `true_risk` is exp(0.25 ×
    `deprivation`) × `true_excess`. The excess is near 1, except in about one district in twelve,
    where it is near 2.

    Parameters
    ----------
    rows : int, default 150
        The number of districts.
    seed : int or Generator, optional
        The same seed gives the same table.

    Returns
    -------
    DataFrame
        The columns `cases`, `expected`, `deprivation`, `true_risk` and `true_excess`, indexed by
        district.

    Examples
    --------
    >>> import countbayes as cb
    >>> list(cb.simulate.districts(2, seed=1).index)
    ['district_1', 'district_2']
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
    """Simulate spontaneous reports for every pair of a drug and an event.

    A pair's mean is the product of a drug's factor, an event's factor and `true_ratio`. That ratio
    is near 1, except in about 2% of the pairs, where it is near 5.

    Parameters
    ----------
    drugs : int, default 60
        The number of drugs.
    events : int, default 80
        The number of events.
    seed : int or Generator, optional
        The same seed gives the same table.

    Returns
    -------
    DataFrame
        The columns `reports` and `true_ratio`, indexed by drug and event. Pairs without a report
        are included.

    Examples
    --------
    >>> import countbayes as cb
    >>> cb.simulate.adverse_events(3, 4, seed=1).shape
    (12, 2)
    """
    rng = generator(seed)
    pairs = _table_size(drugs=drugs, events=events)
    usual = np.outer(rng.lognormal(0, 1, drugs), rng.lognormal(0, 1, events)).ravel()
    ratio = np.where(rng.random(pairs) < 0.02, rng.gamma(5, 1, pairs), rng.gamma(25, 0.04, pairs))
    index = pd.MultiIndex.from_product([_names("drug", drugs), _names("event", events)])
    return pd.DataFrame({"reports": rng.poisson(usual * ratio), "true_ratio": ratio}, index=index)


def cells(
    rows: int = 500, genes: int = 200, *, seed: Seed = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Simulate the counts of molecules in single cells.

    Shares vary by about 30% between cells. The first five genes are markers: they are 15 times as
    active in a type that about a quarter of the cells belong to.

    Parameters
    ----------
    rows : int, default 500
        The number of cells.
    genes : int, default 200
        The number of genes.
    seed : int or Generator, optional
        The same seed gives the same table.

    Returns
    -------
    counts : DataFrame of shape (rows, genes)
        The molecules that were counted.
    shares : DataFrame of shape (rows, genes)
        Each gene's true share of each cell's molecules.

    Examples
    --------
    >>> import countbayes as cb
    >>> counts, shares = cb.simulate.cells(20, 10, seed=1)
    >>> counts.shape
    (20, 10)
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
    check_limit("values", size, _MOST_ENTRIES, "Simulate fewer at a time.")
    return size


def _rows(rows: int) -> int:
    check_limit("rows", check_whole("rows", rows), _MOST_ROWS, "Simulate fewer at a time.")
    return rows
