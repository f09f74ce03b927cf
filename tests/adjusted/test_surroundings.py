"""Adjusted shrinkage with curves, series and a map."""

import numpy as np
import pandas as pd
import pytest

import countbayes as cb

SIDE = 14
PAIRS = [(a, a + 1) for a in range(SIDE**2) if (a + 1) % SIDE]
PAIRS += [(a, a + SIDE) for a in range(SIDE**2 - SIDE)]
OUTLIERS = [31, 100, 160]


def districts(seed=0):
    rng, area = np.random.default_rng(seed), np.arange(SIDE**2)
    frame = pd.DataFrame({"area": area, "x": rng.normal(size=len(area))})
    field = 0.6 * np.sin(area % SIDE / 3) + 0.6 * np.cos(area // SIDE / 3)
    frame["rate"] = np.exp(0.3 * frame.x + field + rng.normal(0, 0.08, len(area)))
    frame.loc[OUTLIERS, "rate"] *= 3
    frame["people"] = rng.uniform(10, 40, len(area))
    return frame.assign(y=rng.poisson(frame.people * frame.rate))


def with_map(frame, **options):
    options = {"exposure": "people", "by": "area", "neighbours": PAIRS} | options
    return cb.shrink_adjusted("y ~ x + spatial(area)", frame, **options)


def test_districts_borrow_from_their_neighbours_and_outliers_stand_out():
    frame = districts()
    fit, plain = with_map(frame), cb.shrink_adjusted("y ~ x", frame, exposure="people", by="area")
    table = fit.summary()
    errors = [np.std(np.log(f.summary()["estimate"] / frame.rate)) for f in (fit, plain)]
    assert fit.converged and errors[0] < 0.8 * errors[1]
    assert frame.rate.between(table["lower"], table["upper"]).mean() > 0.92
    flagged = set(fit.flag(above=1).query("flagged").index)
    assert set(OUTLIERS) <= flagged and len(flagged) <= 6
    assert np.all(table["relative_rate"][OUTLIERS] > 2)
    assert table["expected"].sum() == pytest.approx(frame.y.sum())
    np.testing.assert_allclose(table["exposure"], frame.people)
    assert list(fit.coefficients().index[2:]) == ["sd(spatial(area))", "share(spatial(area))"]
    assert abs(fit.coefficients().loc["x", "estimate"] - 0.3) < 0.06


def test_a_huge_count_moves_neither_its_own_expected_share_nor_its_neighbours():
    frame = districts()
    wild = frame.assign(y=frame.y.mask(frame.area == 100, 10**6))
    before, after = (with_map(rows).summary()["expected"] for rows in (frame, wild))
    np.testing.assert_allclose(after / after.sum(), before / before.sum(), rtol=0.05)


@pytest.mark.parametrize("by", ["area", None])
def test_the_fitted_rows_are_predicted_as_their_units_are(by, tmp_path):
    frame = districts()
    fit = with_map(frame, by=by)
    units = None if by else frame.index
    cb.save(fit, tmp_path / "fit")
    loaded = cb.load(tmp_path / "fit")
    assert repr(loaded) == repr(fit) and "196 areas" in repr(fit)
    for counts in (fit.predict(frame, units=units), loaded.predict(frame, units=units)):
        np.testing.assert_allclose(counts.mean(), fit.predict().mean(), rtol=1e-6)
        np.testing.assert_allclose(counts.std(), fit.predict().std(), rtol=1e-6)


def test_a_shared_trend_is_forecast_with_growing_doubt():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": np.arange(600) // 20, "year": np.arange(600) % 20})
    frame["age"] = rng.uniform(0, 6, 600)
    rates, trend = rng.gamma(5, 1 / 5, 30), rng.normal(0, 0.15, 20).cumsum()
    frame["y"] = rng.poisson(20 * rates[frame.site] * np.exp(trend[frame.year] + np.sin(frame.age)))
    fit = cb.shrink_adjusted("y ~ s(age) + rw(year)", frame, by="site")
    assert np.std(np.log(fit.summary()["relative_rate"] / rates)) < 0.08
    assert fit.coefficients().loc["sd(rw(year))", "estimate"] == pytest.approx(0.15, abs=0.07)
    counts = fit.predict({"site": [3, 3, 3], "year": [19, 20, 30], "age": [1.5] * 3})
    variation = counts.std() / counts.mean()
    assert variation[2] > 1.8 * variation[1] > 2 * variation[0]
