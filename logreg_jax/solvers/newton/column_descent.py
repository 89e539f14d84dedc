"""Newton steps under L1 by coordinate descent on the columns of X, with no Hessian.

A coordinate update costs two passes over its column, and only the active set is updated. The intercept is minimised
out after each update, which has the effect of centring sparse features.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap

from logreg_jax.design import Columns
from logreg_jax.jax_utils.batching import batched_cond
from logreg_jax.jax_utils.fused_loop import find_nonzero_indices, fused_fori_loop, get_element, set_element
from logreg_jax.solvers.l1.epochs import Displacement, run_epochs
from logreg_jax.solvers.l1.subproblem import L1Subproblem, compute_l1_change, compute_proximal_update
from logreg_jax.solvers.linalg.curvature import MIN_CURVATURE, Curvature, compute_centred_squares
from logreg_jax.solvers.linalg.truncation import InnerStoppingState
from logreg_jax.solvers.newton.matrix_free import Preconditioner, QuadraticModel
from logreg_jax.solvers.problem import Point, Problem, Step

_ACTIVATION_THRESHOLD = 0.95  # a zero coordinate is active once its gradient reaches this fraction of its L1 weight
_MAX_EPOCHS = 60  # then switch to FISTA, which converges faster on ill-conditioned subproblems
_WARMUP_EPOCHS = 3  # many solves end within these, and would not benefit from extrapolation


class _EpochDecrease(NamedTuple):
    """An epoch's decrease, and Σ |g·θ| over the gradients g that it removed.

    That sum bounds the decrease still available along low-curvature directions.
    """

    decrease: Array
    remaining_decrease_bound: Array


class _CoordinateState(NamedTuple):
    displacement: Displacement
    intercept_gradient: Array
    totals: _EpochDecrease


class _ActiveSet(NamedTuple):
    """The features that one class updates, with Σ d·u and Σ d·u² for its curvature d. The intercept comes last."""

    feature_count: Array
    feature_indices: Array
    moments: Array

    @classmethod
    def from_mask(cls, columns: Columns, d: Array, is_active: Array) -> _ActiveSet:
        indices, count = find_nonzero_indices(is_active)

        def compute_moments(i: Array, moments: Array) -> Array:
            sums = columns.sum_column(get_element(indices, i), lambda u, d: jnp.stack([d * u, d * u * u]), d)
            return set_element(moments, i, sums)

        moments = fused_fori_loop(count, compute_moments, jnp.zeros((len(is_active), 2), d.dtype))
        return cls(feature_count=count - 1, feature_indices=indices, moments=moments)


def _run_class_epoch(
    columns: Columns,
    subproblem: L1Subproblem,
    l2: Array,
    active_set: _ActiveSet,
    start: Displacement,
    d: Array,
    *coupling: Array,
) -> tuple[Displacement, _EpochDecrease]:
    """One pass over one class's active set. ``coupling`` is the other classes' term in its logit gradients."""
    intercept_curvature = get_element(active_set.moments, active_set.feature_count, 1)  # 0 with no intercept
    inverse_curvature = jnp.where(intercept_curvature > 0, 1 / (intercept_curvature + MIN_CURVATURE), 0)

    def compute_gradient_change(u: Array | int, d: Array, dz: Array, *coupling: Array) -> Array:
        return u * sum(coupling, d * dz)

    def update_coordinate(i: Array, state: _CoordinateState) -> _CoordinateState:
        direction, dz = state.displacement
        j, (sums, squares) = get_element(active_set.feature_indices, i), get_element(active_set.moments, i)
        gradient, theta, l1, ridge, old = (get_element(values, j) for values in (*subproblem, l2, start.direction))
        mean = sums * inverse_curvature
        curvature = compute_centred_squares(squares, mean * sums) + ridge + MIN_CURVATURE
        gradient_change = columns.sum_column(j, compute_gradient_change, d, dz, *coupling)
        gradient = gradient_change + (gradient + ridge * old - mean * state.intercept_gradient)
        direction = set_element(
            direction, j, compute_proximal_update(theta, old - gradient / curvature, l1 / curvature)
        )
        change = get_element(direction, j) - old  # read back, so that the second write depends on the first
        totals = _EpochDecrease(
            decrease=state.totals.decrease + curvature * change**2 / 2,
            remaining_decrease_bound=state.totals.remaining_decrease_bound + abs(curvature * change * (theta + old)),
        )
        return _CoordinateState(
            displacement=Displacement(direction, columns.add_column(j, change, dz)),
            intercept_gradient=state.intercept_gradient + change * sums,
            totals=totals,
        )

    initial = _CoordinateState(
        displacement=start,
        intercept_gradient=subproblem.gradient[-1] + compute_gradient_change(1, d, start.image, *coupling).sum(),
        totals=_EpochDecrease(0 * intercept_curvature, 0 * intercept_curvature),
    )
    (direction, dz), intercept_gradient, totals = fused_fori_loop(active_set.feature_count, update_coordinate, initial)
    intercept_change = -intercept_gradient * inverse_curvature
    end = Displacement(direction.at[-1].add(intercept_change), dz + intercept_change)
    return end, totals._replace(decrease=totals.decrease - intercept_change * intercept_gradient / 2)


def _run_epoch(
    columns: Columns,
    curvature: Curvature,
    subproblem: L1Subproblem,
    l2: Array,
    active_sets: _ActiveSet,
    start: Displacement,
) -> tuple[Displacement, _EpochDecrease]:
    """One pass over each class in sequence. They are coupled through ``cross_sum``, Σ c_k·dz_k in each row."""

    def update_class(
        cross_sum: Array | None, inputs: tuple
    ) -> tuple[Array | None, tuple[Displacement, _EpochDecrease]]:
        (d, c), gradient, theta, active_set, class_start = inputs
        class_subproblem = L1Subproblem(gradient, theta, subproblem.l1[0])
        run_class = functools.partial(_run_class_epoch, columns, class_subproblem, l2[0], active_set, class_start, d)
        if cross_sum is None:
            return None, run_class()
        other_classes_sum = cross_sum - c * class_start.image
        class_end, totals = run_class(-c * other_classes_sum)
        return other_classes_sum + c * class_end.image, (class_end, totals)

    cross_sum: Array | None = None if curvature.cross is None else (curvature.cross * start.image).sum(axis=0)
    inputs: tuple = curvature, subproblem.gradient, subproblem.theta, active_sets, start
    end, class_totals = jax.lax.scan(update_class, cross_sum, inputs)[1]
    return end, jax.tree.map(jnp.sum, class_totals)


@sequential_vmap
def _solve_subproblem(
    columns: Columns, curvature: Curvature, subproblem: L1Subproblem, l2: Array, stopping: InnerStoppingState
) -> tuple[Step, Array]:
    """The step, and whether it is unfinished.

    Batch elements run in sequence, because each has its own active set and number of epochs.
    """
    gradient, theta, l1 = subproblem
    is_active = ((theta != 0) | (abs(gradient) >= _ACTIVATION_THRESHOLD * l1)) & stopping.is_running
    active_sets = jax.lax.map(
        lambda inputs: _ActiveSet.from_mask(columns, *inputs), (curvature.diagonal, is_active.at[:, -1].set(True))
    )
    zero = jnp.zeros((), theta.dtype)

    def compute_derivatives(displacement: Displacement, line: Displacement) -> tuple[Array, Array]:
        product = curvature.matvec(line.image)
        derivative = jnp.sum(line.direction * (gradient + l2 * displacement.direction))
        derivative += jnp.sum(product * displacement.image)
        return derivative, jnp.sum(l2 * line.direction**2) + jnp.sum(product * line.image)

    def run_epoch(
        start: Displacement, _: Displacement, extrapolation_decrease: Array, stopping: InnerStoppingState
    ) -> tuple[Displacement, InnerStoppingState]:
        end, (decrease, bound) = _run_epoch(columns, curvature, subproblem, l2, active_sets, start)
        # The decrease varies smoothly between epochs, so the latest alone estimates the remainder.
        return end, stopping._replace(recent_decrease=zero).update(extrapolation_decrease + decrease, bound)

    (direction, dz), stopping = run_epochs(
        subproblem,
        Displacement(jnp.zeros_like(theta), jnp.zeros_like(curvature.diagonal)),
        stopping,
        cond_fun=lambda stopping: stopping.is_running & (stopping.iteration_count < _MAX_EPOCHS),
        epoch_fun=run_epoch,
        derivatives_fun=compute_derivatives,
        warmup_epochs=_WARMUP_EPOCHS,
    )
    increase = direction * (gradient + l2 * direction / 2) + l1 * compute_l1_change(theta, direction)
    decrease = -increase.sum() - jnp.sum(dz * curvature.matvec(dz)) / 2
    return Step(direction, decrease, stopping.gap), stopping.is_running


@dataclasses.dataclass(frozen=True)
class ColumnDescent:
    """A stateless method for one CPU device."""

    name = "coordinate newton"

    def init(self, problem: Problem) -> None:
        return None

    def propose(self, problem: Problem, point: Point, state: None, tol: Array, is_active: Array) -> tuple[Step, None]:
        assert problem.l1 is not None
        curvature = Curvature.from_logits(point.logits, problem.weights)
        subproblem = L1Subproblem(problem.smooth_gradient(point), point.theta, problem.l1)
        stopping = InnerStoppingState.init(point.objective, tol, is_active)
        step, is_unfinished = _solve_subproblem(
            problem.design.get_columns(), curvature, subproblem, problem.l2, stopping
        )

        def continue_with_fista() -> Step:
            model = QuadraticModel(problem, point, curvature, Preconditioner.from_curvature(problem, curvature))
            return model.compute_l1_step(tol, is_unfinished, step.direction)

        centred_step = step._replace(direction=problem.centre_classes(step.direction))
        return batched_cond(is_unfinished, continue_with_fista, centred_step), None
