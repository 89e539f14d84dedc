"""The estimators against scikit-learn's, on the conventions that decide which model is selected."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.metrics import get_scorer, make_scorer, recall_score
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, TimeSeriesSplit, cross_validate

import logreg_jax as lj
from tests.support import make_data

pytestmark = pytest.mark.filterwarnings("ignore:The best C", "ignore::FutureWarning")
X, Y = make_data(0, 60, 6)
MULTICLASS_X, MULTICLASS_Y = make_data(0, 60, 6, 3)
TEXT_Y = np.array(["no", "yes"])[Y]
WEIGHTS = 1.0 + np.arange(60) % 3
ALPHAS = [300.0, 30.0, 1.0, 0.01]


def fit_with_reference(options, X, y, **fit_params):
    """Fit this package's estimator and scikit-learn's with the same parameters."""
    expected = linear_model.LogisticRegressionCV(
        **{"alphas": ALPHAS, "solver": "newton-cd-gram", "tol": 1e-10} | options
    )
    actual = lj.LogisticRegressionCV(**expected.get_params())
    return actual.fit(X, y, **fit_params), expected.fit(X, y, **fit_params)


def assert_same_selection(actual, expected):
    assert_allclose(actual.scores_, expected.scores_, atol=1e-5)
    assert (actual.alpha_, actual.l1_ratio_) == pytest.approx((expected.alpha_, expected.l1_ratio_), 1e-12)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-4)


@pytest.mark.parametrize("y", [Y + 1, TEXT_Y], ids=["1 and 2", "text"])
@pytest.mark.parametrize(
    "scoring", ["recall", "f1", "average_precision", lambda model, X, y: recall_score(y, model.predict(X))]
)
def test_last_class_is_positive(scoring, y):
    assert_same_selection(*fit_with_reference({"scoring": scoring}, X, y))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scoring": "accuracy", "alphas": [0.01, 0.011, 0.012, 0.013]},
        {"scoring": "accuracy", "alphas": [1e3, 1e4, 1e5, 1e6], "l1_ratios": [0, 0.5]},
        {"scoring": "neg_log_loss", "class_weight": "balanced", "cv": KFold(5)},
        {"scoring": "f1", "class_weight": {0: 1, 1: 5}},
        {"scoring": "neg_log_loss", "refit": False},
        {"scoring": "roc_auc", "refit": False},
        {"scoring": "neg_log_loss", "refit": False, "alphas": 10, "Cs": [0.01, 0.3, 3, 100]},
    ],
)
@pytest.mark.parametrize("sample_weight", [None, WEIGHTS], ids=["unweighted", "weighted"])
def test_selection_equals_scikit_learn(options, sample_weight):
    assert_same_selection(*fit_with_reference(options, X, Y, sample_weight=sample_weight))


def test_scorer_receives_classes_absent_from_the_test_fold():
    test_rows = np.flatnonzero(MULTICLASS_Y > 0)[:12]
    options = {"scoring": get_scorer("neg_log_loss"), "cv": [(np.setdiff1d(np.arange(60), test_rows), test_rows)]}
    assert_same_selection(*fit_with_reference(options, MULTICLASS_X, MULTICLASS_Y))


def test_explicit_pos_label_and_score_use_the_original_labels():
    scorer = make_scorer(recall_score, pos_label="no")
    actual = lj.LogisticRegressionCV(alphas=ALPHAS, scoring=scorer).fit(X, TEXT_Y)
    assert_allclose(actual.scores_, lj.LogisticRegressionCV(alphas=ALPHAS, scoring="recall").fit(X, 1 - Y).scores_)
    assert actual.score(X, TEXT_Y) == recall_score(TEXT_Y, actual.predict(X), pos_label="no")
    actual.set_params(scoring="recall")
    assert actual.score(X, TEXT_Y) == recall_score(TEXT_Y, actual.predict(X), pos_label="yes")


def test_refit_false_skips_the_refit(monkeypatch):
    monkeypatch.delattr("logreg_jax.estimators.cross_validated.refit_selected_point")
    model = lj.LogisticRegressionCV(alphas=ALPHAS, refit=False).fit(X, Y)
    assert model.sweep_.best is None and model.status_ == lj.Status.CONVERGED
    with pytest.warns(UserWarning, match="average over folds"):
        assert_allclose(model.summary()["coef"][1:], model.coef_[0])


@pytest.mark.parametrize(("X", "y"), [(X, Y), (MULTICLASS_X, MULTICLASS_Y)], ids=["binary", "multiclass"])
def test_legacy_attributes_match_scikit_learn(X, y):
    actual, expected = fit_with_reference({"scoring": "neg_brier_score", "use_legacy_attributes": True}, X, y)
    assert actual.n_iter_.shape == expected.n_iter_.shape and actual.scores_.keys() == expected.scores_.keys()
    assert_allclose(actual.alpha_, expected.alpha_, strict=True)
    for label in expected.scores_:
        assert_allclose(actual.scores_[label], expected.scores_[label], atol=1e-5)
        assert_allclose(actual.coefs_paths_[label], expected.coefs_paths_[label], atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"C": 0.1}, {"alpha": 7.0}])
def test_single_estimator_takes_the_parameters_of_scikit_learn(options):
    expected = linear_model.LogisticRegression(solver="newton-cd-gram", tol=1e-10, **options).fit(X, Y)
    assert_allclose(lj.LogisticRegression(**expected.get_params()).fit(X, Y).coef_, expected.coef_, atol=1e-7)


@pytest.mark.parametrize("weight_request", [False, True, "test_weight"])
def test_metadata_is_routed_to_the_scorer_and_the_splitter(weight_request):
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = get_scorer("neg_log_loss").set_score_request(sample_weight=weight_request)
        options = {"scoring": scorer, "cv": GroupKFold().set_split_request(groups="site")}
        score_params = {"test_weight": WEIGHTS[::-1]} if weight_request == "test_weight" else {}
        actual, expected = fit_with_reference(
            options, X, Y, sample_weight=WEIGHTS, site=np.arange(60) // 4, **score_params
        )
        assert_same_selection(actual, expected)
        assert actual.score(X, Y, **score_params) == pytest.approx(expected.score(X, Y, **score_params))
        with pytest.raises(TypeError, match="unknown"):
            actual.fit(X, Y, unknown=1)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        actual.fit(X, Y, site=np.arange(60))


def test_named_scorer_gets_the_routed_weights():
    model, folds = lj.LogisticRegressionCV(alphas=ALPHAS, scoring="f1"), [(np.arange(60), np.arange(60))]
    expected = clone(model).fit(X, Y, WEIGHTS)
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True)
        result = cross_validate(model, X, Y, cv=folds, params={"sample_weight": WEIGHTS}, return_estimator=True)
    assert_array_equal(result["estimator"][0].scores_, expected.scores_)
    assert result["test_score"][0] == expected.score(X, Y, WEIGHTS)


def test_scorer_without_a_weight_argument_raises_or_warns():
    model = lj.LogisticRegressionCV(alphas=ALPHAS, scoring=lambda model, X, y: model.score(X, y))
    with pytest.raises(ValueError, match="sample_weight argument"):
        model.fit(X, Y, WEIGHTS)
    with pytest.warns(UserWarning, match="class_weight does not weight"):
        model.set_params(class_weight="balanced").fit(X, Y)


def test_sparsify_and_densify_preserve_predictions():
    model = lj.LogisticRegression(warm_start=True).fit(X, Y)
    coef, expected = model.coef_, model.predict_proba(X)
    assert scipy.sparse.issparse(model.sparsify().coef_)
    assert_array_equal(model.predict_proba(X), expected)
    assert_array_equal(model.densify().coef_, coef, strict=True)
    assert model.sparsify().fit(X, Y).n_iter_[0] == 1


@pytest.mark.filterwarnings("ignore:Class 0 is absent")
@pytest.mark.parametrize("model", [lj.LogisticRegression(), lj.LogisticRegressionCV(Cs=[1.0])])
def test_class_with_zero_class_weight_gets_probability_zero(model):
    model = clone(model).set_params(class_weight={0: 0})
    for features, labels in ((X, Y), (MULTICLASS_X, MULTICLASS_Y)):
        with pytest.warns(lj.ConvergenceWarning, match="no finite optimum"):
            probabilities = model.fit(features, labels).predict_proba(features)
        assert probabilities[:, 0].max() < 1e-12 and model.status_ == lj.Status.NO_FINITE_OPTIMUM
    # Two symmetric coefficient vectors have half the L2 penalty of their difference.
    expected = lj.LogisticRegression(C=2).fit(features[labels > 0], labels[labels > 0])
    assert_allclose(probabilities[:, 1:], expected.predict_proba(features), atol=1e-5)


def test_zero_max_iter_returns_the_initial_coefficients():
    model = lj.LogisticRegression(warm_start=True).fit(X, Y)
    coef = model.coef_.copy()
    for candidate, expected in ((model, coef), (clone(model), 0), (lj.LogisticRegressionCV(alphas=ALPHAS), 0)):
        with pytest.warns(lj.ConvergenceWarning, match="max_iter"):
            candidate.set_params(max_iter=0).fit(X, Y)
        assert_array_equal(candidate.coef_, expected)
        assert not candidate.n_iter_.any() and candidate.status_ == lj.Status.MAX_ITER


def test_selection_falls_back_to_unconverged_points():
    with pytest.warns(lj.ConvergenceWarning):
        model = lj.LogisticRegressionCV(alphas=[1.0, 0.3, 0.1, 0.01], max_iter=1).fit(X, Y)
    assert model.alpha_ == model.alphas_[model.scores_.mean(axis=0).argmax()]


@pytest.mark.parametrize("model", [lj.LogisticRegression(), lj.LogisticRegressionCV(alphas=ALPHAS)])
def test_pickle_without_weight_type_can_be_cloned_and_refitted(model):
    model = clone(model).fit(X, Y)
    del model.weight_type
    loaded = pickle.loads(pickle.dumps(model))
    assert repr(loaded) == repr(clone(loaded)) and loaded.get_params()["weight_type"] is None
    assert_array_equal(loaded.fit(X, Y).coef_, model.coef_)


def test_weight_type_describes_the_sample_weights_only():
    model = lj.LogisticRegressionCV(alphas=ALPHAS, class_weight="balanced")
    assert model.fit(X, Y).sweep_.weight_type == model.inference_.weight_type == "frequency"
    assert model.set_params(weight_type="sampling").fit(X, Y, WEIGHTS).sweep_.weight_type == "sampling"


@pytest.mark.filterwarnings("ignore:.*is undefined")
def test_refit_false_rejects_folds_without_scores():
    with pytest.raises(ValueError, match="NaN on the held-out rows"):
        lj.LogisticRegressionCV(alphas=ALPHAS, scoring=lambda *_: np.nan, refit=False).fit(X, Y)


@pytest.mark.parametrize("refit", [True, False])
def test_leave_one_out_auc_selects_by_the_pooled_score(refit):
    model = lj.LogisticRegressionCV(alphas=ALPHAS, cv=LeaveOneOut(), scoring="roc_auc", refit=refit).fit(X[:30], Y[:30])
    expected = lj.sweep(X[:30], Y[:30], model.Cs_, cv=LeaveOneOut(), scoring="auc", refit=False)
    assert (model.C_, model.sweep_.best_C_1se) == pytest.approx((expected.best_C, expected.best_C_1se))


@pytest.mark.filterwarnings("ignore:Class 1 is absent")
def test_one_standard_error_rule_omits_a_fold_that_trains_on_one_class():
    y, Cs = np.where(np.arange(60) < 10, 0, Y), np.logspace(2, -4, 25)
    model = lj.LogisticRegressionCV(Cs=Cs, cv=TimeSeriesSplit(5), scoring="accuracy", select="1se").fit(X, y)
    scores = model.scores_[1:, 0]
    mean, error = scores.mean(axis=0), scores.std(axis=0, ddof=1) / 2
    assert Cs[mean >= mean.max() - error[mean.argmax()]].min() == model.C_
