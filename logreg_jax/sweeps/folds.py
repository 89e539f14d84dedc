"""The training rows and the held-out rows of each fold."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
lazy from sklearn.model_selection import StratifiedGroupKFold

from logreg_jax import design
from logreg_jax.aliases import Folds, Labels
from logreg_jax.host.dataset import Dataset, append_validation
from logreg_jax.sweeps.frequency_table import find_table_patterns, separates_labels
from logreg_jax.validation import check_count, check_shape

# The observations of a larger class are assigned to folds by a multinomial draw, not one at a time.
_MAX_ENUMERATED_COUNT = 2**20


class Fold(NamedTuple):
    """Row indices. A row listed twice counts twice."""

    train: np.ndarray
    test: np.ndarray

    def training_weights(self, weights: np.ndarray) -> np.ndarray:
        return weights * np.bincount(self.train, minlength=len(weights))


class Split(NamedTuple):
    """``folds`` index the rows ``source_rows`` of the data, which have these ``weights``.

    For a frequency table each row has one copy for each fold that holds out part of its count, and
    ``held_out_counts`` has shape (folds, rows of the table). Otherwise the rows are the data's own, and it is None.
    """

    source_rows: np.ndarray
    weights: np.ndarray
    folds: list[Fold]
    held_out_counts: np.ndarray | None = None

    def expand_rows(self, data: Dataset) -> Dataset:
        """The rows that ``folds`` index."""
        if self.held_out_counts is None:
            return data
        rows, X = self.source_rows, data.X if design.is_sparse(data.X) else np.asarray(data.X)
        offset = None if data.offset is None else data.offset[rows]
        return dataclasses.replace(data, X=X[rows], y=data.y[rows], weights=self.weights, offset=offset)

    def get_source_folds(self) -> list[Fold]:
        """The folds as indices into the original rows."""
        if self.held_out_counts is None:
            return self.folds
        return [Fold(*(np.unique(self.source_rows[rows]) for rows in fold)) for fold in self.folds]


def _assign_stratified(y: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold: round-robin within shuffled classes. Importing a splitter takes longer than a small sweep."""
    shuffled = np.random.default_rng(seed).permutation(len(y))
    fold_indices = np.empty(len(y), int)
    fold_indices[shuffled[np.argsort(y[shuffled], kind="stable")]] = np.arange(len(y)) % n_folds
    return fold_indices


def _as_folds(fold_indices: np.ndarray, n_folds: int | np.integer) -> list[Fold]:
    return [Fold(np.flatnonzero(fold_indices != k), np.flatnonzero(fold_indices == k)) for k in range(n_folds)]


def _as_rows(given: Any, n_rows: int) -> np.ndarray:
    rows = np.asarray(given)
    if rows.dtype == bool and rows.shape == (n_rows,):
        rows = np.flatnonzero(rows)
    if rows.size == 0:
        raise ValueError("cv has a fold with no training rows or no held-out rows")
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n_rows:
        raise ValueError(f"cv must give (train, test) pairs of row numbers from 0 to {n_rows - 1}, got {rows}")
    return rows.astype(np.intp, copy=False)


def make_folds(cv: Any, data: Dataset, groups: Labels | None, seed: int) -> list[Fold]:
    n = len(data.y)
    check_shape("groups", groups, (n,), "one group for each row of X")
    if isinstance(cv, int | np.integer):
        check_count("cv", cv, 2)
        check_count("seed", seed, 0)
        available, unit = (n, "rows") if groups is None else (len(np.unique(np.asarray(groups))), "groups")
        if cv > available:
            raise ValueError(f"cv asks for {cv} folds, but there are only {available} {unit}")
        if groups is None:
            return _as_folds(_assign_stratified(data.y, int(cv), seed), cv)
        cv = StratifiedGroupKFold(int(cv), shuffle=True, random_state=seed)
    if hasattr(cv, "get_n_splits"):
        cv = cv.split(np.empty((n, 0)) if isinstance(data.X, jax.Array) else data.X, data.classes[data.y], groups)
    elif groups is not None:
        raise ValueError("groups has no effect unless cv is a number or a splitter")
    pairs = list(cv) if isinstance(cv, Iterable) else []
    if not pairs or not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in pairs):
        raise ValueError(f"cv must be a number of folds, a splitter, (train, test) pairs or None, got {cv!r:.100}")
    return [Fold(_as_rows(train, n), _as_rows(test, n)) for train, test in pairs]


def _split_counts(data: Dataset, n_folds: int, seed: int) -> np.ndarray:
    """The count of each row that each fold holds out, shape (folds, rows): the folds of the repeated rows."""
    check_count("cv", n_folds, 2)
    check_count("seed", seed, 0)
    counts, rng = np.ceil(data.weights).astype(np.int64), np.random.default_rng(seed)
    if n_folds > (total := counts.sum(dtype=float)):
        raise ValueError(f"cv asks for {n_folds} folds, but sample_weight counts only {total:.0f} observations")
    is_enumerated = (data.compute_class_totals(data.weights) <= _MAX_ENUMERATED_COUNT)[data.y]
    rows = np.repeat(np.arange(len(counts)), counts * is_enumerated)
    fold_indices = _assign_stratified(data.y[rows], n_folds, seed)
    held_out = np.bincount(fold_indices * len(counts) + rows, minlength=n_folds * len(counts)).reshape(n_folds, -1)
    held_out = held_out + rng.multinomial(counts * ~is_enumerated, np.full(n_folds, 1 / n_folds)).T
    return held_out * (data.weights / np.maximum(counts, 1))  # the factor is 1 for whole numbers


