"""A converged fit is within 1e-6 of the optimum, also on ill-conditioned data."""

import jax
import numpy as np
import pytest
from scipy.special import expit

import logreg_jax as lj
from tests.support import BINARY_X, BINARY_Y, compute_excess, compute_kkt_violation, make_repeated_rows

pytestmark = pytest.mark.default_flags


@pytest.mark.filterwarnings("ignore::logreg_jax.ConvergenceWarning")
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("kind", ["powers of the year", "nearly equal columns"])
def test_float32_fit_is_optimal_or_not_converged(kind, l1_ratio):
    statuses = set()
    for seed, C in np.ndindex(8, 2):
        rng, C = np.random.default_rng(seed), [1e-7, 1e5][C]
        year, noise = rng.integers(1990, 2020, 120), rng.normal(size=120)
        y = (rng.random(120) < expit(0.5 - ((year - 2005) / 9) ** 2 + noise)).astype(int)
        columns = [year, year**2] if kind == "powers of the year" else [year - 2005, year - 2005 + 1e-3 * noise]
        X = np.column_stack(columns).astype(np.float32)
        result = lj.fit(X, y, C=C, l1_ratio=l1_ratio)
        statuses.add(bool(result.converged))
        assert not result.converged or compute_excess(result.params, X.astype(float), y, C=C, l1_ratio=l1_ratio) < 1e-6
    assert statuses == {True, False}


def test_convergence_warning_suggests_float64_only_in_float32():
    for enable_x64 in (False, True):
        with jax.enable_x64(enable_x64), pytest.warns(lj.ConvergenceWarning) as warning_records:
            lj.fit(BINARY_X, BINARY_Y, C=100, max_iter=1)
        assert ("64" in str(warning_records[0].message)) != enable_x64


def test_estimator_converges_after_a_step_that_saturates_logits():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = np.column_stack([rng.random((400, 3)) < 0.008, rng.normal(size=(400, 4))])
        y = np.where(X[:, 3] > np.sort(X[:, 3])[-6], 2, X[:, 4:].sum(axis=1) > 0)
        weights = 10 ** rng.uniform(0, 6, 400)
        model = lj.LogisticRegression(l1_ratio=1).fit(X, y, weights)
        params = lj.Params(model.coef_, model.intercept_)
        assert compute_kkt_violation(params, X, y, l1_ratio=1, sample_weight=weights) < 1e-5


@pytest.mark.usefixtures("x64")
def test_unconverged_fit_is_retried_with_the_robust_method():
    methods = set()
    for seed in range(4):
        X, y = make_repeated_rows(seed, 600)
        result = lj.fit(X, y, C=100, l1_ratio=0.1)
        methods.add(result.solver)
        assert compute_kkt_violation(result.params, X, y, C=100, l1_ratio=0.1) < 1e-5
    assert "newton" in methods
