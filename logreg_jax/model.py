"""The model: from features to logits, and from logits to probabilities.

Public functions put rows first. Inside the package logits are *class-major*: (1, n) for two classes and (K, n)
otherwise, which keeps the long axis contiguous.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax import design


class Params(NamedTuple):
    """The parameters of a model, as a pytree.

    Attributes:
        coef: Coefficients w, of shape (d,) for two classes and (K, d) for more.
        intercept: The intercept b, of shape () for two classes and (K,) for more.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> lj.Params(coef=jnp.zeros((3, 4)), intercept=jnp.zeros(3)).coef.shape
        (3, 4)
    """

    coef: Array
    intercept: Array


def to_class_major(z: Array) -> Array:
    """Logits of shape (n,) or (n, K) as (1, n) or (K, n)."""
    return jnp.atleast_2d(z.T)


def to_row_major(z: Array) -> Array:
    """The inverse of ``to_class_major``."""
    return z[0] if len(z) == 1 else z.T


def expand_binary_logits(z: Array) -> Array:
    """Expand class-major binary logits from (1, n) to (2, n), with logit 0 for class 0. (K, n) is unchanged."""
    return jnp.concatenate([jnp.zeros_like(z), z]) if len(z) == 1 else z


def log_softmax(z: Array) -> Array:
    """z − log Σ exp z along axis 0. The value and derivatives stay accurate when one probability is near 1."""
    shifted = z - z.max(axis=0, keepdims=True)
    is_max = (shifted == 0).astype(z.dtype)
    # Exclude the largest term, exp(0) = 1, from the sum, where the smaller terms would be lost to rounding.
    remaining_sum = (jnp.exp(shifted) - is_max).sum(axis=0) + (is_max.sum(axis=0) - 1)
    return shifted - jnp.log1p(remaining_sum)[None]


@jax.jit
def logits(params: Params, X: design.Matrix, offset: Array | None = None) -> Array:
    """Compute the logits of each row.

        z = w·x + b + offset

    Args:
        params: ``coef`` and ``intercept``, of shapes (d,) and () for two classes, or (K, d) and (K,) for more.
        X: Features of shape (n, d), dense or JAX sparse.
        offset: Added to the logits, and of their shape: (n,) or (n, K).

    Returns:
        An array of shape (n,) for two classes, where z is the log-odds of class 1, and (n, K) for more.

    Raises:
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> params, X = lj.Params(jnp.array([2.0]), jnp.array(-1.0)), jnp.array([[0.0], [1.0]])
        >>> lj.logits(params, X).tolist()
        [-1.0, 1.0]
    """
    coef, intercept = params
    chex.assert_rank([X, coef], [2, {1, 2}])
    chex.assert_axis_dimension(coef, -1, X.shape[1])
    chex.assert_shape(intercept, coef.shape[:-1])
    z = design.matmul(X, coef.T) + intercept[None]
    if offset is None:
        return z
    chex.assert_equal_shape([offset, z])
    return z + offset


@jax.jit
def predict_log_proba(params: Params, X: design.Matrix, offset: Array | None = None) -> Array:
    """Compute the log-probability of each class.

        log ŷ = z − log Σ exp z, where binary logits are expanded to (0, z)

    Args:
        params: ``coef`` and ``intercept``, of shapes (d,) and () for two classes, or (K, d) and (K,) for more.
        X: Features of shape (n, d), dense or JAX sparse.
        offset: Added to the logits, and of their shape: (n,) or (n, K).

    Returns:
        An array of shape (n, K), finite at any finite logit.

    Raises:
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> params, X = lj.Params(jnp.array([2.0]), jnp.array(-1.0)), jnp.array([[0.0], [1.0]])
        >>> round(float(lj.predict_log_proba(params, X)[1, 1]), 3)
        -0.313
    """
    return log_softmax(expand_binary_logits(to_class_major(logits(params, X, offset)))).T


@jax.jit
def predict_proba(params: Params, X: design.Matrix, offset: Array | None = None) -> Array:
    """Compute the probability of each class.

        ŷ = (1 − σ(z), σ(z)) for two classes, and softmax(z) for more

    Args:
        params: ``coef`` and ``intercept``, of shapes (d,) and () for two classes, or (K, d) and (K,) for more.
        X: Features of shape (n, d), dense or JAX sparse.
        offset: Added to the logits, and of their shape: (n,) or (n, K).

    Returns:
        An array of shape (n, K), whose rows sum to 1.

    Raises:
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> params, X = lj.Params(jnp.array([2.0]), jnp.array(-1.0)), jnp.array([[0.0], [1.0]])
        >>> round(float(lj.predict_proba(params, X)[1, 1]), 3)
        0.731
    """
    return jnp.exp(predict_log_proba(params, X, offset))


@jax.jit
def predict(params: Params, X: design.Matrix, offset: Array | None = None) -> Array:
    """Predict the most probable class of each row.

        argmax ŷ

    Args:
        params: ``coef`` and ``intercept``, of shapes (d,) and () for two classes, or (K, d) and (K,) for more.
        X: Features of shape (n, d), dense or JAX sparse.
        offset: Added to the logits, and of their shape: (n,) or (n, K).

    Returns:
        Class indices from 0 to K − 1, of shape (n,). A tie goes to the lower index.

    Raises:
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> params, X = lj.Params(jnp.array([2.0]), jnp.array(-1.0)), jnp.array([[0.0], [1.0]])
        >>> lj.predict(params, X).tolist()
        [0, 1]
    """
    return expand_binary_logits(to_class_major(logits(params, X, offset))).argmax(axis=0)
