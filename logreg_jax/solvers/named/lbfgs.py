"""Limited-memory BFGS, from optax."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from logreg_jax.jax_utils.batching import tree_where
from logreg_jax.solvers.base import static
from logreg_jax.solvers.first_order.base import FirstOrder
from logreg_jax.solvers.linalg.curvature import Curvature
from logreg_jax.solvers.line_search import line_search
from logreg_jax.solvers.newton.matrix_free import Preconditioner
from logreg_jax.solvers.problem import Point, Problem, Step


class _LBFGSState(NamedTuple):
    scale: Array
    optimizer_state: optax.OptState


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LBFGS(FirstOrder):
    """Limited-memory BFGS, ``solver="lbfgs"``. It supports an L2 penalty or none.

    The update is w ← w − t·B·g, for the objective's gradient g and a step length t from a backtracking line search.
    optax's two-loop recursion applies the inverse Hessian approximation B. The features are scaled by their curvature.

    Args:
        memory_size: The number of past pairs of steps and gradient changes that define B.

    Examples:
        >>> import jax.numpy as jnp
        >>> import logreg_jax as lj
        >>> X, y = jnp.array([[0.0], [0.0], [1.0], [1.0]]), jnp.array([1, 0, 1, 0])
        >>> counts = jnp.array([1, 4, 3, 2])
        >>> result = lj.fit(X, y, sample_weight=counts, solver=lj.solvers.LBFGS())
        >>> round(float(result.params.coef[0]), 2)
        0.63

    References:
        Liu and Nocedal, "On the limited memory BFGS method for large scale optimization", 1989.
    """

    memory_size: int = static(10)
    name = "lbfgs"
    penalties = ("none", "L2")
    default_max_iter = 2000
    uses_raw_features = False

    @property
    def _two_loop_recursion(self) -> optax.GradientTransformation:
        return optax.scale_by_lbfgs(self.memory_size)

    def init(self, problem: Problem, theta: Array, key: Array) -> _LBFGSState:
        curvature = Curvature.from_logits(0 * problem.targets, problem.weights)
        diagonal = Preconditioner.from_curvature(problem, curvature).centred_diagonal + problem.l2
        return _LBFGSState(jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1)), self._two_loop_recursion.init(theta))

    def step(self, problem: Problem, point: Point, state: _LBFGSState, is_moving: Array) -> tuple[Point, _LBFGSState]:
        scale, optimizer_state = state
        gradient = problem.smooth_gradient(point)
        scaled_direction, updated_state = self._two_loop_recursion.update(
            gradient / scale, optimizer_state, point.theta * scale
        )
        direction = -jnp.asarray(scaled_direction) / scale
        step = Step(direction, -jnp.sum(gradient * direction) / 2, jnp.full_like(point.objective, jnp.inf))
        next_point = line_search(problem, point, step, is_moving)
        return next_point, _LBFGSState(scale, tree_where(is_moving, updated_state, optimizer_state))
