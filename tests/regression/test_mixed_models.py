"""Slopes and any family with groups, against glmmTMB; and the hard cases of group effects."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import countbayes as cb
from countbayes.interop import saved_regression

GLMMTMB = {
    "owls_nb2": "negative_binomial",
    "owls_nb1": "negative_binomial_1",
    "owls_zero_inflated_nb1": "zero_inflated_negative_binomial_1",
    "epil_slopes": "poisson",
    "salamanders_zero_inflated": "zero_inflated_negative_binomial",
    "salamanders_hurdle": "hurdle_poisson",
    "salamanders_generalised_poisson": "generalised_poisson",
    "articles_truncated": "truncated_negative_binomial",
}
OWLS = "SiblingNegotiation ~ FoodTreatment + SexParent + offset(log(BroodSize))"
SITES = [[1, 0, 2, 2], [3, 4, 4, 6], [20, 25, 27, 36], [5, 8, 8, 10], [2, 2, 3, 5]]


def groups(rng, count, size, intercept=1.5, sd=1.0):
    g, x = np.repeat(np.arange(count), size), rng.normal(size=count * size)
    mean = np.exp(intercept + 0.2 * x + rng.normal(0, sd, count)[g])
    return pd.DataFrame({"y": rng.poisson(mean), "x": x, "g": g})


@pytest.mark.parametrize(("name", "family"), GLMMTMB.items())
def test_fits_match_glmmtmb(name, family, data):
    r = json.loads((data.parent / "reference/structured.json").read_text())[name]
    table, zeros = pd.read_csv(data / r["file"]), None if r["zeros"] == "~0" else r["zeros"]
    table = table[table["art"] > 0] if name == "articles_truncated" else table
    options = {"family": family, "zeros": zeros, "integration": "laplace"}
    fit = cb.regress(r["model"], table, method="mle", **options)
    summary, width = fit.summary(), len(r["estimate"])
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(r["log_likelihood"], abs=1e-3)
    np.testing.assert_allclose(summary["estimate"][:width], [*r["estimate"].values()], atol=1e-3)
    np.testing.assert_allclose(summary["sd"][:width], [*r["sd"].values()], rtol=0.01)
    for group, wanted in dict(r["groups"]).items():
        found = summary["estimate"].filter(regex=rf"^(sd|cor)\((.*\|)?{group}\)")
        wanted = np.hstack([wanted["sd"], wanted["correlation"] or []])
        np.testing.assert_allclose(found, wanted, atol=2e-3)


def test_auto_takes_the_linear_variance_for_owls(data):
    fit = cb.regress(f"{OWLS} + (1 | Nest)", pd.read_csv(data / "Owls.csv"), method="mle")
    assert fit.family == "negative_binomial_1"


def test_a_correlation_of_one_is_reported_and_the_default_is_finite(data):
    formula, owls = f"{OWLS} + (FoodTreatment | Nest)", pd.read_csv(data / "Owls.csv")
    with pytest.warns(cb.FitWarning, match="correlation of 1"):
        fit = cb.regress(formula, owls, family="negative_binomial", method="mle")
    assert fit.log_likelihood == pytest.approx(-1717.38, abs=0.01)
    assert fit.summary()["estimate"].iloc[-1] == 1
    default = cb.regress(formula, owls, family="negative_binomial", seed=0)
    assert default.converged
    assert np.isfinite(default.summary()).all(axis=None)


@pytest.mark.parametrize("labels", ["abcde", "edcba", "cabde"])
def test_an_effect_is_that_of_no_one_site(labels):
    table = {"y": np.ravel(SITES), "x": np.tile(range(4), 5), "site": np.repeat([*labels], 4)}
    fit = cb.regress("y ~ x + (1 | site)", table, family="poisson", method="mle")
    assert fit.effect("x", groups="typical")["estimate"][0] == pytest.approx(3.68, abs=0.01)
    assert fit.effect("x")["estimate"][0] == pytest.approx(6.09, abs=0.02)


def test_checks_keep_their_level_with_small_groups():
    def passes(seed):
        table = groups(np.random.default_rng(seed), 200, 3)
        fit = cb.regress("y ~ x + (1 | g)", table, family="poisson", method="laplace")
        return fit.check().summary()["passed"].all()

    assert sum(map(passes, range(20))) >= 18


def test_checks_still_find_overdispersion_within_groups():
    rng = np.random.default_rng(0)
    table = groups(rng, 200, 3)
    table["y"] = rng.poisson(table["y"] * rng.gamma(3, 1 / 3, len(table)))
    fit = cb.regress("y ~ x + (1 | g)", table, family="poisson", method="laplace")
    assert not fit.check().summary()["passed"].all()


@pytest.mark.parametrize("method", ["laplace", "mcmc"])
def test_leave_one_out_matches_refits(method):
    table = groups(np.random.default_rng(0), 40, 2)
    options = {"formula": "y ~ x + (1 | g)", "family": "poisson", "seed": 0}
    found = cb.regress(data=table, method=method, **options).loo().pointwise
    rows = range(0, 80, 4)
    refits = (cb.regress(data=table.drop(row), method="laplace", **options) for row in rows)
    exact = [
        f.predict(table.loc[[r]]).pmf(table["y"][r])[0] for f, r in zip(refits, rows, strict=True)
    ]
    assert np.abs(found["elpd"].to_numpy()[rows] - np.log(exact)).mean() < 0.1


def test_one_effect_a_row_is_integrated_by_quadrature():
    table = pd.DataFrame({"y": np.repeat(range(5), [339, 49, 7, 4, 1])}).reset_index()
    for integration, sd, value in [("auto", 1.154281, -213.093724), ("laplace", 1.611, -205.82)]:
        options = {"family": "poisson", "method": "mle", "integration": integration}
        fit = cb.regress("y ~ (1 | index)", table, **options)
        error = 1e-5 if integration == "auto" else 5e-3
        assert fit.summary()["estimate"].iloc[1] == pytest.approx(sd, abs=error)
        assert fit.log_likelihood == pytest.approx(value, abs=error)


@pytest.mark.parametrize("method", ["mle", "laplace", "auto"])
@pytest.mark.parametrize("seed", range(3))
def test_large_counts_are_fitted(method, seed):
    table = groups(np.random.default_rng(seed), 500, 10, intercept=np.log(1e4))
    fit = cb.regress("y ~ x + (1 | g)", table, family="poisson", method=method, seed=seed)
    summary = fit.summary()
    assert fit.converged
    assert np.all(np.abs(summary["estimate"] - [np.log(1e4), 0.2, 1]) < 4 * summary["sd"])


def test_groups_change_nothing_about_separation_and_collinearity():
    table = groups(np.random.default_rng(0), 30, 8).assign(kind=np.tile([*"aaab"], 60))
    table.loc[table["kind"] == "b", "y"] = 0
    found = []
    for terms in ("", " + (1 | g)", " + (x | g)"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = cb.regress(
                f"y ~ x + I(2 * x) + kind{terms}", table, family="poisson", method="mle"
            )
        np.testing.assert_array_equal(fit.summary()["estimate"][2:4], [np.nan, -np.inf])
        found.append(([str(warning.message) for warning in caught][:2], fit.separated.sum()))
    assert found[0] == found[1] == found[2]


def test_a_start_may_leave_the_sds_out():
    table, formula = groups(np.random.default_rng(0), 30, 8), "y ~ x + (1 | g)"
    usual, *others = (
        cb.regress(formula, table, family="poisson", method="laplace", start=start).summary()
        for start in (None, [0, 0], [0, 0, 2], {"x": 1, "Intercept": 3})
    )
    for other in others:
        np.testing.assert_allclose(other, usual, atol=1e-3)


def test_evidence_from_chains_is_near_laplaces():
    table, formula = groups(np.random.default_rng(0), 60, 8), "y ~ x + (1 | g)"
    sampled, gaussian = (
        cb.regress(formula, table, family="poisson", method=method, seed=0).log_evidence
        for method in ("mcmc", "laplace")
    )
    assert sampled != gaussian
    assert sampled == pytest.approx(gaussian, abs=0.3)


@pytest.mark.parametrize("method", ["mle", "auto"])
def test_new_groups_are_alike_but_independent(method):
    table = groups(np.random.default_rng(0), 60, 8, sd=0.5)
    fit = cb.regress("y ~ x + (1 | g)", table, family="poisson", method=method, seed=0)
    new = pd.DataFrame({"x": 0.0, "g": np.arange(1000, 1400)})
    assert fit.expected(new).nunique().max() == 1
    apart, together = fit.predict(new), fit.predict(new.assign(g=1000))
    assert np.ptp(apart.mean()) == 0
    assert apart.total().std() < 0.3 * together.total().std()
    assert apart.rvs(2000, seed=0).sum(0).std() == pytest.approx(apart.total().std()[0], rel=0.15)


def test_labels_of_another_type_are_matched_or_reported():
    table = groups(np.random.default_rng(0), 20, 8)
    fit = cb.regress("y ~ x + (1 | g)", table, family="poisson", method="mle")
    known = fit.expected({"x": [0], "g": [3]})
    for label in ("3", 3.0):
        pd.testing.assert_frame_equal(fit.expected({"x": [0], "g": [label]}), known)
    with pytest.warns(cb.FitWarning, match="taken for a new level"):
        fit.expected({"x": [0], "g": ["003"]})


def test_an_unknown_saved_prior_is_an_error():
    fit = cb.regress("y ~ 1", {"y": [0, 9, 2]}, family="negative_binomial", method="laplace")
    saved = saved_regression.dump_fit(fit, rows=False)
    saved["prior"]["densities"][-1] = ["horseshoe"]
    with pytest.raises(cb.InputError, match="horseshoe"):
        saved_regression.load_fit(saved)


@pytest.mark.parametrize("method", ["mle", "laplace", "auto"])
def test_slopes_do_not_depend_on_where_their_column_starts(method):
    rng = np.random.default_rng(0)
    table = groups(rng, 60, 10, sd=0.5)
    table["y"] = rng.poisson(
        (table["y"] + 1) * np.exp(rng.normal(0, 0.3, 60)[table["g"]] * table["x"])
    )
    near, far = (
        cb.regress("y ~ x + (x | g)", rows, family="poisson", method=method, seed=0)
        for rows in (table, table.assign(x=1000 * table["x"] + 2e4))
    )
    assert near.converged and far.converged
    slopes = [fit.summary().loc[["x", "sd(x|g)"], "estimate"] for fit in (near, far)]
    np.testing.assert_allclose(1000 * slopes[1], slopes[0], atol=0.01)
    np.testing.assert_allclose(far.expected()["estimate"], near.expected()["estimate"], rtol=0.05)


@pytest.mark.parametrize("method", ["mle", "laplace", "auto"])
def test_effects_in_every_predictor_survive_saving(method, tmp_path):
    rng = np.random.default_rng(0)
    table = groups(rng, 25, 30, intercept=2, sd=0.4)
    shape = np.exp(rng.normal(1, 0.7, 25))[table["g"]]
    is_kept = rng.logistic(size=len(table)) > rng.normal(-1, 1, 25)[table["g"]]
    table["y"] = rng.poisson(table["y"] * rng.gamma(shape, 1 / shape)) * is_kept
    options = {"zeros": "~ (1 | g)", "dispersion": "~ (1 | g)", "method": method, "seed": 0}
    fit = cb.regress("y ~ x + (1 | g)", table, family="hurdle_negative_binomial", **options)
    assert fit.converged
    assert fit.summary().loc["zeros:sd(g)", "estimate"] == pytest.approx(1, abs=0.5)
    cb.save(fit, tmp_path / "fit.cb")
    loaded, new = cb.load(tmp_path / "fit.cb"), pd.DataFrame({"x": 0.5, "g": [0, 99]})
    pd.testing.assert_frame_equal(loaded.group_effects("zeros:g"), fit.group_effects("zeros:g"))
    for groups_ in ("own", "typical", "average"):
        pd.testing.assert_frame_equal(*(f.expected(new, groups=groups_) for f in (loaded, fit)))
        pd.testing.assert_frame_equal(
            *(f.predict(new, groups=groups_).summary() for f in (loaded, fit))
        )
