"""Curves, series and maps as users meet them."""

import json
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import countbayes as cb
from benchmarks import term_problems
from benchmarks.term_rows import mapped
from countbayes.regression.families import FAMILIES
from countbayes.regression.model import graph, lattice

LAPLACE = {"family": "poisson", "method": "laplace"}
RING = [(a, (a + 1) % 12) for a in range(12)]


def table(rows=120):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(0, 3, rows), "t": np.arange(rows) // 2})
    frame = frame.assign(g=np.resize(["a", "b"], rows), area=np.arange(rows) % 11)
    logs = 2 + np.sin(2 * frame.x) / 2 + np.sin(frame.t / 8) / 2 + np.sin(frame.area / 2) / 2
    return frame.assign(y=rng.poisson(np.exp(logs)))


def reference(data, name):
    return json.loads((data.parent / "reference/structured.json").read_text())[name]


def test_an_autoregression_matches_glmmtmb(data):
    wanted, formula = (
        reference(data, "seatbelts_ar1"),
        "drivers ~ law + scale(t) + C(month) + ar1(t)",
    )
    fit = cb.regress(formula, pd.read_csv(data / "Seatbelts.csv"), family="poisson", method="mle")
    estimates = [*wanted["estimate"].values(), *wanted["groups"]["all"].values()]
    assert fit.names[-2:] == ["sd(ar1(t))", "cor(ar1(t))"]
    assert fit.log_likelihood == pytest.approx(wanted["log_likelihood"], abs=1e-5)
    np.testing.assert_allclose(fit.summary()["estimate"], estimates, atol=1e-5)
    np.testing.assert_allclose(fit.summary()["sd"][:-2], list(wanted["sd"].values()), rtol=1e-3)


def test_smooths_match_mgcv(data):
    wanted = reference(data, "bikes_smooth")
    formula = "bikers ~ s(hr, period=24, k=20) + s(temp) + workingday"
    table = pd.read_csv(data / "Bikeshare.csv")
    fit = cb.regress(formula, table, family="negative_binomial", method="laplace")
    means = fit.expected(pd.DataFrame(wanted["at"]))
    assert np.all(np.abs(np.log(means["estimate"]) - wanted["log_mean"]) < wanted["sd"])
    np.testing.assert_allclose(means["sd"] / means["estimate"], wanted["sd"], rtol=0.1)
    assert "s(hr): 17.6 effective degrees of freedom" in repr(fit)


def test_a_walk_finds_the_law_and_few_placebos(data):
    belts, formula = pd.read_csv(data / "Seatbelts.csv"), "drivers ~ law + C(month) + rw(t)"
    fit = cb.regress(formula, belts, method="laplace")
    law, before, found = fit.summary().loc["law"], belts.query("law == 0"), 0
    assert fit.family == "negative_binomial"
    assert law["estimate"] == pytest.approx(-0.24, abs=0.01) and law["upper"] < 0
    for date in range(24, 145, 3):
        placebo = cb.regress(formula, before.assign(law=1 * (before.t >= date)), method="laplace")
        found += placebo.summary().loc["law", ["lower", "upper"]].prod() > 0
    assert found <= 6


@pytest.mark.parametrize("is_blended", [False, True])
@pytest.mark.usefixtures("data")
def test_a_map_matches_a_long_pymc_run(is_blended, monkeypatch):
    """The values come from `python -m benchmarks.group_agreement`."""
    monkeypatch.setattr(graph.Graph, "has_dear_factor", is_blended)
    pymc = json.loads(Path(__file__).with_name("pymc_maps.json").read_text())["lip_cancer"]
    options = {"family": "poisson", "prior": cb.priors.Normal(sd=2.5), "seed": 1}
    fit = mapped(term_problems.lip_cancer(), draws=6400, **options)
    ours = pd.concat([fit.summary(), fit.group_effects("spatial(area)")])
    for column, key in (("estimate", "mean"), ("sd", "sd")):
        error = np.hypot(ours["sd"] / np.sqrt(ours["ess"]), pymc[f"{key}_error"])
        assert np.all(abs(ours[column] - pymc[key]) < 5 * error)


