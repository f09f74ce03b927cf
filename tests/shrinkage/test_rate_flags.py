"""Flags keep their false discovery rate where a smooth prior alone would not."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import countbayes as cb

SIDES = pytest.mark.parametrize("side", ["above", "below"])


def simulated(rates, expected, rng, **options):
    exposure = expected * rng.lognormal(0, 0.5, len(rates))
    return cb.shrink(rng.poisson(rates * exposure), exposure, **options)


@pytest.mark.parametrize("prior", ["auto", "gamma", cb.GammaMixture(1, 1, 1e-3)])
@pytest.mark.parametrize(("side", "rare", "common"), [("above", 1, 1000), ("below", 1000, 1)])
def test_certain_flags_earn_no_room_for_rows_on_the_other_side(prior, side, rare, common):
    fit = cb.shrink([rare] * 10 + [common] * 200, prior=prior, truncated=False)
    table = fit.flag(**{side: 500})
    assert table["flagged"].tolist() == [False] * 10 + [True] * 200
    assert (table["q_value"][:10] == 1).all()


def test_no_rate_of_false_discoveries_flags_a_row_likelier_on_the_other_side():
    rng = np.random.default_rng(0)
    fit = simulated(rng.gamma(4, 0.4, 200), 10, rng)
    flagged = fit.flag(above=1, fdr=0.9)["flagged"].to_numpy()
    assert flagged.any()
    assert fit.posterior.sf(1)[flagged].min() > 0.5


@pytest.mark.parametrize(
    ("side", "other_rate", "prior"),
    [("above", 2, "auto"), ("above", 2, "gamma"), ("below", 0.3, "npmle")],
)
def test_most_units_exactly_on_the_threshold(side, other_rate, prior):
    rng = np.random.default_rng(1)
    rates = np.repeat([1, other_rate], [135, 15])
    fits = [simulated(rates, 20, rng, prior=prior) for _ in range(16)]
    flagged = np.array([fit.flag(**{side: 1})["flagged"] for fit in fits])
    false_shares = flagged[:, :135].sum(1) / np.maximum(flagged.sum(1), 1)
    assert false_shares.mean() < 0.05 + 2 * stats.sem(false_shares)
    assert flagged[:, 135:].mean() > 0.7


@pytest.mark.parametrize(
    ("units", "expected", "repeats"), [(20, 20, 40), (500, 1e6, 6), (6000, 1e6, 2)]
)
def test_identical_units_are_seldom_named(units, expected, repeats):
    rng = np.random.default_rng(2)
    fits = [simulated(np.ones(units), expected, rng) for _ in range(repeats)]
    named = sum(fit.flag(above=1)["flagged"].any() for fit in fits)
    assert named <= 0.05 * repeats


def test_compressed_rows_still_tell_the_threshold_from_rates_just_beyond():
    rng = np.random.default_rng(3)
    rates = np.where(rng.random(8000) < 0.8, 1, 1 + rng.exponential(0.003, 8000))
    flagged = simulated(rates, 1e6, rng).flag(above=1)["flagged"]
    assert np.mean(rates[flagged] == 1) == approx(0.05, abs=0.025)


def test_truncated_counts_on_the_threshold():
    rng = np.random.default_rng(4)
    rates = np.where(rng.random(4000) < 0.9, 1, 5)
    exposure = rng.lognormal(0, 0.8, 4000)
    counts = rng.poisson(rates * exposure)
    seen = counts > 0
    flagged = cb.shrink(counts[seen], exposure[seen], truncated=True).flag(above=1)["flagged"]
    assert np.mean(rates[seen][flagged] == 1) == approx(0.05, abs=0.03)


def test_probabilities_approach_those_under_the_true_point_mass():
    rng = np.random.default_rng(5)
    counts = rng.poisson(20 * np.where(rng.random(50_000) < 0.7, 1, rng.gamma(4, 0.5, 50_000)))
    smooth = 0.3 * stats.nbinom.pmf(counts, 4, 2 / 22)
    share = smooth / (smooth + 0.7 * stats.poisson.pmf(counts, 20))
    wanted = share * stats.gamma.sf(1, 4 + counts, scale=1 / 22)
    found = cb.shrink(counts, 20).flag(above=1)["probability"]
    assert found.to_numpy() == approx(wanted, abs=0.03)


@SIDES
def test_smooth_rates_keep_most_of_the_flags_that_their_true_prior_gives(side):
    rng = np.random.default_rng(6)
    fit = simulated(rng.gamma(4, 0.25, 150), 30, rng)
    known = cb.shrink(fit.counts, fit.exposure, prior=cb.GammaMixture(1, 4, 4))
    found, wanted = (each.flag(**{side: 1})["flagged"].sum() for each in (fit, known))
    assert found >= 0.75 * wanted > 0


def test_a_threshold_that_flags_every_row_is_queried():
    fit = cb.shrink([20, 25, 18, 30, 22, 27], 20)
    with pytest.warns(cb.FitWarning, match="All 6 rows are flagged above 0.003.*reference is 1.18"):
        fit.flag(above=0.003)
