"""Derivatives through ``fit``."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import logreg_jax as lj
from tests.support import BINARY_X, BINARY_Y, make_data

pytestmark = pytest.mark.usefixtures("x64")


def fit_coefficient(C, l1_ratio=0.0, **options):
    return lj.fit(BINARY_X, BINARY_Y, C=C, l1_ratio=l1_ratio, **options).params.coef[0]


def test_derivative_in_C_matches_known_values():
    assert_allclose(jax.jacfwd(fit_coefficient)(1.0), 0.395989746, rtol=1e-8)
    assert_allclose(
        jax.jit(jax.vmap(jax.grad(fit_coefficient), (0, None)))(jnp.array([2, 0.5]), 1.0), [0.438095238, 0], rtol=1e-8
    )


def test_second_derivative_matches_finite_differences():
    compute_first_derivative = jax.jit(jax.grad(fit_coefficient))
    assert_allclose(
        jax.grad(compute_first_derivative)(1.0),
        (compute_first_derivative(1.0001) - compute_first_derivative(0.9999)) / 2e-4,
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    ("row_count", "feature_count", "class_count", "l1_ratio", "is_sparse"),
    [(60, 5, 2, 0.5, False), (80, 4, 4, 1.0, False), (40, 400, 3, 0.5, False), (60, 300, 3, None, True)],
)
def test_gradient_in_each_input_matches_finite_differences(row_count, feature_count, class_count, l1_ratio, is_sparse):
    rng = np.random.default_rng(0)
    X, y = make_data(0, row_count, feature_count, class_count, density=0.2 if is_sparse else 1)
    inputs = {
        "C": 3.0,
        "penalty_factor": rng.uniform(0.5, 2, feature_count),
        "sample_weight": rng.uniform(0.5, 2, row_count),
        "offset": rng.normal(size=row_count if class_count == 2 else (row_count, class_count)),
    }
    inputs |= {} if is_sparse else {"X": X}
    inputs |= {"l1_ratio": l1_ratio} if l1_ratio == 0.5 else {}
    fixed = {"X": scipy.sparse.csr_array(X), "y": y, "l1_ratio": l1_ratio or 0, "standardize": is_sparse, "tol": 0}

    @jax.jit
    def compute_summary(inputs):
        result = lj.fit(**fixed | inputs)
        return sum(jnp.sin(part + 1).sum() for part in result.params) + result.objective / row_count

    gradient = jax.grad(compute_summary)(inputs)
    for name, value in inputs.items():
        tangent = rng.normal(size=np.shape(value))
        forward_value, backward_value = (compute_summary(inputs | {name: value + h * tangent}) for h in (1e-6, -1e-6))
        assert_allclose(
            np.sum(gradient[name] * tangent), (forward_value - backward_value) / 2e-6, rtol=1e-5, err_msg=name
        )


def test_derivative_of_an_unconverged_fit_is_nan():
    derivatives = jax.vmap(lambda max_iter: jax.grad(lambda C: fit_coefficient(C, max_iter=max_iter))(100.0))(
        jnp.array([1, 50])
    )
    assert np.isnan(derivatives).tolist() == [True, False]


def test_forward_and_reverse_mode_match_finite_differences_without_intercept():
    def compute_loss(C):
        return lj.log_loss(lj.fit(BINARY_X, BINARY_Y, C=C, fit_intercept=False).params, BINARY_X, BINARY_Y)

    assert_allclose(
        [jax.grad(compute_loss)(1.0), jax.jacfwd(compute_loss)(1.0)],
        (compute_loss(1.0001) - compute_loss(0.9999)) / 2e-4,
        rtol=1e-6,
    )


def test_sparse_gradient_matches_finite_differences_without_intercept():
    X, y = make_data(0, 60, 300, 3, density=0.2)

    @jax.jit
    def compute_loss(C):
        return lj.log_loss(lj.fit(scipy.sparse.csr_array(X), y, C=C, fit_intercept=False, tol=0).params, X[::-1], y)

    assert_allclose(jax.grad(compute_loss)(3.0), (compute_loss(3.0001) - compute_loss(2.9999)) / 2e-4, rtol=1e-6)


@pytest.mark.parametrize("failure", ["one class", "separation", "label", "C", "weights", "offset", "X", "max_iter"])
def test_masked_failed_fit_contributes_zero_to_a_shared_gradient(failure):
    X, y = make_data(0, 60, 3)
    valid = {"X": X, "y": y, "C": 1.0, "weights": np.ones(60), "offset": np.zeros(60), "max_iter": 50}
    failed = valid | {
        "one class": {"y": 0 * y},
        "separation": {"y": (X[:, 0] > 0).astype(int), "C": np.inf},
        "label": {"y": 2 * y},
        "C": {"C": np.nan},
        "weights": {"weights": np.zeros(60)},
        "offset": {"offset": np.full(60, np.inf)},
        "X": {"X": np.where(X > 2, np.nan, X)},
        "max_iter": {"max_iter": 1},
    }[failure]  # fmt: skip
    actual, expected = (
        compute_masked_gradient(jax.tree.map(lambda *values: np.stack(values), valid, other))
        for other in (failed, valid)
    )
    assert abs(expected).min() > 1e-3
    assert_allclose(actual, expected / 2)


@jax.jit
def compute_masked_gradient(batch):
    def fit_element(shared, element):
        result = lj.fit(
            element["X"] + shared[0],
            element["y"],
            n_classes=2,
            C=element["C"] + shared[1],
            sample_weight=element["weights"] * (1 + shared[2]),
            offset=element["offset"] + shared[3],
            max_iter=element["max_iter"],
            standardize=True,
        )
        return jnp.where(result.converged, result.params.coef.sum() + result.params.intercept + result.objective, 0)

    return jax.grad(lambda shared: jax.vmap(fit_element, (None, 0))(shared, batch).sum())(jnp.zeros(4))


@pytest.mark.parametrize("differentiate", [jax.jacfwd, jax.jacrev])
def test_derivatives_in_init_and_learning_rate_are_nan_until_convergence(differentiate):
    def compute_coefficient(values, max_iter):
        init = lj.Params(values[:1], jnp.zeros(()))
        return fit_coefficient(1.0, solver=lj.solvers.GradientDescent(values[1]), init=init, max_iter=max_iter)

    compute_derivative = jax.jit(differentiate(compute_coefficient))
    assert np.isnan(compute_derivative(jnp.ones(2), 2)).all()
    assert compute_derivative(jnp.ones(2), 5000).tolist() == [0, 0]


@pytest.mark.parametrize("enable_x64", [False, True])
def test_gradient_is_finite_only_for_identifiable_quantities(enable_x64):
    X, y = make_data(0, 90, 2)
    full = np.column_stack([X, np.eye(3)[np.arange(90) % 3]])

    def summarize(weights, X):
        result = lj.fit(X, y, C=np.inf, sample_weight=weights)
        losses = [lj.log_loss(result.params, X, labels) for labels in (y, y[::-1])]
        return jnp.stack([*losses, result.objective, result.params.coef[0], result.params.coef[-1]])

    with jax.enable_x64(enable_x64):
        actual, expected = (jax.jit(jax.jacrev(summarize))(jnp.ones(90), X) for X in (full, full[:, :-1]))
    assert_allclose(actual[:-1], expected[:-1], atol=1e-9 if enable_x64 else 1e-4)
    assert np.isnan(actual[-1]).all()
