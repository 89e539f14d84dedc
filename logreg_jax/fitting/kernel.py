"""The compiled part of ``fit``: build the working problem, minimise it, and attach the derivatives."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec as P

from logreg_jax import validation
from logreg_jax.design import FeatureTransform, SparseMatrix
from logreg_jax.fitting.arguments import Arguments
from logreg_jax.fitting.config import FitOptions, FitStaticConfig
from logreg_jax.fitting.implicit import attach_implicit_jvp, compute_optimal_objective
from logreg_jax.fitting.minimise import run_solver, run_with_separation_check
from logreg_jax.fitting.result import Fit
from logreg_jax.fitting.separation import detect_after_fit
from logreg_jax.fitting.undefined_derivatives import mark_derivative_undefined, replace_invalid_values
from logreg_jax.fitting.working_problem import build_working_problem, compute_initial_theta, to_params
from logreg_jax.jax_utils.backend import is_concrete, on_accelerator
from logreg_jax.jax_utils.compilation_cache import jit_with_export_cache
from logreg_jax.losses import log_loss
from logreg_jax.solvers.driver import History, Solution, SolveOptions
from logreg_jax.solvers.error_bounds import bound_rounded_params_excess, compute_gap_tolerance
from logreg_jax.solvers.exact_separation import Separation
from logreg_jax.solvers.planner import Workload, select_methods
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.status import Status


def _build_workload(config: FitStaticConfig, arguments: Arguments, problem: Problem) -> Workload:
    is_accelerator = on_accelerator()
    return Workload(
        n_rows=len(problem.weights) * config.shards.count,
        n_features=problem.shape[1] - 1,
        n_logits=config.n_logits,
        n_stored=arguments.X.n_stored if isinstance(arguments.X, SparseMatrix) else None,
        has_l1=problem.l1 is not None,
        is_accelerator=is_accelerator,
        has_local_columns=not (is_accelerator or config.shards.axis),
    )


def _find_optimum(
    config: FitStaticConfig,
    arguments: Arguments,
    options: FitOptions,
    problem: Problem,
    transform: FeatureTransform,
    workload: Workload,
    is_valid: Array,
) -> tuple[Solution, Array]:
    """The canonical solution with its final status, and whether it has diverged."""
    empty = None if config.history_length is None else jnp.full(config.history_length, jnp.nan)
    separation = options.separation
    solve_options = SolveOptions(
        tol=options.tol,
        max_iter=options.max_iter,
        is_valid=is_valid,
        has_optimum=separation == Separation.ABSENT,
        history=None if empty is None else History(empty, empty),
        use_compaction=workload.is_accelerator,
    )
    # The iterations are never differentiated: ``attach_implicit_jvp`` supplies the derivative.
    detached, init, solver = jax.lax.stop_gradient((problem, arguments.init, options.solver))
    start = jax.lax.stop_gradient(compute_initial_theta(detached, transform, init, config.fit_intercept, solver))
    solve_fun = functools.partial(run_solver, solver, workload, detached, start, options.key)
    if config.uses_host_callback:
        detect_fun = functools.partial(
            detect_after_fit, jax.lax.stop_gradient(arguments), detached, config.fit_intercept
        )
        solution, separation = run_with_separation_check(solve_fun, detect_fun, start, solve_options)
    else:
        solution = solve_fun(solve_options)

    is_unbounded = (separation == Separation.PRESENT) | (config.fit_intercept & (problem.class_weights == 0).any())
    status = jnp.where(is_valid & is_unbounded, jnp.int32(Status.NO_FINITE_OPTIMUM), solution.status)
    theta = detached.canonicalise(solution.theta)
    excess = bound_rounded_params_excess(transform, theta)
    is_unrepresentable = excess > compute_gap_tolerance(jnp.ones_like(excess), options.tol)
    status = jnp.where((status == Status.CONVERGED) & is_unrepresentable, jnp.int32(Status.STALLED), status)
    has_diverged = ~(detached.penalty(theta) + jnp.sum(theta**2) < jnp.inf)
    return solution._replace(theta=theta, status=status), has_diverged


def _fit_shard(config: FitStaticConfig, arguments: Arguments, is_valid: Array, options: FitOptions) -> Fit:
    """The fit as one device runs it, on its own rows."""
    solver = options.solver
    arguments = jax.tree.map(jnp.asarray, arguments)  # they are NumPy arrays if jit is disabled
    inputs = arguments, solver
    if config.is_transformed:
        is_valid &= ~config.shards.max(~jnp.isfinite(arguments.X_values).all())
        arguments = replace_invalid_values(arguments, config.shards)
    problem, transform, objective_scale = build_working_problem(config, arguments, solver)
    workload = _build_workload(config, arguments, problem)
    is_valid &= jnp.isfinite(transform.scale).all()
    solution, has_diverged = _find_optimum(config, arguments, options, problem, transform, workload, is_valid)

    is_differentiable = (solution.status == Status.CONVERGED) & (solver.loss is log_loss)
    theta = jnp.where(has_diverged, 0, solution.theta)  # the derivatives of a diverged θ would overflow
    theta = attach_implicit_jvp(select_methods(workload).methods[0], problem, theta, is_differentiable)
    theta = problem.canonicalise(theta)

    def mark_output(value: Array, is_undefined: Array = ~is_differentiable) -> Array:
        return mark_derivative_undefined(value, inputs, is_undefined)

    params, objective = jax.tree.map(
        lambda value: mark_output(jnp.where(is_valid & ~has_diverged, value, jnp.nan)),
        (to_params(transform, theta), compute_optimal_objective(problem, theta) * objective_scale),
    )
    if (history := solution.history) is not None:
        history = history._replace(objective=history.objective * jax.lax.stop_gradient(objective_scale))
        history = jax.tree.map(lambda values: mark_output(values, jnp.asarray(True)), history)
    return Fit(
        params=params,
        objective=objective,
        residual=mark_output(jnp.where(is_valid, solution.residual, jnp.nan)),
        n_iter=jnp.maximum(solution.n_iter, 0),
        status=solution.status,
        history=history,
        solver=solver.get_methods(workload)[0].name if solver.name == "auto" else solver.name,
    )


def _fit_all_shards(config: FitStaticConfig, arguments: Arguments, options: FitOptions) -> Fit:
    is_valid = validation.evaluate_constraints(arguments.get_constraints(config.n_logits))
    rows, replicated = config.shards.rows, P()
    argument_specs = Arguments(
        X=rows,
        y=rows,
        C=replicated,
        l1_ratio=replicated,
        sample_weight=rows,
        offset=rows,
        penalty_factor=replicated,
        init=replicated,  # type: ignore[arg-type]
    )
    in_specs = argument_specs, replicated, replicated
    return config.shards.map(functools.partial(_fit_shard, config), in_specs, replicated)(arguments, is_valid, options)


_transformable_fit = jax.jit(_fit_all_shards, static_argnums=0)
_cached_fit = jit_with_export_cache(_fit_all_shards)


def run_fit(config: FitStaticConfig, arguments: Arguments, options: FitOptions) -> Fit:
    """Run the cached program on concrete values, and a transformable one on tracers."""
    if is_concrete(arguments, options):
        return _cached_fit(config, arguments, options)
    uses_host_callback = options.separation == Separation.UNKNOWN and not config.shards.axis
    config = config._replace(is_transformed=True, uses_host_callback=bool(uses_host_callback))
    return _transformable_fit(config, arguments, options)
