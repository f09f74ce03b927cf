import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import countbayes as cb


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    exposure = rng.lognormal(1, 0.8, rows)
    rates = rng.lognormal(0, 0.8, rows) * (rng.random(rows) > 0.15)
    return rng.poisson(exposure * rates), exposure


def integral(prior, count, exposure, function, upto=np.inf):
    """∫ function · likelihood · prior over [0, upto], by Gauss-Legendre panels in log rate."""
    edges = np.r_[-np.geomspace(700, 4, 30)[:-1], np.linspace(-4, np.log(500), 250)]
    edges = np.minimum(edges, np.log(max(upto, 1e-305)))
    nodes, weights = np.polynomial.legendre.leggauss(12)
    half = np.diff(edges)[:, None] / 2
    t = np.exp(edges[:-1, None] + half * (1 + nodes)).ravel()
    used = prior.weights > 0
    density = stats.gamma.pdf(t[:, None], prior.shapes[used], scale=1 / prior.rates[used])
    masses = np.r_[density @ prior.weights[used] * t * (half * weights).ravel(), prior.atom_weights]
    t = np.r_[t, prior.atoms]
    masses *= stats.poisson.pmf(count, exposure * t) * (t <= upto)
    return masses[masses > 0] @ function(t[masses > 0])


@pytest.mark.parametrize("family", cb.rate_priors.NAMED)
def test_summaries_agree_with_quadrature(family):
    counts, exposure = sample(150)
    fit = cb.shrink(counts, exposure, prior=family)
    table, posterior = fit.summary(), fit.posterior
    for row in np.argsort(counts)[[0, 75, -1]]:

        def expect(function, upto=np.inf, row=row):
            given = fit.prior, counts[row], exposure[row]
            return integral(*given, function, upto) / integral(*given, np.ones_like)

        mean = expect(lambda t: t)
        assert table.estimate[row] == approx(mean, rel=1e-7)
        assert table.sd[row] ** 2 == approx(expect(lambda t, m=mean: (t - m) ** 2), rel=1e-6)
        with np.errstate(divide="ignore"):
            assert posterior.mean_log()[row] == approx(expect(np.log), rel=1e-6)
        assert posterior.cdf(0.9)[row] == approx(expect(np.ones_like, 0.9), abs=1e-8)
        for bound, level in ((table.lower[row], 0.025), (table.upper[row], 0.975)):
            assert expect(np.ones_like, bound) >= level - 1e-8
            assert bound == 0 or expect(np.ones_like, bound * (1 - 1e-9)) <= level + 1e-8


def test_closed_forms():
    fit = cb.shrink([3], prior=cb.GammaMixture(weights=1, shapes=1, rates=2))
    assert [fit.posterior.mean()[0], fit.posterior.std()[0]] == approx([4 / 3, 2 / 3])
    assert fit.predict(2).pmf([0, 5])[0] == approx(stats.nbinom.pmf([0, 5], 4, 3 / 5))
    assert fit.conditional_log_likelihood() == approx(stats.poisson.logpmf(3, 4 / 3))
    sharp = cb.shrink([3], prior=cb.GammaMixture(weights=1, shapes=1e15, rates=1e15))
    assert sharp.posterior.std()[0] == approx(1e15**-0.5, rel=1e-9)
    for shape, value in ((1, -2.772589), (5, -1.989829)):
        fit = cb.shrink([3], prior=cb.GammaMixture(weights=1, shapes=shape, rates=1))
        assert fit.log_likelihood == approx(value, abs=1e-6)
    far = cb.shrink([1, 2000], prior=cb.GammaMixture(weights=[0.5, 0.5], shapes=1, rates=[1, 2]))
    assert far.log_likelihood == approx(-1389.124108, abs=1e-6)


