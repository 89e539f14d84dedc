"""One function for each table. Each yields its header and then its rows."""

import argparse
import concurrent.futures
import functools
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import pandas
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import logreg_jax as lj
from benchmarks.baselines import MAX_RELATIVE_EXCESS, Timing, fit_vmapped_lbfgs, time_fastest_scikit_learn
from benchmarks.cases import Case, generate_default_cases, generate_dense, load_cases

Rows = Iterator[list[str]]


def time_calls(call: Callable[[], Any], repeats: int = 3) -> tuple[Any, float, float]:
    """Return the result, the seconds of the first call, and the median seconds of the later calls."""
    seconds = []
    for _ in range(1 + repeats):
        start_time = time.perf_counter()
        result = jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start_time)
    return result, seconds[0], float(np.median(seconds[1:] or seconds))


def run_in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _select_cases(options: argparse.Namespace) -> Iterator[Case]:
    return load_cases(options.data, options.l1_ratios) if options.data else generate_default_cases()


def _format_comparison(baseline: Timing, factor: float, seconds: float) -> list[str]:
    prefix = "" if baseline.setting else "over "
    return [
        f"{prefix}{baseline.seconds * factor:.3g}",
        baseline.setting or "none in time",
        f"{prefix}{baseline.seconds * factor / seconds:.1f}×",
    ]


