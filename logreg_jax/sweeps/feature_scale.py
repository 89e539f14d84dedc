"""Each feature's weighted standard deviation, which converts its coefficient to a standardised one."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from logreg_jax import design
from logreg_jax.host.dataset import Dataset
from logreg_jax.jax_utils.sharding import to_host

_BLOCK_ENTRIES = 2**16  # so that the temporary arrays stay in cache
_FRACTION_ROUNDING_ERROR = 1e-12  # a smaller weight of implicit zeros is the rounding error of a sum to 1


@jax.jit
def _compute_device_variance(X: Array, fractions: Array) -> Array:
    def average(values: Array) -> Array:
        return jnp.sum(fractions[:, None] * values, axis=0, keepdims=True)

    return average((X - average(X)) ** 2)[0]


def _compute_sparse_variance(X: Any, fractions: np.ndarray) -> np.ndarray:
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    mean, entry_fractions = fractions @ X, np.repeat(fractions, np.diff(X.indptr))
    zero_fraction = np.maximum(1 - np.bincount(X.indices, entry_fractions, len(mean)), 0)
    stored_part = np.bincount(X.indices, entry_fractions * (X.data - mean[X.indices]) ** 2, len(mean))
    return stored_part + np.where(zero_fraction > _FRACTION_ROUNDING_ERROR, zero_fraction, 0) * mean**2


def _compute_dense_variance(X: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    # Deviations from the row of largest weight are small enough for one pass to be accurate.
    origin, step = X[fractions.argmax()].astype(float), max(_BLOCK_ENTRIES // X.shape[1], 1)
    mean, mean_square = np.zeros((2, X.shape[1]))
    for start in range(0, len(X), step):
        deviations, block_fractions = X[start : start + step] - origin, fractions[start : start + step]
        mean += block_fractions @ deviations
        mean_square += block_fractions @ np.square(deviations, out=deviations)
    return np.maximum(mean_square - mean**2, 0)


def compute_feature_scale(data: Dataset) -> np.ndarray:
    """Over all rows, weighted by ``data.weights``. Call within 64-bit mode."""
    fractions = data.weights / data.weights.sum()
    if design.is_sparse(data.X):
        return np.sqrt(_compute_sparse_variance(data.X, fractions))
    if isinstance(data.X, jax.Array):
        return np.sqrt(to_host(_compute_device_variance(data.X, fractions)))
    return np.sqrt(_compute_dense_variance(data.X, fractions))
