"""Standard errors and Wald tests, compared with statsmodels."""

import numpy as np
import pandas
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import logreg_jax as lj
from tests.support import GROUPED_COUNTS, GROUPED_X, GROUPED_Y, make_data

X, Y = make_data(1, 200, 4, scaled=False)
FRAME = pandas.DataFrame(X, columns=["a", "b", "c", "d"])
STATSMODELS_COV_TYPES = {"classical": "nonrobust", "sandwich": "HC0"}


def test_summary_of_grouped_counts_matches_known_values():
    table = lj.LogisticRegression(None).fit(GROUPED_X, GROUPED_Y, GROUPED_COUNTS).summary()
    assert table.index.tolist() == ["intercept", "x0"]
    assert_allclose(table["std_err"], [1.118034, 1.443376], 1e-6)
    assert_allclose(table["odds_ratio"], [1 / 4, 6])


@pytest.mark.parametrize("covariance", STATSMODELS_COV_TYPES)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_binary_summary_with_counts_and_offsets_matches_statsmodels(covariance, fit_intercept):
    counts, offset = np.arange(200) % 3, np.sin(np.arange(200))
    table = (
        lj.LogisticRegression(None, fit_intercept=fit_intercept)
        .fit(FRAME, Y, counts, offset)
        .summary(covariance, level=0.9)
    )
    rows = np.repeat(np.arange(200), counts)
    reference_fit = sm.Logit(Y[rows], sm.add_constant(X[rows]) if fit_intercept else X[rows], offset[rows])
    reference_fit = reference_fit.fit(disp=0, cov_type=STATSMODELS_COV_TYPES[covariance])
    expected = np.column_stack(
        [
            reference_fit.params,
            reference_fit.bse,
            reference_fit.tvalues,
            reference_fit.pvalues,
            reference_fit.conf_int(0.1),
        ]
    )
    assert_allclose(table[["coef", "std_err", "z", "p_value", "lower", "upper"]], expected, 1e-6)
    assert_allclose(
        [table.attrs[name] for name in ("log_likelihood", "aic", "bic")],
        [reference_fit.llf, reference_fit.aic, reference_fit.bic],
    )


@pytest.mark.parametrize("covariance", STATSMODELS_COV_TYPES)
def test_multiclass_summary_matches_statsmodels_for_each_reference_class(covariance):
    X, y = make_data(2, 200, 4, 3, scaled=False)
    model = lj.LogisticRegression(None).fit(X, np.array(list("pqr"))[y])
    for reference, codes in ((None, y), ("q", np.array([1, 0, 2])[y])):
        table = model.summary(covariance, reference=reference)
        reference_fit = sm.MNLogit(codes, sm.add_constant(X)).fit(disp=0, cov_type=STATSMODELS_COV_TYPES[covariance])
        assert_allclose(
            table[["coef", "std_err"]].T, [reference_fit.params.T.ravel(), reference_fit.bse.T.ravel()], 1e-6
        )
        assert table.attrs["bic"] == pytest.approx(reference_fit.bic)
    assert table.index[[0, -1]].tolist() == [("p", "intercept"), ("r", "x3")]


def test_standard_errors_are_invariant_to_a_feature_shift():
    expected, actual = (lj.LogisticRegression(None).fit(X + shift, Y).summary()["std_err"][1:] for shift in (0, 1e6))
    assert_allclose(actual, expected, 1e-6)


@pytest.mark.filterwarnings("ignore:The fit did not converge")
@pytest.mark.parametrize(
    ("options", "frame", "reason"),
    [
        ({"penalty": "l2", "penalty_factor": [0, 1, 0, 1]}, FRAME, "penalty biases the coefficients of b, d "),
        ({}, FRAME.assign(d=FRAME.a - 3 * FRAME.c), "collinear or constant columns: a, c, d\\."),
        ({}, FRAME.assign(d=5.0), "constant columns: d\\."),
        ({}, FRAME.assign(c=Y), "separation: c can"),
        ({}, FRAME.assign(c=(2 * Y - 1) * (1 + np.arange(200) % 7)), "separation: c can"),
        ({}, FRAME.assign(d=Y * (np.arange(200) < 12)), "separation: d can"),
        ({"solver": "lbfgs", "tol": 1e-3}, FRAME.assign(d=Y * (np.arange(200) < 12)), "separation: d can"),
        ({"max_iter": 2}, FRAME.assign(d=Y * (np.arange(200) < 12)), "separation: d can"),
        ({"max_iter": 1}, FRAME, "did not converge"),
        ({"class_weight": {1: 3}}, FRAME, "only covariance='sandwich'"),
    ],
)
def test_summary_withholds_invalid_statistics_with_a_warning(options, frame, reason):
    model = lj.LogisticRegression(**{"penalty": None} | options).fit(frame, Y)
    with pytest.warns(UserWarning, match=reason):
        table = model.summary()
    assert table[["std_err", "z", "p_value", "lower", "upper"]].isna().all(axis=None)


def test_sandwich_covariance_with_class_weights_matches_the_closed_form():
    model = lj.LogisticRegression(None, class_weight={1: 3}).fit(X, Y)
    U, p, w = sm.add_constant(X), model.predict_proba(X)[:, 1], 1 + 2 * Y
    influence = np.linalg.solve(U.T * w * p * (1 - p) @ U, U.T * w * (p - Y))
    assert_allclose(model.summary("sandwich")["std_err"], np.sqrt((influence**2).sum(axis=1)), 1e-6)
