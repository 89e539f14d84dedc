"""Solves the L1 subproblem by a primal-dual interior-point method, whose step count does not depend on conditioning.

With θ + Δ = w⁺ − w⁻ and the subgradient ξ, it follows g + H·Δ + ξ = 0 and w⁺·(l1 − ξ) = w⁻·(l1 + ξ) = μ as μ → 0.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.design import matmul
from logreg_jax.solvers.l1.subproblem import Iterate, L1Subproblem
from logreg_jax.solvers.linalg.cholesky import get_diagonal, solve_semidefinite

_MAX_STEPS = 80  # only a safeguard, since the step count does not depend on conditioning
_BOUNDARY_FRACTION = 0.99  # of the longest step that keeps every variable positive
_MIN_CENTRING = 0.02  # μ over the mean complementarity, after a full step
_INFEASIBILITY_EXPONENT = 0.5  # of eps, for the remaining infeasibility at which to stop; tuned
_ZERO_EXPONENT = 0.75  # of eps, for the relative L1 term of a coefficient that may be set to zero; tuned


class _InteriorPointState(NamedTuple):
    """``parts`` stacks w⁺ and w⁻, and ``slacks`` stacks l1 − ξ and l1 + ξ."""

    direction: Array
    parts: Array
    slacks: Array
    infeasibility: Array  # the fraction of the initial residual of g + H·Δ + ξ = 0 that is left
    length: Array
    step_count: Array


def solve_by_interior_point(subproblem: L1Subproblem, hessian: Array, l2: Array, objective: Array) -> Iterate:
    """The minimiser for H = hessian + diag l2, to the rounding error of ``objective``, with exact zeros."""
    gradient, theta, l1 = subproblem
    is_penalised, signs, eps = l1 > 0, jnp.array([[1], [-1]], theta.dtype), jnp.finfo(theta.dtype).eps

    def compute_gradient(direction: Array) -> Array:
        return gradient + matmul(direction, hessian) + l2 * direction

    def compute_duality_gap(state: _InteriorPointState) -> Array:
        return jnp.sum((state.parts * state.slacks).sum(axis=0), where=is_penalised)

    def is_running(state: _InteriorPointState) -> Array:
        is_feasible = state.infeasibility <= eps**_INFEASIBILITY_EXPONENT
        is_solved = (compute_duality_gap(state) <= eps * objective) & is_feasible
        return ~is_solved & (state.step_count < _MAX_STEPS)

    def take_step(state: _InteriorPointState) -> _InteriorPointState:
        direction, parts, slacks = state.direction, state.parts, state.slacks
        centring = jnp.maximum((1 - state.length) ** 2, _MIN_CENTRING)
        mu = centring * compute_duality_gap(state) / (2 * is_penalised.sum(dtype=theta.dtype))
        centring_update = mu / slacks - parts
        barrier_curvature = jnp.where(is_penalised, 1 / (parts / slacks).sum(axis=0), 0)
        residual = compute_gradient(direction) + (slacks[1] - slacks[0]) / 2
        target = jnp.where(is_penalised, centring_update[0] - centring_update[1], 0)
        direction_update = solve_semidefinite(hessian, l2 + barrier_curvature, barrier_curvature * target - residual)
        slack_update = -signs * (barrier_curvature * (direction_update - target))[None]
        part_update = jnp.where(is_penalised[None], centring_update - parts / slacks * slack_update, 0)
        max_relative_decrease = jnp.maximum(-slack_update / slacks, -part_update / parts).max()
        length = _BOUNDARY_FRACTION / jnp.maximum(max_relative_decrease, _BOUNDARY_FRACTION)
        return _InteriorPointState(
            direction=direction + length * direction_update,
            parts=parts + length * part_update,
            slacks=slacks + length * slack_update,
            infeasibility=(1 - length) * state.infeasibility,
            length=length,
            step_count=state.step_count + 1,
        )

    slacks, one = jnp.tile(jnp.where(is_penalised, l1, 1), (2, 1)), jnp.ones((), theta.dtype)
    parts = jnp.maximum(signs * theta[None], 0) + objective / len(theta) / slacks
    initial = _InteriorPointState(
        direction=0 * theta, parts=parts, slacks=slacks, infeasibility=one, length=one / 2, step_count=jnp.int32(0)
    )
    final = jax.lax.while_loop(is_running, take_step, initial)
    curvature, magnitude = get_diagonal(hessian) + l2, abs(theta + final.direction)
    is_zero = is_penalised & (curvature * magnitude < final.slacks.min(axis=0))
    is_zero &= l1 * magnitude < eps**_ZERO_EXPONENT * objective
    direction = jnp.where(is_zero, -theta, final.direction)
    return Iterate(direction, compute_gradient(direction))
