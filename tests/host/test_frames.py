"""Data frames, labelled penalty factors and masked arrays, through every interface."""

import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import logreg_jax as lj
from logreg_jax.host.dataset import as_dataset, as_features, as_penalty_factor
from tests.support import make_data

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.filterwarnings("ignore:The best C")]
X, Y = make_data(0, 60, 4)
X[:, 1], X[:, 2] = X[:, 1] > 0, X[:, 2].round()
NAMES = ["nse", "tocsr", "dtype", "sparse"]
FRAME = pd.DataFrame(X, columns=NAMES)
PARAMS = lj.Params(np.array([0.5, -1.0, 0.2, 0.1]), np.array(0.3))
FIT_FUNCTIONS = {
    "fit": lambda X, y=Y, **options: lj.fit(X, y, **options).params.coef,
    "sweep": lambda X, y=Y, **options: lj.sweep(X, y, [1.0], **options).best.params.coef,
    "bootstrap": lambda X, y=Y, **options: lj.bootstrap(X, y, 2, **options).estimate.coef,
    "estimator": lambda X, y=Y, **options: lj.LogisticRegression(**options).fit(X, y).coef_[0],
    "estimator_cv": lambda X, y=Y, **options: lj.LogisticRegressionCV(Cs=[1.0], **options).fit(X, y).coef_[0],
}
INTERFACES = FIT_FUNCTIONS | {
    "check_gradients": lambda X, y=Y: lj.check_gradients(PARAMS, X, y),
    "predict": lambda X, y=Y: fit_estimator_like(X).score(X, y),
}


def fit_estimator_like(features):
    return lj.LogisticRegression().fit(FRAME if isinstance(features, pd.DataFrame) else X, Y)


@pytest.fixture(params=["boolean", "nullable", "objects", "arrow", "polars"])
def mixed_frame(request):
    frame = FRAME.astype({"tocsr": bool, "dtype": int})
    match request.param:
        case "nullable":
            return frame.convert_dtypes()
        case "objects":
            ordinal = pd.Categorical(frame["dtype"], ordered=True)
            return frame.astype({"tocsr": object}).assign(nse=frame["nse"].map(decimal.Decimal), dtype=ordinal)
        case "arrow":
            return pa.Table.from_pandas(frame)
        case "polars":
            return pytest.importorskip("polars").from_pandas(frame)
    return frame


@pytest.mark.parametrize("name", FIT_FUNCTIONS)
def test_frame_fit_matches_array_fit(name, mixed_frame):
    assert_allclose(FIT_FUNCTIONS[name](mixed_frame), lj.fit(X, Y).params.coef, atol=1e-7)


def test_prediction_and_gradient_checks_accept_frames(mixed_frame):
    for model in (lj.LogisticRegression().fit(FRAME, Y), lj.sweep(FRAME, Y, [1.0])):
        assert_allclose(model.predict_proba(mixed_frame), lj.predict_proba(lj.fit(X, Y).params, X), atol=1e-7)
    assert lj.check_gradients(PARAMS, mixed_frame, Y).ok


def test_fit_accepts_the_object_array_of_a_mixed_frame():
    assert_array_equal(lj.fit(FRAME.astype({"tocsr": bool}).to_numpy(), Y).params.coef, lj.fit(X, Y).params.coef)


def test_sparse_frame_stays_sparse():
    dummies = pd.get_dummies(pd.Series(np.arange(60) % 20).astype(str), sparse=True)
    nonzero_fill = pd.arrays.SparseArray(X[:, 1], fill_value=1.0)
    for frame in (dummies, dummies.assign(dense=X[:, 2], nonzero_fill=nonzero_fill)):
        assert_array_equal(as_features("X", frame).toarray(), frame.to_numpy(float))
    model, dense_model = (lj.LogisticRegression().fit(features, Y) for features in (frame, frame.to_numpy(float)))
    assert_allclose(model.predict_proba(frame), dense_model.predict_proba(frame.to_numpy(float)), atol=1e-7)


@pytest.mark.parametrize("name", INTERFACES)
@pytest.mark.parametrize(
    "column",
    [
        pd.Series(["1", "02"] * 30),
        pd.Series([1.5, "2"] * 30),
        pd.Categorical([3, 17] * 30),
        pd.Categorical(["1", "2"] * 30, ordered=True),
        pd.arrays.ArrowExtensionArray(pa.array([3, 17] * 30).dictionary_encode()),
        pd.date_range("2024", periods=60),
    ],
    ids=["digits", "objects", "categorical", "ordered text", "dictionary", "dates"],
)
def test_non_numeric_column_is_rejected_by_name(name, column):
    with pytest.raises(ValueError, match=r"column 'dtype'.*lj\.sweep_table or lj\.fit_table"):
        INTERFACES[name](FRAME.assign(dtype=column))


