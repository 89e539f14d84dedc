"""A sparse design matrix."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy import scipy.sparse

from logreg_jax.design.chunked_csr import CHUNK_SIZE, ChunkedCSR, build_chunked_csr
from logreg_jax.design.matmul import Matrix
from logreg_jax.design.scipy_matrices import append_ones
from logreg_jax.design.sparse_columns import SparseColumns
from logreg_jax.design.sparse_kernels import sparse_matmul, take_dense_rows
from logreg_jax.jax_utils.backend import is_concrete
from logreg_jax.jax_utils.sharding import Shards


class SparseMatrix(NamedTuple):
    """A matrix stored both by rows and by columns. It is a ``Design`` after ``build_design`` has scaled it."""

    rows: ChunkedCSR
    columns: ChunkedCSR

    @classmethod
    def from_matrix_with_ones(cls, X: Matrix) -> SparseMatrix:
        """From a SciPy or JAX sparse matrix, with a column of ones appended."""
        n, d = X.shape
        if is_concrete(X):
            augmented = append_ones(X)
            return cls(
                *(build_chunked_csr(A.data, A.indices, A.indptr, A.shape) for A in (augmented, augmented.T.tocsr()))
            )
        X = X.to_bcoo() if hasattr(X, "to_bcoo") else X
        X = X.sum_duplicates(nse=X.nse)
        values = jnp.concatenate([X.data, jnp.ones(n, X.dtype)])
        i = jnp.concatenate([X.indices[:, 0], jnp.arange(n)])
        j = jnp.concatenate([jnp.where(X.indices[:, 1] < d, X.indices[:, 1], d + 1), jnp.full(n, d)])

        def compress(major: Array, minor: Array, shape: tuple[int, int]) -> ChunkedCSR:
            order = jnp.argsort(major)
            starts = jnp.searchsorted(major[order], jnp.arange(shape[0] + 1))
            return build_chunked_csr(values[order], minor[order], starts, shape)

        return cls(compress(i, j, (n, d + 1)), compress(j, i, (d + 1, n)))

    def to_scipy(self) -> scipy.sparse.csr_array:
        """The inverse of ``from_matrix_with_ones``, for concrete values."""
        rows = self.rows
        indices = np.repeat(rows.row_indices, CHUNK_SIZE), np.ravel(rows.indices)
        return scipy.sparse.csr_array((np.ravel(rows.values), indices), shape=self.shape)[:, :-1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape

    @property
    def shards(self) -> Shards:
        return Shards()

    @property
    def n_stored(self) -> int:
        return min(self.rows.values.size, self.columns.values.size)

    def _reduce_columns(self, segment_reduce: Callable[..., Array], chunk_values: Array) -> Array:
        return segment_reduce(chunk_values, self.columns.row_indices, self.shape[1], indices_are_sorted=True)

    def compute_full_column_means(self) -> Array:
        """The mean of each column that has no zeros, so that centring keeps it sparse; 0 for the others."""
        values, row_indices = self.columns.values, self.columns.row_indices
        is_full = self._reduce_columns(jax.ops.segment_sum, (values != 0).sum(axis=1)) == self.shape[0]
        first_values = values.at[self.columns.starts[:-1], 0].get(mode="clip")  # the mean of a constant is then exact
        deviation_sums = self._reduce_columns(
            jax.ops.segment_sum, jnp.where(values != 0, values - first_values[row_indices, None], 0).sum(axis=1)
        )
        return jnp.where(is_full, first_values + deviation_sums / self.shape[0], 0)

    def compute_column_maxima(self) -> Array:
        """Each column's largest absolute value; infinite if the column contains NaN."""
        magnitudes = jnp.where(jnp.isnan(self.columns.values), jnp.inf, abs(self.columns.values))
        return jnp.maximum(self._reduce_columns(jax.ops.segment_max, magnitudes.max(axis=1)), 0)

    def map_entries(self, function: Callable[[Array, Array], Array]) -> SparseMatrix:
        """Replace each stored value, padding included, by ``function(value, its column)``."""
        rows, columns = self
        return SparseMatrix(
            rows.with_values(function(rows.values, rows.indices)),
            columns.with_values(function(columns.values, columns.row_indices[:, None])),
        )

    def forward(self, theta: Array, matmul_precision: str | None = None) -> Array:
        return sparse_matmul(self.rows, theta)

    def backward(self, logit_gradients: Array, matmul_precision: str | None = None) -> Array:
        return sparse_matmul(self.columns, logit_gradients)

    def squared(self) -> SparseMatrix:
        return self.map_entries(lambda values, _: values**2)

    def take_rows(self, indices: Array) -> Array:
        return take_dense_rows(self.rows, indices)

    def take_columns(self, indices: Array) -> Array:
        return take_dense_rows(self.columns, indices)

    def get_columns(self) -> SparseColumns:
        return SparseColumns(self.columns)
