"""The bootstrap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import logreg_jax as lj
from tests.support import GROUPED_COUNTS, GROUPED_X, GROUPED_Y, make_data


def test_bootstrap_with_frequency_weights_matches_sandwich_errors():
    result = lj.bootstrap(GROUPED_X, GROUPED_Y, 1000, C=np.inf, sample_weight=100 * GROUPED_COUNTS)
    table = result.summary()
    assert_allclose(table["std_err"], [0.1118034, 0.1443376], 0.07)
    assert_allclose(table[["lower", "upper"]].mean(axis=1), np.log([1 / 4, 6]), 0.02)


def test_bootstrap_is_reproducible_and_selects_informative_features():
    X, y = make_data(3, 200, 12)
    first, second = (lj.bootstrap(X, y, 50, C=0.05, l1_ratio=1) for _ in range(2))
    assert_array_equal(first.params.coef, second.params.coef)
    selected = first.summary()["selected"].to_numpy()[1:]
    assert selected[:5].max() == 1 and selected[5:].mean() < 0.2


def test_failed_resamples_are_counted_and_excluded():
    with pytest.warns(lj.ConvergenceWarning, match=r"\d+ of 1000 resamples have no fit"):
        result = lj.bootstrap(GROUPED_X, GROUPED_Y, 1000, C=np.inf, sample_weight=GROUPED_COUNTS)
    assert result.summary()["upper"].max() < 5
