"""Products with sparse rows. On a CPU they are several times faster than JAX's sparse kernels."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from logreg_jax.design.chunked_csr import CHUNK_SIZE, PROMISE_IN_BOUNDS, ChunkedCSR
from logreg_jax.jax_utils.backend import has_many_cores, on_accelerator
from logreg_jax.jax_utils.fused_loop import fused_fori_loop, get_element, set_element
from logreg_jax.jax_utils.jvp import jvp_with_symbolic_zeros

type SparseOperation = Callable[[ChunkedCSR, Array], Array]

_MAX_MATVEC_COUNT = 2  # up to this many vectors are multiplied one at a time; tuned
_MIN_PARALLEL_WORK = 2**23  # multiply-adds above which parallel gathers are faster than a loop on one core; tuned
_MIN_BLOCK_WIDTH = 16  # LLVM unrolls a shorter loop over the vectors, and then cannot vectorise it
_BLOCK_WIDTH_MULTIPLE = 8  # the vectors are padded to a multiple of this count; tuned


def _pack_vectors(vectors: Array, width: int) -> Array:
    """The vectors as the first columns of a block, so that one memory access serves all of them."""
    return jax.lax.optimization_barrier(jnp.pad(vectors, ((0, width - len(vectors)), (0, 0))).T)


def _matmul_by_gather(matrix: ChunkedCSR, vectors: Array) -> Array:
    block = _pack_vectors(vectors, len(vectors))
    sums = sum(
        block.at[matrix.indices[:, k]].get(mode=PROMISE_IN_BOUNDS) * matrix.values[:, k, None]
        for k in range(CHUNK_SIZE)
    )
    return jax.ops.segment_sum(
        sums, matrix.row_indices, matrix.shape[0], indices_are_sorted=True, mode=PROMISE_IN_BOUNDS
    ).T


def _matmul_by_chunks(matrix: ChunkedCSR, vectors: Array) -> Array:
    padded_count = -(-len(vectors) // _BLOCK_WIDTH_MULTIPLE) * _BLOCK_WIDTH_MULTIPLE
    block = _pack_vectors(vectors, max(padded_count, _MIN_BLOCK_WIDTH))

    def accumulate_chunk(chunk: Array, sums: Array) -> Array:
        terms = (
            get_element(matrix.values, chunk, k) * get_element(block, get_element(matrix.indices, chunk, k))
            for k in range(CHUNK_SIZE)
        )
        i = get_element(matrix.row_indices, chunk)
        return set_element(sums, i, get_element(sums, i) + sum(terms))

    zeros = jnp.zeros((matrix.shape[0], block.shape[1]), jnp.result_type(matrix.values, vectors))
    return fused_fori_loop(matrix.starts[-1], accumulate_chunk, zeros).T[: len(vectors)]


def _matvec_by_rows(matrix: ChunkedCSR, vector: Array) -> Array:
    def compute_row(i: Array, sums: Array) -> Array:
        return set_element(sums, i, matrix.sum_row(i, jnp.multiply, vector))

    return fused_fori_loop(
        matrix.shape[0], compute_row, jnp.zeros(matrix.shape[0], jnp.result_type(matrix.values, vector))
    )


def _dispatch_matmul(matrix: ChunkedCSR, vectors: Array) -> Array:
    """vectors·Aᵀ. The loop kernels skip padding chunks."""
    if on_accelerator() or (has_many_cores() and matrix.values.size * len(vectors) > _MIN_PARALLEL_WORK):
        return _matmul_by_gather(matrix, vectors)
    if len(vectors) <= _MAX_MATVEC_COUNT:
        return jax.lax.map(functools.partial(_matvec_by_rows, matrix), vectors)
    return _matmul_by_chunks(matrix, vectors)


def _densify_rows(matrix: ChunkedCSR, rows: Array) -> Array:
    (row_count, width), count = matrix.shape, len(rows)
    output_indices = jnp.full(row_count, count).at[rows].set(jnp.arange(count), mode="drop")
    flat_indices = (output_indices[matrix.row_indices] * width)[:, None] + matrix.indices.astype(int)
    dense = jnp.zeros(count * width, matrix.values.dtype)
    dense = dense.at[flat_indices.ravel()].add(matrix.values.ravel(), mode="drop")
    return dense.reshape(count, width)[output_indices[rows]]


def _with_batching_rule(fast_fun: SparseOperation, reference_fun: SparseOperation) -> SparseOperation:
    """Under ``vmap``, merge the batch axis into the operand's first axis, so that the matrix is read once.

    ``reference_fun`` gives the same results as ``fast_fun``, and can be batched and differentiated.
    """
    batched_fun = custom_vmap(fast_fun)

    @batched_fun.def_vmap
    def batching_rule(axis_size: int, in_batched: list[Any], matrix: ChunkedCSR, operand: Array) -> tuple[Array, bool]:
        if any(jax.tree.leaves(in_batched[0])):
            in_axes = jax.tree.map(lambda batched: 0 if batched else None, tuple(in_batched))
            return jax.vmap(reference_fun, in_axes)(matrix, operand), True
        result = batched_fun(matrix, operand.reshape(-1, *operand.shape[2:]))
        return result.reshape(*operand.shape[:2], -1), True

    # Reverse mode can pass through neither a custom vmap rule nor a fused loop.
    differentiable = jax.custom_jvp(lambda matrix, operand: batched_fun(matrix, operand))
    differentiable.defjvp(functools.partial(jvp_with_symbolic_zeros, reference_fun), symbolic_zeros=True)
    return differentiable


sparse_matmul = _with_batching_rule(_dispatch_matmul, _matmul_by_gather)
take_dense_rows = _with_batching_rule(_densify_rows, _densify_rows)
