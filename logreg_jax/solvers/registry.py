"""Resolves the ``solver`` argument to a solver that supports the penalty."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from logreg_jax import validation
from logreg_jax.jax_utils.backend import is_concrete
from logreg_jax.losses import ROW_LOSSES
from logreg_jax.solvers.base import Solver
from logreg_jax.solvers.driver import Method
from logreg_jax.solvers.named.gradient_descent import GradientDescent
from logreg_jax.solvers.named.lbfgs import LBFGS
from logreg_jax.solvers.named.liblinear import Liblinear
from logreg_jax.solvers.named.newton_cg import NewtonCG
from logreg_jax.solvers.named.newton_cholesky import NewtonCholesky
from logreg_jax.solvers.named.optimizer import Optax
from logreg_jax.solvers.named.sag import SAG
from logreg_jax.solvers.named.saga import SAGA
from logreg_jax.solvers.planner import Workload, choose_robust_method

type SolverLike = str | Solver | optax.GradientTransformation


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Auto(Solver):
    """The Newton method with the lowest cost in the planner's estimate."""

    name = "auto"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Robust(Auto):
    """Repeats a fit that ``Auto`` left unconverged."""

    def get_methods(self, workload: Workload) -> tuple[Method, ...]:
        method = choose_robust_method(workload)
        return (method,) if method else super().get_methods(workload)


SOLVERS = {
    solver_class.name: solver_class()
    for solver_class in (Auto, GradientDescent, LBFGS, NewtonCG, NewtonCholesky, Liblinear, SAG, SAGA)
}


def _get_possible_penalties(C: ArrayLike, l1_ratio: ArrayLike | None) -> list[str]:
    """The kind of penalty, or every possible kind if ``l1_ratio`` is traced."""
    if is_concrete(C) and jnp.inf == C:
        return ["none"]
    if l1_ratio is None:
        return ["L2"]
    if is_concrete(l1_ratio):
        return ["L1" if l1_ratio == 1 else "elastic net"]
    return ["L1", "elastic net"]


def resolve_solver(
    solver: SolverLike, C: ArrayLike, l1_ratio: ArrayLike | None, theta_shape: tuple[int, int]
) -> Solver:
    if callable(solver):
        raise ValueError(f"solver={solver!r} is a function or a class; call it first, as in optax.adam(0.1)")
    if isinstance(solver, optax.GradientTransformation):
        solver = Optax(solver)
    elif isinstance(solver, str) and solver in SOLVERS:
        solver = SOLVERS[solver]
    elif not isinstance(solver, Solver):
        raise ValueError(f"solver must be one of {', '.join(SOLVERS)}, an optax optimiser or a solver, got {solver!r}")
    if solver.loss not in ROW_LOSSES:
        raise ValueError(f"the solver's loss must be log_loss or squared_loss, got {solver.loss!r}")
    validation.check_count("batch_size", getattr(solver, "batch_size", None))
    learning_rate = getattr(solver, "learning_rate", None)
    if learning_rate is not None and is_concrete(learning_rate) and not 0 < learning_rate < jnp.inf:
        raise ValueError(f"learning_rate must be positive and finite, got {learning_rate}")
    for penalty in _get_possible_penalties(C, l1_ratio):
        alternatives = ", ".join(name for name, other in SOLVERS.items() if penalty in other.penalties)
        if penalty not in solver.penalties:
            raise ValueError(f"solver {solver.name!r} does not take the penalty {penalty!r}. These do: {alternatives}")
        has_l1 = penalty not in ("none", "L2")
        if has_l1 and isinstance(solver, Optax) and not solver.is_plain_gradient_step(theta_shape):
            raise ValueError(
                f"solver is an optax optimiser that does not take the penalty {penalty!r}, whose proximal step needs "
                "a plain gradient step, as in optax.sgd with no momentum, clipping, adaptive rate, weight decay or "
                f"noise. These do: {alternatives}"
            )
    return solver
