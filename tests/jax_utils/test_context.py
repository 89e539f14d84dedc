"""Every thread of a sweep runs under the caller's JAX context."""

import threading

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import logreg_jax as lj
from logreg_jax.sweeps.execution import executor
from tests.support import make_data

X, Y = make_data(0, 60, 6)
CS = np.logspace(-3, 2, 10)
CONTEXTS = {
    "explicit mesh": lambda: jax.set_mesh(jax.make_mesh((jax.device_count(),), ("data",))),
    "automatic mesh": lambda: jax.set_mesh(jax.sharding.Mesh(jax.devices(), ("data",))),
    "default device": lambda: jax.default_device(jax.devices()[-1]),
}


@pytest.fixture
def strict_global_settings():
    """Global settings under which a thread fails unless it inherits the caller's overrides."""
    jax.config.update("jax_transfer_guard", "disallow")
    jax.config.update("jax_numpy_dtype_promotion", "strict")
    yield
    jax.config.update("jax_transfer_guard", "allow")
    jax.config.update("jax_numpy_dtype_promotion", "standard")


@pytest.mark.parametrize("name", CONTEXTS)
@pytest.mark.usefixtures("cpu_plan")
def test_sweep_threads_share_the_callers_jax_context(name, monkeypatch, request):
    expected, contexts, fit_block = lj.sweep(X, Y, CS, refit=False), {}, executor.fit_block

    def record_context(*arguments):
        contexts[threading.get_ident()] = jax.config.values, jax.sharding.get_mesh()
        return fit_block(*arguments)

    monkeypatch.setattr(executor, "fit_block", record_context)
    request.getfixturevalue("strict_global_settings")
    with jax.transfer_guard("allow"), jax.numpy_dtype_promotion("standard"), CONTEXTS[name]():
        actual = lj.sweep(X, Y, CS, refit=False)
    first, second = contexts.values()
    assert first == second
    assert_allclose(actual.params.coef, expected.params.coef, atol=1e-5)
