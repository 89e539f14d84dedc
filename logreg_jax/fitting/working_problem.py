"""Conversions between the units of the user's arguments and those of the solvers."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from logreg_jax.design import FeatureTransform, build_design, compute_penalty_scale
from logreg_jax.fitting.arguments import Arguments
from logreg_jax.fitting.config import FitStaticConfig
from logreg_jax.jax_utils.batching import any_across_batch
from logreg_jax.losses import ROW_LOSSES
from logreg_jax.model import Params
from logreg_jax.solvers.base import Solver
from logreg_jax.solvers.first_order.base import FirstOrder
from logreg_jax.solvers.problem import Problem, build_problem, compute_null_model, compute_penalty_weights


def build_working_problem(
    config: FitStaticConfig, arguments: Arguments, solver: Solver
) -> tuple[Problem, FeatureTransform, Array]:
    """The problem, its feature transform, and the factor that converts its objective to the user's."""
    dtype = jnp.result_type(float)
    weights = arguments.sample_weight.astype(dtype)
    # All batch elements must use the same row mask in order to share one design matrix.
    row_mask = any_across_batch(weights > 0)
    design, transform = build_design(
        arguments.X, row_mask, config.fit_intercept, dtype, raw=solver.uses_raw_features, shards=config.shards
    )
    max_weight = jax.lax.stop_gradient(config.shards.max(weights.max()))
    weights = weights / max_weight
    penalty_scale = compute_penalty_scale(design, transform, weights, config.standardize)
    l1, l2 = compute_penalty_weights(
        1 / arguments.C / max_weight, arguments.l1_ratio, arguments.penalty_factor, penalty_scale, dtype
    )
    problem = build_problem(design, arguments.y, config.n_logits, weights, arguments.offset)
    problem = problem._replace(l1=l1, l2=l2, row_loss=Partial(ROW_LOSSES[solver.loss]))  # type: ignore[index]
    return problem, transform, max_weight * jnp.where(jnp.isinf(arguments.C), 1, arguments.C)


def compute_initial_theta(
    problem: Problem, transform: FeatureTransform, init: Params | None, fit_intercept: bool, solver: Solver
) -> Array:
    """The start of the iteration: ``init`` in working units, or a default."""
    null_model = compute_null_model(problem, fit_intercept)
    if init is None:
        return jnp.zeros_like(null_model) if solver.uses_raw_features else null_model
    theta = transform.to_working(jnp.atleast_2d(init.coef), jnp.atleast_1d(init.intercept) * fit_intercept)
    theta = problem.centre_classes(theta).astype(null_model.dtype)
    if isinstance(solver, FirstOrder):
        return theta
    # A start that is worse than the null model may be saturated, where the Hessian vanishes.
    return jnp.where(problem.objective(theta) <= problem.objective(null_model), theta, null_model)


def to_params(transform: FeatureTransform, theta: Array) -> Params:
    """θ in the units of X. Multinomial intercepts sum to zero."""
    coef, intercept = transform.to_user(theta)
    return Params(coef[0], intercept[0]) if len(theta) == 1 else Params(coef, intercept - intercept.mean())
