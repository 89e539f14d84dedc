"""Each L1 method, on problems where a truncated inner solve would report convergence too early."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import logreg_jax as lj
from logreg_jax.solvers.base import Solver, static
from logreg_jax.solvers.newton.column_descent import ColumnDescent
from logreg_jax.solvers.newton.matrix_free import MatrixFree
from logreg_jax.solvers.newton.stored_hessian import StoredHessian
from logreg_jax.sweeps.execution.executor import DEFAULT_TOL
from tests.support import compute_kkt_violation, compute_objective, make_data

pytestmark = pytest.mark.default_flags


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SingleMethodSolver(Solver):
    method: object = static(None)
    name = "only"

    def get_methods(self, workload):
        return (self.method,)


STORED_HESSIAN, COLUMN_DESCENT = SingleMethodSolver(StoredHessian(1)), SingleMethodSolver(ColumnDescent())
parametrize_solver = pytest.mark.parametrize(
    "solver", [STORED_HESSIAN, COLUMN_DESCENT, SingleMethodSolver(MatrixFree())], ids=lambda solver: solver.method.name
)


def compute_l1_excess(result, X, y, C):
    with jax.enable_x64(True):
        optimal_objective = float(lj.fit(X, y, C=C, l1_ratio=1, solver=STORED_HESSIAN).objective)
    return (
        compute_objective(jax.tree.map(lambda part: np.asarray(part, float), result.params), X, y, C, 1)
        / optimal_objective
        - 1
    )


@parametrize_solver
def test_l1_method_converges_from_a_saturated_coefficient(solver):
    X, y = make_data(0, 600, 40)
    X[:, 0] = (np.arange(600) < 10) & (y == 1)
    optimum = lj.fit(X, y, C=100, l1_ratio=1, solver=STORED_HESSIAN).params
    saturated_init = optimum._replace(coef=optimum.coef.at[0].set(200))
    result = lj.fit(scipy.sparse.csr_array(X), y, C=100, l1_ratio=1, solver=solver, init=saturated_init)
    assert compute_l1_excess(result, X, y, 100) < 1e-6


@parametrize_solver
@pytest.mark.parametrize("difference", [1e-2, 1e-3, 1e-4])
def test_l1_method_selects_the_better_of_two_nearly_equal_columns(solver, difference):
    for seed in range(4):
        X, y = make_data(seed, 600, 40)
        X[:, 0] += 2 * y
        X[:, 1] = X[:, 0] + difference * X[:, 1]
        optimum = lj.fit(X, y, C=0.1, l1_ratio=1, solver=STORED_HESSIAN).params
        swapped_init = optimum._replace(coef=optimum.coef.at[:2].set(optimum.coef[1::-1]))
        result = lj.fit(X, y, C=0.1, l1_ratio=1, solver=solver, init=swapped_init, tol=DEFAULT_TOL[np.float32])
        assert compute_l1_excess(result, X, y, 0.1) < 1e-6


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("class_count", "convert"), [(2, scipy.sparse.csr_array), (3, np.asarray)])
def test_column_descent_is_optimal_on_ill_conditioned_features(class_count, convert):
    X, y = make_data(0, 70, 40, class_count)
    X = np.cumsum(X, axis=1) / 7
    result = lj.fit(convert(X), y, C=300, l1_ratio=1, solver=COLUMN_DESCENT)
    assert compute_kkt_violation(result.params, X, y, C=300, l1_ratio=1) < 1e-6


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_vmapped_column_descent_accepts_a_constant_sparse_matrix(fit_intercept):
    (X, y), Cs = make_data(0, 60, 30, 3, density=0.2), np.array([0.3, 1, 3])
    options = {"l1_ratio": 0.5, "fit_intercept": fit_intercept}
    batch = jax.jit(jax.vmap(lambda C: lj.fit(scipy.sparse.csr_array(X), y, C=C, solver=COLUMN_DESCENT, **options)))(Cs)
    for coef, C in zip(batch.params.coef, Cs, strict=True):
        assert_allclose(coef, lj.fit(X, y, C=C, **options).params.coef, atol=1e-6)
