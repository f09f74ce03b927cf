"""Fits of real data against R's, and against a long importance sampler."""

import json

import numpy as np
import pandas as pd
import pytest

import countbayes as cb

ZELLNER = cb.priors.Zellner(g=100)
TWO_PART = [
    "zero_inflated_poisson",
    "zero_inflated_negative_binomial",
    "hurdle_poisson",
    "hurdle_negative_binomial",
]


@pytest.fixture(scope="module")
def ebay(data):
    return pd.read_csv(data / "ebay.dat", sep=r"\s+")


@pytest.fixture(scope="module")
def posterior(data):
    return json.loads((data.parent / "reference/ebay_posterior.json").read_text())


@pytest.fixture(scope="module")
def r_fits(data):
    return json.loads((data.parent / "reference/maximum_likelihood.json").read_text())


def r_name(name):
    return name.replace("[T.", "").replace("]", "").replace("Intercept", "(Intercept)")


@pytest.mark.parametrize("name", ["ebay", "ships", "insurance", "bikeshare", "motor"])
def test_poisson_mle_matches_glm(name, data, r_fits):
    r = r_fits[name]
    table = pd.read_csv(data / r["file"], sep=r"\s+" if name == "ebay" else ",")
    fit = cb.regress(r["model"], table, family="poisson", method="mle")
    summary = fit.summary().rename(index=r_name)
    assert list(summary.index) == list(r["estimate"])
    np.testing.assert_allclose(summary["estimate"], list(r["estimate"].values()), atol=1e-7)
    np.testing.assert_allclose(summary["sd"], list(r["sd"].values()), rtol=1e-5)
    for measure in ("log_likelihood", "deviance", "aic"):
        assert getattr(fit, measure) == pytest.approx(r[measure], abs=1e-5)


@pytest.mark.parametrize("name", ["quine", "roaches", "lip"])
def test_negative_binomial_mle_matches_glm_nb(name, data, r_fits):
    r = r_fits[name]
    table = pd.read_csv(data / r["file"])
    fit = cb.regress(r["model"], table, family="negative_binomial", method="mle")
    chosen = cb.regress(r["model"], table, method="mle")
    assert chosen.family == "negative_binomial" + "_1" * (name == "roaches")
    assert "overdispersed" in chosen.heading()[0]
    assert fit.log_likelihood == pytest.approx(r["log_likelihood"], abs=1e-5)
    np.testing.assert_allclose(
        fit.summary()["estimate"], [*r["estimate"].values(), r["theta"]], atol=1e-5
    )


@pytest.mark.parametrize("family", TWO_PART)
def test_two_part_mle_matches_pscl(family, data, r_fits):
    r = r_fits[family]
    table = pd.read_csv(data / r["file"])
    fit = cb.regress(
        "art ~ fem + mar + kid5 + phd + ment", table, zeros="~ ment", family=family, method="mle"
    )
    assert fit.log_likelihood == pytest.approx(r["log_likelihood"], abs=1e-5)
    assert fit.names[6:] == ["zeros:Intercept", "zeros:ment", *(["theta"] if r["theta"] else [])]
    signs = np.r_[np.ones(6), np.full(2, -1 if "hurdle" in family else 1)]
    np.testing.assert_allclose(
        fit.summary()["estimate"][:8] * signs, list(r["estimate"].values()), atol=1e-4
    )
    np.testing.assert_allclose(fit.summary()["sd"][:8], list(r["sd"].values()), rtol=2e-3)


def test_ebay_laplace(ebay, posterior):
    fit = cb.regress("nBids ~ 0 + .", ebay, prior=ZELLNER, method="laplace", errors="model")
    assert fit.family == "poisson"
    np.testing.assert_allclose(
        fit.summary()["estimate"], list(posterior["mode"].values()), atol=1e-6
    )
    np.testing.assert_allclose(
        fit.summary()["sd"], list(posterior["laplace_sd"].values()), atol=1e-6
    )
    assert fit.log_evidence == pytest.approx(posterior["log_evidence"], abs=0.02)


@pytest.mark.parametrize("method", ["mcmc", cb.Metropolis(covariance_scale=0.6)])
def test_ebay_chains(method, ebay, posterior):
    fit = cb.regress(
        "nBids ~ 0 + .", ebay, prior=ZELLNER, method=method, errors="model", draws=20_000, seed=1
    )
    summary, sd = fit.summary(), np.array(list(posterior["sd"].values()))
    error = 5 * sd / np.sqrt(summary["ess"])
    assert fit.converged
    assert np.all(abs(summary["estimate"] - list(posterior["mean"].values())) < error)
    assert np.all(abs(summary["sd"] - sd) < error)
    pmf = fit.predict(posterior["new_auction"]).pmf(range(8))[0]
    np.testing.assert_allclose(
        pmf, posterior["predictive_pmf"], atol=0.2 / np.sqrt(summary["ess"].min())
    )
    if method == "mcmc":
        assert fit.log_evidence == pytest.approx(posterior["log_evidence"], abs=0.02)
    else:
        assert fit.acceptance_rate == pytest.approx(0.27, abs=0.02)


@pytest.mark.filterwarnings("ignore:Leave-one-out is unreliable")
def test_roaches_leave_one_out_prefers_the_negative_binomial(data):
    roaches = pd.read_csv(data / "roaches.csv")
    fits = {
        family: cb.regress(
            "y ~ roach1 + treatment + senior",
            roaches,
            exposure="exposure2",
            family=family,
            draws=8000,
            seed=1,
        )
        for family in ("poisson", "negative_binomial")
    }
    ranking = cb.compare(fits)
    assert ranking.index[0] == "negative_binomial"
    assert ranking["elpd"].iloc[0] == pytest.approx(-895.6, abs=2)
    assert ranking["flagged"].iloc[1] > 5
    assert (fits["poisson"].check().summary()["p_value"] < 1e-6).all()
    assert fits["negative_binomial"].check().summary().loc["zeros", "p_value"] > 0.01


@pytest.mark.parametrize("number", range(1, 19))
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", *TWO_PART[:2]])
@pytest.mark.filterwarnings("ignore:(No finite|Dropped)")
def test_separation_is_found_exactly(number, family, data):
    table = pd.read_csv(data / f"separation/{number:02}.csv")
    terms = [f"C({c})" if c.startswith("id") else c for c in table if c not in ("y", "separated")]
    table["y"] = table["y"] if family == "poisson" else np.ceil(table["y"])
    formula = "y ~ " + " + ".join(terms)
    fit = cb.regress(formula, table, family=family, method="mle")
    np.testing.assert_array_equal(fit.separated, table["separated"] == 1)
    np.testing.assert_array_equal(fit.expected(table)["estimate"] == 0, table["separated"] == 1)
    assert fit.converged
    if fit.separated.any():
        with pytest.raises(cb.InputError, match="improper"):
            cb.regress(
                formula, table.assign(y=np.ceil(table["y"])), family=family, prior=cb.priors.Flat()
            )
