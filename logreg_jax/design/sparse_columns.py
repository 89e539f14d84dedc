"""A sparse matrix stored only by columns: all of them, or a subset selected inside a compiled program."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap

from logreg_jax.design.chunked_csr import ChunkedCSR
from logreg_jax.design.sparse_kernels import sparse_matmul
from logreg_jax.jax_utils.fused_loop import fused_fori_loop, get_element, set_element
from logreg_jax.jax_utils.sharding import Shards


class SparseColumns(NamedTuple):
    """The part of ``Design`` that matrix-free methods need. A product's cost is linear in the selected entries."""

    chunks: ChunkedCSR

    def select_columns(self, columns: Array) -> SparseColumns:
        """Select ``columns``, which must be the same for every batch element. Unused chunks are left empty."""
        source, column_count = self.chunks, len(columns)

        def append_column(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            sources, starts = state
            first, end = source.get_chunk_range(get_element(columns, j))
            starts = set_element(starts, j + 1, get_element(starts, j) + end - first)
            index_offset = get_element(starts, j + 1) - end

            def copy_chunk_index(chunk: Array, sources: Array) -> Array:
                return set_element(sources, chunk + index_offset, jnp.stack([chunk, j]))

            return jax.lax.fori_loop(first, end, copy_chunk_index, sources), starts

        padding = jnp.tile(jnp.uint32([len(source.row_indices), column_count - 1]), (len(source.row_indices), 1))
        sources, starts = fused_fori_loop(
            column_count, append_column, (padding, jnp.zeros(column_count + 1, jnp.uint32))
        )
        chunk_indices, row_indices = sources.T
        values, indices = (
            array.at[chunk_indices].get(mode="fill", fill_value=0) for array in (source.values, source.indices)
        )
        return SparseColumns(ChunkedCSR(values, indices, row_indices, starts, (column_count, source.shape[1])))

    @property
    def shape(self) -> tuple[int, int]:
        return self.chunks.shape[::-1]

    @property
    def shards(self) -> Shards:
        return Shards()

    def forward(self, theta: Array, matmul_precision: str | None = None) -> Array:
        return jax.vmap(_combine_columns, (None, 0))(self.chunks, theta)

    def backward(self, logit_gradients: Array, matmul_precision: str | None = None) -> Array:
        return sparse_matmul(self.chunks, logit_gradients)

    def squared(self) -> SparseColumns:
        return SparseColumns(self.chunks.with_values(self.chunks.values**2))

    def get_columns(self) -> SparseColumns:
        return self

    def sum_column(self, j: Array, term_fun: Callable[..., Array], *vectors: Array) -> Array:
        return self.chunks.sum_row(j, term_fun, *vectors)

    def add_column(self, j: Array, coefficient: Array, vector: Array) -> Array:
        return self.chunks.add_row(j, coefficient, vector)


@sequential_vmap
def _combine_columns(columns: ChunkedCSR, theta: Array) -> Array:
    """Σ θ_j·u_j, which skips the zeros of θ."""
    column_count, row_count = columns.shape
    return fused_fori_loop(
        column_count, lambda j, z: columns.add_row(j, get_element(theta, j), z), jnp.zeros(row_count, theta.dtype)
    )
