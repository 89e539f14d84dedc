"""The interior-point method for the L1 subproblem."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from logreg_jax.solvers.l1.interior_point import solve_by_interior_point
from logreg_jax.solvers.l1.subproblem import L1Subproblem

pytestmark = pytest.mark.default_flags


@pytest.mark.usefixtures("x64")
def test_solve_by_interior_point_satisfies_kkt_conditions():
    solve = jax.jit(solve_by_interior_point)
    for seed in range(5):
        rng = np.random.default_rng(seed)
        factor, theta = rng.normal(size=(10, 30)) * 10 ** rng.uniform(-2, 1, 30), rng.normal(size=30)
        l1, l2 = np.append(np.full(29, 0.3), 0), np.full(30, 1e-6 * (seed % 2))
        hessian, gradient = factor.T @ factor, rng.normal(size=10) @ factor
        direction = solve(L1Subproblem(gradient, theta, l1), hessian, l2, 10.0).direction
        solution, model_gradient = theta + direction, gradient + hessian @ direction + l2 * direction
        is_zero = solution == 0
        assert is_zero.sum() >= 15 and (abs(model_gradient) <= l1)[is_zero].all()
        assert_allclose((model_gradient + l1 * np.sign(solution))[~is_zero], 0, atol=1e-7)
