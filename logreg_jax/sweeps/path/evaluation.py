"""Converts a path's solutions to coefficients in the units of X, and to held-out scores."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.fitting import to_params
from logreg_jax.model import Params, to_class_major, to_row_major
from logreg_jax.solvers.driver import Solution
from logreg_jax.sweeps.path.continuation import solve_path
from logreg_jax.sweeps.path.inputs import BlockLimits, FoldInputs, PathStaticConfig, SharedInputs, build_fold_problem
from logreg_jax.sweeps.path.warm_start import WarmStartState

_LOGITS_PER_PASS = 8  # for each row, so that several Cs share one pass over X


class GridPointResult(NamedTuple):
    """After screening, ``params`` holds the coefficients of ``feature_indices`` only; the others are zero."""

    params: Params | None
    scores: tuple[Any, ...]
    residual: Any
    n_iter: Any
    status: Any
    feature_indices: Any = None


def evaluate_solutions(
    config: PathStaticConfig, shared: SharedInputs, fold: FoldInputs, solutions: Solution, count: Array
) -> GridPointResult:
    """Only the first ``count`` entries of ``solutions`` and of the result are valid."""
    problem, thetas = build_fold_problem(config, shared, fold), solutions.theta
    y = shared.y.at[fold.held_out].get(mode="clip")
    chunk_size = min(max(1 if config.is_accelerator else _LOGITS_PER_PASS // config.n_logits, 1), len(thetas))

    @jax.jit
    @jax.vmap
    def evaluate_chunk(theta: Array) -> tuple[Params | None, tuple[Array, ...]]:
        if shared.exact_design is None:
            logits = problem.logits(theta)
        else:
            logits = shared.exact_design.forward(jnp.column_stack(shared.transform.to_user(theta)))
            logits = logits if shared.offset is None else logits + to_class_major(shared.offset)
        logits = to_row_major(logits.at[:, fold.held_out].get(mode="clip"))
        scores = (scorer.score_shards(config.shards, logits, y, fold.held_out_weights) for scorer in config.scorers)
        return to_params(shared.transform, theta) if config.keep_params else None, tuple(scores)

    def write_chunk(index: Array, buffers: Any) -> Any:
        start = index * chunk_size
        chunks = evaluate_chunk(jax.lax.dynamic_slice_in_dim(thetas, start, chunk_size))
        return jax.tree.map(
            lambda buffer, chunk: jax.lax.dynamic_update_slice_in_dim(buffer, chunk, start, 0), buffers, chunks
        )

    chunk_shapes = jax.eval_shape(evaluate_chunk, thetas[:chunk_size])
    buffers = jax.tree.map(lambda chunk: jnp.zeros((len(thetas), *chunk.shape[1:]), chunk.dtype), chunk_shapes)
    params, scores = jax.lax.fori_loop(0, -(-count // chunk_size), write_chunk, buffers)
    return GridPointResult(params, scores, solutions.residual, solutions.n_iter, solutions.status)


def solve_and_score_path(
    config: PathStaticConfig,
    shared: SharedInputs,
    fold: FoldInputs,
    warm_start: WarmStartState,
    Cs: Array,
    limits: BlockLimits,
) -> tuple[WarmStartState, GridPointResult, Array]:
    """``solve_path``, with its solutions evaluated."""
    warm_start, solutions, solved_count = solve_path(config, shared, fold, warm_start, Cs, limits)
    return warm_start, evaluate_solutions(config, shared, fold, solutions, solved_count), solved_count
