import arviz
import numpy as np
import pytest

import countbayes as cb


def elpd_of(exported):
    found = arviz.loo(exported)
    return found.elpd_loo if arviz.__version__.startswith("0.") else found.elpd


def test_arviz_sees_the_same_draws_and_leave_one_out():
    rng = np.random.default_rng(0)
    table = {"x": rng.uniform(1, 2, 80), "y": rng.poisson(3, 80)}
    fit = cb.regress("y ~ I(1 / x)", table, method="mcmc", draws=2000, seed=1)
    exported = cb.to_arviz(fit, log_likelihood=True)
    np.testing.assert_allclose(
        arviz.summary(exported, round_to=8)["mean"], fit.summary()["estimate"], atol=1e-6
    )
    assert fit.loo().elpd == pytest.approx(elpd_of(exported), abs=0.01)


def test_weights_groups_and_awkward_names_reach_arviz():
    rng = np.random.default_rng(0)
    table = {"draw": rng.normal(size=90), "y": rng.poisson(3, 90), "g": list("abc") * 30}
    weights = np.arange(90) % 4
    fit = cb.regress("y ~ draw + (1 | g)", table, weights=weights, method="laplace", seed=1)
    converted = cb.to_arviz(fit, log_likelihood=True)
    np.testing.assert_array_equal(converted["posterior"]["draw_"], fit.draws[..., 1])
    level = converted["posterior"]["1|g"].sel(g_level="b")
    assert float(level.std()) == pytest.approx(fit.group_effects("g").loc["b", "sd"])
    assert elpd_of(converted) == pytest.approx(fit.loo().elpd, abs=0.05)
