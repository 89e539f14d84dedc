"""Detects an unpenalised ray along which the loss keeps decreasing, so that it has no minimiser."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.model import expand_binary_logits
from logreg_jax.solvers.problem import Point, Problem, Step

_SATURATION_THRESHOLD = 1e-9  # of a row's logit gradient, relative to the predicted decrease; tuned
_MIN_RAY_MARGIN = 0.1  # a Newton step along a ray raises some margin by about 1
_RAY_TOLERANCE_EXPONENT = 0.3  # of eps, for the relative margin decrease that counts as rounding error; tuned
_MIN_RELATIVE_MARGIN = 0.01  # a row with a smaller relative margin change does not lie along the ray; tuned
_OPPOSITION_THRESHOLD = 0.7  # the total directional derivative relative to one row's, at least 1 along a ray; tuned


class SeparationFlags(NamedTuple):
    """``step_is_opposed`` is evidence against a ray: other rows oppose the row whose margin changes most."""

    step_is_ray: Array
    theta_is_ray: Array
    step_is_opposed: Array

    @classmethod
    def all_false(cls) -> SeparationFlags:
        return cls(*[jnp.asarray(False)] * 3)


def compute_separation_flags(problem: Problem, point: Point, step: Step) -> SeparationFlags:
    logit_gradients = jax.grad(problem.loss)(point.logits)
    # A row whose loss is already negligible, such as an extreme outlier, cannot be the cause of the step.
    is_unsaturated = abs(logit_gradients).sum(axis=0) > _SATURATION_THRESHOLD * abs(step.predicted_decrease)
    y, shards = problem.targets, problem.design.shards
    y = jnp.concatenate([1 - y, y]) if len(y) == 1 else y

    def check_direction(direction: Array) -> tuple[Array, Array, Array]:
        """Whether the unpenalised part raises a margin and, up to rounding error, lowers none.

        Also returns each row's absolute directional derivative, and its margin change relative to the largest.
        """
        logit_changes = problem.design.forward(jnp.where(problem.unpenalised, direction, 0))
        dz = expand_binary_logits(logit_changes)
        margins = jnp.where(is_unsaturated, dz.max(axis=0) - dz.min(axis=0), 0)
        # Far along the ray, a row's loss grows at the rate max(dz) − y·dz.
        loss_growth_rate = jnp.max(
            (y * (dz.max(axis=0, keepdims=True) - dz)).sum(axis=0), where=problem.weights > 0, initial=0
        )
        max_margin = shards.max(margins.max())
        tolerance = jnp.finfo(dz.dtype).eps ** _RAY_TOLERANCE_EXPONENT * max_margin
        is_ray = (max_margin > _MIN_RAY_MARGIN) & (shards.max(loss_growth_rate) <= tolerance)
        return is_ray, abs((logit_gradients * logit_changes).sum(axis=0)), margins / max_margin

    is_ray, row_derivatives, margins = jax.vmap(check_direction)(jnp.stack([step.direction, point.theta]))
    explains_decrease = (
        shards.sum(row_derivatives[0].sum(where=margins[0] > _MIN_RELATIVE_MARGIN)) > step.predicted_decrease
    )
    max_margin_derivative = shards.max(
        row_derivatives[0].max(where=margins[0] == shards.max(margins[0].max()), initial=0)
    )
    # Along a ray every row's loss falls, so the total derivative, twice the predicted decrease, is at least any row's.
    return SeparationFlags(
        step_is_ray=is_ray[0] & explains_decrease,
        theta_is_ray=is_ray[1],
        step_is_opposed=2 * step.predicted_decrease < _OPPOSITION_THRESHOLD * max_margin_derivative,
    )
