"""The derivative of an optimum with respect to its problem, by the implicit function theorem.

On the free coordinates, which L1 does not hold at zero, the objective's gradient F(θ, problem) is zero.
It stays zero as the problem changes, so H·dθ = −∂F/∂problem · d(problem).
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.jax_utils.jvp import jvp_with_symbolic_zeros
from logreg_jax.solvers.driver import Method
from logreg_jax.solvers.linalg.cholesky import solve_semidefinite
from logreg_jax.solvers.linalg.curvature import Curvature, hessian_vector_product
from logreg_jax.solvers.linalg.hessians import compute_hessian, compute_partial_hessian
from logreg_jax.solvers.newton.matrix_free import Preconditioner
from logreg_jax.solvers.newton.stored_hessian import StoredHessian
from logreg_jax.solvers.problem import Problem

type LinearMap = Callable[[Array], Array]

_MAX_CG_ITERATIONS = 10_000  # bounds the time of a solve that does not converge
_CG_TOLERANCE_EXPONENT = 0.65  # of eps, for the residual relative to the right-hand side; tuned
_MAX_NULL_FRACTION = 1e-2  # a right-hand side with more than this outside the range of H has no solution
_COTANGENT_ROUNDING = 100  # the error of a gradient that is zero at the optimum, in units of eps


class _CGState(NamedTuple):
    solution: Array
    residual: Array
    search_direction: Array
    residual_product: Array
    iteration_count: Array


def _solve_damped(matvec: LinearMap, precondition: LinearMap, diagonal: Array, damping: Array, b: Array) -> Array:
    """(H + diag damping)⁻¹·b by conjugate gradients, until the residual is within the rounding error of H·x."""
    eps = float(jnp.finfo(b.dtype).eps)

    def is_running(state: _CGState) -> Array:
        tolerance = eps**_CG_TOLERANCE_EXPONENT + 2 * eps * abs(diagonal * state.solution).max()
        return (abs(state.residual).max() > tolerance) & (state.iteration_count < _MAX_CG_ITERATIONS)

    def iterate(state: _CGState) -> _CGState:
        preconditioned = precondition(state.residual)
        residual_product = jnp.sum(state.residual * preconditioned)
        search_direction = preconditioned + residual_product / state.residual_product * state.search_direction
        product = matvec(search_direction) + damping * search_direction
        length = residual_product / jnp.sum(search_direction * product)
        solution, residual = state.solution + length * search_direction, state.residual - length * product
        return _CGState(
            solution=solution,
            residual=residual,
            search_direction=search_direction,
            residual_product=residual_product,
            iteration_count=state.iteration_count + 1,
        )

    zeros = jnp.zeros_like(b)
    initial = _CGState(
        solution=zeros,
        residual=b,
        search_direction=zeros,
        residual_product=jnp.ones((), b.dtype),
        iteration_count=jnp.int32(0),
    )
    return jax.lax.while_loop(is_running, iterate, initial).solution


def _compute_objective_gradient(problem: Problem, theta: Array) -> Array:
    logit_gradients = jax.grad(problem.loss)(problem.logits(theta))
    return problem.design.backward(logit_gradients) + jax.grad(problem.penalty)(theta)


def _solve_with_hessian(problem: Problem, theta: Array, vector: Array, method: Method) -> Array:
    """H⁻¹·vector in the subspace of directions that change the objective, or NaN if that cannot be found accurately."""
    logits = problem.logits(theta)
    curvature = Curvature.from_logits(logits, problem.weights)
    preconditioner = Preconditioner.from_curvature(problem, curvature)
    diagonal = preconditioner.centred_diagonal + problem.l2
    is_free = diagonal > 0  # an empty column with no penalty, such as an unfitted intercept's, stays constant
    if problem.l1 is not None:
        is_free &= (theta != 0) | (problem.l1 == 0)
    # Where all classes are free and there is no ridge, the objective is invariant to a common shift.
    is_shift_invariant = is_free.all(axis=0, keepdims=True) & (problem.l2 == 0) & (len(theta) > 1)
    eps = float(jnp.finfo(theta.dtype).eps)

    def project(v: Array) -> Array:
        return jnp.where(is_free, v, 0) - jnp.where(is_shift_invariant, v.mean(axis=0, keepdims=True), 0)

    def matvec(v: Array) -> Array:
        return project(hessian_vector_product(problem.design, curvature, project(v)) + problem.l2 * project(v))

    if isinstance(method, StoredHessian):
        if method.working_set is None:  # it only preconditions, so it needs no derivative
            coordinates, hessian = jnp.arange(theta.size), compute_hessian(*jax.lax.stop_gradient((problem, logits)))
        else:
            coordinates = jnp.flatnonzero(is_free, size=method.working_set, fill_value=jnp.argmin(is_free))
            hessian = compute_partial_hessian(problem, logits, coordinates)
        hessian = jnp.where(is_free.ravel()[coordinates, None] & is_free.ravel()[None, coordinates], hessian, 0)

    def precondition(v: Array) -> Array:
        diagonal_solution = preconditioner.precondition(jnp.where(is_free, 1 / diagonal, 0), v)
        if not isinstance(method, StoredHessian):
            return diagonal_solution
        solution = solve_semidefinite(hessian, (problem.l2 + ~is_free).ravel()[coordinates], v.ravel()[coordinates])
        solution = jnp.zeros(v.size, v.dtype).at[coordinates].set(solution).reshape(v.shape)
        return jnp.where(is_free.sum() <= len(coordinates), solution, diagonal_solution)

    def solve(matvec: LinearMap, b: Array) -> Array:
        scale = jnp.where(b.any(), abs(b).max(), 1)
        b = project(b / scale)
        # Dependent columns make H singular. Damping keeps x finite where b is rounding error along those directions.
        damping = jnp.where(problem.l2 == 0, eps * diagonal, 0)
        x = _solve_damped(matvec, lambda v: project(precondition(v)), diagonal, damping, b)
        error = abs(matvec(x) - b).max()
        is_consistent = (error <= _MAX_NULL_FRACTION) | (error * scale <= _COTANGENT_ROUNDING * eps)
        return jnp.where(is_consistent, scale * x, jnp.nan)

    return project(jax.lax.custom_linear_solve(matvec, project(vector), solve, symmetric=True))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def attach_implicit_jvp(method: Method, problem: Problem, theta: Array, is_converged: Array) -> Array:
    """θ itself, with the derivative of the problem's optimum; zero unless ``is_converged``."""
    return theta


