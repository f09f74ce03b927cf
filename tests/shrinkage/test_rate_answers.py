"""What is asked of a fit afterwards: rates per so many, EBGM, excess, ratios, before and after."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import countbayes as cb
from benchmarks.road_safety import relative_rates

PRIOR = cb.GammaMixture([1], [2], [4])
COUNTS = pd.Series([0, 3, 12, 40], pd.Index(list("abcd"), name="site"), name="crashes")
YEARS = pd.Series([1.0, 2, 6, 50], COUNTS.index, name="years")
SHAPES = 2 + COUNTS
RATES = 4 + YEARS


@pytest.fixture(scope="module")
def fit():
    return cb.shrink(COUNTS, YEARS, prior=PRIOR, reference=0.5)


def test_rates_per_thousand_scale_only_the_rates(fit):
    ratios = fit.summary(per=1000) / fit.summary()
    assert ratios.loc["c"].tolist() == approx([1, 1, 1000, 1000, 1000, 1000, 1000])
    with pytest.raises(cb.InputError, match="per must be"):
        fit.summary(per=0)


def test_ebgm_is_the_gammas(fit):
    found = fit.ebgm()
    assert found["EBGM"].to_numpy() == approx(np.exp(special.digamma(SHAPES)) / RATES)
    assert found["EB05"].to_numpy() == approx(stats.gamma.ppf(0.05, SHAPES) / RATES)
    assert found["EB95"].to_numpy() == approx(stats.gamma.ppf(0.95, SHAPES) / RATES)


def test_excess_ranks_by_events_and_not_by_rate(fit):
    found = fit.excess(0.9)
    assert found["estimate"].to_numpy() == approx(YEARS * (SHAPES / RATES - 0.5))
    assert found["upper"].to_numpy() == approx(
        YEARS * (stats.gamma.ppf(0.95, SHAPES) / RATES - 0.5)
    )
    assert found["rank"].tolist() == [4, 3, 2, 1]
    assert fit.summary()["estimate"].idxmax() == "c"


def test_the_ratio_of_two_gammas_is_a_beta_prime(fit):
    exact = stats.betaprime(SHAPES["c"], SHAPES["d"], scale=RATES["d"] / RATES["c"])
    wanted = [*exact.ppf([0.5, 0.025, 0.975]), exact.sf(1)]
    assert fit.compare("c", "d").tolist() == approx(wanted)


@pytest.mark.parametrize("pair", ["ab", "ba", "bc", "cd"])
def test_ratios_under_point_masses_match_draws(pair):
    prior = cb.GammaMixture([0.3, 0.2], [2, 30], [4, 20], [0, 0.8], [0.2, 0.3])
    fit = cb.shrink(COUNTS, YEARS, prior=prior)
    size = 100_000
    top, bottom = (
        pd.DataFrame(fit.posterior.rvs(size, seed=1), COUNTS.index).loc[[*pair]].to_numpy()
    )
    found = fit.compare(*pair, level=0.8)
    error = 5 * 0.5 / np.sqrt(size)
    assert found["probability"] == approx(np.mean(top > bottom), abs=error)
    with np.errstate(divide="ignore"):
        ratios = top / bottom
    for level, value in zip([0.5, 0.1, 0.9], found, strict=False):
        assert np.mean(ratios < value * (1 - 1e-9)) - error <= level
        assert np.mean(ratios <= value * (1 + 1e-9)) + error >= level


def test_before_after_is_hauers_estimate_however_the_rows_are_given(fit):
    expected = (YEARS * SHAPES / RATES)[["c", "d"]].sum()
    variance = (YEARS**2 * SHAPES / RATES**2)[["c", "d"]].sum()
    found = fit.before_after({"c": 4, "d": 20})
    assert found["expected"] == approx(expected)
    assert found["estimate"] == approx(24 / expected / (1 + variance / expected**2))
    assert found["upper"] < 1
    assert found["probability"] > 0.975
    table = pd.DataFrame({"site": list("cdd"), "crashes": [4, 5, 15], "years": [6, 20, 30]})
    for other in (
        fit.before_after(table),
        fit.before_after(pd.Series({"d": 20, "c": 4})),
        fit.before_after([4, 20], units=["c", "d"], exposure=[6, 50]),
    ):
        pd.testing.assert_series_equal(other, found)
    assert fit.before_after(COUNTS.to_numpy())["observed"] == 55


def test_a_treatment_that_does_nothing_is_not_credited_with_regression_to_the_mean():
    rng = np.random.default_rng(0)
    repeats = 150
    covered = []
    for _ in range(repeats):
        means = 2 * relative_rates(rng, np.full(300, 6.0), "gamma")
        before = pd.Series(rng.poisson(means))
        after = pd.Series(rng.poisson(means))[before.nlargest(60).index]
        found = cb.shrink(before, prior="gamma", truncated=False).before_after(after)
        covered.append(found["lower"] <= 1 <= found["upper"])
    assert np.mean(covered) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / repeats)


def test_an_adjusted_fit_follows_the_later_covariates(tmp_path):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"site": np.arange(200) + 100, "x": rng.normal(size=200), "t": 2.0})
    table["y"] = rng.poisson(6 * np.exp(0.5 * table["x"]) * rng.gamma(5, 1 / 5, 200))
    cb.save(cb.shrink_adjusted("y ~ x", table, exposure="t", by="site"), tmp_path / "fit")
    fit = cb.load(tmp_path / "fit")
    later = table[:20]
    same = fit.before_after(later)
    assert same["expected"] == approx(fit.predict(later).mean().sum())
    counts = later.set_index("site")["y"]
    assert fit.before_after(counts, exposure=4)["expected"] == approx(2 * same["expected"])
    busier = fit.before_after(later.assign(x=later["x"] + 1))
    assert busier["expected"] / same["expected"] == approx(fit.rate_ratios().at["x", "estimate"])
    rates = fit.summary(per=10)
    assert fit.excess()["estimate"].to_numpy() == approx(rates["estimate"] / 5 - rates["expected"])
    with pytest.raises(cb.InputError, match=r"row 3.*lacks a value"):
        fit.before_after(later.assign(x=later["x"].mask(later.index == 3)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.compare("a", "a"), "two different"),
        (lambda fit: fit.compare("a", "B"), "Did you mean 'b'"),
        (lambda fit: fit.compare("a", ["b"]), "label is like 'a'"),
        (lambda fit: fit.before_after([1, 2]), "2 later counts for 4 units"),
        (lambda fit: fit.before_after({"z": 1}), "'z' has a later count"),
        (lambda fit: fit.before_after({"a": -1}), "in row a"),
        (lambda fit: fit.before_after({"a": 1}, exposure=0), "exposure is 0"),
        (lambda fit: fit.before_after(pd.DataFrame({"crash": [1]})), "Did you mean 'crash'"),
        (lambda fit: fit.before_after([]), "no later counts"),
    ],
)
def test_refusals(fit, call, message):
    with pytest.raises(cb.InputError, match=message):
        call(fit)


def test_both_thresholds_give_each_sides_own_list():
    districts = cb.simulate.districts(seed=1)
    fit = cb.shrink(districts["cases"], districts["expected"], prior="gamma")
    both = fit.flag(above=1.2, below=0.9)
    for side, rate in {"above": 1.2, "below": 0.9}.items():
        wanted = fit.flag(**{side: rate}).query("flagged")
        assert len(wanted)
        pd.testing.assert_frame_equal(both[both["side"] == side].drop(columns="side"), wanted)
    assert (both["flagged"] == (both["side"] != "")).all()
    dask, frames = map(pytest.importorskip, ["dask", "dask.dataframe"])
    with dask.config.set(scheduler="synchronous"):
        parts = frames.from_pandas(districts, 2)
        lazy = cb.shrink(parts["cases"], parts["expected"], prior="gamma")
        assert list(lazy.flag(above=1.2, below=0.9).compute()["side"]) == list(both["side"])
