"""Ranking scores of the pooled out-of-fold predictions, for folds that are too small to be scored separately."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from logreg_jax import design
from logreg_jax.host.dataset import Dataset
from logreg_jax.host.padding import get_padded_length
from logreg_jax.jax_utils.sharding import to_host
from logreg_jax.model import Params
from logreg_jax.sweeps.folds import Fold, count_classes
from logreg_jax.sweeps.scoring import Scorer

# With fewer minority rows in an average fold, folds of one class are expected by chance.
_MIN_MINORITY_ROWS = 5
_MAX_ONE_CLASS_FRACTION = 0.5  # of the folds; from there on, a mean over the others omits too many rows


def needs_pooling(folds: list[Fold], data: Dataset) -> bool:
    """Whether some fold holds out one class only, and either the folds are small or half of them do so."""
    row_counts = np.array([count_classes(fold.test, data) for fold in folds])
    has_one_class, totals = np.count_nonzero(row_counts, axis=1) == 1, row_counts.sum(axis=0)
    minority_count = totals.sum() - totals.max()
    is_small = minority_count < _MIN_MINORITY_ROWS * len(folds)
    return bool(
        minority_count and has_one_class.any() and (is_small or has_one_class.mean() >= _MAX_ONE_CLASS_FRACTION)
    )


def compute_held_out_logits(params: Params, data: Dataset, folds: list[Fold]) -> list[np.ndarray]:
    """For each fold, the logits of its held-out rows, with axes (l1_ratios, Cs, rows[, classes])."""
    X, by_fold = data.X if design.is_sparse(data.X) else to_host(data.X), []
    for fold, coef, intercept in zip(folds, *params, strict=True):
        logits = (X[fold.test] @ coef.reshape(-1, X.shape[1]).T).reshape(-1, *intercept.shape) + intercept
        by_fold.append(np.moveaxis(logits, 0, 2) + (0 if data.offset is None else data.offset[fold.test]))
    return by_fold


@functools.partial(jax.jit, static_argnums=0)
def _score_with_influence(function: Callable[..., Array], logits: Array, y: Array, weights: Array) -> Any:
    score, gradient = jax.value_and_grad(function, argnums=2)(logits, y, weights)
    return score, weights * gradient


def score_pooled(
    scorer: Scorer, logits: list[np.ndarray], data: Dataset, folds: list[Fold]
) -> tuple[np.ndarray, np.ndarray]:
    """The score of all folds' held-out ``logits`` together, and its standard error, each of shape (l1_ratios, Cs).

    The error is the infinitesimal jackknife's, which for AUC is DeLong's. Call within 64-bit mode.
    """
    rows, pooled = np.concatenate([fold.test for fold in folds]), np.concatenate(logits, axis=2)
    indices = np.arange(get_padded_length(len(rows)))  # padded at weight 0, so that small sweeps share one program
    is_real, indices = indices < len(rows), indices % len(rows)
    rows = rows[indices]
    weights = data.weights[rows] / data.weights.max() * is_real
    # A row that several folds hold out is one independent unit, as is a group. A counted row is that many units.
    units = rows if data.groups is None else data.groups[rows]
    is_counted = data.groups is None and data.weight_type == "frequency"
    unit_counts = np.where(data.weights > 0, data.weights, 1) if is_counted else 1
    scores, errors = np.empty((2, *pooled.shape[:2]))
    for point in np.ndindex(scores.shape):
        scores[point], influence = _score_with_influence(scorer.function, pooled[point][indices], data.y[rows], weights)
        errors[point] = np.sqrt((np.bincount(units, np.asarray(influence), len(data.y)) ** 2 / unit_counts).sum())
    return scores, errors
