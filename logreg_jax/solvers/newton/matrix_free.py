"""Newton steps from products with the Hessian, which is never formed."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.jax_utils.batching import any_across_batch
from logreg_jax.solvers.l1.proximal_gradient import solve_by_fista_and_cg
from logreg_jax.solvers.l1.subproblem import Iterate, L1Subproblem
from logreg_jax.solvers.linalg.conjugate_gradients import conjugate_gradients
from logreg_jax.solvers.linalg.curvature import (
    MIN_CURVATURE,
    Curvature,
    compute_centred_squares,
    hessian_vector_product,
)
from logreg_jax.solvers.linalg.truncation import FINAL_FORCING, InnerStoppingState
from logreg_jax.solvers.problem import Point, Problem, Step

_L1_FORCING_SCALE = 2e-9  # the relative decrease, forcing·tol², that the last L1 solve may leave; tuned
_MIN_L1_FORCING = 0.015  # a more exact L1 step costs more products than it saves in Newton steps; tuned


def _compute_l1_final_forcing(tol: Array) -> Array:
    """If H is ill-conditioned, FISTA can leave 100 times the decrease it achieves. A small ``tol`` absorbs that."""
    return jnp.clip(_L1_FORCING_SCALE / tol**2, _MIN_L1_FORCING, FINAL_FORCING)


def _get_intercept_mask(theta: Array) -> Array:
    return jnp.arange(theta.shape[1])[None] == theta.shape[1] - 1


class Preconditioner(NamedTuple):
    """A diagonal preconditioner: each feature's mean and centred sum of squares, weighted by each class's curvature.

    In features centred at ``means`` the intercept is decoupled from the rest, and the loss's Hessian has the diagonal
    ``centred_diagonal``. This has the effect of centring sparse features.
    """

    means: Array
    centred_diagonal: Array

    @classmethod
    def from_curvature(cls, problem: Problem, curvature: Curvature) -> Preconditioner:
        sums, squares = (design.backward(curvature.diagonal) for design in (problem.design, problem.design.squared()))
        intercept_curvature = squares[:, -1:]  # 0 with no intercept, which centring would need
        means = jnp.where(
            _get_intercept_mask(sums) | (intercept_curvature == 0), 0, sums / (intercept_curvature + MIN_CURVATURE)
        )
        return cls(means, compute_centred_squares(squares, means * sums))

    def from_centred(self, v: Array) -> Array:
        return v - _get_intercept_mask(v) * (self.means * v).sum(axis=1, keepdims=True)

    def to_centred(self, v: Array) -> Array:
        return v + _get_intercept_mask(v) * (self.means * v).sum(axis=1, keepdims=True)

    def gradient_to_centred(self, gradient: Array) -> Array:
        return gradient - self.means * gradient[:, -1:]

    def precondition(self, inverse_diagonal: Array, residual: Array) -> Array:
        return self.from_centred(inverse_diagonal * self.gradient_to_centred(residual))


class QuadraticModel(NamedTuple):
    """The objective's quadratic model at a point, accessed by Hessian-vector products."""

    problem: Problem
    point: Point
    curvature: Curvature
    preconditioner: Preconditioner
    matmul_precision: str | None = None

    @property
    def inverse_diagonal(self) -> Array:
        """The reciprocals of the Hessian's diagonal; 0 for a coordinate with zero gradient and curvature."""
        diagonal, has_gradient = self.preconditioner.centred_diagonal + self.problem.l2, self.point.gradient != 0
        if self.problem.l1 is not None:  # its gradient is nonzero even where saturated rows have none
            has_gradient |= self.problem.l1 * self.point.theta != 0
        return jnp.where((diagonal > 0) | has_gradient, 1 / (diagonal + MIN_CURVATURE), 0)

    def matvec(self, v: Array) -> Array:
        return (
            hessian_vector_product(self.problem.design, self.curvature, v, self.matmul_precision) + self.problem.l2 * v
        )

    def compute_l1_step(self, tol: Array, is_active: Array, start: Array | None = None) -> Step:
        """The proximal Newton step, solved in centred features from the displacement ``start``."""
        problem, point, preconditioner = self.problem, self.point, self.preconditioner
        assert problem.l1 is not None

        def matvec(v: Array) -> Array:
            return preconditioner.gradient_to_centred(self.matvec(preconditioner.from_centred(v)))

        gradient = preconditioner.gradient_to_centred(problem.smooth_gradient(point))
        subproblem = L1Subproblem(gradient, point.theta, problem.l1)
        if start is None:
            initial = subproblem.zero_iterate
        else:
            initial = Iterate(
                preconditioner.to_centred(start), gradient + preconditioner.gradient_to_centred(self.matvec(start))
            )
        stopping = InnerStoppingState.init(point.objective, tol, is_active, _compute_l1_final_forcing(tol))
        end = solve_by_fista_and_cg(subproblem, initial, matvec, self.inverse_diagonal, problem.l2, stopping)
        decrease, bound = subproblem.compute_decrease(end), subproblem.bound_remaining_decrease(end, problem.l2)
        return Step(problem.centre_classes(preconditioner.from_centred(end.direction)), decrease, 2 * decrease + bound)


class PreconditionerState(NamedTuple):
    preconditioner: Preconditioner
    age: Array


@dataclasses.dataclass(frozen=True)
class MatrixFree:
    """Conjugate gradients, or FISTA under L1. The preconditioner is recomputed every ``refresh_interval`` steps."""

    refresh_interval: int = 1
    matmul_precision: str | None = None
    name = "matrix-free newton"

    def init(self, problem: Problem) -> PreconditionerState:
        zeros = jnp.zeros(problem.shape, problem.weights.dtype)
        return PreconditionerState(Preconditioner(zeros, zeros), jnp.int32(self.refresh_interval))

    def propose(
        self, problem: Problem, point: Point, state: PreconditionerState, tol: Array, is_active: Array
    ) -> tuple[Step, PreconditionerState]:
        curvature = Curvature.from_logits(point.logits, problem.weights)
        is_stale = any_across_batch(state.age >= self.refresh_interval)
        preconditioner = jax.lax.cond(
            is_stale, lambda: Preconditioner.from_curvature(problem, curvature), lambda: state.preconditioner
        )
        state = PreconditionerState(preconditioner, jnp.where(is_stale, 1, state.age + 1))
        model = QuadraticModel(
            problem=problem,
            point=point,
            curvature=curvature,
            preconditioner=preconditioner,
            matmul_precision=self.matmul_precision,
        )
        if problem.l1 is not None:
            return model.compute_l1_step(tol, is_active), state
        inverse_diagonal, stopping = model.inverse_diagonal, InnerStoppingState.init(point.objective, tol, is_active)

        def precondition(residual: Array) -> Array:
            return problem.centre_classes(preconditioner.precondition(inverse_diagonal, residual))

        def bound_remaining_decrease(residual: Array) -> Array:
            """The duality gap r²/(2·l2), which needs no curvature from the loss."""
            centred = preconditioner.gradient_to_centred(residual)
            min_curvature = problem.l2 + jnp.finfo(residual.dtype).eps * preconditioner.centred_diagonal
            return jnp.sum(jnp.where(problem.l2 > 0, centred**2 / min_curvature, inverse_diagonal * centred**2)) / 2

        gradient = problem.smooth_gradient(point)
        return conjugate_gradients(model.matvec, precondition, gradient, stopping, bound_remaining_decrease), state
