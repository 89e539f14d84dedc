"""Selects a grid point as scikit-learn does: ties go to the first C in the caller's order, then the first ratio."""

import numpy as np

from logreg_jax.sweeps import SweepResult
from logreg_jax.sweeps.selection import TIE_RTOL, set_best_point


def _is_pooled(result: SweepResult) -> bool:
    return result.is_pooled(next(iter(result.scores)))


def find_best_point(scores: np.ndarray, converged: np.ndarray) -> tuple[int, int]:
    """Indices into ``l1_ratios`` and ``Cs``. Both arguments have shape (folds, l1_ratios, Cs); higher is better.

    A point that did not converge on every fold is a candidate only if none did.
    """
    scores = scores[~np.isnan(scores).all(axis=(1, 2))]
    totals = scores.sum(axis=0)
    is_candidate = ~np.isnan(totals) & (len(scores) > 0)
    if not is_candidate.any():
        raise ValueError("No C could be selected: scoring is NaN on the held-out rows, which may have one class only")
    if (is_converged := is_candidate & converged.all(axis=0)).any():
        is_candidate = is_converged
    C_indices, ratio_indices = np.nonzero(is_candidate.T)
    best_index = totals[ratio_indices, C_indices].argmax()
    # Equal predictions can give scores that differ by rounding error.
    candidate_scores = scores[:, ratio_indices, C_indices]
    is_tied = np.isclose(candidate_scores, candidate_scores[:, best_index, None], TIE_RTOL, 0).all(axis=0)
    return int(ratio_indices[is_tied.argmax()]), int(C_indices[is_tied.argmax()])


def find_best_points_by_fold(result: SweepResult, scores: np.ndarray) -> np.ndarray:
    """Rows of fold, ratio and C indices, with a column for each fold that has a score."""
    converged = result.converged
    if _is_pooled(result):  # the folds are too small to have best points of their own
        ratio_index, C_index = result.selected
        return np.array([(index, ratio_index, C_index) for index in range(len(scores))]).T
    fold_indices = np.flatnonzero(~np.isnan(scores).all(axis=(1, 2)))
    if len(fold_indices) == 0:
        raise ValueError("refit=False needs a score for each fold, but scoring is NaN on the held-out rows of all")
    return np.array([(index, *find_best_point(scores[[index]], converged[[index]])) for index in fold_indices]).T


def select_point(result: SweepResult, scores: np.ndarray) -> SweepResult:
    """``result`` with the best point by ``scores``, and the smallest C within one standard error of it."""
    if result.best_C is not None and np.isnan(scores).all(axis=(1, 2)).any():
        return result  # scikit-learn's means would all be NaN, so the sweep's selection applies
    if _is_pooled(result):
        scores = result.summarize_score(next(iter(result.scores)))[0][None]
    return set_best_point(result, *find_best_point(scores, result.converged))
