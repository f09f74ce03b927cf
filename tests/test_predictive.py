import numpy as np
import pytest
from scipy import stats

from countbayes.predictive import Components, CountDistribution

COUNTS = np.arange(600)
MEANS = np.array([[0.3, 2.0], [5.0, 11.0], [1.0, 1.5]])
KINDS = [
    (theta, zero, cut)
    for theta in (np.inf, 1.5)
    for zero, cut in ((0.0, False), (0.3, False), (0.3, True))
]


def build(theta, zero, truncated, shared=True, means=MEANS):
    return CountDistribution(
        lambda at: Components(means[at], theta, None, zero, truncated), len(means), 2, shared
    )


def exact_pmf(theta, zero, truncated):
    """Shaped (row, component, count)."""
    mean = MEANS[..., None]
    pmf = (
        stats.poisson.pmf(COUNTS, mean)
        if theta == np.inf
        else stats.nbinom.pmf(COUNTS, theta, theta / (theta + mean))
    )
    if truncated:
        pmf = pmf * (COUNTS > 0) / (1 - pmf[..., :1])
    return (1 - zero) * pmf + zero * (COUNTS == 0)


@pytest.mark.parametrize("kind", KINDS)
def test_every_method_matches_the_summed_pmf(kind):
    found, pmf = build(*kind), exact_pmf(*kind).mean(1)
    cdf, mean = pmf.cumsum(1), pmf @ COUNTS
    np.testing.assert_allclose(found.pmf(COUNTS[:30]), pmf[:, :30], atol=1e-13)
    np.testing.assert_allclose(found.cdf(COUNTS[:30]), cdf[:, :30], atol=1e-13)
    np.testing.assert_allclose(found.sf(3.5), 1 - cdf[:, 3], atol=1e-13)
    np.testing.assert_allclose(found.mean(), mean)
    np.testing.assert_allclose(found.std() ** 2, pmf @ COUNTS**2 - mean**2)
    for level in (0.025, 0.5, 0.999):
        np.testing.assert_array_equal(found.ppf(level), (cdf < level).sum(1))
    draws = found.rvs(40_000, seed=1)
    np.testing.assert_allclose((draws[..., None] <= COUNTS[:20]).mean(1), cdf[:, :20], atol=0.0125)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shared", [True, False])
def test_the_total_matches_a_convolution(kind, shared):
    pmf = exact_pmf(*kind) if shared else exact_pmf(*kind).mean(1, keepdims=True)
    cdf = np.fft.irfft(np.fft.rfft(pmf).prod(0)).mean(0).cumsum()
    total = build(*kind, shared).total()
    np.testing.assert_allclose(total.cdf(COUNTS[:40])[0], cdf[:40], atol=0.0125)
    assert total.ppf(0.5)[0] == pytest.approx((cdf < 0.5).sum(), abs=1)


def test_a_total_of_many_rows_and_large_quantiles():
    levels = [0.025, 0.5, 0.975]
    total = build(2.0, 0.0, False, means=np.full((1000, 2), 3.0)).total()
    np.testing.assert_allclose(total.ppf(levels)[0], stats.nbinom.ppf(levels, 2000, 0.4), atol=7)
    large = build(2.0, 0.0, False, means=np.full((1, 2), 1e6))
    np.testing.assert_array_equal(large.ppf(levels)[0], stats.nbinom.ppf(levels, 2, 2 / (2 + 1e6)))


@pytest.mark.parametrize("seed", range(12))
def test_a_quantile_is_the_first_count_whose_cdf_reaches_it(seed):
    rng = np.random.default_rng(seed)
    means = np.exp(
        rng.uniform(-4, 25, (12, 1)) + rng.choice([1e-3, 0.3, 3]) * rng.normal(size=(12, 300))
    )
    theta = np.exp(rng.normal(rng.uniform(-3, 5), 0.5, (1, 300))) if seed % 3 else np.inf
    zero, truncated = [(0.0, False), (0.3, False), (0.1, True)][seed // 4]
    whole = Components(means, theta, None, zero, truncated)
    levels = np.array([1e-6, 0.025, 0.2, 0.5, 0.975, 1 - 1e-6])
    found = CountDistribution(whole.take, 12, 300, True).ppf(levels)
    with np.errstate(all="ignore"):
        for level, counts in zip(levels, found.T[..., None], strict=True):
            step = np.maximum(1, 2e-15 * counts)
            at, before = (
                whole.tail(k.clip(0), upper=False).mean(1) for k in (counts, counts - step)
            )
            assert np.all(at >= level - 1e-11) and np.all(
                (before < level + 1e-11) | (counts.T == 0)
            )


@pytest.mark.parametrize("theta", [np.inf, 2.0])
def test_quantiles_are_found_where_the_variance_overflows(theta):
    means = np.array([[1e20, 1e200], [1e170, 1e250]])
    found = build(theta, 0.0, False, means=means).ppf([0.25, 0.75])
    median = 1 if theta == np.inf else stats.gamma.median(theta, scale=1 / theta)
    np.testing.assert_allclose(found, means * median, rtol=1e-6)


@pytest.mark.parametrize("spread", [0.0, 0.002, 0.1, 0.5, 3.0])
@pytest.mark.parametrize(("mean", "theta"), [(30, 0.2), (300, 5.0), (1e5, 3.0), (1e4, np.inf)])
def test_quantiles_over_many_draws_are_those_of_the_draws_own_cdf(mean, theta, spread):
    rng = np.random.default_rng(0)
    means = mean * rng.lognormal(0, 0.5, (6, 1)) * rng.lognormal(0, spread, (6, 600))
    if theta == np.inf:
        draws = stats.poisson(means)
    else:
        theta = theta * rng.lognormal(0, 0.1, (1, 600))
        draws = stats.nbinom(theta, theta / (theta + means))
    levels = [0.025, 0.5, 0.999]
    found = CountDistribution(Components(means, theta).take, 6, 600, True).ppf(levels)
    for counts, level in zip(found.T[:, :, None], levels, strict=True):
        assert np.all(draws.cdf(counts).mean(1) >= level * (1 - 1e-11))
        assert np.all(draws.cdf(counts - 1).mean(1) < level)