def make_split(cv: Folds, data: Dataset, groups: Labels | None, seed: int) -> Split:
    """Build the folds that ``sweep`` uses, dividing the counts of a frequency table among them.

    Args:
        cv, groups, seed: As in ``sweep``. Counts are divided only if ``cv`` is a number and ``groups`` is None.
        data: The rows, with their weights and ``weight_type``.

    Returns:
        A ``Split``. A sweep of ``X[split.source_rows]`` with ``sample_weight=split.weights`` and ``cv=split.folds``
        has the same fits as a sweep of ``data``.

    Raises:
        ValueError: If ``cv`` is invalid, or asks for more folds than there are observations or groups.

    >>> from logreg_jax.host.dataset import as_dataset
    >>> split = make_split(2, as_dataset([[0], [0]], [0, 1], [4, 6], None), None, 0)
    >>> split.source_rows.tolist(), split.weights.tolist(), split.folds[0].test.tolist()
    ([0, 0, 1, 1], [2.0, 2.0, 3.0, 3.0], [0, 2])
    """
    patterns = find_table_patterns(data)
    if patterns is None or groups is not None or not isinstance(cv, int | np.integer):
        folds = make_folds(cv, data, groups, seed)
        if patterns is not None and separates_labels(data, patterns, folds):
            warnings.warn(
                "sample_weight makes X a frequency table, and these folds hold out all observations of one label "
                "while training on the other labels of the same features, so the scores favour too strong a "
                "penalty. To split the counts across the folds, call sweep with an integer cv and no groups.",
                stacklevel=4,
            )
        return Split(np.arange(len(data.y)), data.weights, folds)
    held_out_counts = _split_counts(data, int(cv), seed)
    has_copy = held_out_counts > 0
    has_copy[0] |= data.weights == 0  # so that every row has an out-of-fold prediction
    source_rows, fold_indices = np.nonzero(has_copy.T)
    return Split(source_rows, held_out_counts[fold_indices, source_rows], _as_folds(fold_indices, cv), held_out_counts)


def count_classes(rows: np.ndarray, data: Dataset) -> np.ndarray:
    """For each class, how many of these rows have that label and a positive weight."""
    return np.bincount(data.y[rows], data.weights[rows] > 0, len(data.classes))


def count_repeats(folds: list[Fold], n_rows: int) -> float:
    """The mean number of folds that hold out a row, over the rows that any does: 1 for disjoint folds."""
    fold_counts = np.zeros(n_rows, np.int32)
    for fold in folds:
        fold_counts[fold.test] += 1  # a row that one fold lists twice is incremented once
    return float(fold_counts[fold_counts > 0].mean()) if fold_counts.any() else 1.0


def find_degenerate_folds(
    folds: list[Fold], data: Dataset, is_trained: np.ndarray
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The folds whose scores are dominated by a class that they do not train on, and those that train on one class.

    The first includes the second. It includes a fold that holds out an untrained class only if two other folds
    remain. ``is_trained`` is the result of ``check_classes``.
    """
    has_one_class = is_trained.sum(axis=1) < 2
    is_degenerate = has_one_class.copy()
    for k in np.flatnonzero(~is_trained.all(axis=1)):
        is_degenerate[k] |= count_classes(folds[k].test, data)[~is_trained[k]].any()
    is_degenerate = is_degenerate if (~is_degenerate).sum() >= 2 else has_one_class
    return tuple(np.flatnonzero(is_degenerate).tolist()), tuple(np.flatnonzero(has_one_class).tolist())


def check_classes(folds: list[Fold], data: Dataset, fit_intercept: bool) -> np.ndarray:
    """Warn of classes that a fold does not train on. Returns whether it does, with shape (folds, classes)."""
    is_trained = np.array([count_classes(fold.train, data) > 0 for fold in folds])
    if not (has_weight := is_trained.any(axis=1)).all():
        raise ValueError(f"sample_weight is zero for every training row of fold {has_weight.argmin()}")
    absences = [(k, label) for k, is_present in enumerate(is_trained) for label in data.classes[~is_present].tolist()]
    if absences:
        k, label = absences[0]
        others = f" There are {len(absences) - 1} more such cases." if absences[1:] else ""
        effect = ", and gets probability 0 there" if fit_intercept else ""
        warnings.warn(
            f"Class {label!r} is absent from the training rows of fold {k}{effect}.{others}",
            stacklevel=3,
        )
    return is_trained


def is_partition(folds: list[Fold], n_rows: int) -> bool:
    """Whether each row is held out by exactly one fold, and trained on once by each of the others."""

    def covers_each_row_once(*parts: np.ndarray) -> bool:
        return sum(map(len, parts)) == n_rows and bool(np.bincount(np.concatenate(parts), minlength=n_rows).all())

    return covers_each_row_once(*(fold.test for fold in folds)) and all(covers_each_row_once(*fold) for fold in folds)


def split_rows(
    data: Dataset, cv: Folds | None, validation: tuple | None, groups: Labels | None, seed: int, has_all_rows: bool
) -> tuple[Dataset, Dataset, Split]:
    """All rows of the sweep, those to refit on, and the folds. A validation set is one fold's held-out rows.

    ``has_all_rows`` is false if X is distributed over processes, and ``data.X`` is only a placeholder.
    """
    if validation is None and cv is not None:
        if not has_all_rows:
            return data, data, Split(np.arange(len(data.y)), data.weights, make_folds(cv, data, groups, seed))
        split = make_split(cv, data, groups, seed)
        data = split.expand_rows(data)
        return data, data, split
    if groups is not None or not (cv is None or isinstance(cv, int)):
        raise ValueError("groups and a custom cv have no effect with validation or cv=None; leave them out")
    all_rows = data if validation is None else append_validation(data, validation)
    rows = np.arange(len(all_rows.y))
    return all_rows, data, Split(rows, all_rows.weights, [Fold(rows[: len(data.y)], rows[len(data.y) :])])
