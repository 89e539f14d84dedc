"""Data sets, NumPy reference implementations of the formulas, and assertions that several test modules share."""

import re
from pathlib import Path

import jax
import numpy as np
import scipy.sparse
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import logreg_jax as lj

REPOSITORY_ROOT = Path(__file__).parent.parent

# At x = 0, one positive and four negatives; at x = 1, three positives and two negatives.
# GROUPED_* is the frequency table, and BINARY_* its expanded rows.
GROUPED_X, GROUPED_Y, GROUPED_COUNTS = np.array([[0.0], [0], [1], [1]]), np.array([1, 0, 1, 0]), np.array([1, 4, 3, 2])
BINARY_X, BINARY_Y = np.repeat(GROUPED_X, GROUPED_COUNTS, axis=0), np.repeat(GROUPED_Y, GROUPED_COUNTS)
# Class counts (4, 2, 1) at x = 0 and (1, 2, 4) at x = 1.
MULTICLASS_X, MULTICLASS_Y = np.repeat([[0.0], [1]], 7, axis=0), np.repeat([0, 1, 2, 0, 1, 2], [4, 2, 1, 1, 2, 4])


def make_data(seed, row_count, feature_count, class_count=2, scaled=True, density=1.0):
    """Correlated features, of which the first five are informative."""
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(row_count, feature_count)) + 0.7 * rng.normal(size=(row_count, 1))) * (
        rng.random((row_count, feature_count)) < density
    )
    y = (
        X[:, :5] @ rng.normal(size=(min(feature_count, 5), class_count)) + rng.gumbel(size=(row_count, class_count))
    ).argmax(axis=1)
    y[: 3 * class_count] = np.arange(3 * class_count) % class_count
    return (X if scaled else (X + rng.normal(size=feature_count) * 10) * 10 ** rng.uniform(-2, 3, feature_count)), y


def compute_class_logits(params, X, offset=None):
    z = X @ np.asarray(params.coef, float).T + np.asarray(params.intercept, float) + (0 if offset is None else offset)
    return np.column_stack([0 * z, z]) if z.ndim == 1 else z


def compute_objective(params, X, y, C=1.0, l1_ratio=0.0, sample_weight=1.0, offset=None, penalty_factor=1.0):
    z, w = compute_class_logits(params, X, offset), np.asarray(params.coef, float)
    loss = np.sum(sample_weight * logsumexp(z - z[np.arange(len(y)), y, None], axis=1))
    return loss if np.isinf(C) else C * loss + np.sum(penalty_factor * (l1_ratio * abs(w) + (1 - l1_ratio) * w**2 / 2))


def compute_kkt_violation(params, X, y, C=1.0, l1_ratio=0.0, sample_weight=None, offset=None, penalty_factor=1.0):
    """The largest violation of the KKT conditions, relative to the magnitude of the terms that cancel in them."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    z, w = compute_class_logits(params, X, offset), np.atleast_2d(np.asarray(params.coef, float))
    logit_gradients = (weights[:, None] * (softmax(z, axis=1) - np.eye(z.shape[1])[y]))[:, -len(w) :]
    l1, gradient = l1_ratio * penalty_factor / C, logit_gradients.T @ X + (1 - l1_ratio) * penalty_factor * w / C
    violation = np.where(w != 0, abs(gradient + l1 * np.sign(w)), np.maximum(abs(gradient) - l1, 0))
    magnitude = abs(logit_gradients).T @ abs(X) + l1 + 1e-300
    return max(
        (violation / magnitude).max(), (abs(logit_gradients.sum(axis=0)) / abs(logit_gradients).sum(axis=0)).max()
    )


def get_grid_point_params(result, *index):
    """Index ``result.params`` directly, independently of ``result.cell``."""
    return type(result.params)(*(part[index] for part in result.params))


def compute_max_excess(result, expected, X, y, weights=1.0, **objective_options):
    """The largest relative difference between the objectives of ``result`` and ``expected`` at one grid point."""
    excesses = []
    for fold_index, ratio_index, C_index in np.ndindex(result.status.shape):
        fold_weights = weights * np.bincount(result.folds[fold_index].train, minlength=len(y))[: len(y)]
        arguments = (X, y, result.Cs[C_index], result.l1_ratios[ratio_index], fold_weights)
        actual_objective, expected_objective = (
            compute_objective(sweep.cell(fold_index, ratio_index, C_index), *arguments, **objective_options)
            for sweep in (result, expected)
        )
        excesses.append(actual_objective / expected_objective - 1)
    return np.max(np.abs(excesses))


def compute_excess(params, X, y, **objective_options):
    """The relative excess of the objective at ``params`` over a float64 fit that satisfies the KKT conditions."""
    with jax.enable_x64(True):
        optimum = lj.fit(X, y, **objective_options).params
    assert compute_kkt_violation(optimum, X, y, **objective_options) < 1e-5
    return (
        compute_objective(params, X, y, **objective_options) / compute_objective(optimum, X, y, **objective_options) - 1
    )


def make_repeated_rows(seed, feature_count):
    """Wide data of rank 20 with conflicting labels, on which first-order steps for the L1 subproblem are slow."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 3, (20, feature_count))[rng.integers(0, 20, 40)] + rng.choice([0, 100], feature_count)
    return X * 2.0 ** rng.integers(-10, 17, feature_count), rng.permutation(np.arange(40) % 2)


def assert_grid_points_match_single_fits(X, y, Cs, coef_tolerance=1e-3, sample_weight=None, offset=None, **options):
    result = lj.sweep(X, y, Cs, refit=False, sample_weight=sample_weight, offset=offset, **options)
    X = X.toarray() if scipy.sparse.issparse(X) else X
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    shared_options = {name: options[name] for name in ("penalty_factor", "fit_intercept") if name in options}
    for fold_index, ratio_index, C_index in np.ndindex(result.status.shape):
        fold_weights = weights * np.bincount(result.folds[fold_index].train, minlength=len(y))
        point_options = {
            "C": result.Cs[C_index],
            "l1_ratio": result.l1_ratios[ratio_index],
            "sample_weight": fold_weights,
            "offset": offset,
        }
        with jax.enable_x64(True):
            single_fit = lj.fit(X, y, **point_options, **shared_options)
        params = get_grid_point_params(result, fold_index, ratio_index, C_index)
        actual_objective = compute_objective(
            params, X, y, **point_options, penalty_factor=shared_options.get("penalty_factor", 1)
        )
        assert_allclose(actual_objective, float(single_fit.objective), rtol=1e-6)
        if coef_tolerance:
            for actual, expected in zip(params, single_fit.params, strict=True):
                assert_allclose(actual, expected, atol=coef_tolerance)
    return result


def make_formula_case(class_count, scale=1.0):
    rng = np.random.default_rng(class_count)
    X, y = make_data(0, 20, 4, class_count)
    class_shape = () if class_count == 2 else (class_count,)
    params = lj.Params(scale * rng.normal(size=(*class_shape, 4)), scale * np.asarray(rng.normal(size=class_shape)))
    return params, X, y, {"sample_weight": rng.random(20), "offset": scale * rng.normal(size=(20, *class_shape))}


def shard_rows(array, mesh):
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec("rows")))


def assert_rows_stay_sharded(compiled, row_count):
    """Check that the program has quarter-size shards of a matrix with 12 or 13 columns, and never the full matrix."""
    text = compiled.as_text()
    assert "all-reduce" in text and re.search(rf"\[{row_count // 4},\d+\]", text)
    assert not re.search(rf"\[(\d+,)*({row_count},1[23]|1[23],{row_count})[\],]", text)
