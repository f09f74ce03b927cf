"""The reference level and the spread between units, in reports and in their plots."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import countbayes as cb

SPREAD = r"standard deviation of (\S+) \(95% interval (\S+) to (\S+)\)"


def written(fit, folder, **options):
    return html.unescape(cb.report(fit, folder / "page.html", **options).read_text("utf-8"))


def spread(page):
    return [float(number) for number in re.search(SPREAD, page).groups()]


def test_no_district_at_the_national_level_is_below_it(data, tmp_path):
    lip = pd.read_csv(data / "scotland_lip.csv", index_col="district")
    page = written(cb.shrink(lip["observed"], lip["expected"]), tmp_path)
    assert "the overall ratio: 1.00" in page
    rows = [row for row in page.split("<tr") if ">below<" in row]
    below = [name for name in lip.index if any(f">{name}<" in row for row in rows)]
    assert below and (lip["observed"] < lip["expected"])[below].all()


def test_identical_units_have_no_spread(tmp_path):
    page = written(cb.shrink([1000] * 20, 1000), tmp_path)
    assert spread(page) == [0, 0, pytest.approx(0.02, abs=0.02)]
    assert "Chance alone could explain" in page and "No unit stands out above" in page


def test_pennsylvanias_spread_is_near_the_gammas(data, tmp_path):
    lung = pd.read_csv(data / "pennsylvania_lung.csv")
    formula = "cases ~ race * gender * C(age)"
    fit = cb.shrink_adjusted(formula, lung, exposure="population", by="county")
    estimate, lower, upper = spread(written(fit, tmp_path))
    assert lower < 0.09 < upper < 0.16
    assert estimate == pytest.approx(0.09, abs=0.02)


def test_one_unit_has_no_spread_to_tell(tmp_path):
    assert "too little data to say" in written(cb.shrink([3], 2), tmp_path)


def test_a_name_that_only_starts_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cb.report(cb.shrink([3, 5], 2, prior="gamma"), "~old.html")
    assert (tmp_path / "~old.html").exists()


@pytest.mark.parametrize("reference", [None, 2.5])
def test_plots_draw_the_reference(reference):
    counts, exposure = [40, 50, 1000, 30, 9], [10, 10, 1000, 10, 10]
    fit = cb.shrink(counts, exposure, prior="gamma", reference=reference)
    level = reference or 1129 / 1040
    funnel, ranked = (plot(fit).axes[0] for plot in (cb.plot.funnel, cb.plot.ranked_intervals))
    assert funnel.lines[-1].get_ydata()[0] == pytest.approx(level)
    assert ranked.lines[-1].get_xdata()[0] == pytest.approx(level)


def test_plots_of_an_adjusted_fit_are_on_the_scale_of_its_flags():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=40), "t": 1e5})
    table["y"] = rng.poisson(200 * np.exp(0.3 * table["x"]) * rng.gamma(10, 0.1, 40))
    fit = cb.shrink_adjusted("y ~ x", table, exposure="t", prior="gamma")
    summary = fit.summary()
    _, *marked = cb.plot.funnel(fit, above=1.2, below=0.8).axes[0].lines[:3]
    for line, side in zip(marked, ({"above": 1.2}, {"below": 0.8}), strict=True):
        flagged = summary[fit.flag(**side)["flagged"]]
        np.testing.assert_allclose(line.get_ydata(), flagged["count"] / flagged["expected"])
    drawn = cb.plot.ranked_intervals(fit).axes[0].lines[0].get_xdata()
    np.testing.assert_allclose(drawn, summary["relative_rate"].sort_values(ascending=False))
