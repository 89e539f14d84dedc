"""Detection of frequency tables: counted rows whose features also occur with another label.

Holding out whole rows of such a table removes one label of a feature vector from the training data and scores on
exactly that label, so cross-validation selects the null model.
"""

from typing import Any

import jax
import numpy as np

from logreg_jax import design
from logreg_jax.host.dataset import Dataset

_MAX_EXACT_COUNT = 2**53  # every larger float64 is a whole number
_PROBE_COLUMN_COUNT = 4  # enough for continuous features to tell the rows apart
_MIN_SHARED_FRACTION = 0.5  # of the rows or the weight; ordinary data with a few conflicting duplicates is no table
_MAX_CHANCE_COUNT = 2  # so few observations fall into a single fold by chance, even if they are assigned independently
_MAX_SEPARATED_FRACTION = 1 / 3  # of the held-out weight; more means that the folds split whole rows of the table
_BLOCK_ENTRIES = 2**18  # so that the temporary arrays stay in cache


def _hash_rows(X: Any) -> np.ndarray:
    """A 64-bit hash of each row. Integer arithmetic makes it independent of the summation order."""

    def to_bits(values: np.ndarray) -> np.ndarray:
        # Adding 0 maps -0.0 to 0.0. Round numbers differ in their high bytes, which multiplication would overflow.
        return np.add(values, 0.0, dtype=np.float64).view(np.uint64).byteswap()

    multipliers = np.random.default_rng(0).integers(2**64, size=X.shape[1], dtype=np.uint64) | np.uint64(1)
    if design.is_sparse(X):
        X = X.copy()
        X.sum_duplicates()
        return type(X)((to_bits(X.data), X.indices, X.indptr), shape=X.shape) @ multipliers
    step = max(_BLOCK_ENTRIES // X.shape[1], 1)
    return np.concatenate([to_bits(X[start : start + step]) @ multipliers for start in range(0, len(X), step)])


def _match_patterns(X: Any, data: Dataset) -> np.ndarray | None:
    _, first_rows, patterns = np.unique(_hash_rows(X), return_index=True, return_inverse=True)
    is_shared = (np.bincount(patterns, data.y != data.y[first_rows][patterns]) > 0)[patterns]
    # A table with many rare patterns has few shared rows, but they hold most of the observations.
    fractions = (np.average(is_shared, weights=weights) for weights in (data.weights > 0, data.weights))
    return patterns if max(fractions) > _MIN_SHARED_FRACTION else None


def find_table_patterns(data: Dataset) -> np.ndarray | None:
    """Each row's index among the distinct feature vectors, or None unless ``data`` is a frequency table."""
    if data.weight_type != "frequency" or not 1 < data.weights.max() <= _MAX_EXACT_COUNT:
        return None
    if isinstance(data.X, jax.Array) and not data.X.is_fully_addressable:
        return None
    if design.is_sparse(data.X):
        return _match_patterns(data.X, data)
    # Rows that differ in their first columns differ, so continuous features need no full pass over X.
    if _match_patterns(np.asarray(data.X[:, :_PROBE_COLUMN_COUNT]), data) is None:
        return None
    return _match_patterns(np.asarray(data.X), data)


def separates_labels(data: Dataset, patterns: np.ndarray, folds: list[Any]) -> bool:
    """Whether the folds often train on a feature vector and hold out every observation of one of its labels."""
    label_patterns = np.unique(patterns * len(data.classes) + data.y, return_inverse=True)[1]
    separated_weight = held_out_weight = 0.0
    for train, test in folds:
        has_pattern, has_label = (
            np.bincount(codes[train], data.weights[train], len(codes))[codes[test]] > 0
            for codes in (patterns, label_patterns)
        )
        counts = data.weights[test]
        separated_weight += counts[has_pattern & ~has_label & (counts > _MAX_CHANCE_COUNT)].sum()
        held_out_weight += counts.sum()
    return separated_weight > _MAX_SEPARATED_FRACTION * held_out_weight