def _time_sweep(
    case: Case, Cs: np.ndarray, folds: list, cache_directory: str, repeats: int
) -> tuple[lj.Params, float, float]:
    warnings.simplefilter("ignore")
    jax.config.update("jax_compilation_cache_dir", cache_directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    result, *seconds = time_calls(
        lambda: lj.sweep(case.X, case.y, Cs, l1_ratios=[case.l1_ratio], cv=folds, refit=False), repeats
    )
    assert result.converged.all()
    return lj.Params(*(part[0, 0] for part in result.params)), *seconds


def measure_sweeps(options: argparse.Namespace) -> Rows:
    yield [
        "data",
        "first call, s",
        "first call with cache, s",
        "later calls, s",
        "scikit-learn, s",
        "its solver",
        "ratio",
    ]
    for case in _select_cases(options):
        Cs, folds = case.make_grid(options.Cs), case.make_folds(options.folds)
        with tempfile.TemporaryDirectory() as cache_directory:
            path, first_seconds, later_seconds = run_in_new_process(_time_sweep, case, Cs, folds, cache_directory, 3)
            cached_seconds = run_in_new_process(_time_sweep, case, Cs, folds, cache_directory, 0)[1]
        fold = case.select_rows(folds[0][0])
        with threadpool_limits(1):
            baseline = time_fastest_scikit_learn(fold, Cs, fold.compute_objectives(Cs, *path), options.limit)
        factor = options.folds / min(os.cpu_count() or 1, options.folds)  # Assumes a linear speed-up over folds.
        yield [
            case.label,
            f"{first_seconds:.2f}",
            f"{cached_seconds:.2f}",
            f"{later_seconds:.3g}",
            *_format_comparison(baseline, factor, later_seconds),
        ]


def measure_fits(options: argparse.Namespace) -> Rows:
    yield ["data", "first call, s", "later calls, s", "scikit-learn, s", "its solver", "ratio"]
    for case in _select_cases(options):
        result, first_seconds, later_seconds = time_calls(lambda: lj.fit(case.X, case.y, l1_ratio=case.l1_ratio))  # noqa: B023
        assert result.converged
        baseline = time_fastest_scikit_learn(case, [1.0], [case.compute_objective(1.0, *result.params)], options.limit)
        yield [
            case.label,
            f"{first_seconds:.2f}",
            f"{later_seconds:.3g}",
            *_format_comparison(baseline, 1, later_seconds),
        ]


def measure_solvers(options: argparse.Namespace) -> Rows:
    yield ["data", "solver", "logreg_jax, s", "scikit-learn, s", "its setting", "ratio"]
    l2_solvers = [(name, 0) for name in ("lbfgs", "newton-cg", "newton-cholesky", "liblinear", "sag", "saga")]
    for X, y in (generate_dense(500, 20), generate_dense(50_000, 100)):
        for name, l1_ratio in [*l2_solvers, ("liblinear", 1), ("saga", 1)]:
            case = Case("dense", X, y, l1_ratio)
            result, _, seconds = time_calls(functools.partial(lj.fit, X, y, l1_ratio=l1_ratio, solver=name))
            assert result.converged
            baseline = time_fastest_scikit_learn(
                case, [1.0], [case.compute_objective(1.0, *result.params)], options.limit, name
            )
            yield [case.label, name, f"{seconds:.3g}", *_format_comparison(baseline, 1, seconds)]


def measure_derivatives(options: argparse.Namespace) -> Rows:
    yield ["data", "fit, s", "fit and gradient in every penalty factor, s", "ratio"]

    def compute_loss(factor: jax.Array, X: jax.Array, y: jax.Array, l1_ratio: float, class_count: int) -> jax.Array:
        return lj.log_loss(lj.fit(X, y, l1_ratio=l1_ratio, penalty_factor=factor, n_classes=class_count).params, X, y)

    for shape, l1_ratio in [((50_000, 100), 0), ((100, 5000), 0), ((100, 5000), 1), ((10_000, 40, 8), 0)]:
        case = Case("dense", *generate_dense(*shape), l1_ratio)
        arguments = (np.ones(shape[1]), jax.device_put(case.X), case.y, l1_ratio, int(case.y.max()) + 1)
        fit_seconds, gradient_seconds = (
            time_calls(functools.partial(jax.jit(function, static_argnums=(3, 4)), *arguments))[2]
            for function in (compute_loss, jax.grad(compute_loss))
        )
        yield [case.label, f"{fit_seconds:.3g}", f"{gradient_seconds:.3g}", f"{gradient_seconds / fit_seconds:.1f}×"]


def measure_batches(options: argparse.Namespace) -> Rows:
    yield ["work", "logreg_jax, s", "baseline", "baseline, s", "ratio"]
    Xs, ys = map(np.stack, zip(*(generate_dense(200, 10, seed=seed) for seed in range(1000)), strict=True))
    fit_all = jax.jit(jax.vmap(lambda X, y: lj.fit(X, y, n_classes=2)))
    seconds = time_calls(lambda: fit_all(Xs, ys))[2]
    loop_seconds = time_calls(lambda: [LogisticRegression().fit(X, y).coef_ for X, y in zip(Xs, ys, strict=True)], 1)[2]
    yield [
        "vmap(fit), 1,000 data sets of 200 × 10",
        f"{seconds:.3g}",
        "scikit-learn loop",
        f"{loop_seconds:.3g}",
        f"{loop_seconds / seconds:.1f}×",
    ]

    case = Case("sweep", *generate_dense(5000, 50), 0)
    Cs, folds = case.make_grid(options.Cs), case.make_folds(options.folds)
    result, _, seconds = time_calls(lambda: lj.sweep(case.X, case.y, Cs, cv=folds, refit=False))
    weights, fold = np.stack([np.bincount(train, minlength=5000) for train, _ in folds]), case.select_rows(folds[0][0])
    objectives = fold.compute_objectives(Cs, *(part[0, 0] for part in result.params))
    with jax.enable_x64(True):  # In float32 the baseline's line searches fail, which slows it.
        for tol in np.logspace(-3, -8, 6):
            params, _, baseline_seconds = time_calls(lambda: fit_vmapped_lbfgs(case.X, case.y, weights, Cs, tol), 1)  # noqa: B023
            baseline_objectives = fold.compute_objectives(Cs, *(part[0] for part in params))
            if (baseline_objectives <= objectives * (1 + MAX_RELATIVE_EXCESS)).all():
                break
    yield [
        case.label,
        f"{seconds:.3g}",
        "vmap of optax.lbfgs",
        f"{baseline_seconds:.3g}",
        f"{baseline_seconds / seconds:.1f}×",
    ]


def measure_interfaces(options: argparse.Namespace) -> Rows:
    yield ["data", "fit in float64, ms", "estimator, ms", "predict_proba on one row, ms", "command line, second run, s"]
    for X, y in (generate_dense(1000, 20), generate_dense(50_000, 100)):
        with jax.enable_x64(True):
            fit_seconds = time_calls(functools.partial(lj.fit, X, y), 9)[2]
        estimator = lj.LogisticRegression()
        estimator_seconds = time_calls(functools.partial(estimator.fit, X, y), 9)[2]
        predict_seconds = time_calls(functools.partial(estimator.predict_proba, X[:1]), 99)[2]
        with tempfile.TemporaryDirectory() as directory:
            pandas.DataFrame(X.round(5)).add_prefix("x").assign(y=y).to_csv(f"{directory}/data.csv", index=False)
            command_line = [sys.executable, "-m", "logreg_jax.cli", "sweep", f"{directory}/data.csv"]
            environment = os.environ | {"XDG_CACHE_HOME": directory}
            command_seconds = time_calls(
                functools.partial(subprocess.run, command_line, env=environment, capture_output=True, check=True), 1
            )[2]
        yield [
            Case("dense", X, y, 0).label,
            *(f"{1e3 * seconds:.3g}" for seconds in (fit_seconds, estimator_seconds, predict_seconds)),
            f"{command_seconds:.1f}",
        ]


def _measure_time_and_peak_memory(row_count: int) -> tuple[float, float, float]:
    warnings.simplefilter("ignore")
    X, y = generate_dense(row_count, 108)
    seconds = time_calls(lambda: lj.sweep(X, y, np.logspace(-4, 1, 50), refit=False), 1)[2]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return seconds, X.nbytes / 1e9, peak / 1e9


def measure_scaling(options: argparse.Namespace) -> Rows:
    yield ["rows of 108 features", "sweep, s", "X, GB", "peak memory with X, GB"]
    for row_count in (50_000, 500_000):
        yield [
            f"{row_count:,}",
            *(f"{figure:.2f}" for figure in run_in_new_process(_measure_time_and_peak_memory, row_count)),
        ]


def measure_imports(options: argparse.Namespace) -> Rows:
    yield ["import", "s"]
    for names in ("jax, optax, chex", "logreg_jax"):
        seconds = time_calls(lambda: subprocess.check_call([sys.executable, "-c", f"import {names}"]), 5)[2]  # noqa: B023
        yield [names, f"{seconds:.2f}"]


# A child inherits its parent's peak memory, so that is measured first.
TABLES = {
    "scaling": measure_scaling,
    "sweeps": measure_sweeps,
    "fits": measure_fits,
    "interfaces": measure_interfaces,
    "solvers": measure_solvers,
    "derivatives": measure_derivatives,
    "batches": measure_batches,
    "imports": measure_imports,
}
