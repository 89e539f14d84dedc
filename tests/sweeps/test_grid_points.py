"""Every grid point of a sweep equals the single fit on its fold's rows, whichever method the planner selects."""

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

import logreg_jax as lj
from logreg_jax.solvers.problem import Problem
from tests.support import (
    BINARY_X,
    BINARY_Y,
    GROUPED_COUNTS,
    GROUPED_X,
    GROUPED_Y,
    MULTICLASS_X,
    MULTICLASS_Y,
    assert_grid_points_match_single_fits,
    get_grid_point_params,
    make_data,
)

pytestmark = [pytest.mark.default_flags, pytest.mark.filterwarnings("ignore:The best C")]


@pytest.mark.parametrize(
    ("row_count", "feature_count", "class_count", "l1_ratio", "method"),
    [
        (600, 8, 2, 0, "newton in float32"),
        (600, 8, 2, 1, "newton in float32"),
        (150, 6, 4, 0.5, "newton in float32"),
        (40, 600, 2, 0, "newton on principal axes in float32"),
        (40, 900, 2, 1, "working-set newton on screened columns in float32"),
        (30, 600, 3, 0.8, "working-set newton on screened columns in float32"),
        (50, 200, 3, 0.5, "working-set newton in float32"),
        (300, 130, 5, 0, "matrix-free newton on principal axes in float32"),
    ],
)
@pytest.mark.usefixtures("cpu_plan")
def test_each_planned_method_matches_single_fits(row_count, feature_count, class_count, l1_ratio, method):
    X, y = make_data(0, row_count, feature_count, class_count)
    Cs = np.random.default_rng(0).permutation(np.logspace(-2, 0, 12))
    assert assert_grid_points_match_single_fits(X, y, Cs, l1_ratios=[l1_ratio], cv=3).solver == method


@pytest.mark.usefixtures("cpu_plan")
def test_sweep_falls_back_when_the_working_set_overflows():
    X, y = make_data(0, 40, 900)
    result = assert_grid_points_match_single_fits(X, y, np.logspace(-3, 1, 8), l1_ratios=[0.03], cv=3)
    assert "screened" in result.solver and result.solver.endswith("then coordinate newton in float32")


