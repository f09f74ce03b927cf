"""Rounds that settle, one reference level, shared rates, and awkward formulas and units."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import countbayes as cb
from countbayes.adjusted import prediction, settling


def sites(seed, size=200, years=5, level=4.0, shape=8):
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(size), years)
    table = pd.DataFrame({"site": site, "year": np.tile(2001 + np.arange(years), size)})
    table["x"], table["t"] = rng.normal(size=size)[site], 1.0
    table["rate"] = level * np.exp(0.3 * table["x"]) * rng.gamma(shape, 1 / shape, size)[site]
    return table.assign(y=rng.poisson(table["rate"]))


def adjusted(table, formula="y ~ x", prior="gamma", **options):
    return cb.shrink_adjusted(formula, table, exposure="t", prior=prior, **options)


@pytest.mark.parametrize(("count", "x"), [(1e6, 2.5), (1e9, -3), (1e3, 0)])
def test_one_wild_count_leaves_the_slope_alone(count, x):
    table = sites(0, 1000, years=1)
    clean = adjusted(table).coefficients().loc["x"]
    table.loc[0, ["y", "x"]] = count, x
    fit = adjusted(table, prior="auto")
    assert fit.converged
    assert fit.coefficients().at["x", "estimate"] == approx(clean["estimate"], abs=clean["sd"])


def test_rounds_that_are_cut_short_have_not_converged(monkeypatch):
    monkeypatch.setattr(settling, "_MOST_ROUNDS", 2)
    table = sites(0, 1000, years=1)
    table.loc[0, ["y", "x"]] = 1e6, 2.5
    with pytest.warns(cb.FitWarning, match="did not settle"):
        assert not adjusted(table, prior="auto").converged


def test_rates_that_follow_exposure_keep_the_regressions_slope_and_cover():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=2000), "t": rng.lognormal(1.5, 1.5, 2000)})
    table["rate"] = np.exp(0.3 * table["x"]) * table["t"] ** -0.25 * rng.gamma(44, 1 / 44, 2000)
    table["y"] = rng.poisson(table["t"] * table["rate"])
    fit = adjusted(table, prior="auto")
    # Following the trend in the expected count, the slope would grow by a third.
    regression = cb.regress("y ~ x", table, exposure="t", family="negative_binomial", method="mle")
    wanted = regression.summary().loc["x"]
    assert fit.coefficients().at["x", "estimate"] == approx(wanted["estimate"], abs=wanted["sd"])
    found = fit.summary()
    covered = table["rate"].between(found["lower"], found["upper"])
    assert covered.groupby(pd.qcut(table["t"], 4), observed=True).mean().min() > 0.9


def test_the_reference_is_that_of_standardising(data):
    lung = pd.read_csv(data / "pennsylvania_lung.csv")
    formula = "cases ~ race * gender * C(age)"
    fit = cb.shrink_adjusted(formula, lung, exposure="population", by="county")
    strata = lung.groupby(["race", "gender", "age"])[["cases", "population"]].transform("sum")
    lung["expected"] = lung["population"] * strata["cases"] / strata["population"]
    counties = lung.groupby("county")[["cases", "expected"]].sum()
    assert fit.summary()["expected"].sum() == approx(10_279)
    assert fit.reference == approx(1)
    assert fit.exposure == approx(counties["expected"].to_numpy(), rel=0.05)
    standardised = cb.shrink(counties["cases"], counties["expected"])
    assert (fit.flag(above=1)["flagged"] != standardised.flag(above=1)["flagged"]).sum() <= 1


@pytest.mark.parametrize("prior", ["npmle", "unimodal"])
def test_sharp_peaks_do_not_pin_the_coefficients(prior):
    slope = adjusted(sites(0, 100, 1, level=1e4), prior=prior).coefficients().loc["x"]
    assert slope["estimate"] == approx(0.3, abs=3 * slope["sd"])
    assert slope["sd"] == approx((8 * 100) ** -0.5, rel=0.3)


def test_a_given_reference_is_kept(tmp_path):
    cb.save(adjusted(sites(0), by="site", reference=1.2), tmp_path / "fit")
    assert cb.load(tmp_path / "fit").reference == 1.2


@pytest.mark.parametrize("prior", ["gamma", "auto", "point_gamma"])
@pytest.mark.parametrize("site", [3, 999])
def test_five_rows_of_a_site_add_up_as_one_row_of_five_years(site, prior):
    fit = adjusted(sites(2), by="site", prior=prior)
    one = fit.predict({"site": [site], "x": [0.5], "t": [5.0]})
    five = fit.predict({"site": [site] * 5, "x": [0.5] * 5, "t": [1.0] * 5})
    assert five.total().pmf(np.arange(60)) == approx(one.pmf(np.arange(60)))
    draws = five.rvs(20_000, seed=1)
    assert draws.sum(0).std() == approx(one.std()[0], rel=0.03)
    assert draws.std(1) == approx(five.std(), rel=0.03)
    assert draws.mean(1) == approx(five.mean(), rel=0.02)


def test_totals_and_draws_of_many_sites_agree_however_the_rows_are_cut():
    table = sites(3, 300)
    fit = adjusted(table, by="site")
    new = pd.concat([table, table[:50].assign(site=table["site"][:50] + 1000)], ignore_index=True)
    by_year = pickle.loads(pickle.dumps(fit.predict(new)))
    whole = fit.predict(new.drop_duplicates("site").assign(t=5.0))
    assert by_year.total().mean() == approx(whole.mean().sum())
    assert by_year.total().std() == approx(whole.total().std(), rel=1e-6)
    assert by_year.rvs(2000, seed=1).sum(0).std() == approx(by_year.total().std()[0], rel=0.05)


def test_labels_given_as_units_share_a_rate_and_unlabelled_rows_do_not():
    fit = adjusted(sites(4, years=1))
    new = {"x": [0.0, 0.0], "t": [50.0, 50.0]}
    assert np.corrcoef(fit.predict(new, units=[7, 7]).rvs(2000, seed=1))[0, 1] > 0.8
    assert abs(np.corrcoef(fit.predict(new).rvs(2000, seed=1))[0, 1]) < 0.1


@pytest.mark.parametrize(("level", "known"), [(4, True), (0.05, True), (4, False)])
def test_intervals_of_totals_cover(level, known, monkeypatch):
    """With few events, or new sites, the error of the coefficients is half of a total's."""
    monkeypatch.setattr(prediction, "SIMULATED_TOTALS", 1000)
    errors = []
    for seed in range(40):
        table = sites(seed, 100, level=level)
        future = table if known else sites(1000 + seed, 100).eval("site = site + 100")
        total = adjusted(table, by="site").predict(future).total()
        count = np.random.default_rng(seed).poisson(future["rate"].sum())
        errors.append((count - total.mean()[0]) / total.std()[0])
    assert np.sqrt(np.mean(np.square(errors))) == approx(1, abs=0.25)


