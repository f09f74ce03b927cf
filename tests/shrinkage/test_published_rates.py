"""Published and independently computed fits of real data."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import countbayes as cb
from countbayes.shrinkage.priors import ExponentialMixture


def assert_gamma(fit, shape, rate, log_likelihood, digits=6):
    assert fit.converged
    assert [fit.prior.shapes[0], fit.prior.rates[0]] == approx([shape, rate], rel=5e-6)
    assert fit.log_likelihood == approx(log_likelihood, abs=10.0**-digits)


def test_simulated_rates(data):
    rows = pd.read_csv(data / "simulated_rates.csv")
    truth = pd.read_csv(data / "simulated_rates_prior.csv")

    def fitted(prior):
        fit = cb.shrink(rows.x, rows.s, prior=prior)
        return fit, np.sqrt(np.mean((fit.posterior.mean() - rows.true_rate) ** 2))

    fit, _ = fitted(cb.GammaMixture(weights=truth.weight, shapes=1, rates=truth.rate))
    assert fit.log_likelihood == approx(-6154.499159, abs=1e-6)
    fit, error = fitted(ExponentialMixture(rates=truth.rate))
    assert fit.log_likelihood >= -6153.161922
    assert error == approx(0.087142, abs=1e-6)
    fit, error = fitted(ExponentialMixture(ratio=1.1))
    assert fit.log_likelihood >= -6153.168083
    assert error == approx(0.087132, abs=1e-6)
    assert len(fit.prior.weights) == 67


def test_norberg(data):
    rows = pd.read_csv(data / "norberg.csv")
    fit = cb.shrink(rows.Death, rows.Exposure / 344, prior="gamma")
    assert_gamma(fit, 6.020389, 5.249250, -142.448259)


def test_thyrion(data):
    rows = pd.read_csv(data / "thyrion_claims.csv")
    fit = cb.shrink(rows.claims, weights=rows.n_policies, prior="gamma")
    assert_gamma(fit, 0.701512, 3.272686, -5348.039960)
    assert fit.posterior.mean()[:3] == approx([0.164, 0.398, 0.632], abs=5e-4)


def test_lip_cancer(data):
    rows = pd.read_csv(data / "scotland_lip.csv")
    fit = cb.shrink(rows.observed, rows.expected, prior="gamma")
    assert_gamma(fit, 1.879490, 1.321667, -181.576074)


def test_kidney_cancer(data):
    rows = pd.read_csv(data / "kidney_cancer.csv")
    deaths, people = rows.deaths_80_84 + rows.deaths_85_89, rows.pop_80_84 + rows.pop_85_89
    assert_gamma(cb.shrink(deaths, people, prior="gamma"), 15.7076, 303174, -7745.716, digits=3)


@pytest.fixture(scope="module")
def caers(data):
    return pd.read_csv(data / "caers_counts.csv.gz")


def test_caers_under_the_published_prior(caers):
    prior = cb.GammaMixture(
        weights=[0.06534557, 1 - 0.06534557],
        shapes=[3.25379356, 2.02612692],
        rates=[0.39988854, 1.90807970],
    )
    one = cb.shrink([16], 0.40643623, prior=prior).posterior
    assert [np.exp(one.mean_log()[0]), *one.ppf([0.05, 0.95])[0]] == approx(
        [23.26, 15.68, 33.48], abs=0.01
    )
    # openEBGM rounds its quantiles to two decimals before counting.
    lower = cb.shrink(caers.N, caers.E, prior=prior).posterior.ppf(0.05)
    assert (lower.round(2) >= 2).sum() == 131


def test_caers_truncated(caers):
    fit = cb.shrink(caers.N, caers.E, prior="two_gamma", truncated=True)
    assert fit.log_likelihood == approx(-4187.525, abs=1e-3)
