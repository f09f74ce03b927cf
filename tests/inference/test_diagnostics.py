import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from countbayes.inference.chains import Chains
from countbayes.inference.diagnostics import autocorrelation, clearly_mixed, diagnose


def autoregression(correlation, chains, length, seed=0):
    """Stationary chains of unit variance, shaped (chain, draw, 1)."""
    noise = np.random.default_rng(seed).standard_normal((chains, length, 1))
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=1)


def converged(draws, *, fixed_length=True, divergences=0):
    return Chains(draws, 1.0, divergences, fixed_length).converged


@pytest.mark.parametrize("shape", [(4, 500), (2, 101), (64, 40), (3, 12)])
def test_against_arviz(shape):
    arviz = pytest.importorskip("arviz")
    series = [autoregression(correlation, *shape) for correlation in (0, 0.7, 0.98, -0.6)]
    shifted = series[0] + np.arange(shape[0])[:, None, None]
    draws = np.concatenate([*series, np.exp(3 * series[1]), shifted, (4 * series[1]).round()], 2)
    for found, chains in zip(np.transpose(diagnose(draws)), np.moveaxis(draws, 2, 0), strict=True):
        tail = arviz.ess(chains, method="tail", prob=(0.05, 0.95))
        right = [arviz.rhat(chains), arviz.ess(chains, method="bulk"), tail]
        np.testing.assert_allclose(found, np.array(right, float), rtol=1e-9)


def test_an_autoregression_has_its_known_correlation_and_ess():
    draws = autoregression(0.6, 8, 10_000)
    found = autocorrelation(np.moveaxis(draws, 2, 0))[0, :5]
    np.testing.assert_allclose(found, 0.6 ** np.arange(5), atol=5 * np.sqrt(2.2 / draws.size))
    assert diagnose(draws).bulk_ess == pytest.approx(draws.size * 0.4 / 1.6, rel=0.15)


@pytest.mark.parametrize("fixed_length", [True, False])
@pytest.mark.parametrize("chains", [4, 256])
@pytest.mark.parametrize("fault", ["constant", "stuck", "apart", "wider", "drift", "nan", "inf"])
def test_faulty_chains_have_not_converged(fault, chains, fixed_length):
    draws = np.random.default_rng(0).standard_normal((chains, 25_600 // chains, 2))
    assert converged(draws.copy(), fixed_length=fixed_length)
    last = draws[:, :, 1]
    match fault:
        case "constant":
            last[:] = 0.1
        case "stuck":
            last[0] = 0.1
        case "apart":
            last[::2] += 1.5
        case "wider":
            last[::2] *= 5
        case "drift":
            last += np.linspace(0, 3, last.shape[1])
        case _:
            last[1, 7] = float(fault)
    assert not converged(draws, fixed_length=fixed_length)


def test_divergences_or_too_few_draws_have_not_converged():
    assert not converged(autoregression(0, 4, 2000), divergences=1)
    assert not converged(autoregression(0, 4, 3))
    assert not converged(autoregression(0, 4, 40))


def test_an_open_ended_run_has_the_stricter_limits():
    draws = autoregression(0, 4, 175)
    assert converged(draws)
    assert not converged(draws, fixed_length=False)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.floats(-0.9, 0.999), st.integers(1, 64), st.integers(40, 400), st.integers(0, 1000))
def test_the_screen_passes_only_what_the_full_diagnostics_pass(correlation, chains, length, seed):
    draws = autoregression(correlation, chains, length, seed)
    assert diagnose(draws).meet(1.05, 400) or not clearly_mixed(draws, 1.05, 400)


@pytest.mark.parametrize("chains", [1, 2, 4])
def test_the_screen_is_not_fooled_by_a_few_chains_that_agree_by_chance(chains):
    slow = (autoregression(0.95, chains, 400, seed) for seed in range(600))
    assert not any(clearly_mixed(draws, 1.05, 400) for draws in slow)


def test_the_screen_passes_many_independent_chains():
    assert clearly_mixed(autoregression(0, 200, 100), 1.05, 400)
