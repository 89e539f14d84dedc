"""Sharding of rows over the devices of a mesh.

Each device runs the whole solver on its own rows, under ``shard_map``. Only reductions over rows are communicated,
so every device has the same θ and takes the same branches.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
lazy from jax.experimental.multihost_utils import process_allgather

from logreg_jax.jax_utils.backend import is_concrete, on_accelerator

ROWS_AXIS, GRID_AXIS = "rows", "grid"


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Shards:
    """``axis`` names the mesh axis, or axes, that the rows are sharded over. If it is None, collectives are no-ops."""

    mesh: Any = None
    axis: str | tuple[str, ...] | None = None

    @classmethod
    def from_array(cls, X: Any) -> Shards:
        sharding = (X if is_concrete(X) else jax.typeof(X)).sharding if isinstance(X, jax.Array) else None
        if not isinstance(sharding, NamedSharding) or sharding.mesh.size <= 1:
            return cls()
        # Under jit, the type of X does not record sharding over an automatic axis, so infer it from the axis name.
        is_implicitly_sharded = (
            not is_concrete(X) and ROWS_AXIS in sharding.mesh.auto_axes and len(X) % sharding.mesh.shape[ROWS_AXIS] == 0
        )
        axis = (*sharding.spec, None)[0] or (ROWS_AXIS if is_implicitly_sharded else None)
        return cls(sharding.mesh, axis) if axis else cls()

    @property
    def count(self) -> int:
        return int(np.prod([self.mesh.shape[name] for name in jax.tree.leaves(self.axis)]))

    @property
    def grid(self) -> str | None:
        """The mesh axis that a sweep's batch elements are sharded over."""
        return (
            GRID_AXIS
            if self.mesh is not None and GRID_AXIS in self.mesh.shape and GRID_AXIS not in jax.tree.leaves(self.axis)
            else None
        )

    @property
    def grid_count(self) -> int:
        return self.mesh.shape[GRID_AXIS] if self.grid else 1

    @property
    def rows(self) -> P:
        return P(self.axis)

    def sum(self, values: Array) -> Array:
        return jax.lax.psum(values, self.axis) if self.axis else values

    def max(self, values: Array) -> Array:
        return jax.lax.pmax(jax.lax.stop_gradient(values), self.axis) if self.axis else values

    def concatenate(self, values: Array) -> Array:
        return jax.lax.all_gather(values, self.axis, tiled=True) if self.axis else values

    def map(self, function: Callable[..., Any], in_specs: Any, out_specs: Any) -> Callable[..., Any]:
        """``function`` as run by each device on its own shard of the arguments. Call it under ``jit``."""
        if self.mesh is None:
            return function
        mapped = jax.shard_map(function, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)
        if not self.mesh.explicit_axes:
            return mapped
        return lambda *arguments: mapped(*self._map_arrays(jax.reshard, arguments, in_specs))

    def put[Tree](self, tree: Tree, specs: Any) -> Tree:
        """Transfer to each device its shard of arrays that are replicated on every process."""

        def put_array(array: Any, sharding: NamedSharding) -> Array:
            if isinstance(array, jax.Array) and array.sharding.device_set == sharding.device_set:
                return array
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

        return jax.device_put(tree) if self.mesh is None else self._map_arrays(put_array, tree, specs)

    def _map_arrays[Tree](self, transfer: Callable[[Any, NamedSharding], Array], tree: Tree, specs: Any) -> Tree:
        def map_subtree(spec: P, subtree: Any) -> Any:
            return jax.tree.map(lambda array: transfer(array, NamedSharding(self.mesh, spec)), subtree)

        return jax.tree.map(map_subtree, specs, tree)


def to_host(array: object) -> np.ndarray:
    """The whole array. If other processes hold shards of it, every process must call this."""
    if isinstance(array, jax.Array) and not (array.is_fully_addressable or array.is_fully_replicated):
        return process_allgather(array, tiled=True)
    return np.asarray(array)


def get_local_shards(X: Any) -> list[Any]:
    """The distinct shards of X that this process holds."""
    if not isinstance(X, jax.Array):
        return [X]
    if len(X.sharding.device_set) == 1 and not on_accelerator():
        return [np.asarray(X)]  # a view, which can be sliced without compilation
    return list({str(shard.index): shard.data for shard in X.addressable_shards}.values())
