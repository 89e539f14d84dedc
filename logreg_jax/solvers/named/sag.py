"""Stochastic average gradient (Schmidt, Le Roux and Bach, 2017)."""

import dataclasses
from collections.abc import Callable

import jax
from jax import Array

from logreg_jax.losses import log_loss
from logreg_jax.solvers.base import static
from logreg_jax.solvers.first_order.base import FirstOrder, compute_squared_row_norms, get_curvature_bound
from logreg_jax.solvers.first_order.gradient_table import GradientTable, run_epoch
from logreg_jax.solvers.problem import Point, Problem


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SAG(FirstOrder):
    """Stochastic average gradient, ``solver="sag"``. It supports an L2 penalty or none.

    Each update stores the gradient g_i of one random row, and sets w ← w − mean(g)/L, where L bounds the curvature of
    one row. One step of ``fit`` is an epoch of n updates. The features are not scaled.

    Args:
        loss: ``log_loss`` or ``squared_loss``.

    Examples:
        >>> import jax.numpy as jnp
        >>> import logreg_jax as lj
        >>> X, y = jnp.array([[0.0], [0.0], [1.0], [1.0]]), jnp.array([1, 0, 1, 0])
        >>> counts = jnp.array([1, 4, 3, 2])
        >>> result = lj.fit(X, y, sample_weight=counts, solver=lj.solvers.SAG())
        >>> round(float(result.params.coef[0]), 2)
        0.63

    References:
        Schmidt, Le Roux and Bach, "Minimizing Finite Sums with the Stochastic Average Gradient", 2017.
    """

    loss: Callable[..., Array] = static(log_loss)
    name = "sag"
    penalties = ("none", "L2")
    default_max_iter = 1000

    def init(self, problem: Problem, theta: Array, key: Array) -> GradientTable:
        ridge = problem.l2.max() / len(problem.weights)
        L = get_curvature_bound(problem) * compute_squared_row_norms(problem).max() + ridge
        return GradientTable.empty(problem, 1 / L, key)

    def update(self, problem: Problem, point: Point, state: GradientTable) -> tuple[Array, GradientTable]:
        return run_epoch(problem, point.theta, state, is_unbiased=False)
