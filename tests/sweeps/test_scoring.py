"""Ranking scores, scikit-learn's score names, standard errors over folds, and pooled scores."""

import jax
import numpy as np
import pandas
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import KFold, LeaveOneOut, RepeatedKFold, TimeSeriesSplit

import logreg_jax as lj
from logreg_jax.sweeps import grid_fitting
from tests.support import make_data

pytestmark = pytest.mark.filterwarnings("ignore:The best C")
X, Y = make_data(0, 120, 6)
CS = np.logspace(-3, 2, 11)
WEIGHTS = np.random.default_rng(0).integers(0, 4, 120)
REFERENCE_SCORES = {"auc": roc_auc_score, "average_precision": average_precision_score}
RANKING_NAMES = list(REFERENCE_SCORES)


@pytest.mark.parametrize("name", RANKING_NAMES)
@pytest.mark.parametrize("class_count", [2, 3])
def test_ranking_scores_match_scikit_learn_with_weights_and_ties(name, class_count, x64):
    rng = np.random.default_rng(0)
    y, logits = rng.integers(0, class_count, 120), rng.normal(size=(7, 3))[rng.integers(0, 7, 120)]
    weights, metric = WEIGHTS * rng.random(120), getattr(lj.metrics, name)
    if class_count == 2:
        logits = logits[:, 0]
        expected = REFERENCE_SCORES[name](y, logits, sample_weight=weights)
    else:
        expected = REFERENCE_SCORES[name](np.eye(3)[y], softmax(logits, axis=1), sample_weight=weights)
    assert float(metric(logits, y, weights)) == pytest.approx(expected, rel=1e-12)
    assert np.isnan(metric(logits, y, weights * (y == 1)))


def test_scikit_learn_names_keep_their_sign():
    names = ["neg_log_loss", "neg_brier_score", "roc_auc", "roc_auc_ovr", "log_loss", "brier", "auc"]
    result = lj.sweep(X, Y, CS, scoring=names, refit=False)
    scores = result.scores
    assert_allclose([scores["neg_log_loss"], scores["neg_brier_score"]], [-scores["log_loss"], -scores["brier"]])
    assert_array_equal([scores["roc_auc"], scores["roc_auc_ovr"]], [scores["auc"]] * 2)
    assert result.best_C == CS[scores["log_loss"].mean(axis=0).argmin()]


def test_repeated_folds_divide_by_the_number_of_disjoint_folds(tmp_path):
    lj.save(lj.sweep(X, Y, CS, cv=RepeatedKFold(n_splits=5, n_repeats=3, random_state=0)), tmp_path / "sweep.npz")
    result = lj.load(tmp_path / "sweep.npz")
    scores = result.scores["log_loss"][:, 0]
    mean, error = scores.mean(axis=0), scores.std(axis=0, ddof=1) / np.sqrt(5)
    assert_allclose(result.to_frame()["log_loss_se"], error)
    assert result.best_C_1se == CS[mean <= mean.min() + error[mean.argmin()]].min()
    assert f"± {error[mean.argmin()]:.2g}" in repr(result)


@pytest.mark.parametrize("cause", ["labels", "weights", "third class"])
def test_fold_without_a_training_class_is_excluded_from_the_standard_error(cause):
    is_early = np.arange(120) < 20
    y = np.where(is_early, 0, Y) if cause == "labels" else Y
    y = np.where(~is_early & (np.arange(120) % 4 == 0), 2, y) if cause == "third class" else y
    weights = np.where(is_early & (Y == 1), 0, 1) if cause == "weights" else None
    with pytest.warns(UserWarning, match="absent from the training rows of fold 0"):
        result = lj.sweep(X, y, CS, cv=TimeSeriesSplit(5), sample_weight=weights, refit=False)
    table, scores = result.to_frame(), result.scores["log_loss"][:, 0]
    assert result.degenerate_folds == (0,)
    mean, error = (scores if cause == "third class" else scores[1:]).mean(axis=0), scores[1:].std(axis=0, ddof=1) / 2
    assert_allclose(table[["log_loss", "log_loss_se"]].T, [mean, error])
    assert result.best_C_1se == CS[mean <= mean.min() + error[mean.argmin()]].min()