@pytest.mark.usefixtures("data")
def test_a_map_predicts_held_out_lip_cancer_better_than_plain_shrinkage():
    whole, pairs, _ = term_problems.lip_cancer()
    rng, scores = np.random.default_rng(0), []
    options = {"exposure": "exposure", "neighbours": pairs}
    for _ in range(8):
        half = whole.assign(y=rng.binomial(whole.y, 0.5), exposure=whole.exposure / 2)
        predictions = (
            cb.shrink(half.y, half.exposure).predict(half.exposure),
            cb.regress("y ~ spatial(area)", half, **options, **LAPLACE).predict(half),
            cb.shrink_adjusted("y ~ spatial(area)", half, by="area", **options).predict(half),
        )
        scores.append([p.log_probability((whole.y - half.y).to_numpy()).sum() for p in predictions])
    plain, *with_map = np.mean(scores, axis=0)
    assert min(with_map) > plain + 1


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.floats(-9, 9), min_size=1, max_size=4))
def test_a_point_is_the_convex_blend_of_its_simplex(point):
    (corners,), (weights,) = lattice.simplices(np.array([point]))
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    np.testing.assert_allclose(weights @ corners, point, atol=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_takes_every_term(family):
    frame = table().query("y > 0") if FAMILIES[family].least else table()
    formula = "y ~ s(x, k=8) + rw(t) + spatial(area)"
    fit = cb.regress(formula, frame, family=family, method="laplace", neighbours=RING, draws=200)
    assert fit.converged
    assert np.corrcoef(fit.expected()["estimate"], frame.y)[0, 1] > 0.85


def test_a_straight_line_stays_straight_and_goes_on_past_the_data():
    x = np.linspace(0, 1, 400)
    line = cb.regress("y ~ s(x)", {"x": x, "y": np.rint(50 * np.exp(x))}, **LAPLACE)
    assert line._effects.degrees_of_freedom[0] < 1.4
    curve = cb.regress("y ~ s(x)", table(), **LAPLACE)
    for fit, beyond in ((line, [2, 3, 4]), (curve, [-3, -2, -1]), (curve, [4, 5, 6])):
        slopes = np.diff(np.log(fit.predict({"x": beyond}, plug_in=True).mean()))
        assert slopes[0] == pytest.approx(slopes[1])
    assert np.log(line.predict({"x": [3]}, plug_in=True).mean() / 50) == pytest.approx(3, abs=0.02)


def test_many_rows_take_one_step_to_the_same_peak(monkeypatch):
    frame, _ = term_problems.four_curves(8000)
    quick = cb.regress("y ~ s(x0, k=8) + s(x2, k=12)", frame, **LAPLACE).summary()
    monkeypatch.setattr("countbayes.regression.methods.climb._ONE_STEP_GAIN", 0)
    exact = cb.regress("y ~ s(x0, k=8) + s(x2, k=12)", frame, **LAPLACE).summary()
    assert np.all(np.abs(quick["estimate"] - exact["estimate"]) < 0.01 * exact["sd"])
    np.testing.assert_allclose(quick["sd"], exact["sd"], rtol=0.01)


def test_a_cyclic_curve_repeats():
    fit = cb.regress("y ~ s(x, period=3)", table(), **LAPLACE)
    means = fit.expected({"x": [0.2, 3.2, -5.8, 2.3]})["estimate"]
    np.testing.assert_allclose(means[:3], means[0])
    assert abs(means[3] / means[0] - 1) > 0.05


def test_each_level_has_its_own_curve_and_its_own_height():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(0, 6, 600), "f": np.arange(600) % 2})
    logs = np.where(frame.f, 4 + np.sin(frame.x), 2 - np.sin(frame.x))
    fit = cb.regress("y ~ s(x, by=f)", frame.assign(y=rng.poisson(np.exp(logs))), **LAPLACE)
    assert fit.names == ["Intercept", "f[T.1]", "sd(s(x))"]
    assert np.std(np.log(fit.expected()["estimate"]) - logs) < 0.05
    assert fit.group_effects("s(x)").index.names == ["f", "x"]
    assert len(cb.plot.effect(fit, "x").axes[0].lines) == 2
    with pytest.warns(cb.FitWarning, match="has 2 in row 1"):
        assert fit.expected({"x": [1, 1], "f": [0, 2]})["estimate"].isna().tolist() == [False, True]


