"""The termination tests of the driver loop: convergence, stalling and separation.

The residual is √(predicted decrease / objective), for the decrease that a Newton step predicts. It does not depend on
the features' units, it is proportional to the error in θ, and its square estimates the objective's relative excess.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from logreg_jax.solvers.error_bounds import compute_gap_tolerance
from logreg_jax.solvers.line_search import estimate_rounding_error
from logreg_jax.solvers.problem import Point, Step
from logreg_jax.solvers.separation import SeparationFlags
from logreg_jax.solvers.status import Status

RUNNING = -1  # not a member of Status, because no result has it

_TOLERANCE_FLOOR_EXPONENT = 0.6  # of eps; tuned
_MIN_FLOAT64_TOL = 1e-13  # float64 may go below the floor while it improves, which finite differences need
_RESIDUAL_IMPROVEMENT_FACTOR = 0.9  # a residual below this fraction of the smallest so far counts as progress; tuned
_MAX_STALLED_STEPS = 8  # consecutive steps without progress; tuned
_LONG_STEP_THRESHOLD = 0.5  # half of the logit change of about 1 that each step gives an outlier
_MAX_STALLED_LONG_STEPS = 4  # after this many steps without progress, a long step no longer defers convergence; tuned
_RAY_RELATIVE_DECREASE = 1e-5  # a ray is recorded only once its relative predicted decrease is below this; tuned
_RAY_SERIES_FACTOR = 10  # bounds the sum of the geometric series of decreases along a ray, relative to its first term
_CERTAIN_RAY_RELATIVE_DECREASE = 1e-13  # below this, further steps along a ray are dominated by rounding error


class StoppingCriteria(NamedTuple):
    """The loop invariants of the tests. A solver with ``is_first_order`` need not descend at every step."""

    tol: Array
    max_iter: Array
    total_weight: Array
    is_first_order: bool


class ConvergenceState(NamedTuple):
    """``ray_infimum`` is a lower bound on the objective along the last separating ray, or infinite if none was seen."""

    residual: Array
    min_residual: Array
    stalled_step_count: Array
    ray_infimum: Array
    is_on_ray: Array
    n_iter: Array
    status: Array


def get_tolerance_floor(dtype: DTypeLike) -> float:
    """The smallest residual that every problem can reach despite rounding error."""
    return float(jnp.finfo(dtype).eps) ** _TOLERANCE_FLOOR_EXPONENT


def clamp_tolerance(tol: Array, dtype: DTypeLike) -> Array:
    """``tol``, raised to the smallest value that ``dtype`` supports."""
    min_tol = _MIN_FLOAT64_TOL if dtype == jnp.float64 else get_tolerance_floor(dtype)
    return jnp.maximum(tol, min_tol).astype(dtype)


def init_convergence_state(dtype: DTypeLike, n_iter: Array, is_valid: Array) -> ConvergenceState:
    infinity = jnp.asarray(jnp.inf, dtype)
    return ConvergenceState(
        residual=infinity,
        min_residual=infinity,
        stalled_step_count=jnp.int32(0),
        ray_infimum=infinity,
        is_on_ray=jnp.asarray(False),
        n_iter=n_iter,
        status=jnp.where(is_valid, RUNNING, Status.INVALID_INPUT).astype(jnp.int32),
    )


def has_converged(
    point: Point,
    step: Step,
    residual: Array,
    has_improved: Array,
    stalled_step_count: Array,
    criteria: StoppingCriteria,
) -> Array:
    """Whether the residual is within the tolerance, or at its rounding floor, and the gap certifies the optimum."""
    # An outlier can dominate the Hessian and make the residual too small. Its logit is then still moving by about 1.
    is_long_step = (abs(step.direction).max() > _LONG_STEP_THRESHOLD) & (stalled_step_count < _MAX_STALLED_LONG_STEPS)
    is_long_step &= not criteria.is_first_order
    is_small = (residual <= criteria.tol) | ((residual <= get_tolerance_floor(residual.dtype)) & ~has_improved)
    is_certified = step.gap <= compute_gap_tolerance(point.objective, criteria.tol)
    return is_small & is_certified & ~is_long_step


def has_stalled(point: Point, residual: Array, stalled_step_count: Array) -> Array:
    """Whether the iteration has diverged, or has made no progress for ``_MAX_STALLED_STEPS`` steps."""
    return ~jnp.isfinite(residual + point.objective) | (stalled_step_count >= _MAX_STALLED_STEPS)


def has_separated(
    point: Point, flags: SeparationFlags, residual: Array, ray_infimum: Array, status: Array, criteria: StoppingCriteria
) -> Array:
    """Whether the problem has no finite optimum. ``status`` is the outcome of the other tests."""
    ends_on_ray = (status != RUNNING) & ((status != Status.MAX_ITER) | flags.step_is_ray)
    # An objective below the infimum shows that the apparent ray was caused by an outlier.
    ends_on_ray &= (point.objective >= ray_infimum) & (ray_infimum < jnp.inf)
    is_loss_zero = flags.theta_is_ray & (point.objective <= criteria.tol * criteria.total_weight)
    is_separation_certain = flags.step_is_ray & (residual**2 < _CERTAIN_RAY_RELATIVE_DECREASE)
    return is_loss_zero | ends_on_ray | is_separation_certain


def _update_ray_infimum(
    state: ConvergenceState, point: Point, step: Step, flags: SeparationFlags, residual: Array, rounding_error: Array
) -> Array:
    """Along a separating ray the decreases form a geometric series, whose sum bounds the objective from below."""
    is_ray = flags.step_is_ray & (residual**2 < _RAY_RELATIVE_DECREASE)
    bound = point.objective - _RAY_SERIES_FACTOR * step.predicted_decrease - rounding_error
    return jnp.where(flags.step_is_opposed & state.is_on_ray, jnp.inf, jnp.where(is_ray, bound, state.ray_infimum))


def update_convergence_state(
    state: ConvergenceState,
    previous_objective: Array,
    point: Point,
    step: Step,
    flags: SeparationFlags,
    criteria: StoppingCriteria,
) -> ConvergenceState:
    """Apply the three tests to ``point``, given the Newton ``step`` from it."""
    rounding_error, n_iter = estimate_rounding_error(point.objective), state.n_iter + 1
    residual = jnp.sqrt(jnp.where(step.predicted_decrease <= 0, 0, step.predicted_decrease / point.objective))
    has_improved = point.objective < previous_objective - rounding_error
    has_improved |= residual < _RESIDUAL_IMPROVEMENT_FACTOR * state.min_residual
    stalled_step_count = jnp.where(has_improved | criteria.is_first_order, 0, state.stalled_step_count + 1)
    status = jnp.select(
        [
            has_converged(point, step, residual, has_improved, stalled_step_count, criteria),
            has_stalled(point, residual, stalled_step_count),
            n_iter >= criteria.max_iter,
        ],
        [Status.CONVERGED, Status.STALLED, Status.MAX_ITER],
        RUNNING,
    )
    ray_infimum = _update_ray_infimum(state, point, step, flags, residual, rounding_error)
    is_separated = has_separated(point, flags, residual, ray_infimum, status, criteria)
    return ConvergenceState(
        residual=residual,
        min_residual=jnp.fmin(residual, state.min_residual),
        stalled_step_count=stalled_step_count,
        ray_infimum=ray_infimum,
        is_on_ray=flags.step_is_ray,
        n_iter=n_iter,
        status=jnp.where(is_separated, Status.NO_FINITE_OPTIMUM, status).astype(jnp.int32),
    )
