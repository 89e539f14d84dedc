"""Newton's method with conjugate gradients."""

import dataclasses

import jax

from logreg_jax.solvers.base import Solver
from logreg_jax.solvers.driver import Method
from logreg_jax.solvers.newton.matrix_free import MatrixFree
from logreg_jax.solvers.planner import Workload


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NewtonCG(Solver):
    """The truncated Newton method, ``solver="newton-cg"``. It supports an L2 penalty or none.

    Each step solves H·Δ = −g approximately by preconditioned conjugate gradients, for the objective's gradient g and
    Hessian H. It needs only Hessian-vector products, and never forms H.

    Examples:
        >>> import jax.numpy as jnp
        >>> import logreg_jax as lj
        >>> X, y = jnp.array([[0.0], [0.0], [1.0], [1.0]]), jnp.array([1, 0, 1, 0])
        >>> counts = jnp.array([1, 4, 3, 2])
        >>> result = lj.fit(X, y, sample_weight=counts, solver=lj.solvers.NewtonCG())
        >>> round(float(result.params.coef[0]), 2)
        0.63

    References:
        Nocedal and Wright, "Numerical Optimization", second edition, 2006, section 7.1.

        Nash and Sofer, "Assessing a search direction within a truncated-Newton method", 1990.
    """

    name = "newton-cg"
    penalties = ("none", "L2")

    def get_methods(self, workload: Workload) -> tuple[Method, ...]:
        return (MatrixFree(),)
