"""SAGA (Defazio, Bach and Lacoste-Julien, 2014)."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.losses import log_loss
from logreg_jax.solvers.base import static
from logreg_jax.solvers.first_order.base import FirstOrder, compute_squared_row_norms
from logreg_jax.solvers.first_order.gradient_table import GradientTable, run_epoch
from logreg_jax.solvers.problem import Point, Problem


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SAGA(FirstOrder):
    """SAG with an unbiased gradient estimate and a proximal step, ``solver="saga"``. It supports every penalty.

    Each update computes the gradient g′ of one random row i, sets w ← prox(w − γ·(g′ − g_i + mean(g))), and stores g′
    as g_i. The step size is scikit-learn's: γ = 1/(2L + min(2nα, L)), with α = 1/(nC) and L = (max‖x‖² + 1)/4 + α.
    One step of ``fit`` is an epoch of n updates. The features are not scaled.

    Args:
        loss: ``log_loss`` or ``squared_loss``.

    Examples:
        >>> import jax.numpy as jnp
        >>> import logreg_jax as lj
        >>> X, y = jnp.array([[0.0], [0.0], [1.0], [1.0]]), jnp.array([1, 0, 1, 0])
        >>> counts = jnp.array([1, 4, 3, 2])
        >>> result = lj.fit(X, y, sample_weight=counts, solver=lj.solvers.SAGA())
        >>> round(float(result.params.coef[0]), 2)
        0.63

    References:
        Defazio, Bach and Lacoste-Julien, "SAGA: A Fast Incremental Gradient Method With Support for Non-Strongly
        Convex Composite Objectives", 2014.
    """

    loss: Callable[..., Array] = static(log_loss)
    name = "saga"
    default_max_iter = 1000

    def init(self, problem: Problem, theta: Array, key: Array) -> GradientTable:
        n = len(problem.weights)
        alpha = problem.l2.max() / n
        L = compute_squared_row_norms(problem).max() / 4 + alpha
        return GradientTable.empty(problem, 1 / (2 * L + jnp.minimum(2 * n * alpha, L)), key)

    def update(self, problem: Problem, point: Point, state: GradientTable) -> tuple[Array, GradientTable]:
        return run_epoch(problem, point.theta, state, is_unbiased=True)