def test_a_forecast_has_the_error_of_its_trend():
    """Where sites differ far more than chance, they might as well be a regression's levels."""
    table = sites(0, 20, level=300, shape=2)
    future = table.drop_duplicates("site").assign(year=2010)
    found = adjusted(table, "y ~ x + year", by="site").predict(future)
    options = {"family": "poisson", "method": "mle"}
    wanted = cb.regress("y ~ C(site) + year", table, **options).predict(future)
    assert found.std() == approx(wanted.std(), rel=0.02)
    assert found.total().std() == approx(wanted.total().std(), rel=0.02)
    assert found.rvs(2000, seed=1).sum(0).std() == approx(wanted.total().std()[0], rel=0.05)


def test_a_total_names_a_row_that_lacks_a_value():
    counts = adjusted(sites(0), by="site").predict({"site": [1, 1], "x": [0, None], "t": [1, 1]})
    assert np.isnan(counts.rvs(seed=1)).tolist() == [False, True]
    with pytest.raises(cb.InputError, match="position 1"):
        counts.total()


@pytest.mark.parametrize("prior", ["gamma", "auto"])
@pytest.mark.parametrize("formula", ["y ~ x + kind", "y ~ x + I(2 * x)"])
def test_undetermined_coefficients_get_the_default_prior_of_regress(formula, prior, tmp_path):
    table = sites(5, 400, years=1).assign(kind=np.tile(list("aabbbbbbbc"), 40))
    table.loc[(table["kind"] == "c") & ("kind" in formula), "y"] = 0
    fit = adjusted(table, formula, prior)
    options = {"family": "negative_binomial", "method": "laplace"}
    wanted = cb.regress(formula, table, exposure="t", **options).summary()[1:-1]
    found = fit.coefficients()[1:]
    assert fit.converged
    assert (abs(found["estimate"] - wanted["estimate"]) < 0.3 * wanted["sd"]).all()
    assert found["sd"].to_numpy() == approx(wanted["sd"], rel=0.1)
    cb.save(fit, tmp_path / "fit")
    assert "default prior" in str(cb.load(tmp_path / "fit"))


