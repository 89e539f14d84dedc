"""Solves one fold at increasing values of C, each from a start extrapolated from the previous solutions."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.jax_utils.batching import any_across_batch
from logreg_jax.solvers.driver import Solution, SolveOptions, solve
from logreg_jax.solvers.newton.stored_hessian import HessianState, StoredHessian
from logreg_jax.solvers.problem import Problem, compute_null_model, compute_penalty_weights
from logreg_jax.solvers.status import Status
from logreg_jax.sweeps.path.inputs import (
    BlockLimits,
    FoldInputs,
    PathStaticConfig,
    SharedInputs,
    Stage,
    build_fold_problem,
    compute_fold_penalty_scale,
)
from logreg_jax.sweeps.path.warm_start import WarmStartState, extrapolate


class _PathState(NamedTuple):
    warm_start: WarmStartState
    solutions: Solution
    attempted_count: Array
    has_failed: Array


def _predict_solution(stage: Stage, problem: Problem, state: WarmStartState, log_C: Array) -> Array:
    weights = state.compute_weights(log_C)
    theta = jnp.where(state.is_oscillating, state.thetas[0], extrapolate(state.thetas, weights))
    if problem.l1 is None:
        return theta
    with_same_signs = jnp.where(jnp.sign(theta) == jnp.sign(state.thetas[0]), theta, 0)
    if state.gradients is None:
        return with_same_signs
    # The path has a kink wherever a coefficient enters or leaves. The quadratic model finds those without reading X.
    gradient = extrapolate(state.gradients, weights)
    is_usable = weights.any() & ~jnp.isnan(gradient).any()
    refined = cast(StoredHessian, stage.method).predict_l1_solution(
        problem, theta, gradient, state.method_state, is_usable
    )
    return jnp.where(is_usable, refined, with_same_signs)


def _set_logits(state: WarmStartState, logits: Array | None) -> WarmStartState:
    """Between blocks the state holds no logits, which are large and differ between the shards of rows."""
    if not isinstance(state.method_state, HessianState):
        return state
    return state._replace(method_state=state.method_state._replace(logits=logits))


def init_warm_start(config: PathStaticConfig, shared: SharedInputs, fold: FoldInputs) -> WarmStartState:
    problem, stage = build_fold_problem(config, shared, fold), config.stage
    theta, has_l1 = jnp.zeros(problem.shape, fold.weights.dtype), fold.l1_ratio is not None
    # A cubic amplifies the kinks of an L1 path, and the errors of truncated steps.
    degree = 3 if isinstance(stage.method, StoredHessian) and not has_l1 else 2
    state = WarmStartState.create(theta, stage.method.init(problem), degree, has_l1 and stage.predicts_l1_solution)
    return _set_logits(state, None)


def solve_path(
    config: PathStaticConfig,
    shared: SharedInputs,
    fold: FoldInputs,
    warm_start: WarmStartState,
    Cs: Array,
    limits: BlockLimits,
) -> tuple[WarmStartState, Solution, Array]:
    """The new state, a solution for each C, and the number of Cs solved before any batch element failed."""
    unpenalised, stage, dtype = build_fold_problem(config, shared, fold), config.stage, fold.weights.dtype
    null_model = compute_null_model(unpenalised, config.fit_intercept)
    penalty_scale = compute_fold_penalty_scale(shared, fold)

    def solve_next(state: _PathState) -> _PathState:
        warm_start, index = state.warm_start, state.attempted_count
        C = Cs[index]
        l1, l2 = compute_penalty_weights(
            1 / (C * fold.max_weight), fold.l1_ratio, shared.penalty_factor, penalty_scale, dtype
        )
        problem = unpenalised._replace(l1=l1, l2=l2)
        is_first = jnp.isnan(warm_start.log_Cs[0])
        start = jnp.where(is_first, null_model, _predict_solution(stage, problem, warm_start, jnp.log(C)))
        options = SolveOptions(
            tol=jnp.asarray(limits.tol),
            max_iter=jnp.asarray(limits.max_iter),
            is_valid=jnp.asarray(True),
            may_separate=stage.is_final_fallback,
            has_optimum=jnp.where(jnp.isinf(C), fold.has_optimum[1], fold.has_optimum[0]),
            use_compaction=config.is_accelerator,
        )
        solution, point, method_state = solve(stage.method, problem, start, warm_start.method_state, options)
        canonical = solution._replace(theta=problem.canonicalise(solution.theta))
        # A start far along a separating ray would hide the separation from the next fit.
        must_reset = (solution.status == Status.NO_FINITE_OPTIMUM) | (solution.status == Status.STALLED)
        theta = solution.theta if warm_start.gradients is None else point.theta
        warm_start = warm_start.add_solutions(theta[None], point.gradient[None], jnp.log(C)[None])
        log_Cs = jnp.where(must_reset, jnp.nan, warm_start.log_Cs)
        return _PathState(
            warm_start=warm_start._replace(log_Cs=log_Cs, method_state=method_state),
            solutions=jax.tree.map(lambda values, value: values.at[index].set(value), state.solutions, canonical),
            attempted_count=index + 1,
            has_failed=any_across_batch(solution.status != Status.CONVERGED) & (not stage.is_final_fallback),
        )

    if stage.tracks_drift:
        warm_start = _set_logits(warm_start, unpenalised.logits(warm_start.method_state.theta))
    solutions = Solution(
        theta=jnp.zeros((len(Cs), *null_model.shape), dtype),
        residual=jnp.zeros(len(Cs), dtype),
        n_iter=jnp.zeros(len(Cs), jnp.int32),
        status=jnp.zeros(len(Cs), jnp.int32),
        history=None,
    )
    end = jax.lax.while_loop(
        lambda state: (state.attempted_count < limits.C_count) & ~state.has_failed,
        solve_next,
        _PathState(warm_start, solutions, jnp.zeros_like(limits.C_count), jnp.asarray(False)),
    )
    return _set_logits(end.warm_start, None), end.solutions, end.attempted_count - end.has_failed
