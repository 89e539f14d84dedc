"""Minimises g·Δ + Δ·H·Δ/2 from products with H."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from logreg_jax.jax_utils.batching import batched_while_loop
from logreg_jax.solvers.error_bounds import HESSIAN_ROUNDING
from logreg_jax.solvers.linalg.curvature import MIN_CURVATURE
from logreg_jax.solvers.linalg.truncation import InnerStoppingState
from logreg_jax.solvers.problem import Step


class _CGState(NamedTuple):
    solution: Array
    residual: Array
    search_direction: Array
    residual_product: Array
    stopping: InnerStoppingState


def conjugate_gradients(
    matvec: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    gradient: Array,
    stopping: InnerStoppingState,
    bound_remaining_decrease: Callable[[Array], Array],
) -> Step:
    """Truncated preconditioned CG. ``bound_remaining_decrease`` is a function of the residual −g − H·Δ."""

    def iterate(state: _CGState) -> _CGState:
        preconditioned = precondition(state.residual)
        residual_product = jnp.sum(state.residual * preconditioned)
        is_active = state.stopping.is_running & (residual_product > 0)
        beta = jnp.where(is_active, residual_product / state.residual_product, 0)
        search_direction = preconditioned + beta * state.search_direction
        product = matvec(search_direction)
        # The floor stops rounding error from causing a huge step along a direction of zero curvature.
        min_curvature = HESSIAN_ROUNDING * jnp.finfo(
            residual_product.dtype
        ).eps * residual_product + MIN_CURVATURE * jnp.sum(search_direction**2)
        length = jnp.where(
            is_active, residual_product / jnp.maximum(jnp.sum(search_direction * product), min_curvature), 0
        )
        residual = state.residual - length * product
        stopping = state.stopping.update(length * residual_product / 2, bound_remaining_decrease(residual))
        return _CGState(
            solution=state.solution + length * search_direction,
            residual=residual,
            search_direction=search_direction,
            residual_product=residual_product,
            stopping=stopping,
        )

    zeros = jnp.zeros_like(gradient)
    initial = _CGState(
        solution=zeros,
        residual=-gradient,
        search_direction=zeros,
        residual_product=jnp.full((), jnp.inf, gradient.dtype),
        stopping=stopping,
    )
    final = batched_while_loop(lambda state: state.stopping.is_running, iterate, initial)
    return Step(final.solution, final.stopping.decrease, final.stopping.gap)
