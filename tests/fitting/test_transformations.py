"""``fit`` under ``jit`` and ``vmap``, and which calls compile."""

import contextlib

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import logreg_jax as lj
from tests.support import BINARY_X, BINARY_Y, make_data

pytestmark = pytest.mark.usefixtures("x64")
X, Y = make_data(0, 120, 8)
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("C", np.array([0.01, 1, 100])),
        ("l1_ratio", np.array([0, 0.5, 1])),
        ("sample_weight", RNG.poisson(size=(3, 120))),
        ("y", RNG.permuted(np.tile(Y, (3, 1)), axis=1)),
        ("X", RNG.normal(size=(3, 120, 8))),
    ],
)
def test_each_batch_element_matches_the_unbatched_fit(name, values):
    def fit_with(value):
        return lj.fit(**{"X": X, "y": Y, "n_classes": 2, name: value})

    batch = jax.jit(jax.vmap(fit_with))(values)
    assert batch.converged.all()
    for index, value in enumerate(values):
        chex.assert_trees_all_close(jax.tree.map(lambda a: a[index], batch.params), fit_with(value).params, atol=1e-8)  # noqa: B023


def test_nested_vmap_matches_unbatched_fits_on_wide_data():
    X, y = make_data(0, 40, 600)
    grid = jax.vmap(lambda r: jax.vmap(lambda C: lj.fit(X, y, C=C, l1_ratio=r))(jnp.array([0.1, 1])))(
        jnp.array([0.0, 1])
    )
    assert grid.converged.all()
    np.testing.assert_allclose(grid.params.coef[0, 1], lj.fit(X, y).params.coef, atol=1e-7)
    np.testing.assert_allclose(grid.params.coef[1, 1], lj.fit(X, y, l1_ratio=1).params.coef, atol=1e-7)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_invalid_batch_elements_do_not_affect_valid_ones(l1_ratio):
    batch = jax.vmap(lambda C: lj.fit(BINARY_X, BINARY_Y, C=C, l1_ratio=l1_ratio))(jnp.array([1, np.inf, np.nan, -1]))
    assert batch.status.tolist() == [lj.Status.CONVERGED] * 2 + [lj.Status.INVALID_INPUT] * 2
    expected = [lj.fit(BINARY_X, BINARY_Y, l1_ratio=l1_ratio).params.coef[0], np.log(6), np.nan, np.nan]
    np.testing.assert_allclose(batch.params.coef[:, 0], expected)


def test_nan_feature_under_jit_gives_invalid_input_status():
    result = jax.jit(lambda X: lj.fit(X, BINARY_Y))(np.where(np.arange(10)[:, None] == 3, np.nan, BINARY_X))
    assert result.status == lj.Status.INVALID_INPUT and np.isnan(result.params.intercept)


def test_traced_labels_require_n_classes():
    with pytest.raises(ValueError, match="n_classes is required"):
        jax.jit(lambda y: lj.fit(BINARY_X, y))(BINARY_Y)


@contextlib.contextmanager
def record_compilations(caplog):
    compiled = []
    caplog.clear()
    with jax.log_compiles():
        yield compiled
    compiled += [message for message in caplog.messages if message.startswith("Compiling")]


@pytest.mark.filterwarnings("ignore:The best C")
@pytest.mark.usefixtures("cpu_plan")
def test_new_values_of_the_same_shape_do_not_recompile(caplog):
    with record_compilations(caplog) as compiled:
        lj.fit(*make_data(0, 61, 3), l1_ratio=0.5)
        lj.sweep(*make_data(0, 61, 3), [0.1, 1], l1_ratios=[0.5])
    assert compiled
    with record_compilations(caplog) as compiled:
        lj.fit(*make_data(1, 61, 3), C=np.inf, l1_ratio=1, tol=1e-4, max_iter=50)
        lj.sweep(*make_data(1, 61, 3), [0.2, 2, 3], l1_ratios=[0.2, 1], seed=3, tol=1e-3)
    assert not compiled
