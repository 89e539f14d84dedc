"""The metrics, compared with scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import logreg_jax as lj
from tests.support import make_formula_case

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("class_count", [2, 3])
def test_metrics_match_scikit_learn(class_count):
    params, X, y, row_options = make_formula_case(class_count)
    X[10:] = X[:10]  # Creates ties, which AUC counts as 1/2.
    z, weights = lj.logits(params, X), row_options["sample_weight"]
    proba = np.asarray(lj.predict_proba(params, X))
    score = proba[:, 1] if class_count == 2 else proba
    expected = {
        "log_loss": metrics.log_loss(y, proba, sample_weight=weights),
        "accuracy": metrics.accuracy_score(y, proba.argmax(axis=1), sample_weight=weights),
        "auc": metrics.roc_auc_score(y, score, sample_weight=weights, multi_class="ovr"),
        "brier": metrics.brier_score_loss(y, score, sample_weight=weights),
    }
    for name, value in expected.items():
        assert_allclose(getattr(lj.metrics, name)(z, y, weights), value, rtol=1e-12, err_msg=name)
