"""Sampling weights, clusters, the null deviance and joint tests."""

import numpy as np
import pandas
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

import logreg_jax as lj
from logreg_jax.host.dataset import as_dataset
from logreg_jax.host.fitting import fit_dataset
from logreg_jax.inference import compute_inference
from tests.support import make_data

X, Y = make_data(1, 200, 4)
MULTICLASS_X, MULTICLASS_Y = make_data(2, 200, 4, 3)
WEIGHTS = np.random.default_rng(0).lognormal(size=200)
COUNTS, OFFSET, GROUPS = np.arange(200) % 3, np.sin(np.arange(200)), np.arange(200) // 8
ROWS = np.repeat(np.arange(200), COUNTS)


def fit_inference(X=X, y=Y, weights=None, offset=None, fit_intercept=True, **options):
    data = as_dataset(X, y, weights, offset, **options)
    fit = fit_dataset(data, C=np.inf, fit_intercept=fit_intercept)
    return compute_inference(data, fit, np.zeros(X.shape[1], bool), None, fit_intercept)


def compute_influence(coef, weights):
    design = sm.add_constant(X)
    p = expit(design @ coef)
    return np.linalg.solve(design.T * weights * p * (1 - p) @ design, design.T * weights * (Y - p)).T


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_sampling_weights_get_design_based_errors_at_any_scale(scale):
    inference = fit_inference(weights=scale * WEIGHTS)
    table = inference.summary()
    assert_allclose(table["std_err"], np.linalg.norm(compute_influence(table["coef"], WEIGHTS), axis=0), 1e-6)
    assert (table.attrs["weight_type"], table.attrs["covariance"]) == ("sampling", "sandwich")
    assert inference.n_observations == 200 and np.isnan([inference.aic, inference.null_deviance]).all()
    with pytest.warns(UserWarning, match="sampling weights are not counts"):
        assert inference.summary("classical")["std_err"].isna().all()


def test_weight_type_overrides_inference_from_the_weights():
    sampled = fit_inference(weights=COUNTS, weight_type="sampling").summary()
    assert_allclose(sampled["std_err"], fit_inference(weights=COUNTS / 7).summary()["std_err"], 1e-6)
    halved = fit_inference(weights=COUNTS / 2, weight_type="frequency").summary()
    assert_allclose(halved["std_err"], np.sqrt(2) * fit_inference(weights=COUNTS).summary()["std_err"], 1e-6)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_cluster_covariance_with_counts_and_offsets_matches_statsmodels(fit_intercept):
    groups = np.where(COUNTS == 0, 99, GROUPS)  # a group with no weight is not counted
    inference = fit_inference(X, Y, COUNTS, OFFSET, fit_intercept, groups=groups.astype(str))
    model = sm.Logit(Y[ROWS], sm.add_constant(X[ROWS]) if fit_intercept else X[ROWS], OFFSET[ROWS])
    expected = model.fit(disp=0, cov_type="cluster", cov_kwds={"groups": groups[ROWS]})
    assert_allclose(inference.covariances["cluster"], expected.cov_params(), 1e-6)
    assert_allclose(inference.summary()["p_value"], expected.pvalues, 1e-5)
    assert_allclose(inference.summary("classical")["std_err"], model.fit(disp=0).bse, 1e-6)


def test_multiclass_cluster_covariance_and_joint_test_match_statsmodels():
    inference = fit_inference(MULTICLASS_X, MULTICLASS_Y, groups=GROUPS)
    model = sm.MNLogit(MULTICLASS_Y, sm.add_constant(MULTICLASS_X))
    expected = model.fit(disp=0, cov_type="cluster", cov_kwds={"groups": GROUPS})
    assert_allclose(inference.summary("cluster")["std_err"], expected.bse.T.ravel(), 1e-6)
    indices = [1, 3, 6, 8]
    coef, matrix = expected.params.T.ravel()[indices], expected.cov_params()[np.ix_(indices, indices)]
    assert_allclose(inference.test_terms(["x0", "x2"])[:2], [coef @ np.linalg.solve(matrix, coef), 4], 1e-6)


@pytest.mark.parametrize("features", [X, X + 1e6, scipy.sparse.csr_array(X)], ids=["dense", "shifted", "sparse"])
def test_cluster_covariance_with_sampling_weights_matches_the_closed_form(features):
    table = fit_inference(features, weights=WEIGHTS, groups=GROUPS).summary()
    influence = compute_influence(fit_inference(weights=WEIGHTS).estimates[0], WEIGHTS).reshape(25, 8, 5).sum(axis=1)
    assert_allclose(table["std_err"][1:], np.linalg.norm(influence, axis=0)[1:] * np.sqrt(25 / 24 * 199 / 195), 1e-6)


