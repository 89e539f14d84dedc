"""The cluster-robust covariance, for rows that are correlated within groups."""

import numpy as np
lazy import scipy.sparse

from logreg_jax import design
from logreg_jax.host.dataset import Dataset
from logreg_jax.host.prediction import Predictor
from logreg_jax.model import Params

_MAX_BLOCK_ENTRIES = 2**22  # bounds the memory of the dense matrix of gradient sums, at 32 MB


def count_groups(data: Dataset) -> int | None:
    """The number of groups that have a positive weight, or None without groups."""
    return None if data.groups is None else int(np.count_nonzero(np.bincount(data.groups, data.weights)))


def compute_cluster_covariance(
    data: Dataset, params: Params, weights: np.ndarray, inverse_hessian: np.ndarray, fit_intercept: bool
) -> np.ndarray:
    """H⁻¹·(Σ s·sᵀ)·H⁻¹ for each group's summed gradient s, with no small-sample correction.

    ``weights`` are those of the loss whose Hessian is H. Terms are ordered as in ``Covariance``.
    """
    assert data.groups is not None
    X, rows = data.X if design.is_sparse(data.X) else np.asarray(data.X), np.arange(len(data.y))
    residuals = Predictor(params, data.classes, None, False).predict_proba(X, data.offset)
    residuals[rows, data.y] -= 1
    # One (groups, rows) matrix for each class after the first: its product with X sums gradients by group.
    class_matrices = [scipy.sparse.csr_array((weights * column, (data.groups, rows))) for column in residuals.T[1:]]
    covariance, block_size = np.zeros_like(inverse_hessian), _MAX_BLOCK_ENTRIES // len(inverse_hessian)
    for start in range(0, class_matrices[0].shape[0], block_size):
        columns = []
        for matrix in class_matrices:
            block = matrix[start : start + block_size]
            sums = block @ X
            columns += [block.sum(axis=1), sums.toarray() if design.is_sparse(sums) else sums][not fit_intercept :]
        # Applying H⁻¹ before squaring keeps the precision of features that are far from zero.
        influence = np.column_stack(columns) @ inverse_hessian
        covariance += influence.T @ influence
    return covariance