def _compute_implicit_jvp(method: Method, primals: tuple[Problem, Array, Array], tangents: Any) -> tuple[Array, Array]:
    problem, _, is_converged = primals
    theta = attach_implicit_jvp(method, *primals)  # called again so that higher derivatives are right too
    tangent = jvp_with_symbolic_zeros(
        lambda problem: _compute_objective_gradient(problem, theta), primals[:1], tangents[:1]
    )[1]
    theta_tangent = -_solve_with_hessian(problem, theta, jnp.where(is_converged, tangent, 0), method)
    return theta, jnp.where(is_converged, theta_tangent, 0)


attach_implicit_jvp.defjvp(_compute_implicit_jvp, symbolic_zeros=True)


@jax.custom_jvp
def compute_optimal_objective(problem: Problem, theta: Array) -> Array:
    """The objective at an optimum θ. By the envelope theorem, the change of θ adds nothing to its derivative."""
    return problem.objective(theta)


def _compute_optimal_objective_jvp(primals: tuple[Problem, Array], tangents: Any) -> tuple[Array, Array]:
    tangent = jvp_with_symbolic_zeros(lambda problem: problem.objective(primals[1]), primals[:1], tangents[:1])[1]
    return compute_optimal_objective(*primals), tangent


compute_optimal_objective.defjvp(_compute_optimal_objective_jvp, symbolic_zeros=True)
