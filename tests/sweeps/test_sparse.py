"""``sweep`` gives the same result for sparse and dense features."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import logreg_jax as lj
from tests.support import assert_grid_points_match_single_fits, compute_objective, get_grid_point_params, make_data

pytestmark = [
    pytest.mark.default_flags,
    pytest.mark.filterwarnings("ignore:The best C"),
    pytest.mark.usefixtures("x64"),
]


def make_noncanonical_csr(X):
    """A CSR matrix with descending column indices, and each entry stored twice at half its value."""
    rows, columns = np.nonzero(X[:, ::-1])
    columns = X.shape[1] - 1 - columns
    starts = 2 * np.searchsorted(rows, np.arange(len(X) + 1))
    return scipy.sparse.csr_matrix((np.repeat(X[rows, columns] / 2, 2), np.repeat(columns, 2), starts), shape=X.shape)


X, Y = make_data(0, 120, 20, 3, density=0.4)
X[7], X[:, 9] = 0, 0


@pytest.mark.parametrize(
    ("row_count", "feature_count", "class_count", "l1_ratio", "method"),
    [(600, 8, 2, 0, "newton"), (200, 900, 3, 0, "matrix-free"), (5200, 2100, 2, 1, "coordinate newton on screened")],
)
@pytest.mark.usefixtures("cpu_plan")
def test_sparse_sweep_matches_single_fits(row_count, feature_count, class_count, l1_ratio, method):
    X, y = make_data(0, row_count, feature_count, class_count, density=max(4 / feature_count, 0.005))
    matrix, Cs = scipy.sparse.csr_array(X), np.logspace(-1, -0.55, 7)
    if row_count * feature_count < 1e6:
        assert assert_grid_points_match_single_fits(matrix, y, Cs, l1_ratios=[l1_ratio], cv=3).solver.startswith(method)
        return
    result = lj.sweep(matrix, y, Cs, l1_ratios=[l1_ratio], cv=3, refit=False)
    assert result.solver.startswith(method)
    counts = np.bincount(result.folds[1].train, minlength=row_count)
    expected = lj.fit(matrix, y, C=Cs[-1], l1_ratio=l1_ratio, sample_weight=counts)
    assert np.count_nonzero(expected.params.coef) > 10
    assert_allclose(result.params.coef[1, 0, -1], expected.params.coef, atol=1e-3)


def test_standardized_sparse_sweep_matches_dense_sweep():
    dense, sparse = (
        lj.sweep(matrix, Y, [0.01, 0.1, 1], cv=2, standardize=True) for matrix in (X, make_noncanonical_csr(X))
    )
    assert_allclose(sparse.params.coef, dense.params.coef, atol=1e-3)
    assert_allclose(sparse.predict_proba(make_noncanonical_csr(X)), dense.predict_proba(X), atol=1e-8)


@pytest.mark.usefixtures("cpu_plan")
def test_screening_falls_back_to_all_columns():
    X, y = make_data(0, 400, 2100, density=0.01)
    matrix, Cs = scipy.sparse.csr_array(X), np.logspace(-1.5, 0.5, 7)
    result = assert_grid_points_match_single_fits(matrix, y, Cs, coef_tolerance=None, l1_ratios=[0.3], cv=3)
    assert result.solver == "coordinate newton on screened columns in float32, then coordinate newton in float32"


@pytest.mark.parametrize(("seed", "plan"), [(10, None), (15, None), (17, None), (14, "accelerator")])
def test_sweep_is_optimal_with_weak_l1_on_word_counts(seed, plan):
    """The rows are nearly separable, and a truncated matrix-free step underestimates the residual."""
    rng, frequencies = np.random.default_rng(seed), 1 / np.arange(2, 2202)
    words = rng.choice(2200, 15_000, p=frequencies / frequencies.sum())
    X = scipy.sparse.csr_array((np.ones(15_000), (np.arange(15_000) // 10, words)), shape=(1500, 2200))
    y = (X @ (3 * rng.normal(size=2200)) + rng.logistic(size=1500) > 6).astype(int)
    default_result, tight_result = (
        lj.sweep(X, y, np.logspace(0, 3, 5), l1_ratios=[1], cv=2, refit=False, **options)
        for options in ({"plan": plan}, {"tol": 1e-5})
    )
    for fold_index, C_index in np.ndindex(2, 5):
        train = default_result.folds[fold_index].train
        actual, expected = (
            compute_objective(
                get_grid_point_params(result, fold_index, 0, C_index), X[train], y[train], result.Cs[C_index], 1
            )
            for result in (default_result, tight_result)
        )
        assert actual <= expected * (1 + 1e-6)
