"""Newton steps from a stored Hessian, over all coordinates or over a working set of them.

A Hessian costs as much as many gradients, so it is reused across steps and values of C, with a BFGS correction at
each step. It is recomputed after ``refresh_interval`` steps, or when the logits have drifted far.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.design import matmul
from logreg_jax.jax_utils.batching import any_across_batch, batched_cond, tree_where
from logreg_jax.solvers.error_bounds import bound_rounded_decrease, compute_logit_drift
from logreg_jax.solvers.l1.coordinate_descent import (
    solve_approximately,
    solve_by_coordinate_descent,
    solve_by_robust_descent,
)
from logreg_jax.solvers.l1.proximal_gradient import solve_by_fista_and_cholesky
from logreg_jax.solvers.l1.subproblem import L1Subproblem
from logreg_jax.solvers.linalg.cholesky import get_diagonal, solve_semidefinite
from logreg_jax.solvers.linalg.hessians import compute_hessian, compute_partial_hessian, compute_pooled_hessian
from logreg_jax.solvers.linalg.truncation import InnerStoppingState
from logreg_jax.solvers.problem import Point, Problem, Step

_MAX_DRIFT = 4  # beyond it, a new Hessian costs less than the extra steps that the optimality test requires
_MAX_POOLED_DRIFT = 14  # beyond it, the folds' fits are too different to share a Hessian
_MAX_CURVATURE_RATIO = 3  # a larger mismatch of the stored and observed curvature forces a new Hessian; tuned
_CURVATURE_NOISE = 1e4  # the rounding error of the curvature along a step, in units of eps²·objective; tuned
_VIOLATION_DIVISOR = 10  # a gradient may exceed its L1 weight by the relative amount tol over this; tuned
_VIOLATION_DECREASE = 4  # in decrease tolerances: a residual of 2·tol, so that the fit cannot converge yet


class HessianState(NamedTuple):
    """The Hessian on ``coordinates`` of θ.ravel(), and θ, the gradient and the logits at its last correction.

    The true Hessian there is at least exp(−``drift``) times the stored one.
    """

    hessian: Array
    coordinates: Array
    theta: Array
    gradient: Array
    logits: Array | None
    drift: Array
    initial_drift: Array
    age: Array


def _compute_bfgs_update(
    hessian: Array, displacement: Array, gradient_change: Array, noise: Array
) -> tuple[Array, Array, Array]:
    """Vectors a and b such that H + a·aᵀ − b·bᵀ maps ``displacement`` to ``gradient_change``.

    Also returns whether the curvature of H along ``displacement`` was inaccurate.
    """
    predicted_change = matmul(hessian, displacement)
    stored_curvature = jnp.sum(displacement * predicted_change)
    observed_curvature = jnp.sum(displacement * gradient_change)
    is_usable = (stored_curvature > noise) & (observed_curvature > noise)
    a = jnp.where(is_usable, gradient_change * jax.lax.rsqrt(observed_curvature), 0)
    b = jnp.where(is_usable, predicted_change * jax.lax.rsqrt(stored_curvature), 0)
    is_inaccurate = observed_curvature > _MAX_CURVATURE_RATIO * stored_curvature
    is_inaccurate |= stored_curvature > _MAX_CURVATURE_RATIO * observed_curvature
    return a, b, is_usable & is_inaccurate


@dataclasses.dataclass(frozen=True)
class StoredHessian:
    """``refresh_interval`` counts steps. ``working_set`` is a number of coordinates, for L1; None means all of them.

    ``uses_fista`` solves L1 steps without a loop over coordinates, which is slow on an accelerator.
    ``is_robust`` solves them by an interior-point method where coordinate descent is slow.
    """

    refresh_interval: int
    working_set: int | None = None
    is_pooled: bool = False
    uses_fista: bool = False
    matmul_precision: str | None = None
    is_robust: bool = False

    @property
    def name(self) -> str:
        return "newton" if self.working_set is None else "working-set newton"

    def init(self, problem: Problem) -> HessianState:
        size = self.working_set or problem.shape[0] * problem.shape[1]
        zeros = jnp.zeros(size, problem.weights.dtype)
        return HessianState(
            hessian=jnp.diag(zeros),
            coordinates=jnp.arange(size, dtype=jnp.int32),
            theta=jnp.zeros(problem.shape, zeros.dtype),
            gradient=zeros,
            logits=jnp.zeros_like(problem.targets) if self.refresh_interval > 1 else None,
            drift=zeros[0],
            initial_drift=zeros[0],
            age=jnp.int32(self.refresh_interval),
        )

    def _gather(self, values: Array, problem: Problem, coordinates: Array) -> Array:
        flat = jnp.broadcast_to(values, problem.shape).ravel()
        return flat if self.working_set is None else flat[coordinates]

    def _recompute_hessian(self, problem: Problem, point: Point) -> tuple[Array, Array, Array]:
        """The Hessian, its coordinates and its drift."""
        logits, no_drift = point.logits, jnp.zeros_like(point.objective)
        all_coordinates = jnp.arange(point.theta.size, dtype=jnp.int32)
        if self.is_pooled:
            hessian, pooled_logits, pooled_weights = compute_pooled_hessian(problem, logits, self.matmul_precision)
            weight_ratio = jnp.max(pooled_weights / problem.weights, where=problem.weights > 0, initial=1)
            return hessian, all_coordinates, compute_logit_drift(problem, point, pooled_logits) + jnp.log(weight_ratio)
        if self.working_set is None:
            return compute_hessian(problem, logits, self.matmul_precision), all_coordinates, no_drift
        assert problem.l1 is not None
        priority = jnp.where((point.theta != 0) | (problem.l1 == 0), jnp.inf, abs(point.gradient) / problem.l1)
        coordinates = jax.lax.top_k(priority.ravel().astype(jnp.float32), self.working_set)[1]
        return compute_partial_hessian(problem, logits, coordinates, self.matmul_precision), coordinates, no_drift

    def _has_excluded_violation(self, problem: Problem, point: Point, coordinates: Array, tol: Array) -> Array:
        """Whether a coordinate outside the working set is nonzero or violates the optimality conditions."""
        if self.working_set is None or problem.l1 is None:
            return jnp.asarray(False)
        is_violating = (point.theta != 0) | (abs(point.gradient) > problem.l1 * (1 + tol / _VIOLATION_DIVISOR))
        return is_violating.sum(dtype=jnp.int32) > is_violating.ravel()[coordinates].sum(dtype=jnp.int32)

    def _update_hessian(
        self, problem: Problem, point: Point, state: HessianState, tol: Array, is_active: Array
    ) -> HessianState:
        """The Hessian at ``point``: the stored one with a BFGS correction, or a new one."""
        if state.logits is None:
            hessian, coordinates, drift = self._recompute_hessian(problem, point)
            initial_drift, age = drift, jnp.int32(0)
        else:
            displacement = self._gather(point.theta - state.theta, problem, state.coordinates)
            gradient_change = self._gather(point.gradient, problem, state.coordinates) - state.gradient
            noise = _CURVATURE_NOISE * jnp.finfo(displacement.dtype).eps ** 2 * point.objective
            a, b, is_inaccurate = _compute_bfgs_update(state.hessian, displacement, gradient_change, noise)
            # A BFGS correction never increases the largest ratio of the stored curvature to the true one.
            drift = state.drift + compute_logit_drift(problem, point, state.logits)
            is_stale = (state.age >= self.refresh_interval) | is_inaccurate
            is_stale |= ~(drift - state.initial_drift <= _MAX_DRIFT)
            is_stale |= self._has_excluded_violation(problem, point, state.coordinates, tol)
            is_stale |= problem.unpenalised[:, :-1].any()  # separation shows only in exact Newton steps
            is_stale = any_across_batch(is_stale & is_active)
            hessian, coordinates, drift = jax.lax.cond(
                is_stale,
                lambda: self._recompute_hessian(problem, point),
                lambda: (state.hessian + (jnp.outer(a, a) - jnp.outer(b, b)), state.coordinates, drift),
            )
            initial_drift, age = tree_where(is_stale, (drift, jnp.int32(0)), (state.initial_drift, state.age))
        return HessianState(
            hessian=hessian,
            coordinates=coordinates,
            theta=point.theta,
            gradient=self._gather(point.gradient, problem, coordinates),
            logits=None if state.logits is None else point.logits,
            drift=drift,
            initial_drift=initial_drift,
            age=age + 1,
        )

    def propose(
        self, problem: Problem, point: Point, state: HessianState, tol: Array, is_active: Array
    ) -> tuple[Step, HessianState]:
        """The predicted decrease is NaN if the support fills the working set, or if pooling has failed."""
        state = self._update_hessian(problem, point, state, tol, is_active)
        hessian, coordinates = state.hessian, state.coordinates
        theta, l2 = (self._gather(values, problem, coordinates) for values in (point.theta, problem.l2))
        gradient, stopping = state.gradient + l2 * theta, InnerStoppingState.init(point.objective, tol, is_active)
        gap: Array | float = 0.0
        if problem.l1 is None:
            direction = -solve_semidefinite(hessian, l2, gradient)
            decrease = -jnp.sum(gradient * direction) / 2
        else:
            subproblem = L1Subproblem(gradient, theta, self._gather(problem.l1, problem, coordinates))
            descend = solve_by_robust_descent if self.is_robust else solve_by_coordinate_descent
            solve_subproblem = solve_by_fista_and_cholesky if self.uses_fista else descend
            end = solve_subproblem(subproblem, hessian, l2, stopping)
            direction, decrease = end.direction, subproblem.compute_decrease(end)
            gap = subproblem.bound_remaining_decrease(end, l2)
        gap += 2 * jnp.exp(state.drift) * jnp.maximum(decrease, 0)
        gap += bound_rounded_decrease(direction, abs(get_diagonal(hessian)), l2, point.objective)
        if self.is_pooled:
            is_final = decrease <= stopping.decrease_tolerance
            decrease = jnp.where(is_final & (state.initial_drift > _MAX_POOLED_DRIFT), jnp.nan, decrease)
        if self.working_set is not None:
            direction = jnp.zeros(point.theta.size, theta.dtype).at[coordinates].set(direction, unique_indices=True)
            is_fresh = state.age == 1
            has_violation = batched_cond(
                is_fresh, lambda: self._has_excluded_violation(problem, point, coordinates, tol), jnp.asarray(False)
            )
            is_full = ((theta != 0) | (subproblem.l1 == 0)).all()
            decrease = jnp.where(
                has_violation, jnp.maximum(decrease, _VIOLATION_DECREASE * stopping.decrease_tolerance), decrease
            )
            decrease = jnp.where(is_full, jnp.nan, decrease)
        return Step(problem.centre_classes(direction.reshape(problem.shape)), decrease, gap), state

    def predict_l1_solution(
        self, problem: Problem, theta: Array, gradient: Array, state: HessianState, is_active: Array
    ) -> Array:
        """The approximate end of an L1 step from θ, if the loss had ``gradient`` there."""
        assert problem.l1 is not None and self.working_set is None
        terms = (gradient + problem.l2 * theta, theta, problem.l1, problem.l2)
        gradient, theta, l1, l2 = (self._gather(v, problem, state.coordinates) for v in terms)
        prediction = theta + solve_approximately(L1Subproblem(gradient, theta, l1), state.hessian, l2, is_active)
        return problem.centre_classes(prediction.reshape(problem.shape))
