import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from zero_free import suited

import countbayes as cb
from countbayes.regression.data import borrowed
from countbayes.regression.families import FAMILIES
from countbayes.regression.results import quadrature

needs_copy_on_write = pytest.mark.skipif(
    not borrowed.can_lend(pd.DataFrame()), reason="pandas before 3 does not copy on write"
)


def table(rows, columns=3):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(5, 2, (rows, columns))).add_prefix("x")
    counts = rng.poisson(rng.gamma(4, np.exp(0.1 * frame["x0"]) / 4))
    return frame.assign(y=counts, g=pd.Categorical(rng.choice(list("abc"), rows)))


def test_auto_certifies_laplace_on_many_rows():
    assert cb.regress("y ~ .", table(200_000), family="poisson").method == "laplace"


def test_a_slight_excess_of_variance_needs_firm_evidence():
    def fit(repeats):
        """Frequencies whose variance is 1% above the Poisson's."""
        counts = np.arange(25)
        rows = {"y": counts, "n": repeats * stats.nbinom.pmf(counts, 200, 200 / 202)}
        return cb.regress("y ~ 1", rows, weights="n", method="mle", errors="model")

    doubtful, firm = fit(150_000), fit(1_500_000)
    assert doubtful.family == "poisson" and "too little overdispersion" in doubtful.heading()[0]
    assert firm.summary().loc["theta", "estimate"] == pytest.approx(200, rel=1e-4)


def test_a_rare_level_among_many_rows_gets_an_answer_as_accurate_as_promised():
    rows = table(200_000).assign(g=lambda t: t["g"].cat.add_categories("rare"))
    rows.loc[:2, ["g", "y"]] = "rare", 1
    options = {"formula": "y ~ x0 + g", "data": rows, "family": "poisson"}
    exact = cb.regress(**options, method="mcmc", seed=1).summary()

    def excess(found):
        """How far past 0.1 SD the means are, in Monte Carlo standard errors."""
        error = np.sqrt(1 / exact["ess"] + 1 / found.get("ess", np.inf))
        return (abs(found["estimate"] - exact["estimate"]) / exact["sd"] - 0.1) / error

    found = cb.regress(**options, seed=2).summary()
    assert excess(found).max() < 2
    np.testing.assert_allclose(found["sd"], exact["sd"], rtol=0.1 + 2 / np.sqrt(1000))
    assert excess(cb.regress(**options, method="laplace").summary())["g[T.rare]"] > 2


@needs_copy_on_write
@pytest.mark.parametrize(
    "options",
    [
        {"family": "negative_binomial", "dispersion": "~ x1", "method": "mle"},
        {"family": "hurdle_poisson", "zeros": "~ x1", "method": "laplace"},
        {"formula": "y ~ 0 + g + x0", "family": "poisson"},
    ],
)
def test_borrowed_columns_give_the_same_fit_whatever_happens_to_the_table(
    options, monkeypatch, tmp_path
):
    rows, options = table(70_000), {"formula": "y ~ x0 * x1 + log(x2 + 9) + g"} | options
    wanted = cb.regress(data=rows, **options)
    monkeypatch.setattr(borrowed, "LARGE_DESIGN", 1)
    fit = cb.regress(data=rows, **options)
    assert fit._problem.likelihood.designs[0].is_borrowed
    rows.loc[:, "x0"] = 0.0
    rows.iloc[:, 1] *= 2
    cb.save(fit, tmp_path / "fit", rows=True)
    for found in (fit, cb.load(tmp_path / "fit")):
        robust = options.get("method") == "mle"
        np.testing.assert_allclose(
            found.summary(robust=robust), wanted.summary(robust=robust), 1e-8
        )
        np.testing.assert_allclose(found.expected(), wanted.expected(), 1e-8)
        assert found.log_likelihood == pytest.approx(wanted.log_likelihood, rel=1e-12)


@needs_copy_on_write
def test_a_large_fit_adds_less_memory_than_its_data(monkeypatch):
    rows = table(400_000, 20)
    monkeypatch.setattr(borrowed, "LARGE_DESIGN", 1_000_000)
    monkeypatch.setenv("COUNTBAYES_THREADS", "2")
    cb.regress("y ~ .", rows[:100], method="mle")  # so that imports are not counted
    tracemalloc.start()
    try:
        repr(cb.regress("y ~ .", rows))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < rows.memory_usage().sum()


@pytest.mark.parametrize("family", [name for name in FAMILIES if "_generalised" not in name])
def test_quadrature_predicts_what_very_many_draws_do(family, monkeypatch):
    rows = table(20_000)
    rows["y"] *= np.random.default_rng(1).random(len(rows)) > 0.3
    rows = suited(rows, family)
    zeros = "~ x0" if "zeros" in FAMILIES[family].predictors else None
    options = {"family": family, "zeros": zeros, "method": "laplace", "draws": 200_000}
    fit = cb.regress("y ~ x0 + x1", rows, **options)
    # Ordinary rows, an uncertain one, one too uncertain for the rule, and a missing one.
    new = pd.DataFrame({"x0": [5, 8, 11, 50, np.nan], "x1": [5, 2, 9, 60, 5]})

    def answers():
        counts = fit.predict(new)
        return np.column_stack([counts.summary(), counts.pmf([1, 6]), counts.sf(3)])

    found = answers()
    monkeypatch.setattr(quadrature, "LARGE_FIT", np.inf)
    wanted = answers()
    np.testing.assert_allclose(found, wanted, rtol=2e-5)
    assert np.all(found[:2, 0] != wanted[:2, 0]) and found[3, 0] == pytest.approx(
        wanted[3, 0], 1e-13
    )


@pytest.mark.parametrize(
    "term", ["bs(x0, df=5)", "cr(x0, df=4, constraints='center')", "poly(scale(x0), 3)"]
)
def test_long_columns_are_transformed_as_short_ones_are(term, monkeypatch):
    rows, options = table(120_000), {"family": "poisson", "method": "mle"}
    found = cb.regress(f"y ~ {term}", rows, **options).summary()
    monkeypatch.setattr("countbayes.tables.formulas.splines.LONG_COLUMN", np.inf)
    pd.testing.assert_frame_equal(
        found, cb.regress(f"y ~ {term}", rows, **options).summary(), rtol=1e-8
    )
