import gc
import os
import tempfile
from pathlib import Path

import jax
import pytest

pytest.register_assert_rewrite("tests.support")
os.environ["MPLBACKEND"] = "agg"
jax.config.update("jax_num_cpu_devices", int(os.environ.get("JAX_NUM_CPU_DEVICES", 4)))
jax.config.update("jax_numpy_rank_promotion", "raise")
# Workers share what they compile, with each other and with the next run.
jax.config.update("jax_compilation_cache_dir", str(Path(__file__).parent / ".jax_cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
gc.set_threshold(100_000, 50, 100)  # tracing makes many objects and little garbage
os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp()  # the command line keeps compiled programs there


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_programs():
    """Each kernel holds memory maps, and a Linux process crashes at 65,530 of them."""
    yield
    jax.clear_caches()
    gc.collect()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def cpu_plan(monkeypatch):
    """For tests of which methods and blocks a CPU gets, so that they also pass on an accelerator."""
    monkeypatch.setattr("logreg_jax.sweeps.execution.devices.on_accelerator", lambda: False)
