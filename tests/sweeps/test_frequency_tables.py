"""A sweep of a frequency table equals a sweep of the repeated rows."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.model_selection import KFold

import logreg_jax as lj
from logreg_jax.host.dataset import as_dataset
from logreg_jax.sweeps import frequency_table
from logreg_jax.sweeps.folds import make_split
from tests.support import GROUPED_COUNTS, GROUPED_X, GROUPED_Y

pytestmark = pytest.mark.filterwarnings("ignore:The best C")
X, Y = np.repeat(np.eye(6), 2, axis=0), np.tile([0, 1], 6)
COUNTS = np.array([6, 14, 8, 12, 13, 7, 15, 5, 19, 1, 20, 0])
OFFSET = np.repeat(np.linspace(-1, 1, 6), 2)
ROWS = np.repeat(np.arange(12), COUNTS)
CS = np.logspace(-3, 2, 11)


def split_table(X=X, y=Y, counts=COUNTS, cv=5, **options):
    return make_split(cv, as_dataset(X, y, counts, None, **options), None, 0)


@pytest.mark.parametrize("has_offset", [False, True])
def test_table_matches_repeated_rows(has_offset):
    options = {"standardize": True, "class_weight": "balanced", "seed": 3} if has_offset else {}
    actual = lj.sweep(X, Y, CS, sample_weight=COUNTS, offset=OFFSET if has_offset else None, **options)
    expected = lj.sweep(X[ROWS], Y[ROWS], CS, offset=OFFSET[ROWS] if has_offset else None, **options)
    assert_allclose(actual.scores["log_loss"], expected.scores["log_loss"], rtol=1e-3)
    assert (actual.best_C, actual.best_C_1se) == (expected.best_C, expected.best_C_1se)
    assert_allclose(actual.best.params.coef, expected.best.params.coef, atol=1e-6)
    assert actual.weight_type == "frequency" and "split across the folds" in repr(actual)
    for fold, counts, (train, test) in zip(actual.folds, actual.held_out_counts, expected.folds, strict=True):
        assert_array_equal(counts, np.bincount(ROWS[test], minlength=12))
        assert set(fold.train) - {11} == set(ROWS[train]) and set(fold.test) - {11} == set(ROWS[test])


def test_out_of_fold_predictions_are_count_weighted_after_loading(tmp_path):
    lj.save(lj.sweep(X, Y, CS, sample_weight=COUNTS, offset=OFFSET), tmp_path / "sweep.npz")
    result = lj.load(tmp_path / "sweep.npz")
    coef, intercept = result.cell(slice(None), *result.selected)
    fold_probabilities = expit(coef @ X.T + intercept[:, None] + OFFSET)
    actual = result.predict_out_of_fold(X, OFFSET)[:, 1]
    assert_allclose(actual[:11], np.average(fold_probabilities[:, :11], axis=0, weights=result.held_out_counts[:, :11]))
    assert actual[11] == pytest.approx(fold_probabilities[0, 11])  # count 0
    with pytest.raises(ValueError, match="rows that were swept"):
        result.predict_out_of_fold(X[ROWS], OFFSET[ROWS])


def test_table_may_have_fewer_rows_than_folds():
    assert split_table(GROUPED_X, GROUPED_Y, GROUPED_COUNTS).held_out_counts.sum(axis=1).tolist() == [2] * 5
    with pytest.raises(ValueError, match="only 10 observations"):
        split_table(GROUPED_X, GROUPED_Y, GROUPED_COUNTS, cv=11)


@pytest.mark.parametrize("convert", [scipy.sparse.csr_array, jnp.asarray, np.float32, np.asfortranarray])
def test_table_is_detected_in_every_matrix_type(convert):
    signed_zeros = np.where(X == 0, np.where(Y, -0.0, 0.0)[:, None], X)
    assert_array_equal(split_table(convert(signed_zeros)).held_out_counts, split_table().held_out_counts)
    distinct = X + np.outer(Y, np.arange(6) == 5) / 2
    assert split_table(convert(distinct)).held_out_counts is None


def test_table_with_mostly_rare_patterns_is_detected():
    rare = np.arange(2, 22)[:, None] * np.ones(6)
    split = split_table(np.vstack([X, rare]), np.append(Y, np.arange(20) % 2), np.append(COUNTS, np.ones(20)))
    assert split.held_out_counts is not None


def test_large_counts_are_split_without_enumeration_and_rare_class_stays_stratified():
    counts = np.where(Y, COUNTS, 10**12 * COUNTS)
    held_out = split_table(counts=counts).held_out_counts
    assert_array_equal(held_out.sum(axis=0), counts)
    assert_allclose(held_out[:, Y == 0], np.tile(counts[Y == 0] / 5, (5, 1)), rtol=1e-4)
    assert np.ptp(held_out[:, Y == 1].sum(axis=1)) <= 1


def test_weight_type_overrides_inference_from_the_weights():
    assert split_table(weight_type="sampling").held_out_counts is None
    assert split_table(counts=COUNTS / 2).held_out_counts is None
    assert_allclose(split_table(counts=COUNTS / 2, weight_type="frequency").held_out_counts.sum(axis=0), COUNTS / 2)
    result = lj.sweep(X, Y, CS, sample_weight=COUNTS, weight_type="sampling")
    assert (result.weight_type, result.held_out_counts) == ("sampling", None) and "sampling" in repr(result)
    with pytest.raises(ValueError, match="weight_type must be"):
        lj.sweep(X, Y, CS, weight_type="survey")


def test_unweighted_rows_are_not_hashed(monkeypatch):
    monkeypatch.delattr(frequency_table, "_hash_rows")
    assert split_table(counts=None).held_out_counts is None


@pytest.mark.parametrize("options", [{"cv": KFold(5, shuffle=True, random_state=0)}, {"groups": np.arange(12)}])
def test_folds_that_separate_the_labels_of_a_table_warn(options):
    with pytest.warns(UserWarning, match="frequency table"):
        assert lj.sweep(X, Y, CS, sample_weight=COUNTS, **options).held_out_counts is None


def test_groups_keep_whole_rows_of_a_table():
    groups = np.arange(12) // 2
    for train, test in lj.sweep(X, Y, CS, sample_weight=COUNTS, groups=groups).folds:
        assert not set(groups[train]) & set(groups[test])


def test_explicit_split_reproduces_the_sweep_without_a_warning():
    rows, weights, folds, _ = split_table()
    actual = lj.sweep(X[rows], Y[rows], CS, sample_weight=weights, cv=folds)
    assert_array_equal(actual.scores["log_loss"], lj.sweep(X, Y, CS, sample_weight=COUNTS).scores["log_loss"])
