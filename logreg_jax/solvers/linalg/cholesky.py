"""Solves with a Hessian that may be singular."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.jax_utils.batching import batched_while_loop
from logreg_jax.solvers.error_bounds import HESSIAN_ROUNDING
from logreg_jax.solvers.linalg.curvature import MIN_CURVATURE

_DAMPING_GROWTH = 30  # the factor after each failed factorisation; tuned


class _DampingState(NamedTuple):
    solution: Array
    damping: Array


def get_diagonal(matrix: Array) -> Array:
    """The diagonal as a strided slice, which XLA fuses with its consumers. ``jnp.diag`` is a gather."""
    return jax.lax.slice(matrix.ravel(), (0,), (matrix.size,), (len(matrix) + 1,))


def _cholesky_solve(matrix: Array, vector: Array) -> Array:
    # The matrix is symmetric, so its transpose saves a copy into LAPACK's column order.
    factor = jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), vector)


def solve_semidefinite(matrix: Array, ridge: Array, vector: Array) -> Array:
    """(H + diag ridge + δ·diag H)⁻¹·v, for the smallest δ above rounding error at which the factorisation succeeds."""
    diagonal = abs(get_diagonal(matrix)) + ridge + MIN_CURVATURE

    def try_solve(state: _DampingState) -> _DampingState:
        solution = _cholesky_solve(matrix + jnp.diag(ridge + state.damping * diagonal + MIN_CURVATURE), vector)
        solution = jnp.where(jnp.isnan(state.solution), solution, state.solution)
        return _DampingState(solution, state.damping * _DAMPING_GROWTH)

    def should_retry(state: _DampingState) -> Array:
        return jnp.isnan(state.solution).any() & (state.damping < 1) & jnp.isfinite(jnp.sum(diagonal + vector))

    min_damping = jnp.asarray(HESSIAN_ROUNDING * jnp.finfo(matrix.dtype).eps, matrix.dtype)
    initial = _DampingState(jnp.full_like(vector, jnp.nan), min_damping)
    return batched_while_loop(should_retry, try_solve, initial).solution
