"""The baselines, each at the loosest tolerance that matches the accuracy of logreg_jax."""

import functools
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.linear_model import LogisticRegression

import logreg_jax as lj
from benchmarks.cases import Case

MAX_RELATIVE_EXCESS = 1e-6
_TOLERANCES = [10.0**-k for k in range(2, 13)]


class Timing(NamedTuple):
    """``seconds`` is a lower bound if ``setting`` is None: no setting was accurate before the timeout."""

    seconds: float
    setting: str | None


def _list_solvers(case: Case) -> list[dict[str, Any]]:
    if case.l1_ratio == 0:
        is_small = case.X.shape[1] * case.y.max() < 1000
        return [{"solver": name} for name in ["newton-cholesky"] * bool(is_small) + ["newton-cg", "lbfgs"]]
    liblinear = [{"solver": "liblinear"}] * bool(case.l1_ratio == 1 and case.y.max() == 1)
    newton = ["newton-cd-gram"] * bool(case.X.shape[1] * case.y.max() < 1000) + ["newton-cd"]
    return [*({"solver": name} for name in newton), *liblinear, {"solver": "saga"}]


def _time_path(case: Case, Cs: Any, target_objectives: Any, timeout: float, **options: Any) -> float | None:
    """The time of a warm-started path; None if it is inaccurate, and infinite if it exceeds ``timeout``."""
    model = LogisticRegression(l1_ratio=case.l1_ratio, warm_start=True, random_state=0, **options)
    model.set_params(max_iter={"lbfgs": 10_000, "sag": 5000, "saga": 5000}.get(options["solver"], 100))
    # LIBLINEAR penalises its intercept, unless that is scaled up until the penalty vanishes.
    model.set_params(intercept_scaling=1e3)
    seconds = 0.0
    for C, target_objective in zip(Cs, target_objectives, strict=True):
        start_time = time.perf_counter()
        model.set_params(C=C).fit(case.X, case.y)
        seconds += time.perf_counter() - start_time
        if seconds > timeout:
            return np.inf
        if case.compute_objective(C, model.coef_, model.intercept_) > target_objective * (1 + MAX_RELATIVE_EXCESS):
            return None
    return seconds


def time_fastest_scikit_learn(
    case: Case, Cs: Any, target_objectives: Any, timeout: float, solver_name: str | None = None
) -> Timing:
    best = Timing(timeout, None)
    for options in [{"solver": solver_name}] if solver_name else _list_solvers(case):
        for tol in _TOLERANCES:
            seconds = _time_path(case, Cs, target_objectives, best.seconds, tol=tol, **options)
            if seconds is not None:
                best = min(
                    best, Timing(seconds, f"{options['solver']}, tol {tol:g}"), key=lambda timing: timing.seconds
                )
                break
    return best


@functools.partial(jax.jit, static_argnums=5)
def fit_vmapped_lbfgs(
    X: jax.Array, y: jax.Array, fold_weights: jax.Array, Cs: jax.Array, tol: float, class_count: int = 2
) -> lj.Params:
    """A direct JAX implementation for L2: one optax loop, vmapped over folds and Cs."""
    optimizer = optax.lbfgs()

    def minimise(weights: jax.Array, C: jax.Array) -> lj.Params:
        def compute_cost(params: lj.Params) -> jax.Array:
            return lj.objective(params, X, y, C=C, sample_weight=weights) / (C * weights.sum())

        def step(carry: tuple[lj.Params, Any]) -> tuple[lj.Params, Any]:
            params, state = carry
            value, grad = optax.value_and_grad_from_state(compute_cost)(params, state=state)
            updates, state = optimizer.update(grad, state, params, value=value, grad=grad, value_fn=compute_cost)
            return optax.apply_updates(params, updates), state

        def is_running(carry: tuple[lj.Params, Any]) -> jax.Array:
            count, grad = optax.tree.get(carry[1], "count"), optax.tree.get(carry[1], "grad")
            return (count == 0) | (count < 1000) & (optax.tree.norm(grad) > tol)

        class_shape = () if class_count == 2 else (class_count,)
        initial_params = lj.Params(jnp.zeros((*class_shape, X.shape[1])), jnp.zeros(class_shape))
        return jax.lax.while_loop(is_running, step, (initial_params, optimizer.init(initial_params)))[0]

    return jax.vmap(lambda weights: jax.vmap(lambda C: minimise(weights, C))(Cs))(fold_weights)
