import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse

import countbayes as cb
from countbayes.shrinkage.priors import ExponentialMixture


def sample(spread):
    rng = np.random.default_rng(0)
    exposure = rng.lognormal(0, spread, 300)
    exposure[7] = 0
    matrix = rng.poisson(exposure[:, None] * rng.gamma(1.5, np.geomspace(3e-3, 300, 12), (300, 12)))
    matrix[0, :2], matrix[:, 2] = 1, 0
    matrix[:, 3] = np.arange(300) == 5
    matrix[:, 4] = 50 + matrix[:, -1]
    matrix[7] = 0
    return matrix, exposure


@pytest.mark.parametrize("spread", [0, 0.6, 2.5])
@pytest.mark.parametrize(
    "prior",
    ["gamma", "exponential_mixture", ExponentialMixture(means=[0.1, 3]), cb.GammaMixture(1, 2, 3)],
)
def test_a_column_equals_shrink_on_it(prior, spread):
    matrix, exposure = sample(spread)
    fits = cb.shrink_columns(sparse.csr_array(matrix), exposure, prior=prior)
    table = fits.summary()
    assert table.status.tolist() == ["ok", "ok", "all_zero"] + ["ok"] * 9
    for column, fit in enumerate(fits):
        alone = cb.shrink(matrix[:, column], exposure, prior=prior)
        assert table.log_likelihood[column] == approx(alone.log_likelihood, abs=1e-5)
        assert table["mean"][column] == approx(fit.prior.mean())
        assert fit.prior.weights.shape == alone.prior.weights.shape
        assert fit.posterior.mean() == approx(alone.posterior.mean(), rel=1e-4)


def test_names_progress_and_pickling(capsys):
    frame, calls = pd.DataFrame({"a": [1, 9, 0], "b": [0, 0, 0]}, index=list("xyz")), []
    fits = cb.shrink_columns(frame, progress=lambda *done: calls.append(done))
    assert calls[-1] == (2, 2)
    assert list(pickle.loads(pickle.dumps(fits))["a"].summary().index) == list("xyz")
    cb.shrink_columns(frame, progress=True)
    assert "100%" in capsys.readouterr().err


def test_a_failed_column_does_not_stop_the_rest():
    with pytest.warns(cb.FitWarning, match="did not converge"):
        fits = cb.shrink_columns([[0, 0], [1, 1e40]], prior=ExponentialMixture(ratio=1.01))
    assert fits.summary().status.tolist() == ["ok", "failed"]
    with pytest.raises(cb.InputError, match="larger ratio"):
        fits[1]


def test_the_input_is_left_alone():
    matrix = sparse.csc_array(([0.0, 2.0], [0, 1], [0, 2]), shape=(2, 1))
    cb.shrink_columns(matrix)
    assert matrix.nnz == 2


@pytest.mark.parametrize(
    ("matrix", "exposure", "message"),
    [
        ([[1, 2], [3, -1]], 1, "Column '1' has -1 in row 1"),
        ([[1, np.nan]], 1, "missing value in row 0"),
        ([[1, 0], [0, 2]], [1, 0], "exposure is 0"),
        (pd.DataFrame({"a": [1], "b": ["x"]}), 1, "Column 'b'"),
        ([1, 2], 1, "use shrink"),
    ],
)
def test_bad_input(matrix, exposure, message):
    with pytest.raises(cb.InputError, match=message):
        cb.shrink_columns(matrix, exposure)
