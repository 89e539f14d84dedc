"""The losses: for each row from class-major logits, and as weighted means from parameters."""

import math

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from logreg_jax.design import Matrix
from logreg_jax.model import Params, log_softmax, logits, to_class_major

_PROBABILITY_SUM_TOLERANCE = 1e-4  # accepts rows that were normalised in float32, or rounded


def as_targets(y: Array, n_logits: int, dtype: DTypeLike) -> Array:
    """Labels or probabilities as class-major probabilities. A row that is neither becomes NaN."""
    n_classes = max(n_logits, 2)
    chex.assert_shape(y, (None,) if y.ndim == 1 else (None, n_classes))
    if y.ndim == 2:
        targets = y.T.astype(dtype)
        total = targets.sum(axis=0)
        is_valid = (targets >= 0).all(axis=0) & (abs(total - 1) < _PROBABILITY_SUM_TOLERANCE)
        targets = (targets / total[None])[-n_logits:]
    elif n_logits == 1:
        targets = y[None].astype(dtype)
        is_valid = (targets[0] >= 0) & (targets[0] <= 1)
    else:
        targets = (y[None].astype(dtype) == jnp.arange(n_classes, dtype=dtype)[:, None]).astype(dtype)
        is_valid = targets.any(axis=0)
    return jnp.where(is_valid[None], targets, jnp.nan)


def _binary_cross_entropy(z: Array, y: Array) -> Array:
    """log(1 + exp z) − y·z. Each branch is the full loss, so autodiff is correct at z = 0, unlike with max and abs."""
    return jnp.where(z > 0, (1 - y) * z, -y * z) + jnp.log1p(jnp.exp(jnp.where(z > 0, -z, z)))


def _softmax_cross_entropy(z: Array, y: Array) -> Array:
    """log Σ exp(z − y·z). The sum omits the true class's term, exp(0), so that rounding keeps the smaller terms."""
    centred = z - (y * z).sum(axis=0, keepdims=True)
    max_logit = jax.lax.stop_gradient(centred.max(axis=0))
    other_class_sum = jnp.where(y == 1, 0, jnp.exp(centred - max_logit[None])).sum(axis=0)
    return max_logit + jnp.log1p(other_class_sum + jnp.where(y.max(axis=0) == 1, jnp.expm1(-max_logit), -1))


def cross_entropy(z: Array, y: Array) -> Array:
    """−Σ y·log ŷ for each row, in nats. Every solver differentiates this definition."""
    return _binary_cross_entropy(z[0], y[0]) if len(z) == 1 else _softmax_cross_entropy(z, y)


def _compute_probabilities(z: Array) -> Array:
    """ŷ in the shape of the class-major logits."""
    if len(z) > 1:
        return jnp.exp(log_softmax(z))
    # The autodiff derivative of jax.nn.sigmoid rounds to 0 in the upper tail.
    exp_negative_abs = jnp.exp(jnp.where(z > 0, -z, z))
    return jnp.where(z > 0, 1 - exp_negative_abs / (1 + exp_negative_abs), exp_negative_abs / (1 + exp_negative_abs))


def squared_error(z: Array, y: Array) -> Array:
    """Σ (ŷ − y)²/2 for each row."""
    return ((_compute_probabilities(z) - y) ** 2 / 2).sum(axis=0)


def compute_logits_and_targets(
    params: Params, X: Matrix, y: Array, sample_weight: Array | None, offset: Array | None
) -> tuple[Array, Array, Array]:
    """Class-major logits and targets, and the row weights."""
    z = to_class_major(logits(params, X, offset))
    z = z.astype(jnp.result_type(z, float))
    weights = jnp.ones_like(z[0]) if sample_weight is None else sample_weight
    chex.assert_shape(weights, z[0].shape)
    chex.assert_axis_dimension(y, 0, X.shape[0])
    return z, as_targets(y, len(z), z.dtype), jnp.where(weights >= 0, weights, jnp.nan)


@jax.jit
def log_loss(
    params: Params,
    X: Matrix,
    y: Array,
    *,
    sample_weight: Array | None = None,
    offset: Array | None = None,
    base: ArrayLike = math.e,
) -> Array:
    """Compute the weighted mean cross-entropy.

        loss = −y·log ŷ − (1 − y)·log(1 − ŷ) for two classes, and −Σₖ yₖ·log ŷₖ for more
        log_loss = Σ s·loss / Σ s

    Args:
        params: ``coef`` and ``intercept``, of shapes (d,) and () for two classes, or (K, d) and (K,) for more.
        X: Features of shape (n, d), dense or JAX sparse.
        y: Labels from 0 to K − 1, of shape (n,); or probabilities, of shape (n, K), or (n,) for two classes.
        sample_weight: Non-negative row weights s, of shape (n,). By default all are 1.
        offset: Added to the logits, and of their shape: (n,) or (n, K).
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        A scalar. It is NaN if a label is out of range or a weight is negative.

    Raises:
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> params, X, y = lj.Params(jnp.zeros(1), jnp.zeros(())), jnp.array([[4.0]]), jnp.array([1])
        >>> round(float(lj.log_loss(params, X, y, base=2)), 6)
        1.0
    """
    z, targets, weights = compute_logits_and_targets(params, X, y, sample_weight, offset)
    return jnp.average(cross_entropy(z, targets), weights=weights) / jnp.log(base)


@jax.jit
def squared_loss(
    params: Params, X: Matrix, y: Array, *, sample_weight: Array | None = None, offset: Array | None = None
) -> Array:
    """Compute the weighted mean squared error of the probabilities, which is half the Brier score.

        loss = (ŷ − y)²/2, summed over the classes if K ≥ 3
        squared_loss = Σ s·loss / Σ s

    Args:
        params: ``coef`` and ``intercept``, of shapes (d,) and () for two classes, or (K, d) and (K,) for more.
        X: Features of shape (n, d), dense or JAX sparse.
        y: Labels from 0 to K − 1, of shape (n,); or probabilities, of shape (n, K), or (n,) for two classes.
        sample_weight: Non-negative row weights s, of shape (n,). By default all are 1.
        offset: Added to the logits, and of their shape: (n,) or (n, K).

    Returns:
        A scalar. It is NaN if a label is out of range or a weight is negative.

    Raises:
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> params, X, y = lj.Params(jnp.zeros(1), jnp.zeros(())), jnp.array([[4.0]]), jnp.array([1])
        >>> float(lj.squared_loss(params, X, y))
        0.125

    References:
        Brier, "Verification of forecasts expressed in terms of probability", Monthly Weather Review, 1950.
    """
    z, targets, weights = compute_logits_and_targets(params, X, y, sample_weight, offset)
    return jnp.average(squared_error(z, targets), weights=weights)


ROW_LOSSES = {log_loss: cross_entropy, squared_loss: squared_error}
