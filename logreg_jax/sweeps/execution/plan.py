"""``plan_sweep``: a pure function from a sweep's shapes and its devices to every scheduling decision."""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.solvers.base import Solver
from logreg_jax.solvers.newton.stored_hessian import StoredHessian
from logreg_jax.solvers.planner import ROBUST_MAX_ITER, Workload, choose_robust_method, select_methods, select_screening
from logreg_jax.sweeps.execution.devices import DeviceProperties
from logreg_jax.sweeps.execution.memory import MemoryEstimate, estimate_memory
from logreg_jax.sweeps.path.inputs import Stage
from logreg_jax.sweeps.settings import Settings

_MAX_CPU_FOLDS, _MAX_ACCELERATOR_BATCH_SIZE = 10, 4096  # larger batches are no faster for each fit
_MAX_CACHED_THETA_ENTRIES = 2**21  # over a batch: a CPU's products slow down once θ leaves the cache
# An accelerator is saturated by this many logits in each row, or in total. A larger batch only adds cold starts.
_SATURATING_ROW_LOGITS, _SATURATING_LOGITS = 256, 2**26
_MAX_BLOCK_LENGTH = 32  # Cs; enough to amortise the call
_CPU_BLOCK_BYTES, _ACCELERATOR_BLOCK_BYTES = 2**22, 2**28  # of a block's coefficients
_CORE_CACHE_ENTRIES = 2**17  # float32 values in one core's L2 cache
_GRADIENT_LOGIT_COPIES = 6  # temporary arrays of a gradient that are as large as the logits
_MIN_BLOCK_ROWS, _MIN_ROW_BLOCK_COUNT = 64, 8  # below either, row blocking costs more than it saves
_MIN_THREADED_CS = 8  # a shorter grid does not repay the second thread's cold start
_MAX_THREADED_PRODUCT_COST = 5e7  # multiply-adds; XLA parallelises a larger product by itself
# The fraction of the Cs that takes half of the time, as measured. Later Cs of an L1 path cost more.
_L2_SPLIT, _L1_SPLIT, _SCREENED_SPLIT = 0.52, 0.62, 0.77
_MAX_STEPS_BEFORE_FALLBACK = 50  # about twice what a cold start needs
_MAX_CHEAP_ROBUST_HESSIAN_SIZE = 1024  # with a larger one, more steps of the planned method cost less than a restart


class SweepProblem(NamedTuple):
    """``needs_float64`` holds the indices of the L1 ratios at which float32 cannot resolve the data."""

    shape: tuple[int, int]
    n_logits: int
    n_stored: int | None
    fold_count: int
    is_partition: bool
    Cs: np.ndarray
    settings: Settings
    needs_float64: frozenset[int] = frozenset()
    has_checkpoint: bool = False


