"""The families' distributions against mpmath and plain sums, and the choice between them."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import countbayes as cb
from countbayes.numerics.threads import numerical
from countbayes.regression.families import FAMILIES

# A mean and a variance ratio. The first few leave only a handful of counts possible.
GENERALISED = [(0.3, 0.8), (2.4, 0.1), (2.4, 0.7), (9, 0.3), (40.5, 0.01), (3, 1), (0.05, 4)]
GENERALISED += [(6, 30), (300, 0.4), (300, 200), (5000, 3)]


def counts_of(family, *predictors):
    return FAMILIES[family].components([np.full((1, 1), np.log(value)) for value in predictors])


def consul(mean, phi):
    """The pmf as its authors wrote it, divided by its sum."""
    spread = 1 - 1 / mpmath.sqrt(phi)
    rate = mean * (1 - spread)
    logs = [
        mpmath.log(rate * (rate + spread * y) ** (y - 1))
        - rate
        - spread * y
        - mpmath.loggamma(y + 1)
        if y < 2 or rate + spread * y > 0
        else -np.inf
        for y in range(int(mean + 15 * np.sqrt(mean * phi) + 70 * phi))
    ]
    pmf = np.exp(np.array(logs, dtype=float))
    return pmf / pmf.sum()


@pytest.mark.parametrize(("mean", "phi"), GENERALISED)
@numerical
def test_the_generalised_poisson_is_a_distribution(mean, phi):
    found, pmf = counts_of("generalised_poisson", mean, phi), consul(mean, phi)
    values = np.arange(len(pmf))
    chosen = np.unique(np.searchsorted(pmf.cumsum(), [0, 1e-7, 0.01, 0.3, 0.6, 0.99, 1 - 1e-7]))
    for count in chosen * 1.0:
        assert np.exp(found.log_pmf(count)) == pytest.approx(pmf[int(count)], rel=1e-7)
        for upper in (False, True):
            wanted = pmf[(values > count) == upper].sum()
            assert found.tail(count, upper=upper) == pytest.approx(wanted, rel=1e-5, abs=1e-14)
    centre = pmf @ values
    variance, fourth = (pmf @ (values - centre) ** k for k in (2, 4))
    np.testing.assert_allclose(np.ravel(found.moments()), [centre, variance], rtol=1e-6)
    assert found.kurtosis() == pytest.approx(fourth / variance**2, rel=1e-4)


@pytest.mark.parametrize("form", ["", "truncated_"])
@pytest.mark.parametrize(("mean", "phi"), GENERALISED)
@numerical
def test_generalised_poisson_draws_follow_the_pmf(form, mean, phi):
    pmf, size = consul(mean, phi), 20_000
    pmf[0] *= not form
    many = counts_of(f"{form}generalised_poisson", mean, phi).pick(np.zeros((1, size), int))
    draws = many.sample(np.random.default_rng(0)).ravel().astype(int)
    gaps = np.bincount(draws, minlength=len(pmf)).cumsum() / size - pmf.cumsum() / pmf.sum()
    assert np.abs(gaps).max() < stats.kstwo.isf(1e-6, size)


@pytest.mark.parametrize(
    "family", [name for name in FAMILIES if "zeros" not in FAMILIES[name].predictors]
)
@numerical
def test_a_kernel_is_the_log_pmf_less_a_term_in_the_count(family):
    family, rng = FAMILIES[family], np.random.default_rng(0)
    predictors = [rng.normal(1, 0.5, (1, 50)), rng.normal(0.3, 0.4, (1, 50))]
    predictors = predictors[: len(family.predictors)]
    for count in range(family.least, 4):
        counts = np.full((1, 1), float(count))
        gaps = (
            family.components(predictors).log_pmf(counts) - family.kernel(counts, predictors, 0)[0]
        )
        np.testing.assert_allclose(gaps, gaps.mean() * (count > 0), atol=1e-10)


def test_the_linear_negative_binomial_matches_scipy():
    found = counts_of("negative_binomial_1", 7, 0.25)
    assert np.ravel(found.moments()) == pytest.approx([7, 7 * 5])
    assert found.log_pmf(3.0) == pytest.approx(stats.nbinom.logpmf(3, 7 * 0.25, 0.2))


@pytest.mark.parametrize("method", ["mle", "mcmc"])
def test_counts_that_vary_little_get_narrow_intervals(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=800)
    table = {"y": rng.binomial(np.round(2 * np.exp(1.5 + 0.3 * x)).astype(int), 0.5), "x": x}
    fit = cb.regress("y ~ x", table, family="generalised_poisson", method=method, seed=0)
    summary = fit.summary()
    assert fit.converged
    assert np.all(np.abs(summary["estimate"] - [1.5, 0.3, 0.5]) < 4 * summary["sd"])
    lower, upper = fit.predict().interval(0.8)
    assert 0.8 < np.mean((lower <= table["y"]) & (table["y"] <= upper)) < 0.95


@pytest.mark.parametrize("rows", [400, 20_000])
@pytest.mark.parametrize("family", ["negative_binomial", "negative_binomial_1"])
def test_auto_finds_how_the_variance_grows(family, rows):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=rows)
    mean = np.exp(2 + x)
    size = 2 if family == "negative_binomial" else mean / 4
    table = pd.DataFrame({"y": rng.negative_binomial(size, size / (size + mean)), "x": x})
    fit = cb.regress("y ~ x", table, method="mle")
    assert fit.family == family
    assert ("in proportion to the mean" in str(fit)) == (family == "negative_binomial_1")
    stated = cb.regress("y ~ x", table, method="laplace", prior={"theta": cb.priors.Normal(sd=5)})
    assert stated.family == "negative_binomial"
