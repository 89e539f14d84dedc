"""A dense design matrix."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec as P

from logreg_jax.design.matmul import matmul, matmul_transposed
from logreg_jax.jax_utils.fused_loop import get_element
from logreg_jax.jax_utils.sharding import Shards

_MIN_TRANSPOSED_ENTRIES = 2**14  # a smaller matrix is no faster with a transposed copy, and a batch may hold thousands
_MAX_TRANSPOSED_ENTRIES = 2**21  # a transposed copy makes products faster only while both copies fit in the CPU cache
_PARTIAL_SUM_COUNT = 32  # a long reduction is slow inside a fused loop


class DenseColumns(NamedTuple):
    columns: Array

    def sum_column(self, j: Array, term_fun: Callable[..., Array], *vectors: Array) -> Array:
        n = self.columns.shape[1]
        length = min(n, _PARTIAL_SUM_COUNT)

        def compute_terms(start: Array, count: int = length) -> Array:
            u = jax.lax.dynamic_slice(self.columns, (j, start), (1, count))[0]
            return term_fun(u, *(jax.lax.dynamic_slice_in_dim(vector, start, count) for vector in vectors))

        zero = jnp.uint32(0)
        sums = jax.lax.fori_loop(
            zero + 1, zero + n // length, lambda k, sums: sums + compute_terms(k * length), compute_terms(zero)
        )
        return sums.sum(axis=-1) + compute_terms(zero + n - n % length, n % length).sum(axis=-1)

    def add_column(self, j: Array, coefficient: Array, vector: Array) -> Array:
        return vector + coefficient * get_element(self.columns, j)


class DenseDesign(NamedTuple):
    """U as ``rows`` and, for a matrix of intermediate size, a transposed copy as ``columns``."""

    rows: Array
    columns: Array | None
    shards: Shards = Shards()

    @classmethod
    def from_rows(cls, rows: Array, shards: Shards = Shards()) -> DenseDesign:
        return cls(rows, rows.T if _MIN_TRANSPOSED_ENTRIES < rows.size < _MAX_TRANSPOSED_ENTRIES else None, shards)

    @classmethod
    def get_partition_specs(cls, shards: Shards) -> Any:
        """The partition specs of the two copies."""
        return cls(shards.rows, P(None, shards.axis), shards) if shards.axis else P()  # type: ignore[arg-type]

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[0], self.rows.shape[1]

    def forward(self, theta: Array, matmul_precision: str | None = None) -> Array:
        return (
            matmul_transposed(theta, self.rows, matmul_precision)
            if self.columns is None
            else matmul(theta, self.columns, matmul_precision)
        )

    def backward(self, logit_gradients: Array, matmul_precision: str | None = None) -> Array:
        return self.shards.sum(matmul(logit_gradients, self.rows, matmul_precision))

    def squared(self) -> DenseDesign:
        return DenseDesign.from_rows(self.rows**2, self.shards)

    def take_rows(self, indices: Array) -> Array:
        return self.rows.at[indices].get(mode="clip")

    def take_columns(self, indices: Array) -> Array:
        if self.columns is None:
            return self.rows.at[:, indices].get(mode="clip").T
        return self.columns.at[indices].get(mode="clip")

    def get_columns(self) -> DenseColumns:
        return DenseColumns(self.rows.T if self.columns is None else self.columns)