@pytest.mark.parametrize("count", [0, 2.5, 9e4, 1e13])
@pytest.mark.parametrize("shape", [1e-3, 1, 5e3, 1e14])
def test_marginal_against_mpmath(count, shape):
    with mpmath.workdps(60):
        y, a, s = map(mpmath.mpf, (count, shape, count + 1))
        truth = mpmath.loggamma(y + a) - mpmath.loggamma(a) - mpmath.loggamma(y + 1)
        truth += a * mpmath.log(a / (a + s)) + y * mpmath.log(s / (a + s))
    fit = cb.shrink([count], count + 1, prior=cb.GammaMixture(1, shape, shape))
    assert fit.log_likelihood == approx(float(truth), abs=1e-8)


def test_a_zero_count_returns_the_prior_or_a_finite_log():
    fit = cb.shrink([0, 3, 6, 0], [0, 1, 2, 1])
    assert fit.posterior.mean()[0] == approx(fit.prior.mean())
    assert fit.posterior.ppf([0.1, 0.9])[0] == approx(fit.prior.ppf([0.1, 0.9]))
    assert np.isfinite(fit.posterior.mean_log()).all()


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(0, 2))
def test_quantiles_invert_the_cdf(seed, gammas, atoms):
    rng = np.random.default_rng(seed)
    weights, shapes = rng.dirichlet(np.ones(gammas + atoms)), 10 ** rng.uniform(-1, 8, gammas)
    rates = shapes / 10 ** rng.uniform(-4, 4, gammas)
    prior = cb.GammaMixture(weights[:gammas], shapes, rates, rng.random(atoms), weights[gammas:])
    levels = np.array([1e-9, 0.025, 0.5, 0.9, 1 - 1e-7])
    quantiles = prior.ppf(levels)
    assert np.all(prior.cdf(quantiles * (1 + 1e-8)) >= levels * (1 - 1e-12))
    assert np.all(prior.cdf(quantiles * (1 - 1e-8)) <= levels * (1 + 1e-12))
    assert prior.ppf(1) == np.inf


def test_interpolated_quantiles_match_direct_ones():
    counts, exposure = sample(12_000)
    counts[:70] = exposure[:70] = 0
    fit = cb.shrink(counts, exposure)
    direct = cb.shrink(counts[::30], exposure[::30], prior=fit.prior).posterior
    assert fit.posterior.ppf([0.025, 0.975])[::30] == approx(direct.ppf([0.025, 0.975]), rel=1e-8)


def test_draws_follow_the_distribution():
    prior = cb.GammaMixture([0.3, 0.4], [2, 50], [1, 10], atoms=[1], atom_weights=[0.3])
    posterior = cb.shrink([0, 2, 9], prior=prior).posterior
    draws, points = posterior.rvs(40_000, seed=1), np.array([0.5, 1, 3, 5])
    assert (draws[:, :, None] <= points).mean(1) == approx(posterior.cdf(points), abs=0.015)
    assert np.array_equal(posterior.rvs(seed=2), posterior.rvs(seed=2))
    assert prior.rvs(40_000, seed=1).mean() == approx(prior.mean(), abs=6 * prior.std() / 200)
    assert prior.pdf(3) == approx(stats.gamma.pdf(3, [2, 50], scale=[1, 0.1]) @ [0.3, 0.4])


@pytest.mark.parametrize("shape", [2e5, 1e9])
@pytest.mark.parametrize("z", [-12, -6, 0.3, 6])
def test_far_tails_of_sharp_gammas_against_mpmath(shape, z):
    prior, sd = cb.GammaMixture(1, shape, shape), shape**-0.5
    with mpmath.workdps(40):
        a = mpmath.mpf(shape)
        constant = a * mpmath.log(a) - mpmath.loggamma(a)
        edges = [1 + sd * (z + np.sign(z) * step) for step in (0, 0.2, 0.5, 1, 2, 4, 12)]
        truth = mpmath.quad(lambda t: mpmath.exp(constant + (a - 1) * mpmath.log(t) - a * t), edges)
    found = prior.sf(edges[0]) if z > 0 else prior.cdf(edges[0])
    assert found == approx(abs(float(truth)), rel=1e-8, abs=0)
