import numpy as np
import pytest
from inference.known_targets import LogGammas
from scipy import special, stats

from countbayes.inference.importance import leave_one_out, log_evidence
from countbayes.numerics.threads import numerical

leave_one_out = numerical(leave_one_out)


def poisson_rows(counts, draws):
    """Log-likelihoods at posterior draws of one rate, under a flat prior on its log."""
    rates = np.random.default_rng(0).gamma(sum(counts), 1 / len(counts), draws)
    return stats.poisson.logpmf(np.array(counts)[:, None], rates)


def exact_leave_one_out(counts):
    return stats.nbinom.logpmf(counts, sum(counts) - np.array(counts), 1 - 1 / len(counts))


# ArviZ's versions round the tail's length in opposite directions; at these sizes it is whole.
@pytest.mark.parametrize("draws", [100, 3600])
def test_against_arviz(draws):
    arviz = pytest.importorskip("arviz")
    rows = poisson_rows([1, 0, 2, 5, 9, 30], draws)
    if arviz.__version__.startswith("0."):
        log_weights, shape = arviz.psislw(-rows)
    else:
        # This one negates its input itself.
        log_weights, shape = pytest.importorskip("arviz_stats.base").array_stats.psislw(rows)
    density = special.logsumexp(log_weights + rows, axis=1)
    np.testing.assert_allclose(leave_one_out(rows), [density, shape], rtol=1e-8)


def test_ordinary_rows_match_the_closed_form():
    counts = [3, 4, 5, 6, 7, 2, 8, 5] * 4
    rows = poisson_rows(counts, 4000)
    density, shape = leave_one_out(rows)
    error = stats.variation(np.exp(-rows), axis=1) / np.sqrt(4000)
    assert np.all(np.abs(density - exact_leave_one_out(counts)) < 5 * error)
    assert shape.max() < 0.7


def test_an_outlier_is_flagged():
    counts = [1, 0, 2, 1, 30]
    assert exact_leave_one_out(counts).sum() == pytest.approx(-63.201829)
    assert leave_one_out(poisson_rows(counts, 4000))[1][-1] > 0.7


def test_constant_weights_are_harmless_and_one_dominant_weight_is_not():
    rows = np.full((2, 1000), -2.0)
    rows[1, 0] = -5000
    density, shape = leave_one_out(rows)
    assert density == pytest.approx([-2, -5000 + np.log(1000)])
    assert shape[0] < 0.7 < shape[1]


def test_a_row_whose_likelihood_spans_thousands_is_flagged():
    density, shape = leave_one_out(np.random.default_rng(0).normal(0, 3000, (3, 1000)))
    assert np.isfinite(density).all()
    assert np.all(shape > 0.7)


@pytest.mark.parametrize("draws", [1, 2, 5, 20])
def test_too_few_draws_are_flagged(draws):
    density, shape = leave_one_out(poisson_rows([3, 4, 5], draws))
    assert np.isfinite(density).all()
    assert np.all(shape > 0.7)


@pytest.mark.parametrize("shape", [1, 500])
@pytest.mark.parametrize("draws", [200, 4000])
def test_bridge_sampling_finds_the_normalising_constant(shape, draws):
    target, rng = LogGammas(shape), np.random.default_rng(0)
    found = log_evidence(target, target.laplace, target.sample(draws, rng))
    # The standard error is at most sqrt(2 (1/overlap − 1) / n), for n = draws/2 on each side
    # (Meng and Wong); the overlap with the Laplace fit is above 1 − 0.3/shape.
    assert found == pytest.approx(target.log_constant, abs=5 * np.sqrt(4 * 0.43 / shape / draws))


def test_bridge_sampling_from_stuck_chains_does_not_raise():
    target = LogGammas(5)
    assert np.isfinite(log_evidence(target, target.laplace, np.zeros((1000, 3))))
