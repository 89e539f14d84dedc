"""Out-of-fold predictions of a ``SweepResult``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import logreg_jax as lj
from tests.support import make_data


def test_predict_out_of_fold_reproduces_the_held_out_scores():
    X, y = make_data(0, 60, 6)
    result = lj.sweep(X, y, [1e3, 1e-3, 0.1, 1.0], select="1se", refit=False)
    losses = -np.log(result.predict_out_of_fold(X)[np.arange(60), y])
    assert_allclose(
        [losses[rows].mean() for _, rows in result.folds], result.scores["log_loss"][:, *result.selected], 1e-5
    )
    with pytest.raises(ValueError, match="rows that were swept"):
        result.predict_out_of_fold(X[:50])
