"""Solves the L1 subproblem for a stored Hessian, by coordinate descent and Cholesky solves on orthant faces."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap

from logreg_jax.jax_utils.batching import tree_where
from logreg_jax.jax_utils.fused_loop import find_nonzero_indices, fused_fori_loop
from logreg_jax.solvers.error_bounds import HESSIAN_ROUNDING
from logreg_jax.solvers.l1.epochs import Displacement, run_epochs
from logreg_jax.solvers.l1.faces import MAX_ROUNDS, compute_round_tolerance, solve_on_faces
from logreg_jax.solvers.l1.interior_point import solve_by_interior_point
from logreg_jax.solvers.l1.subproblem import Iterate, L1Subproblem, compute_proximal_update
from logreg_jax.solvers.linalg.cholesky import get_diagonal
from logreg_jax.solvers.linalg.curvature import MIN_CURVATURE
from logreg_jax.solvers.linalg.truncation import InnerStoppingState

_ACTIVATION_THRESHOLD = 0.99  # a zero coordinate is active once its gradient reaches this fraction of its L1 weight
_RIDGE_RATE_DIVISOR = 10  # a safety factor on the convergence rate that the ridge implies; tuned
_MAX_RATE = 1e-2  # the largest fraction of the remaining decrease that an epoch is assumed to achieve; tuned
_MAX_RELATIVE_RATE = 1e-5  # the same, for the test relative to the decrease so far; tuned
_INTERMEDIATE_SLACK, _FINAL_SLACK = 50, 10  # a step that will be tested again may be less accurate than the last
_SOLVE_OVERHEAD_NS, _CUBED_SIZE_PER_NS = 25_000, 170  # a model of the time of a Cholesky solve
_UPDATE_OVERHEAD_NS, _ENTRIES_PER_NS = 8, 20  # a model of the time of a coordinate update
_MAX_ROBUST_ROUNDS = 3  # one round before the interior-point solve, one from its result, and one more


class _EpochProgress(NamedTuple):
    iteration_count: Array
    is_converged: Array


class _DescentResult(NamedTuple):
    """``has_inactive_violation`` is whether a coordinate outside the active set violates the optimality conditions."""

    iterate: Iterate
    is_converged: Array
    has_inactive_violation: Array


class _RoundState(NamedTuple):
    iterate: Iterate
    decrease: Array
    round_count: Array
    is_done: Array


def _descend_on_active_set(
    subproblem: L1Subproblem, hessian: Array, l2: Array, initial: Iterate, stopping: InnerStoppingState
) -> _DescentResult:
    """Run epochs until one gives a negligible decrease, or an exact solve would have been cheaper."""
    size, tolerance = len(l2), stopping.decrease_tolerance
    curvature = jnp.maximum(get_diagonal(hessian) + l2, MIN_CURVATURE)
    inverse_curvature, threshold = 1 / curvature, subproblem.l1 / curvature
    # With low curvature an epoch achieves a small fraction of the remaining decrease. The ridge, or else rounding
    # error, bounds that rate from below.
    rate = jnp.min(l2 * inverse_curvature / _RIDGE_RATE_DIVISOR, where=subproblem.l1 > 0, initial=_MAX_RATE)
    rate = jnp.maximum(rate, HESSIAN_ROUNDING * jnp.finfo(l2.dtype).eps)
    is_active = (subproblem.theta != 0) | (initial.direction != 0)
    is_active |= abs(initial.gradient) >= _ACTIVATION_THRESHOLD * subproblem.l1
    active_indices, active_count = find_nonzero_indices(is_active)

    def to_iterate(displacement: Displacement) -> Iterate:
        return Iterate(displacement.direction, subproblem.gradient + displacement.image + l2 * displacement.direction)

    def compute_derivatives(displacement: Displacement, line: Displacement) -> tuple[Array, Array]:
        derivative = jnp.sum(line.direction * to_iterate(displacement).gradient)
        return derivative, jnp.sum(line.direction * (line.image + l2 * line.direction))

    def update_coordinate(k: Array, state: Displacement) -> Displacement:
        j = active_indices[k]
        old = state.direction[j]
        gradient = state.image[j] + (subproblem.gradient[j] + l2[j] * old)
        new = compute_proximal_update(subproblem.theta[j], old - gradient * inverse_curvature[j], threshold[j])
        return Displacement(state.direction.at[j].set(new), state.image + (new - old) * hessian[j])

    def is_negligible(coordinate_decreases: Array, displacement: Displacement) -> Array:
        """Relative to the tolerance, or to the decrease so far."""
        decrease = subproblem.compute_decrease(to_iterate(displacement))
        slack = jnp.where(decrease > tolerance, _INTERMEDIATE_SLACK, _FINAL_SLACK)
        return coordinate_decreases.sum() <= rate * tolerance + slack * jnp.minimum(rate, _MAX_RELATIVE_RATE) * decrease

    def run_epoch(
        start: Displacement, previous_end: Displacement, _: Array, progress: _EpochProgress
    ) -> tuple[Displacement, _EpochProgress]:
        end = fused_fori_loop(active_count, update_coordinate, start)
        is_converged = is_negligible(curvature * (end.direction - previous_end.direction) ** 2, end)
        iterate = to_iterate(end)
        restricted = iterate._replace(gradient=jnp.where(is_active, iterate.gradient, 0))
        bound = subproblem.bound_remaining_decrease(restricted, l2)
        is_converged &= stopping.is_certified(subproblem.compute_decrease(iterate), bound)
        return end, _EpochProgress(progress.iteration_count + 1, is_converged)

    solve_time = _SOLVE_OVERHEAD_NS + size**3 / _CUBED_SIZE_PER_NS
    max_epochs = solve_time / ((active_count + 1) * (_UPDATE_OVERHEAD_NS + size / _ENTRIES_PER_NS))
    end, progress = run_epochs(
        subproblem,
        Displacement(initial.direction, initial.gradient - subproblem.gradient - l2 * initial.direction),
        _EpochProgress(iteration_count=jnp.int32(0), is_converged=jnp.asarray(False)),
        cond_fun=lambda progress: ~progress.is_converged & (progress.iteration_count < max_epochs),
        epoch_fun=run_epoch,
        derivatives_fun=compute_derivatives,
    )
    iterate = to_iterate(end)
    violations = jnp.where(is_active, 0, inverse_curvature * jnp.maximum(abs(iterate.gradient) - subproblem.l1, 0) ** 2)
    return _DescentResult(iterate, progress.is_converged, ~is_negligible(violations, end))


@sequential_vmap
def solve_approximately(subproblem: L1Subproblem, hessian: Array, l2: Array, is_active: Array) -> Array:
    """Δ from one round of epochs, with no exact solve."""
    initial, zero = subproblem.zero_iterate, jnp.zeros((), l2.dtype)
    stopping = InnerStoppingState.init(zero, zero, is_active)
    return jax.lax.cond(
        is_active, lambda: _descend_on_active_set(subproblem, hessian, l2, initial, stopping).iterate, lambda: initial
    ).direction


def _solve_subproblem(
    is_robust: bool, subproblem: L1Subproblem, hessian: Array, l2: Array, stopping: InnerStoppingState
) -> Iterate:
    """The minimiser for H = hessian + diag l2, accurate to a small fraction of ``stopping.decrease_tolerance``.

    If ``is_robust``, an interior-point method supplies the start of the second round.
    """

    def restart(start: Iterate) -> Iterate:
        solution = solve_by_interior_point(subproblem, hessian, l2, stopping.objective)
        return tree_where(subproblem.compute_decrease(solution) > subproblem.compute_decrease(start), solution, start)

    def run_round(state: _RoundState) -> _RoundState:
        start = state.iterate
        if is_robust:
            start = jax.lax.cond(state.round_count == 1, restart, lambda start: start, start)
        descent = _descend_on_active_set(subproblem, hessian, l2, start, stopping)
        descent_decrease = subproblem.compute_decrease(descent.iterate)

        def solve_exactly() -> tuple[Iterate, Array, Array]:
            end, is_face_minimiser = solve_on_faces(subproblem, hessian, l2, descent.iterate, state.round_count)
            decrease = subproblem.compute_decrease(end)
            tolerance = compute_round_tolerance(stopping, decrease)
            has_stalled = (state.round_count > 0) & (decrease - state.decrease <= tolerance)
            return end, decrease, (is_face_minimiser & (decrease - descent_decrease <= tolerance)) | has_stalled

        end, decrease, is_done = jax.lax.cond(
            descent.is_converged, lambda: (descent.iterate, descent_decrease, descent.is_converged), solve_exactly
        )
        bound = subproblem.bound_remaining_decrease(end, l2)
        is_done &= ~descent.has_inactive_violation & stopping.is_certified(decrease, bound)
        return _RoundState(iterate=end, decrease=decrease, round_count=state.round_count + 1, is_done=is_done)

    initial = _RoundState(
        iterate=subproblem.zero_iterate,
        decrease=jnp.zeros_like(stopping.decrease),
        round_count=jnp.int32(0),
        is_done=~stopping.is_running,
    )
    max_rounds = _MAX_ROBUST_ROUNDS if is_robust else MAX_ROUNDS
    final = jax.lax.while_loop(lambda state: ~state.is_done & (state.round_count < max_rounds), run_round, initial)
    return final.iterate


# Batch elements run in sequence, because each needs its own number of epochs.
solve_by_coordinate_descent = sequential_vmap(functools.partial(_solve_subproblem, False))
solve_by_robust_descent = sequential_vmap(functools.partial(_solve_subproblem, True))
