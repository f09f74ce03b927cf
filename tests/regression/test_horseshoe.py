"""The regularised horseshoe, against importance sampling from its prior, and as users meet it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import countbayes as cb
from calibration import horseshoe as calibration
from calibration.findings import markdown, threshold
from countbayes.regression.families import FAMILIES
from countbayes.regression.methods import horseshoe as methods

HORSESHOE = cb.priors.Horseshoe()
SLOPES = {"x0": 0.5, "x1": -0.4}


def table(rows, width, seed=0, theta=None):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows, width))).add_prefix("x")
    mean = np.exp(0.7 + data[list(SLOPES)] @ pd.Series(SLOPES))
    return data.assign(y=rng.poisson(mean if theta is None else rng.gamma(theta, mean / theta)))


def prior_slopes(rng, count, width, global_scale):
    """As Piironen and Vehtari write it."""
    tau = global_scale * np.abs(rng.standard_cauchy((count, 1)))
    slab = stats.invgamma.rvs(2, scale=2, size=(count, 1), random_state=rng)
    local = rng.standard_cauchy((count, width)) ** 2
    return rng.normal(0, tau * np.sqrt(slab * local / (slab + tau**2 * local)))


@pytest.mark.parametrize("is_blocked", [False, True])
@pytest.mark.parametrize("has_groups", [False, True])
def test_the_posterior_is_the_prior_weighted_by_the_likelihood(has_groups, is_blocked, monkeypatch):
    monkeypatch.setattr(methods, "has_failed", lambda *_: is_blocked)
    rng, count = np.random.default_rng(0), 400_000
    data = table(10, 3).assign(x1=lambda d: 50 + 7 * (d.x1 + d.x0), x2=[3, 0] + [0] * 8)
    data["g"] = np.arange(10) // 5
    design = data[["x0", "x1", "x2"]]
    spreads = np.r_[design.std(ddof=0)[:2], 1.5]
    events = data.y.sum() + 0.5
    slopes = prior_slopes(rng, count, 3, 0.5 / np.sqrt(events)) / spreads
    level = rng.normal(np.log(events / 10), 2.5, (count, 1))
    sd = np.abs(rng.normal(size=(count, 1)))
    logs = level + slopes @ (design - design.mean()).to_numpy().T
    logs += has_groups * sd * rng.normal(size=(count, 2))[:, data.g]
    log_weights = logs @ data.y.to_numpy() - np.exp(logs.clip(max=50)).sum(1)
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    formula = "y ~ x0 + x1 + x2" + " + (1 | g)" * has_groups
    prior = cb.priors.Horseshoe(nonzero=1)
    fit = cb.regress(formula, data, family="poisson", prior=prior, draws=4000, seed=1)
    theirs = np.hstack([slopes, sd][: 1 + has_groups])
    ours = fit.draws.reshape(-1, len(fit.names))[:, 1:]
    error = np.sqrt(weights @ weights + 1 / fit.summary()["ess"].min())
    # The log of the size shows the spike.
    for statistic in (np.asarray, lambda values: np.log(np.abs(values))):
        gaps = statistic(ours).mean(0) - weights @ statistic(theirs)
        assert np.all(np.abs(gaps) < 4.5 * error * statistic(ours).std(0))


def test_a_borderline_slope_jumps_to_its_spike_as_often_as_it_should():
    data = pd.DataFrame({"x": [0, 1], "y": [2000, 2215]})
    prior = cb.priors.Horseshoe(nonzero=0.02)
    fit = cb.regress("y ~ x", data, family="poisson", prior=prior, draws=8000, seed=0)
    gaps = 2 * prior_slopes(np.random.default_rng(0), 4_000_000, 1, 1 / 49 / np.sqrt(4215.5))[:, 0]
    # With a wide prior on the level, the first count is binomial given the total.
    log_weights = 2215 * gaps - 4215 * np.logaddexp(0, gaps)
    truth = np.average(np.abs(gaps) < 0.01, weights=np.exp(log_weights - log_weights.max()))
    assert 0.1 < truth < 0.6
    assert np.mean(np.abs(fit.draws[..., 1]) < 0.01) == pytest.approx(truth, abs=0.035)


def test_ranks_are_calibrated_and_a_wrong_scale_is_caught():
    finding = calibration.check(calibration.CELLS[:1], 40)
    assert finding.is_well(threshold([finding]) / 10), markdown([finding])
    assert calibration.check(calibration.CELLS[:1], 20, global_scale=1e-4).smallest < 1e-4


def test_it_finds_the_few_slopes_that_matter_among_many():
    data, new = table(300, 100), table(3000, 100, seed=1)
    fit = cb.regress("y ~ .", data, prior=HORSESHOE, draws=4000, seed=0)
    assert fit.converged and fit.divergences == 0
    truth = np.exp(0.7 + new[list(SLOPES)] @ pd.Series(SLOPES))
    assert np.sqrt(np.mean(np.log(fit.expected(new)["estimate"] / truth) ** 2)) < 0.15
    assert fit.summary()["estimate"].filter(like="x").drop(list(SLOPES)).abs().max() < 0.1
    assert fit.log_evidence is None
    assert "horseshoe" in " ".join(fit.heading())


def test_more_columns_than_rows_are_not_taken_for_a_poisson():
    fit = cb.regress(
        "y ~ .", table(40, 50, theta=1.0), prior=HORSESHOE, draws=2000, chains=8, seed=0
    )
    assert fit.family == "negative_binomial"
    assert fit.summary().loc["theta", "estimate"] < 5


@pytest.mark.parametrize(("theta", "low", "high"), [(None, 0.99, 1.15), (1.0, 1.4, 2.6)])
def test_robust_errors_widen_only_what_the_counts_call_for(theta, low, high):
    data = table(400, 30, theta=theta)
    own, robust = (
        cb.regress(
            "y ~ .", data, family="poisson", errors=errors, prior=HORSESHOE, draws=3200, seed=0
        ).summary()["sd"]
        for errors in ("model", "robust")
    )
    assert (robust / own)[["Intercept", *SLOPES]].between(low, high).all()


@pytest.mark.parametrize("family", [name for name in FAMILIES if not name.endswith("_1")][1::3])
@pytest.mark.filterwarnings("ignore::countbayes.FitWarning")
def test_other_families_agree_with_the_mle_on_clear_slopes(family):
    data = table(400, 5, theta=4.0)
    data = data[data.y > 0] if "truncated" in family else data
    ours = cb.regress("y ~ .", data, family=family, prior=HORSESHOE, draws=400, chains=8, seed=0)
    mle = cb.regress("y ~ x0 + x1", data, family=family, method="mle").summary().loc[list(SLOPES)]
    assert np.all(abs(ours.summary()["estimate"][list(SLOPES)] - mle["estimate"]) < 0.6 * mle["sd"])


def test_it_is_saved_whole_and_its_prior_can_be_simulated(tmp_path):
    data = table(50, 4).assign(one=1.0)
    design = data.drop(columns="y")
    fit = cb.regress_matrix(design, data.y, family="poisson", prior=HORSESHOE, draws=3200, seed=0)
    cb.save(fit, tmp_path / "wide.cb", rows=True)
    loaded = cb.load(tmp_path / "wide.cb")
    pd.testing.assert_frame_equal(loaded.summary(priors=True), fit.summary(priors=True))
    assert loaded.heading() == fit.heading()
    assert loaded.loo().elpd == pytest.approx(fit.loo().elpd)
    new = design.mean().to_frame().T.assign(x0=lambda d: d.x0 + 30 * design.x0.std(ddof=0))
    rng, events = np.random.default_rng(0), data.y.sum() + 0.5
    logs = 30 * prior_slopes(rng, 40_000, 1, 1 / 9 / np.sqrt(events))[:, 0]
    means = np.exp((logs + rng.normal(np.log(events / 50), 2.5, len(logs))).clip(max=30))
    found = loaded.prior_predict(new, draws=40_000).cdf([0, 100, 10_000])[0]
    np.testing.assert_allclose(
        found, stats.poisson.cdf([[0], [100], [1e4]], means).mean(1), atol=0.012
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ .", {"method": "mle"}, "uses no prior"),
        ("y ~ .", {"method": "laplace"}, "spike"),
        ("y ~ .", {"method": "metropolis"}, "random walk"),
        ("y ~ 1", {}, "has none"),
        ("y ~ x0 + x1", {"prior": cb.priors.Horseshoe(2)}, "below the number of slopes"),
        ("y ~ .", {"prior": {"x0": HORSESHOE}}, "outside any dict"),
        ("y ~ x0 + (x0 | g)", {}, "independent"),
        ("y ~ x0 + s(x1)", {}, "independent"),
    ],
)
def test_what_cannot_honour_it_is_refused(formula, options, message):
    data = table(40, 3).assign(g=np.arange(40) % 5)
    with pytest.raises(cb.InputError, match=message):
        cb.regress(formula, data, **{"prior": HORSESHOE} | options)


@pytest.mark.parametrize("nonzero", [0, -1, np.nan, "3", True])
def test_nonzero_is_a_positive_number(nonzero):
    with pytest.raises(cb.InputError, match="nonzero"):
        cb.priors.Horseshoe(nonzero)
