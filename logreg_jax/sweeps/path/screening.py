"""L1 paths on wide data: solve a block of Cs on the likeliest columns, then check the KKT conditions of the others.

A solution is accepted only if it passes that check. The violations rank the columns for the next attempt.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax import design
from logreg_jax.solvers.linalg.hessians import FOLDS_AXIS
from logreg_jax.solvers.problem import compute_null_model
from logreg_jax.sweeps.path.continuation import solve_path
from logreg_jax.sweeps.path.evaluation import GridPointResult, evaluate_solutions
from logreg_jax.sweeps.path.inputs import (
    BlockLimits,
    FoldInputs,
    PathStaticConfig,
    SharedInputs,
    build_fold_problem,
    compute_fold_penalty_scale,
)
from logreg_jax.sweeps.path.warm_start import WarmStartState

_MAX_ACTIVE_FRACTION = 0.9  # of the screened columns; beyond it the next stage takes over, with all columns
_GRADIENT_ENTRIES_PER_CHECK = 2**16  # for one batch element, so that they stay in the cache
_KKT_TOLERANCE = 0.1  # the relative violation that is accepted, as a fraction of tol


def _compute_screening_scores(config: PathStaticConfig, shared: SharedInputs, fold: FoldInputs, logits: Array) -> Array:
    """Each feature's largest |gradient| over its L1 weight at C = 1. It enters where this exceeds 1/C."""
    assert fold.l1_ratio is not None
    gradient = shared.design.backward(jax.grad(build_fold_problem(config, shared, fold).loss)(logits))
    inverse_l1 = fold.max_weight / (shared.penalty_factor * fold.l1_ratio * compute_fold_penalty_scale(shared, fold))
    return abs(gradient).max(axis=0) * jnp.append(inverse_l1, 0).astype(gradient.dtype)


def _select_columns(shared: SharedInputs, columns: Array) -> SharedInputs:
    """``columns`` ends with the intercept's."""

    def take_columns(matrix: Any) -> Any:
        if isinstance(matrix, design.SparseMatrix):
            return matrix.get_columns().select_columns(columns)
        block = matrix.take_columns(columns)
        return design.DenseDesign(block.T, block)

    features = columns[:-1]
    return shared._replace(
        design=take_columns(shared.design),
        transform=design.FeatureTransform(shared.transform.centre[features], None, shared.transform.scale[features]),
        penalty_factor=shared.penalty_factor[features],
        exact_design=shared.exact_design and take_columns(shared.exact_design),
    )


def init_screened_warm_start(config: PathStaticConfig, shared: SharedInputs, fold: FoldInputs) -> WarmStartState:
    """Its ``method_state`` holds each column's screening score."""
    problem = build_fold_problem(config, shared, fold)
    theta = compute_null_model(problem, config.fit_intercept)
    return WarmStartState.create(theta, _compute_screening_scores(config, shared, fold, problem.logits(theta)))


def solve_screened_path(
    config: PathStaticConfig,
    shared: SharedInputs,
    fold: FoldInputs,
    warm_start: WarmStartState,
    Cs: Array,
    limits: BlockLimits,
) -> tuple[WarmStartState, GridPointResult, Array]:
    """As ``solve_and_score_path``. The count is that of the solutions that are optimal among all columns."""
    stage, width = config.stage, shared.design.shape[1]
    assert stage.screened_column_count is not None
    is_active = (warm_start.thetas[0] != 0).any(axis=0)
    priority = jax.lax.pmax(jnp.where(is_active, jnp.inf, warm_start.method_state), FOLDS_AXIS)
    columns = jnp.append(jax.lax.top_k(priority[:-1].astype(jnp.float32), stage.screened_column_count)[1], width - 1)
    screened = _select_columns(shared, columns)
    problem, thetas = build_fold_problem(config, screened, fold), warm_start.thetas[..., columns]
    gradients = jnp.full_like(thetas, jnp.nan) if stage.predicts_l1_solution else None
    start = WarmStartState(thetas, gradients, warm_start.log_Cs, stage.method.init(problem))
    count = jnp.where(jnp.isinf(priority).sum() > _MAX_ACTIVE_FRACTION * len(columns), 0, limits.C_count)
    _, solutions, solved_count = solve_path(config, screened, fold, start, Cs, limits._replace(C_count=count))

    is_excluded = jnp.ones((1, width), thetas.dtype).at[:, columns].set(0)
    checked_count = jnp.minimum(jnp.maximum(solved_count, 1), count)  # a failed fit also ranks the columns
    chunk_size = min(max(_GRADIENT_ENTRIES_PER_CHECK // (config.n_logits * width), 1), len(Cs))

    def compute_scores(theta: Array) -> Array:
        return _compute_screening_scores(config, shared, fold, problem.logits(theta))

    def check_chunk(chunk_index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        accepted_count, max_scores = state
        indices = jnp.minimum(chunk_index * chunk_size + jnp.arange(chunk_size), checked_count - 1)
        scores = jax.vmap(compute_scores)(solutions.theta[indices])
        scores *= Cs[indices, None].astype(scores.dtype)
        is_optimal = (scores * is_excluded).max(axis=1) <= 1 + _KKT_TOLERANCE * limits.tol
        accepted_count = jnp.minimum(accepted_count, jnp.where(is_optimal, solved_count, indices).min())
        return accepted_count, jnp.maximum(max_scores, scores.max(axis=0))

    initial = solved_count, jnp.where(count > 0, 0, warm_start.method_state)
    accepted_count, scores = jax.lax.fori_loop(0, -(-checked_count // chunk_size), check_chunk, initial)
    accepted_count = jax.lax.pmin(accepted_count, FOLDS_AXIS)
    accepted = start._replace(gradients=None).add_solutions(solutions.theta, None, jnp.log(Cs), accepted_count)
    thetas = jnp.zeros_like(warm_start.thetas).at[..., columns].set(accepted.thetas)
    results = evaluate_solutions(config, screened, fold, solutions, accepted_count)
    return (
        WarmStartState(thetas, None, accepted.log_Cs, scores),
        results._replace(feature_indices=columns[:-1]),
        accepted_count,
    )
