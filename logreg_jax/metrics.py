"""Held-out scores. Each takes logits, (n,) or (n, K), labels 0 to K − 1, and row weights."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.losses import as_targets, cross_entropy, squared_error
from logreg_jax.model import expand_binary_logits, to_class_major

PROBABILITY_FLOOR = 1e-15  # bounds the loss of a row whose class is absent from the training rows


def _as_logits_and_targets(logits: Array, y: Array) -> tuple[Array, Array]:
    z = to_class_major(logits)
    return z, as_targets(y, len(z), z.dtype)


@jax.jit
def log_loss(logits: Array, y: Array, weights: Array) -> Array:
    """Compute the weighted mean cross-entropy, in nats.

        −Σ s·log max(ŷ, 1e-15) / Σ s, where ŷ is the probability of the true class

    With the floor, a class that is absent from the training rows adds the same loss to every model.

    Args:
        logits: Shape (n,) for two classes and (n, K) for more.
        y: Labels from 0 to K − 1, of shape (n,). Of two classes, 1 is the positive one.
        weights: Row weights s, of shape (n,).

    Returns:
        A scalar; lower is better.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> logits, y, weights = jnp.array([0.1, 0.4, 0.35, 0.8]), jnp.array([0, 0, 1, 1]), jnp.ones(4)
        >>> round(float(lj.metrics.log_loss(logits, y, weights)), 3)
        0.64
    """
    losses = cross_entropy(*_as_logits_and_targets(logits, y))
    return jnp.average(jnp.minimum(losses, -math.log(PROBABILITY_FLOOR)), weights=weights)


@jax.jit
def accuracy(logits: Array, y: Array, weights: Array) -> Array:
    """Compute the weighted fraction of rows whose most probable class is the true one.

        Σ s·[argmax ŷ = y] / Σ s

    Args:
        logits: Shape (n,) for two classes and (n, K) for more.
        y: Labels from 0 to K − 1, of shape (n,). Of two classes, 1 is the positive one.
        weights: Row weights s, of shape (n,).

    Returns:
        A scalar in [0, 1]; higher is better.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> logits, y, weights = jnp.array([0.1, 0.4, 0.35, 0.8]), jnp.array([0, 0, 1, 1]), jnp.ones(4)
        >>> round(float(lj.metrics.accuracy(logits, y, weights)), 3)
        0.5
    """
    return jnp.average(expand_binary_logits(to_class_major(logits)).argmax(axis=0) == y, weights=weights)


@jax.jit
def brier(logits: Array, y: Array, weights: Array) -> Array:
    """Compute the Brier score.

        Σ s·(ŷ − y)² / Σ s, summed over the classes if K ≥ 3

    Args:
        logits: Shape (n,) for two classes and (n, K) for more.
        y: Labels from 0 to K − 1, of shape (n,). Of two classes, 1 is the positive one.
        weights: Row weights s, of shape (n,).

    Returns:
        A scalar; lower is better.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> logits, y, weights = jnp.array([0.1, 0.4, 0.35, 0.8]), jnp.array([0, 0, 1, 1]), jnp.ones(4)
        >>> round(float(lj.metrics.brier(logits, y, weights)), 3)
        0.225

    References:
        Brier, "Verification of forecasts expressed in terms of probability", Monthly Weather Review, 1950.
    """
    return jnp.average(2 * squared_error(*_as_logits_and_targets(logits, y)), weights=weights)


def _divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """For a numerator that is 0 wherever the denominator is. The derivatives stay finite there."""
    return numerator / jnp.where(denominator > 0, denominator, 1)


def _sort_descending(score: Array, positive: Array, negative: Array) -> tuple[Array, Array, Array]:
    """Each row's weight as a positive and as a negative, by descending score, and the index of its last tied row."""
    key, positive, negative = jax.lax.sort((-score, positive, negative), num_keys=1, is_stable=False)
    is_last, indices = jnp.append(key[1:] != key[:-1], True), jnp.arange(len(key))
    return positive, negative, jax.lax.cummin(jnp.where(is_last, indices, len(key)), reverse=True)


def _compute_binary_auc(positive: Array, negative: Array, last_tied_indices: Array) -> Array:
    """P(a positive outranks a negative) + P(they tie)/2."""
    # A tied pair is in both sums, so half their difference is the excess of concordant pairs.
    not_discordant = jnp.sum(negative * jnp.cumsum(positive)[last_tied_indices])
    not_concordant = jnp.sum(positive * jnp.cumsum(negative)[last_tied_indices])
    return (1 + _divide_or_zero(not_discordant - not_concordant, positive.sum() * negative.sum())) / 2


def _compute_binary_average_precision(positive: Array, negative: Array, last_tied_indices: Array) -> Array:
    precision = _divide_or_zero(jnp.cumsum(positive), jnp.cumsum(positive + negative))[last_tied_indices]
    return _divide_or_zero(jnp.sum(positive * precision), positive.sum())


def _average_one_vs_rest(binary_score: Callable[..., Array], logits: Array, y: Array, weights: Array) -> Array:
    z, targets = _as_logits_and_targets(logits, y)
    score = z if len(z) == 1 else jax.nn.log_softmax(z.astype(jnp.result_type(z, weights)), axis=0)
    positive, negative = targets * weights[None], (1 - targets) * weights[None]
    is_defined = positive.any(axis=1) & negative.any(axis=1)
    by_class = jax.vmap(binary_score)(*jax.vmap(_sort_descending)(score, positive, negative))
    return jnp.mean(by_class, where=is_defined)


@jax.jit
def auc(logits: Array, y: Array, weights: Array) -> Array:
    """Compute the area under the ROC curve.

        P(a positive row outranks a negative row) + P(they tie)/2

    Args:
        logits: Shape (n,) for two classes and (n, K) for more.
        y: Labels from 0 to K − 1, of shape (n,). Of two classes, 1 is the positive one.
        weights: Row weights s, of shape (n,).

    Returns:
        A scalar in [0, 1]; higher is better. For K ≥ 3, the mean of the one-vs-rest scores of the classes present,
        ranked by probability. NaN if the rows hold one class only.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> logits, y, weights = jnp.array([0.1, 0.4, 0.35, 0.8]), jnp.array([0, 0, 1, 1]), jnp.ones(4)
        >>> round(float(lj.metrics.auc(logits, y, weights)), 3)
        0.75

    References:
        Fawcett, "An introduction to ROC analysis", Pattern Recognition Letters, 2006.
    """
    return _average_one_vs_rest(_compute_binary_auc, logits, y, weights)


@jax.jit
def average_precision(logits: Array, y: Array, weights: Array) -> Array:
    """Compute the average precision, without interpolation, as in scikit-learn.

        Σ (Rₜ − Rₜ₋₁)·Pₜ, for the recall R and precision P at each distinct threshold t

    Args:
        logits: Shape (n,) for two classes and (n, K) for more.
        y: Labels from 0 to K − 1, of shape (n,). Of two classes, 1 is the positive one.
        weights: Row weights s, of shape (n,).

    Returns:
        A scalar in [0, 1]; higher is better. For K ≥ 3, the mean of the one-vs-rest scores of the classes present,
        ranked by probability. NaN if the rows hold one class only.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> logits, y, weights = jnp.array([0.1, 0.4, 0.35, 0.8]), jnp.array([0, 0, 1, 1]), jnp.ones(4)
        >>> round(float(lj.metrics.average_precision(logits, y, weights)), 3)
        0.833
    """
    return _average_one_vs_rest(_compute_binary_average_precision, logits, y, weights)
