import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, special, stats

import countbayes as cb
from countbayes.shrinkage.priors import NAMED, ExponentialMixture, GammaGrid, PointGamma

every_family = pytest.mark.parametrize("family", NAMED)


def sample(rows, seed=0, shape=2.0, scale=1.0):
    rng = np.random.default_rng(seed)
    exposure = scale * rng.lognormal(1, 0.8, rows)
    rates = rng.gamma(shape, 1 / shape, rows) * rng.choice([1, 5], rows, p=[0.8, 0.2])
    return rng.poisson(exposure * rates), exposure


@every_family
@pytest.mark.parametrize(
    ("counts", "exposure"),
    [
        ([0] * 30, 1),
        ([0], 1),
        ([7], 2),
        ([5] * 20, 1),
        ([0, 3, 9], 1e17),
        ([0, 3, 9], 1e-17),
        ([0, 0, 1, 4], [1e-17, 1e17, 1, 1]),
        ([0.2, 0, 1.5, 7.25, 3, 0.01], 1),
        ([0, 1, 10**12, 3 * 10**12, 5, 2], 1),
        ([0] * 500 + [1], 1),
    ],
)
def test_awkward_data_give_finite_answers(family, counts, exposure):
    fit = cb.shrink(counts, exposure, prior=family)
    table = fit.summary()
    assert np.isfinite(table).all(axis=None)
    assert np.isfinite(fit.log_likelihood)
    assert (table.upper > table.lower if family == "auto" else table.upper >= table.lower).all()


@every_family
def test_order_unit_and_weights_do_not_matter(family):
    counts, exposure = sample(200)
    weights = np.arange(200) % 3
    fit = cb.shrink(counts, exposure, weights=weights, prior=family)
    order = np.random.default_rng(0).permutation(np.repeat(np.arange(200), weights))
    other = cb.shrink(counts[order], exposure[order] * 365.25, prior=family)
    assert other.log_likelihood == approx(fit.log_likelihood, abs=1e-6)
    assert other.posterior.mean() * 365.25 == approx(fit.posterior.mean()[order], rel=1e-6)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(
    st.integers(0, 2**32),
    st.sampled_from([3, 30, 300]),
    st.sampled_from([0.2, 2, 200]),
    st.sampled_from([0.05, 1, 100]),
)
def test_a_flexible_family_scores_at_least_as_well(seed, rows, shape, scale):
    counts, exposure = sample(rows, seed, shape, scale)
    score = {name: cb.shrink(counts, exposure, prior=name).log_likelihood for name in NAMED}
    assert score["npmle"] >= max(score.values()) - 1e-3
    assert min(score["point_gamma"], score["two_gamma"], score["unimodal"]) >= score["gamma"] - 1e-5
    assert score["unimodal"] >= score["exponential_mixture"] - 1e-5


@every_family
def test_a_warm_start_changes_nothing(family):
    counts, exposure = sample(400)
    cold = cb.shrink(counts, exposure, prior=family)
    for start in (cold, cb.shrink([0, 0], prior=family), cb.GammaMixture(1, 3, 1e4)):
        warm = cb.shrink(counts, exposure, prior=family, start=start)
        assert warm.log_likelihood == approx(cold.log_likelihood, abs=1e-3)


@pytest.mark.parametrize("scale", [0.1, 3, 3000])
@pytest.mark.parametrize("fractional", [False, True])
@pytest.mark.parametrize("shape", [1, 40])
def test_the_gap_on_many_rows_is_exact(scale, fractional, shape):
    counts, exposure = sample(8_000, scale=scale)
    counts = counts * np.linspace(1, 1.5, 8_000) if fractional else counts
    fit = cb.shrink(counts, exposure, prior=GammaGrid(shape, shape / np.geomspace(0.01, 30, 40)))
    y, s, a, b = counts[:, None], exposure[:, None], fit.prior.shapes, fit.prior.rates
    logs = special.gammaln(y + a) - special.gammaln(a) - special.gammaln(y + 1)
    table = np.exp(logs + a * np.log(b / (b + s)) + y * np.log(s / (b + s)))
    density = table @ fit.prior.weights
    assert fit.log_likelihood == approx(np.log(density).sum(), abs=1e-5)
    assert fit.optimality_gap == approx((1 / density @ table).max() - 8_000, abs=1e-5)
    assert fit.optimality_gap <= 8_000 * 1e-8


