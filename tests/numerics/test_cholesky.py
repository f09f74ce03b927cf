import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from countbayes.errors import InputError
from countbayes.numerics import ordering
from countbayes.numerics.cholesky import SparseCholesky, eliminate, inverse_roots, product_map
from countbayes.numerics.ordering import Ordering


def random_rows(size, links, rng):
    ends = rng.integers(size, size=(links, 2))
    pairs = sparse.csr_array(
        (rng.normal(size=2 * links), (np.arange(links).repeat(2), ends.ravel())), (links, size)
    )
    return sparse.vstack([sparse.eye_array(size), pairs], "csr")


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(1, 500), st.floats(0, 3), st.integers(1, 3), st.integers(0, 2**32))
def test_each_factor_of_a_batch_is_that_of_its_dense_matrix(size, density, batch, seed):
    rng = np.random.default_rng(seed)
    rows = random_rows(size, int(density * size), rng)
    weights = rng.uniform(0.1, 3, (rows.shape[0], batch))
    order = Ordering.of(abs(rows.T) @ abs(rows), "")
    entries = product_map(rows, order.locate, order.entry_count) @ weights
    factor = SparseCholesky(order, eliminate(order, entries))
    vectors = rng.normal(size=(size, batch, 2))
    solved = factor.colour(factor.whiten(vectors))
    matrices = [(rows.T @ sparse.diags_array(w) @ rows).toarray() for w in weights.T]
    for k, matrix in enumerate(matrices):
        np.testing.assert_allclose(matrix @ solved[:, k], vectors[:, k], atol=1e-9)
        assert factor.log_determinant[k] == pytest.approx(np.linalg.slogdet(matrix)[1])
    first, second = np.nonzero(matrices[0])
    selected = factor.selected_inverse()[order.locate(first, second)]
    np.testing.assert_allclose(selected, np.linalg.inv(matrices[0])[first, second], atol=1e-10)
    assert factor.is_exact


def test_a_series_takes_few_rounds_and_fills_in_proportion():
    size = 50_000
    order = Ordering.of(sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(size, size)), "")
    assert len(order.rounds) < 20
    assert order.entry_count < 4 * size


def test_a_matrix_that_is_not_positive_gets_a_finite_factor_that_says_so():
    matrix = sparse.diags_array([1.0, -3.0, 1.0], offsets=[-1, 0, 1], shape=(400, 400))
    factor = SparseCholesky.of(matrix, Ordering.of(matrix, ""))
    assert not factor.is_exact and np.isfinite(factor.log_determinant).all()
    inverse, is_exact = inverse_roots(np.diag([4.0, -9.0])[None])
    assert not is_exact
    np.testing.assert_allclose(inverse[0], np.diag([1 / 2, 1 / 3]))


def test_too_dense_a_pattern_is_refused(monkeypatch):
    monkeypatch.setattr(ordering, "MAX_TAIL", 50)
    with pytest.raises(InputError, match="Pool them"):
        Ordering.of(sparse.csr_array(np.ones((60, 60))), "Pool them.")
