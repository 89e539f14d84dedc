"""Sweeps that run on two threads."""

import threading

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose

import logreg_jax as lj
from logreg_jax.sweeps.execution import executor
from logreg_jax.sweeps.execution.threads import run_concurrently
from tests.support import assert_grid_points_match_single_fits, make_data

pytestmark = [pytest.mark.default_flags, pytest.mark.filterwarnings("ignore:The best C")]


@pytest.mark.parametrize("shape", [(6000, 16), (60, 6)], ids=["along the grid", "by fold"])
@pytest.mark.usefixtures("cpu_plan")
def test_two_thread_sweep_matches_one_thread(shape, monkeypatch):
    (X, y), Cs = make_data(0, *shape), np.logspace(-3, 0, 30)
    thread_ids, fit_block = set(), executor.fit_block

    def record_thread(*arguments):
        thread_ids.add(threading.get_ident())
        return fit_block(*arguments)

    monkeypatch.setattr(executor, "fit_block", record_thread)
    actual = lj.sweep(X, y, Cs, refit=False)
    assert len(thread_ids) == 2

    thread_ids.clear()
    monkeypatch.setattr("logreg_jax.sweeps.execution.plan._MIN_THREADED_CS", np.inf)
    expected = lj.sweep(X, y, Cs, refit=False)
    assert len(thread_ids) == 1
    assert_allclose(actual.params.coef, expected.params.coef, atol=1e-3)
    assert_allclose(actual.scores["log_loss"], expected.scores["log_loss"], 1e-3)


def test_concurrent_l1_ratios_are_stored_at_their_indices():
    assert_grid_points_match_single_fits(*make_data(0, 120, 8), [0.03, 0.3], l1_ratios=[0.7, 0, 0.1, 1, 0.7, 0.4], cv=3)


def test_run_concurrently_restores_blas_threads_after_overlapping_calls():
    def get_blas_thread_counts():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    second_started, first_finished, initial_counts, concurrent_counts = (
        threading.Event(),
        threading.Event(),
        get_blas_thread_counts(),
        [],
    )
    second_thread = threading.Thread(
        target=run_concurrently, args=([second_started.set, lambda: first_finished.wait(30)], threading.Event())
    )
    run_concurrently(
        [second_thread.start, lambda: second_started.wait(30) and concurrent_counts.append(get_blas_thread_counts())],
        threading.Event(),
    )
    first_finished.set()
    second_thread.join()
    assert (concurrent_counts, get_blas_thread_counts()) == ([{1}], initial_counts)