class PathSegment(NamedTuple):
    """The grid points that one batch element fits. ``C_indices`` are in order of increasing C."""

    fold_index: int
    ratio_index: int
    C_indices: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class RatioPlan:
    """How the grid points of one L1 ratio are fitted.

    Attributes:
        l1_ratio: The ratio.
        stages: Tried in order; each takes over from the first C at which the previous one fails.
        restart_stage: Repeats the grid points that the last stage leaves unconverged.
        max_iters: The iteration limit of each stage, and last that of ``restart_stage``.
        batches: The path segments of each batch.
        batch_size: The number of segments under one ``vmap``.
        thread_count: The number of batches that run at once.
        memory: The estimate from which ``batch_size`` was derived.
        is_small: Whether a fit takes milliseconds at most.
    """

    l1_ratio: float
    stages: tuple[Stage, ...]
    restart_stage: Stage
    max_iters: tuple[int, ...]
    batches: tuple[tuple[PathSegment, ...], ...]
    batch_size: int
    thread_count: int
    memory: MemoryEstimate
    is_small: bool


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ExecutionPlan:
    """How a sweep runs, as ``SweepResult.plan``.

    Attributes:
        is_accelerator: Whether the methods are those for a GPU or a TPU.
        block_length: The most Cs that one call of the compiled program fits. Screening has its own limit.
        ratios: For each L1 ratio, a record with its ``l1_ratio``, ``stages``, ``batch_size`` and ``thread_count``.
        schedule: Indices into ``ratios``, in order of execution. The ratios of one tuple run concurrently.

    Examples:
        >>> import logreg_jax as lj
        >>> result = lj.sweep([[0], [0], [1], [1]], [1, 0, 1, 0], [1.0], sample_weight=[10, 40, 30, 20])
        >>> [stage.name for stage in result.plan.ratios[0].stages]
        ['newton in float32', 'newton in float64']
    """

    is_accelerator: bool
    block_length: int
    ratios: tuple[RatioPlan, ...]
    schedule: tuple[tuple[int, ...], ...]

    def __repr__(self) -> str:
        device = "an accelerator" if self.is_accelerator else "a CPU"
        lines = [f"ExecutionPlan for {device}: blocks of up to {self.block_length} Cs"]
        for ratio in self.ratios:
            lines.append(
                f"  l1_ratio={ratio.l1_ratio:g}: {len(ratio.batches)} batches of size {ratio.batch_size}, "
                f"{ratio.thread_count} at a time"
            )
            lines.append("    " + ", then ".join(stage.name for stage in ratio.stages))
        pairs = ([f"{self.ratios[index].l1_ratio:g}" for index in pair] for pair in self.schedule if len(pair) > 1)
        return "\n".join([*lines, *(f"  l1_ratio={first} and {second} run concurrently" for first, second in pairs)])


class _BatchShape(NamedTuple):
    """``has_whole_paths`` means that each fold's grid is one segment, on one CPU device."""

    segment_count: int
    batch_size: int
    has_whole_paths: bool
    fits_twice: bool


