"""The iteration loop that every method shares."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from logreg_jax.jax_utils.batching import batched_cond, batched_while_loop, compacting_while_loop, tree_where
from logreg_jax.solvers.line_search import estimate_rounding_error, line_search
from logreg_jax.solvers.problem import Point, Problem, Step
from logreg_jax.solvers.separation import SeparationFlags, compute_separation_flags
from logreg_jax.solvers.status import Status
from logreg_jax.solvers.termination import (
    RUNNING,
    ConvergenceState,
    StoppingCriteria,
    clamp_tolerance,
    init_convergence_state,
    update_convergence_state,
)

# Only a step with a larger squared norm, along a direction of low curvature, can leave the quadratic model's range.
_MAX_UNCHECKED_SQUARED_STEP = 0.25


class Method(Protocol):
    """An algorithm that computes Newton steps. Its state can warm-start a nearby problem."""

    @property
    def name(self) -> str: ...

    def init(self, problem: Problem) -> Any: ...

    def propose(self, problem: Problem, point: Point, state: Any, tol: Array, is_active: Array) -> tuple[Step, Any]: ...


class Stepper(Protocol):
    """A first-order algorithm, whose steps replace those of the ``Method``."""

    def step(self, problem: Problem, point: Point, state: Any, is_moving: Array) -> tuple[Point, Any]: ...


class History(NamedTuple):
    """The trajectory of a fit with ``record=True``. Entry i holds the values after i steps.

    Entries after the last step are NaN.

    Attributes:
        objective: C·Σ s·loss + r(w), of shape (max_iter + 1,).
        residual: √(predicted decrease / objective), of shape (max_iter + 1,).

    Examples:
        >>> import jax.numpy as jnp
        >>> import logreg_jax as lj
        >>> X, y = jnp.array([[0.0], [0.0], [1.0], [1.0]]), jnp.array([1, 0, 1, 0])
        >>> counts = jnp.array([1, 4, 3, 2])
        >>> history = lj.fit(X, y, sample_weight=counts, max_iter=20, record=True).history
        >>> history.objective.shape, bool(history.objective[1] < history.objective[0])
        ((21,), True)
    """

    objective: Array
    residual: Array


class SolveOptions(NamedTuple):
    """Stopping limits and optional features of ``solve``. A batch element that is not ``is_valid`` takes no step.

    ``may_separate`` compiles the separation test, and ``has_optimum`` disables it at run time.
    """

    tol: Array
    max_iter: Array
    is_valid: Array
    may_separate: bool = True
    has_optimum: Array | bool = False
    stepper: Stepper | None = None
    stepper_state: Any = None
    history: History | None = None
    first_step: Array | int = 0
    use_compaction: bool = False


class Solution(NamedTuple):
    theta: Array
    residual: Array
    n_iter: Array
    status: Array
    history: History | None


class _LoopState(NamedTuple):
    point: Point
    step: Step
    method_state: Any
    convergence: ConvergenceState
    stepper_state: Any
    history: History | None


def _is_running(state: _LoopState) -> Array:
    return state.convergence.status == RUNNING


def _record_step(history: History, point: Point, convergence: ConvergenceState, is_active: Array) -> History:
    index = jnp.where(is_active, convergence.n_iter, len(history.objective))  # an out-of-bounds update is dropped
    return History(
        objective=history.objective.at[index].set(point.objective),
        residual=history.residual.at[index].set(convergence.residual),
    )


def _apply_final_step(problem: Problem, state: _LoopState) -> Array:
    """A converged fit takes the step that certified it, which needs no gradient, unless the objective would rise."""
    point, step = state.point, state.step
    theta = point.theta + step.direction
    is_long_step = (step.direction**2).sum() > _MAX_UNCHECKED_SQUARED_STEP
    objective = batched_cond(is_long_step, lambda: problem.objective(theta), point.objective)
    max_objective = point.objective + abs(step.predicted_decrease) + estimate_rounding_error(point.objective)
    return jnp.where((state.convergence.status == Status.CONVERGED) & (objective <= max_objective), theta, point.theta)


def solve(
    method: Method, problem: Problem, theta: Array, method_state: Any, options: SolveOptions
) -> tuple[Solution, Point, Any]:
    """Minimise from θ. Also returns the last point evaluated, and the method's final state."""
    stepper, initial_n_iter = options.stepper, jnp.int32(options.first_step - 1)
    criteria = StoppingCriteria(
        tol=clamp_tolerance(options.tol, theta.dtype),
        max_iter=options.max_iter,
        total_weight=problem.total_weight,
        is_first_order=stepper is not None,
    )

    def iterate(state: _LoopState) -> _LoopState:
        is_active = _is_running(state)
        is_moving = is_active & (state.convergence.n_iter > initial_n_iter)
        if stepper is None:
            point, stepper_state = line_search(problem, state.point, state.step, is_moving), None
        else:
            point, stepper_state = stepper.step(problem, state.point, state.stepper_state, is_moving)
        step, method_state = method.propose(problem, point, state.method_state, criteria.tol, is_active)
        flags = SeparationFlags.all_false()
        if options.may_separate:
            may_be_ray = is_active & ~jnp.asarray(options.has_optimum) & problem.unpenalised[:, :-1].any()
            may_be_ray &= step.direction.any()
            flags = batched_cond(may_be_ray, lambda: compute_separation_flags(problem, point, step), flags)
        convergence = update_convergence_state(state.convergence, state.point.objective, point, step, flags, criteria)
        convergence = tree_where(is_active, convergence, state.convergence)
        return _LoopState(
            point=point,
            step=tree_where(is_active, step, state.step),
            method_state=method_state,
            convergence=convergence,
            stepper_state=stepper_state,
            history=None if state.history is None else _record_step(state.history, point, convergence, is_active),
        )

    infinity, zeros = jnp.asarray(jnp.inf, theta.dtype), jnp.zeros_like(theta)
    # The first iteration only evaluates θ, so that the program holds one copy of the evaluation and of the method.
    initial = _LoopState(
        point=Point(theta=theta, logits=jnp.zeros_like(problem.targets), objective=infinity, gradient=zeros),
        step=Step(direction=zeros, predicted_decrease=infinity, gap=infinity),
        method_state=method_state,
        convergence=init_convergence_state(theta.dtype, initial_n_iter, options.is_valid),
        stepper_state=options.stepper_state,
        history=options.history,
    )
    while_loop = compacting_while_loop if options.use_compaction else batched_while_loop
    final = while_loop(_is_running, iterate, initial)
    solution = Solution(
        theta=_apply_final_step(problem, final) if stepper is None else final.point.theta,
        residual=final.convergence.residual,
        n_iter=final.convergence.n_iter,
        status=final.convergence.status,
        history=final.history,
    )
    return solution, final.point, final.method_state
