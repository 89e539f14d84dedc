"""The gradient checks accept correct gradients and reject incorrect ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

import logreg_jax as lj
from tests.support import BINARY_X, BINARY_Y, make_data

X, Y = make_data(0, 50, 3)
PARAMS = lj.Params(np.array([0.5, -1, 0.2]), np.array(0.3))
correct_gradient = lj.closed_form.log_loss_grad


@pytest.mark.parametrize("enable_x64", [False, True])
@pytest.mark.parametrize("class_count", [2, 3])
def test_check_gradients_passes_at_the_stress_points(class_count, enable_x64):
    X, y = make_data(0, 50, 3, class_count)
    with jax.enable_x64(enable_x64):
        params = lj.fit(X, y).params
        report = lj.check_gradients(params, X, y, l1_ratio=0.5, sample_weight=np.arange(50), base=2, stress=True)
    assert report.ok, report
    assert "Hessian, finite differences" in str(report) and "kinks: " in str(report)


def test_float32_checks_pass_at_the_optimum_of_unscaled_data():
    X, y = load_breast_cancer(return_X_y=True)
    params = lj.fit(X, y).params
    for report in (lj.check_gradients(params, X, y), lj.check_gradient(lj.log_loss, correct_gradient, params, X, y)):
        assert report.ok, report


def test_check_gradients_detects_an_incorrect_closed_form(monkeypatch):
    closed_form_pairs = lj.gradcheck.builtin._CLOSED_FORM_PAIRS
    monkeypatch.setitem(closed_form_pairs, "squared loss", (lj.squared_loss, correct_gradient, ()))
    failed = {check.name for check in lj.check_gradients(PARAMS, X, Y).checks if check.ok is False}
    assert failed == {
        f"squared loss, {method}"
        for method in ("reverse mode", "forward mode", "finite differences", "Taylor remainder")
    }


@pytest.mark.parametrize("enable_x64", [False, True])
@pytest.mark.parametrize("factor", [1, 1.01, 50, 1 / np.log(2), -1, np.nan])
def test_check_gradient_reports_the_incorrect_coordinate(factor, enable_x64):
    def gradient(*args):
        exact = correct_gradient(*args)
        return exact._replace(coef=exact.coef.at[1].multiply(factor))

    with jax.enable_x64(enable_x64):
        report = lj.check_gradient(lj.log_loss, gradient, PARAMS, X, Y)
    assert report.ok == (factor == 1)
    if factor != 1:
        assert report.worst.coordinate == "params.coef[1]" and "params.coef[1]" in str(report).splitlines()[-1]
    if factor in (1, 50):
        assert report.order == pytest.approx(2 if factor == 1 else 1, abs=0.1)


@pytest.mark.parametrize("factor", [1, 1.01, np.nan])
def test_check_gradient_handles_a_large_float32_leaf_in_a_nested_pytree(factor):
    params = {"a": [jnp.array([1e4, 1.0])], "b": jnp.array(2.0)}

    def fun(p):
        return (p["a"][0] ** 2).sum() + jnp.sin(p["b"])

    report = lj.check_gradient(
        fun, lambda p: {"a": [p["a"][0] * jnp.array([2 * factor, 2])], "b": jnp.cos(p["b"])}, params
    )
    assert report.ok == (factor == 1)
    assert factor == 1 or report.worst.coordinate == "params['a'][0][0]"


def test_check_gradient_accepts_any_subgradient_at_a_kink():
    for subgradient, expected_ok in [(0, True), (1, True), (1.1, False)]:
        assert lj.check_gradient(lambda w: abs(w).sum(), lambda w: w * 0 + subgradient, jnp.zeros(1)).ok == expected_ok  # noqa: B023


def test_stress_check_detects_the_incorrect_gradient_at_zero():
    def textbook_loss(params, X, y):
        z = lj.logits(params, X)
        return jnp.mean(jnp.maximum(z, 0) - y * z + jnp.log1p(jnp.exp(-abs(z))))

    arguments = (textbook_loss, jax.grad(textbook_loss), lj.Params(np.array([0.5]), np.array(0.3)), BINARY_X, BINARY_Y)
    assert lj.check_gradient(*arguments).ok
    report = lj.check_gradient(*arguments, stress=True)
    assert not report.ok and report.worst.name.startswith("at zero")


@pytest.mark.parametrize("factor", [1, 1.01])
def test_check_gradient_finds_one_incorrect_coordinate_among_many(factor):
    x = np.random.default_rng(0).normal(size=700).astype(np.float32)
    scale = np.where(np.arange(700) == 601, 2 * factor, 2)
    report = lj.check_gradient(lambda x: np.sum(np.asarray(x) ** 2), lambda x: scale * np.asarray(x), x)
    assert report.ok == (factor == 1) and (report.ok or report.worst.coordinate == "params[601]")


@pytest.mark.parametrize(("fun", "x"), [(jnp.sin, 1e4), (jnp.log, 1e-8), (jnp.abs, 1e-9)])
def test_check_gradient_handles_extreme_parameter_magnitudes(fun, x):
    assert lj.check_gradient(fun, jax.grad(fun), jnp.array(x)).ok
    assert not lj.check_gradient(fun, lambda x: 1.01 * jax.grad(fun)(x), jnp.array(x)).ok
