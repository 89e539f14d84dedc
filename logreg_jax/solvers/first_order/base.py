"""The base class of the first-order solvers, and their proximal step and smoothness bounds."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from logreg_jax.jax_utils.batching import batched_cond
from logreg_jax.solvers.base import Solver
from logreg_jax.solvers.driver import Method
from logreg_jax.solvers.l1.subproblem import compute_proximal_update
from logreg_jax.solvers.linalg.curvature import MAX_BINARY_CURVATURE, MAX_SOFTMAX_CURVATURE
from logreg_jax.solvers.planner import Workload, select_methods
from logreg_jax.solvers.problem import Point, Problem


class FirstOrder(Solver):
    """A solver with its own update rule. Newton steps serve only as its optimality test."""

    default_tol = 1e-6
    default_max_iter = 10_000
    uses_raw_features = True

    def get_methods(self, workload: Workload) -> tuple[Method, ...]:
        method: Any = select_methods(workload._replace(has_local_columns=False)).methods[-1]
        return (dataclasses.replace(method, refresh_interval=1),)

    def init(self, problem: Problem, theta: Array, key: Array) -> Any:
        """The initial state."""
        raise NotImplementedError

    def update(self, problem: Problem, point: Point, state: Any) -> tuple[Array, Any]:
        """The next θ and state."""
        raise NotImplementedError

    def step(self, problem: Problem, point: Point, state: Any, is_moving: Array) -> tuple[Point, Any]:
        """The next point and state, which are unchanged unless ``is_moving``."""
        theta, state = batched_cond(is_moving, lambda: self.update(problem, point, state), (point.theta, state))
        return problem.evaluate(theta), state


def apply_proximal_step(problem: Problem, theta: Array, update: Array, step_size: Array) -> Array:
    """θ + update, followed by the L1 term's proximal operator. ``step_size`` applies to the summed objective."""
    if problem.l1 is not None:
        update = compute_proximal_update(theta, update, step_size * problem.l1)
    return theta + update.astype(theta.dtype)


def compute_squared_row_norms(problem: Problem) -> Array:
    """s·‖u‖² for each row."""
    ones = jnp.ones((1, problem.shape[1]), problem.weights.dtype)
    return problem.weights * problem.design.squared().forward(ones)[0]


def get_curvature_bound(problem: Problem) -> float:
    """An upper bound on the curvature of a row's loss in its logits."""
    return MAX_BINARY_CURVATURE if problem.shape[0] == 1 else MAX_SOFTMAX_CURVATURE
