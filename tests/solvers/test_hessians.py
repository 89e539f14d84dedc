"""The Hessian of the loss, compared with autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from logreg_jax import design
from logreg_jax.losses import as_targets
from logreg_jax.solvers.linalg.hessians import compute_hessian
from logreg_jax.solvers.problem import Problem

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(("logit_count", "column_count"), [(1, 5), (3, 9), (3, 4), (6, 5)])
def test_compute_hessian_matches_autodiff(logit_count, column_count):
    rng = np.random.default_rng(0)
    U, theta = rng.normal(size=(40, column_count)), rng.normal(size=(logit_count, column_count))
    targets = as_targets(jnp.arange(40) % max(logit_count, 2), logit_count, float)
    problem = Problem(design.DenseDesign.from_rows(jnp.asarray(U)), targets, jnp.asarray(rng.random(40)), None, None, 0)
    expected = jax.jit(jax.hessian(lambda theta: problem.loss(problem.logits(theta))))(theta)
    hessian = jax.jit(compute_hessian)(problem, theta @ U.T)
    assert_allclose(hessian, expected.reshape(hessian.shape), atol=1e-12)
