"""Batch gradient descent."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from logreg_jax.losses import log_loss
from logreg_jax.solvers.base import static
from logreg_jax.solvers.first_order.base import FirstOrder, apply_proximal_step, get_curvature_bound
from logreg_jax.solvers.problem import Point, Problem

_POWER_ITERATIONS = 20  # an estimate suffices, since steps of up to 2/L are stable


def _estimate_max_eigenvalue(problem: Problem, key: Array) -> Array:
    """The largest eigenvalue of Σ s·u·uᵀ, by power iteration."""

    def apply_power_step(_: Array, v: Array) -> Array:
        return problem.design.backward(problem.weights[None] * problem.design.forward(v / jnp.linalg.norm(v)))

    start = jax.random.normal(key, (1, problem.shape[1]), problem.weights.dtype)
    return jnp.linalg.norm(jax.lax.fori_loop(0, _POWER_ITERATIONS, apply_power_step, start))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GradientDescent(FirstOrder):
    """Batch gradient descent, ``solver="gd"``. It supports every penalty.

    The update is w ← prox(w − α·∂J/∂w), where J is the smooth part of the objective divided by C·Σ s, and prox is the
    proximal operator of any L1 term. The features are not scaled.

    Args:
        learning_rate: α, a positive scalar that may be traced. The default is 1/L, for a bound L on the curvature of J.
        loss: ``log_loss`` or ``squared_loss``.

    Examples:
        >>> import jax.numpy as jnp
        >>> import logreg_jax as lj
        >>> X, y = jnp.array([[0.0], [0.0], [1.0], [1.0]]), jnp.array([1, 0, 1, 0])
        >>> counts = jnp.array([1, 4, 3, 2])
        >>> result = lj.fit(X, y, sample_weight=counts, solver=lj.solvers.GradientDescent())
        >>> round(float(result.params.coef[0]), 2)
        0.63

    References:
        Parikh and Boyd, "Proximal Algorithms", 2014.
    """

    learning_rate: ArrayLike | None = None
    loss: Callable[..., Array] = static(log_loss)
    name = "gd"

    def init(self, problem: Problem, theta: Array, key: Array) -> Array:
        if self.learning_rate is not None:
            return jnp.asarray(self.learning_rate) / problem.weights.sum()
        return 1 / (get_curvature_bound(problem) * _estimate_max_eigenvalue(problem, key) + problem.l2.max())

    def update(self, problem: Problem, point: Point, state: Array) -> tuple[Array, Array]:
        return apply_proximal_step(problem, point.theta, -state * problem.smooth_gradient(point), state), state
