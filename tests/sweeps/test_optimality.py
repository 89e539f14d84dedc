"""A converged grid point is within 1e-6 of the optimum, also on ill-conditioned data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import accuracy_score, roc_auc_score

import logreg_jax as lj
from logreg_jax.sweeps.execution import plan
from tests.support import compute_excess, make_repeated_rows

pytestmark = [pytest.mark.default_flags, pytest.mark.filterwarnings("ignore:The best C")]


def assert_sweep_is_optimal(X, y, weights, Cs, l1_ratio, **options):
    result = lj.sweep(X, y, Cs, l1_ratios=[l1_ratio], cv=3, sample_weight=weights, refit=False, **options)
    assert result.converged.all()
    for fold_index, C_index in np.ndindex(3, len(Cs)):
        fold_weights = result.folds[fold_index].training_weights(weights)
        params = result.cell(fold_index, 0, C_index)
        assert compute_excess(params, X, y, C=Cs[C_index], l1_ratio=l1_ratio, sample_weight=fold_weights) < 1e-6
    return result


def make_imbalanced_data(seed):
    """Six positives among 3,000 heavy-tailed rows, so that a few rows carry all curvature and the folds differ."""
    rng = np.random.default_rng(seed)
    X = rng.standard_t(3, (3000, 20))
    scores = X[:, :5].sum(axis=1) + rng.logistic(size=3000)
    return X, (scores >= np.sort(scores)[-6]).astype(int), 10 ** rng.uniform(0, 6 * (seed % 2), 3000)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("seed", range(6))
def test_sweep_is_optimal_with_few_positives(seed, l1_ratio):
    assert_sweep_is_optimal(*make_imbalanced_data(seed), np.geomspace(1e-3, 1e4, 15), l1_ratio)


@pytest.mark.parametrize(("plan", "l1_ratio"), [("cpu", 0), ("cpu", 1), ("accelerator", 0), ("accelerator", 1)])
def test_sweep_is_optimal_with_one_hot_columns_near_separation(plan, l1_ratio):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = np.column_stack([rng.normal(size=(300, 4)), np.eye(3)[rng.choice(3, 300, p=[0.7, 0.25, 0.05])]])
        y = (15 * X @ rng.normal(size=(7, 4)) + rng.gumbel(size=(300, 4))).argmax(axis=1)
        y[np.argsort(X[:, 0])[:3]], weights = 3, 10 ** rng.uniform(0, 3 * (seed % 2), 300)
        y[:9] = np.arange(9) % 3 if np.bincount(y, minlength=4).min() < 3 else y[:9]
        assert_sweep_is_optimal(X, y, weights, np.geomspace(1e-3, 1e4, 8), l1_ratio, plan=plan)


def test_unconverged_grid_points_are_retried_with_the_robust_method(monkeypatch):
    monkeypatch.setattr(plan, "_MAX_STEPS_BEFORE_FALLBACK", 1)
    result = assert_sweep_is_optimal(*make_repeated_rows(0, 30), np.ones(40), [1e-4, 1e-2, 1.0], 0.1)
    assert result.n_iter.min() > 1


@pytest.mark.parametrize("scale", [1e-4, np.geomspace(1e-5, 1, 6)], ids=["small", "mixed"])
def test_auc_and_accuracy_match_the_returned_coefficients(scale):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (300, 6))
    y = (rng.random(300) < expit(X[:, 0] + X[:, 5] - 3)).astype(int)
    result = lj.sweep(X * scale, y, np.geomspace(1e-4, 1e4, 9), cv=3, scoring=["auc", "accuracy"], refit=False)
    for fold_index, C_index in np.ndindex(3, 9):
        rows, (coef, intercept) = result.folds[fold_index].test, result.cell(fold_index, 0, C_index)
        logits = (X[rows] * scale * coef).sum(axis=1) + intercept
        expected = roc_auc_score(y[rows], logits), accuracy_score(y[rows], logits > 0)
        assert_allclose([scores[fold_index, 0, C_index] for scores in result.scores.values()], expected, atol=1e-6)
