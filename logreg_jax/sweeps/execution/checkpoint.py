"""A directory that records each finished block, so that a sweep which is run again can replay them.

With the blocks it keeps the latest warm-start state, so the rest of the sweep is what it would have been.
"""

import contextlib
import contextvars
import hashlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
lazy import filelock

from logreg_jax import design
from logreg_jax.atomic_write import open_atomic
from logreg_jax.host.dataset import compute_class_weights
from logreg_jax.jax_utils.processes import all_gather_objects, spans_processes
from logreg_jax.jax_utils.sharding import get_local_shards, to_host
from logreg_jax.sweeps.execution.device_inputs import DeviceInputs
from logreg_jax.sweeps.execution.plan import ExecutionPlan
from logreg_jax.version import SOURCE_DIGEST


def compute_fingerprint(arrays: Any, settings: Any) -> str:
    """A digest of the package's source, of this process's part of ``arrays``, and of the ``repr`` of ``settings``."""
    # NumPy's print options are a context variable, so an empty context has the defaults.
    digest = hashlib.sha256(contextvars.Context().run(repr, (SOURCE_DIGEST, settings)).encode())
    for leaf in jax.tree.leaves(arrays):
        for part in (leaf.data, leaf.indices, leaf.indptr) if design.is_sparse(leaf) else get_local_shards(leaf):
            values = np.ascontiguousarray(part)
            digest.update(f"{values.shape}{values.dtype}".encode())
            digest.update(values.data)
    return digest.hexdigest()


def compute_sweep_fingerprint(inputs: DeviceInputs, Cs: np.ndarray, plan: ExecutionPlan) -> str:
    """A fingerprint of all that determines a sweep's blocks."""
    data, folds, settings = inputs.data, inputs.folds, inputs.settings
    sample = (np.zeros((8, *data.intercept_shape)), np.zeros(8, np.int32), np.ones(8))
    scorers = [jax.make_jaxpr(scorer.function)(*sample) for scorer in settings.scorers]
    arrays = (data.X, data.y, data.weights, data.offset, folds, Cs, settings.l1_ratios, settings.penalty_factor)
    replacements = {
        "scorers": scorers,
        "class_weight": (
            compute_class_weights(data, data.weights, settings.class_weight).tolist(),
            settings.class_weight == "balanced",
        ),
    }
    schedule = plan.is_accelerator, plan.block_length, [(ratio.stages, ratio.batch_size) for ratio in plan.ratios]
    description = (settings._asdict() | replacements, data.classes.tolist(), inputs.shards.count, schedule)
    return compute_fingerprint((arrays, [jaxpr.consts for jaxpr in scorers]), description)


class Checkpoint:
    """Each file holds arrays, the grid points that they belong to, and a checksum of both."""

    def __init__(self, directory: Path, sweep_fingerprint: str, mesh: Any) -> None:
        self._directory, self._fingerprint, self._mesh = directory, sweep_fingerprint, mesh
        intact_blocks = itertools.takewhile(lambda index: self._read("block", index), itertools.count())
        resumable_counts = {0} | {index + 1 for index in intact_blocks if self._read("state", index)}
        self._next_index = 0
        self._truncate(max(set.intersection(*all_gather_objects(mesh, resumable_counts))))

    def _get_path(self, kind: str, index: int) -> Path:
        return self._directory / f"{kind}-{index:06}.npz"

    def _truncate(self, block_count: int) -> None:
        """Block sizes follow the clock, so later blocks would not continue the ones that are computed again."""
        self._block_count = block_count
        for kind in ("block", "state"):
            for path in self._directory.glob(f"{kind}-{'[0-9]' * 6}.npz"):
                if path >= self._get_path(kind, block_count):
                    path.unlink()

    def _compute_checksum(self, kind: str, index: int, arrays: list[np.ndarray]) -> str:
        return compute_fingerprint(arrays, (self._fingerprint, kind, index))

    def _write(self, kind: str, index: int, grid_points: np.ndarray, tree: Any) -> None:
        arrays = [grid_points, *map(to_host, jax.tree.leaves(tree))]
        with open_atomic(self._get_path(kind, index)) as file:
            np.savez(file, *arrays, self._compute_checksum(kind, index, arrays))

    def _read(self, kind: str, index: int) -> list[np.ndarray] | None:
        """The grid points and then the leaves; None if the file is missing or damaged."""
        # Damaged bytes raise many unrelated exception types in zipfile, its decompressors and NumPy.
        with contextlib.suppress(Exception), self._get_path(kind, index).open("rb") as file:
            *arrays, checksum = np.load(file).values()
            if checksum == self._compute_checksum(kind, index, arrays):
                return arrays
        return None

    def next_block(
        self, grid_points: np.ndarray, compute: Callable[[], tuple[Any, Any]], state: Any, template: Any
    ) -> tuple[Any, Any]:
        """What ``compute`` returns for ``grid_points``: the next state, and a block structured like ``template``."""
        index = self._next_index
        self._next_index += 1
        if index < self._block_count:
            trees = {"block": template} | ({"state": state} if index == self._block_count - 1 else {})
            records = [self._read(kind, index) or [np.empty(0)] for kind in trees]
            if all(all_gather_objects(self._mesh, all(np.array_equal(record[0], grid_points) for record in records))):
                for kind, record in zip(trees, records, strict=True):
                    trees[kind] = jax.tree.unflatten(jax.tree.structure(trees[kind]), record[1:])
                return trees.get("state", state), trees["block"]
            self._truncate(index)
        state, block = compute()
        self._write("state", index, grid_points, state)
        self._write("block", index, grid_points, block)
        # The previous state stays, in case another process has not finished writing this one.
        self._get_path("state", index - 2).unlink(missing_ok=True)
        return state, block


@contextlib.contextmanager
def open_checkpoint(path: Any, sweep_fingerprint: str, mesh: Any) -> Iterator[Checkpoint]:
    """Holds a lock on the directory, which the operating system releases if the process dies."""
    directory = Path(path) / (f"process-{jax.process_index()}" if spans_processes(mesh) else "")
    fingerprint_path = directory / "fingerprint"

    def check_contents() -> None:
        if fingerprint_path.is_file():
            is_usable = fingerprint_path.read_bytes() == sweep_fingerprint.encode()
        else:
            is_usable = not directory.exists() or (directory.is_dir() and not any(directory.glob("[!.]*")))
        if not all(all_gather_objects(mesh, is_usable)):
            raise ValueError(
                f"checkpoint={str(path)!r} holds other files, or a sweep with other data, settings, devices or "
                "package source. Pass an empty directory, or the original arguments"
            )

    check_contents()  # before a lock file is added to a directory of other files
    directory.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        lock = filelock.FileLock(directory / ".lock", blocking=False)
        with contextlib.suppress(filelock.Timeout):
            stack.enter_context(lock)
        if not all(all_gather_objects(mesh, lock.is_locked)):
            raise ValueError(
                f"checkpoint={str(path)!r} is locked by a sweep that is still running. Wait for it to finish, or "
                "pass another directory"
            )
        check_contents()
        with open_atomic(fingerprint_path) as file:
            file.write(sweep_fingerprint.encode())
        yield Checkpoint(directory, sweep_fingerprint, mesh)
