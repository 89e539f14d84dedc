"""Runs an ``ExecutionPlan``: block by block, with a fallback to the next stage wherever one fails."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from logreg_jax.jax_utils.processes import spans_processes
from logreg_jax.solvers.exact_separation import Separation
from logreg_jax.solvers.status import Status, get_retry_statuses
from logreg_jax.sweeps.execution.block_size import BlockSizeController
from logreg_jax.sweeps.execution.checkpoint import Checkpoint
from logreg_jax.sweeps.execution.device_inputs import DeviceInputs
from logreg_jax.sweeps.execution.plan import ExecutionPlan, PathSegment, RatioPlan
from logreg_jax.sweeps.execution.result_buffer import ResultBuffer
from logreg_jax.sweeps.execution.threads import run_concurrently
from logreg_jax.sweeps.path.evaluation import GridPointResult
from logreg_jax.sweeps.path.inputs import BlockLimits, PathStaticConfig
from logreg_jax.sweeps.path.kernel import Batch, fit_block, init_warm_starts
from logreg_jax.sweeps.path.warm_start import WarmStartState

DEFAULT_TOL: dict[Any, float] = {np.float32: 3.5e-4, np.float64: 1e-7}  # see docs/mathematics.md


class Executor:
    """Call within 64-bit mode. ``on_progress`` receives each number of fits finished."""

    def __init__(
        self,
        plan: ExecutionPlan,
        inputs: DeviceInputs,
        Cs: np.ndarray,
        checkpoint: Checkpoint | None,
        on_progress: Callable[[int], object],
    ) -> None:
        self._plan, self._inputs, self._Cs, self._settings = plan, inputs, Cs, inputs.settings
        self._checkpoint, self._on_progress, self._stop_event = checkpoint, on_progress, threading.Event()
        self._separation = inputs.detect_separation(Cs)
        self._stage_names: dict[tuple[int, int], str] = {}
        coef_shape = (*inputs.data.intercept_shape, inputs.data.X.shape[1]) if self._settings.keep_params else None
        shape = len(inputs.folds), len(plan.ratios), len(Cs)
        self._buffer = ResultBuffer(shape, coef_shape, len(self._settings.scorers))

    def run(self) -> tuple[GridPointResult, list[str]]:
        """The results, with leading axes (folds, ratios, Cs), and the names of the stages that produced them."""
        for indices in self._plan.schedule:
            self._run_jobs([functools.partial(self._run_ratio, index) for index in indices], len(indices))
        is_separated = self._separation[:, np.isinf(self._Cs).astype(int)] == Separation.PRESENT
        np.copyto(self._buffer.results.status, int(Status.NO_FINITE_OPTIMUM), where=is_separated[:, None])
        for index in range(len(self._plan.ratios)):
            self._restart_failed_points(index)
        return self._buffer.results, list(dict.fromkeys(name for _, name in sorted(self._stage_names.items())))

    def _run_jobs(self, jobs: Sequence[Callable[[], None]], thread_count: int) -> None:
        for start in range(0, len(jobs), thread_count):
            run_concurrently(jobs[start : start + thread_count], self._stop_event)

    def _run_ratio(self, ratio_index: int) -> None:
        ratio = self._plan.ratios[ratio_index]
        self._run_jobs(
            [functools.partial(self._run_batch, ratio, batch) for batch in ratio.batches], ratio.thread_count
        )

    def _run_batch(self, ratio: RatioPlan, segments: Sequence[PathSegment]) -> None:
        start, screened_state = 0, None
        for rank, stage in enumerate(ratio.stages):
            stop, state = self._run_stage(ratio, rank, segments, start, screened_state)
            if stop > start:
                self._stage_names[segments[0].ratio_index, rank] = stage.name
            start, screened_state = stop, state if stage.is_screened else None

    def _restart_failed_points(self, ratio_index: int) -> None:
        """First as one path for each fold, and then one by one, since extrapolation can saturate a start."""
        ratio, order = self._plan.ratios[ratio_index], np.argsort(self._Cs, kind="stable")
        failures = get_retry_statuses(self._settings.max_iter is not None)
        for is_path in (True, False):
            has_failed = np.isin(self._buffer.results.status[:, ratio_index, order], failures)
            for fold_index in np.flatnonzero(has_failed.any(axis=1)).tolist():
                self._stage_names[ratio_index, len(ratio.stages)] = ratio.restart_stage.name
                failed_indices = order[has_failed[fold_index]]
                for C_indices in [failed_indices] if is_path else failed_indices[:, None]:
                    segment = PathSegment(fold_index, ratio_index, C_indices)
                    self._run_stage(ratio, len(ratio.stages), [segment])

    def _run_stage(
        self,
        ratio: RatioPlan,
        rank: int,
        segments: Sequence[PathSegment],
        start: int = 0,
        screened_state: WarmStartState | None = None,
    ) -> tuple[int, WarmStartState | None]:
        """Fit the segments from index ``start`` until stage ``rank`` fails. Returns the index and the state reached."""
        stage, is_restart = (*ratio.stages, ratio.restart_stage)[rank], rank == len(ratio.stages)
        settings, shards = self._settings, self._inputs.shards
        controller = BlockSizeController(
            self._plan.block_length,
            is_small=ratio.is_small,
            is_screened=stage.is_screened,
            starts_mid_path=self._Cs[segments[0].C_indices[0]] > self._Cs.min(),
            is_multi_process=spans_processes(shards.mesh),
        )
        # Padding repeats the last segment and the last C, so that every block has the same shape.
        batch_size = shards.grid_count if is_restart else ratio.batch_size
        padded = [*segments, *[segments[-1]] * (batch_size - len(segments))]
        length = max(len(segment.C_indices) for segment in segments)
        indices = np.arange(length + controller.capacity)
        Cs = np.stack([self._Cs[segment.C_indices.take(indices, mode="clip")] for segment in padded])
        # Only the final fallback tests for separation, so it gets the fits with no penalty.
        stop = length if stage.is_final_fallback else int(np.isfinite(Cs[:, :length]).all(axis=0).sum())
        if start >= stop or self._stop_event.is_set():
            return start, None

        config = PathStaticConfig(
            stage=stage,
            n_logits=self._inputs.data.n_logits,
            fit_intercept=settings.fit_intercept,
            scorers=settings.scorers,
            keep_params=settings.keep_params,
            is_accelerator=self._plan.is_accelerator,
            shards=shards,
        )
        fold_indices = tuple(segment.fold_index for segment in padded)
        batch = self._inputs.get_batch(fold_indices, ratio.l1_ratio, stage, self._separation == Separation.ABSENT)
        state = init_warm_starts(config, batch).copy_solutions(screened_state)
        tol = DEFAULT_TOL[stage.dtype] if settings.tol is None else float(settings.tol)
        while start < stop and not controller.has_failed and not self._stop_event.is_set():
            limits = BlockLimits(min(controller.count, stop - start), tol, ratio.max_iters[rank])
            block_Cs = Cs[:, start : start + controller.capacity]
            grid_points = np.column_stack([fold_indices, np.full(len(Cs), ratio.l1_ratio), block_Cs])
            state, (results, *counts) = self._run_block(config, batch, state, block_Cs, limits, grid_points)
            attempted_count, solved_count = map(int, counts)
            if solved_count:
                solved = [each._replace(C_indices=each.C_indices[start : start + solved_count]) for each in segments]
                self._buffer.store(solved, results)
                self._on_progress(0 if is_restart else sum(len(segment.C_indices) for segment in solved))
            start += solved_count
            controller.record_block(attempted_count, solved_count)
        return start, state

    def _run_block(
        self,
        config: PathStaticConfig,
        batch: Batch,
        state: WarmStartState,
        Cs: np.ndarray,
        limits: BlockLimits,
        grid_points: np.ndarray,
    ) -> tuple[WarmStartState, Any]:
        """The new state, and a tuple of the results and the numbers of Cs attempted and solved."""

        def compute_block() -> tuple[WarmStartState, Any]:
            new_state, results, solved_count = fit_block(config, batch, state, Cs, limits)
            return new_state, (results, limits.C_count, solved_count)

        if self._checkpoint is None:
            return compute_block()
        template = self._buffer.results._replace(feature_indices=0 if config.stage.is_screened else None)
        return self._checkpoint.next_block(grid_points, compute_block, state, (template, 0, 0))
