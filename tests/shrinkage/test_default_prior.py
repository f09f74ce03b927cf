"""The default prior's spread, trend in exposure, truncation, status and reference."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import countbayes as cb
from countbayes.inference import newton
from countbayes.shrinkage.model import parametric


def sloped(units, expected, power, seed=0):
    """Rates, counts and exposures, from the smallest unit to the largest."""
    rng = np.random.default_rng(seed)
    sizes = np.sort(rng.lognormal(0, 1, units))
    rates = sizes**power * rng.gamma(44, 1 / 44, units)
    return rates, rng.poisson(expected * sizes * rates), expected * sizes


def coverage_by_quarter(fit, rates):
    lower, upper = fit.posterior.interval()
    return ((lower <= rates) & (rates <= upper)).reshape(4, -1).mean(1)


@pytest.fixture(scope="module")
def falling():
    rates, counts, exposure = sloped(3000, 20, -0.25)
    return rates, cb.shrink(counts, exposure)


@pytest.mark.parametrize("units", [20, 300])
@pytest.mark.parametrize("count", [1000, 10**6])
def test_identical_units_show_no_spread(units, count):
    fit = cb.shrink([count] * units, count)
    chance = count**-0.5
    assert fit.prior.std() < chance / 2
    assert fit.spread()[["estimate", "lower"]].tolist() == [0, 0]
    assert 0 < fit.spread()["upper"] < 1.5 * chance


def test_pennsylvania_varies_as_the_gamma_says(data):
    rows = pd.read_csv(data / "pennsylvania_lung.csv")
    totals = rows.groupby(["race", "gender", "age"])[["cases", "population"]].transform("sum")
    rows["expected"] = rows["population"] * totals["cases"] / totals["population"]
    counties = rows.groupby("county")[["cases", "expected"]].sum()
    fit = cb.shrink(counties["cases"], counties["expected"])
    estimate, lower, upper = fit.spread()
    assert [estimate, fit.prior.std()] == approx([0.09, 0.09], abs=0.02)
    assert 0.04 < lower < 0.09 < upper < (counties["cases"] / counties["expected"]).std()


@pytest.mark.parametrize(("sd", "expected"), [(0, 20), (0.2, 3), (0.2, 1000), (0.7, 20)])
def test_the_interval_of_the_spread_covers(sd, expected):
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(100):
        exposure = expected * rng.lognormal(0, 0.8, 60)
        rates = rng.gamma(sd**-2, sd**2, 60) if sd else 1
        fit = cb.shrink(rng.poisson(rates * exposure), exposure, prior=cb.GammaMixture(1, 1, 1))
        _, lower, upper = fit.spread()
        covered.append(lower <= sd <= upper)
    assert np.mean(covered) >= 0.9


def test_the_scale_follows_exposure(falling):
    rates, fit = falling
    assert fit.prior.trend.power == approx(-0.25, abs=0.03)
    assert fit.prior.at(5).mean() == approx(4**0.25, rel=0.06)
    assert coverage_by_quarter(fit, rates).min() > 0.9
    for quarter in np.arange(3000).reshape(4, -1):
        assert fit.posterior.mean()[quarter].mean() == approx(rates[quarter].mean(), rel=0.05)
    assert "Rates scale as exposure^-0.2" in repr(fit)


def test_interpolated_quantiles_follow_the_trend(falling):
    _, fit = falling
    few = cb.shrink(fit.counts[::30], fit.exposure[::30], prior=fit.prior)
    assert fit.posterior.ppf(0.9)[::30] == approx(few.posterior.ppf(0.9), rel=1e-7)


def test_a_rising_trend_is_found_and_none_is_invented():
    assert cb.shrink(*sloped(400, 20, 0.3)[1:]).prior.trend.power == approx(0.3, abs=0.05)
    powers = [cb.shrink(*sloped(100, 20, 0, seed)[1:]).prior.trend.power for seed in range(10)]
    assert np.count_nonzero(powers) <= 1


def test_a_step_in_exposure_leaves_small_units_covered():
    rng = np.random.default_rng(0)
    exposure = np.sort(rng.lognormal(0.7, 0.8, 2000))
    rates = np.where(exposure < 1.2, 1.4, 0.9) * rng.gamma(25, 1 / 25, 2000)
    fit = cb.shrink(rng.poisson(rates * exposure), exposure)
    assert coverage_by_quarter(fit, rates).min() > 0.9


def test_small_counties_have_more_kidney_cancer(data):
    rows = pd.read_csv(data / "kidney_cancer.csv")
    small = (rows["pop_80_84"] < rows["pop_80_84"].quantile(0.25)).to_numpy()

    def excess(seen, exposure, unseen, unseen_exposure, prior="auto"):
        """Deaths over those predicted in the smallest quarter, relative to the whole country."""
        predicted = cb.shrink(seen, exposure, prior=prior).predict(unseen_exposure).mean()
        return (unseen[small].sum() / predicted[small].sum()) / (unseen.sum() / predicted.sum())

    # The trend is steeper in the later years than the earlier ones can show.
    periods = [rows[name] for name in ("deaths_80_84", "pop_80_84", "deaths_85_89", "pop_85_89")]
    assert excess(*periods) < excess(*periods, prior="gamma") - 0.04
    deaths = rows["deaths_80_84"] + rows["deaths_85_89"]
    people = rows["pop_80_84"] + rows["pop_85_89"]
    halves = np.random.default_rng(0).binomial(deaths, 0.5, (4, len(rows)))
    excesses = [excess(half, people, deaths - half, people) for half in halves]
    assert np.mean(excesses) == approx(1, abs=0.07)


def test_an_earlier_prior_scores_new_rows_by_their_exposure(falling, tmp_path):
    _, fit = falling
    cb.save(fit.prior, tmp_path / "prior")
    trend = fit.prior.trend
    exposure = np.array([trend.lowest / 9, 2, 9 * trend.highest])
    scales = (np.clip(exposure, trend.lowest, trend.highest) / trend.typical) ** trend.power
    counts = np.array([0, 7, 400])
    shapes = fit.prior.shapes[:, None]
    rates = fit.prior.rates[:, None] / scales
    joint = fit.prior.weights[:, None] * stats.nbinom.pmf(
        counts, shapes, rates / (rates + exposure)
    )
    wanted = np.average((shapes + counts) / (rates + exposure), axis=0, weights=joint)
    for prior in (fit.prior, cb.load(tmp_path / "prior")):
        scored = cb.shrink(counts, exposure, prior=prior)
        assert scored.posterior.mean() == approx(wanted)
        assert scored.log_likelihood == approx(np.log(joint.sum(0)).sum())


def test_a_later_row_unlike_any_seen_keeps_its_rate():
    earlier = cb.shrink(np.random.default_rng(0).poisson(1000, 200), 1000).prior
    assert cb.shrink([5000], 1000, prior=earlier).posterior.mean() == approx([5], rel=0.01)


@pytest.mark.parametrize("reference", [None, 2.5])
def test_a_saved_fit_keeps_its_trend_flags_and_reference(reference, tmp_path):
    _, counts, exposure = sloped(200, 20, -0.3)
    fit = cb.shrink(counts, exposure, reference=reference)
    cb.save(fit, tmp_path / "fit")
    loaded = cb.load(tmp_path / "fit")
    assert loaded.reference == approx(reference or counts.sum() / exposure.sum())
    assert loaded.prior.trend == fit.prior.trend
    assert repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(loaded.flag(above=1), fit.flag(above=1))


def test_the_reference_counts_weights_and_the_rows_that_truncation_hid():
    assert cb.shrink([0, 9], [1, 2], weights=[3, 1]).reference == approx(9 / 5)
    _, counts, exposure = sloped(4000, 1, 0)
    seen = counts > 0
    fit = cb.shrink(counts[seen], exposure[seen], truncated=True)
    assert fit.reference == approx(counts.sum() / exposure.sum(), rel=0.05)


@pytest.mark.parametrize("reference", [0, -1, np.nan, "mean"])
def test_a_reference_is_a_positive_rate(reference):
    with pytest.raises(cb.InputError, match="reference"):
        cb.shrink([0, 9], reference=reference)


@pytest.mark.parametrize(("expected", "power"), [(0.7, 0), (5, -0.25)])
def test_truncated_counts_give_the_prior_of_the_whole_table(expected, power):
    rates, counts, exposure = sloped(4000, expected, power)
    rates *= np.random.default_rng(1).gamma(3, 1 / 3, 4000)
    counts = np.random.default_rng(2).poisson(rates * exposure)
    seen = counts > 0
    fit = cb.shrink(counts[seen], exposure[seen], truncated=True)
    lower, upper = fit.posterior.interval()
    assert fit.converged
    assert fit.prior.trend.power == approx(power, abs=0.05)
    assert fit.prior.at(expected).mean() == approx(1, abs=0.1)
    assert np.mean((lower <= rates[seen]) & (rates[seen] <= upper)) == approx(0.95, abs=0.02)


@pytest.mark.parametrize("prior", ["auto", "gamma", "npmle"])
@pytest.mark.parametrize(("least", "cure"), [(1, "truncated=True"), (2, "counts under 2")])
def test_counts_that_lack_their_zeros_are_refused(prior, least, cure):
    _, counts, exposure = sloped(600, 1, 0)
    seen = counts >= least
    with pytest.raises(cb.InputError, match=f"no zeros.*{cure}.*truncated=False"):
        cb.shrink(counts[seen], exposure[seen], prior=prior)
    assert not cb.shrink(counts[seen], exposure[seen], prior=prior, truncated=False).truncated


def test_counts_that_should_have_no_zeros_are_accepted():
    counts = np.random.default_rng(0).poisson(9, 500)
    assert 0 < counts.min() < 5
    assert cb.shrink(counts, prior="exponential_mixture").converged


def test_caers_needs_its_truncation_declared(data):
    pairs = pd.read_csv(data / "caers_counts.csv.gz")
    with pytest.raises(cb.InputError, match="Column 'N' has no zeros"):
        cb.shrink(pairs["N"], pairs["E"])
    fit = cb.shrink(pairs["N"], pairs["E"], truncated=True)
    # Expected counts come from the margins, so the whole table's ratio is near 1.
    assert fit.reference == approx(1, abs=0.25)
    assert 0 < fit.flag(above=1)["flagged"].mean() < 0.03


def test_an_unfinished_search_is_reported(monkeypatch):
    def hurried(*arguments, **options):
        return newton.maximise_each(*arguments, **options, max_evaluations=1)

    monkeypatch.setattr(parametric, "maximise_each", hurried)
    rng = np.random.default_rng(0)
    counts = rng.poisson(1000 * rng.choice([1, 3], 300) * rng.gamma(900, 1 / 900, 300))
    with pytest.warns(cb.FitWarning, match="did not converge"):
        fit = cb.shrink(counts)
    assert not fit.converged
    assert "NOT CONVERGED" in repr(fit)
