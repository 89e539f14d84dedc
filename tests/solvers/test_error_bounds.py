"""The error bounds of the optimality test."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

from logreg_jax import design
from logreg_jax.losses import as_targets
from logreg_jax.solvers.error_bounds import compute_logit_drift
from logreg_jax.solvers.linalg.hessians import compute_hessian
from logreg_jax.solvers.problem import Problem

pytestmark = pytest.mark.default_flags


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("logit_count", [1, 4])
def test_logit_drift_bounds_the_ratio_of_stored_to_exact_curvature(logit_count):
    rng = np.random.default_rng(0)
    targets = as_targets(jnp.arange(8) % max(logit_count, 2), logit_count, float)
    problem = Problem(
        design.DenseDesign.from_rows(jnp.asarray(rng.normal(size=(8, 5)))), targets, jnp.ones(8), None, None, 0
    )
    jitted_hessian, free_indices = jax.jit(compute_hessian), slice(5 * (logit_count > 1), None)
    for _ in range(20):
        before, after = (problem.evaluate(jnp.asarray(rng.normal(size=(logit_count, 5)))) for _ in range(2))
        stored, exact = (jitted_hessian(problem, point.logits)[free_indices, free_indices] for point in (before, after))
        largest_ratio = scipy.linalg.eigvalsh(stored, exact).max()
        assert 1 < largest_ratio <= np.exp(compute_logit_drift(problem, after, before.logits))