def test_a_level_without_events_has_wide_rates_and_leaves_the_others_alone():
    table = sites(6, 400, years=1, shape=50).assign(kind=np.tile(list("aaaaaaaaab"), 40))
    is_empty = table["kind"] == "b"
    table.loc[is_empty, "y"] = 0
    found = adjusted(table, "y ~ x + kind", "auto").summary()
    assert (found["upper"] / found["lower"])[is_empty].min() > 10
    alone = adjusted(table[~is_empty], prior="auto").summary()
    assert found["sd"][~is_empty].to_numpy() == approx(alone["sd"], rel=0.1)


@pytest.mark.parametrize("prior", ["gamma", "auto"])
def test_no_events_at_all_give_small_finite_rates(prior):
    found = adjusted(sites(0, 20).assign(y=0), by="site", prior=prior).summary()
    assert found["upper"].between(0, 0.5).all()


@pytest.mark.parametrize("prior", ["gamma", "auto"])
def test_counts_that_lack_their_zeros_are_refused(prior):
    table = sites(9, 600, years=1, level=1).query("y > 0")
    with pytest.raises(cb.InputError, match=r"'y' has no zeros.*two steps"):
        adjusted(table, prior=prior)
    with pytest.raises(cb.InputError, match="two steps"):
        adjusted(table, prior=prior, truncated=True)
    assert adjusted(table, prior=prior, truncated=False).converged


def test_units_named_by_several_columns(tmp_path):
    table = pd.concat([sites(7, 30, 3), sites(8, 30, 3)], ignore_index=True)
    table = table.assign(site=table["site"].map("s{:02}".format))[["site", "year", "x", "t", "y"]]
    fit = adjusted(table, "y ~ .", by=["site", "year"])
    joined = table.assign(key=table["site"] + table["year"].astype(str))
    wanted = adjusted(joined, by="key")
    assert fit.by == fit.summary().index.names == ["site", "year"]
    assert fit.summary().index[1] == ("s00", 2002)
    np.testing.assert_allclose(fit.summary(), wanted.summary())
    cb.save(fit, tmp_path / "fit")
    found = cb.load(tmp_path / "fit").predict(table[::7])
    np.testing.assert_allclose(found.mean(), wanted.predict(joined[::7]).mean())
    assert adjusted(table, by=["site"]).summary().equals(adjusted(table, by="site").summary())
    table.loc[4, "year"] = None
    with pytest.warns(cb.FitWarning, match="'site:year'; the first is row 4"):
        adjusted(table, by=("site", "year"))


def test_units_named_by_several_columns_on_dask():
    dask, frames = map(pytest.importorskip, ["dask", "dask.dataframe"])
    table = pd.concat([sites(7, 30, 3), sites(8, 30, 3)], ignore_index=True)
    wanted = adjusted(table, by=["site", "year"])
    with dask.config.set(scheduler="synchronous"):
        lazy = adjusted(frames.from_pandas(table, 3), by=["site", "year"])
        summary, fit = lazy.summary().compute().sort_index(), lazy.compute()
    pd.testing.assert_frame_equal(summary, wanted.summary())
    pd.testing.assert_frame_equal(fit.summary(), wanted.summary())
    np.testing.assert_allclose(fit.predict(table).mean(), wanted.predict(table).mean())
