"""Σ weight·u·uᵀ over sparse rows, from the products of their stored entries alone."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap

from logreg_jax.design.chunked_csr import CHUNK_SIZE, ChunkedCSR
from logreg_jax.jax_utils.backend import on_accelerator
from logreg_jax.jax_utils.fused_loop import fused_fori_loop, get_element

_MAX_NARROW_ACCUMULATION_ROWS = 4096  # terms are added sequentially, so more rows need the widest float dtype; tuned
_PAIR_COST = 100  # of a product of two stored entries, in dense multiply-adds; tuned
_OUTPUT_ENTRY_COST = 400  # of an entry of the result, in dense multiply-adds; tuned


def estimate_sparse_gram_cost(row_count: int, column_count: int, stored_count: int) -> float:
    """The cost of ``compute_half_gram``, in dense multiply-adds."""
    return (
        jnp.inf if on_accelerator() else _PAIR_COST * stored_count**2 / row_count + _OUTPUT_ENTRY_COST * column_count**2
    )


@sequential_vmap
def compute_half_gram(matrix: ChunkedCSR, row_indices: Array, weights: Array) -> Array:
    """A matrix M such that M + Mᵀ is the weighted Gram matrix of these rows. Rows of weight 0 are skipped.

    Each entry is paired with its own chunk, at half weight, and with the later chunks of its row.
    """
    column_count = matrix.shape[1]

    def add_row(index: Array, half_gram: Array) -> Array:
        weight = get_element(weights, index)
        first, end = matrix.get_chunk_range(get_element(row_indices, index), weight != 0)

        def add_entry(k: Array, half_gram: Array) -> Array:
            own_chunk = k // CHUNK_SIZE
            value = get_element(matrix.values.ravel(), k)
            index_offset = column_count * get_element(matrix.indices.ravel(), k)

            def add_chunk(chunk: Array, half_gram: Array) -> Array:
                return matrix.add_chunk(
                    jnp.where(chunk == own_chunk, weight / 2, weight) * value, chunk, half_gram, index_offset
                )

            return jax.lax.fori_loop(own_chunk, jnp.where(value != 0, end, own_chunk), add_chunk, half_gram)

        return jax.lax.fori_loop(CHUNK_SIZE * first, CHUNK_SIZE * end, add_entry, half_gram)

    zeros = jnp.zeros(column_count**2, weights.dtype if len(row_indices) <= _MAX_NARROW_ACCUMULATION_ROWS else float)
    return fused_fori_loop(len(row_indices), add_row, zeros).astype(weights.dtype).reshape(column_count, column_count)
