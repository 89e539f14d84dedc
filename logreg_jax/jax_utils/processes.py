"""Small values shared between the processes of a mesh."""

import pickle

import jax
import numpy as np
from jax.sharding import Mesh
lazy from jax.experimental.multihost_utils import process_allgather


def spans_processes(mesh: Mesh | None) -> bool:
    return mesh is not None and mesh.is_multi_process


def all_gather_objects[Value](mesh: Mesh | None, value: Value) -> list[Value]:
    """Every process's ``value``, by process index. This is a collective: every process must call it."""
    if not spans_processes(mesh):
        return [value]
    message = np.frombuffer(pickle.dumps(value), np.uint8)
    with jax.enable_x64(True):
        lengths = process_allgather(np.int64(len(message)))
    return [pickle.loads(row) for row in process_allgather(np.pad(message, (0, lengths.max() - len(message))))]