def test_a_column_beside_its_curve_is_the_straight_part():
    fit = cb.regress("y ~ x + s(x)", table(), **LAPLACE)
    assert fit.summary().loc["x", "sd"] < 0.05


@pytest.mark.parametrize("term", ["s(t)", "ar1(t)", "rw(t)", "rw(t, order=2)", "ar1(t, by=g)"])
def test_nothing_depends_on_the_units_of_time(term):
    frame = table().query("t % 7 != 3")
    months = pd.date_range("2001-01-31", periods=60, freq="ME")[frame.t]
    days = pd.date_range("2021-03-01", periods=60, tz="Europe/Berlin")[frame.t]
    wanted = cb.regress(f"y ~ {term}", frame, **LAPLACE).summary()
    spellings = [
        5 * frame.t + 1990,
        (2000 + frame.t / 12).round(3),
        months,
        months.astype(str),
        days,
    ]
    for times in spellings:
        found = cb.regress(f"y ~ {term}", frame.assign(t=times), **LAPLACE).summary()
        pd.testing.assert_frame_equal(found, wanted, rtol=0.02 if term == "s(t)" else 1e-5)


def test_weights_are_repeats():
    frame = table().assign(n=np.resize([1, 3, 2], 120))
    formula = "y ~ s(x) + ar1(t)"
    weighted = cb.regress(formula, frame, weights="n", method="laplace").summary()
    repeated = cb.regress(
        formula, frame.loc[frame.index.repeat(frame.n)], method="laplace"
    ).summary()
    pd.testing.assert_frame_equal(weighted, repeated, rtol=1e-3)


def forecast_logs(fit, times, **columns):
    return np.log(fit.expected_draws({"t": times} | columns))


def test_a_walks_forecast_has_its_variance_and_its_dependence():
    fit = cb.regress("y ~ rw(t)", table(), family="poisson", method="mle")
    step, logs = (
        fit.summary().loc["sd(rw(t))", "estimate"],
        forecast_logs(fit, [59, 60, 70, 159, -4, 0]),
    )
    changes = np.diff(logs, axis=1)[:, [0, 1, 2, 4]]
    np.testing.assert_allclose(changes.std(0), step * np.sqrt([1, 10, 89, 4]), rtol=0.06)
    assert np.abs(np.corrcoef(changes.T) - np.eye(4)).max() < 0.08
    counts = fit.predict({"t": np.arange(60, 72)})
    assert np.all(np.diff(counts.std()[::4]) > 0)
    assert counts.total().std() > 1.8 * np.linalg.norm(counts.std())


def test_an_autoregression_forgets_and_bridges_a_gap():
    fit = cb.regress("y ~ ar1(t, by=g)", table().query("t != 30"), family="poisson", method="mle")
    sd, correlation = fit.summary()["estimate"][1:]
    logs = forecast_logs(fit, [29, 30, 31, 59, 62, 5000, 3], g=[*"aaaaaa", "new"])
    levels = logs - fit.draws[0, :, :1]
    bridge = levels[:, 1] - correlation / (1 + correlation**2) * (levels[:, 0] + levels[:, 2])
    ahead = levels[:, 4] - correlation**3 * levels[:, 3]
    wanted = [(1 - correlation**2) / (1 + correlation**2), 1 - correlation**6, 1, 1]
    np.testing.assert_allclose(np.var([bridge, ahead, *levels.T[5:]], 1) / sd**2, wanted, rtol=0.12)


