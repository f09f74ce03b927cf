"""Reports and plots speak the user's words, and show which units stand out."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import countbayes as cb
from countbayes.plot.words import Words, plain_number
from countbayes.shrinkage.results.band import density_band
from countbayes.shrinkage.results.limits import chance_limits, spread_limits

ONE_GAMMA = cb.GammaMixture([1], [4], [4])


@pytest.fixture(scope="module")
def counties():
    rng = np.random.default_rng(0)
    names = pd.Index([f"c{i}" for i in range(120)], name="County")
    people = pd.Series(rng.lognormal(12.5, 1.2, 120).round(), names, name="population")
    deaths = rng.poisson(people * rng.gamma(8, 4.9e-5 / 8, 120))
    return cb.shrink(pd.Series(deaths, names, name="deaths_2020"), people, prior="gamma")


@pytest.mark.parametrize(
    ("count", "exposure", "unit", "rate", "wanted"),
    [
        ("Deaths", "pop_80_84", "county", 4.9e-5, "Deaths per 100,000 people in 2 counties"),
        ("SIDS", "births", "Parish", 2e-3, "SIDS per 1,000 births in 2 parishes"),
        ("n_crashes", "miles", "site_id", 3, "Crashes per mile in 2 sites"),
        ("claims", "length", "row", 0.04, "Claims per 100 units of length in 2 units"),
        ("N", "E", "hospitals", 0.01, "Ratio of observed to expected events in 2 hospitals"),
        (None, None, None, 3e-7, "Events per 10,000,000 in 2 units"),
    ],
)
def test_words_come_from_the_columns(count, exposure, unit, rate, wanted, tmp_path):
    labels = pd.Index(["a", "b"], name=unit)
    sizes = pd.Series(10 / rate, labels, name=exposure)
    cb.save(cb.shrink(pd.Series(10, labels, name=count), sizes, prior=ONE_GAMMA), tmp_path / "fit")
    words = Words.of(cb.load(tmp_path / "fit"))
    assert f"{words.axis} in {words.counted(2)}" == wanted


def test_plain_numbers_keep_their_digits_and_have_no_exponent():
    for value in 10 ** np.random.default_rng(0).uniform(-12, 12, 300):
        text = plain_number(value)
        assert re.fullmatch(r"[\d,]+(\.\d+)?", text)
        assert float(text.replace(",", "")) == approx(value, rel=5e-3)


def test_the_page_has_readable_rates_and_every_flagged_unit(counties, tmp_path):
    page = html.unescape(cb.report(counties, tmp_path / "page.html").read_text("utf-8"))
    assert "<h1>Deaths per 100,000 people in 120 counties</h1>" in page
    assert f"overall rate: {1e5 * counties.reference:.1f} deaths per 100,000 people" in page
    assert not re.search(r">[^<]*\de[-+]\d", page)
    flags = counties.flag(above=counties.reference, below=counties.reference).query("flagged")
    listed = re.findall(r'<tr class="(\w+)"><td class="text">(\w+)<', page)
    assert {name: side for side, name in listed} == flags["side"].to_dict()
    assert flags["side"].value_counts().min() > 10


def test_given_words_stay_text(counties, tmp_path):
    words = {"per": 1e6, "event": "<i>$x^{$ deaths", "unit": "areas"}
    page = cb.report(counties, tmp_path / "page.html", **words).read_text("utf-8")
    assert "<i>" not in page
    assert "<i>$x^{$ deaths per 1,000,000 people in 120 areas" in html.unescape(page)


def test_a_threshold_that_was_multiplied_is_queried(counties):
    with pytest.warns(cb.FitWarning, match="give 6e-05"):
        cb.plot.ranked_intervals(counties, most=2, above=6, per=100_000)
    with pytest.raises(cb.InputError, match="event must be a word"):
        cb.plot.funnel(counties, event=3)


def test_the_funnel_marks_and_names_both_sides_and_draws_their_thresholds(counties):
    thresholds = {"above": 5.5e-5, "below": 4.5e-5}
    figure = cb.plot.funnel(counties, per=None, **thresholds)
    axes = figure.axes[0]
    flags = counties.flag(**thresholds)
    lines = {line.get_label(): line for line in axes.lines}
    for side, rate in thresholds.items():
        raw = counties.summary(per=1e5)["raw_rate"][flags["side"] == side]
        assert lines[f"stands out {side}"].get_ydata() == approx(raw.to_numpy())
        assert lines[f"threshold, {1e5 * rate:.2g}"].get_ydata()[0] == approx(1e5 * rate)
    assert set(flags["side"][[text.get_text() for text in axes.texts]]) == {"above", "below"}
    figure.draw_without_rendering()
    boxes = [text.get_bbox_patch().get_window_extent() for text in axes.texts]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "linear")


def test_wide_rates_get_a_log_axis_that_keeps_the_zeros():
    fit = cb.shrink([0, 1, 90, 500, 3], [1, 10, 0.1, 1000, 5], prior=ONE_GAMMA)
    axes = cb.plot.funnel(fit).axes[0]
    low, high = axes.get_ylim()
    assert axes.get_yscale() == "symlog" and low < 0 < 900 < high


def test_the_ranked_plot_marks_its_flags(counties):
    axes = cb.plot.ranked_intervals(counties, most=120, above=6e-5).axes[0]
    lines = {line.get_label(): line for line in axes.lines}
    labels = np.array([label.get_text() for label in axes.get_yticklabels()])
    marked = labels[lines["stands out above"].get_ydata()]
    assert set(marked) == set(counties.flag(above=6e-5).query("flagged").index) != set()
    assert lines["threshold, 0.00006"].get_xdata()[0] == 6e-5


@pytest.mark.parametrize("truncated", [False, True])
def test_limits_lie_within_a_count_of_the_quantiles(truncated):
    fit = cb.shrink([2, 5], [1, 3], prior=ONE_GAMMA, reference=1.5, truncated=truncated)
    exposure = np.array([0.7, 12, 3000])
    levels = np.array([0.025, 0.975])
    for limits, exact in (
        (chance_limits, stats.poisson(1.5 * exposure)),
        (spread_limits, stats.nbinom(4, 4 / (4 + exposure))),
    ):
        unseen = exact.pmf(0) * truncated
        gaps = exact.ppf(unseen + levels[:, None] * (1 - unseen)) - limits(fit, exposure, levels)
        assert ((gaps > -0.01) & (gaps < 1.01)).all()


def test_the_priors_band_holds_the_truth_and_narrows_with_more_units():
    rng = np.random.default_rng(1)
    rates = ONE_GAMMA.ppf([0.1, 0.3, 0.5, 0.7, 0.9])

    def band(units):
        counts = rng.poisson(8 * ONE_GAMMA.rvs(units, seed=rng))
        return density_band(cb.shrink(counts, 8, prior="gamma"), rates, 0.95)

    lower, upper = np.stack([band(100) for _ in range(20)], axis=1)
    truth = ONE_GAMMA.pdf(rates)
    assert np.mean((lower < truth) & (truth < upper)) > 0.9
    narrow = band(10_000)
    assert (narrow[1] - narrow[0] < np.mean(upper - lower, axis=0) / 2).all()


def test_only_a_learned_prior_has_a_band(counties):
    assert len(cb.plot.prior_density(counties).axes[0].collections) == 1
    assert not cb.plot.prior_density(cb.shrink([1, 2], prior=ONE_GAMMA)).axes[0].collections
