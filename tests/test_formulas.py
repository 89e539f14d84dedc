"""The pure functions and their closed-form derivatives."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy.special import softmax

import logreg_jax as lj
from tests.support import BINARY_X, BINARY_Y, compute_class_logits, compute_objective, make_formula_case

pytestmark = pytest.mark.usefixtures("x64")
ZERO_PARAMS = lj.Params(np.zeros(1), np.zeros(()))


@pytest.mark.parametrize("class_count", [2, 3])
def test_predictions_and_losses_match_numpy(class_count):
    params, X, y, row_options = make_formula_case(class_count)
    weights, offset = row_options.values()
    proba = softmax(compute_class_logits(params, X, offset), axis=1)
    assert_allclose(lj.predict_proba(params, X, offset), proba, rtol=1e-12)
    assert (lj.predict(params, X, offset) == proba.argmax(axis=1)).all()
    bits = np.average(-np.log2(proba[np.arange(20), y]), weights=weights)
    assert_allclose(lj.log_loss(params, X, y, base=2, **row_options), bits, rtol=1e-12)
    squares = ((proba - np.eye(class_count)[y]) ** 2 / 2)[:, class_count == 2 :].sum(axis=1)
    assert_allclose(lj.squared_loss(params, X, y, **row_options), np.average(squares, weights=weights), rtol=1e-12)
    for C in (0.3, np.inf):
        options = {"C": C, "l1_ratio": 0.4, "penalty_factor": np.arange(4.0), **row_options}
        assert_allclose(lj.objective(params, X, y, **options), compute_objective(params, X, y, **options), rtol=1e-12)


@pytest.mark.parametrize("class_count", [2, 3])
def test_log_loss_and_its_gradient_accept_soft_labels(class_count):
    params, X, _, _ = make_formula_case(class_count)
    soft_labels = np.random.default_rng(0).dirichlet(np.ones(class_count), 20)
    expected = -(soft_labels * np.log(softmax(compute_class_logits(params, X), axis=1))).sum(axis=1).mean()
    for y in [soft_labels, soft_labels[:, 1]] if class_count == 2 else [soft_labels]:
        assert_allclose(lj.log_loss(params, X, y), expected, rtol=1e-12)
        closed_form = lj.closed_form.log_loss_grad(params, X, y)
        chex.assert_trees_all_close(jax.grad(lj.log_loss)(params, X, y), closed_form, rtol=1e-10)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("log_loss", [{"base": 2.0}]),
        ("squared_loss", [{}]),
        (
            "objective",
            [{"C": C, "l1_ratio": r, "penalty_factor": np.arange(4.0)} for C in (2.0, np.inf) for r in (0.0, 0.5, 1.0)],
        ),
    ],
)
def test_closed_forms_equal_autodiff(name, options, class_count):
    for scale in (0.0, 1.0, 500.0):
        params, X, y, row_options = make_formula_case(class_count, scale)
        for option in options:
            autodiff = jax.grad(getattr(lj, name))(params, X, y, **row_options, **option)
            closed_form = getattr(lj.closed_form, f"{name}_grad")(params, X, y, **row_options, **option)
            chex.assert_trees_all_close(autodiff, closed_form, rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("class_count", [2, 3])
def test_closed_form_hessian_equals_autodiff(class_count):
    for scale in (0.0, 1.0):
        params, X, y, row_options = make_formula_case(class_count, scale)
        flat, unravel = ravel_pytree(params)
        autodiff = jax.hessian(lambda v: lj.log_loss(unravel(v), X, y, **row_options))(flat)  # noqa: B023
        assert_allclose(lj.closed_form.log_loss_hessian(params, X, y, **row_options), autodiff, atol=1e-13)


@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.jacrev])
def test_derivatives_at_zero_logits_match_known_values(derivative):
    def compute_summed_loss(v):
        return lj.objective(lj.Params(v[:1], v[1]), BINARY_X, BINARY_Y, C=np.inf)

    assert_allclose(derivative(compute_summed_loss)(jnp.zeros(2)), [-0.5, 1])
    assert_allclose(derivative(derivative(compute_summed_loss))(jnp.zeros(2)), [[1.25, 1.25], [1.25, 2.5]])


def test_l1_penalty_gradient_is_zero_at_zero():
    w = jnp.array([0.0, -0.0, 3.0])
    assert jax.grad(lj.penalty)(w, 0.5).tolist() == lj.closed_form.penalty_grad(w, 0.5).tolist() == [0, 0, 2]


@pytest.mark.parametrize(("dtype", "z", "expected"), [(np.float64, 40, 4.248354e-18), (np.float32, 20, 2.06115e-9)])
def test_second_derivative_is_accurate_in_both_tails(dtype, z, expected):
    X = np.ones((1, 1), dtype)
    curvature = jax.jit(jax.grad(jax.grad(lambda b, y: lj.log_loss(lj.Params(0 * X[0], b), X, y))))
    for b in (dtype(z), dtype(-z)):
        for y in (np.array([0]), np.array([1])):
            assert_allclose(curvature(b, y), expected, rtol=1e-5)
            assert_allclose(lj.closed_form.log_loss_hessian(lj.Params(0 * X[0], b), X, y)[1, 1], expected, rtol=1e-5)


def test_extreme_logits_do_not_overflow():
    X, multiclass_params = np.ones((1, 1)), lj.Params(np.zeros((3, 1)), np.array([900.0, 0, -900]))
    assert lj.predict_log_proba(multiclass_params, X).tolist() == [[0, -900, -1800]]
    assert lj.predict_log_proba(ZERO_PARAMS._replace(intercept=np.array(900.0)), X).tolist() == [[-900, 0]]
    assert lj.log_loss(multiclass_params, X, np.array([2])) == 1800
    assert_allclose(
        lj.log_loss(multiclass_params._replace(intercept=np.array([50.0, 0, 0])), X, np.array([0])), 2 * np.exp(-50)
    )


@pytest.mark.parametrize(("class_count", "label"), [(2, -1), (2, 2), (3, 3), (3, -1), (3, 0.5)])
def test_label_out_of_range_gives_nan(class_count, label):
    params, X, y, _ = make_formula_case(class_count)
    y = np.append(y[1:], label)
    assert np.isnan(
        [loss_function(params, X, y) for loss_function in (lj.log_loss, lj.squared_loss, lj.objective)]
    ).all()


def test_log_loss_rejects_shapes_that_would_broadcast():
    for y, options in [
        (BINARY_Y[:, None], {}),
        (BINARY_Y[:1], {}),
        (BINARY_Y, {"sample_weight": BINARY_X}),
        (BINARY_Y, {"offset": BINARY_X}),
    ]:
        with pytest.raises(AssertionError):
            lj.log_loss(ZERO_PARAMS, BINARY_X, y, **options)