def test_cluster_covariance_requires_enough_groups():
    with pytest.raises(ValueError, match="groups="):
        fit_inference().summary("cluster")
    with pytest.warns(UserWarning, match="at least 2 groups"):
        assert fit_inference(groups=np.zeros(200)).summary()["std_err"].isna().all()
    with pytest.warns(UserWarning, match="only 3 groups"):
        assert np.isnan(fit_inference(groups=GROUPS % 3).test_terms(["x0", "x1", "x2"]).p_value)


@pytest.mark.parametrize("offset", [None, OFFSET], ids=["no-offset", "offset"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_null_deviance_matches_statsmodels(offset, fit_intercept):
    model = sm.Logit(Y[ROWS], np.ones(len(ROWS)), None if offset is None else offset[ROWS])
    expected = -2 * (model.fit(disp=0).llf if fit_intercept else model.loglike(np.zeros(1)))
    table = fit_inference(X, Y, COUNTS, offset, fit_intercept).summary()
    assert table.attrs["null_deviance"] == pytest.approx(expected, rel=1e-9)


def test_multiclass_null_deviance_with_offsets_matches_direct_minimisation():
    offset = np.outer(OFFSET, [1, -2, 0])

    def compute_deviance(intercept):
        return -2 * log_softmax(offset + intercept, axis=1)[np.arange(200), MULTICLASS_Y].sum()

    actual = fit_inference(MULTICLASS_X, MULTICLASS_Y, offset=offset).null_deviance
    assert actual == pytest.approx(minimize(compute_deviance, np.zeros(3)).fun, rel=1e-9)


@pytest.mark.parametrize(("covariance", "cov_type"), [(None, "nonrobust"), ("sandwich", "HC0")])
def test_joint_test_matches_statsmodels(covariance, cov_type):
    inference = fit_inference(pandas.DataFrame(X, columns=["age", "port=C", "portion", "port=Q"]))
    fitted = sm.Logit(Y, sm.add_constant(X)).fit(disp=0, cov_type=cov_type)
    expected = fitted.wald_test(np.eye(5)[[2, 4]], scalar=True)
    for terms in ("port", ["port=Q", "port=C", "port=Q"]):
        assert_allclose(inference.test_terms(terms, covariance), [expected.statistic, 2, expected.pvalue], 1e-6)


def test_joint_test_reports_unknown_terms_and_withheld_covariance():
    for terms, message in (("x9", "'x9'"), ([], "empty"), (1, "has 1")):
        with pytest.raises(ValueError, match=message):
            fit_inference().test_terms(terms)
    with pytest.warns(UserWarning, match="penalty biases"):
        assert np.isnan(lj.LogisticRegression().fit(X, Y).inference_.test_terms("x0").statistic)


def test_bootstrap_of_clusters_equals_bootstrap_of_their_rows():
    """Each cluster is two copies of one row."""
    rows = np.arange(200) // 2
    clustered = lj.bootstrap(X[rows], Y[rows], 50, groups=rows)
    expected = lj.bootstrap(X[rows], Y[rows], 50, sample_weight=np.tile([2, 0], 100), weight_type="sampling")
    assert_allclose(clustered.params.coef, expected.params.coef, atol=1e-5)
    assert (clustered.n_groups, clustered.weight_type, expected.weight_type) == (100, "frequency", "sampling")


def test_bootstrap_weight_type_decides_the_resampled_unit():
    def compute_errors(**options):
        return lj.bootstrap(X, Y, 50, C=np.inf, **options).summary()["std_err"]

    by_row = compute_errors()
    assert_allclose(compute_errors(sample_weight=np.full(200, 100), weight_type="sampling"), by_row, 1e-4)
    assert_allclose(compute_errors(sample_weight=np.full(200, 100.5)), by_row, 1e-4)
    expected = fit_inference().summary("sandwich")["std_err"] / np.sqrt(100.5)
    assert_allclose(compute_errors(sample_weight=np.full(200, 100.5), weight_type="frequency"), expected, 0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": np.zeros(200)}, "number of groups"),
        ({"groups": np.where(Y, np.nan, 1)}, "groups contains NaN"),
        ({"sample_weight": np.full(200, 1e30)}, "weight_type='sampling'"),
    ],
)
def test_bootstrap_rejects_units_that_cannot_be_resampled(options, message):
    with pytest.raises(ValueError, match=message):
        lj.bootstrap(X, Y, 50, **options)


def test_labelled_penalty_factors_are_aligned_in_bootstrap_and_sweep():
    frame, factors = pandas.DataFrame(X, columns=list("abcd")), pandas.Series({"d": 1, "c": 2, "b": 3, "a": 0})
    for run_fit in (
        lambda factor: lj.bootstrap(frame, Y, 50, penalty_factor=factor),
        lambda factor: lj.sweep(frame, Y, [0.1], penalty_factor=factor),
    ):
        assert_array_equal(run_fit(factors).params.coef, run_fit([0, 3, 2, 1]).params.coef)
