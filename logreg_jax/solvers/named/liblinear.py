"""LIBLINEAR's primal methods."""

import dataclasses

import jax

from logreg_jax.solvers.base import Solver
from logreg_jax.solvers.driver import Method
from logreg_jax.solvers.newton.matrix_free import MatrixFree
from logreg_jax.solvers.newton.stored_hessian import StoredHessian
from logreg_jax.solvers.planner import Workload

_WORKING_SET_SIZES = (256, 1024, 4096)  # each takes over when the support fills the previous one; tuned


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Liblinear(Solver):
    """LIBLINEAR's primal methods, ``solver="liblinear"``. It supports a pure L2 or a pure L1 penalty.

    Each step Δ minimises g·Δ + Δ·H·Δ/2 + r(w + Δ), for the gradient g and the Hessian H of the loss term: by conjugate
    gradients for L2, and by coordinate descent on a working set for L1. Unlike LIBLINEAR it leaves the intercept
    unpenalised, and fits three or more classes jointly.

    Examples:
        >>> import jax.numpy as jnp
        >>> import logreg_jax as lj
        >>> X, y = jnp.array([[0.0], [0.0], [1.0], [1.0]]), jnp.array([1, 0, 1, 0])
        >>> counts = jnp.array([1, 4, 3, 2])
        >>> result = lj.fit(X, y, sample_weight=counts, solver=lj.solvers.Liblinear())
        >>> round(float(result.params.coef[0]), 2)
        0.63

    References:
        Fan, Chang, Hsieh, Wang and Lin, "LIBLINEAR: A Library for Large Linear Classification", 2008.

        Yuan, Ho and Lin, "An Improved GLMNET for L1-regularized Logistic Regression", 2012.
    """

    name = "liblinear"
    penalties = ("L2", "L1")

    def get_methods(self, workload: Workload) -> tuple[Method, ...]:
        if not workload.has_l1:
            return (MatrixFree(),)
        coefficient_count = workload.n_logits * (workload.n_features + 1)
        sizes = [size for size in _WORKING_SET_SIZES if 2 * size <= coefficient_count]
        all_coordinates = [None] if coefficient_count < 2 * _WORKING_SET_SIZES[-1] else []
        working_sets = [*sizes, *all_coordinates][: len(_WORKING_SET_SIZES)]
        return tuple(StoredHessian(refresh_interval=1, working_set=size) for size in working_sets)
