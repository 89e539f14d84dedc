"""Batched loops that drop their finished elements."""

import jax
import numpy as np
from numpy.testing import assert_array_equal

import logreg_jax as lj
from logreg_jax.jax_utils.batching import compacting_while_loop, tree_where
from tests.support import compute_kkt_violation, make_data


def test_compacting_while_loop_skips_finished_elements():
    iterations = []

    def count_down(start, stride):
        def body_fun(remaining):
            jax.debug.callback(iterations.append, remaining)
            return tree_where(remaining > 0, remaining - stride, remaining)

        return compacting_while_loop(lambda remaining: remaining > 0, body_fun, start)

    starts, strides = np.ones(128, np.int32), np.ones(128, np.int32)
    starts[[3, 50, 127]], strides[[3, 50, 127]] = (39, 10, 5), (2, 4, 5)
    assert_array_equal(jax.vmap(count_down)(starts, strides)[np.array([0, 3, 50, 127])], [0, -1, -2, 0])
    jax.effects_barrier()
    assert len(iterations) == 128 + 8 * 19


def test_vmapped_fit_is_optimal_with_batch_compaction(monkeypatch, x64):
    X, y = make_data(0, 77, 5)  # A unique shape prevents reuse of another test's program.
    Cs = np.logspace(-3, 3, 32)
    monkeypatch.setattr("logreg_jax.fitting.kernel.on_accelerator", lambda: True)
    fits = jax.vmap(lambda C: lj.fit(X, y, C=C, l1_ratio=0.5))(Cs)
    assert fits.converged.all() and np.ptp(fits.n_iter) > 2
    for C, *params in zip(Cs, *fits.params, strict=True):
        assert compute_kkt_violation(lj.Params(*params), X, y, C, 0.5) < 1e-7