def sweep_leave_one_out(X=X[:30], **options):
    return lj.sweep(X, Y[:30], CS, cv=LeaveOneOut(), scoring=[*RANKING_NAMES, "log_loss"], refit=False, **options)


def compute_leave_one_out_logits(result):
    return np.einsum("icd,id->ci", result.params.coef[:, 0], X[:30]) + result.params.intercept[:, 0].T


def test_leave_one_out_scores_the_pooled_predictions(tmp_path):
    weights, offset = WEIGHTS[:30] + 0.5, np.sin(np.arange(30))
    lj.save(sweep_leave_one_out(sample_weight=weights, offset=offset), tmp_path / "sweep.npz")
    result = lj.load(tmp_path / "sweep.npz")
    table, logits = result.to_frame(), compute_leave_one_out_logits(result) + offset
    for name, score in REFERENCE_SCORES.items():
        assert_allclose(table[name], [score(Y[:30], z, sample_weight=weights) for z in logits], 1e-12)
        assert result.scores[name].shape == (30, 1, 11)
    assert result.best_C == CS[table["auc"].round(12).argmax()] and not result.is_pooled("log_loss")
    assert f"auc {table['auc'].max():.4g} ± " in repr(result) and "pooled" in repr(result)


def test_pooled_auc_has_the_standard_error_of_delong():
    counts = WEIGHTS[:30] + 1
    result = sweep_leave_one_out(sample_weight=counts)
    z, y = np.repeat(compute_leave_one_out_logits(result)[6], counts), np.repeat(Y[:30], counts)
    is_concordant = z[y == 1, None] > z[y == 0]
    variance = (
        is_concordant.mean(axis=1).var() / is_concordant.shape[0]
        + is_concordant.mean(axis=0).var() / is_concordant.shape[1]
    )
    assert result.to_frame()["auc_se"][6] == pytest.approx(np.sqrt(variance), rel=1e-10)


def test_pooled_scores_do_not_need_keep_params(monkeypatch, tmp_path):
    expected = sweep_leave_one_out().to_frame().drop(columns="nonzero")
    pandas.testing.assert_frame_equal(sweep_leave_one_out(keep_params=False).to_frame(), expected)
    monkeypatch.setattr(grid_fitting, "_MAX_TEMPORARY_COEFFICIENTS", 15 * 11 * 6)
    batched = sweep_leave_one_out(keep_params=False, checkpoint=tmp_path)
    assert batched.params is None and batched.status.shape == (30, 1, 11)
    pandas.testing.assert_frame_equal(batched.to_frame(), expected, rtol=1e-3)


def test_small_multiclass_folds_are_pooled():
    X, y = make_data(1, 30, 6, 3)
    result = lj.sweep(scipy.sparse.csr_array(X), y, [1.0], cv=KFold(15), scoring=RANKING_NAMES, refit=False)
    assert not np.isnan(result.scores["auc"]).all()
    for name, score in REFERENCE_SCORES.items():
        assert result.to_frame()[name][0] == pytest.approx(score(np.eye(3)[y], result.predict_out_of_fold(X)))


def test_large_single_class_fold_is_excluded_from_the_mean():
    with pytest.warns(UserWarning, match="undefined on 1 of 5 folds"):
        result = lj.sweep(X, np.where(np.arange(120) < 24, 0, Y), CS, cv=KFold(5), scoring="auc", refit=False)
    assert_allclose(result.to_frame()["auc"], result.scores["auc"][1:, 0].mean(axis=0))


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array, jax.device_put])
def test_feature_scale_is_the_weighted_standard_deviation(convert, x64):
    features = np.where(X > 0, X, 0) * [1, 1e3, 1e-3, 1, 0, 1] + [0, 0, 0, 1e8, 5, 0]
    result = lj.sweep(convert(features), Y, [1.0], cv=None, standardize=True, sample_weight=WEIGHTS)
    assert_allclose(result.feature_scale, np.repeat(features, WEIGHTS, axis=0).std(axis=0), rtol=1e-9, atol=1e-12)


def test_feature_scale_excludes_validation_rows_and_needs_standardize():
    result = lj.sweep(X[:80], Y[:80], CS, validation=(9 * X[80:], Y[80:]), standardize=True, refit=False)
    assert_allclose(result.feature_scale, X[:80].std(axis=0))
    assert lj.sweep(X, Y, CS, refit=False).feature_scale is None
