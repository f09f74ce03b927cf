import arviz
import numpy as np
import pytest

import countbayes as cb


def test_arviz_sees_the_same_draws_and_leave_one_out():
    rng = np.random.default_rng(0)
    table = {"x": rng.uniform(1, 2, 80), "y": rng.poisson(3, 80)}
    fit = cb.regress("y ~ I(1 / x)", table, method="mcmc", draws=2000, seed=1)
    exported = cb.to_arviz(fit, log_likelihood=True)
    np.testing.assert_allclose(
        arviz.summary(exported, round_to=8)["mean"], fit.summary()["estimate"], atol=1e-6
    )
    theirs = arviz.loo(exported)
    elpd = theirs.elpd_loo if arviz.__version__.startswith("0.") else theirs.elpd
    assert fit.loo().elpd == pytest.approx(elpd, abs=0.01)
