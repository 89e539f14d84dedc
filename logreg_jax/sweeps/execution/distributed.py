"""A sweep whose rows are distributed over processes.

Each process keeps its own rows of X, but receives the labels and weights of all rows, so all build the same folds.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding
lazy import scipy.sparse

from logreg_jax.aliases import Features
from logreg_jax.host.dataset import Dataset, as_features, get_feature_names
from logreg_jax.jax_utils.processes import all_gather_objects, spans_processes
from logreg_jax.jax_utils.sharding import ROWS_AXIS, Shards, to_host
from logreg_jax.sweeps.execution.checkpoint import compute_fingerprint


class GatheredRows(NamedTuple):
    """The rows of all processes.

    Attributes:
        X: If it is distributed, an empty placeholder of the global shape.
        row_arrays: The labels and the other arrays with one entry for each row; None for those not given.
        local_X: This process's rows, if X is distributed.
        owner_shard_indices: For each row, the first shard of the process that holds it.
    """

    X: Any
    row_arrays: list[Any]
    local_X: np.ndarray | None = None
    owner_shard_indices: np.ndarray | None = None


class _ProcessReport(NamedTuple):
    row_count: int
    signature: tuple
    row_arrays: tuple


def get_shards_by_process(shards: Shards) -> list[tuple[int, ...]]:
    """For each process, the indices of the row shards that its devices hold."""
    slices: Any = NamedSharding(shards.mesh, shards.rows).devices_indices_map((shards.count,))
    indices: dict[int, set[int]] = {}
    for device, (shard_slice,) in slices.items():
        indices.setdefault(device.process_index, set()).add(shard_slice.start or 0)
    return [tuple(sorted(indices[process])) for process in sorted(indices)]


def _is_global_array(X: Features) -> bool:
    return isinstance(X, jax.Array) and not X.is_fully_addressable


def gather_rows(shards: Shards, X: Features, *row_arrays: Any) -> GatheredRows:
    """Every process must call this."""
    if not spans_processes(shards.mesh) or not shards.axis:
        return GatheredRows(X, list(row_arrays))
    if _is_global_array(X):
        return GatheredRows(X, [None if values is None else to_host(values) for values in row_arrays])
    report: _ProcessReport | str
    try:
        local_X = as_features("X", X)
        if any(values is not None and len(values) != len(local_X) for values in row_arrays):
            raise ValueError(f"y, sample_weight, offset and groups need one entry for each of {len(local_X)} rows of X")
        signature = local_X.shape[1], get_feature_names(X), [values is None for values in row_arrays]
        report = _ProcessReport(len(local_X), signature, row_arrays)
    except ValueError as error:  # every process must raise, or the others would wait for this one
        report = f"process {jax.process_index()}: {error}"
    outcomes = all_gather_objects(shards.mesh, report)
    reports = [outcome for outcome in outcomes if isinstance(outcome, _ProcessReport)]
    if len(reports) < len(outcomes):
        raise ValueError(next(outcome for outcome in outcomes if isinstance(outcome, str)))
    if any(report.signature != reports[0].signature for report in reports):
        raise ValueError(
            "every process must pass X with the same columns, and the same optional arguments, got "
            f"(column count, names, omitted arguments) {[report.signature for report in reports]}"
        )
    by_first_shard: dict[int, _ProcessReport] = {}
    for indices, process_report in zip(get_shards_by_process(shards), reports, strict=True):
        by_first_shard.setdefault(indices[0], process_report)
    first_shards = sorted(by_first_shard)
    row_counts, _, parts = zip(*(by_first_shard[index] for index in first_shards), strict=True)
    return GatheredRows(
        X=scipy.sparse.csr_array((sum(row_counts), local_X.shape[1])),
        row_arrays=[None if values[0] is None else np.concatenate(values) for values in zip(*parts, strict=True)],
        local_X=local_X,
        owner_shard_indices=np.repeat(first_shards, row_counts),
    )


def copy_to_host(X: Features) -> Features:
    """For a validation set: concatenating two sharded arrays on their devices would give each device all rows."""
    if _is_global_array(X):
        raise ValueError("with validation, each process must pass its own rows of both sets, and not a global array")
    return np.asarray(X) if isinstance(X, jax.Array) else X


def check_same_rows(data: Dataset, shards: Shards, gathered: list[GatheredRows]) -> None:
    """Processes that differ only along the grid axis must hold equal rows."""
    if not spans_processes(shards.mesh) or _is_global_array(data.X):
        return
    shard_indices = get_shards_by_process(shards)
    if len(set(shard_indices)) < len(shard_indices):
        X = [rows.local_X for rows in gathered] if shards.axis else data.X
        digests = all_gather_objects(shards.mesh, compute_fingerprint((X, data.y, data.weights, data.offset), None))
        if len(set(zip(shard_indices, digests, strict=True))) > len(set(shard_indices)):
            raise ValueError(f"processes must pass the same rows, unless they differ along mesh axis {ROWS_AXIS!r}")
