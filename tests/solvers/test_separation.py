"""Separation is reported exactly when it exists."""

import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

import logreg_jax as lj
from logreg_jax.solvers.exact_separation import Separation, detect_separation
from tests.support import make_data

pytestmark = [
    pytest.mark.default_flags,
    pytest.mark.filterwarnings("ignore::logreg_jax.ConvergenceWarning", "ignore:The best C"),
]
SEPARATED_KINDS = ["indicator excludes a class", "positive amount implies a class", "hidden in a difference"]
SOLVABLE_KINDS = ["outlier 1e3", "outlier 1e8", "one exception", "one-hot columns"]


def make_case(kind, seed, class_count):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(400, 4)).round(2), rng.integers(0, class_count, 400)
    amount = np.where(y == 1, rng.exponential(200, 400).round() * (rng.random(400) < 0.95), 0)
    if kind == "indicator excludes a class":
        X[:, 0] = np.isin(np.arange(400), np.flatnonzero(y != 0)[:5])
    elif kind == "hidden in a difference":
        X[:, :2] = np.round(100 * X[:, :1]) + np.outer(amount > 0, [0, 1])
    elif kind == "one-hot columns":
        X[:, :3] = np.eye(3)[rng.integers(0, 3, 400)]
    elif kind.startswith("outlier"):
        X[0, 0] = float(kind.split()[1])
    else:
        X[:, 0] = amount
        if kind == "one exception":
            X[[np.argmax(y == label) for label in range(class_count)], 0] = np.median(amount[y == 1])
    return X, y


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("enable_x64", [False, True])
@pytest.mark.parametrize("class_count", [2, 3])
def test_fit_reports_separation_exactly(class_count, enable_x64, is_traced):
    def get_status(X, y, C):
        return lj.fit(X, y, C=C, n_classes=class_count).status

    get_status = jax.jit(get_status) if is_traced else get_status
    with jax.enable_x64(enable_x64):
        for kind in SEPARATED_KINDS + SOLVABLE_KINDS:
            statuses = {int(get_status(*make_case(kind, seed, class_count), np.inf)) for seed in range(8)}
            if kind in SEPARATED_KINDS:
                assert statuses == {lj.Status.NO_FINITE_OPTIMUM}, kind
            else:
                assert statuses == {lj.Status.CONVERGED} if enable_x64 else lj.Status.NO_FINITE_OPTIMUM not in statuses


def test_separation_is_detected_per_batch_element():
    X, y = make_case("indicator excludes a class", 0, 3)
    X[np.argmax(y == 0), 0] = 1
    weights = np.stack([np.ones(400), np.arange(400) != np.argmax(y == 0)])
    fit_weights = jax.vmap(lambda C, weights: lj.fit(X, y, C=C, sample_weight=weights).status, (None, 0))
    assert jax.vmap(fit_weights, (0, None))(np.array([1, np.inf]), weights).tolist() == [[0, 0], [0, 3]]


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_sweep_reports_separation_for_each_fold(convert):
    X, y = make_data(0, 300, 5, 6)
    rows = [np.flatnonzero(y == label)[0] for label in range(6)]
    X[:, 0] = np.isin(np.arange(300), rows)
    folds = [(np.setdiff1d(np.arange(300), test), test) for test in (np.arange(100, 130), rows[:1])]
    result = lj.sweep(convert(X), y, np.geomspace(1e-3, 1e3, 9), cv=folds, penalty_factor=[0, 1, 1, 1, 1])
    assert result.converged[0].all() and (result.status[1] == lj.Status.NO_FINITE_OPTIMUM).all()


def is_separated_by_linear_program(X, y, class_count):
    margins = [np.outer(np.eye(class_count)[label] - other_class, x).ravel() for x, label in zip(X, y, strict=True)
               for other_class in np.eye(class_count)]  # fmt: skip
    return (
        scipy.optimize.linprog(-np.sum(margins, 0), -np.array(margins), np.zeros(len(margins)), bounds=(-1, 1)).fun
        < -1e-6
    )


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_detect_separation_matches_a_linear_program(fit_intercept):
    outcomes = set()
    for seed in range(40):
        rng, class_count = np.random.default_rng(seed), 2 + seed % 3
        row_count = rng.choice([12, 30, 700])
        X = rng.integers(-2, 3, (row_count, 4)) * (rng.random((row_count, 4)) < [1, 1, 0.5, 0.01]) * 1.0
        y = rng.permutation(np.arange(row_count) % class_count)
        expected = is_separated_by_linear_program(np.column_stack([X, 0 * y + fit_intercept]), y, class_count)
        for matrix in (X, scipy.sparse.csr_array(X)):
            targets = np.eye(class_count, dtype=bool)[y]
            actual = detect_separation(matrix, targets, np.ones(row_count), np.ones(4, bool), fit_intercept)
            assert actual == (Separation.PRESENT if expected else Separation.ABSENT), seed
        outcomes.add((row_count > 256, expected))
    assert len(outcomes) == 4


def test_soft_labels_prevent_separation():
    X = np.arange(4.0)[:, None]
    assert lj.fit(X, [0, 0, 1, 1.0], C=np.inf).status == lj.Status.NO_FINITE_OPTIMUM
    assert lj.fit(X, [0, 0.1, 0.9, 1], C=np.inf).converged


def detect(X, y, weights=None, fit_intercept=True):
    weights = np.ones(len(y)) if weights is None else weights
    return detect_separation(X, np.eye(2, dtype=bool)[y], weights, np.ones(X.shape[1], bool), fit_intercept)


@pytest.mark.parametrize("row_count", [60, 3000])
def test_ties_that_float32_rounds_apart_are_separation(row_count):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        counts = rng.integers(0, 6, (row_count, 3))
        margins = counts[:, 0] + counts[:, 1] - 5
        y = np.where(margins == 0, rng.integers(0, 2, row_count), margins > 0)
        assert detect(((counts - counts.mean(0)) / counts.std(0)).astype(np.float32), y) == Separation.PRESENT


def test_a_narrow_overlap_in_float32_is_not_separation():
    for seed in range(5):
        X = np.random.default_rng(seed).normal(size=(3000, 2))
        X[:4] = [[-1e-4, -1], [-1e-4, 1], [1e-4, -1], [1e-4, 1]]
        y = (X[:, 0] > 0) ^ (np.arange(3000) < 4)
        assert detect(X.astype(np.float32), y.astype(int)) == Separation.ABSENT


def test_rows_of_zero_weight_are_not_separated():
    assert detect(np.eye(2), np.arange(2), np.zeros(2), fit_intercept=False) == Separation.ABSENT
