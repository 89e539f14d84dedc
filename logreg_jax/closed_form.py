"""Closed-form derivatives, as an independent check on autodiff.

Each takes the arguments of the function that it differentiates.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from logreg_jax.design import Matrix, matmul, transposed_matmul
from logreg_jax.losses import compute_logits_and_targets
from logreg_jax.model import Params, logits, to_class_major, to_row_major
from logreg_jax.penalties import broadcast_penalty_factor

_HESSIAN_BATCH_SIZE = 32  # each column in a batch holds an array of the size of the logits


def _compute_residuals(z: Array, y: Array) -> Array:
    """ŷ − y, as ŷ·(1 − y) − (1 − ŷ)·y so that it does not cancel where ŷ is near y."""
    if len(z) == 1:
        return jax.nn.sigmoid(z) * (1 - y) - jax.nn.sigmoid(-z) * y
    y_hat = jax.nn.softmax(z, axis=0)
    return y_hat * (1 - y) - matmul(1 - jnp.eye(len(z), dtype=z.dtype), y_hat) * y


def _apply_link_jacobian(z: Array, v: Array) -> Array:
    """(∂ŷ/∂z)·v: σ(z)·σ(−z)·v for two classes, ŷ·(v − ŷ·v) for more."""
    if len(z) == 1:
        return jax.nn.sigmoid(z) * jax.nn.sigmoid(-z) * v
    y_hat = jax.nn.softmax(z, axis=0)
    v = v - jnp.take_along_axis(v, z.argmax(axis=0)[None], axis=0)  # same result, without cancellation at ŷ ≈ 1
    return y_hat * (v - (y_hat * v).sum(axis=0, keepdims=True))


def _backpropagate(logit_gradients: Array, X: Matrix, weights: Array) -> Params:
    """The chain rule through z = w·x + b: Σ s·g·x for w and Σ s·g for b, where g is ``logit_gradients``."""
    weighted = to_row_major(logit_gradients * weights[None])
    return Params(transposed_matmul(X, weighted).T, weighted.sum(axis=0))


@jax.jit
def log_loss_grad(
    params: Params,
    X: Matrix,
    y: Array,
    *,
    sample_weight: Array | None = None,
    offset: Array | None = None,
    base: ArrayLike = math.e,
) -> Params:
    """Compute the gradient of ``log_loss``.

        ∂/∂w = Σ s·(ŷ − y)·x / (Σ s · ln base), and ∂/∂b is the same with x = 1

    Args:
        params: ``coef`` and ``intercept``, of shapes (d,) and () for two classes, or (K, d) and (K,) for more.
        X: Features of shape (n, d), dense or JAX sparse.
        y: Labels from 0 to K − 1, of shape (n,); or probabilities, of shape (n, K), or (n,) for two classes.
        sample_weight: Non-negative row weights s, of shape (n,). By default all are 1.
        offset: Added to the logits, and of their shape: (n,) or (n, K).
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        A ``Params`` with the shapes of ``params``.

    Raises:
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> params, X, y = lj.Params(jnp.zeros(1), jnp.zeros(())), jnp.array([[4.0]]), jnp.array([1])
        >>> round(float(lj.closed_form.log_loss_grad(params, X, y).coef[0]), 5)
        -2.0
    """
    z, targets, weights = compute_logits_and_targets(params, X, y, sample_weight, offset)
    return _backpropagate(_compute_residuals(z, targets) / jnp.log(base), X, weights / weights.sum())


@jax.jit
def squared_loss_grad(
    params: Params, X: Matrix, y: Array, *, sample_weight: Array | None = None, offset: Array | None = None
) -> Params:
    """Compute the gradient of ``squared_loss``.

        ∂/∂w = Σ s·(∂ŷ/∂z)·(ŷ − y)·x / Σ s, and ∂/∂b is the same with x = 1

    For two classes, ∂ŷ/∂z = ŷ·(1 − ŷ).

    Args:
        params: ``coef`` and ``intercept``, of shapes (d,) and () for two classes, or (K, d) and (K,) for more.
        X: Features of shape (n, d), dense or JAX sparse.
        y: Labels from 0 to K − 1, of shape (n,); or probabilities, of shape (n, K), or (n,) for two classes.
        sample_weight: Non-negative row weights s, of shape (n,). By default all are 1.
        offset: Added to the logits, and of their shape: (n,) or (n, K).

    Returns:
        A ``Params`` with the shapes of ``params``.

    Raises:
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> params, X, y = lj.Params(jnp.zeros(1), jnp.zeros(())), jnp.array([[4.0]]), jnp.array([1])
        >>> round(float(lj.closed_form.squared_loss_grad(params, X, y).coef[0]), 5)
        -0.5
    """
    z, targets, weights = compute_logits_and_targets(params, X, y, sample_weight, offset)
    return _backpropagate(_apply_link_jacobian(z, _compute_residuals(z, targets)), X, weights / weights.sum())


@jax.jit
def penalty_grad(coef: Array, l1_ratio: ArrayLike = 0.0, penalty_factor: Array | None = None) -> Array:
    """Compute the gradient of ``penalty``. At w = 0, the L1 term contributes the subgradient 0.

        r′(w) = f·((1 − ρ)·w + ρ·sign(w))

    Args:
        coef: Coefficients w, of shape (d,) or (K, d).
        l1_ratio: ρ, a scalar from 0 (L2) to 1 (L1).
        penalty_factor: A factor f for each feature's penalty, of shape (d,). By default all are 1.

    Returns:
        An array with the shape of ``coef``.

    Raises:
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> lj.closed_form.penalty_grad(jnp.array([3.0, -4.0]), l1_ratio=0.5).tolist()
        [2.0, -2.5]
    """
    return broadcast_penalty_factor(coef, penalty_factor) * ((1 - l1_ratio) * coef + l1_ratio * jnp.sign(coef))


@jax.jit
def objective_grad(
    params: Params,
    X: Matrix,
    y: Array,
    *,
    C: ArrayLike = 1.0,
    l1_ratio: ArrayLike = 0.0,
    sample_weight: Array | None = None,
    offset: Array | None = None,
    penalty_factor: Array | None = None,
) -> Params:
    """Compute the gradient of ``objective``.

        ∂/∂w = C·Σ s·(ŷ − y)·x + r′(w), and ∂/∂b = C·Σ s·(ŷ − y)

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
        A ``Params`` with the shapes of ``params``.

    Raises:
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> params, X, y = lj.Params(jnp.zeros(1), jnp.zeros(())), jnp.array([[4.0]]), jnp.array([1])
        >>> round(float(lj.closed_form.objective_grad(params, X, y, C=10.0).coef[0]), 5)
        -20.0
    """
    z, targets, weights = compute_logits_and_targets(params, X, y, sample_weight, offset)
    is_penalised = jnp.inf != C
    coef, intercept = _backpropagate(_compute_residuals(z, targets), X, jnp.where(is_penalised, C, 1) * weights)
    return Params(coef + is_penalised * penalty_grad(params.coef, l1_ratio, penalty_factor), intercept)


@jax.jit
def log_loss_hvp(
    params: Params,
    tangent: Params,
    X: Matrix,
    y: Array,
    *,
    sample_weight: Array | None = None,
    offset: Array | None = None,
    base: ArrayLike = math.e,
) -> Params:
    """Multiply the Hessian of ``log_loss`` by a vector, without forming the Hessian.

        H·v = Σ s·(∂ŷ/∂z)·(x·v)·x / (Σ s · ln base), where x includes a 1 for the intercept

    For two classes, ∂ŷ/∂z = ŷ·(1 − ŷ).

    Args:
        params: ``coef`` and ``intercept``, of shapes (d,) and () for two classes, or (K, d) and (K,) for more.
        tangent: The vector v, with the shapes of ``params``.
        X: Features of shape (n, d), dense or JAX sparse.
        y: Labels from 0 to K − 1, of shape (n,); or probabilities, of shape (n, K), or (n,) for two classes.
        sample_weight: Non-negative row weights s, of shape (n,). By default all are 1.
        offset: Added to the logits, and of their shape: (n,) or (n, K).
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        A ``Params`` with the shapes of ``params``.

    Raises:
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> params, X, y = lj.Params(jnp.zeros(1), jnp.zeros(())), jnp.array([[4.0]]), jnp.array([1])
        >>> tangent = lj.Params(jnp.ones(1), jnp.zeros(()))
        >>> round(float(lj.closed_form.log_loss_hvp(params, tangent, X, y).coef[0]), 5)
        4.0
    """
    z, _, weights = compute_logits_and_targets(params, X, y, sample_weight, offset)
    logit_gradients = _apply_link_jacobian(z, to_class_major(logits(tangent, X)))
    return _backpropagate(logit_gradients / jnp.log(base), X, weights / weights.sum())


@jax.jit
def log_loss_hessian(
    params: Params,
    X: Matrix,
    y: Array,
    *,
    sample_weight: Array | None = None,
    offset: Array | None = None,
    base: ArrayLike = math.e,
) -> Array:
    """Compute the Hessian of ``log_loss`` as a matrix.

        H = Σ s·(∂ŷ/∂z) ⊗ x·xᵀ / (Σ s · ln base), where x includes a 1 for the intercept

    Args:
        params: ``coef`` and ``intercept``, of shapes (d,) and () for two classes, or (K, d) and (K,) for more.
        X: Features of shape (n, d), dense or JAX sparse.
        y: Labels from 0 to K − 1, of shape (n,); or probabilities, of shape (n, K), or (n,) for two classes.
        sample_weight: Non-negative row weights s, of shape (n,). By default all are 1.
        offset: Added to the logits, and of their shape: (n,) or (n, K).
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        An array of shape (p, p), where p = d + 1 for two classes and K·(d + 1) for more. The order is that of
        ``ravel_pytree(params)``: coefficients, then intercepts.

    Raises:
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> params, X, y = lj.Params(jnp.zeros(1), jnp.zeros(())), jnp.array([[4.0]]), jnp.array([1])
        >>> lj.closed_form.log_loss_hessian(params, X, y).round(2).tolist()
        [[4.0, 1.0], [1.0, 0.25]]
    """
    flat_params, unravel = ravel_pytree(params)

    def compute_column(unit_vector: Array) -> Array:
        hvp = log_loss_hvp(params, unravel(unit_vector), X, y, sample_weight=sample_weight, offset=offset, base=base)
        return ravel_pytree(hvp)[0]

    return jax.lax.map(
        compute_column, jnp.eye(flat_params.size, dtype=flat_params.dtype), batch_size=_HESSIAN_BATCH_SIZE
    )