@pytest.mark.usefixtures("cpu_plan")
def test_screening_admits_a_column_with_zero_initial_gradient():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 900)), np.arange(40) % 2
    noise = np.repeat(rng.normal(size=20), 2)  # Its initial gradient is 0, so the first block screens it out.
    X[:, :2] = 30 * np.column_stack([y + 3 * noise, noise])
    folds = [(np.arange(40) // 2 % 3 != k, np.arange(40) // 2 % 3 == k) for k in range(3)]
    result = assert_grid_points_match_single_fits(X, y, np.logspace(-3, 0, 12), l1_ratios=[1], cv=folds)
    assert result.solver == "working-set newton on screened columns in float32"
    assert (result.params.coef[:, 0, -1, 1] != 0).all()


def test_sweep_matches_single_fits_with_weights_offsets_and_penalty_factors():
    X, y = make_data(1, 150, 6, 4)
    rng = np.random.default_rng(0)
    row_options = {"sample_weight": rng.random(150) * 50, "offset": rng.normal(size=(150, 4))}
    assert_grid_points_match_single_fits(
        X, y, [1e-3, 0.1], l1_ratios=[0.5], cv=3, penalty_factor=np.arange(6.0), **row_options
    )


def test_sweep_matches_single_fits_without_intercept():
    assert_grid_points_match_single_fits(*make_data(1, 120, 8), [0.1, 1], cv=3, fit_intercept=False)


@pytest.mark.parametrize(
    "cv",
    [
        ShuffleSplit(3, test_size=0.4, train_size=0.5, random_state=0),
        TimeSeriesSplit(3),
        [(rows, np.setdiff1d(np.arange(600), rows)) for rows in np.random.default_rng(0).integers(600, size=(3, 600))],
    ],
)
def test_sweep_matches_single_fits_on_folds_that_are_not_a_partition(cv):
    assert_grid_points_match_single_fits(*make_data(2, 600, 8), [0.01, 0.1, 1], cv=cv)


def test_sweep_matches_single_fits_with_many_folds_or_Cs():
    X, y = make_data(0, 120, 8)
    assert_grid_points_match_single_fits(X, y, np.logspace(-2, 1, 5), cv=13, batch_size=2)
    assert_grid_points_match_single_fits(X, y, np.logspace(-2, 1, 70), cv=None)


def generate_ill_conditioned_data():
    X, y = make_data(3, 600, 8)
    yield "unscaled", *make_data(3, 600, 8, scaled=False)
    yield "timestamps", np.column_stack([X[:, :7], 1.7e9 + X[:, 7]]), y
    yield "hidden in a difference", np.column_stack([X[:, 1:], X[:, 7] + 1e-5 * X[:, 0]]) * 1e4, y
    yield "start and end", np.column_stack([X[:, 2:], 1.7e9 + 3e7 * X[:, 1:2] + [0, 10] * X[:, :1]]), y
    yield "duplicate", np.column_stack([X[:, :7], X[:, 0]]), y
    yield "sentinel", np.where(np.arange(X.size).reshape(X.shape) == 80, 99999999, X), y
    yield "rare class", X, (np.arange(600) < 6).astype(int)
    yield "separable", X, (X[:, 0] > 0).astype(int)
    yield "rare dummy", np.column_stack([X[:, :7], np.isin(np.arange(600), np.flatnonzero(y)[:3])]), y


@pytest.mark.parametrize(("X", "y"), [pytest.param(X, y, id=name) for name, X, y in generate_ill_conditioned_data()])
def test_sweep_is_optimal_on_ill_conditioned_data(X, y):
    with jax.enable_x64(False):
        assert_grid_points_match_single_fits(X, y, np.logspace(-4, 5, 19), coef_tolerance=None, l1_ratios=[0, 1], cv=3)


def test_sweep_matches_known_optima():
    result = lj.sweep(BINARY_X, BINARY_Y, [np.inf, 1e-8, 2, 0.5], l1_ratios=[0, 1], cv=None)
    assert_allclose(result.params.coef[0, 0, :3, 0], [np.log(6), 1e-8, 0.918775407], rtol=1e-4)
    assert_allclose(result.params.coef[0, 1, :, 0], [np.log(6), 0, np.log(7 / 3), 0], rtol=1e-4)
    assert result.scores == {} and result.best is None


def test_balanced_class_weight_counts_sample_weights():
    result = lj.sweep(GROUPED_X, GROUPED_Y, [np.inf], cv=None, sample_weight=GROUPED_COUNTS, class_weight="balanced")
    assert_allclose([result.params.coef.item(), result.params.intercept.item()], np.log([6, 3 / 8]))


def test_standardize_and_balance_use_only_the_training_rows():
    X, y = make_data(1, 120, 8, scaled=False)
    result = lj.sweep(X, y, [0.3], l1_ratios=[0.5], cv=2, standardize=True, class_weight="balanced", refit=False)
    for fold_index, (train, _) in enumerate(result.folds):
        scale, class_weights = X[train].std(axis=0), len(train) / 2 / np.bincount(y[train])
        with jax.enable_x64(True):
            expected = lj.fit(X[train] / scale, y[train], C=0.3, l1_ratio=0.5, sample_weight=class_weights[y[train]])
        assert_allclose(result.params.coef[fold_index, 0, 0] * scale, expected.params.coef, atol=1e-4)


@pytest.mark.parametrize("y", [MULTICLASS_Y, (MULTICLASS_Y > 0).astype(int)])
def test_class_absent_from_training_rows_gets_probability_zero(y):
    folds = [(np.flatnonzero(y > 0), np.flatnonzero(y == 0)), (np.arange(1, 14), np.arange(7))]
    with pytest.warns(UserWarning, match="Class 0 is absent"):
        result = lj.sweep(MULTICLASS_X, y, [0.1, 1, 10], cv=folds)
    proba = lj.predict_proba(get_grid_point_params(result, 0, 0, 1), MULTICLASS_X)
    assert proba.shape == (14, y.max() + 1) and (proba[:, 0] < 1e-30).all() and result.converged.all()
    assert_allclose(result.scores["log_loss"][0], -np.log(1e-15), rtol=1e-6)


def test_unconverged_grid_point_is_not_selected():
    X = np.linspace(-1, 1, 20)[:, None]
    with pytest.warns(lj.ConvergenceWarning, match="separation"):
        result = lj.sweep(X, X[:, 0] > 0, [1, 10, np.inf], cv=2)
    assert (result.status[:, 0, 2] == lj.Status.NO_FINITE_OPTIMUM).all() and result.best_C == 10


def test_rows_outside_the_training_set_do_not_affect_the_fit():
    X, y = make_data(1, 120, 8)
    X[:30, 0], train_rows = 99999, np.arange(30, 120)
    with jax.enable_x64(True):
        expected = lj.fit(X[train_rows], y[train_rows], standardize=True).params.coef
    options, weights = {"Cs": [1.0], "standardize": True, "refit": False}, np.arange(120) >= 30
    for coef in (
        lj.fit(X, y, sample_weight=weights, standardize=True).params.coef,
        lj.sweep(X, y, cv=None, sample_weight=weights, **options).params.coef[0, 0, 0],
        lj.sweep(X[train_rows], y[train_rows], validation=(X[:30], y[:30]), **options).params.coef[0, 0, 0],
        lj.sweep(X, y, cv=[(train_rows, np.arange(30)), (np.arange(120), train_rows)], **options).params.coef[0, 0, 0],
    ):
        assert_allclose(coef, expected, atol=1e-4)


@pytest.mark.usefixtures("cpu_plan")
def test_sweep_matches_single_fits_with_row_blocking(monkeypatch):
    lengths, in_blocks = set(), Problem._evaluate_in_blocks
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    monkeypatch.setattr(Problem, "_evaluate_in_blocks", lambda *args: lengths.add(args[-1]) or in_blocks(*args))
    (X, y), rng = make_data(0, 8199, 5, 7), np.random.default_rng(0)
    row_options = {"sample_weight": rng.random(len(y)), "offset": rng.normal(size=(len(y), 7))}
    assert_grid_points_match_single_fits(X, y, [0.01, 0.1], cv=3, **row_options)
    assert lengths == {512}


@pytest.mark.parametrize("seed", [17, 43, 56])
def test_sweep_is_optimal_with_weak_l1_on_a_duplicate_column(seed):
    """Opposite signs on the two copies raise the objective only slightly, but by more than the tolerance."""
    (X, y), Cs = make_data(seed, 600, 8), np.logspace(-4, 5, 19)
    assert_grid_points_match_single_fits(X[:, [*range(7), 0]], y, Cs, coef_tolerance=None, l1_ratios=[1], cv=3)


@pytest.mark.parametrize(("class_count", "l1_ratio", "method"), [(2, 0, "matrix-free"), (3, 0.05, "coordinate")])
@pytest.mark.usefixtures("cpu_plan")
def test_no_intercept_stays_zero_without_a_stored_hessian(class_count, l1_ratio, method):
    X, y = make_data(0, 150, 2100, class_count, density=0.03)
    options = {"l1_ratios": [l1_ratio], "cv": 2, "fit_intercept": False, "coef_tolerance": None}
    result = assert_grid_points_match_single_fits(scipy.sparse.csr_array(X), y, [1, 10], **options)
    assert result.solver.endswith(f"{method} newton in float32") and not result.params.intercept.any()
