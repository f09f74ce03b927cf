"""`errors=`: against R's sandwich package, textbook formulas and simulation."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import countbayes as cb

MLE = {"family": "poisson", "method": "mle"}


@pytest.fixture(scope="module")
def in_r(data):
    return json.loads((data.parent / "reference/structured.json").read_text())


def panel(units=30, times=12, seed=0):
    rng = np.random.default_rng(seed)
    unit, t = np.divmod(np.arange(units * times), times)
    x = rng.normal(size=units)[unit] + rng.normal(size=len(unit))
    rate = np.exp(1.5 + 0.2 * x + rng.normal(0, 0.5, units)[unit] + rng.normal(0, 0.3, times)[t])
    return pd.DataFrame({"y": rng.poisson(rate), "x": x, "unit": unit, "t": t})


def scores_and_bread(rows, weights=1):
    fit = cb.regress("y ~ x", rows, weights=weights + 0 * rows["x"], **MLE)
    residuals = weights * (rows["y"] - fit.expected()["estimate"])
    return pd.DataFrame({"one": residuals, "x": residuals * rows["x"]}), fit.covariance.to_numpy()


def clustered_meat(scores, keys):
    sums = scores.groupby(keys).sum().to_numpy()
    return sums.T @ sums * len(sums) / (len(sums) - 1)


def test_clustered_errors_match_r(data, in_r):
    rows, wanted = pd.read_csv(data / "Fatalities.csv"), in_r["fatalities_clustered"]
    fit = cb.regress(wanted["model"], rows, errors=cb.Clustered("state"), **MLE)
    row = fit.summary().loc["beertax"]
    assert row["estimate"] == pytest.approx(wanted["estimate"], abs=1e-8)
    assert row["sd"] == pytest.approx(wanted["sd_clustered_by_state"], rel=1e-6)
    assert row["upper"] - row["estimate"] == pytest.approx(stats.t.ppf(0.975, 47) * row["sd"])
    assert row["p_value"] == pytest.approx(2 * stats.t.sf(row["z"], 47))
    assert "clustered by state (48 clusters)" in repr(fit)
    robust = cb.regress(wanted["model"], rows, errors="robust", **MLE).summary()
    assert robust.loc["beertax", "sd"] > 0.95 * wanted["sd_hc3"]


def test_serial_errors_match_r(data, in_r):
    rows, wanted = pd.read_csv(data / "Seatbelts.csv"), in_r["seatbelts_hac"]
    rows = rows.assign(day=pd.date_range("1969", periods=192, freq="MS")).sample(frac=1)
    for column in ("t", "day"):
        fit = cb.regress(wanted["model"], rows, errors=cb.Serial(column, lags=12), **MLE)
        sd = fit.summary().loc["law", "sd"]
        assert sd == pytest.approx(wanted["sd_newey_west_12_lags"], rel=1e-6)


def test_two_way_clusters_add_up_less_their_intersection():
    rows = pd.concat([panel(), panel(seed=1)], ignore_index=True)
    scores, bread = scores_and_bread(rows)
    ways = [
        clustered_meat(scores, [rows[k] for k in key]) for key in (["unit"], ["t"], ["unit", "t"])
    ]
    fit = cb.regress("y ~ x", rows, errors=cb.Clustered("unit", "t"), **MLE)
    np.testing.assert_allclose(fit.covariance, bread @ (ways[0] + ways[1] - ways[2]) @ bread)


def test_serial_errors_count_a_gap_and_pool_a_panels_rows():
    rows = panel(times=20).query("t not in (5, 6, 11)")
    scores, bread = scores_and_bread(rows)
    sums = scores.groupby(rows["t"]).sum()
    weights = (1 - np.abs(np.subtract.outer(*[sums.index.to_numpy()] * 2)) / 4).clip(0)
    meat = sums.to_numpy().T @ weights @ sums.to_numpy()
    fit = cb.regress("y ~ x", rows, errors=cb.Serial("t", lags=3), **MLE)
    np.testing.assert_allclose(fit.covariance, bread @ meat @ bread)


def test_a_cluster_with_its_own_coefficient_keeps_the_models_variance():
    rows = panel()
    own, clustered = (
        cb.regress("y ~ x + C(unit)", rows, errors=errors, **MLE).summary()["sd"]
        for errors in ("model", cb.Clustered("unit"))
    )
    assert (clustered > 0.5 * own).all()


@pytest.mark.parametrize("method", ["mle", "laplace", "mcmc"])
def test_every_answer_follows_the_errors(method, tmp_path):
    rows, new = panel(), {"x": [0.0]}
    options = {"family": "poisson", "method": method, "seed": 1}
    own = cb.regress("y ~ x", rows, **options)
    fit = cb.regress("y ~ x", rows, errors=cb.Clustered("unit"), **options)
    scores, bread = scores_and_bread(rows)
    wanted = np.sqrt(np.diag(bread @ clustered_meat(scores, rows["unit"]) @ bread))
    summary = fit.summary()
    np.testing.assert_allclose(summary["estimate"], own.summary()["estimate"], atol=1e-12)
    np.testing.assert_allclose(summary["sd"], wanted, rtol=0.1)
    width = (summary["upper"] - summary["lower"]).to_numpy()
    np.testing.assert_allclose(
        np.ptp(np.quantile(fit.draws, [0.025, 0.975], (0, 1)), 0), width, rtol=0.06
    )
    bounds = np.log(fit.expected(new)[["lower", "upper"]].to_numpy()[0])
    np.testing.assert_allclose(bounds, summary[["lower", "upper"]].iloc[0], rtol=1e-6)
    assert fit.predict(rows).total().std() > 2 * own.predict(rows).total().std()
    assert fit.loo().elpd == own.loo().elpd
    cb.save(fit, tmp_path / "fit")
    for copy in (cb.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert repr(copy) == repr(fit)
        np.testing.assert_allclose(copy.predict(new).pmf(3), fit.predict(new).pmf(3))


def heavy_tailed(rows, seed):
    rng = np.random.default_rng(seed)
    return {"y": rng.poisson(rng.lognormal(0, 1.6, rows)), "arm": np.arange(rows) % 2}


def test_the_default_finds_no_effect_where_there_is_none():
    def found(errors):
        fits = (
            cb.regress("y ~ arm", heavy_tailed(1000, s), errors=errors, method="laplace")
            for s in range(200)
        )
        rows = pd.DataFrame([fit.summary().loc["arm"] for fit in fits])
        return int(((rows["lower"] > 0) | (rows["upper"] < 0)).sum())

    assert found("auto") < stats.binom.isf(1e-4, 200, 0.05) < found("model")


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "hurdle_poisson"])
def test_robust_errors_never_narrow(family):
    rows = {"y": [3, 4, 3, 0, 4, 4, 3, 5, 4, 3] * 5, "x": np.arange(50)}
    own, robust = (
        cb.regress("y ~ x", rows, family=family, errors=errors, method="laplace").summary()["sd"]
        for errors in ("model", "robust")
    )
    assert (robust >= own * (1 - 1e-9)).all()


def test_the_heading_says_when_and_how_much_it_widened():
    rows = heavy_tailed(1000, 0)
    default, own = (
        cb.regress("y ~ arm", rows, errors=e, method="laplace") for e in ("auto", "model")
    )
    ratio = (default.summary()["sd"] / own.summary()["sd"]).max()
    assert f"{ratio:.2f} times as wide" in repr(default)
    assert "too narrow" in repr(cb.regress("y ~ arm", rows, **MLE))
    rows["y"] = np.random.default_rng(0).poisson(3, 1000)
    assert "too narrow" not in repr(cb.regress("y ~ arm", rows, **MLE))


@pytest.mark.parametrize("scale", [1e-4, 1, 1234.5])
def test_fractional_weights_are_sampling_weights_of_any_scale(scale):
    rows = panel(300)
    weights = np.random.default_rng(1).lognormal(0, 0.7, len(rows))
    scores, bread = scores_and_bread(rows, weights)
    wanted = np.sqrt(np.diag(bread @ scores.to_numpy().T @ scores.to_numpy() @ bread))
    plain = cb.regress("y ~ x", rows, weights=scale * weights, **MLE).summary(robust=True)
    np.testing.assert_allclose(plain["sd"], wanted)
    fit = cb.regress(
        "y ~ x", rows, weights=scale * weights, family="poisson", errors="robust", seed=1
    )
    np.testing.assert_allclose(fit.summary()["sd"], wanted, rtol=0.1)
    assert "sampling weights" in repr(fit)


@pytest.mark.parametrize("errors", ["robust", cb.Clustered("unit"), cb.Serial("t")])
def test_whole_weights_are_repeats(errors):
    rows = panel().assign(w=lambda t: t.index % 4)
    weighted = cb.regress("y ~ x", rows, weights="w", errors=errors, **MLE)
    repeated = cb.regress("y ~ x", rows.loc[rows.index.repeat(rows["w"])], errors=errors, **MLE)
    np.testing.assert_allclose(weighted.summary(), repeated.summary(), rtol=1e-8)


@pytest.mark.parametrize("method", ["laplace", "mcmc"])
def test_group_effects_allow_for_slopes_that_vary(method):
    rng = np.random.default_rng(0)
    unit, x = np.repeat(np.arange(60), 10), rng.normal(size=600)
    rate = np.exp(2 + rng.normal(0, 0.5, 60)[unit] + rng.normal(0, 0.3, 60)[unit] * x)
    rows = {"y": rng.poisson(rate), "x": x, "unit": unit}
    own, robust = (
        cb.regress("y ~ x + (1 | unit)", rows, family="poisson", errors=e, method=method, seed=1)
        for e in ("model", "robust")
    )
    assert own.summary().loc["x", "sd"] < 0.02
    assert robust.summary().loc["x", "sd"] == pytest.approx(0.3 / np.sqrt(60), rel=0.5)
    np.testing.assert_allclose(robust.pointwise_log_likelihood(), own.pointwise_log_likelihood())


def test_a_matrix_takes_its_clusters_as_values():
    rows = panel()
    design = np.column_stack([np.ones(len(rows)), rows["x"]])
    fit = cb.regress_matrix(
        design, rows["y"], errors=cb.Clustered(rows["unit"].sort_values()), **MLE
    )
    wanted = cb.regress("y ~ x", rows, errors=cb.Clustered("unit"), **MLE)
    np.testing.assert_allclose(fit.summary(), wanted.summary())


@pytest.mark.parametrize(
    ("errors", "message"),
    [
        ("sandwich", "cb.Clustered"),
        (cb.Clustered("Unit"), "Did you mean 'unit'"),
        (cb.Clustered([1, 2]), "2 values for 360 rows"),
        (cb.Clustered(np.ones(360)), "two clusters"),
        (cb.Serial("t", lags=12), "fewer lags"),
    ],
)
def test_bad_errors_name_the_cure(errors, message):
    with pytest.raises(cb.InputError, match=message):
        cb.regress("y ~ x", panel(), errors=errors, **MLE)


def test_robust_does_not_take_a_column():
    with pytest.raises(cb.InputError, match=r"errors=cb\.Clustered"):
        cb.regress("y ~ x", panel(), **MLE).summary(robust="unit")


def test_a_row_without_its_cluster_is_dropped_by_name():
    rows = panel().assign(unit=lambda t: t["unit"].where(t.index != 7))
    with pytest.warns(cb.FitWarning, match="'unit'; the first is row 7"):
        cb.regress("y ~ x", rows, errors=cb.Clustered("unit"), **MLE)


def test_checks_find_dependence_in_the_usual_columns(data):
    belts = cb.regress("drivers ~ law + t + C(month)", pd.read_csv(data / "Seatbelts.csv"), seed=1)
    assert not belts.check().summary().loc["serial along t", "passed"]
    assert "cb.Serial('t')" in repr(belts.check())
    rows = pd.read_csv(data / "Fatalities.csv")
    fit = cb.regress("fatal ~ beertax", rows, exposure="pop", method="laplace")
    assert not fit.check().summary().loc["within state", "passed"]
    allowed = cb.regress("fatal ~ beertax", rows, method="laplace", errors=cb.Clustered("state"))
    assert "within state" not in allowed.check().summary().index


def test_tests_of_dependence_keep_their_level():
    p_values = []
    for seed in range(60):
        rows = heavy_tailed(300, seed) | {"a": np.arange(300) // 10, "b": np.arange(300)}
        checks = cb.regress("y ~ arm", rows, method="mle").check(by="a", time="b").summary()
        p_values += list(checks.loc[["within a", "serial along b"], "p_value"])
    assert np.sum(np.array(p_values) < 0.1) < stats.binom.isf(1e-4, 120, 0.1)
    assert np.sum(np.array(p_values) < 0.5) > 20
