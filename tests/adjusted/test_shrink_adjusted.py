import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import countbayes as cb

RATES = {
    "two peaks": lambda rng, n: rng.gamma(30, np.where(rng.random(n) < 0.7, 0.4, 2.4) / 30),
    "heavy tail": lambda rng, n: (
        rng.gamma(20, 1 / 20, n) * np.where(rng.random(n) < 0.08, rng.lognormal(1.2, 0.6, n), 1)
    ),
}


def simulate(seed, kind="two peaks", units=300, repeats=1):
    rng = np.random.default_rng(seed)
    unit, rows = np.repeat(np.arange(units), repeats), units * repeats
    table = pd.DataFrame(
        {"unit": unit, "x": rng.normal(size=rows), "t": rng.lognormal(1.2, 0.8, rows)}
    )
    table["rate"] = np.exp(0.2 + 0.5 * table["x"]) * RATES[kind](rng, units)[unit]
    return table.assign(y=rng.poisson(table["t"] * table["rate"]))


def test_a_gamma_prior_is_negative_binomial_regression(data):
    lip = pd.read_csv(data / "scotland_lip.csv")
    fit = cb.shrink_adjusted("observed ~ AFF", lip, exposure="expected", prior="gamma")
    theta, table = fit.prior.shapes[0], fit.summary()
    assert fit.log_likelihood == pytest.approx(-171.470256, abs=1e-6)
    assert theta == pytest.approx(2.98428, abs=1e-4)
    # A regression's intercept takes in the mean of the relative rates.
    found = fit.coefficients()["estimate"] + [np.log(fit.prior.mean()), 0]
    np.testing.assert_allclose(found, [-0.352769, 7.148155], atol=1e-4)
    regression = cb.regress("observed ~ AFF", lip, exposure="expected", method="mle")
    np.testing.assert_allclose(fit.coefficients()["sd"], regression.summary()["sd"][:2], rtol=0.01)
    np.testing.assert_allclose(
        table["relative_rate"], (table["count"] + theta) / (table["expected"] + fit.prior.rates[0])
    )


@pytest.mark.parametrize("kind", RATES)
def test_the_default_beats_the_gamma_and_covers(kind):
    errors, covered = {"auto": 0, "gamma": 0}, []
    for seed in range(8):
        table = simulate(seed, kind)
        for prior in ("gamma", "auto"):
            summary = cb.shrink_adjusted("y ~ x", table, exposure="t", prior=prior).summary()
            errors[prior] += np.mean(
                ((summary["estimate"] - table["rate"]) / np.exp(0.5 * table["x"])) ** 2
            )
        covered.append(table["rate"].between(summary["lower"], summary["upper"]).mean())
    assert errors["auto"] < errors["gamma"]
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("prior", cb.rate_priors.NAMED)
def test_every_prior_recovers_the_slope_with_pooled_units(prior):
    fit = cb.shrink_adjusted("y ~ x", simulate(1, repeats=3), exposure="t", by="unit", prior=prior)
    slope = fit.coefficients().loc["x"]
    assert fit.converged
    assert fit.exposure.sum() == pytest.approx(fit.counts.sum())
    assert slope["estimate"] == pytest.approx(0.5, abs=4 * slope["sd"])
    assert list(fit.flag(above=1).index) == list(fit.ranks().index) == list(range(300))


def test_pooled_likelihood_and_predictions_match_quadrature():
    table = simulate(2, units=8, repeats=3)
    fit = cb.shrink_adjusted("y ~ x", table, exposure="t", by="unit", prior="gamma")
    intercept, slope = fit.coefficients()["estimate"]
    table["mean"] = table["t"] * np.exp(intercept + slope * table["x"])

    def evidence(rows):
        def joint(u):
            return stats.poisson.pmf(rows["y"], u * rows["mean"]).prod() * fit.prior.pdf(u)

        return np.log(integrate.quad(joint, 0, 10, epsabs=0, points=[0.3, 1, 3])[0])

    assert fit.log_likelihood == pytest.approx(
        sum(evidence(rows) for _, rows in table.groupby("unit")), abs=1e-5
    )
    assert fit.predict(table).total().mean()[0] == pytest.approx(
        fit.predict(table).mean().sum(), rel=0.01
    )
    means = fit.predict({"unit": [3, 99], "x": [0, 0], "t": [2, 2]}).mean()
    np.testing.assert_allclose(
        means, 2 * np.exp(intercept) * np.array([fit.posterior.mean()[3], fit.prior.mean()])
    )


@pytest.mark.parametrize(
    ("formula", "by", "message"),
    [
        ("y ~ 0 + x", None, "intercept"),
        ("y ~ x", ["unit", "T"], "Did you mean 't'"),
        ("y ~ x", 3, "list of names"),
        ("y ~ x", "Unit", "Did you mean 'unit'"),
        ("y ~ (1 | unit)", None, "by="),
    ],
)
def test_refusals(formula, by, message):
    with pytest.raises(cb.InputError, match=message):
        cb.shrink_adjusted(formula, simulate(0), by=by)
