"""A spread of the relative rates that depends on covariates."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, stats

import countbayes as cb
from benchmarks.road_safety import segments

FORMULA = "crashes ~ log(traffic)"


def fitted(table, dispersion="~ log(length)", **options):
    return cb.shrink_adjusted(FORMULA, table, exposure="length", dispersion=dispersion, **options)


@pytest.fixture(scope="module")
def roads():
    return segments(np.random.default_rng(1), 3000, "gamma")


def by_year(table):
    """Three rows a segment, with its crashes split among them."""
    rng = np.random.default_rng(2)
    years = table.loc[table.index.repeat(3)].rename_axis("site").reset_index()
    years["crashes"] = rng.multinomial(table["crashes"], [1 / 3] * 3).ravel()
    years["traffic"] *= rng.lognormal(0, 0.1, len(years))
    return years.assign(district=years["site"] % 2)


def test_short_segments_are_covered_only_with_it():
    roads = segments(np.random.default_rng(0), 12_000, "gamma")
    is_short = roads["length"] < roads["length"].quantile(0.2)

    def coverage(fit):
        found = fit.summary()
        return roads["rate"].between(found["lower"], found["upper"])[is_short].mean()

    fit = fitted(roads)
    assert coverage(fitted(roads, None)) < 0.8 < 0.92 < coverage(fit)
    assert fit.converged
    assert fit.check()["passed"].all()
    assert fit.exposure.sum() == approx(roads["crashes"].sum())


@pytest.mark.parametrize("dispersion", ["~ log(length)", "~ traffic + offset(log(length))"])
def test_a_gamma_prior_is_the_regression_with_that_dispersion(roads, dispersion):
    fit = fitted(roads, dispersion, prior="gamma")
    options = {"family": "negative_binomial", "dispersion": dispersion, "method": "mle"}
    regression = cb.regress(FORMULA, roads, exposure="length", **options)
    wanted = regression.summary()
    found = fit.coefficients()
    found.loc["Intercept", "estimate"] += np.log(fit.prior.mean())
    assert list(found.index) == list(wanted.index)
    assert (abs(found["estimate"] - wanted["estimate"]) < 0.1 * wanted["sd"]).all()
    assert found["sd"].to_numpy() == approx(wanted["sd"], rel=0.02)
    assert fit.log_likelihood == approx(regression.log_likelihood, abs=0.02)
    assert list(fit.rate_ratios().index) == ["Intercept", "log(traffic)"]
    new = {"traffic": [1.0, 1.0], "length": [0.1, 10.0]}
    assert fit.predict(new).std() == approx(regression.predict(new).std(), rel=0.02)


def test_pooled_units_match_quadrature(roads):
    table = by_year(roads[:25])
    fit = fitted(table, by="site", prior="gamma")
    intercept, slope, shape_intercept, shape_slope = fit.coefficients()["estimate"]
    table["mean"] = table["length"] * np.exp(intercept) * table["traffic"] ** slope
    total = 0
    for site, rows in table.groupby("site"):
        shape = np.exp(shape_intercept) * rows["length"].iloc[0] ** shape_slope
        prior = stats.gamma(shape, scale=fit.prior.mean() / shape)
        counts, means = rows[["crashes", "mean"]].to_numpy().T
        rates = prior.ppf(levels := np.linspace(0, 1, 20_001)[1:-1])
        likelihoods = stats.poisson.pmf(counts, rates[:, None] * means).prod(1)
        total += np.log(integrate.trapezoid(likelihoods, levels))
        mean = likelihoods @ rates / likelihoods.sum()
        assert fit.posterior.mean()[site] == approx(mean, rel=0.01)
    assert fit.log_likelihood == approx(total, abs=0.05)


def test_one_wild_count_keeps_its_own_rate_and_leaves_the_others_alone(roads):
    table = roads[:600].copy()
    clean = fitted(table).summary()
    wild = table["length"].idxmax()
    table.loc[wild, "crashes"] *= 40
    found = fitted(table).summary()
    assert found.at[wild, "estimate"] == approx(found.at[wild, "raw_rate"], rel=0.02)
    assert (found["estimate"] / clean["estimate"]).median() == approx(1, abs=0.05)


def test_counts_without_extra_spread_still_settle(roads):
    table = roads[:300].assign(crashes=np.random.default_rng(3).poisson(3 * roads["length"][:300]))
    fit = fitted(table)
    assert fit.converged
    assert fit.summary()["relative_rate"].std() < 0.15
    assert not fit.flag(above=1)["flagged"].any()


def test_saving_and_dask_keep_each_units_spread(roads, tmp_path):
    table = by_year(roads[:200])
    fit = fitted(table, by=["site", "district"])
    new = table[:6].assign(site=[0, 0, 0, 999, 999, 999])
    cb.save(fit, tmp_path / "fit")
    loaded = cb.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    pd.testing.assert_frame_equal(loaded.coefficients(), fit.coefficients())
    assert loaded.predict(new).std() == approx(fit.predict(new).std())
    dask, frames = map(pytest.importorskip, ["dask", "dask.dataframe"])
    with dask.config.set(scheduler="synchronous"):
        lazy = fitted(frames.from_pandas(table, 2), by=["site", "district"])
        assert lazy.log_likelihood == approx(fit.log_likelihood)
        pd.testing.assert_frame_equal(lazy.compute().summary(), fit.summary(), rtol=1e-4)


def test_a_unit_without_exposure_has_the_prior(roads):
    table = roads[:200].assign(years=1.0)
    table.loc[0, ["years", "crashes"]] = 0
    fit = cb.shrink_adjusted(FORMULA, table, exposure="years", dispersion="~ log(length)")
    assert fit.posterior.mean()[0] == approx(fit.prior.mean())
    assert np.isfinite(fit.log_likelihood)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "npmle"}, "prior='gamma'"),
        ({"dispersion": "~ 0 + length"}, "intercept"),
        ({"dispersion": "~ length + I(2 * length)"}, "repeat others"),
        ({"dispersion": "~ Length"}, "Did you mean 'length'"),
    ],
)
def test_refusals(roads, options, message):
    with pytest.raises(cb.InputError, match=message):
        fitted(roads[:200], **options)
