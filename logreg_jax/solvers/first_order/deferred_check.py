"""The optimality test for solvers whose own steps cost far less than a Newton step."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from logreg_jax.jax_utils.batching import batched_cond
from logreg_jax.losses import cross_entropy
from logreg_jax.solvers.driver import Method
from logreg_jax.solvers.linalg.curvature import Curvature
from logreg_jax.solvers.problem import Point, Problem, Step
from logreg_jax.solvers.termination import get_tolerance_floor

_ESTIMATE_MARGIN = 2  # the test runs once the estimated decrease is within this factor of the tolerance; tuned


class DeferredCheckState(NamedTuple):
    """``decrease_ratio`` is the last test's predicted decrease divided by its squared subgradient norm."""

    method_state: Any
    decrease_ratio: Array
    remaining_steps: Array


def _compute_squared_subgradient_norm(problem: Problem, point: Point) -> Array:
    """The squared norm of the minimum-norm subgradient."""
    subgradient = problem.smooth_gradient(point)
    if problem.l1 is not None:
        at_zero = jnp.clip(-subgradient, -problem.l1, problem.l1)
        subgradient += jnp.where(point.theta == 0, at_zero, problem.l1 * jnp.sign(point.theta))
    return jnp.sum(subgradient**2)


@dataclasses.dataclass(frozen=True)
class DeferredConvergenceCheck:
    """Estimates the decrease from the subgradient, and runs ``method`` only near termination, or if ``always``."""

    method: Method
    max_iter: Array
    always: bool
    name = "occasional"

    def init(self, problem: Problem) -> DeferredCheckState:
        return DeferredCheckState(
            method_state=self.method.init(problem),
            decrease_ratio=jnp.zeros((), problem.weights.dtype),
            remaining_steps=jnp.int32(self.max_iter),
        )

    def propose(
        self, problem: Problem, point: Point, state: DeferredCheckState, tol: Array, is_active: Array
    ) -> tuple[Step, DeferredCheckState]:
        squared_norm = _compute_squared_subgradient_norm(problem, point)
        estimate = Step(
            jnp.zeros_like(point.theta), state.decrease_ratio * squared_norm, jnp.full_like(squared_norm, jnp.inf)
        )
        threshold = _ESTIMATE_MARGIN * jnp.maximum(tol, get_tolerance_floor(squared_norm.dtype)) ** 2 * point.objective
        is_due = is_active & (self.always | (state.remaining_steps <= 0) | ~(estimate.predicted_decrease > threshold))

        def run_test() -> tuple[Step, Any, Array]:
            test_problem = problem
            if problem.row_loss.func is not cross_entropy:  # type: ignore[attr-defined]
                # Use the Gauss-Newton curvature of the squared loss, σ′², so that a saturated start does not pass.
                curvature = Curvature.from_logits(point.logits, problem.weights)
                test_problem = problem._replace(weights=curvature.diagonal.sum(axis=0))
            step, method_state = self.method.propose(test_problem, point, state.method_state, tol, is_due)
            return step, method_state, step.predicted_decrease / squared_norm

        step, method_state, decrease_ratio = batched_cond(
            is_due, run_test, (estimate, state.method_state, state.decrease_ratio)
        )
        return step, DeferredCheckState(method_state, decrease_ratio, state.remaining_steps - 1)
