"""Residuals, scores on held-out rows and cross-validation."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.metrics import auc, mean_poisson_deviance

import countbayes as cb
from countbayes.predictive import log_scores
from countbayes.regression.families import FAMILIES

FORMULA = "claims ~ age + region"
MLE = {"family": "poisson", "method": "mle"}


@pytest.fixture(scope="module")
def policies():
    table = cb.simulate.claims(400, theta=2, seed=2).set_axis(np.arange(400)[::-1] * 2)
    return table.assign(fleet=np.arange(400) % 20, year=2000 + np.arange(400) // 50)


@pytest.fixture(scope="module")
def fit(policies):
    return cb.regress(FORMULA, policies, exposure="years", seed=1)


def test_pearson_and_deviance_residuals_are_rs(policies):
    weights = 1 + np.arange(400) % 3
    with pytest.warns(cb.FitWarning):
        gap = policies.assign(age=policies["age"].mask(policies.index == 4))
        fit = cb.regress(FORMULA, gap, weights=weights, family="negative_binomial", method="mle")
    mean, theta = fit.expected()["estimate"], fit.summary().at["theta", "estimate"]
    wanted = np.sqrt(weights) * (policies["claims"] - mean) / np.sqrt(mean + mean**2 / theta)
    pd.testing.assert_series_equal(fit.residuals("pearson"), wanted, check_names=False)
    assert (fit.residuals("deviance") ** 2).sum() == pytest.approx(fit.deviance)
    assert np.isnan(fit.residuals()[4])


def test_a_two_part_deviance_residual_is_against_the_likeliest_mean(policies):
    fit = cb.regress("claims ~ age", policies, family="hurdle_poisson", method="mle")
    lost = -fit.predict(plug_in=True).log_probability(policies["claims"])
    for count in set(policies["claims"]) - {0}:

        def cost(log_mean, count=count):
            mean = np.exp(log_mean)
            return np.log(-np.expm1(-mean)) - stats.poisson.logpmf(count, mean)

        lost[policies["claims"] == count] -= optimize.minimize_scalar(cost, bounds=(-30, 5)).fun
    np.testing.assert_allclose(fit.residuals("deviance") ** 2, 2 * lost, atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_quantile_residuals_are_normal_under_the_model(family, policies):
    options = {"family": family, "method": "laplace", "draws": 40}
    rows = policies.assign(claims=policies["claims"] + FAMILIES[family].least)
    counts = cb.regress("claims ~ age", rows, **options).predict(plug_in=True).rvs(seed=0)
    fit = cb.regress("claims ~ age", rows.assign(claims=counts), **options)
    assert stats.kstest(fit.residuals(), "norm").pvalue > 1e-4
    assert np.isfinite(fit.residuals("deviance")).all()


def test_a_far_outlier_keeps_its_size():
    counts = np.r_[np.random.default_rng(0).poisson(2, 20_000), 40]
    found = cb.regress("y ~ 1", {"y": counts}, **MLE).residuals().iloc[-1]
    low, high = stats.norm.isf(stats.poisson.sf([39, 40], counts.mean()))
    assert low - 0.05 < found < high


def test_log_probability_is_each_rows_own_pmf(fit, policies, monkeypatch):
    counts, distribution = policies["claims"].to_numpy(), fit.predict()
    wanted = np.log(distribution.pmf(np.arange(counts.max() + 1))[np.arange(400), counts])
    np.testing.assert_allclose(distribution.log_probability(counts), wanted)
    monkeypatch.setattr(log_scores, "LARGE_TABLE", 0)
    assert 0 < np.abs(distribution.log_probability(counts) - wanted).max() < 0.05
    plain = cb.regress("y ~ 1", {"y": [1, 3]}, **MLE).predict({"x": [0] * 3}, plug_in=True)
    found = plain.log_probability([1000, 0.5, None])
    np.testing.assert_allclose(found, [stats.poisson.logpmf(1000, 2), -np.inf, np.nan])
    rates = cb.shrink([0, 3, 9, 1], prior="two_gamma").predict()
    np.testing.assert_allclose(rates.log_probability([2] * 4), np.log(rates.pmf(2)))
    with pytest.raises(cb.InputError, match="2 values for 400 rows"):
        distribution.log_probability([1, 2])


def test_log_probability_by_quadrature_keeps_the_rows_in_order():
    rows = cb.simulate.claims(10_000, seed=1)
    new = rows[:50].assign(age=np.resize([30, 900], 50))  # the rule does not suit the far ones
    distribution = cb.regress("claims ~ age", rows, **MLE).predict(new)
    wanted = np.log(distribution.pmf(new["claims"]).diagonal())
    np.testing.assert_allclose(distribution.log_probability(new["claims"]), wanted)


def test_scores_follow_their_definitions(fit):
    new = cb.simulate.claims(300, theta=2, seed=9)
    counts, means, distribution = new["claims"], fit.expected(new)["estimate"], fit.predict(new)
    lower, upper = distribution.interval(0.8)
    ordered = new.groupby((means / new["years"]).round(10))[["years", "claims"]].sum()
    lorenz = np.vstack([[0, 0], ordered.cumsum() / ordered.sum()])
    wanted = {
        "log_score": distribution.log_probability(counts).mean(),
        "deviance": mean_poisson_deviance(counts, means),
        "actual": counts.sum(),
        "expected": means.sum(),
        "gini": 1 - 2 * auc(*lorenz.T),
        "coverage": counts.between(lower, upper).mean(),
        "rows": 300,
    }
    pd.testing.assert_series_equal(fit.score(new, level=0.8), pd.Series(wanted))
    twice = fit.score(pd.concat([new, new[:50]])).drop("rows")
    weighted = fit.score(new, weights=1 + (new.index < 50)).drop("rows")
    pd.testing.assert_series_equal(weighted, twice)
    with pytest.warns(cb.FitWarning, match="1 row left out"):
        assert fit.score(new.assign(claims=counts.mask(new.index == 7)))["rows"] == 299


def test_a_fold_repeats_the_call_with_its_arrays_and_objects(policies):
    options = {"prior": {"age": cb.priors.Normal(sd=0.001)}, "method": "laplace"}
    weights = 1 + np.arange(400) % 2
    arrays = {"exposure": policies["years"].sort_values(), "weights": weights}
    errors = cb.Clustered(policies["fleet"].to_numpy())
    fit = cb.regress(FORMULA, policies, errors=errors, **arrays, **options)
    found = cb.cross_validate(fit, policies, 3, time="year")
    rows = policies.assign(weight=weights)
    options |= {"exposure": "years", "weights": "weight", "errors": cb.Clustered("fleet")}
    for fold, year in enumerate((2002, 2004, 2006), 1):
        past = cb.regress(FORMULA, rows[rows["year"] < year], **options)
        wanted = past.score(rows[rows["year"].between(year, year + 1)])
        np.testing.assert_allclose(found.loc[fold, wanted.index].astype(float), wanted)
    assert found["converged"].all()


def test_folds_cover_each_row_once_and_keep_groups_whole(policies):
    rows = policies.assign(claims=2 ** (policies["fleet"] % 6), fleet=policies["fleet"] % 6)
    fit = cb.regress("claims ~ age", rows, **MLE)
    by_row = cb.cross_validate(fit, rows)
    assert list(by_row["rows"]) == [80] * 5 and by_row["actual"].sum() == rows["claims"].sum()
    by_fleet = cb.cross_validate(fit, rows, 6, by="fleet")
    assert sorted(by_fleet["actual"]) == sorted(rows.groupby("fleet")["claims"].sum())


def test_a_matrix_gets_the_formulas_scores(policies):
    design = np.column_stack([np.ones(400), policies["age"]])
    matrix = cb.regress_matrix(design, policies["claims"], exposure=policies["years"], **MLE)
    formula = cb.regress("claims ~ age", policies, exposure="years", **MLE)
    wanted = cb.cross_validate(formula, policies, 2)
    pd.testing.assert_frame_equal(cb.cross_validate(matrix, design, 2), wanted)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 8, "time": "year"}, "need 9 different values of 'year'"),
        ({"by": "fleet", "time": "year"}, "not both"),
        ({"by": np.r_[np.nan, np.arange(399)]}, "missing value in row 798"),
    ],
)
def test_impossible_folds_are_refused(options, complaint, fit, policies):
    with pytest.raises(cb.InputError, match=complaint):
        cb.cross_validate(fit, policies, **options)