def test_a_second_order_walk_keeps_its_slope():
    times = np.arange(50)
    fit = cb.regress("y ~ rw(t, order=2)", {"t": times, "y": np.rint(20 * 1.05**times)}, **LAPLACE)
    assert fit.expected({"t": [59]})["estimate"][0] == pytest.approx(20 * 1.05**59, rel=0.05)


def test_trends_keep_their_values_and_the_others_are_like_groups():
    fit = cb.regress("y ~ s(x) + ar1(t) + spatial(area)", table(), neighbours=RING, **LAPLACE)
    new = {"x": [0.8, 2.3, 2.3], "t": [12, 12, 40]}
    typical, average = (fit.expected(new, groups=g)["estimate"] for g in ("typical", "average"))
    sds = fit.summary().loc[["sd(ar1(t))", "sd(spatial(area))"], "estimate"]
    assert typical[0] > 2 * typical[1] and typical[1] == typical[2]
    np.testing.assert_allclose(average / typical, np.exp(sds @ sds / 2))


def test_neighbours_may_take_any_form():
    near = {a: [(a - 1) % 12, (a + 1) % 12] for a in range(12)}
    pairs = pd.DataFrame(RING, columns=["one", "other"])
    forms = [
        near,
        SimpleNamespace(neighbors=near),
        pairs.astype(str).assign(length=1.5),
        pairs[::-1],
    ]
    wanted = cb.regress("y ~ spatial(area)", table(), neighbours=RING, **LAPLACE)
    for form in forms:
        fit = cb.regress("y ~ spatial(area)", table(), neighbours=form, **LAPLACE)
        pd.testing.assert_frame_equal(fit.summary(), wanted.summary(), rtol=1e-5)


def test_an_area_without_data_borrows_and_one_off_the_map_is_named():
    frame = table().assign(y=lambda rows: np.rint(40 * np.exp(np.cos(rows.area * np.pi / 6))))
    fit = cb.regress("y ~ spatial(area)", frame, neighbours=RING, **LAPLACE)
    effects = fit.group_effects("spatial(area)")
    assert effects.loc[11, "lower"] > 0 and effects["sd"].idxmax() == 11
    with pytest.warns(cb.FitWarning, match="99, first in row 1"):
        known, unknown = fit.expected({"area": [11, 99]})["estimate"]
    assert known > 1.4 * unknown
    with pytest.warns(cb.FitWarning, match="never mention 5 of 'area'"):
        cb.regress("y ~ spatial(area)", frame, neighbours=RING[:4] + RING[6:], **LAPLACE)


@pytest.mark.parametrize(
    ("terms", "neighbours", "complaint"),
    [
        ("s(x):g", None, "term of its own"),
        ("s(x, t)", None, "one column"),
        ("s(x, bs='cc')", None, "'k', 'period', 'by'"),
        ("s(x, k=2)", None, "at least 4"),
        ("s(x, k=999)", None, "limit is 200"),
        ("s(g)", None, "numbers or dates"),
        ("s(t % 2)", None, "at least 3 different"),
        ("s(t, by=x)", None, "labels, not measurements"),
        ("s(absent)", None, "no column 'absent'"),
        ("s(x) + s(x, k=9)", None, "twice"),
        ("rw(t, order=3)", None, "1 or 2"),
        ("ar1(t, by=t)", None, "two different times"),
        ("rw(200001 + t % 12 + 100 * (t // 12))", None, "dates written as numbers"),
        ("spatial(area)", None, "neighbours="),
        ("x", RING, "Add spatial"),
        ("spatial(area)", "pairs.csv", "cannot be a str"),
        ("spatial(area)", [("00", "01"), ("01", "02")], "never mention 11 of the 11"),
        ("spatial(area)", pd.DataFrame(np.eye(11)), "matrix"),
        ("spatial(area)", {a: [] for a in range(11)}, "no two areas touch"),
        ("spatial(area)", pd.DataFrame(RING[1:], columns=["0", "1"]), "header"),
    ],
)
def test_bad_terms_are_refused_with_their_cure(terms, neighbours, complaint):
    with pytest.raises(cb.InputError, match=complaint):
        cb.regress(f"y ~ {terms}", table(), neighbours=neighbours, **LAPLACE)


