"""Sweeps on a mesh of four devices."""

import jax
import numpy as np
import pandas
import pytest
import scipy.sparse
from jax.sharding import Mesh
from numpy.testing import assert_allclose

import logreg_jax as lj
from logreg_jax.sweeps.execution import executor
from tests.support import assert_rows_stay_sharded, compute_max_excess, make_data, shard_rows

pytestmark = pytest.mark.filterwarnings("ignore:The best C")
DEVICES = jax.devices("cpu")
AUTOMATIC_MESH = Mesh(np.array(DEVICES), ("rows",))
CS = np.logspace(-3, 1, 7)


def test_row_sharded_sweep_matches_one_device_with_uneven_shards(monkeypatch):
    X, y = make_data(0, 203, 12, scaled=False)
    options = {"scoring": ["log_loss", "auc"], "sample_weight": np.arange(203) % 3, "offset": np.sin(np.arange(203))}
    calls, fit_block = [], executor.fit_block
    monkeypatch.setattr(executor, "fit_block", lambda *arguments: calls.append(arguments) or fit_block(*arguments))
    mesh = jax.make_mesh((4,), ("rows",), devices=DEVICES)
    result, expected = lj.sweep(X, y, 7, mesh=mesh, **options), lj.sweep(X, y, 7, **options)
    assert_allclose(result.Cs, expected.Cs, 1e-5)
    assert compute_max_excess(result, expected, X, y, options["sample_weight"], offset=options["offset"]) < 1e-6
    assert_allclose(list(result.scores.values()), list(expected.scores.values()), 5e-3)
    assert_allclose(result.best.params.coef, expected.best.params.coef, 1e-4)
    with jax.enable_x64(True):
        assert_rows_stay_sharded(fit_block.lower(*calls[0]).compile(), 204)


def test_two_axis_mesh_matches_one_device_for_multiclass_l1_with_validation():
    X, y = make_data(1, 251, 12, 3)
    X, mesh = X.astype(np.float32), Mesh(np.reshape(DEVICES, (2, 2)), ("grid", "rows"))
    options = {"l1_ratios": 1, "validation": (X[200:], y[200:]), "refit": False}
    result = lj.sweep(shard_rows(X[:200], mesh), y[:200], CS, mesh=mesh, **options)
    expected = lj.sweep(X[:200], y[:200], CS, **options)
    assert compute_max_excess(result, expected, X[:200], y[:200]) < 1e-6
    assert_allclose(result.scores["log_loss"], expected.scores["log_loss"], 2e-3)


def test_sparse_sweep_accepts_only_a_grid_axis():
    X, y = make_data(2, 200, 12, density=0.3)
    sparse = scipy.sparse.csr_array(X)
    result = lj.sweep(sparse, y, CS, mesh=jax.make_mesh((3,), ("grid",), devices=DEVICES[:3]), refit=False)
    assert compute_max_excess(result, lj.sweep(X, y, CS, refit=False), X, y) < 1e-6
    for features in (sparse, pandas.DataFrame(X).astype(pandas.SparseDtype(float, 0))):
        with pytest.raises(ValueError, match="sparse X cannot be spread over 'rows'"):
            lj.sweep(features, y, CS, mesh=AUTOMATIC_MESH)
    with pytest.raises(ValueError, match="axis named 'grid', 'rows' or both"):
        lj.sweep(X, y, CS, mesh=Mesh(np.array(DEVICES), ("data",)))
