"""Hurdles with exposure, what the data leave open, frequency tables and local maxima."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import countbayes as cb

MLE = {"family": "poisson", "method": "mle"}


def policies(rows=3000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "t": rng.uniform(0.05, 2, rows)})
    return frame.assign(y=rng.poisson(frame["t"] * np.exp(-0.5 + 0.4 * frame["x"])))


def test_a_hurdles_claims_follow_the_exposure(data):
    rows = pd.read_csv(data / "freMTPL2freq.csv.gz", nrows=60_000)
    options = {"exposure": "Exposure", "family": "hurdle_poisson", "method": "mle"}
    fit = cb.regress("ClaimNb ~ log(BonusMalus)", rows, **options)
    day, year = fit.expected({"BonusMalus": 60, "Exposure": [1 / 365, 1]})["estimate"]
    assert year / day == pytest.approx(365, rel=0.15)


@pytest.mark.parametrize("how", [{"exposure": "t"}, {"formula": "y ~ x + offset(log(t))"}])
def test_the_exposed_hurdle_is_a_complementary_log_log_regression(how, tmp_path):
    rows = policies()
    options = {"formula": "y ~ x", "family": "hurdle_poisson", "zeros": "~ x", "method": "mle"}
    fit = cb.regress(data=rows, **options | how)

    def loss(b):
        rate = rows["t"] * np.exp(-b[0] - b[1] * rows["x"])
        return -stats.bernoulli.logpmf(rows["y"] == 0, np.exp(-rate)).sum()

    wanted = optimize.minimize(loss, [0, 0], method="Nelder-Mead", tol=1e-9).x
    np.testing.assert_allclose(fit.summary()["estimate"][2:], wanted, atol=1e-5)
    assert fit.log_likelihood > cb.regress("y ~ x", rows, exposure="t", **MLE).log_likelihood
    cb.save(fit, tmp_path / "fit")
    np.testing.assert_allclose(cb.load(tmp_path / "fit").expected(rows), fit.expected())
    if "exposure" in how:
        np.testing.assert_allclose(fit.expected(exposure=3), fit.expected(rows, exposure=3))


@pytest.mark.parametrize("zeros", ["~ log(t)", "~ 1 + offset(0)"])
def test_a_zeros_formula_can_keep_the_logit(zeros):
    rows = policies()
    options = {"exposure": "t", "family": "hurdle_poisson", "zeros": zeros, "method": "mle"}
    fit = cb.regress("y ~ x", rows, **options)
    zero = fit.predict({"x": 0, "t": [1]}, plug_in=True).pmf(0)[0]
    assert zero == pytest.approx(special.expit(fit.summary().loc["zeros:Intercept", "estimate"]))


def test_an_exposed_hurdle_can_be_separated():
    rows = {
        "y": [2, 0, 4, 3, 0, 1, 2, 5, 0, 0],
        "g": list("aaaaabbbcc"),
        "t": np.arange(1, 11) * 1e9,
    }
    with pytest.warns(cb.FitWarning, match="No finite"):
        fit = cb.regress(
            "y ~ 1", rows, exposure="t", family="hurdle_poisson", zeros="~ g", method="mle"
        )
    assert list(fit.summary()["estimate"][2:]) == [-np.inf, np.inf]


@pytest.mark.parametrize("terms", ["a * b", "a + b + c"])
@pytest.mark.filterwarnings("ignore:Dropped")
def test_what_the_data_do_not_determine_is_not_predicted(terms, tmp_path):
    rows = pd.DataFrame(
        {"y": [2, 3, 4, 8, 9, 10, 5, 6, 7], "a": [*"ppppppqqq"], "b": [*"uuuvvvuuu"]}
    )
    rows["c"] = 2.0 * (rows["a"] == "q")
    new = {"a": ["p", "q"], "b": ["v", "v"], "c": [0, 1]}
    fit = cb.regress(f"y ~ {terms}", rows, **MLE)
    cb.save(fit, tmp_path / "fit")
    for model in (fit, cb.load(tmp_path / "fit")):
        with pytest.warns(cb.FitWarning, match="do not determine 1 .* row 1"):
            np.testing.assert_allclose(model.expected(new)["estimate"], [9, np.nan])
        with pytest.warns(cb.FitWarning, match="do not determine"):
            assert list(np.isnan(model.predict(new).pmf(3))) == [False, True]
    np.testing.assert_allclose(fit.expected(rows)["estimate"], np.repeat([3, 9, 6], 3))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "zero_inflated_poisson"])
def test_a_frequency_table_is_its_rows_repeated(family):
    rng = np.random.default_rng(0)
    x = rng.poisson(6, 900)
    rows = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(0.1 * x) * rng.gamma(2, 0.5, 900))})
    counted = rows.value_counts().rename("n").reset_index()
    counted.loc[len(counted)] = 99, 5, 0
    options = {
        "formula": "y ~ bs(x, df=5) + I(scale(x) > 1)",
        "family": family,
        "method": "laplace",
    }
    weighted, repeated = (
        cb.regress(data=counted, weights="n", **options),
        cb.regress(data=rows, **options),
    )
    np.testing.assert_allclose(weighted.summary(), repeated.summary(), rtol=1e-6)
    pd.testing.assert_frame_equal(weighted.check().summary(), repeated.check().summary())
    pd.testing.assert_frame_equal(weighted.check().frequencies, repeated.check().frequencies)
    wanted = repeated.predict().total()
    for total in (weighted.predict().total(), weighted.predict(counted[:-1]).total()):
        np.testing.assert_allclose(
            [total.mean(), total.std()], [wanted.mean(), wanted.std()], rtol=0.02
        )
    np.testing.assert_allclose(weighted.effect("x"), repeated.effect("x"), rtol=1e-6)


def test_the_heading_tells_of_too_little_variance_and_too_few_rows():
    counts = np.random.default_rng(0).binomial(10, 0.71, 400)
    assert "underdispersed" in cb.regress("y ~ 1", {"y": counts}, method="mle").heading()[0]
    two_rows = cb.regress("y ~ x", {"y": [1, 5], "x": [0, 1]}, method="mle")
    assert "too few rows" in two_rows.heading()[0] and "nan" not in " ".join(two_rows.heading())


@pytest.mark.filterwarnings("ignore:No finite")
@pytest.mark.parametrize("seed", [3, 5, 6])
def test_a_zero_inflated_mle_looks_on_the_boundary(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(200, 4))).add_prefix("z")
    corner = rows.sum(axis=1) > 3.5
    rows["y"] = rng.poisson(rng.gamma(2, 1, 200)) * ~corner
    options = {"family": "zero_inflated_negative_binomial", "zeros": "~ .", "method": "mle"}
    fit = cb.regress("y ~ 1", rows, **options)
    outside = cb.regress("y ~ 1", rows[~corner], family="negative_binomial", method="mle")
    assert fit.converged and fit.log_likelihood >= outside.log_likelihood - 1e-6


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1 | g)"])
def test_a_prediction_can_be_pickled(formula):
    rows = policies(200).assign(g=np.arange(200) % 7)
    predicted = cb.regress(formula, rows, method="laplace").predict()
    for distribution in (predicted, predicted.total()):
        copy = pickle.loads(pickle.dumps(distribution))
        np.testing.assert_array_equal(copy.rvs(3, seed=1), distribution.rvs(3, seed=1))


def test_a_pickled_fit_leaves_unused_columns_behind():
    fit = cb.regress("y ~ x", policies(50).assign(name="a private word"), **MLE)
    assert b"a private word" not in pickle.dumps(fit)
