"""Solves the L1 subproblem from products with the Hessian: FISTA, and then conjugate gradients on its face."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.design import matmul
from logreg_jax.jax_utils.batching import batched_cond, batched_while_loop, tree_where
from logreg_jax.solvers.l1.faces import MAX_ROUNDS, compute_round_tolerance, solve_on_faces
from logreg_jax.solvers.l1.subproblem import Iterate, L1Subproblem, compute_l1_change, compute_proximal_update
from logreg_jax.solvers.linalg.cholesky import get_diagonal
from logreg_jax.solvers.linalg.conjugate_gradients import conjugate_gradients
from logreg_jax.solvers.linalg.curvature import MIN_CURVATURE
from logreg_jax.solvers.linalg.truncation import InnerStoppingState

_MAX_STEPS = 100  # of FISTA, before a solve on its face; tuned
_MAX_FINAL_STEPS = 400  # the same for the last step of a fit, whose accuracy the optimality test relies on
_MOMENTUM_OFFSET = 3  # Nesterov's momentum is k/(k + 3) after k steps
_LIPSCHITZ_DECAY = 0.9  # lets the step size grow again where the curvature is lower; tuned
_VIOLATION_FRACTION = 1e-3  # of the round tolerance, for the decrease that zero coordinates may still offer; tuned


class _FISTAState(NamedTuple):
    current: Iterate
    previous: Iterate
    lipschitz: Array
    steps_since_restart: Array
    step_count: Array
    stopping: InnerStoppingState


class _RoundState(NamedTuple):
    iterate: Iterate
    round_count: Array
    is_running: Array


def _run_fista(
    subproblem: L1Subproblem,
    start: Iterate,
    matvec: Callable[[Array], Array],
    inverse_diagonal: Array,
    l2: Array,
    stopping: InnerStoppingState,
    max_final_steps: int = _MAX_STEPS,
) -> _FISTAState:
    """FISTA with a step size from the observed curvature. A step that raises the objective restarts the momentum.

    ``max_final_steps`` is the limit while the decrease is small enough to end the fit.
    """
    gradient, theta, l1 = subproblem

    def iterate(state: _FISTAState) -> _FISTAState:
        current, is_running = state.current, state.stopping.is_running
        momentum = state.steps_since_restart / (state.steps_since_restart + _MOMENTUM_OFFSET)
        lookahead = jax.tree.map(lambda new, old: new + momentum * (new - old), current, state.previous)
        step_size = inverse_diagonal / state.lipschitz
        direction = compute_proximal_update(theta, lookahead.direction - step_size * lookahead.gradient, step_size * l1)
        trial = Iterate(direction, gradient + matvec(direction))

        update = direction - lookahead.direction
        squared_norm = jnp.sum(jnp.where(inverse_diagonal > 0, update**2 / inverse_diagonal, 0))
        curvature = jnp.sum(update * (trial.gradient - lookahead.gradient)) / squared_norm
        smooth_change = (direction - current.direction) * (trial.gradient + current.gradient) / 2
        penalty_change = l1 * (compute_l1_change(theta, direction) - compute_l1_change(theta, current.direction))
        decrease = -jnp.sum(smooth_change + penalty_change)
        is_accepted = is_running & (decrease >= 0)
        updated_stopping = state.stopping.update(decrease, subproblem.bound_remaining_decrease(trial, l2))
        return _FISTAState(
            current=tree_where(is_accepted, trial, current),
            previous=current,
            lipschitz=jnp.where(is_running, jnp.fmax(_LIPSCHITZ_DECAY * state.lipschitz, curvature), state.lipschitz),
            steps_since_restart=jnp.where(is_accepted, state.steps_since_restart + 1, 0),
            step_count=state.step_count + 1,
            stopping=tree_where(is_accepted, updated_stopping, state.stopping),
        )

    def should_continue(state: _FISTAState) -> Array:
        is_final = state.stopping.decrease <= stopping.decrease_tolerance
        return state.stopping.is_running & (state.step_count < jnp.where(is_final, max_final_steps, _MAX_STEPS))

    zero = jnp.zeros((), gradient.dtype)
    initial = _FISTAState(
        current=start,
        previous=start,
        lipschitz=zero + 1,
        steps_since_restart=zero,
        step_count=jnp.int32(0),
        stopping=stopping,
    )
    return batched_while_loop(should_continue, iterate, initial)


def solve_by_fista_and_cg(
    subproblem: L1Subproblem,
    start: Iterate,
    matvec: Callable[[Array], Array],
    inverse_diagonal: Array,
    l2: Array,
    stopping: InnerStoppingState,
) -> Iterate:
    """The minimiser for the H that ``matvec`` applies. ``inverse_diagonal`` holds the reciprocals of its diagonal."""
    # Sign changes can block the step on the face, so that step is no reliable measure of the remaining decrease.
    fista = _run_fista(subproblem, start, matvec, inverse_diagonal, l2, stopping, _MAX_FINAL_STEPS)

    def solve_on_face() -> Iterate:
        is_free, gradient = subproblem.get_face(fista.current)
        scaling = jnp.where(is_free, inverse_diagonal, 0)
        cg_stopping = stopping._replace(is_running=fista.stopping.is_running)

        def bound_remaining_decrease(residual: Array) -> Array:
            return jnp.sum(abs(residual * (subproblem.theta + fista.current.direction)))

        step = conjugate_gradients(matvec, lambda v: scaling * v, gradient, cg_stopping, bound_remaining_decrease)
        return subproblem.search_on_face(fista.current, step.direction, matvec)[0]

    return batched_cond(fista.stopping.is_running, solve_on_face, fista.current)


def solve_by_fista_and_cholesky(
    subproblem: L1Subproblem, hessian: Array, l2: Array, stopping: InnerStoppingState
) -> Iterate:
    """The minimiser for H = hessian + diag l2, whose faces can be solved exactly."""
    inverse_diagonal = 1 / (abs(get_diagonal(hessian)) + l2 + MIN_CURVATURE)

    def matvec(v: Array) -> Array:
        return matmul(v, hessian) + l2 * v

    def run_round(state: _RoundState) -> _RoundState:
        start, round_count, is_running = state
        fista = _run_fista(subproblem, start, matvec, inverse_diagonal, l2, stopping._replace(is_running=is_running))
        end, is_face_minimiser = solve_on_faces(subproblem, hessian, l2, fista.current, round_count)
        violations = inverse_diagonal * jnp.maximum(abs(end.gradient) - subproblem.l1, 0) ** 2
        total_violation = jnp.where(subproblem.get_face(end)[0], 0, violations).sum()
        decrease = subproblem.compute_decrease(end)
        tolerance = compute_round_tolerance(stopping, decrease)
        has_stalled = (round_count > 0) & (decrease - subproblem.compute_decrease(start) <= tolerance)
        is_done = (is_face_minimiser & (total_violation <= _VIOLATION_FRACTION * tolerance)) | has_stalled
        is_done &= stopping.is_certified(decrease, subproblem.bound_remaining_decrease(end, l2))
        return _RoundState(
            iterate=tree_where(is_running, end, start),
            round_count=round_count + 1,
            is_running=is_running & ~is_done & (round_count < MAX_ROUNDS),
        )

    initial = _RoundState(iterate=subproblem.zero_iterate, round_count=jnp.int32(0), is_running=stopping.is_running)
    return batched_while_loop(lambda state: state.is_running, run_round, initial).iterate
