"""The estimators' parameters and attributes, and their use in scikit-learn's meta-estimators."""

import pickle

import jax
import numpy as np
import pandas
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import logreg_jax as lj
from tests.support import BINARY_X, BINARY_Y, GROUPED_COUNTS, GROUPED_X, GROUPED_Y, make_data

IRIS = load_iris(return_X_y=True)
X, Y = make_data(0, 60, 6)
CS = [1e-3, 0.1, 1.0, 1e3]


@pytest.fixture
def compilations():
    events = []

    def record_event(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_event)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator_class", [lj.LogisticRegression, lj.LogisticRegressionCV])
def test_estimator_checks_pass(estimator_class):
    check_estimator(estimator_class())


def test_iris_matches_published_probabilities():
    tutorial = lj.LogisticRegression(
        penalty="l2", C=1.0, class_weight=None, random_state=0, solver="saga", max_iter=100
    )
    with pytest.warns(ConvergenceWarning):
        tutorial.fit(*IRIS)
    assert_allclose(tutorial.predict_proba(IRIS[0][:2])[:, :2], [[0.98235, 0.017647], [0.95395, 0.046053]], atol=1e-3)
    assert tutorial.score(*IRIS) == pytest.approx(0.98667, abs=1e-5)
    optimum = lj.LogisticRegression().fit(*IRIS)
    published = [[0.9815835, 0.0184165, 1.4499e-8], [0.9713364, 0.0286636, 3.0193e-8]]
    assert_allclose(optimum.predict_proba(IRIS[0][:2]), published, 5e-5)


@pytest.mark.parametrize(
    ("options", "expected_coef"),
    [
        ({}, 0.627139024),
        ({"penalty": "l2", "C": 2}, 0.918775407),
        ({"alpha": 0.5}, 0.918775407),
        ({"C": 2, "alpha": 0.5, "solver": "newton-cd"}, 0.918775407),
        ({"penalty": "l1", "C": 2}, np.log(7 / 3)),
        ({"l1_ratio": 1, "C": 1.5}, np.log(7 / 4)),
        ({"penalty": "elasticnet", "l1_ratio": 0.5, "C": 4}, 1.242694770),
        ({"penalty": None}, np.log(6)),
        ({"penalty": "none", "C": 1.0}, np.log(6)),
        ({"alpha": 0}, np.log(6)),
        ({"penalty_factor": [0]}, np.log(6)),
    ],
)
def test_penalty_parameters_give_the_known_optimum(options, expected_coef):
    assert lj.LogisticRegression(**options).fit(BINARY_X, BINARY_Y).coef_[0, 0] == pytest.approx(expected_coef, 1e-8)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (lj.LogisticRegression(C=1.0, alpha=2), "C contradicts alpha"),
        (lj.LogisticRegression("l1", l1_ratio=0.0), "contradicts l1_ratio"),
        (lj.LogisticRegression(None, C=0.1), "contradicts C"),
        (lj.LogisticRegression("elasticnet"), "needs l1_ratio"),
        (lj.LogisticRegression("L3"), "penalty must be"),
        (lj.LogisticRegression(C=[1, 2]), "C has shape"),
        (lj.LogisticRegression(alpha=-1), "alpha contains negative"),
        (lj.LogisticRegressionCV(Cs=3, alphas=4), "Cs contradicts alphas"),
        (lj.LogisticRegressionCV(penalty="l2", l1_ratios=[0, 1]), "contradicts l1_ratios"),
    ],
)
def test_contradictory_parameters_raise(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(BINARY_X, BINARY_Y)


@pytest.mark.parametrize("features", [BINARY_X * 1e6, BINARY_X * 1e-6, BINARY_X + 1e4, BINARY_X + 1.7e9])
def test_unscaled_features_are_fitted_with_x64_disabled(features):
    assert_allclose(
        lj.LogisticRegression(None).fit(features, BINARY_Y).predict_proba(features)[[0, -1], 1], [0.2, 0.6], 1e-6
    )
    assert not jax.config.jax_enable_x64


def test_balanced_class_weight_counts_sample_weights():
    model = lj.LogisticRegression(None, class_weight="balanced").fit(GROUPED_X, GROUPED_Y, GROUPED_COUNTS)
    assert_allclose([model.coef_[0, 0], model.intercept_[0]], np.log([6, 3 / 8]))


def test_prediction_requires_offset_after_fit_with_offset():
    model = lj.LogisticRegression(None).fit(BINARY_X, BINARY_Y, offset=BINARY_X[:, 0])
    assert model.coef_[0, 0] == pytest.approx(np.log(6) - 1)
    assert_allclose(model.predict_proba(BINARY_X, BINARY_X[:, 0])[[0, -1], 1], [0.2, 0.6])
    with pytest.raises(ValueError, match="offset is required"):
        model.predict(BINARY_X)


def test_warm_start_reduces_n_iter():
    model = lj.LogisticRegression(warm_start=True).fit(X, Y)
    assert model.n_iter_[0] > 3 and model.fit(X, Y).n_iter_[0] == 1
    assert_allclose(model.fit(X[:, :3], Y).coef_, lj.LogisticRegression().fit(X[:, :3], Y).coef_)


def test_failed_fit_preserves_fitted_state():
    frame = pandas.DataFrame(X, columns=list("abcdef"))
    model = lj.LogisticRegression().fit(frame, Y)
    expected = model.predict_proba(frame)
    with pytest.raises(ValueError, match="one class"):
        model.fit(X[:, :2], 0 * Y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(frame), expected)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("bacdef")])


