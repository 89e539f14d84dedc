"""Sparse kernels, compared with dense NumPy products."""

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from logreg_jax import design
from logreg_jax.design.sparse_gram import compute_half_gram

pytestmark = pytest.mark.usefixtures("x64")


def make_ragged_matrix(row_count, feature_count):
    """A sparse matrix with row densities from 0 to 1, as a design and as a dense array."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, feature_count)) * (
        rng.random((row_count, feature_count)) < np.linspace(0, 1, row_count)[:, None] ** 6
    )
    X[:, 3] = 0
    return jax.device_put(design.SparseMatrix.from_matrix_with_ones(scipy.sparse.csr_array(X))), np.column_stack(
        [X, np.ones(row_count)]
    )


def test_compute_half_gram_matches_the_dense_gram_matrix():
    (matrix, U), rng = make_ragged_matrix(600, 70), np.random.default_rng(1)
    rows, weights = rng.integers(600, size=(2, 900)), rng.random((2, 900)) * (rng.random((2, 900)) < 0.9)
    rows[:, -5:], weights[:, -5:] = 600, 0
    half_grams = jax.jit(jax.vmap(compute_half_gram, (None, 0, 0)))(matrix.rows, rows, weights)
    for half_gram, selected_rows, weight in zip(half_grams, U[rows % 600], weights, strict=True):
        assert_allclose(half_gram + half_gram.T, selected_rows.T @ (weight[:, None] * selected_rows), atol=1e-11)


@pytest.mark.parametrize(("vector_count", "core_count"), [(2, 2), (3, 2), (17, 2), (3, 16)])
def test_column_subset_products_match_dense_products(vector_count, core_count, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: core_count)
    monkeypatch.setattr("logreg_jax.design.sparse_kernels._MIN_PARALLEL_WORK", 0)
    (matrix, U), rng = make_ragged_matrix(90, 70), np.random.default_rng(1)
    columns = np.array([*rng.permutation(np.arange(4, 70))[:20], 3, 70])
    theta, logit_gradients = rng.normal(size=(vector_count, 22)), rng.normal(size=(vector_count, 90))
    theta[:, ::3] = 0

    @jax.jit
    def compute_products(matrix, columns):
        submatrix = matrix.get_columns().select_columns(columns)
        return submatrix.forward(theta), submatrix.backward(logit_gradients)

    forward, backward = compute_products(matrix, columns)
    assert_allclose(forward, theta @ U[:, columns].T, atol=1e-12)
    assert_allclose(backward, logit_gradients @ U[:, columns], atol=1e-12)
