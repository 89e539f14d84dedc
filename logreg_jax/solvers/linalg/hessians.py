"""The loss's Hessian in θ.ravel(), as a matrix: Σ H_i ⊗ u_i·u_iᵀ, with H_i row i's Hessian in its logits."""

import functools
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from logreg_jax.design import (
    Design,
    SparseMatrix,
    compute_half_gram,
    estimate_sparse_gram_cost,
    matmul,
    matmul_transposed,
)
from logreg_jax.jax_utils.backend import on_accelerator
from logreg_jax.solvers.linalg.curvature import Curvature
from logreg_jax.solvers.problem import Problem

FOLDS_AXIS = "folds"
"""The name of the ``vmap`` axis over which folds can pool their Hessians."""

_BLOCK_ENTRIES = 2**17  # bounds the temporary products of a block of rows; tuned
_MIN_BLOCK_ROWS = 128  # on a CPU; tuned
ACCELERATOR_BLOCK_ROWS = 4096  # the minimum on an accelerator; tuned
_DENSIFIED_ROW_COST = 2  # sparse rows that are made dense cost about twice as much as dense ones


def _enumerate_pairs(count: int, diagonal_offset: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs (i, j) with i + diagonal_offset ≤ j, and a symmetric table of each pair's index."""
    i, j = np.triu_indices(count, diagonal_offset)
    pair_indices = np.zeros((count, count), np.int32)
    pair_indices[i, j] = pair_indices[j, i] = np.arange(len(i))
    return i, j, pair_indices


def _should_pair_features(n_logits: int, width: int) -> bool:
    """Whether there are fewer pairs of features than there are features times pairs of classes."""
    return width < n_logits * (n_logits - 1)


def get_factor_width(n_logits: int, width: int) -> int:
    """The number of temporary products for each row, which form the operands of the matrix product."""
    pair_count = max(n_logits * (n_logits - 1) // 2, 1)
    return pair_count + width * (width + 1) // 2 if _should_pair_features(n_logits, width) else pair_count * width


def _is_sparse_gram_cheaper(row_count: int, width: int, n_logits: int, n_stored: int | None) -> bool:
    """Whether the sparse Gram kernel costs less than making the rows dense."""
    return (
        n_logits == 1
        and n_stored is not None
        and estimate_sparse_gram_cost(row_count, width, n_stored) < _DENSIFIED_ROW_COST * row_count * width**2
    )


def estimate_hessian_cost(row_count: int, width: int, n_logits: int, n_stored: int | None) -> float:
    """The cost of ``compute_hessian``, in multiply-adds."""
    if n_stored is not None and _is_sparse_gram_cheaper(row_count, width, n_logits, n_stored):
        return estimate_sparse_gram_cost(row_count, width, n_stored)
    return row_count * (n_logits * width) ** 2


def _uses_sparse_gram(problem: Problem) -> bool:
    design = problem.design
    return isinstance(design, SparseMatrix) and _is_sparse_gram_cheaper(
        *design.shape, problem.shape[0], design.n_stored
    )


def _compute_block_sums(columns: Array, curvature: Curvature, matmul_precision: str | None) -> Array:
    """Over a block of rows, whose transpose is ``columns``: with many classes, Σ c_k·c_l·u·uᵀ for each pair k < l."""
    if curvature.cross is None:
        scaled = jnp.sqrt(curvature.diagonal) * columns
        return matmul_transposed(scaled, scaled, matmul_precision)
    first, second, _ = _enumerate_pairs(len(curvature.cross), 1)
    weights = curvature.cross[first] * curvature.cross[second]
    if _should_pair_features(len(curvature.cross), len(columns)):
        first, second, _ = _enumerate_pairs(len(columns), 0)
        return matmul_transposed(columns[first] * columns[second], weights, matmul_precision)
    return matmul_transposed(
        (weights[:, None] * columns[None]).reshape(-1, columns.shape[1]), columns, matmul_precision
    )


def _assemble_hessian(sums: Array, n_logits: int, width: int) -> Array:
    """The Hessian from ``_compute_block_sums``.

    A shift of all logits changes nothing, so each class's own block is minus the sum of its blocks with the rest.
    """
    if n_logits == 1:
        return sums
    if _should_pair_features(n_logits, width):
        by_pair = sums.T[:, _enumerate_pairs(width, 0)[2]]
    else:
        by_pair = sums.reshape(-1, width, width)
    is_diagonal = np.eye(n_logits, dtype=bool)[..., None, None]
    off_diagonal = jnp.where(is_diagonal, 0, by_pair[_enumerate_pairs(n_logits, 1)[2]])
    blocks = jnp.where(is_diagonal, off_diagonal.sum(axis=1, keepdims=True), -off_diagonal)
    return blocks.transpose(0, 2, 1, 3).reshape(n_logits * width, -1)


def _gather_rows(logits: Array, weights: Array, rows: Array) -> tuple[Array, Array]:
    """The logits and weights of ``rows``. An out-of-bounds index is padding, and gets weight 0."""
    return logits.at[:, rows].get(mode="clip"), weights.at[rows].get(mode="fill", fill_value=0)


def _accumulate_block_sums(
    design: Design,
    logits: Array,
    weights: Array,
    rows: Array,
    matmul_precision: str | None,
    curvature_fun: Callable[[Array, Array], Curvature] = Curvature.from_logits,
) -> Array:
    """``_compute_block_sums`` over these rows, a block at a time, so that the memory needed does not grow with n."""
    n, width = design.shape

    def sum_block(rows: Array) -> Array:
        return _compute_block_sums(
            design.take_rows(rows).T, curvature_fun(*_gather_rows(logits, weights, rows)), matmul_precision
        )

    min_block_rows = ACCELERATOR_BLOCK_ROWS if on_accelerator() else max(_MIN_BLOCK_ROWS, 2 * width)
    block_count = -(-len(rows) // max(_BLOCK_ENTRIES // get_factor_width(len(logits), width), min_block_rows))
    blocks = jnp.pad(rows, (0, -len(rows) % block_count), constant_values=n).reshape(block_count, -1)
    zeros = jnp.zeros_like(jax.eval_shape(sum_block, blocks[0]))
    return design.shards.sum(jax.lax.scan(lambda total, rows: (total + sum_block(rows), None), zeros, blocks)[0])


def _compute_half_hessian(design: Design, logits: Array, weights: Array, rows: Array) -> Array:
    """For two classes and a sparse design, M such that M + Mᵀ is the Hessian of ``rows``."""
    return compute_half_gram(
        cast(SparseMatrix, design).rows, rows, Curvature.from_logits(*_gather_rows(logits, weights, rows)).diagonal[0]
    )


def compute_differentiable_hessian(problem: Problem, logits: Array, matmul_precision: str | None = None) -> Array:
    rows = jnp.arange(len(problem.weights))
    return _assemble_hessian(
        _accumulate_block_sums(problem.design, logits, problem.weights, rows, matmul_precision), *problem.shape
    )


def compute_hessian(problem: Problem, logits: Array, matmul_precision: str | None = None) -> Array:
    """The Hessian by the fastest kernel, which may not support reverse-mode differentiation."""
    if not _uses_sparse_gram(problem):
        return compute_differentiable_hessian(problem, logits, matmul_precision)
    half = _compute_half_hessian(problem.design, logits, problem.weights, jnp.arange(len(problem.weights)))
    return half + half.T


def compute_score_products(problem: Problem, logits: Array, weights: Array) -> Array:
    """Σ weight·g·gᵀ over the rows' gradients g. With many classes that has the form of minus a Hessian."""

    def compute_outer_products(logit_gradients: Array, weights: Array) -> Curvature:
        return Curvature(
            weights[None] * logit_gradients**2,
            jnp.sqrt(weights)[None] * logit_gradients if len(logit_gradients) > 1 else None,
        )

    logit_gradients = jax.grad(problem._replace(weights=jnp.ones_like(weights)).loss)(logits)
    sums = _accumulate_block_sums(
        problem.design, logit_gradients, weights, jnp.arange(len(weights)), None, compute_outer_products
    )
    return _assemble_hessian(sums if len(logit_gradients) == 1 else -sums, *problem.shape)


def compute_pooled_hessian(problem: Problem, logits: Array, matmul_precision: str | None) -> tuple[Array, Array, Array]:
    """Nearly ``compute_hessian``, for folds whose held-out rows partition the data, at the cost of about one fold.

    Each fold sums over its held-out rows, at the mean logits of the folds that train on them, and receives the
    other folds' sums. The folds' fits differ most on rows of high leverage, so each takes those at its own logits.
    Also returns the logits and the weights at which the result is the exact Hessian.
    """
    assert problem.pool is not None
    fold_count = jax.lax.axis_size(FOLDS_AXIS)

    def combine_folds(fold_weights: Array, part: Array) -> Array:
        parts = jax.lax.all_gather(part, FOLDS_AXIS).reshape(fold_count, -1)
        return matmul(fold_weights.astype(part.dtype), parts).reshape(part.shape)

    average_folds = functools.partial(combine_folds, jnp.full(fold_count, 1 / (fold_count - 1)))
    sum_other_folds = functools.partial(combine_folds, jnp.arange(fold_count) != jax.lax.axis_index(FOLDS_AXIS))
    mean_logits = average_folds(jnp.where(problem.weights[None] > 0, logits, 0))
    mean_weights = average_folds(problem.weights)
    own_rows = problem.pool.own_rows
    reference = mean_logits.at[:, own_rows].set(logits[:, own_rows]), mean_weights
    if not _uses_sparse_gram(problem):
        shared_sums = _accumulate_block_sums(
            problem.design, mean_logits, mean_weights, problem.pool.shared_rows, matmul_precision
        )
        own_sums = _accumulate_block_sums(
            problem.design, logits, problem.weights, problem.pool.own_rows, matmul_precision
        )
        return _assemble_hessian(sum_other_folds(shared_sums) + own_sums, *problem.shape), *reference
    # The sparse kernel skips padding, so one compiled loop can serve both sets of rows.
    length = max(map(len, problem.pool))
    rows = [jnp.pad(part, (0, length - len(part)), constant_values=len(mean_weights)) for part in problem.pool]
    stacked_inputs = map(jnp.stack, ([mean_logits, logits], [mean_weights, problem.weights], rows))
    shared_sums, own_sums = jax.vmap(functools.partial(_compute_half_hessian, problem.design))(*stacked_inputs)
    half = sum_other_folds(shared_sums) + own_sums
    return half + half.T, *reference


def compute_partial_hessian(
    problem: Problem, logits: Array, coordinates: Array, matmul_precision: str | None = None
) -> Array:
    """The rows and columns of ``compute_hessian`` at these coordinates."""
    classes, features = jnp.divmod(coordinates, problem.shape[1])
    columns = problem.design.take_columns(features)
    diagonal, cross = Curvature.from_logits(logits, problem.weights)
    hessian = matmul_transposed((diagonal if cross is None else diagonal[classes]) * columns, columns, matmul_precision)
    if cross is not None:
        cross_columns = cross[classes] * columns
        hessian = jnp.where(
            classes[:, None] == classes[None],
            hessian,
            -matmul_transposed(cross_columns, cross_columns, matmul_precision),
        )
    return problem.design.shards.sum(hessian)
