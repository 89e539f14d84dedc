"""``fit_table``, ``sweep_table`` and the ``TableModel`` that they return."""

import dataclasses

import numpy as np
import pandas
import polars
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut, RepeatedKFold, cross_val_predict

import logreg_jax as lj
from logreg_jax.tables import Column, Recipe
from tests.support import make_data

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X, Y = make_data(0, 60, 3)
ROWS = np.arange(60)
FRAME = pandas.DataFrame(X, columns=["a", "b", "c"]).assign(kind=np.array(["p", "q", "r", "r"])[ROWS % 4], y=Y)
C_GRID = [0.001, 0.3, 100]


def write_parquet(frame, path):
    frame.to_parquet(path)
    return path


def test_every_table_type_gives_the_same_model(tmp_path):
    frame = FRAME.assign(a=FRAME["a"].mask(ROWS % 9 == 0), kind=FRAME["kind"].mask(ROWS % 7 == 0))
    frame.to_csv(tmp_path / "data.csv", index=False)
    expected = lj.fit_table(tmp_path / "data.csv").predict_proba(tmp_path / "data.csv")
    tables = [
        frame,
        frame.convert_dtypes().set_index(pandas.Index(ROWS**2, name="customer")),
        pa.table(frame),
        polars.from_pandas(frame),
        polars.from_pandas(frame).cast({"kind": polars.Categorical}),
    ]
    for table in tables:
        lj.save(lj.fit_table(table, "y"), tmp_path / "model.npz")
        assert_allclose(lj.load(tmp_path / "model.npz").predict_proba(table), expected)


def test_boolean_labels_are_predicted_as_booleans():
    assert lj.fit_table(FRAME.assign(y=Y == 1)).predict(FRAME).dtype == bool


def test_categorical_types_are_one_hot_coded(tmp_path):
    frame = FRAME.assign(kind=pandas.Categorical(np.resize([3, 17, 40], 60)), y=pandas.Categorical(Y))
    for table in (frame, write_parquet(frame, tmp_path / "data")):
        model = lj.fit_table(table)
        assert model.recipe.columns[-1].levels == ("17", "3", "40") and model.classes.tolist() == [0, 1]
    bins = lj.fit_table(FRAME.assign(kind=pandas.cut(ROWS, [-1, 20, 40, 60]))).recipe.columns[-1]
    assert bins.levels == ("(-1, 20]", "(20, 40]", "(40, 60]")


def test_durations_are_in_seconds_except_in_format_1(tmp_path):
    frame = FRAME.assign(a=ROWS % 11)
    expected = lj.fit_table(frame).predict_proba(frame)
    durations = pandas.to_timedelta(frame["a"], "s")
    model = lj.fit_table(write_parquet(frame.assign(a=durations.dt.as_unit("us")), tmp_path / "data"))
    assert_allclose(model.predict_proba(frame.assign(a=durations.dt.as_unit("ns"))), expected)
    format_1 = dataclasses.replace(model, recipe=Recipe(model.recipe.columns))
    assert_allclose(
        format_1.predict_proba(frame.assign(a=pandas.to_timedelta(frame["a"], "ns").dt.as_unit("ns"))), expected
    )


@pytest.mark.parametrize("penalty", ["l2", None])
def test_unseen_category_gets_weighted_mean_effect_except_in_format_1(penalty):
    weights = 1 + ROWS % 4
    model = lj.fit_table(FRAME.assign(n=weights), weights="n", penalty=penalty)

    def compute_logits(model, kinds):
        return np.diff(np.log(model.predict_proba(FRAME.iloc[[0] * len(kinds)].assign(kind=kinds))))[:, 0]

    assert_allclose(
        compute_logits(model, ["new"]), np.average(compute_logits(model, FRAME["kind"].tolist()), weights=weights)
    )
    format_1 = dataclasses.replace(model, recipe=Recipe(tuple(Column(*column[:4]) for column in model.recipe.columns)))
    assert_allclose(compute_logits(format_1, ["new"]), model.estimator.intercept_ + model.estimator.coef_[0, :3] @ X[0])


def test_drop_incomplete_ignores_columns_that_are_not_features():
    frame = FRAME.assign(a=FRAME["a"].mask(ROWS < 3), kind=FRAME["kind"].mask(ROWS == 5))
    model = lj.fit_table(frame.assign(name=[f"user-{row}" if row % 9 else None for row in ROWS]), drop_incomplete=True)
    assert model.row_count == 56
    assert_allclose(model.estimator.coef_, lj.fit_table(frame.dropna()).estimator.coef_)


def test_rare_or_duplicate_missing_level_does_not_block_inference():
    rare = FRAME.assign(kind=FRAME["kind"].mask(np.isin(ROWS, np.flatnonzero(Y)[:2])))
    duplicate = FRAME.assign(
        kind=FRAME["kind"].mask(ROWS < 20), c=pandas.Series(ROWS % 3 == 0).map(str).mask(ROWS < 20)
    )
    for frame, level_count in ((rare, 0), (duplicate, 1)):
        table = lj.fit_table(frame, penalty=None).summary()
        assert table["p_value"].notna().all() and table.index.str.endswith("(missing)").sum() == level_count


