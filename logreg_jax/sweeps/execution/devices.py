"""What the planner knows about the devices that run a sweep."""

from typing import NamedTuple

import jax
from jax.sharding import Mesh

from logreg_jax import design, validation
from logreg_jax.aliases import Features
from logreg_jax.jax_utils.backend import has_many_cores, on_accelerator
from logreg_jax.jax_utils.processes import spans_processes
from logreg_jax.jax_utils.sharding import GRID_AXIS, ROWS_AXIS, Shards


class DeviceProperties(NamedTuple):
    """``is_accelerator`` selects the methods. ``memory_bytes`` is None for a CPU, which uses the host's memory."""

    is_accelerator: bool
    memory_bytes: int | None = None
    has_many_cores: bool = False
    shards: Shards = Shards()


def _resolve_shards(mesh: Mesh | None, X: Features) -> Shards:
    if mesh is None:
        return Shards.from_array(X)
    if not isinstance(mesh, Mesh) or not set(mesh.axis_names) <= {GRID_AXIS, ROWS_AXIS}:
        raise ValueError(
            f"mesh must be a jax.sharding.Mesh with an axis named {GRID_AXIS!r}, {ROWS_AXIS!r} or both, got {mesh!r}"
        )
    process_count = len({device.process_index for device in mesh.devices.flat})
    if spans_processes(mesh) and process_count < jax.process_count():
        raise ValueError(f"mesh must hold devices of 1 or all {jax.process_count()} processes, got {process_count}")
    axis = ROWS_AXIS if mesh.shape.get(ROWS_AXIS, 1) > 1 else None
    if axis and design.is_sparse(validation.convert_frame("X", X)):
        raise ValueError(f"a sparse X cannot be spread over {ROWS_AXIS!r}; use a mesh with only a {GRID_AXIS!r} axis")
    return Shards(mesh, axis)


def get_device_properties(plan: str | None, mesh: Mesh | None, X: Features) -> DeviceProperties:
    """From ``sweep``'s arguments. Without ``mesh``, a sharded X supplies its own."""
    return DeviceProperties(
        is_accelerator=plan == "accelerator" if plan else on_accelerator(),
        memory_bytes=(jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"),
        has_many_cores=has_many_cores(),
        shards=_resolve_shards(mesh, X),
    )
