"""The accelerator plan and the reduced precisions reach the optima of the CPU plan."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import logreg_jax as lj
from tests.support import compute_max_excess, make_data

pytestmark = pytest.mark.filterwarnings("ignore:The best C")
X, Y = make_data(0, 200, 12, scaled=False)


@pytest.mark.parametrize(("class_count", "l1_ratio", "C_count"), [(2, 0, 40), (3, 1, 6)])
def test_accelerator_plan_matches_cpu_plan(class_count, l1_ratio, C_count):
    X, y = make_data(0, 200, 12, class_count, scaled=False)
    Cs = np.logspace(-3, 1, C_count)
    result, expected = (
        lj.sweep(X, y, Cs, l1_ratios=l1_ratio, plan=plan, refit=False) for plan in ("accelerator", "cpu")
    )
    assert result.converged.all() and "float64" not in result.solver
    assert compute_max_excess(result, expected, X, y) < 1e-6
    assert_allclose(result.scores["log_loss"], expected.scores["log_loss"], 2e-3)


@pytest.mark.parametrize("precision", ["bfloat16", "float64"])
def test_sweep_is_optimal_at_each_precision(precision):
    Cs = np.logspace(-3, 1, 6)
    result = lj.sweep(jnp.asarray(X), Y, Cs, precision=precision, refit=False)
    assert result.converged.all() and result.solver.endswith(precision)
    assert compute_max_excess(result, lj.sweep(X, Y, Cs, refit=False), X, Y) < 1e-6


def test_sweep_raises_the_precision_for_nearly_collinear_columns():
    nearly_collinear = np.column_stack(
        [X[:, 0], X[:, 0] + 1e-4 * X[:, 0].std() * (Y + np.sin(np.arange(200))), X[:, 2:]]
    )
    Cs = [1e2, 1e6]
    result, expected = (
        lj.sweep(nearly_collinear, Y, Cs, precision=precision, refit=False) for precision in ("bfloat16", "float64")
    )
    assert result.converged.all() and compute_max_excess(result, expected, nearly_collinear, Y) < 1e-6
