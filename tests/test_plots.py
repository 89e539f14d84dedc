import dataclasses
import inspect
import io

import numpy as np
import pandas
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import logreg_jax as lj
from tests.support import BINARY_X, BINARY_Y, make_data

X, Y = make_data(0, 60, 6)
FRAME = pandas.DataFrame(X, columns=["_a", "$b^$", "c", "d", "e", "f"])


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), format="png")


@pytest.fixture(scope="module")
def result():
    return lj.sweep(FRAME, Y, [1e3, 1.0, 0.1, 1e-3], l1_ratios=[0, 1])


def test_cv_curve_plots_mean_scores_and_marks_the_selected_Cs(result, ax):
    assert result.plot(ax) is ax
    l2_line, _, best_line, one_se_line = ax.lines
    assert_allclose(l2_line.get_ydata(), result.scores["log_loss"].mean(axis=0)[0, ::-1])
    assert (best_line.get_xdata()[0], one_se_line.get_xdata()[0], len(ax.collections)) == (
        result.best_C,
        result.best_C_1se,
        2,
    )
    with pytest.raises(ValueError, match="no score 'auc'"):
        lj.plots.cv_curve(result, ax, score="auc")


def test_coefficient_paths_name_features_as_plain_text(result, ax):
    lj.plots.coefficient_paths(result, ax, l1_ratio=1)
    assert {" _a", r"\$b^\$", "c"} <= {text.get_text() for text in ax.get_legend().get_texts()}
    line = next(line for line in ax.lines if line.get_label() == "c")
    assert_allclose(line.get_ydata(), result.params.coef[:, 1, ::-1, 2].mean(axis=0))


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_cv_curve_shows_nonzero_counts_and_keeps_the_legend_off_the_lines(result, layout):
    ax = result.plot(Figure(figsize=(5, 3), layout=layout).subplots())
    ax.figure.savefig(io.BytesIO(), format="png")
    (top_axis,) = ax.child_axes
    expected = np.count_nonzero(result.params.coef[:, 1, ::-1], axis=-1).mean(axis=0).round()
    assert [int(label.get_text()) for label in top_axis.get_xticklabels()] == expected.tolist()
    assert_allclose(top_axis.get_xticks(), result.Cs[::-1])
    assert max(line.get_window_extent().y1 for line in ax.lines) < ax.get_legend().get_window_extent().y0
    assert len(result.plot(ax).child_axes) == 1


def test_cv_curve_without_coefficients_has_no_counts(result, ax):
    assert not dataclasses.replace(result, params=None).plot(ax).child_axes


def test_standardised_paths_do_not_depend_on_units():
    units = 10.0 ** np.array([0, 0, 0, 0, 3, -4])
    results = [lj.sweep(X * factor, Y, [1e3, 1.0, 0.1, 1e-3], standardize=True) for factor in (1, units)]
    expected, actual = (lj.plots.coefficient_paths(result, Figure().subplots()).lines[:6] for result in results)
    assert [line.get_label() for line in actual] == [line.get_label() for line in expected]
    assert_allclose([line.get_ydata() for line in actual], [line.get_ydata() for line in expected], atol=1e-3)
    unscaled_line = lj.plots.coefficient_paths(results[1], Figure().subplots(), scale=1).lines[0]
    assert unscaled_line.get_label() == "x5"
    assert_allclose(unscaled_line.get_ydata(), results[1].params.coef[:, 0, ::-1, 5].mean(axis=0))


def test_heat_map_plots_mean_scores(result, ax):
    assert_allclose(
        lj.plots.heat_map(result, ax).collections[0].get_array(), result.scores["log_loss"].mean(0)[:, ::-1]
    )


def test_convergence_plots_the_residual_history(ax):
    fit = lj.fit(BINARY_X, BINARY_Y, record=True)
    assert_allclose(lj.plots.convergence(fit, ax).lines[0].get_ydata(), fit.history.residual)


def test_decision_boundary_is_the_zero_logit_contour(ax):
    frame = FRAME[["c", "d"]]
    model = lj.LogisticRegression().fit(frame, Y)
    boundary = lj.plots.decision_boundary(model, frame, Y, ax).collections[0].get_paths()[0].vertices
    assert len(boundary) > 10 and np.abs(boundary @ model.coef_[0] + model.intercept_).max() < 1e-3


def test_lazily_imported_annotations_resolve():
    assert inspect.signature(lj.plots.cv_curve).parameters["result"].annotation is lj.SweepResult
