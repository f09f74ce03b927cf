import numpy as np
import pytest
from inference.known_targets import LogGammas, assert_moments

from countbayes.inference import hamiltonian
from countbayes.inference.chains import Plan
from countbayes.inference.gaussian import Gaussian
from countbayes.numerics.threads import numerical


@numerical
def sample(target, laplace=None, seed=0, **plan):
    rng = np.random.default_rng(seed)
    return hamiltonian.sample(target, laplace or target.laplace, Plan(**plan), rng)


@pytest.mark.parametrize("shape", [1, 5, 1000])
def test_moments_of_skewed_and_of_normal_targets(shape):
    target = LogGammas(shape)
    chains = sample(target, draws=20_000)
    assert chains.converged
    assert_moments(chains.draws, *target.moments)


@pytest.mark.parametrize("stretch", [0.3, 4])
def test_a_wrong_whitening_is_corrected(stretch):
    target = LogGammas(20)
    poor = Gaussian(target.laplace.colour(np.ones(3)), target.laplace.root * [stretch, 1, 1])
    assert_moments(sample(target, poor, draws=20_000).draws, *target.moments)


def test_a_normal_target_gives_nearly_independent_draws():
    chains = sample(LogGammas(1e6), draws=8000)
    assert chains.acceptance_rate > 0.99
    assert chains.diagnostics.ess.min() > 0.6 * 8000


def test_an_open_ended_run_goes_on_until_it_has_converged():
    found = sample(LogGammas(0.7)).diagnostics
    assert found.r_hat.max() <= 1.01
    assert found.ess.min() >= 1000


def test_draws_are_rounded_up_to_equal_chains():
    assert sample(LogGammas(50), draws=1000, chains=3).draws.shape == (3, 334, 3)


def test_the_seed_fixes_the_draws():
    first, again, other = (sample(LogGammas(50), seed=seed, draws=400).draws for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_cliff_that_no_step_size_cures_is_reported(monkeypatch):
    monkeypatch.setattr(hamiltonian, "MAX_STEPS", 5)  # the same path, sooner

    class Cliff:
        laplace = Gaussian(np.zeros(1), np.eye(1))

        def log_density(self, points):
            return np.where(points[:, 0] < 1, -0.5 * points[:, 0] ** 2, -np.inf)

        def with_gradient(self, points):
            return self.log_density(points), -points

    chains = sample(Cliff(), draws=400, chains=32)
    assert chains.draws.max() < 1
    assert chains.divergences > 0
    assert not chains.converged
    assert f"{chains.divergences} divergences" in chains.complaint()
