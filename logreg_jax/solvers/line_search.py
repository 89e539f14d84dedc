"""The backtracking line search that safeguards every Newton step."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from logreg_jax.jax_utils.batching import batched_cond, batched_while_loop
from logreg_jax.solvers.l1.subproblem import compute_l1_change
from logreg_jax.solvers.problem import Point, Problem, Step

_MAX_TRIALS = 40  # each trial at least halves the length, so these reach 1e-12 of the full step
_OBJECTIVE_ROUNDING = 8  # the relative error of a computed objective, in units of eps; tuned
_SUFFICIENT_DECREASE = 1e-3  # Armijo's condition, as a fraction of the predicted decrease
_MIN_SHRINK_FACTOR, _MAX_SHRINK_FACTOR = 0.1, 0.5  # the usual safeguards on quadratic interpolation
# A smaller relative increase may be rounding error, which cancellation between large coefficients magnifies.
_OBJECTIVE_NOISE = {"float32": 1.4e-5, "float64": 1e-8}


class _SearchState(NamedTuple):
    point: Point
    length: Array
    trial_count: Array
    is_running: Array


def estimate_rounding_error(objective: Array) -> Array:
    return _OBJECTIVE_ROUNDING * jnp.finfo(objective.dtype).eps * objective


def _estimate_increase(problem: Problem, start: Point, end: Point) -> Array:
    """The objective's change by the trapezoid rule on its gradients, which avoids cancellation between its values."""
    displacement = end.theta - start.theta
    terms = displacement * (problem.smooth_gradient(start) + problem.smooth_gradient(end)) / 2
    return jnp.sum(terms if problem.l1 is None else terms + problem.l1 * compute_l1_change(start.theta, displacement))


def line_search(problem: Problem, start: Point, step: Step, is_active: Array) -> Point:
    """Backtrack from the full step until the objective falls by a fraction of the predicted decrease.

    The last trial has length zero, so the result is never worse than ``start``.
    """
    # Saturated rows have no curvature, so a step can be too long by more orders of magnitude than halving covers.
    safe_length = (1 + abs(start.theta).max()) / abs(step.direction).max()

    def try_step(state: _SearchState) -> _SearchState:
        length = state.length
        trial = problem.evaluate(jnp.where(length > 0, start.theta + length * step.direction, start.theta))
        increase, predicted_decrease = trial.objective - start.objective, length * step.predicted_decrease
        max_increase = estimate_rounding_error(start.objective) - _SUFFICIENT_DECREASE * predicted_decrease
        is_within_noise = (
            (length > 0)
            & (increase > max_increase)
            & (increase < _OBJECTIVE_NOISE[increase.dtype.name] * start.objective)
        )
        increase = batched_cond(is_within_noise, lambda: _estimate_increase(problem, start, trial), increase)
        is_rejected = (length > 0) & ~(increase <= max_increase)
        shrink_factor = jnp.clip(
            jnp.nan_to_num(predicted_decrease / (increase + 2 * predicted_decrease)),
            _MIN_SHRINK_FACTOR,
            _MAX_SHRINK_FACTOR,
        )
        shrink_factor *= state.trial_count < _MAX_TRIALS
        next_length = jnp.fmin(shrink_factor * length, jnp.sqrt(length * safe_length))
        return _SearchState(
            point=trial,
            length=jnp.where(is_rejected, next_length, length),
            trial_count=state.trial_count + 1,
            is_running=is_rejected,
        )

    initial = _SearchState(
        point=start, length=is_active.astype(start.theta.dtype), trial_count=jnp.int32(0), is_running=jnp.asarray(True)
    )
    return batched_while_loop(lambda state: state.is_running, try_step, initial).point
