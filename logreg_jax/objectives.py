"""The function that a fit minimises."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from logreg_jax.design import Matrix
from logreg_jax.losses import compute_logits_and_targets, cross_entropy
from logreg_jax.model import Params
from logreg_jax.penalties import penalty


@jax.jit
def objective(
    params: Params,
    X: Matrix,
    y: Array,
    *,
    C: ArrayLike = 1.0,
    l1_ratio: ArrayLike = 0.0,
    sample_weight: Array | None = None,
    offset: Array | None = None,
    penalty_factor: Array | None = None,
) -> Array:
    """Compute the function that ``fit`` minimises, scaled as in scikit-learn.

        objective = C·Σ s·loss + r(w), or Σ s·loss if C = inf

    The loss is that of ``log_loss``, in nats, and r is ``penalty``. The intercept is not penalised.

    Args:
        params: ``coef`` and ``intercept``, of shapes (d,) and () for two classes, or (K, d) and (K,) for more.
        X: Features of shape (n, d), dense or JAX sparse.
        y: Labels from 0 to K − 1, of shape (n,); or probabilities, of shape (n, K), or (n,) for two classes.
        C: The inverse strength of the penalty, a positive scalar. ``inf`` means no penalty.
        l1_ratio: ρ, a scalar from 0 (L2) to 1 (L1).
        sample_weight: Non-negative row weights s, of shape (n,). By default all are 1.
        offset: Added to the logits, and of their shape: (n,) or (n, K).
        penalty_factor: A factor f for each feature's penalty, of shape (d,). By default all are 1.

    Returns:
        A scalar.

    Raises:
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> params, X, y = lj.Params(jnp.zeros(1), jnp.zeros(())), jnp.array([[4.0]]), jnp.array([1])
        >>> round(float(lj.objective(params, X, y, C=10.0)), 3)
        6.931
    """
    chex.assert_rank(C, 0)
    z, targets, weights = compute_logits_and_targets(params, X, y, sample_weight, offset)
    is_penalised = jnp.inf != C
    total_loss = jnp.sum(weights * cross_entropy(z, targets))
    return jnp.where(is_penalised, C, 1) * total_loss + is_penalised * penalty(params.coef, l1_ratio, penalty_factor)
