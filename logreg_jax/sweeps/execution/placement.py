"""Transfers a sweep's X to its devices, once."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from logreg_jax import validation
from logreg_jax.host.dataset import Dataset
from logreg_jax.jax_utils.sharding import ROWS_AXIS, Shards, to_host
from logreg_jax.sweeps.execution.devices import DeviceProperties
from logreg_jax.sweeps.execution.distributed import GatheredRows, check_same_rows, get_shards_by_process
from logreg_jax.sweeps.folds import Fold


def _shard_rows(data: Dataset, shards: Shards, gathered: list[Any]) -> tuple[Dataset, np.ndarray]:
    """The data with X sharded by rows, and each row's new index.

    Shards must have equal lengths, so each is padded with copies of its rows, at weight 0.
    """
    (n, d), sharding = data.X.shape, NamedSharding(shards.mesh, shards.rows)
    if isinstance(data.X, jax.Array) and data.X.sharding.is_equivalent_to(sharding, 2):
        return data, np.arange(n)
    if gathered[0].local_X is None:
        local_X, owners, groups = to_host(data.X), np.zeros(n, int), [tuple(range(shards.count))]
    else:
        local_X = np.concatenate([rows.local_X for rows in gathered]) if gathered[1:] else gathered[0].local_X
        owners = np.concatenate([rows.owner_shard_indices for rows in gathered])
        groups = sorted(set(get_shards_by_process(shards)))
    if sorted(shard for group in groups for shard in group) != list(range(shards.count)):
        raise ValueError(
            f"in mesh, two processes must share all of their indices along {ROWS_AXIS!r} or none: {groups}"
        )
    local_rows, global_rows = {}, {}
    for group in groups:
        owned = np.flatnonzero(owners == group[0])
        for shard, rows in zip(group, np.array_split(np.arange(len(owned)), len(group)), strict=True):
            validation.check_count(f"the number of rows for each device along {ROWS_AXIS!r}", len(rows))
            local_rows[shard], global_rows[shard] = rows, owned[rows]
    length = max(map(len, local_rows.values()))
    source_rows = np.concatenate([np.resize(global_rows[shard], length) for shard in sorted(global_rows)])
    new_indices, weights = np.empty(n, int), np.zeros(len(source_rows))
    for shard, rows in global_rows.items():
        new_indices[rows] = shard * length + np.arange(len(rows))
    weights[new_indices] = data.weights
    X = jax.make_array_from_callback(
        (len(source_rows), d),
        sharding,
        lambda index: local_X[np.resize(local_rows[index[0].start // length], length)],  # type: ignore[index]
    )
    offset = None if data.offset is None else data.offset[source_rows]
    return dataclasses.replace(data, X=X, y=data.y[source_rows], weights=weights, offset=offset), new_indices


def distribute_data(
    all_rows: Dataset, training: Dataset, folds: list[Fold], gathered: list[GatheredRows], device: DeviceProperties
) -> tuple[Dataset, Dataset, list[Fold]]:
    """The first three arguments, over one X on the devices. In ``training``, validation rows get weight 0."""
    check_same_rows(all_rows, device.shards, gathered)
    X, new_indices = all_rows.X, np.arange(len(all_rows.y))
    is_multi_device = isinstance(X, jax.Array) and len(X.sharding.device_set) > 1
    if device.shards.axis:
        all_rows, new_indices = _shard_rows(all_rows, device.shards, gathered)
    elif is_multi_device or (device.is_accelerator and isinstance(X, np.ndarray)):
        all_rows = dataclasses.replace(all_rows, X=jax.device_put(to_host(X)))
    else:
        return all_rows, training, folds
    weights = np.zeros(len(all_rows.y))
    weights[new_indices[: len(training.y)]] = training.weights
    folds = [Fold(new_indices[train], new_indices[test]) for train, test in folds]
    return all_rows, dataclasses.replace(all_rows, weights=weights), folds
