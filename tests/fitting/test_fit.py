"""``fit`` returns the optimum, or a status that reports the failure."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.linear_model import LogisticRegression

import logreg_jax as lj
from logreg_jax.jax_utils.backend import on_accelerator
from tests.support import (
    BINARY_X,
    BINARY_Y,
    GROUPED_COUNTS,
    GROUPED_X,
    GROUPED_Y,
    MULTICLASS_X,
    MULTICLASS_Y,
    compute_kkt_violation,
    compute_objective,
    make_data,
)

pytestmark = [pytest.mark.default_flags, pytest.mark.usefixtures("x64")]
ln = np.log


@pytest.mark.parametrize(
    ("C", "l1_ratio", "expected_coef", "expected_intercept"),
    [
        (np.inf, 0, ln(6), -ln(4)),
        (1, 0, 0.627139024, -0.728938065),
        (2, 0, 0.918775407, -0.886282711),
        (1e-8, 0, 1e-8, ln(2 / 3)),
        (0.5, 1, 0, ln(2 / 3)),
        (1.5, 1, ln(7 / 4), -ln(2)),
        (2, 1, ln(7 / 3), -ln(7 / 3)),
        (4, 0.5, 1.242694770, -1.066509910),
    ],
)
def test_fit_matches_known_optima(C, l1_ratio, expected_coef, expected_intercept):
    result = lj.fit(BINARY_X, BINARY_Y, C=C, l1_ratio=l1_ratio)
    assert_allclose([*result.params.coef, result.params.intercept], [expected_coef, expected_intercept], rtol=1e-7)
    assert_allclose(result.objective, compute_objective(result.params, BINARY_X, BINARY_Y, C, l1_ratio), rtol=1e-12)
    weighted = lj.fit(GROUPED_X, GROUPED_Y, C=C, l1_ratio=l1_ratio, sample_weight=GROUPED_COUNTS).params
    assert_allclose([*weighted.coef, weighted.intercept], [expected_coef, expected_intercept], rtol=1e-7)
    assert lj.fit(BINARY_X, BINARY_Y, C=C, l1_ratio=l1_ratio, init=result.params).n_iter <= 1


def test_unpenalised_multiclass_fit_matches_known_optimum():
    coef, intercept = lj.fit(MULTICLASS_X, MULTICLASS_Y, C=np.inf).params
    assert_allclose(coef[:, 0], [-ln(4), 0, ln(4)], atol=1e-10)
    assert_allclose(intercept, [ln(2), 0, -ln(2)], atol=1e-10)


@pytest.mark.parametrize("enable_x64", [True, False])
@pytest.mark.parametrize(
    "X",
    [
        BINARY_X * 1e6,
        BINARY_X * 1e-6,
        BINARY_X + 1e4,
        np.tile(BINARY_X, 2),
        np.column_stack([BINARY_X, BINARY_X * 0 + 0.1]),
    ],
)
def test_fit_is_invariant_to_feature_scale_and_redundant_columns(X, enable_x64):
    with jax.enable_x64(enable_x64):
        params = lj.fit(X, BINARY_Y, C=np.inf).params
    proba = lj.predict_proba(params, X)[:, 1]
    # In float32 the rounding error of 1e4·w is about 1e-3.
    assert_allclose(proba, 0.2 + 0.4 * BINARY_X[:, 0], atol=1e-9 if enable_x64 else 1e-3)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize(
    ("row_count", "feature_count", "class_count", "method"),
    [
        (120, 8, 2, "newton"),
        (150, 6, 4, "newton"),
        (40, 600, 2, "working-set"),
        (50, 200, 3, "working-set"),
        (1400, 800, 3, "matrix-free" if on_accelerator() else "coordinate"),
    ],
)
def test_fit_satisfies_kkt_conditions(row_count, feature_count, class_count, method, l1_ratio):
    for seed in range(3 if row_count < 1000 else 1):
        rng = np.random.default_rng(seed)
        X, y = make_data(seed, row_count, feature_count, class_count, scaled=seed == 0)
        factor = rng.uniform(0.5, 2, feature_count)
        factor[0] *= row_count > feature_count
        factor[1] *= 0 if row_count > feature_count else 1
        options = {
            "C": 10 ** rng.uniform(-1.5, 0),
            "l1_ratio": l1_ratio * [1, 0.5, 1][seed],
            "sample_weight": rng.integers(0, 4, row_count),
            "offset": rng.normal(size=row_count if class_count == 2 else (row_count, class_count)),
            "penalty_factor": np.where((factor == 0) & (row_count < feature_count), 1, factor),
        }
        result = lj.fit(X, y, **options)
        assert result.solver.startswith(method if l1_ratio or method == "newton" else "matrix-free")
        assert compute_kkt_violation(result.params, X, y, **options) < 1e-7


def test_l1_fit_of_one_row_selects_the_larger_feature():
    """Only the larger feature is active, and at the optimum its negative gradient 2·C·(0.7 − ŷ) is 1."""
    result = lj.fit(np.array([[1.0, 2.0]]), np.array([0.7]), C=5, l1_ratio=1, fit_intercept=False)
    assert_allclose(result.params.coef, [0, np.log(0.6 / 0.4) / 2], atol=1e-7)


def test_fit_falls_back_when_the_working_set_overflows():
    X, y = make_data(0, 40, 600)
    result = lj.fit(X, y, C=10, l1_ratio=0.02)
    assert result.solver == "working-set newton" and np.count_nonzero(result.params.coef) > 200
    assert compute_kkt_violation(result.params, X, y, C=10, l1_ratio=0.02) < 1e-7


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("load", [load_iris, load_breast_cancer])
def test_fit_matches_scikit_learn_on_unscaled_data(load, fit_intercept):
    X, y = load(return_X_y=True)
    reference_fit = LogisticRegression(solver="newton-cholesky", tol=1e-12, fit_intercept=fit_intercept).fit(X, y)
    params = lj.fit(X, y, fit_intercept=fit_intercept).params
    assert_allclose(np.atleast_2d(params.coef), reference_fit.coef_, atol=1e-6)
    assert_allclose(lj.predict_proba(params, X), reference_fit.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("load", [load_iris, load_breast_cancer])
def test_float32_fit_is_optimal_on_unscaled_data(load, l1_ratio):
    X, y = load(return_X_y=True)
    for C in (1e-3, 1, 1e3):
        with jax.enable_x64(False):
            params = lj.fit(X, y, C=C, l1_ratio=l1_ratio).params
        assert params.coef.dtype == np.float32
        assert compute_objective(params, X, y, C, l1_ratio) <= lj.fit(X, y, C=C, l1_ratio=l1_ratio).objective * (
            1 + 1e-6
        )


def test_l1_coefficients_have_median_zero_for_an_even_class_count():
    X, y = make_data(0, 150, 6, 4)
    coef, intercept = lj.fit(X, y, C=10, l1_ratio=1).params
    assert_allclose(np.median(coef, axis=0), 0, atol=1e-12)
    assert_allclose(intercept.sum(), 0, atol=1e-12)


def test_standardize_matches_fit_on_scaled_features():
    X, y = make_data(1, 120, 8, scaled=False)
    expected = lj.fit(X / X.std(axis=0), y, l1_ratio=0.5).params.coef
    assert_allclose(lj.fit(X, y, l1_ratio=0.5, standardize=True).params.coef * X.std(axis=0), expected, atol=1e-8)


def test_fit_with_soft_labels_matches_weighted_labels():
    coef, intercept = lj.fit([[0], [1]], [0.2, 0.6], sample_weight=[5, 5]).params
    assert_allclose([*coef, intercept], [0.627139024, -0.728938065], rtol=1e-7)


def make_rare_separating_indicator(class_count):
    X, y = make_data(0, 300, 4, class_count)
    return np.column_stack([X, np.isin(np.arange(300), np.flatnonzero(y == 1)[:2])]), y


@pytest.mark.parametrize("enable_x64", [True, False])
@pytest.mark.parametrize(
    ("X", "y"),
    [
        (np.array([[-3.0], [-2], [2], [5]]), np.array([0, 0, 1, 1])),
        (BINARY_X, np.maximum(BINARY_Y, BINARY_X[:, 0])),
        load_iris(return_X_y=True),
        make_rare_separating_indicator(2),
        make_rare_separating_indicator(3),
        make_data(0, 40, 600),
    ],
)
def test_fit_reports_separation(X, y, enable_x64):
    with jax.enable_x64(enable_x64):
        with pytest.warns(lj.ConvergenceWarning, match="separation"):
            assert lj.fit(X, y, C=np.inf).status == lj.Status.NO_FINITE_OPTIMUM
        assert lj.fit(X, y, C=100).converged


def test_fit_converges_despite_an_extreme_outlier():
    X, y = make_data(0, 120, 8)
    expected = lj.fit(X[1:], y[1:], C=np.inf)
    X[0, 0] = 1e9 * np.sign(expected.params.coef[0]) * (2 * y[0] - 1)
    assert_allclose(lj.fit(X, y, C=np.inf).params.coef, expected.params.coef, rtol=1e-6)


def test_fit_converges_from_a_saturated_init():
    start = lj.Params(np.array([-800.0]), np.array(300.0))
    assert_allclose(lj.fit(BINARY_X, BINARY_Y, C=np.inf, init=start).params.coef, ln(6))


def test_fit_warns_at_max_iter():
    with pytest.warns(lj.ConvergenceWarning, match="max_iter"):
        result = lj.fit(BINARY_X, BINARY_Y, C=100, max_iter=1)
    assert (result.status, result.n_iter) == (lj.Status.MAX_ITER, 1)


def test_fit_converges_with_zero_tol():
    assert lj.fit(*load_iris(return_X_y=True), tol=0).converged


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": BINARY_Y * 0}, "y holds one class"),
        ({"y": BINARY_Y * 2 - 1}, "y must hold labels"),
        ({"y": BINARY_Y * 5 + 4}, "y must hold every label"),
        ({"y": np.linspace(0, 3, 10)}, "y must hold every label"),
        ({"y": BINARY_Y[:, None]}, "y has shape"),
        ({"y": BINARY_Y[1:]}, "y has shape"),
        ({"y": BINARY_Y.astype(str)}, "y must hold real numbers"),
        ({"X": BINARY_X[:0], "y": BINARY_Y[:0]}, "X has no rows"),
        ({"X": BINARY_X[:, 0]}, "X has shape"),
        ({"X": np.where(BINARY_X, np.nan, 0)}, "X contains NaN"),
        ({"X": np.where(BINARY_X, np.inf, 0)}, "X contains NaN or infinity"),
        ({"C": 0}, "C must be positive"),
        ({"C": [1, 2]}, "C has shape"),
        ({"l1_ratio": 2}, "l1_ratio must be in"),
        ({"sample_weight": -np.ones(10)}, "sample_weight contains negative"),
        ({"sample_weight": np.zeros(10)}, "sample_weight is zero"),
        ({"penalty_factor": [1, 1]}, "penalty_factor has shape"),
        ({"offset": np.zeros((10, 1))}, "offset has shape"),
        ({"tol": -1}, "tol must"),
        ({"max_iter": 0}, "max_iter must"),
        ({"solver": "magic"}, "solver must"),
    ],
)
def test_fit_errors_name_the_invalid_argument(overrides, message):
    with pytest.raises(ValueError, match=message):
        lj.fit(**{"X": BINARY_X, "y": BINARY_Y, **overrides})


def test_float32_fit_rejects_a_column_that_needs_float64():
    with jax.enable_x64(False), pytest.raises(ValueError, match=r"column 0.*jax_enable_x64"):
        lj.fit(BINARY_X + 1.7e9, BINARY_Y)
    assert_allclose(lj.fit(BINARY_X + 1.7e9, BINARY_Y).params.coef, 0.627139024)


def test_float32_fit_rejects_nearly_dependent_columns():
    X, y = make_data(0, 120, 8)
    X[:, :2] = 1e7 * X[:, 1:2] + [1, 0] * X[:, :1]
    with jax.enable_x64(False), pytest.raises(ValueError, match="nearly dependent"):
        lj.fit(X, y)


@pytest.mark.parametrize("C", [1, np.inf])
@pytest.mark.parametrize("outlier", [1e4, -1e4, 1e8, -1e8, 1e10, -1e10])
def test_float32_fit_is_optimal_with_outliers(outlier, C):
    X, y = make_data(0, 120, 8)
    X[0, 7] = outlier
    with jax.enable_x64(False):
        params = lj.fit(X, y, C=C).params
    assert compute_objective(params, X, y, C) <= lj.fit(X, y, C=C).objective * (1 + 1e-6)


def test_l1_fit_zeroes_the_coefficient_of_a_tiny_column():
    with jax.enable_x64(False):
        assert lj.fit(BINARY_X * 1e-20, BINARY_Y, l1_ratio=1).params.coef == 0