def test_frequency_table_equals_expanded_rows():
    combinations = [(kind, dose, label) for kind in "pqrs" for dose in (1, 2, 4, np.nan) for label in (0, 1)]
    table = pandas.DataFrame(combinations, columns=["kind", "dose", "y"])
    table["n"] = np.random.default_rng(0).integers(1, 9, 32) + 9 * (table["y"] == (table["dose"] > 1))
    table.loc[32] = "unobserved", 1, 2, 0
    expanded = table.loc[table.index.repeat(table["n"])].drop(columns="n")
    actual, expected = lj.sweep_table(table, weights="n", Cs=C_GRID), lj.sweep_table(expanded, Cs=C_GRID)
    assert actual.weight_type == "frequency" and actual.sweep.best_C == expected.sweep.best_C
    assert_allclose(actual.sweep.scores["log_loss"], expected.sweep.scores["log_loss"], 1e-5)
    assert_allclose(actual.predict_proba(table), expected.predict_proba(table), 1e-6)


def test_limits_count_the_observations_of_a_frequency_table():
    table = pandas.DataFrame({"kind": [f"k{row * 2 // 3}" for row in range(24)], "y": np.arange(24) % 13, "n": 50})
    table.loc[23, "y"] = 13
    model = lj.fit_table(table, weights="n")
    assert len(model.classes) == 14 and len(model.recipe.feature_names) == 16


def test_leave_one_out_auc_pools_the_predictions():
    model = lj.sweep_table(FRAME[:24], drop="kind", Cs=C_GRID, cv=24, scoring="auc", standardize=False)
    expected = []
    for C in C_GRID:
        reference_fit = LogisticRegression(alpha=1 / C, solver="newton-cholesky", tol=1e-10)
        logits = cross_val_predict(reference_fit, X[:24], Y[:24], cv=LeaveOneOut(), method="decision_function")
        expected.append(roc_auc_score(Y[:24], logits))
    assert_allclose(model.sweep.to_frame()["auc"], expected)
    assert_array_equal(model.sweep.best_C, C_GRID[np.argmax(expected)])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (FRAME, {"weights": np.ones(60)}, "`weights` must be the name of a column"),
        (FRAME.assign(g=FRAME["kind"].mask(ROWS == 4)), {"groups": "g"}, "'g' is missing in row 5"),
        (FRAME.assign(y=FRAME["y"].mask(ROWS == 4)), {"cv": [(ROWS[:30], ROWS[30:50])]}, "rows were left out"),
        (FRAME[:0], {}, "no rows"),
        (polars.LazyFrame({"y": [0, 1]}), {}, "got LazyFrame"),
    ],
)
def test_sweep_table_errors_name_the_invalid_argument(table, options, message):
    with pytest.raises(ValueError, match=message):
        lj.sweep_table(table, "y", **options)


def test_sparse_file_has_the_scales_of_its_dense_table(tmp_path):
    dump_svmlight_file(X, Y, str(tmp_path / "data"))
    assert_allclose(lj.fit_table(tmp_path / "data").feature_scales, X.std(axis=0))


def test_pooled_score_has_the_standard_error_of_sweep():
    frame, groups = FRAME[:24].drop(columns="kind"), ROWS[:24] // 2
    options = {"Cs": C_GRID, "cv": 12, "scoring": "auc", "standardize": True}
    actual = lj.sweep_table(frame.assign(site=[f"{group:02}" for group in groups]), groups="site", **options).sweep
    expected = lj.sweep(X[:24], Y[:24], groups=groups, refit=False, **options)
    assert actual.is_pooled("auc") and (actual.summarize_score("auc")[1] > 0).all()
    assert_allclose(actual.summarize_score("auc"), expected.summarize_score("auc"))


def test_imputed_copies_do_not_hide_repeated_folds():
    frame, Cs = FRAME.assign(a=FRAME["a"].mask(ROWS % 2 == 0)), np.logspace(-3, 2, 21)
    result = lj.sweep_table(frame, Cs=Cs, cv=RepeatedKFold(n_splits=3, n_repeats=4, random_state=0)).sweep
    scores = result.scores["log_loss"][:, 0]
    mean, error = scores.mean(axis=0), scores.std(axis=0, ddof=1) / np.sqrt(3)
    assert_allclose(result.to_frame()["log_loss_se"], error)
    assert result.best_C_1se == Cs[mean <= mean.min() + error[mean.argmin()]].min()
    assert_allclose(result.feature_scale[1], FRAME["b"].std(ddof=0))


def test_period_columns_are_excluded_as_dates(tmp_path):
    frame = FRAME.assign(month=pandas.period_range("2020-01", periods=6, freq="M").repeat(10))
    for table in (frame, pa.table(frame), write_parquet(frame, tmp_path / "data")):
        with pytest.warns(UserWarning, match="dates or times: 'month'"):
            assert lj.fit_table(table).recipe.columns[-1].name == "kind"


def test_groups_are_a_feature_only_on_request():
    frame = FRAME[["a", "y"]].assign(site=ROWS // 5)
    assert lj.fit_table(frame, groups="site").recipe.feature_names == ["a"]
    actual = lj.fit_table(frame, features=["a", "site"], groups="site", penalty=None)
    expected = lj.LogisticRegression(penalty=None).fit(frame[["a", "site"]], Y, groups=frame["site"])
    assert_allclose(actual.summary(), expected.summary("cluster"))


def test_numeric_values_match_levels_with_different_formatting(tmp_path):
    FRAME.assign(kind=np.resize(["01", "1.50", "3"], 60)).to_csv(tmp_path / "data.csv", index=False)
    model = lj.fit_table(tmp_path / "data.csv", categorical="kind")
    assert_allclose(
        model.predict_proba(pandas.read_csv(tmp_path / "data.csv")), model.predict_proba(tmp_path / "data.csv")
    )
