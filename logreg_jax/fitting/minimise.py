"""Runs a solver's methods through the driver, and retries after a false report of separation."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.jax_utils.batching import batched_while_loop, tree_where
from logreg_jax.solvers.base import Solver
from logreg_jax.solvers.driver import Solution, SolveOptions, solve
from logreg_jax.solvers.exact_separation import Separation
from logreg_jax.solvers.first_order.base import FirstOrder
from logreg_jax.solvers.first_order.deferred_check import DeferredConvergenceCheck
from logreg_jax.solvers.planner import Workload
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.status import Status


class _RetryState(NamedTuple):
    solution: Solution
    separation: Array
    is_pending: Array


def run_solver(
    solver: Solver, workload: Workload, problem: Problem, theta: Array, key: Array | None, options: SolveOptions
) -> Solution:
    """Minimise from θ with the solver's first method. Each further method continues if the previous one stalls."""
    method, *fallbacks = solver.get_methods(workload)
    if isinstance(solver, FirstOrder):
        method = DeferredConvergenceCheck(method, options.max_iter, always=options.history is not None)
        stepper_state = solver.init(problem, theta, jax.random.key(0) if key is None else key)
        options = options._replace(stepper=solver, stepper_state=stepper_state)
    solution, _, _ = solve(method, problem, theta, method.init(problem), options)
    for fallback in fallbacks:
        is_stalled = solution.status == Status.STALLED
        options = options._replace(is_valid=is_stalled, history=solution.history, first_step=solution.n_iter)
        continued, _, _ = solve(fallback, problem, solution.theta, fallback.init(problem), options)
        solution = tree_where(is_stalled, continued, solution)
    return solution


def run_with_separation_check(
    solve_fun: Callable[[SolveOptions], Solution],
    detect_fun: Callable[[Solution, Array], Array],
    theta: Array,
    options: SolveOptions,
) -> tuple[Solution, Array]:
    """The solution and its ``Separation``. If the exact test refutes the solver's ray, the solver runs again."""

    def run_attempt(state: _RetryState) -> _RetryState:
        previous, separation, is_pending = state
        is_first = separation == Separation.UNKNOWN
        solution = solve_fun(options._replace(is_valid=is_pending, has_optimum=~is_first))
        solution = tree_where(is_pending, solution, previous)
        separation = jnp.where(is_pending & is_first, detect_fun(solution, is_pending & is_first), separation)
        is_false_ray = (solution.status == Status.NO_FINITE_OPTIMUM) & (separation == Separation.ABSENT)
        return _RetryState(solution, separation, is_pending & is_first & is_false_ray)

    invalid_solution = Solution(
        theta=theta,
        residual=jnp.zeros((), theta.dtype),
        n_iter=jnp.int32(0),
        status=jnp.int32(Status.INVALID_INPUT),
        history=options.history,
    )
    initial = _RetryState(invalid_solution, separation=jnp.int32(Separation.UNKNOWN), is_pending=options.is_valid)
    final = batched_while_loop(lambda state: state.is_pending, run_attempt, initial)
    return final.solution, final.separation
