"""Sparse matrices on the host. ``scipy.sparse`` is slow to import, so it is imported lazily."""

import numpy as np
lazy import scipy.sparse
lazy from jax.experimental.sparse import BCOO, BCSR

from logreg_jax.design.matmul import Matrix, is_sparse
from logreg_jax.validation import is_scipy_sparse


def as_scipy(X: Matrix) -> scipy.sparse.csr_array:
    """A concrete SciPy or JAX sparse matrix as CSR."""
    if is_scipy_sparse(X):
        return scipy.sparse.csr_array(X)
    X = X.to_bcoo() if isinstance(X, BCSR) else X
    values, (i, j) = np.asarray(X.data), np.asarray(X.indices).T
    is_stored = (i < X.shape[0]) & (j < X.shape[1])  # JAX pads with out-of-bounds indices
    return scipy.sparse.csr_array((values[is_stored], (i[is_stored], j[is_stored])), shape=X.shape)


def append_ones(X: Matrix) -> scipy.sparse.csr_array:
    """A new CSR matrix, free of duplicate entries, with a column of ones after those of X."""
    ones = scipy.sparse.csr_array(np.ones((X.shape[0], 1)))
    augmented = scipy.sparse.hstack([as_scipy(X), ones], format="csr")
    augmented.sum_duplicates()
    return augmented


def stack_rows(top: Matrix, bottom: Matrix) -> Matrix:
    if not is_sparse(top):
        return top.__array_namespace__().concat([top, bottom.toarray() if is_sparse(bottom) else bottom])
    return scipy.sparse.vstack([top, scipy.sparse.csr_array(bottom)], format="csr")


def as_jax(X: Matrix) -> Matrix:
    """Convert a SciPy sparse matrix to BCOO. A dense array is returned unchanged."""
    if not is_sparse(X):
        return X
    return BCOO.from_scipy_sparse(X)
