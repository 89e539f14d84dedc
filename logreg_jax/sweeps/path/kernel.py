"""The compiled programs of a sweep: a batch of paths under ``vmap``, on each device of the mesh."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.sharding import PartitionSpec as P

from logreg_jax import design
from logreg_jax.jax_utils.compilation_cache import jit_with_export_cache
from logreg_jax.jax_utils.sharding import Shards
from logreg_jax.solvers.linalg.hessians import FOLDS_AXIS
from logreg_jax.sweeps.path.continuation import init_warm_start
from logreg_jax.sweeps.path.evaluation import GridPointResult, solve_and_score_path
from logreg_jax.sweeps.path.inputs import BlockLimits, FoldInputs, PathStaticConfig, SharedInputs
from logreg_jax.sweeps.path.screening import init_screened_warm_start, solve_screened_path
from logreg_jax.sweeps.path.warm_start import WarmStartState


class Batch(NamedTuple):
    """Batch element i takes entry ``fold_indices[i]`` of ``folds``, or entry i if that is None."""

    shared: SharedInputs
    folds: FoldInputs
    fold_indices: Any


def get_batch_specs(shards: Shards, batch: Batch) -> Batch:
    """The partition spec of each part of ``batch``."""
    matrix, replicated = design.DenseDesign.get_partition_specs(shards), P()
    shared: dict[str, Any] = dict.fromkeys(SharedInputs._fields, replicated)
    shared |= {"design": matrix, "exact_design": batch.shared.exact_design and matrix}
    shared |= dict.fromkeys(("y", "offset"), shards.rows)
    folds: dict[str, Any] = dict.fromkeys(FoldInputs._fields, replicated)
    folds |= dict.fromkeys(("weights", "frequencies", "held_out", "held_out_weights"), P(None, shards.axis))
    return Batch(SharedInputs(**shared), FoldInputs(**folds), P(shards.grid))


def _map_over_batch(function: Callable[..., Any], batch: Batch, *arguments: Any, out_axes: Any = 0) -> Any:
    shared, folds, indices = batch
    folds = folds if indices is None else jax.tree.map(lambda values: values[indices], folds)
    return jax.vmap(functools.partial(function, shared), out_axes=out_axes, axis_name=FOLDS_AXIS)(folds, *arguments)


@jit_with_export_cache
def init_warm_starts(config: PathStaticConfig, batch: Batch) -> WarmStartState:
    init = functools.partial(init_screened_warm_start if config.stage.is_screened else init_warm_start, config)
    shards = config.shards
    return shards.map(functools.partial(_map_over_batch, init), (get_batch_specs(shards, batch),), P(shards.grid))(
        batch
    )


@jit_with_export_cache
def fit_block(
    config: PathStaticConfig, batch: Batch, warm_starts: WarmStartState, Cs: Array, limits: BlockLimits
) -> tuple[WarmStartState, GridPointResult, Array]:
    """Fit each batch element at its row of ``Cs``. The count is that of the Cs solved before any element failed."""
    shards, solve = config.shards, solve_screened_path if config.stage.is_screened else solve_and_score_path

    def fit_on_device(batch: Batch, warm_starts: WarmStartState, Cs: Array, limits: BlockLimits) -> Any:
        warm_starts, results, solved_count = _map_over_batch(
            functools.partial(solve, config, limits=limits), batch, warm_starts, Cs, out_axes=(0, 0, None)
        )
        if shards.grid:  # the only synchronisation along the grid axis
            results = jax.lax.all_gather(results, shards.grid, tiled=True)
            solved_count = jax.lax.pmin(solved_count, shards.grid)
        return warm_starts, results, solved_count

    by_element = P(shards.grid)
    in_specs = get_batch_specs(shards, batch), by_element, by_element, P()
    return shards.map(fit_on_device, in_specs, (by_element, P(), P()))(batch, warm_starts, Cs, limits)
