"""Sweeps across two processes. The test runs this module as a script, which launches both workers."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import logreg_jax as lj
from logreg_jax.sweeps.execution.result_buffer import ResultBuffer
from tests.support import REPOSITORY_ROOT, compute_max_excess, make_data

X, CODES = make_data(0, 203, 12, scaled=False)
ORDER = np.argsort(CODES, kind="stable")  # The first process then has rows of one class only.
X, Y, CS = X[ORDER], np.array(["no", "yes"])[CODES[ORDER]], np.logspace(-3, 1, 7)
SCRIPT_COMMAND = [sys.executable, "-m", __spec__.name]
# Runs a command in a new network namespace, whose only interface is loopback.
ISOLATION_PREFIX = ["unshare", "-rnu", "sh", "-c", 'ip link set lo up && hostname localhost && exec "$@"', "-"]


@pytest.mark.filterwarnings("ignore:The best C")
def test_two_process_sweep_matches_one_process_and_fails_if_a_worker_is_killed(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATION_PREFIX, "true"], capture_output=True).returncode:
        pytest.skip("needs Linux network namespaces")
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    command = [*ISOLATION_PREFIX, *SCRIPT_COMMAND, tmp_path]
    launcher = subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True)
    assert launcher.returncode == 0 and len(list(tmp_path.glob("*.rejected"))) == 2, launcher.stderr
    first_exit_code, second_exit_code = map(int, launcher.stdout.split()[-2:])
    assert second_exit_code == -signal.SIGKILL and first_exit_code != 0

    first, second, expected = lj.load(tmp_path / "0.npz"), lj.load(tmp_path / "1.npz"), lj.sweep(X, Y, CS)
    assert_array_equal(first.params.coef, second.params.coef)
    assert compute_max_excess(first, expected, X, (Y == "yes").astype(int)) < 1e-6
    assert_allclose(first.scores["log_loss"], expected.scores["log_loss"], 2e-3)
    assert_allclose(first.predict_proba(X), expected.predict_proba(X), 1e-6)


def run_worker(rank, output_directory):
    """Run one valid sweep and two invalid ones. The worker of rank 1 kills itself during a fourth."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    address = "127.0.0.1:29517"
    jax.distributed.initialize(
        address,
        2,
        rank,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        heartbeat_timeout_seconds=20,
    )
    mesh, local_rows = jax.make_mesh((4,), ("rows",)), np.split(np.arange(203), [41])[rank]
    result = lj.sweep(X[local_rows], Y[local_rows], CS, mesh=mesh, checkpoint=output_directory / "progress")
    lj.save(result, output_directory / f"{rank}.npz")
    with pytest.raises(ValueError, match="same columns"):
        lj.sweep(X[local_rows][:, rank:], Y[local_rows], CS, mesh=mesh)
    with pytest.raises(ValueError, match="same rows"):
        lj.sweep(X + rank, Y, CS, mesh=jax.make_mesh((4,), ("grid",)))
    (output_directory / f"{rank}.rejected").touch()
    if rank == 1:
        ResultBuffer.store = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    lj.sweep(X[local_rows], Y[local_rows], np.logspace(-3, 1, 100), mesh=mesh)


def launch_workers(output_directory):
    """Start both workers and print their exit codes."""
    workers = [subprocess.Popen([*SCRIPT_COMMAND, output_directory, rank]) for rank in "01"]
    try:
        print(*(worker.wait(150) for worker in workers))
    finally:
        for worker in workers:
            worker.kill()


if __name__ == "__main__":
    if len(sys.argv) == 3:
        run_worker(int(sys.argv[2]), Path(sys.argv[1]))
    else:
        launch_workers(sys.argv[1])