def test_truncated_gamma_against_a_general_optimiser():
    counts, exposure = sample(500)
    counts, exposure = counts[counts > 0], exposure[counts > 0]

    def loss(point):
        shape, rate = np.exp(point)
        law = stats.nbinom(shape, rate / (rate + exposure))
        return -(law.logpmf(counts) - law.logsf(0)).sum()

    fit = cb.shrink(counts, exposure, prior="gamma", truncated=True)
    assert fit.log_likelihood == approx(-optimize.minimize(loss, [0, 0]).fun, abs=1e-5)


@pytest.mark.parametrize("at", [0, 1])
def test_point_gamma_finds_the_share_at_the_point(at):
    rng = np.random.default_rng(0)
    rates = np.where(rng.random(20_000) < 0.6, at, rng.gamma(4, 1, 20_000))
    prior = cb.shrink(rng.poisson(5 * rates), 5, prior=PointGamma(at=at)).prior
    assert (prior.atoms[0], prior.atom_weights[0]) == approx((at, 0.6), abs=0.03)


def test_the_default_shrinks_toward_a_typical_rate():
    fit = cb.shrink(np.random.default_rng(1).poisson(100, 100))
    assert np.sqrt(np.mean((fit.posterior.mean() - 100) ** 2)) < 2


def test_the_default_claims_no_certainty_from_zeros():
    # With one common rate, Jeffreys' upper bound after 30 zeros is 0.084.
    assert cb.shrink(np.zeros(30)).posterior.ppf(0.975)[0] > 0.084


def test_results_do_not_depend_on_threads(monkeypatch):
    counts, exposure = sample(30_000)
    means = []
    for threads in "13":
        monkeypatch.setenv("COUNTBAYES_THREADS", threads)
        fits = [cb.shrink(counts, exposure, prior=p) for p in ("gamma", ExponentialMixture(1.3))]
        means.append([fit.posterior.mean() for fit in fits])
    assert np.array_equal(*means)


def test_labels_are_kept_and_inputs_left_alone():
    counts, exposure = pd.Series([1, 9, 4], index=list("abc")), np.array([1.0, 2, 3])
    fit = pickle.loads(pickle.dumps(cb.shrink(counts, exposure)))
    assert list(fit.summary().index) == list("abc")
    assert exposure.flags.writeable
    assert "3 Poisson rates" in repr(fit)
    assert "Gamma mixture" in repr(fit.prior)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cb.shrink([1, -1]), "row 1"),
        (lambda: cb.shrink([1, np.nan]), "missing value in row 1"),
        (lambda: cb.shrink([[1], [1, 2]], pd.Series([1, 2])), "one column"),
        (lambda: cb.shrink([1, 2], [1, 0]), "row 1"),
        (lambda: cb.shrink([1, 2], [np.inf, 1]), "row 0"),
        (lambda: cb.shrink([1, 2], [1, 2, 3]), "3 values for 2 rows"),
        (lambda: cb.shrink([]), "empty"),
        (lambda: cb.shrink([1], weights=[0]), "positive weight"),
        (lambda: cb.shrink([1], prior="gama"), "Did you mean 'gamma'"),
        (lambda: cb.shrink([1], prior="npmle", truncated=True), "prior='auto', 'gamma'"),
        (lambda: cb.shrink([1, 0], prior="gamma", truncated=True), "row 1"),
        (lambda: cb.shrink([1], start=[1]), "earlier fit"),
        (lambda: cb.shrink([0, 1], prior=cb.GammaMixture(atoms=0, atom_weights=1)), "row 1"),
        (lambda: cb.GammaMixture([0.5, 0.4], 1, 1), "sum to 0.9"),
        (lambda: cb.GammaMixture(1, -1, 1), "shapes"),
        (lambda: ExponentialMixture(ratio=1), "ratio"),
        (lambda: ExponentialMixture(means=[1], rates=[1]), "only one"),
        (lambda: GammaGrid([1, 2], [1, 2, 3]), "3 values"),
        (lambda: PointGamma(at=-1), "at"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(cb.InputError, match=message):
        call()
