"""``fit`` on rows that are sharded over four devices."""

import jax
import numpy as np
import pytest
from jax.sharding import Mesh
from numpy.testing import assert_allclose

import logreg_jax as lj
from tests.support import assert_rows_stay_sharded, make_data, shard_rows

DEVICES = jax.devices("cpu")
AUTOMATIC_MESH = Mesh(np.array(DEVICES), ("rows",))


@pytest.mark.parametrize("has_explicit_axes", [False, True])
def test_fit_and_its_derivative_keep_rows_sharded(has_explicit_axes, x64):
    mesh = jax.make_mesh((4,), ("rows",), devices=DEVICES) if has_explicit_axes else AUTOMATIC_MESH
    X, y = make_data(3, 204, 12, scaled=False)

    @jax.jit
    @jax.value_and_grad
    def compute_squared_norm(C, X):
        return (lj.fit(X, y, C=C).params.coef ** 2).sum()

    compiled = compute_squared_norm.lower(1.0, shard_rows(X, mesh)).compile()
    low, middle, high = ((lj.LogisticRegression(C=C).fit(X, y).coef_ ** 2).sum() for C in (0.999, 1, 1.001))
    assert_allclose(compiled(1.0, shard_rows(X, mesh)), [middle, (high - low) / 0.002], 1e-5)
    assert_rows_stay_sharded(compiled, 204)


def test_fit_detects_separation_and_nan_in_one_shard(x64):
    X, y = make_data(3, 204, 12)
    X[:, 0] = y * (np.arange(204) > 190)
    with pytest.warns(lj.ConvergenceWarning, match="separation"):
        lj.fit(shard_rows(X, AUTOMATIC_MESH), shard_rows(y, AUTOMATIC_MESH), C=np.inf)
    X[7, 3] = np.nan
    with pytest.raises(ValueError, match="X contains NaN"):
        lj.fit(shard_rows(X, AUTOMATIC_MESH), shard_rows(y, AUTOMATIC_MESH), C=np.inf)