def _choose_batch_shape(problem: SweepProblem, memory: MemoryEstimate, device: DeviceProperties) -> _BatchShape:
    fold_count, grid_count, max_size = problem.fold_count, device.shards.grid_count, memory.get_max_batch_size(device)
    if device.is_accelerator:
        row_logits = max(_SATURATING_ROW_LOGITS, _SATURATING_LOGITS // (problem.shape[0] // device.shards.count))
        max_fold_count = min(max_size, _MAX_ACCELERATOR_BATCH_SIZE)
        target_segment_count = min(row_logits // problem.n_logits, max_fold_count) * grid_count // fold_count
    else:
        theta_size = problem.n_logits * (problem.shape[1] + 1)
        max_fold_count = min(_MAX_CPU_FOLDS, max_size, _MAX_CACHED_THETA_ENTRIES // theta_size)
        target_segment_count = grid_count // math.gcd(grid_count, fold_count)
    segment_count = min(problem.settings.batch_size or max(target_segment_count, 1), len(problem.Cs))
    batch_count = math.ceil(fold_count / max(max_fold_count * grid_count, 1))
    device_batch_size = math.ceil(math.ceil(fold_count / batch_count) * segment_count / grid_count)
    return _BatchShape(
        segment_count=segment_count,
        batch_size=device_batch_size * grid_count,
        has_whole_paths=segment_count == 1 and device.shards.mesh is None and not device.is_accelerator,
        fits_twice=max_size >= 2 * device_batch_size,
    )


def _has_reduced_precision(problem: SweepProblem) -> bool:
    return problem.settings.reduced_precision is not None and problem.n_stored is None


def _describe_workload(problem: SweepProblem, l1_ratio: float, device: DeviceProperties, is_pooled: bool) -> Workload:
    settings, (n, d), factor = problem.settings, problem.shape, problem.settings.penalty_factor
    is_isotropic = l1_ratio == 0 and not settings.standardize and factor.min() == factor.max() > 0
    return Workload(
        n_rows=n,
        n_features=d,
        n_logits=problem.n_logits,
        n_stored=problem.n_stored,
        has_l1=l1_ratio > 0,
        is_accelerator=device.is_accelerator,
        n_fits=problem.fold_count * len(settings.l1_ratios) * len(problem.Cs),
        pooled_fold_count=problem.fold_count if is_pooled else 1,
        can_rotate=bool(is_isotropic and np.isfinite(problem.Cs).all() and (n >= d or not device.shards.axis)),
        is_pure_l1=l1_ratio == 1,
        has_local_columns=not (device.is_accelerator or device.shards.axis or _has_reduced_precision(problem)),
    )


def _choose_stages(problem: SweepProblem, workload: Workload, needs_float64: bool, can_screen: bool) -> list[Stage]:
    """The planned methods in float32 where that is sufficient, and then the last in float64 without pooling."""
    methods: Any
    (methods, rotate), settings = select_methods(workload), problem.settings
    last = Stage(methods[-1], np.float64, rotate, is_final_fallback=True)
    last = last._replace(method=dataclasses.replace(methods[-1], is_pooled=False)) if last.is_pooled else last
    if np.isinf(problem.Cs).all() or not settings.penalty_factor.all():
        return [last]
    if needs_float64 or settings.precision == "float64":
        return [*(Stage(method, np.float64, rotate) for method in methods[:-1]), last]
    stages = [Stage(method, np.float32, rotate) for method in methods]
    if stages[-1].is_pooled:
        stages.append(Stage(last.method, np.float32, rotate))
    if _has_reduced_precision(problem):
        stages.insert(
            0, stages[0]._replace(method=dataclasses.replace(methods[0], matmul_precision=settings.precision))
        )
    elif can_screen and (screening := select_screening(workload)):
        column_count, method = screening
        stages.insert(0, Stage(method, np.float32, rotate=False, screened_column_count=column_count))
    return [*stages, last]


def _add_row_blocking(stage: Stage, workload: Workload, batch_size: int) -> Stage:
    """Blocks of dense rows that stay in a core's cache. Hessian-vector products would read all of X regardless."""
    if workload.n_stored is not None or not isinstance(stage.method, StoredHessian) or stage.dtype is not np.float32:
        return stage
    width = stage.screened_column_count or workload.n_features
    row_count = _CORE_CACHE_ENTRIES // (width + _GRADIENT_LOGIT_COPIES * batch_size * workload.n_logits)
    is_profitable = _MIN_BLOCK_ROWS <= row_count <= workload.n_rows // _MIN_ROW_BLOCK_COUNT
    return stage._replace(block_rows=1 << (row_count.bit_length() - 1)) if is_profitable else stage


def _partition_work(
    problem: SweepProblem, ratio_index: int, first_stage: Stage, shape: _BatchShape, thread_count: int
) -> tuple[tuple[PathSegment, ...], ...]:
    """Path segments in batches, of which the first is the largest."""
    order, fold_indices = np.argsort(problem.Cs, kind="stable"), range(problem.fold_count)
    # Folds that share Hessians, or passes over sparse rows, stay together. The second thread then starts cold.
    shares_passes = problem.n_stored and shape.batch_size == problem.fold_count
    if thread_count == 2 and (first_stage.is_pooled or shares_passes or problem.fold_count == 1):
        has_l1 = problem.settings.l1_ratios[ratio_index] > 0
        fraction = _SCREENED_SPLIT if first_stage.is_screened else _L1_SPLIT if has_l1 else _L2_SPLIT
        halves = np.split(order, [int(fraction * len(order))])
        return tuple(tuple(PathSegment(fold, ratio_index, half) for fold in fold_indices) for half in halves)
    parts = np.array_split(order, shape.segment_count)
    segments = (PathSegment(fold, ratio_index, part) for fold in fold_indices for part in parts)
    return tuple(itertools.batched(segments, math.ceil(shape.batch_size / thread_count), strict=False))


def _choose_max_iters(problem: SweepProblem, stages: list[Stage], has_robust_method: bool) -> tuple[int, ...]:
    """A stage stops early if the one that follows is cheap."""
    is_restart_cheap = problem.n_logits * (problem.shape[1] + 1) <= _MAX_CHEAP_ROBUST_HESSIAN_SIZE
    defaults = [_MAX_STEPS_BEFORE_FALLBACK] * (len(stages) - 1)
    defaults.append(_MAX_STEPS_BEFORE_FALLBACK if is_restart_cheap else Solver.default_max_iter)
    defaults.append(ROBUST_MAX_ITER if has_robust_method else Solver.default_max_iter)
    return tuple(int(problem.settings.max_iter or default) for default in defaults)


def _plan_ratio(problem: SweepProblem, index: int, device: DeviceProperties, is_paired: bool) -> tuple[RatioPlan, bool]:
    """The plan, and whether it gains from two threads. If it ``is_paired``, another ratio takes the second one."""
    l1_ratio = float(problem.settings.l1_ratios[index])
    unpooled = _describe_workload(problem, l1_ratio, device, is_pooled=False)
    theta_size = problem.n_logits * (problem.shape[1] + 1)
    # Only a CPU pools Hessians, and there they are small beside the budget of a batch.
    hessian_size = select_methods(unpooled).get_hessian_size(theta_size) if device.is_accelerator else 0
    memory = estimate_memory(unpooled, hessian_size, device)
    shape = _choose_batch_shape(problem, memory, device)
    is_pooled = shape.has_whole_paths and 1 < problem.fold_count == shape.batch_size and problem.is_partition
    workload = _describe_workload(problem, l1_ratio, device, is_pooled)
    stages = _choose_stages(problem, workload, index in problem.needs_float64, can_screen=shape.has_whole_paths)
    if shape.has_whole_paths and not device.has_many_cores:
        stages = [_add_row_blocking(stage, workload, shape.batch_size) for stage in stages]

    has_small_products = bool(problem.n_stored) or workload.product_cost < _MAX_THREADED_PRODUCT_COST
    has_short_steps = has_small_products or isinstance(stages[0].method, StoredHessian)
    gains_from_threads = shape.has_whole_paths and shape.fits_twice and has_short_steps
    thread_count = 2 if gains_from_threads and not is_paired and len(problem.Cs) >= _MIN_THREADED_CS else 1
    batches, robust = _partition_work(problem, index, stages[0], shape, thread_count), choose_robust_method(workload)
    plan = RatioPlan(
        l1_ratio=l1_ratio,
        stages=tuple(stages),
        restart_stage=Stage(robust, np.float64, rotate=False, is_final_fallback=True) if robust else stages[-1],
        max_iters=_choose_max_iters(problem, stages, has_robust_method=robust is not None),
        batches=batches,
        batch_size=shape.batch_size if thread_count == 1 else len(batches[0]),
        thread_count=thread_count,
        memory=memory,
        is_small=workload.is_small,
    )
    return plan, gains_from_threads


def plan_sweep(problem: SweepProblem, device: DeviceProperties) -> ExecutionPlan:
    """Choose the methods, the batches, the threads and the block length."""
    ratios = problem.settings.l1_ratios
    plans = {index: _plan_ratio(problem, index, device, False)[0] for index in np.flatnonzero(ratios == 0).tolist()}
    schedule: list[tuple[int, ...]] = [(index,) for index in plans]
    # Two L1 ratios on one thread each need no second cold start.
    for pair in itertools.batched(np.flatnonzero(ratios > 0).tolist(), 2, strict=False):
        is_paired = len(pair) == 2 and _plan_ratio(problem, pair[0], device, True)[1]
        plans |= {index: _plan_ratio(problem, index, device, is_paired)[0] for index in pair}
        schedule += [pair] if is_paired else [(index,) for index in pair]
    batch_size = max(
        plan.batch_size if plan.thread_count == 1 else min(2 * plan.batch_size, problem.fold_count)
        for plan in plans.values()
    )
    if problem.has_checkpoint:  # it replays its blocks in order; the same batches keep the result identical
        plans = {index: dataclasses.replace(plan, thread_count=1) for index, plan in plans.items()}
        schedule = [(index,) for indices in schedule for index in indices]
    block_bytes = _ACCELERATOR_BLOCK_BYTES if device.is_accelerator else _CPU_BLOCK_BYTES
    block_length = block_bytes // (8 * batch_size * problem.n_logits * (problem.shape[1] + 1))
    return ExecutionPlan(
        is_accelerator=device.is_accelerator,
        block_length=max(min(_MAX_BLOCK_LENGTH, block_length), 1),
        ratios=tuple(plans[index] for index in range(len(ratios))),
        schedule=tuple(schedule),
    )
