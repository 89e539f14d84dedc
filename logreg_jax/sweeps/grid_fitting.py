"""Plans and runs the fits of folds × l1_ratios × Cs, and assembles their results."""

import contextlib
import dataclasses
import os
from pathlib import Path

import jax
import numpy as np

from logreg_jax import validation
from logreg_jax.solvers.status import Status
from logreg_jax.sweeps.execution.checkpoint import compute_sweep_fingerprint, open_checkpoint
from logreg_jax.sweeps.execution.device_inputs import DeviceInputs
from logreg_jax.sweeps.execution.devices import DeviceProperties
from logreg_jax.sweeps.execution.executor import Executor
from logreg_jax.sweeps.execution.memory import check_memory
from logreg_jax.sweeps.execution.plan import ExecutionPlan, SweepProblem, plan_sweep
from logreg_jax.sweeps.execution.precision import needs_float64
from logreg_jax.sweeps.execution.progress import open_progress_bar
from logreg_jax.sweeps.folds import is_partition
from logreg_jax.sweeps.pooling import compute_held_out_logits
from logreg_jax.sweeps.result import SweepResult

type CheckpointPath = str | os.PathLike[str] | None

_MAX_TEMPORARY_COEFFICIENTS = 2**25  # 256 MB, where pooled scores need coefficients that are not kept


def _build_plan(inputs: DeviceInputs, Cs: np.ndarray, device: DeviceProperties, has_checkpoint: bool) -> ExecutionPlan:
    """The precision test reads X, so it runs on a provisional plan, after that has passed the memory check."""
    data, settings = inputs.data, inputs.settings
    problem = SweepProblem(
        shape=data.X.shape,
        n_logits=data.n_logits,
        n_stored=inputs.n_stored,
        fold_count=len(inputs.folds),
        is_partition=is_partition(inputs.folds, len(data.y)),
        Cs=Cs,
        settings=settings,
        has_checkpoint=has_checkpoint,
    )
    plan = plan_sweep(problem, device)
    fit_count = len(inputs.folds) * len(plan.ratios) * len(Cs)
    result_bytes = 8 * fit_count * data.n_logits * (data.X.shape[1] + 1) * settings.keep_params
    for ratio in plan.ratios:
        check_memory(ratio.memory, ratio.batch_size * ratio.thread_count, result_bytes, device)
    indices = set()
    # In reverse, so that the design matrix that stays cached is the first to be used.
    for index in reversed([index for concurrent in plan.schedule for index in concurrent]):
        ratio = plan.ratios[index]
        is_float32, rotate = ratio.stages[0].dtype is np.float32, ratio.stages[-1].rotate
        if is_float32 and needs_float64(inputs, Cs[np.isfinite(Cs)].max(), ratio.l1_ratio, rotate):
            indices.add(index)
    return plan_sweep(problem._replace(needs_float64=frozenset(indices)), device) if indices else plan


def fit_grid(
    inputs: DeviceInputs, Cs: np.ndarray, device: DeviceProperties, checkpoint: CheckpointPath, progress: bool | None
) -> SweepResult:
    """A result with no selection, whose coefficients include any padding columns of ``inputs``."""
    data, settings, plan = inputs.data, inputs.settings, _build_plan(inputs, Cs, device, checkpoint is not None)
    with contextlib.ExitStack() as stack:
        opened = None
        if checkpoint is not None:
            fingerprint = compute_sweep_fingerprint(inputs, Cs, plan)
            opened = stack.enter_context(open_checkpoint(checkpoint, fingerprint, device.shards.mesh))
        on_progress = stack.enter_context(open_progress_bar(len(inputs.folds) * len(plan.ratios) * len(Cs), progress))
        results, stage_names = Executor(plan, inputs, Cs, opened, on_progress).run()
    return SweepResult(
        Cs=Cs,
        l1_ratios=settings.l1_ratios,
        classes=data.classes,
        feature_names=data.feature_names,
        folds=inputs.folds,
        params=results.params,
        status=results.status,
        n_iter=results.n_iter,
        residual=results.residual,
        scores={scorer.name: scores for scorer, scores in zip(settings.scorers, results.scores, strict=True)},
        solver=", then ".join(stage_names),
        has_offset=data.offset is not None,
        plan=plan,
    )


def fit_grid_with_logits(
    inputs: DeviceInputs, Cs: np.ndarray, device: DeviceProperties, checkpoint: CheckpointPath, progress: bool | None
) -> tuple[SweepResult, list[np.ndarray]]:
    """``fit_grid``, and each fold's held-out logits. Without ``keep_params``, batches of folds bound memory."""
    data, folds, settings = inputs.data, inputs.folds, inputs.settings
    fold_size = len(settings.l1_ratios) * len(Cs) * data.n_logits * data.X.shape[1]
    step = len(folds) if settings.keep_params else max(_MAX_TEMPORARY_COEFFICIENTS // fold_size, 1)
    results, logits = [], []
    for start in range(0, len(folds), step):
        subset = inputs.select_folds(folds[start : start + step], settings._replace(keep_params=True))
        directory = checkpoint if checkpoint is None or step >= len(folds) else Path(checkpoint) / f"folds-{start}"
        result = fit_grid(subset, Cs, device, directory, progress)
        logits += compute_held_out_logits(result.cell(slice(None), slice(None), slice(None)), data, subset.folds)
        results.append(result if settings.keep_params else dataclasses.replace(result, params=None))
    by_fold = [{name: getattr(each, name) for name in ("status", "n_iter", "residual")} for each in results]
    scores = {name: np.concatenate([each.scores[name] for each in results]) for name in result.scores}
    joined = jax.tree.map(lambda *parts: np.concatenate(parts), *by_fold)
    return dataclasses.replace(results[0], scores=scores, **joined), logits


def warn_of_failures(status: np.ndarray) -> None:
    for code, count in zip(*np.unique(status[status != Status.CONVERGED], return_counts=True), strict=True):
        validation.warn_unconverged(
            f"{count} of {status.size} fits did not converge, and their points cannot be selected. "
            f"{Status(code).message}",
            stacklevel=4,
        )
