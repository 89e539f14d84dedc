"""The named solvers and optax optimisers."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import logreg_jax as lj
from tests.support import BINARY_X, BINARY_Y, compute_objective, make_data

pytestmark = [pytest.mark.default_flags, pytest.mark.usefixtures("x64")]
SMOOTH_SOLVERS = {
    name: name for name in ("gd", "lbfgs", "newton-cg", "newton-cholesky", "liblinear", "sag", "saga")
} | {
    "momentum": optax.sgd(0.3, momentum=0.8),
    "optax lbfgs": optax.lbfgs(),
}
WEIGHTS = np.random.default_rng(0).integers(0, 4, 60)


@pytest.mark.parametrize("name", SMOOTH_SOLVERS)
def test_vmapped_weighted_l2_fit_matches_the_default_solver(name):
    X, y = make_data(0, 60, 4, 3)
    Cs = np.array([0.03, 0.3])
    batch = jax.vmap(lambda C: lj.fit(X, y, C=C, sample_weight=WEIGHTS, solver=SMOOTH_SOLVERS[name]))(Cs)
    assert batch.converged.all()
    for C, coef in zip(Cs, batch.params.coef, strict=True):
        assert_allclose(coef, lj.fit(X, y, C=C, sample_weight=WEIGHTS).params.coef, atol=1e-5)


@pytest.mark.parametrize("name", [name for name in SMOOTH_SOLVERS if name != "liblinear"])
def test_history_records_each_step_of_an_unpenalised_fit(name):
    result = lj.fit(BINARY_X, BINARY_Y, C=np.inf, solver=SMOOTH_SOLVERS[name], record=True)
    assert_allclose([*result.params.coef, result.params.intercept], np.log([6, 1 / 4]), atol=2e-5)
    objectives, residuals = (np.asarray(values)[: result.n_iter + 1] for values in result.history)
    assert_allclose([objectives[-1], residuals[-1]], [result.objective, result.residual], rtol=1e-9)
    assert objectives[0] > objectives[-1] and np.isnan(result.history.objective[result.n_iter + 1 :]).all()


@pytest.mark.parametrize("solver", ["gd", "liblinear", "saga", optax.sgd(0.5)], ids=["gd", "liblinear", "saga", "sgd"])
def test_l1_zeros_are_exact(solver):
    X, y = make_data(0, 60, 12)
    options = {"C": 0.2, "l1_ratio": 1, "offset": X[:, 0] / 2, "sample_weight": WEIGHTS}
    expected, coef = (
        lj.fit(X, y, **options).params.coef,
        lj.fit(scipy.sparse.csr_array(X), y, solver=solver, **options).params.coef,
    )
    assert (expected == 0).any() and ((coef == 0) == (expected == 0)).all()
    assert_allclose(coef, expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore::logreg_jax.ConvergenceWarning")
def test_gradient_descent_step_matches_the_closed_form():
    start, rates = lj.Params(np.array([0.5]), np.array(-2.0)), np.array([0.1, 1.0])
    solvers = jax.vmap(lambda rate: lj.solvers.GradientDescent(learning_rate=rate))(rates)
    coefs = jax.vmap(lambda solver: lj.fit(BINARY_X, BINARY_Y, C=2, solver=solver, init=start, max_iter=1).params.coef)(
        solvers
    )
    gradient = lj.closed_form.objective_grad(start, BINARY_X, BINARY_Y, C=2.0).coef[0] / (2 * 10)
    assert_allclose(coefs[:, 0], 0.5 - rates * gradient, rtol=1e-12)


def test_squared_loss_stalls_from_a_saturated_init():
    squared_loss_solver, saturated_init = (
        lj.solvers.GradientDescent(4.0, lj.squared_loss),
        lj.Params(np.zeros(1), np.array(30.0)),
    )
    assert_allclose(lj.fit(BINARY_X, BINARY_Y, C=np.inf, solver=squared_loss_solver).params.coef, np.log(6), atol=1e-4)
    assert lj.fit(BINARY_X, BINARY_Y, C=np.inf, solver=lj.solvers.GradientDescent(4.0), init=saturated_init).converged
    with pytest.warns(lj.ConvergenceWarning):
        assert (
            lj.fit(BINARY_X, BINARY_Y, C=np.inf, solver=squared_loss_solver, init=saturated_init).params.intercept > 29
        )


@pytest.mark.parametrize("seed", [0, 1])
def test_saga_reproduces_the_published_iris_run(seed):
    X, y = load_iris(return_X_y=True)
    with pytest.warns(lj.ConvergenceWarning, match="max_iter"):
        params = lj.fit(X, y, solver="saga", max_iter=100, key=jax.random.key(seed)).params
    published = [[0.98235, 0.017647, 1.32e-7], [0.95395, 0.046053, 8.77e-7]]
    assert_allclose(lj.predict_proba(params, X[:2]), published, atol=1e-3)
    assert (lj.predict(params, X) == y).sum() == 148


def test_optax_solver_converges_with_minibatches():
    X, y = make_data(0, 60, 4)
    solver = lj.solvers.Optax(optax.adam(optax.cosine_decay_schedule(0.05, 4000)), batch_size=16)
    result = lj.fit(X, y, solver=solver, tol=1e-3)
    assert compute_objective(result.params, X, y) < lj.fit(X, y).objective * (1 + 2e-6)


def test_divergence_warning_names_the_learning_rate():
    with pytest.warns(lj.ConvergenceWarning, match="learning rate"):
        lj.fit(BINARY_X, BINARY_Y, C=0.01, solver=lj.solvers.GradientDescent(learning_rate=1e3))


@pytest.mark.parametrize(
    ("solver", "options", "supported_solvers"),
    [
        ("lbfgs", {"l1_ratio": 1}, "auto, gd, liblinear, saga"),
        ("liblinear", {"l1_ratio": 0.5}, "auto, gd, saga"),
        ("liblinear", {"C": jnp.inf}, "auto, gd, lbfgs"),
        (optax.adam(0.1), {"l1_ratio": 1}, "auto, gd, liblinear, saga"),
    ],
)
def test_unsupported_penalty_error_lists_the_supported_solvers(solver, options, supported_solvers):
    with pytest.raises(ValueError, match=f"These do: {supported_solvers}"):
        lj.fit(BINARY_X, BINARY_Y, solver=solver, **options)


NONPLAIN_OPTIMIZERS = {
    "clip": optax.chain(optax.clip(100.0), optax.sgd(0.5)),
    "global norm": optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.5)),
    "late clip": optax.chain(optax.conditionally_transform(optax.clip(1.0), lambda step: step > 50), optax.sgd(0.5)),
    "polyak": optax.polyak_sgd(),
    "sign": optax.sign_sgd(0.1),
    "weight decay": optax.chain(optax.add_decayed_weights(1e-6), optax.sgd(0.5)),
    "noise": optax.noisy_sgd(0.5, key=0),
    "trust ratio": optax.chain(optax.scale_by_trust_ratio(), optax.sgd(0.5)),
    "accumulation": optax.chain(optax.apply_every(4), optax.sgd(0.5)),
    "momentum": SMOOTH_SOLVERS["momentum"],
    "lbfgs": SMOOTH_SOLVERS["optax lbfgs"],
    "ascent": optax.scale(0.5),
}


@pytest.mark.parametrize("name", NONPLAIN_OPTIMIZERS)
def test_l1_rejects_an_optimizer_that_is_not_a_plain_gradient_step(name):
    with pytest.raises(ValueError, match="plain gradient step"):
        lj.fit(BINARY_X, BINARY_Y, l1_ratio=0.5, solver=NONPLAIN_OPTIMIZERS[name])


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.sgd(optax.warmup_constant_schedule(0.0, 1.0, 5)),
        optax.inject_hyperparams(optax.sgd)(optax.linear_schedule(2.0, 1.0, 20)),
    ],
    ids=["schedule", "injected"],
)
def test_l1_accepts_scheduled_sgd_under_jit(optimizer):
    result = jax.jit(lambda C: lj.fit(BINARY_X, BINARY_Y, C=C, l1_ratio=1, solver=optimizer))(2.0)
    assert_allclose(result.params.coef, np.log(7 / 3), atol=2e-5)


def test_l1_ratio_is_ignored_by_an_optimizer_without_a_penalty():
    result = lj.fit(BINARY_X, BINARY_Y, C=np.inf, l1_ratio=1, solver=SMOOTH_SOLVERS["momentum"])
    assert_allclose(result.params.coef, np.log(6), atol=2e-5)


@pytest.mark.parametrize("name", ["gd", "lbfgs", "newton-cg", "liblinear", "saga"])
def test_solver_without_intercept_matches_the_default_solver(name):
    X, y = make_data(0, 60, 4)
    params, expected = (lj.fit(X, y, C=0.1, fit_intercept=False, solver=solver).params for solver in (name, "auto"))
    assert params.intercept == 0
    assert_allclose(params.coef, expected.coef, atol=1e-5)
