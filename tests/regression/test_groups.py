"""Group effects against glmmTMB, dense linear algebra and quadrature."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import countbayes as cb
from benchmarks import problems


def grouped(rows=600, sds=(0.6, 0.4)):
    rng = np.random.default_rng(1)
    a, b, x = rng.integers(30, size=rows), rng.integers(8, size=rows), rng.normal(size=rows)
    mean = np.exp(0.5 + 0.3 * x + rng.normal(0, sds[0], 30)[a] + rng.normal(0, sds[1], 8)[b])
    return pd.DataFrame({"y": rng.poisson(mean), "x": x, "a": a, "b": b, "upper": a // 5})


@pytest.mark.parametrize(
    ("name", "family"), [("grouseticks", "poisson"), ("salamanders", "negative_binomial")]
)
def test_mle_matches_glmmtmb(name, family, data):
    r = json.loads((data.parent / "reference/maximum_likelihood.json").read_text())[name]
    fit = cb.regress(
        r["model"],
        pd.read_csv(data / r["file"]),
        family=family,
        method="mle",
        integration="laplace",
    )
    estimates = fit.summary()["estimate"]
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(r["log_likelihood"], abs=1e-4)
    np.testing.assert_allclose(
        estimates[: len(r["estimate"])], list(r["estimate"].values()), atol=1e-3
    )
    np.testing.assert_allclose(
        estimates[[f"sd({g})" for g in r["group_sd"]]], list(r["group_sd"].values()), atol=1e-3
    )


def test_five_groups_with_a_tiny_sd_match_quadrature():
    totals = np.array([3, 5, 4, 2, 4])
    table = {"y": totals, "g": list("abcde")}
    fit = cb.regress(
        "y ~ (1 | g)", table, family="poisson", prior=cb.priors.Normal(sd=2), draws=20_000, seed=1
    )
    nodes, weights = special.roots_hermitenorm(150)
    intercept, sd = np.meshgrid(np.linspace(-2, 4, 120), np.linspace(0.0125, 3.9875, 160))
    means = np.exp(intercept[..., None] + sd[..., None] * nodes)
    density = np.prod([stats.poisson.pmf(y, means) @ weights for y in totals], axis=0)
    density *= stats.norm.pdf(intercept, 0, 2) * stats.norm.pdf(sd)
    for grid, (_, row) in zip((intercept, sd), fit.summary().iterrows(), strict=True):
        mean = np.average(grid, weights=density)
        spread = np.sqrt(np.average((grid - mean) ** 2, weights=density))
        assert row["estimate"] == pytest.approx(mean, abs=5 * spread / np.sqrt(row["ess"]))
        assert row["sd"] == pytest.approx(spread, abs=8 * spread / np.sqrt(row["ess"]))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_methods_agree_on_crossed_and_nested_groups(family):
    table, formula = grouped(), "y ~ (1 | upper/a) + x + (1 | b)"
    exact, *others = (
        cb.regress(formula, table, family=family, method=m, seed=1)
        for m in ("auto", "laplace", "mle")
    )
    assert exact.names[-3:] == ["sd(upper)", "sd(upper:a)", "sd(b)"]
    for fit in others:
        np.testing.assert_allclose(
            fit.summary().loc["x"][:2], exact.summary().loc["x"][:2], rtol=0.1
        )
        np.testing.assert_allclose(
            fit.group_effects("b")["estimate"], exact.group_effects("b")["estimate"], atol=0.08
        )
        np.testing.assert_allclose(fit.expected(table[:20]), exact.expected()[:20], rtol=0.2)
    assert exact.check().summary()["p_value"].min() > 1e-3


def test_an_unseen_level_is_integrated_out():
    fit = cb.regress("y ~ x + (1 | a)", grouped(sds=(0.6, 0)), method="mle")
    intercept, _, sd = fit.summary()["estimate"]
    means = fit.predict({"x": [0, 0], "a": ["3", "new"]}, plug_in=True).mean()
    effect = fit.group_effects("a").loc[3, "estimate"]
    np.testing.assert_allclose(means, np.exp(intercept + np.array([effect, sd**2 / 2])), rtol=5e-3)


def test_an_sd_of_zero_gives_the_plain_fit():
    table = {"y": [2, 3, 3, 2, 2, 3], "g": list("aabbcc")}
    fit = cb.regress("y ~ (1 | g)", table, family="poisson", method="mle")
    assert fit.summary().loc["sd(g)", "estimate"] == 0
    assert fit.log_likelihood == pytest.approx(
        stats.poisson.logpmf(table["y"], 2.5).sum(), abs=1e-5
    )


@pytest.mark.parametrize("dispersion", ["~ 1", "~ x"])
def test_theta_mixes_and_matches_quadrature_near_the_poisson(dispersion):
    rng = np.random.default_rng(0)
    rows = {"y": rng.poisson(5, 60), "x": rng.normal(size=60), "g": np.arange(60) % 10}
    # These priors leave a model in the intercept and theta alone.
    prior = {"Intercept": cb.priors.Normal(sd=3), "sd(g)": cb.priors.Normal(sd=1e-3)}
    prior |= {"dispersion:x": cb.priors.Normal(sd=1e-3)} if "x" in dispersion else {}
    options = {"family": "negative_binomial", "dispersion": dispersion, "prior": prior}
    fit = cb.regress("y ~ 1 + (1 | g)", rows, draws=8000, chains=16, seed=0, **options)
    thetas = np.exp(fit.draws[..., 1]) if "x" in dispersion else fit.draws[..., 1]

    log_mean, excess = np.meshgrid(np.linspace(1.2, 2, 60), np.arange(0.002, 0.8, 0.004))
    success = 1 / (1 + np.exp(log_mean) * excess**2)
    log_density = stats.nbinom.logpmf(rows["y"][:, None, None], excess**-2, success).sum(0)
    weights = special.softmax(log_density - excess - log_mean**2 / 18)
    ess = fit.summary()["ess"].iloc[1]
    assert ess > 2000
    error = np.mean(thetas**-0.5) - (weights * excess).sum()
    assert abs(error) < 4 * np.std(thetas**-0.5) / np.sqrt(ess)


def test_a_named_prior_holds_the_sd():
    prior = {"sd(a)": cb.priors.Normal(mean=2, sd=0.001)}
    fit = cb.regress("y ~ x + (1 | a)", grouped(), family="poisson", prior=prior, method="laplace")
    assert fit.summary().loc["sd(a)", "estimate"] == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ (1 | a) + (x | a)", {}, "twice"),
        ("y ~ (1 | A)", {}, "Did you mean 'a'"),
        ("y ~ (x | a)", {"method": "mle", "integration": "quadrature"}, "one effect"),
        (
            "y ~ (x | a)",
            {"prior": {"cor(Intercept,x|a)": cb.priors.Normal(sd=1)}},
            "cannot be changed",
        ),
        ("y ~ (1 | a)", {"method": "metropolis"}, "mcmc"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.regress(formula, grouped(), **options)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("grouseticks", "poisson"),
        ("salamanders", "negative_binomial"),
        ("inflated_salamanders", "zero_inflated_negative_binomial"),
        ("epil", "poisson"),
    ],
)
@pytest.mark.usefixtures("data")
def test_posterior_matches_a_long_pymc_run(name, family):
    """The values come from `python -m benchmarks.group_agreement`."""
    pymc = json.loads(Path(__file__).with_name("pymc_groups.json").read_text())[name]
    problem = getattr(problems, name)()
    prior = dict.fromkeys(problem.columns, cb.priors.Normal(sd=2.5))
    prior |= {} if family == "poisson" else {"theta": cb.priors.Normal(sd=5)}
    prior |= {f"zeros:{column}": cb.priors.Normal(sd=2.5) for column in problem.zeros}
    zeros = " + ".join(["~ 0", *problem.zeros]) if problem.zeros else None
    draws = 24_000 if problem.zeros else None  # the zeros' long tail mixes slowly
    fit = cb.regress(
        problem.formula, problem.table, family=family, zeros=zeros, prior=prior, seed=1, draws=draws
    )
    ours = fit.summary()
    for column, key in (("estimate", "mean"), ("sd", "sd")):
        error = np.hypot(ours["sd"] / np.sqrt(ours["ess"]), pymc[f"{key}_error"])
        assert np.all(abs(ours[column] - pymc[key]) < 5 * error)
