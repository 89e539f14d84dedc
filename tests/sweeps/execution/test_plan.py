"""``plan_sweep`` is pure, so these tests need no data and compile nothing."""

import collections
import itertools

import numpy as np
import pytest

from logreg_jax.solvers.planner import ROBUST_MAX_ITER
from logreg_jax.sweeps.execution.devices import DeviceProperties
from logreg_jax.sweeps.execution.plan import SweepProblem, plan_sweep
from logreg_jax.sweeps.settings import Settings

CPU, ACCELERATOR = DeviceProperties(False), DeviceProperties(True, memory_bytes=2**36)


def make_problem(shape=(5000, 20), n_logits=1, n_stored=None, fold_count=5, C_count=50, l1_ratios=(0,), **options):
    Cs = np.random.default_rng(0).permutation(np.geomspace(1e-3, 1e3, C_count))
    settings = Settings(np.array(l1_ratios, float), np.ones(shape[1]), **options)
    return SweepProblem(shape, n_logits, n_stored, fold_count, is_partition=True, Cs=Cs, settings=settings)


@pytest.mark.parametrize("device", [CPU, ACCELERATOR])
@pytest.mark.parametrize(
    "layout", [{}, {"shape": (60, 7000)}, {"n_logits": 26}, {"shape": (5000, 9000), "n_stored": 80_000}]
)
def test_every_grid_point_is_in_one_segment_of_increasing_C(device, layout):
    for fold_count, C_count, batch_size in itertools.product([1, 5, 23], [1, 9, 50], [None, 4]):
        problem = make_problem(
            **layout, fold_count=fold_count, C_count=C_count, l1_ratios=[1, 0, 0.5, 0.1], batch_size=batch_size
        )
        plan, counts = plan_sweep(problem, device), collections.Counter()
        for ratio in (plan.ratios[index] for indices in plan.schedule for index in indices):
            assert max(map(len, ratio.batches)) <= ratio.batch_size
            for fold_index, ratio_index, C_indices in itertools.chain(*ratio.batches):
                assert (np.diff(problem.Cs[C_indices]) > 0).all()
                counts.update((fold_index, ratio_index, index) for index in C_indices)
        assert counts == collections.Counter(np.ndindex(fold_count, 4, C_count))


def test_only_the_ratios_that_need_float64_start_in_it():
    plan = plan_sweep(make_problem(l1_ratios=[0, 1])._replace(needs_float64=frozenset([1])), CPU)
    assert [ratio.stages[0].dtype for ratio in plan.ratios] == [np.float32, np.float64]
    for ratio in plan.ratios:
        assert ratio.stages[-1].dtype is np.float64 and ratio.stages[-1].is_final_fallback


def test_hessians_are_pooled_only_over_a_partition_and_never_in_the_last_stage():
    problem = make_problem(shape=(50_000, 100))
    stages = plan_sweep(problem, CPU).ratios[0].stages
    assert stages[0].is_pooled and not stages[-1].is_pooled
    assert not any(stage.is_pooled for stage in plan_sweep(problem._replace(is_partition=False), CPU).ratios[0].stages)


def test_an_accelerator_batch_fits_in_device_memory():
    problem, batch_sizes = make_problem(shape=(1_000_000, 100)), []
    for memory_bytes in (2**31, 2**36):
        ratio = plan_sweep(problem, DeviceProperties(True, memory_bytes)).ratios[0]
        assert ratio.memory.design_bytes + ratio.batch_size * ratio.memory.element_bytes < memory_bytes
        batch_sizes.append(ratio.batch_size)
    assert batch_sizes[0] < batch_sizes[1]


def test_max_iter_overrides_the_limit_of_every_stage():
    assert plan_sweep(make_problem(), CPU).ratios[0].max_iters[-1] == ROBUST_MAX_ITER
    assert set(plan_sweep(make_problem(max_iter=7), CPU).ratios[0].max_iters) == {7}


def test_a_checkpoint_keeps_the_batches_and_runs_them_in_sequence():
    problem = make_problem(l1_ratios=[0, 0.5, 1])
    concurrent, sequential = (plan_sweep(problem._replace(has_checkpoint=flag), CPU) for flag in (False, True))
    assert (concurrent.schedule, concurrent.ratios[0].thread_count) == (((0,), (1, 2)), 2)
    assert (sequential.schedule, sequential.ratios[0].thread_count) == (((0,), (1,), (2,)), 1)
    assert [ratio.batch_size for ratio in sequential.ratios] == [ratio.batch_size for ratio in concurrent.ratios]
