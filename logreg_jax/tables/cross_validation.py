"""Sweeps a training table, with imputation inside each fold."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.model_selection import check_cv

from logreg_jax.aliases import Folds, Values
from logreg_jax.design import Matrix
from logreg_jax.host.dataset import Dataset
from logreg_jax.sweeps import SweepResult, sweep
from logreg_jax.sweeps.folds import Fold, Split, count_repeats, make_split
from logreg_jax.sweeps.selection import set_best_point

_MAX_KEPT_COEFFICIENTS = 2**24  # over all grid points and folds: 128 MB of float64


def impute_by_fold(X: Matrix, missing_masks: dict[int, np.ndarray], split: Split) -> tuple[Matrix, Split]:
    """Copy the incomplete rows for each fold, and fill them with the weighted means of its training rows.

    Returns the rows to sweep, and a split whose folds index them.
    """
    if not missing_masks:
        return X if split.held_out_counts is None else X[split.source_rows], split
    features, is_missing = list(missing_masks), np.column_stack(list(missing_masks.values()))[split.source_rows]
    observed = X[:, features][split.source_rows]
    observed = np.where(is_missing, 0, observed.toarray() if scipy.sparse.issparse(observed) else observed)
    is_incomplete = is_missing.any(axis=1)
    order = np.argsort(is_incomplete, kind="stable")
    copy_count, first_copy = int(is_incomplete.sum()), np.argsort(order)
    copied_rows = np.concatenate([order, np.tile(order[len(order) - copy_count :], len(split.folds) - 1)])
    X, (rows, columns), folds = X[split.source_rows[copied_rows]], np.nonzero(is_missing), []
    for fold_index, fold in enumerate(split.folds):
        weights = fold.training_weights(split.weights)
        totals = np.einsum("i,ij->j", weights, ~is_missing)
        means = weights @ observed / np.where(totals > 0, totals, 1)
        indices = first_copy + fold_index * copy_count * is_incomplete
        X[indices[rows], np.take(features, columns)] = means[columns]
        folds.append(Fold(indices[fold.train], indices[fold.test]))
    return X, split._replace(
        source_rows=split.source_rows[copied_rows], weights=split.weights[copied_rows], folds=folds
    )


def cross_validate(
    data: Dataset,
    missing_masks: dict[int, np.ndarray],
    Cs: int | Values,
    l1_ratios: Values,
    cv: Folds,
    seed: int,
    **settings: Any,
) -> SweepResult:
    """A sweep with no refit, and with empty ``folds``, since they would index copies of the table's rows."""
    original_split = make_split(cv, data, data.groups, seed)
    X, split = impute_by_fold(data.X, missing_masks, original_split)
    point_count = np.size(l1_ratios) * (Cs if isinstance(Cs, int) else np.size(Cs))
    result = sweep(
        X,
        data.classes[data.y[split.source_rows]],
        Cs,
        l1_ratios=l1_ratios,
        cv=check_cv(split.folds),  # a splitter, so that sweep accepts groups
        groups=_get_independent_units(data, split),
        refit=False,
        keep_params=point_count * len(split.folds) * data.n_logits * X.shape[1] <= _MAX_KEPT_COEFFICIENTS,
        sample_weight=split.weights,
        weight_type=data.weight_type,
        **settings,
    )
    # Each fold holds out its own copy of an incomplete row, so the sweep undercounts the repeats.
    n_repeats = count_repeats(original_split.folds, len(original_split.source_rows))
    result = dataclasses.replace(result, folds=[], feature_names=data.feature_names, n_repeats=n_repeats)
    return set_best_point(result, *dataclasses.replace(result, select="best").selected)


def _get_independent_units(data: Dataset, split: Split) -> np.ndarray | None:
    """For the standard error of a pooled score: each row's group, or its source row unless that counts several."""
    if data.groups is not None:
        return data.groups[split.source_rows]
    return None if data.weight_type == "frequency" and data.weights.max() > 1 else split.source_rows
