"""Exact steps for the L1 subproblem with a stored Hessian, once a first-order method has estimated the signs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.design import matmul
from logreg_jax.solvers.l1.subproblem import Iterate, L1Subproblem
from logreg_jax.solvers.linalg.cholesky import solve_semidefinite
from logreg_jax.solvers.linalg.truncation import InnerStoppingState

MAX_ROUNDS = 12  # alternations of a first-order method and exact solves; tuned
_FACES_PER_ROUND = 8  # each round may solve on this many more faces than the previous one; tuned
_TOLERANCE_FRACTION = 0.1  # a round's decrease is negligible below this fraction of the decrease tolerance; tuned
_DECREASE_FRACTION = 1e-3  # or below this fraction of the total decrease; tuned


class _FaceState(NamedTuple):
    iterate: Iterate
    is_face_minimiser: Array
    solve_count: Array


def compute_round_tolerance(stopping: InnerStoppingState, total_decrease: Array) -> Array:
    """The largest decrease of one round that counts as no progress."""
    return jnp.maximum(_TOLERANCE_FRACTION * stopping.decrease_tolerance, _DECREASE_FRACTION * total_decrease)


def solve_on_faces(
    subproblem: L1Subproblem, hessian: Array, l2: Array, start: Iterate, round_index: Array
) -> tuple[Iterate, Array]:
    """Fix coordinates at zero until a face's minimiser is reached, and return whether it was.

    First-order steps between the solves would only free those coordinates again.
    """

    def solve_on_face(state: _FaceState) -> _FaceState:
        is_free, gradient = subproblem.get_face(state.iterate)
        update = -solve_semidefinite(jnp.where(is_free[:, None] & is_free[None], hessian, 0), l2 + ~is_free, gradient)
        iterate, is_minimiser = subproblem.search_on_face(state.iterate, update, lambda v: matmul(v, hessian) + l2 * v)
        return _FaceState(iterate, is_minimiser, state.solve_count + 1)

    initial = _FaceState(iterate=start, is_face_minimiser=jnp.asarray(False), solve_count=jnp.int32(0))
    max_solves = 1 + _FACES_PER_ROUND * round_index
    final = jax.lax.while_loop(
        lambda state: ~state.is_face_minimiser & (state.solve_count < max_solves), solve_on_face, initial
    )
    return final.iterate, final.is_face_minimiser
