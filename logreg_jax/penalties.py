"""The elastic-net penalty, with L1 and L2 as special cases."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def elastic_net(w: Array, l1: ArrayLike, l2: ArrayLike) -> Array:
    """Σ l1·|w| + l2·w²/2. |w| is written sign(w)·w, whose autodiff derivative at 0 is 0."""
    return jnp.sum(l1 * jnp.sign(w) * w + l2 * w**2 / 2)


def broadcast_penalty_factor(coef: Array, penalty_factor: Array | None) -> Array:
    """Broadcast ``penalty_factor``, or 1 if it is None, to the shape of ``coef``."""
    if penalty_factor is None:
        return jnp.ones_like(coef)
    chex.assert_shape(penalty_factor, coef.shape[-1:])
    return jnp.broadcast_to(penalty_factor, coef.shape)


@jax.jit
def penalty(coef: Array, l1_ratio: ArrayLike = 0.0, penalty_factor: Array | None = None) -> Array:
    """Compute the elastic-net penalty.

        r(w) = Σ f·((1 − ρ)/2·w² + ρ·|w|)

    Args:
        coef: Coefficients w, of shape (d,) or (K, d).
        l1_ratio: ρ, a scalar from 0 (L2) to 1 (L1).
        penalty_factor: A factor f for each feature's penalty, of shape (d,). By default all are 1.

    Returns:
        A scalar.

    Raises:
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> float(lj.penalty(jnp.array([3.0, -4.0]), l1_ratio=0.5))
        9.75

    References:
        Zou and Hastie, "Regularization and variable selection via the elastic net", JRSS B, 2005.
    """
    chex.assert_rank([coef, l1_ratio], [{1, 2}, 0])
    factor = broadcast_penalty_factor(coef, penalty_factor)
    return elastic_net(coef, l1_ratio * factor, (1 - l1_ratio) * factor)
