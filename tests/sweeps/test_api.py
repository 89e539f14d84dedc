"""The arguments of ``sweep``, its selection and its refit."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import metrics

import logreg_jax as lj
from tests.support import BINARY_X, BINARY_Y, compute_class_logits, get_grid_point_params, make_data

pytestmark = pytest.mark.filterwarnings("ignore:The best C")
X, Y = make_data(0, 120, 8)
CS = np.logspace(-3, 2, 11)
WEIGHTS = np.random.default_rng(0).integers(0, 4, 120)


def test_scores_are_weighted_by_sample_weight_alone():
    def mean_logit(logits, y, weights):
        return (logits * weights).sum() / weights.sum()

    scoring = ["auc", "log_loss", "accuracy", "brier", mean_logit]
    result = lj.sweep(X, Y, CS, scoring=scoring, sample_weight=WEIGHTS, class_weight={1: 7}, refit=False)
    for fold_index, (_, test) in enumerate(result.folds):
        z, y, weights = (
            compute_class_logits(get_grid_point_params(result, fold_index, 0, 6), X[test])[:, 1],
            Y[test],
            WEIGHTS[test],
        )
        expected = [
            metrics.roc_auc_score(y, z, sample_weight=weights),
            metrics.log_loss(y, expit(z), sample_weight=weights),
            metrics.accuracy_score(y, z > 0, sample_weight=weights),
            metrics.brier_score_loss(y, expit(z), sample_weight=weights),
            np.average(z, weights=weights),
        ]
        assert_allclose([scores[fold_index, 0, 6] for scores in result.scores.values()], expected, rtol=1e-5)
    assert_allclose(result.to_frame().set_index("C").auc[result.best_C], result.scores["auc"].mean(axis=0).max())


def test_integer_weights_equal_repeated_rows():
    fold_indices, rows = np.arange(120) % 3, np.repeat(np.arange(120), WEIGHTS)
    weighted = lj.sweep(X, Y, 9, cv=[(fold_indices != k, fold_indices == k) for k in range(3)], sample_weight=WEIGHTS)
    repeated = lj.sweep(X[rows], Y[rows], 9, cv=[(fold_indices[rows] != k, fold_indices[rows] == k) for k in range(3)])
    assert_allclose(weighted.best_C, repeated.best_C, rtol=1e-5)
    assert_allclose(weighted.params.coef, repeated.params.coef, atol=1e-3)
    assert_allclose(weighted.scores["log_loss"], repeated.scores["log_loss"], rtol=1e-4)


@pytest.mark.parametrize("select", ["best", "1se"])
def test_sweep_selects_C_and_refits(select):
    X, Y = make_data(0, 120, 30)
    result = lj.sweep(X, Y, np.logspace(1, -2, 30), l1_ratios=[1], select=select)
    scores = result.scores["log_loss"][:, 0]
    mean, best_index = scores.mean(axis=0), scores.mean(axis=0).argmin()
    assert result.best_C == result.Cs[best_index] > result.best_C_1se
    assert (
        result.best_C_1se == result.Cs[mean <= mean[best_index] + scores[:, best_index].std(ddof=1) / np.sqrt(5)].min()
    )
    with jax.enable_x64(True):
        expected = lj.fit(X, Y, C=result.best_C if select == "best" else result.best_C_1se, l1_ratio=1).params
    assert type(result.best.params.coef) is np.ndarray and (result.best.params.coef == 0).any()
    assert_allclose(result.best.params.coef, expected.coef, rtol=1e-7)
    assert f"best C = {result.best_C:.4g}" in repr(result)


def test_tied_scores_select_the_smallest_C():
    for Cs in (CS, CS[::-1]):
        with pytest.warns(UserWarning, match="smallest in the grid"):
            result = lj.sweep(np.tile(BINARY_X, (20, 1)), np.tile(BINARY_Y, 20), Cs, scoring="auc", refit=False)
        assert result.best_C == CS[0]


@pytest.mark.parametrize("options", [{}, {"penalty_factor": np.arange(8.0), "offset": X[:, 3], "standardize": True}])
def test_l1_grid_starts_where_the_first_coefficient_becomes_nonzero(options):
    first_C = lj.sweep(X, Y, 3, l1_ratios=[1, 0.5], cv=None, **options).Cs[0]
    coef = lj.sweep(X, Y, [first_C, 1.001 * first_C], l1_ratios=[0.5], cv=None, **options).params.coef[0, 0]
    penalised = coef[:, 1:] if options else coef
    assert np.count_nonzero(penalised, axis=1).tolist() == [0, 1]


def test_automatic_grid_scales_with_the_features():
    unscaled, scaled = lj.sweep(X, Y, 11), lj.sweep(X * 1e3, Y, 11)
    assert unscaled.Cs[0] < unscaled.best_C < unscaled.Cs[-1]
    assert_allclose(scaled.best_C * 1e6, unscaled.best_C, rtol=1e-5)


def test_validation_score_and_refit_match_a_single_fit():
    result = lj.sweep(X[:80], Y[:80], CS, validation=(X[80:], Y[80:]))
    with jax.enable_x64(True):
        expected = lj.fit(X[:80], Y[:80], C=result.best_C).params
        assert_allclose(result.scores["log_loss"].min(), lj.log_loss(expected, X[80:], Y[80:]), rtol=1e-4)
    assert_allclose(result.best.params.coef, expected.coef, atol=1e-7)


def test_folds_are_stratified_seeded_and_keep_groups_together():
    folds = lj.sweep(X, Y, CS, refit=False).folds
    assert np.ptp([Y[test].sum() for _, test in folds]) <= 1
    assert not np.array_equal(folds[0].test, lj.sweep(X, Y, CS, seed=1, refit=False).folds[0].test)
    groups = np.arange(120) // 4
    for train, test in lj.sweep(X, Y, CS, groups=groups, refit=False).folds:
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("labels", [[-1, 1], [4, 9], [False, True], ["no", "yes"], [0.0, 2.0]])
def test_sweep_accepts_labels_of_any_type(labels):
    expected, y = lj.sweep(X, Y, CS), np.array(labels)[Y]
    for converted_y in (y.tolist(), y[:, None], pd.Series(y)):
        result = lj.sweep(X.tolist(), converted_y, CS)
        assert_array_equal(result.predict_proba(X), expected.predict_proba(X))
        assert result.predict(X).tolist() == np.array(labels)[expected.predict(X)].tolist()


def test_sweep_does_not_modify_its_arguments():
    arrays = {"X": X.copy(), "y": Y.copy(), "Cs": CS.copy(), "sample_weight": WEIGHTS.astype(float)}
    for array in arrays.values():
        array.flags.writeable = False
    first, second = (lj.sweep(**arrays, class_weight={1: 7}).best.params.coef for _ in range(2))
    assert_array_equal(first, second)


def test_predict_validates_its_arguments():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    result = lj.sweep(frame, Y, CS, offset=X[:, 0], keep_params=False)
    assert result.params is None
    expected = expit(compute_class_logits(result.best.params, X, X[:, 0])[:, 1])
    assert_allclose(result.predict_proba(frame, X[:, 0])[:, 1], expected, rtol=1e-12)
    for arguments, message in [
        ((frame,), "offset is required"),
        ((frame.iloc[:, ::-1], X[:, 0]), "column 'h'"),
        ((X[:, 1:], X[:, 0]), "7 columns"),
        ((X * np.nan, X[:, 0]), "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.predict(*arguments)


def test_progress_bar_is_shown_only_on_request(capsys):
    lj.sweep(X, Y, CS, refit=False)
    assert capsys.readouterr() == ("", "")
    lj.sweep(X, Y, CS, refit=False, progress=True)
    assert "/55" in capsys.readouterr().err


def test_sweep_that_exceeds_memory_raises_memory_error():
    with pytest.raises(MemoryError, match=r"GB.*keep_params=False"):
        lj.sweep(np.ones((10, 10**6)), BINARY_Y, np.ones(10**6), cv=2)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": Y * 0}, "y holds one class"),
        ({"y": X[:, 0]}, "y is continuous"),
        ({"y": Y[1:]}, "y has shape"),
        ({"y": np.where(Y, 1, np.nan)}, "y contains NaN"),
        ({"y": ["a", "b", np.nan] * 40}, "y has missing"),
        ({"y": pd.Series(["a", "b", None] * 40, dtype="string")}, "y has missing"),
        ({"X": X[:0], "y": Y[:0]}, "X has no rows"),
        ({"X": np.where(X > 3, np.inf, X)}, "X contains NaN or infinity"),
        ({"X": np.ma.masked_greater(X, 3)}, "X contains NaN"),
        ({"X": X + 1j}, "X must hold real numbers"),
        ({"X": [["a"]] * 120}, "X must hold real numbers"),
        ({"sample_weight": -WEIGHTS}, "sample_weight contains negative"),
        ({"sample_weight": 0 * WEIGHTS}, "sample_weight is zero"),
        ({"sample_weight": Y}, "all classes but one"),
        ({"class_weight": {"1": 2}}, "class_weight names '1'"),
        ({"Cs": [1, -1]}, "Cs must be positive"),
        ({"Cs": []}, "Cs must be a flat list"),
        ({"l1_ratios": [np.nan]}, "l1_ratios must be in"),
        ({"cv": 1}, "cv must be"),
        ({"cv": 121}, "only 120 rows"),
        ({"cv": [([0, 1], [120])]}, "row numbers"),
        ({"scoring": "f1"}, "scoring must be"),
        ({"select": "min"}, "select must be"),
        ({"validation": (X, Y + 1)}, "label 2"),
        ({"validation": (X[:, 1:], Y)}, "validation: X has 7 columns"),
        ({"penalty_factor": -np.ones(8)}, "penalty_factor contains negative"),
    ],
)
def test_sweep_errors_name_the_invalid_argument(overrides, message):
    with pytest.raises(ValueError, match=message):
        lj.sweep(**{"X": X, "y": Y, "Cs": CS, **overrides})
