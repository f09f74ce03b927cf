import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import escape, unescape

import numpy as np
import pandas as pd
import pytest

import countbayes as cb

LABELS = ["<b>x</b>", "=1+1", "$a$", "東京"]


def texts(page, tag):
    return [unescape(text) for text in re.findall(rf"<{tag}(?: [^>]*)?>([^<]*)</{tag}>", page)]


def written(fit, folder, **options):
    return cb.report(fit, folder / "report.html", **options).read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def towns():
    """The four odd labels have about four times the rate of the other 36."""
    rng = np.random.default_rng(1)
    x, years = rng.normal(size=40).round(2), rng.uniform(20, 60, 40).round()
    rates = np.exp(0.3 * x) * np.r_[[4] * 4, rng.gamma(50, 1 / 50, 36)]
    columns = {"y": rng.poisson(rates * years), "x": x, "years": years}
    return pd.DataFrame(columns, index=LABELS + [f"town {i}" for i in range(36)])


@pytest.fixture(scope="module")
def claims():
    rows = cb.simulate.claims(400, seed=1)
    return rows.assign(kind=np.resize(["!", *LABELS], 400), agent=np.arange(400) % 12)


@pytest.fixture
def browse(tmp_path):
    """The page as Chromium holds it after loading; a screenshot is left beside the file."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")

    def dom(path):
        flags = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-sync",
            "--dump-dom",
            "--disable-background-networking",
            "--disable-component-update",
            "--window-size=900,4600",
        ]
        flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        shot = path.with_suffix(".png")
        flags += [f"--user-data-dir={tmp_path / 'profile'}", f"--screenshot={shot}"]
        done = subprocess.run(
            [chromium, *flags, path.as_uri()], capture_output=True, check=True, timeout=120
        )
        assert shot.stat().st_size > 50_000
        return done.stdout.decode()

    return dom


def assert_sound(page, labels):
    sections = ["Findings", "Plots", "Model checks", "Estimates", "How the fit was made"]
    assert texts(page, "h2") == sections
    assert set(labels) <= set(texts(page, "td")) & set(texts(page, "text"))
    assert "<b>" not in page and "did not converge" not in page
    assert page.count("<script") == page.count('class="league"')
    assert not re.search(r'(?:src|href)="(?!#|data:)', page)


def test_a_regression_in_the_browser(claims, browse, tmp_path):
    fit = cb.regress("claims ~ age + urban + kind", claims, exposure="years", method="laplace")
    command = "countbayes regress <b>.csv"
    page = browse(cb.report(fit, tmp_path / "report.html", source=command))
    assert_sound(page, [f"kind: {label} against !" for label in LABELS])
    ratio, lower, upper = fit.rate_ratios().loc["urban", ["estimate", "lower", "upper"]]
    assert (
        f"A rise of 1 in urban goes with a rate {100 * (ratio - 1):.0f}% higher: "
        f"ratio {ratio:.4g}, 95% interval {lower:.4g} to {upper:.4g}."
    ) in texts(page, "li")
    assert "do not show cause" in page and f"countbayes {cb.__version__}" in page
    assert {command, "claims ~ age + urban + kind", "years"} <= set(texts(page, "dd"))
    assert set(fit.summary(priors=True)["prior"]) <= set(texts(page, "td"))


def test_changes_have_a_sensible_size_and_levels_plain_names(claims, tmp_path):
    rows = claims.assign(share=claims["age"] / 100, size=1 + 3 * claims["urban"])
    formula = "claims ~ share + log(size) + C(region, contr.treatment('south')) + cut(agent, [5])"
    fit = cb.regress(formula, rows, exposure="years", method="mle")
    page, slopes = written(fit, tmp_path), fit.summary()["estimate"]
    sentences = "\n".join(texts(page, "li"))
    fall = 100 * (1 - np.exp(slopes["share"] / 10))
    assert f"A rise of 0.1 in share goes with a rate {fall:.0f}% lower" in sentences
    rise = 100 * (2 ** slopes["log(size)"] - 1)
    assert f"A doubling of size goes with a rate {rise:.0f}% higher" in sentences
    assert {"region: west against south", "agent: over 5 against up to 5"} <= set(texts(page, "td"))


def test_a_shrinkage_in_the_browser(towns, browse, tmp_path):
    fit = cb.shrink(towns["y"], exposure=towns["years"])
    page = browse(cb.report(fit, tmp_path / "report.html"))
    assert_sound(page, towns.index)
    for side in ("above", "below"):
        count = fit.flag(**{side: fit.reference})["flagged"].sum()
        assert f"{count} units stand out {side} the reference rate" in page
        assert texts(page, "td").count(side) == count
    doubtful = fit.flag(below=fit.reference).query("flagged")["probability"].min()
    assert f"{doubtful:.1%}" in texts(page, "td")


def test_an_adjusted_fit_in_the_browser(towns, browse, tmp_path):
    fit = cb.shrink_adjusted("y ~ x", towns, exposure="years", prior="gamma")
    page = browse(cb.report(fit, tmp_path / "report.html", above=2, fdr=0.01))
    assert_sound(page, towns.index)
    assert "4 units stand out above a ratio of 2, at a false discovery rate of 1%." in page
    tokyo = f"東京: {fit.summary().loc['東京', 'relative_rate']:.2f} times the expected events"
    assert any(line.startswith(tokyo) for line in texts(page, "li"))
    assert f"{np.exp(fit.coefficients().loc['x', 'estimate']):.4g}" in texts(page, "td")


USING_THE_TABLE = """
const page = this.contentDocument;
const names = () => [...page.querySelectorAll(".league td:first-child")].map((c) => c.textContent);
const header = (text) => [...page.querySelectorAll("th button")].find((b) => b.textContent == text);
const [search, flagged] = page.querySelectorAll("input");
const type = (text) => { search.value = text; search.dispatchEvent(new Event("input")); };
const box = page.querySelector(".league .scroll");
const seen = { first: names(), clipped: box.scrollWidth > box.clientWidth };
page.querySelector(".more").click();
header("Population").click();
seen.largest = names();
header("Population").click();
seen.smallest = names();
header("County").click();
seen.named = names();
type("EVORA 12");
seen.found = names();
type("");
flagged.click();
seen.flagged = names();
this.width = 380;
seen.spills = page.documentElement.scrollWidth > 380;
document.querySelector("pre").textContent = JSON.stringify(seen);
"""


def test_the_table_sorts_and_searches_and_fits_its_window(browse, tmp_path):
    rng = np.random.default_rng(2)
    names = pd.Index([f"Évora and its long name {i}" for i in range(130)], name="county")
    people = pd.Series(900 * rng.permutation(130) ** 2 + 500, names, name="population")
    deaths = pd.Series(rng.poisson(people * rng.gamma(10, 5e-6, 130)), names, name="deaths")
    fit = cb.shrink(deaths, people, prior="gamma")
    frame = f'srcdoc="{escape(written(fit, tmp_path))}" onload="{escape(USING_THE_TABLE)}"'
    outer = tmp_path / "outer.html"
    outer.write_text(
        f'<meta charset="utf-8"><pre></pre><iframe width="1000" height="4000" {frame}></iframe>',
        encoding="utf-8",
    )
    seen = json.loads(texts(browse(outer), "pre")[0])
    assert seen["first"] == list(fit.summary()["estimate"].nlargest(100).index)
    assert seen["smallest"] == seen["largest"][::-1] == list(people.sort_values().index)
    assert seen["named"] == list(names)
    assert seen["found"] == [name for name in names if "12" in name]
    flags = fit.flag(above=fit.reference, below=fit.reference)
    assert seen["flagged"] == list(names[flags["flagged"]]) != []
    assert not seen["clipped"] and not seen["spills"]


def test_a_saved_model_with_interactions_that_did_not_converge(claims, tmp_path):
    fit = cb.regress("claims ~ age * urban", claims, exposure="years", method="mle")
    cb.save(fit, tmp_path / "model.cb")
    loaded = cb.load(tmp_path / "model.cb")
    page = written(loaded, tmp_path)
    assert "saved without its rows" in page
    assert "A rise of 1" not in page and "read them together" in page
    page = written(replace(fit, _estimate=replace(fit._estimate, at_mode=False)), tmp_path)
    assert page.index("The fit did not converge") < page.index("Findings")


def test_a_separated_design_matrix_warns_first(tmp_path):
    design = pd.DataFrame({"one": 1.0, "never": np.arange(20) < 5}, dtype=float)
    with pytest.warns(cb.FitWarning):
        fit = cb.regress_matrix(design, [0] * 5 + [2, 3, 4] * 5, family="poisson", method="mle")
    page = written(fit, tmp_path)
    assert page.index("no finite estimate or interval for never") < page.index("Findings")
    assert "cb.regress_matrix" in page and "nan" not in texts(page, "td")


def test_group_effects_are_drawn(claims, tmp_path):
    fit = cb.regress("claims ~ (1 | kind)", claims, exposure="years", method="laplace")
    page = written(fit, tmp_path)
    assert f"standard deviation of {fit.summary().loc['sd(kind)', 'estimate']:.4g}" in page
    assert set(LABELS) <= set(texts(page, "text"))


def test_chains_and_failed_checks_are_reported(towns, tmp_path):
    fit = cb.regress("y ~ 1", towns, exposure="years", family="poisson", method="mcmc", seed=1)
    page = written(fit, tmp_path)
    assert page.index("checks: spread of the counts") < page.index("Findings")
    assert f"largest R-hat is {fit.summary()['r_hat'].max():.4g}" in page


def test_many_units_make_a_small_page(tmp_path):
    rng = np.random.default_rng(0)
    exposure = rng.integers(1, 40, 100_000)
    fit = cb.shrink(rng.poisson(rng.gamma(2, 1, 100_000) * exposure), exposure, prior="gamma")
    page = written(fit, tmp_path, above=9)
    assert len(page) < 600_000 and "50 highest and 50 lowest of 100,000" in page
    assert texts(page, "td").count("above") == fit.flag(above=9)["flagged"].sum() > 50
    assert str(fit.posterior.mean().argmax()) in texts(page, "td")


def test_bad_input_leaves_an_earlier_report(towns, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("earlier")
    with pytest.raises(cb.InputError, match="not a DataFrame"):
        cb.report(towns, path)
    with pytest.raises(cb.InputError, match="fdr"):
        cb.report(cb.shrink([1, 5, 9], prior="gamma"), path, fdr=5)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]
