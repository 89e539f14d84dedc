"""``fit`` gives the same result for sparse and dense features."""

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR
from numpy.testing import assert_allclose

import logreg_jax as lj
from tests.support import make_data

pytestmark = [
    pytest.mark.default_flags,
    pytest.mark.filterwarnings("ignore:The best C"),
    pytest.mark.usefixtures("x64"),
]


def make_noncanonical_csr(X):
    """A CSR matrix with descending column indices, and each entry stored twice at half its value."""
    rows, columns = np.nonzero(X[:, ::-1])
    columns = X.shape[1] - 1 - columns
    starts = 2 * np.searchsorted(rows, np.arange(len(X) + 1))
    return scipy.sparse.csr_matrix((np.repeat(X[rows, columns] / 2, 2), np.repeat(columns, 2), starts), shape=X.shape)


X, Y = make_data(0, 120, 20, 3, density=0.4)
X[7], X[:, 9] = 0, 0


def test_fit_on_each_sparse_format_matches_dense_fit():
    expected, noncanonical = lj.fit(X, Y).params.coef, make_noncanonical_csr(X)
    for matrix in (noncanonical, noncanonical.tocoo(), scipy.sparse.csc_array(X), BCOO.fromdense(X), BCSR.fromdense(X)):
        assert_allclose(lj.fit(matrix, Y).params.coef, expected, atol=1e-9)
    assert noncanonical.nnz == 2 * np.count_nonzero(X)


@pytest.mark.parametrize("sparse_type", [BCOO, BCSR])
def test_pure_functions_accept_traced_sparse_arrays(sparse_type):
    matrix, Cs = sparse_type.fromdense(X, nse=np.count_nonzero(X) + 5), np.array([0.1, 1])
    batch = jax.jit(lambda X: jax.vmap(lambda C: lj.fit(X, Y, C=C, l1_ratio=0.5))(Cs))(matrix)
    params = lj.fit(X, Y, l1_ratio=0.5).params
    assert_allclose(batch.params.coef[1], params.coef, atol=1e-8)
    for gradient in (jax.grad(lj.log_loss), lj.closed_form.log_loss_grad):
        assert_allclose(gradient(params, matrix, Y).coef, gradient(params, X, Y).coef, atol=1e-14)


def test_fit_accepts_a_single_sparse_row():
    result = lj.fit(scipy.sparse.csr_array(X[:1]), np.array([0.2]))
    assert_allclose(lj.predict_proba(result.params, X[:1]), [[0.8, 0.2]])


def test_sparse_fit_matches_dense_fit_with_jit_disabled():
    with jax.disable_jit():
        result = lj.fit(scipy.sparse.csr_array(X[:8, :3]), np.arange(8) % 2)
    assert_allclose(result.params.coef, lj.fit(X[:8, :3], np.arange(8) % 2).params.coef, atol=1e-8)


def test_fit_and_sweep_reject_nan_in_a_sparse_matrix():
    for function in (lj.fit, lj.sweep):
        with pytest.raises(ValueError, match="X contains NaN"):
            function(scipy.sparse.csr_array(np.where(X > 2, np.nan, X)), Y)


def test_sparse_column_with_a_large_mean_is_fitted_or_rejected():
    shifted = X + np.eye(20)[0] * 1e7
    expected = lj.fit(X, Y).params.coef
    assert_allclose(
        lj.sweep(scipy.sparse.csr_array(shifted), Y, [1.0], cv=None).params.coef[0, 0, 0], expected, atol=1e-3
    )
    with jax.enable_x64(False):
        assert_allclose(lj.fit(scipy.sparse.csr_array(X + np.eye(20)[0] * 2020), Y).params.coef, expected, atol=1e-3)
        with pytest.raises(ValueError, match="column 0"):
            lj.fit(scipy.sparse.csr_array(shifted), Y)


def test_sparse_covariance_gradient_matches_dense():
    X, y = make_data(0, 1500, 100, density=0.02)
    params = lj.Params(np.zeros(100), np.zeros(()))

    def compute_weight_gradient(X):
        return jax.grad(lambda w: lj.covariance(params, X, y, sample_weight=w)[0].trace())(np.ones(len(y)))

    assert_allclose(compute_weight_gradient(BCOO.fromdense(X)), compute_weight_gradient(X), rtol=1e-7)