@pytest.mark.parametrize("method", ["mle", "laplace", "mcmc"])
def test_terms_survive_saving(method, tmp_path):
    days = pd.Timestamp("2020-01-06") + pd.to_timedelta(7 * table().t, "D")
    frame, formula = table().assign(t=days), "y ~ s(x, by=g, k=6) + rw(t) + spatial(area)"
    fit = cb.regress(formula, frame, family="poisson", method=method, neighbours=RING, seed=1)
    new = {"x": [1, 9], "g": ["a", "b"], "t": ["2020-02-03", "2021-06-07"], "area": [11, 2]}
    cb.save(fit, tmp_path / "bare")
    cb.save(fit, tmp_path / "full", rows=True)
    full = cb.load(tmp_path / "full")
    for copy in (cb.load(tmp_path / "bare"), full, pickle.loads(pickle.dumps(fit))):
        assert repr(copy) == repr(fit)
        pd.testing.assert_frame_equal(copy.expected(new), fit.expected(new))
        assert copy.predict(new).total().std() == pytest.approx(fit.predict(new).total().std())
        for name in ("s(x)", "rw(t)", "spatial(area)"):
            np.testing.assert_allclose(copy.group_effects(name), fit.group_effects(name))
    pd.testing.assert_frame_equal(full.check().summary(), fit.check().summary())
    assert fit.group_effects("rw(t)").index[1] == pd.Timestamp("2020-01-13")


def test_a_far_outlier_of_x_leaves_the_curve_among_the_other_rows_alone():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 1, 300)
    table = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(1 + np.sin(np.log(x))))})
    with_outlier = pd.concat([table, pd.DataFrame({"x": [1e6], "y": [3]}, index=[300])])
    new = {"x": [0.2, 1, 5]}
    plain = cb.regress("y ~ s(x)", table, method="laplace").expected(new)
    found = cb.regress("y ~ s(x)", with_outlier, method="laplace").expected(new)
    assert (abs(found["estimate"] - plain["estimate"]) < plain["sd"]).all()


def test_leaving_out_a_huge_count_of_a_walk_leaves_what_its_two_neighbours_say():
    rng = np.random.default_rng(0)
    counts = rng.poisson(1e9 * np.exp(rng.normal(0, 0.05, 60).cumsum()))
    fit = cb.regress("y ~ rw(t)", {"t": np.arange(60), "y": counts}, method="laplace")
    logs = np.log(counts)
    sd = fit.summary().at["sd(rw(t))", "estimate"] / np.sqrt(2)
    exact = stats.norm.logpdf(logs[1:-1], (logs[:-2] + logs[2:]) / 2, sd) - logs[1:-1]
    np.testing.assert_allclose(fit.loo().pointwise["elpd"][1:-1], exact, atol=0.02)


def test_a_forecast_whose_tail_is_too_long_for_a_mean_stays_within_its_interval():
    table = {"t": np.arange(30) % 3, "y": np.random.default_rng(0).poisson(4, 30)}
    found = cb.regress("y ~ rw(t, order=2)", table, method="laplace").expected({"t": [5]}).iloc[0]
    assert found["lower"] < found["estimate"] < found["upper"]
    assert found["sd"] == np.inf


def test_a_series_of_zeros_does_not_determine_how_its_level_varies():
    with pytest.warns(cb.FitWarning, match="No finite maximum"):
        fit = cb.regress("y ~ rw(t)", {"t": np.arange(20), "y": np.zeros(20)}, method="mle")
    assert fit.summary().loc["sd(rw(t))"].isna().all()


def test_irregular_times_have_a_positive_correlation_and_a_smooth_peak():
    rng = np.random.default_rng(0)
    noise = {"t": rng.uniform(0, 9, 150), "y": rng.poisson(rng.gamma(2, 5, 150))}
    fit = cb.regress("y ~ ar1(t)", noise, **LAPLACE)
    assert fit.converged and 0 < fit.summary().loc["cor(ar1(t))", "estimate"] < 0.2
