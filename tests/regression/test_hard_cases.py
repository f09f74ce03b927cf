"""Inputs on which count software goes wrong; the values come from closed forms or quadrature."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from zero_free import suited

import countbayes as cb
from countbayes.regression.families import FAMILIES

D = pd.DataFrame({"y": [2, 6, 9, 15], "t": [1, 3, 2, 4], "g": list("aabb")})
SEPARATED = {"y": [2, 4, 3, 0, 0, 0], "d": [0, 0, 0, 1, 1, 1]}
NORMAL = cb.priors.Normal(sd=2.5)
USUAL = [
    kind + name
    for kind in ("", "zero_inflated_", "hurdle_")
    for name in ("poisson", "negative_binomial")
]
METHODS = ["mle", "laplace", "metropolis", "mcmc", "auto"]


def mle(formula, table, family="poisson", **options):
    return cb.regress(formula, table, family=family, method="mle", **options)


def simulated(rows=300):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "g": rng.choice(list("abc"), rows),
            "t": rng.uniform(1, 3, rows),
        }
    )
    rate = np.exp(0.5 + 0.4 * table["x"]) * rng.gamma(3, 1 / 3, rows) * (rng.random(rows) > 0.3)
    return table.assign(y=rng.poisson(table["t"] * rate))


def assert_within_error(row, mean, sd):
    assert row["estimate"] == pytest.approx(mean, abs=5 * sd / np.sqrt(row["ess"]))
    assert row["sd"] == pytest.approx(sd, abs=6 * sd / np.sqrt(row["ess"]))


def test_table_d():
    fit = mle("y ~ g", D, exposure="t")
    np.testing.assert_allclose(
        fit.summary()[["estimate", "sd"]], [[np.log(2), 0.353553], [np.log(2), 0.408248]], atol=1e-6
    )
    assert fit.log_likelihood == pytest.approx(-7.532841, abs=1e-6)
    np.testing.assert_allclose(
        fit.expected({"g": ["a", "b"], "t": [10, 100]})["estimate"], [20, 400]
    )
    np.testing.assert_allclose(fit.rate_ratios()["estimate"], [2, 2])


@pytest.mark.parametrize("exposure", ["t", D["t"].to_numpy()])
def test_new_rows_need_their_own_exposure(exposure):
    with pytest.raises(cb.InputError, match="exposure"):
        mle("y ~ g", D, exposure=exposure).predict(D[["g"]])


def test_offset_and_exposure_add():
    table = {"y": [20, 60, 90, 150], "t": [10, 30, 20, 40]}
    assert mle("y ~ 1 + offset(log(t))", table).summary().iloc[0, 0] == pytest.approx(
        1.163151, abs=1e-6
    )
    assert mle("y ~ 1 + offset(log(t))", table, exposure="t").summary().iloc[0, 0] == pytest.approx(
        np.log(320 / 3000)
    )


def test_a_row_without_exposure_adds_nothing():
    fit = mle("y ~ 1", {"y": [0, 3, 6], "t": [0, 1, 2]}, exposure="t")
    assert fit.summary().iloc[0, 0] == pytest.approx(np.log(3))
    assert fit.log_likelihood == pytest.approx(-3.324617, abs=1e-6)
    np.testing.assert_allclose(fit.expected()["estimate"], [0, 3, 6])


@pytest.mark.parametrize(
    ("name", "value"), [("t", 0), ("t", -1), ("t", np.inf), ("y", -2), ("y", 2.5), ("y", "six")]
)
def test_a_bad_cell_is_named_by_its_row(name, value):
    table = D.astype(object).set_axis(list("pqrs"))
    table.loc["q", name] = value
    with pytest.raises(cb.InputError, match="row q"):
        cb.regress("y ~ g", table, exposure="t")


def test_fractional_counts_suit_the_poisson_mle():
    assert mle("y ~ 1", {"y": [0.5, 2.5]}).summary().iloc[0, 0] == pytest.approx(np.log(1.5))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("method", ["mle", "laplace"])
def test_units_of_exposure_and_columns_do_not_matter(family, method):
    table = suited(simulated(), family)
    moved = table.assign(t=table["t"] * 1e7, x=table["x"] * 1e3 + 1e9)
    a, b = (
        cb.regress("y ~ x + g", t, exposure="t", family=family, method=method).expected(t)
        for t in (table, moved)
    )
    np.testing.assert_allclose(a, b, rtol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("method", ["mle", "laplace"])
def test_weights_count_repeated_rows(family, method):
    table = suited(simulated(), family)
    weights = np.arange(len(table)) % 3
    options = {"exposure": "t", "family": family, "method": method}
    weighted = cb.regress("y ~ x + g", table, weights=weights, **options)
    repeated = cb.regress("y ~ x + g", table.loc[table.index.repeat(weights)], **options)
    np.testing.assert_allclose(weighted.summary(), repeated.summary(), rtol=1e-4, atol=1e-6)
    assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood)


@pytest.mark.parametrize(
    "family", [*USUAL, "negative_binomial_1", "generalised_poisson", "truncated_negative_binomial"]
)
def test_every_method_agrees_on_easy_data(family):
    table = suited(simulated(1500), family)
    fits = [
        cb.regress("y ~ x", table, exposure="t", family=family, method=m, seed=2) for m in METHODS
    ]
    exact = fits[3].summary()
    for fit in fits:
        assert fit.converged
        assert np.all(abs(fit.summary()["estimate"] - exact["estimate"]) < 0.4 * exact["sd"])
        np.testing.assert_allclose(fit.summary()["sd"], exact["sd"], rtol=0.2)
        np.testing.assert_allclose(fit.expected(table[:3]), fits[3].expected(table[:3]), rtol=0.2)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "zero_inflated_poisson"])
def test_separated_mle(family):
    with pytest.warns(cb.FitWarning, match="'d'"):
        fit = mle("y ~ d", SEPARATED, family)
    np.testing.assert_allclose(fit.summary()["estimate"][:2], [np.log(3), -np.inf])
    assert fit.summary()["sd"].iloc[0] == pytest.approx(1 / 3)
    assert list(fit.separated) == [False] * 3 + [True] * 3
    np.testing.assert_allclose(fit.predict({"d": [0, 1]}, plug_in=True).pmf(0), [np.exp(-3), 1])


def test_separated_zeros_of_a_hurdle():
    table = {"y": [2, 0, 4, 3, 0, 1, 2, 5], "d": [0] * 5 + [1] * 3}
    with pytest.warns(cb.FitWarning, match="zeros:d"):
        fit = mle("y ~ 1", table, "hurdle_poisson", zeros="~ d")
    np.testing.assert_allclose(fit.summary()["estimate"][1:], [np.log(2 / 3), -np.inf])


@pytest.mark.parametrize("family", FAMILIES)
def test_flat_prior_is_refused_under_separation(family):
    table = SEPARATED | {"y": np.add(SEPARATED["y"], FAMILIES[family].least)}
    with pytest.raises(cb.InputError, match=r"improper.*'d'"):
        cb.regress("y ~ d", table, family=family, prior=cb.priors.Flat())
    with pytest.raises(cb.InputError, match="improper"):
        cb.regress(
            "y ~ d", table, family=family, prior={"Intercept": NORMAL, "d": cb.priors.Flat()}
        )


@pytest.mark.parametrize("method", ["auto", "metropolis"])
def test_a_skewed_posterior_is_sampled(method):
    summary = cb.regress("y ~ d", SEPARATED, prior=NORMAL, method=method, seed=3).summary()
    assert_within_error(summary.loc["d"], -3.3961, 1.408)
    assert summary["estimate"].iloc[0] == pytest.approx(0.9587, abs=0.06)
    summary = cb.regress("y ~ 1", {"y": [0] * 5}, prior=NORMAL, method=method, seed=3).summary()
    assert_within_error(summary.iloc[0], -3.0878, 1.4359)


@pytest.mark.parametrize("family", [*USUAL, "negative_binomial_1", "truncated_poisson"])
def test_the_default_prior_handles_all_zeros_and_separation(family):
    least = FAMILIES[family].least
    separated = SEPARATED | {"y": np.add(SEPARATED["y"], least)}
    assert cb.regress("y ~ 1", {"y": [least] * 5}, family=family, seed=1).converged
    assert cb.regress("y ~ d", separated, family=family, seed=1).converged


def test_collinear_columns():
    table = D.assign(x=[1, 2, 4, 3], twice=[3, 5, 9, 7])
    with pytest.warns(cb.FitWarning, match="collinear.*'twice'"):
        fit = mle("y ~ x + twice", table)
    np.testing.assert_allclose(fit.summary()[:2], mle("y ~ x", table).summary())
    assert fit.aic == pytest.approx(mle("y ~ x", table).aic)
    with pytest.raises(cb.InputError, match="twice"):
        cb.regress("y ~ x + twice", table, prior=cb.priors.Zellner(g=100))
    assert cb.regress("y ~ x + twice", table, seed=1).converged


def test_rare_events_keep_their_rate():
    fit = cb.regress("y ~ 1", {"y": np.arange(10_000) < 10}, seed=1)
    assert fit.family == "poisson"
    assert fit.rate_ratios()["estimate"].iloc[0] == pytest.approx(0.001, rel=0.1)


def test_theta_can_be_infinite():
    fit = mle("y ~ 1", {"y": [2, 3, 3, 4, 3, 2, 4, 3]}, "negative_binomial")
    assert fit.converged
    assert fit.summary().loc["theta", "estimate"] == np.inf
    assert fit.log_likelihood == pytest.approx(-12.542745, abs=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "counts",
    [
        np.array([3900, 4100], np.int16),
        np.array([250, 254], np.uint8),
        np.array([10**15, 10**15 + 10**7]),
    ],
)
def test_counts_of_any_size(method, counts):
    row = (
        cb.regress("y ~ 1", {"y": counts}, family="poisson", method=method, seed=1)
        .summary()
        .iloc[0]
    )
    sd = counts.astype(float).sum() ** -0.5
    assert row["estimate"] == pytest.approx(np.log(counts.mean()), abs=0.2 * sd)
    assert row["sd"] == pytest.approx(sd, rel=0.15)


def test_prediction_averages_over_the_posterior():
    fit = cb.regress("y ~ 1", {"y": [0, 1, 0, 1]}, prior=cb.priors.Flat(), draws=100_000, seed=1)
    assert fit.predict({"y": [0]}).pmf(0)[0] == pytest.approx(0.64, abs=0.005)
    lower, upper = fit.predict({"y": [0]}, exposure=40).interval()
    assert (lower[0], upper[0]) == (pytest.approx(2, abs=1), pytest.approx(57, abs=2))
    plug_in = mle("y ~ 1", {"y": [0, 1, 0, 1]}).predict({"y": [0]}, exposure=40, plug_in=True)
    assert np.ravel(plug_in.interval()).tolist() == [12, 29]


def test_a_far_prediction_is_covered():
    far = mle("y ~ g", D, exposure="t").predict({"g": ["b"], "t": [500]}, plug_in=True)
    assert far.pmf(np.arange(1500, 2500)).sum() == pytest.approx(1)
    np.testing.assert_array_equal(
        far.ppf([0.01, 0.5, 0.99])[0], stats.poisson.ppf([0.01, 0.5, 0.99], 2000)
    )


def test_an_incomplete_row_is_dropped_with_a_warning_and_predicted_as_nan():
    table = pd.DataFrame(
        {"y": [2, 6, 50, 9, 15], "g": ["a", "a", None, "b", "b"]}, index=[7, 7, 3, 1, 0]
    )
    exposure = np.array([1, 3, 100, 2, 4])
    with pytest.warns(cb.FitWarning, match="1 row dropped"):
        fit = mle("y ~ g", table, exposure=exposure)
    expected = fit.expected(table, exposure=exposure)["estimate"]
    assert list(expected.index) == [7, 7, 3, 1, 0]
    np.testing.assert_allclose(expected, [2, 6, np.nan, 8, 16])
    predicted = fit.predict(table, exposure=exposure)
    for values in (
        predicted.mean(),
        predicted.pmf(1),
        predicted.cdf(1),
        predicted.ppf(0.5),
        predicted.rvs(),
    ):
        assert list(np.isnan(values)) == [False, False, True, False, False]


def test_a_sorted_exposure_series_is_matched_by_label():
    assert mle("y ~ g", D, exposure=D["t"].sort_values()).log_likelihood == pytest.approx(
        -7.532841, abs=1e-6
    )


def test_an_influential_row_is_flagged_in_leave_one_out():
    fit = cb.regress(
        "y ~ 1",
        {"y": [1, 0, 2, 1, 30]},
        family="poisson",
        prior=cb.priors.Flat(),
        draws=20_000,
        seed=1,
    )
    with pytest.warns(cb.FitWarning, match="Pareto"):
        rows = fit.loo().pointwise
    assert list(rows["flagged"]) == [False] * 4 + [True]
    assert rows["elpd"][:4].sum() == pytest.approx(-63.201829 + 40.571240, abs=0.3)


def test_too_few_draws_do_not_pass_as_converged():
    with pytest.warns(cb.FitWarning, match="did not converge"):
        assert not cb.regress("y ~ g", D, method="metropolis", draws=200, seed=1).converged


def seeded_draws(_=None):
    return cb.regress(
        "y ~ x", simulated(40_000), family="poisson", method="mcmc", draws=1000, seed=5
    ).draws


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_seed_gives_the_same_draws_in_threads_forks_and_on_one_core(monkeypatch):
    expected = seeded_draws()
    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(seeded_draws, range(2)))
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as workers:
            results.append(workers.apply_async(seeded_draws).get(60))
    monkeypatch.setenv("COUNTBAYES_THREADS", "1")
    for draws in [*results, seeded_draws()]:
        np.testing.assert_array_equal(draws, expected)


@pytest.mark.parametrize("kind", ["", "zero_inflated_", "hurdle_"])
@pytest.mark.filterwarnings("ignore:No finite")
def test_a_negative_binomial_never_fits_worse_than_its_poisson(kind):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=200)
        table = {"x": x, "y": rng.poisson(np.exp(1 + 0.5 * x))}
        wide, plain = (
            mle("y ~ x", table, kind + name) for name in ("negative_binomial", "poisson")
        )
        assert wide.converged
        assert wide.log_likelihood >= plain.log_likelihood - 1e-7
        np.testing.assert_allclose(
            wide.summary()["estimate"][:2], plain.summary()["estimate"][:2], atol=0.05
        )


@pytest.mark.parametrize("family", ["hurdle_negative_binomial", "hurdle_negative_binomial_1"])
def test_the_log_series_limit_of_a_hurdle_is_reported(family):
    counts = np.array([1, 1, 1, 2, 1, 30, 0, 1, 1, 5, 0, 1])
    with pytest.warns(cb.FitWarning) as caught:
        fit = mle("y ~ 1", {"y": counts}, family)
    assert "long a tail" in str(caught[0].message)
    assert not fit.converged
    best = max(
        stats.logser.logpmf(counts[counts > 0], p).sum() for p in np.linspace(0.8, 0.99, 500)
    )
    assert fit.log_likelihood == pytest.approx(
        best + 2 * np.log(1 / 6) + 10 * np.log(5 / 6), abs=1e-3
    )


def test_a_hurdle_whose_positive_counts_are_all_one():
    with pytest.warns(cb.FitWarning, match="No finite"):
        fit = mle("y ~ 1", {"y": [0, 1, 0, 1, 1, 0]}, "hurdle_poisson")
    np.testing.assert_allclose(fit.expected()["estimate"], 0.5)


def test_a_fit_keeps_nothing_that_the_caller_can_change():
    table = {"y": np.array([2, 6, 9, 15]), "x": np.array([1.0, 2, 3, 4]), "v": [1, "a", 1, "a"]}
    fit = mle("y ~ x + C(v)", table)
    table["x"] *= 100
    assert fit.effect("x")["x"].max() == 4
