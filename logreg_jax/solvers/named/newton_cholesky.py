"""Newton's method with a Cholesky factorisation."""

import dataclasses

import jax

from logreg_jax.solvers.base import Solver
from logreg_jax.solvers.driver import Method
from logreg_jax.solvers.newton.stored_hessian import StoredHessian
from logreg_jax.solvers.planner import Workload

_MAX_COEFFICIENTS = 20_000  # the Hessian then takes 3.2 GB in float64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NewtonCholesky(Solver):
    """Iteratively reweighted least squares, ``solver="newton-cholesky"``. It supports an L2 penalty or none.

    Each step forms the objective's Hessian H and solves H·Δ = −g, for its gradient g, by a Cholesky factorisation.

    Raises:
        ValueError: From ``fit``, if the model has more than 20,000 coefficients.

    Examples:
        >>> import jax.numpy as jnp
        >>> import logreg_jax as lj
        >>> X, y = jnp.array([[0.0], [0.0], [1.0], [1.0]]), jnp.array([1, 0, 1, 0])
        >>> counts = jnp.array([1, 4, 3, 2])
        >>> result = lj.fit(X, y, sample_weight=counts, solver=lj.solvers.NewtonCholesky())
        >>> round(float(result.params.coef[0]), 2)
        0.63

    References:
        Hastie, Tibshirani and Friedman, "The Elements of Statistical Learning", second edition, 2009, section 4.4.1.
    """

    name = "newton-cholesky"
    penalties = ("none", "L2")

    def get_methods(self, workload: Workload) -> tuple[Method, ...]:
        if (coefficient_count := workload.n_logits * workload.n_features) > _MAX_COEFFICIENTS:
            raise ValueError(
                f"solver {self.name!r} takes at most {_MAX_COEFFICIENTS:,} coefficients, got {coefficient_count:,}; "
                "use 'newton-cg'"
            )
        return (StoredHessian(refresh_interval=1),)