def test_grid_search_and_prediction_do_not_recompile(compilations):
    jax.jit(lambda x: x + 1)(1.0)
    assert compilations
    lj.LogisticRegression().fit(X, Y)
    compilations.clear()
    search = GridSearchCV(lj.LogisticRegression(), {"C": np.logspace(-2, 2, 20)}, cv=7).fit(X, Y)
    assert [len(search.predict_proba(X[:n])) for n in (1, 2, 3)] == [1, 2, 3]
    assert compilations == []


def test_estimator_works_in_meta_estimators():
    actual, expected = lj.LogisticRegression(), linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)
    for wrap_estimator in (lambda model: make_pipeline(StandardScaler(), model), CalibratedClassifierCV):
        assert_allclose(
            wrap_estimator(actual).fit(X, Y).predict_proba(X),
            wrap_estimator(expected).fit(X, Y).predict_proba(X),
            atol=1e-6,
        )
    for lasso in (lj.LogisticRegression("l1", C=0.3), lj.LogisticRegression(l1_ratio=1, C=0.3)):
        selector = SelectFromModel(lasso).fit(X, Y)
        assert_array_equal(selector.get_support(), selector.estimator_.coef_[0] != 0)


@pytest.mark.filterwarnings("ignore:The best C")
@pytest.mark.parametrize(
    "scoring", [None, "accuracy", "roc_auc", "neg_brier_score", "f1", get_scorer("average_precision")]
)
def test_cross_validation_equals_a_grid_search(scoring):
    model = lj.LogisticRegressionCV(Cs=CS, scoring=scoring)
    search = GridSearchCV(lj.LogisticRegression(), {"C": CS}, scoring=scoring or "neg_log_loss").fit(X, Y)
    model.fit(X, Y)
    assert_allclose(model.scores_.mean(axis=0)[0], search.cv_results_["mean_test_score"], 1e-3)
    assert model.C_ == search.best_params_["C"] == 1 / model.alpha_
    assert_allclose(model.coef_, search.best_estimator_.coef_, 1e-7)
    assert model.score(X, Y) == pytest.approx(get_scorer(scoring or "accuracy")(search, X, Y))


@pytest.mark.filterwarnings("ignore:The best C")
def test_custom_scorer_receives_weights_offsets_and_groups():
    def scorer(model, X, y, sample_weight):
        return -log_loss(y, model.predict_proba(X), sample_weight=sample_weight)

    row_options = {"sample_weight": 1 + np.arange(60) % 3, "offset": X[:, 0], "groups": np.arange(60) // 4}
    custom, compiled = (
        lj.LogisticRegressionCV(Cs=CS[:3], cv=GroupKFold(), scoring=scoring).fit(X, Y, **row_options)
        for scoring in (scorer, None)
    )
    assert_allclose(custom.scores_, compiled.scores_, 1e-5)


@pytest.mark.filterwarnings("ignore:The best C")
def test_refit_false_averages_the_best_coefficients_of_each_fold():
    model = lj.LogisticRegressionCV(alphas=3, l1_ratios=[0, 0.5], cv=StratifiedKFold(5), refit=False).fit(X, Y)
    assert_allclose([model.Cs_, 1 / model.alphas_], [[1e-4, 1, 1e4]] * 2)
    assert model.scores_.shape == model.n_iter_.shape == (5, 2, 3) and model.coefs_paths_.shape == (5, 2, 3, 1, 7)
    best = model.coefs_paths_.reshape(5, 6, 7)[range(5), model.scores_.reshape(5, 6).argmax(axis=1)]
    assert_allclose(np.append(model.coef_, model.intercept_), best.mean(axis=0))


def test_sparse_input_equals_dense():
    dense, sparse = (lj.LogisticRegression().fit(convert(X), Y) for convert in (np.array, scipy.sparse.coo_array))
    assert_allclose(sparse.predict_proba(scipy.sparse.csc_array(X)), dense.predict_proba(X), 1e-7)


@pytest.mark.filterwarnings("ignore:The best C")
def test_groups_are_routed_to_the_splitter():
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), lj.LogisticRegressionCV(Cs=CS, cv=GroupKFold()))
        folds = pipeline.fit(X, Y, groups=np.arange(60) // 12)[-1].sweep_.folds
    assert [len(set(fold.test // 12)) for fold in folds] == [1] * 5


@pytest.mark.parametrize("estimator_class", [lj.LogisticRegression, lj.LogisticRegressionCV])
def test_class_with_zero_sample_weight_gets_probability_zero(estimator_class):
    X, y = make_data(0, 60, 6, 3)
    with pytest.warns(UserWarning):
        proba = estimator_class().fit(X, y, sample_weight=1.0 * (y > 0)).predict_proba(X)
    assert proba[:, 0].max() < 1e-12 and (proba.argmax(axis=1) == y)[y > 0].mean() > 0.7
