"""The result of a fit."""

import dataclasses

import jax
from jax import Array

from logreg_jax.model import Params
from logreg_jax.solvers.driver import History
from logreg_jax.solvers.status import Status


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fit:
    """The result of ``fit``. It is a pytree, so under ``vmap`` every array gains a leading batch axis.

    Attributes:
        params: ``coef`` of shape (d,) and a scalar ``intercept``, or (K, d) and (K,) for K ≥ 3 classes.
        objective: The scalar C·Σ s·loss + r(w) at ``params``, or Σ s·loss if C is infinite.
        residual: The scalar √(predicted decrease / objective). Its square estimates the objective's relative excess
            over the optimum.
        n_iter: The number of steps or epochs taken, a scalar.
        status: A scalar integer that compares equal to a member of ``Status``.
        history: The objective and residual of every step if ``record`` was true, and otherwise None.
        solver: The name of the method that ran.

    Examples:
        >>> import jax.numpy as jnp
        >>> import logreg_jax as lj
        >>> X, y = jnp.array([[0.0], [0.0], [1.0], [1.0]]), jnp.array([1, 0, 1, 0])
        >>> counts = jnp.array([1, 4, 3, 2])
        >>> result = lj.fit(X, y, sample_weight=counts, C=jnp.inf)
        >>> lj.Status(int(result.status)).name, result.params.coef.shape, result.solver
        ('CONVERGED', (1,), 'newton')
    """

    params: Params
    objective: Array
    residual: Array
    n_iter: Array
    status: Array
    history: History | None
    solver: str = dataclasses.field(metadata={"static": True})

    @property
    def converged(self) -> Array:
        """Whether ``status`` is ``Status.CONVERGED``."""
        return self.status == Status.CONVERGED
