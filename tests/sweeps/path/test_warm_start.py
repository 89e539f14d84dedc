"""Extrapolation of warm starts along a path."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from logreg_jax.sweeps.path.warm_start import WarmStartState, extrapolate

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(
    ("log_Cs", "target_log_C", "expected"),
    [
        ([3, 2.1, 1], 3.8, 3.8**2),
        ([3, 2, np.nan], 4, 14),
        ([3, 2, 2], 4, 14),
        ([3, 3, 2], 4, 9),
        ([3, 2.99, 2.98], 4, 9),
        ([3, 0, -3], 6, 9),
    ],
    ids=["parabola", "too few", "old repeat", "new repeat", "too close", "too far"],
)
def test_extrapolate_uses_the_highest_stable_degree(log_Cs, target_log_C, expected):
    state = WarmStartState(jnp.array(log_Cs, float) ** 2, None, jnp.array(log_Cs, float), None)
    assert_allclose(extrapolate(state.thetas, state.compute_weights(target_log_C)), expected)


def test_is_oscillating_flags_a_feature_that_oscillates_in_any_class():
    # The columns are a large oscillation, a small oscillation and a steep monotone trend.
    coefficients = [[-8.0, 1.00, 9.0], [-9.0, 1.05, 4.0], [-8.2, 1.01, 1.0]]
    thetas = jnp.stack([jnp.array(coefficients), jnp.zeros((3, 3))], axis=1)
    assert WarmStartState(thetas, None, jnp.arange(3.0), None).is_oscillating.tolist() == [[True, False, False]]