def test_non_numeric_polars_column_is_rejected_by_name():
    polars = pytest.importorskip("polars")
    for dtype in (polars.String, polars.Categorical, polars.Enum(["1", "2"])):
        frame = polars.from_pandas(FRAME).with_columns(polars.Series("code", ["1", "2"] * 30, dtype))
        with pytest.raises(ValueError, match=r"column 'code'.*lj\.sweep_table"):
            lj.fit(frame, Y)


@pytest.mark.parametrize("name", ["sweep", "bootstrap", "estimator", "predict"])
@pytest.mark.parametrize("dtype", ["Float64", "boolean", "Sparse[float]"])
def test_missing_value_is_rejected_by_column_name(name, dtype):
    with pytest.raises(ValueError, match="NaN or infinity, in column 'tocsr'"):
        INTERFACES[name](FRAME.assign(tocsr=FRAME["tocsr"].mask(Y == 1).astype(dtype)))


@pytest.mark.parametrize("name", INTERFACES)
def test_masked_entries_are_rejected(name):
    with pytest.raises(ValueError, match=r"X .*masked"):
        INTERFACES[name](np.ma.masked_greater(X, 1))
    with pytest.raises(ValueError, match=r"y .*masked"):
        INTERFACES[name](FRAME, np.ma.masked_array(Y, X[:, 0] > 1))


def test_masked_rows_in_a_list_and_masked_weights_are_rejected():
    with pytest.raises(ValueError, match=r"X .*masked"):
        lj.fit(list(np.ma.masked_greater(X, 1)), Y)
    with pytest.raises(ValueError, match=r"sample_weight .*masked"):
        lj.fit(X, Y, sample_weight=np.ma.masked_equal(Y + 1, 2))


@pytest.mark.parametrize(
    "groups",
    [
        [1.0, np.nan] * 30,
        ["a", None] * 30,
        pd.array([1, None] * 30),
        pd.to_datetime(["2024", None] * 30),
        np.ma.masked_equal([1, 2] * 30, 2),
    ],
)
def test_missing_groups_are_rejected(groups):
    with pytest.raises(ValueError, match=r"groups .*missing"):
        as_dataset(X, Y, None, None, groups=groups)


@pytest.mark.parametrize(
    ("name", "labels"),
    [(name, labels) for name in FIT_FUNCTIONS for labels in (NAMES, [2020, 7, 0, 1])],
)
def test_penalty_factor_series_is_aligned_with_the_columns(name, labels):
    factor = pd.Series([0.0, 1.0, 5.0, 50.0], labels)
    actual = FIT_FUNCTIONS[name](FRAME.set_axis(labels, axis=1), penalty_factor=factor[::-1])
    assert_allclose(actual, lj.fit(X, Y, penalty_factor=factor.to_numpy()).params.coef, atol=1e-7)


def test_as_penalty_factor_validates_labels():
    data = as_dataset(pd.DataFrame(X[:, :2], columns=["a", "b"]), Y, None, None)
    assert as_penalty_factor(pd.Series([2, 3]), data).tolist() == [2, 3]
    assert as_penalty_factor({"c": 1, "b": 3, "a": 2}, data).tolist() == [2, 3]
    with pytest.raises(ValueError, match="no entry for column 'b'"):
        as_penalty_factor(pd.Series({"a": 1, "B": 2}), data)
    with pytest.raises(ValueError, match="duplicate labels"):
        as_penalty_factor(pd.Series([1, 2, 3], ["a", "b", "a"]), data)
    with pytest.warns(UserWarning, match="matched by position"):
        assert as_penalty_factor(pd.Series({"b": 3, "a": 2}), as_dataset(X[:, :2], Y, None, None)).tolist() == [3, 2]


def test_import_and_array_validation_load_no_optional_library():
    program = (
        "import sys; from logreg_jax.host.dataset import as_dataset; "
        "as_dataset([[0.0], [1.0]], [0, 1], None, None); "
        "print({'sklearn', 'pandas', 'polars', 'pyarrow', 'matplotlib', 'scipy.sparse'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
