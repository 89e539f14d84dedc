"""The output and exit status of each command."""

import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose
from statsmodels.formula.api import glm
from statsmodels.genmod.families import Binomial

import logreg_jax as lj
from logreg_jax.cli import main
from tests.support import GROUPED_COUNTS, GROUPED_X, GROUPED_Y, REPOSITORY_ROOT, make_data

X, Y = make_data(0, 60, 3)
FRAME = pandas.DataFrame(X, columns=["a", "b", "c"]).assign(
    kind=np.array(["p", "q", "r"])[np.arange(60) % 3], label=np.array(["=1+1", 'say "no", twice'])[Y]
)


@pytest.fixture(autouse=True)
def run_command(capsys, monkeypatch, tmp_path):
    """Runs a command line in a directory that holds data.csv, and returns its exit status, stdout and stderr."""

    def run_in_process(command_line):
        try:
            status = main(command_line.split())
        except SystemExit as error:
            status = error.code
        return status, *capsys.readouterr()

    monkeypatch.setattr(sys.modules[main.__module__], "_configure_process", lambda: None)
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("data.csv", index=False)
    return run_in_process


def test_demo_runs_in_a_new_process():
    command_line = [sys.executable, "-m", "logreg_jax.cli", "sweep", "--dataset", "breast_cancer"]
    process = subprocess.run(command_line, capture_output=True, text=True, check=True)
    best_row = next(row for row in process.stdout.splitlines() if row.endswith("best")).split()
    assert float(best_row[2]) < 0.09 and float(best_row[4]) > 0.96
    assert f"Chosen model: C = {best_row[1]}" in process.stdout
    assert re.search(r"^mean radius +\S+$", process.stdout, re.MULTILINE)
    assert any((Path(os.environ["XDG_CACHE_HOME"]) / "logreg-jax").iterdir())


def test_saved_sweep_predictions_match_the_python_api(run_command):
    status, output, _ = run_command(
        "sweep data.csv --target Label --Cs 0.001,0.3,100 --save model --plot cv.png --json"
    )
    features = pandas.get_dummies(FRAME.drop(columns="label"), dtype=float)
    expected = lj.sweep(features, FRAME["label"], [0.001, 0.3, 100], standardize=True)
    assert status == 0 and Path("cv.png").read_bytes().startswith(b"\x89PNG")
    assert_allclose(json.loads(output)["coef"][0], expected.best.params.coef, 1e-6)
    assert_allclose([row["log_loss"] for row in json.loads(output)["cv"]], expected.to_frame()["log_loss"], 1e-6)

    new_rows = FRAME[["kind", "c", "b", "a"]].copy()
    new_rows.loc[0, ["kind", "a"]] = "new", np.nan
    features.loc[0] = features.mean().where(~features.columns.isin(["b", "c"]), features.loc[0])
    new_rows.rename(columns=str.upper).to_csv("new.csv", index=False)
    status, output, notes = run_command("predict model new.csv")
    table = pandas.read_csv(io.StringIO(output))
    assert_allclose(table.iloc[:, 1:], expected.predict_proba(features), 1e-6)
    assert set(table["label"]) == {"'=1+1", 'say "no", twice'} and "not seen gets the mean effect: 'new'" in notes
    assert_allclose(lj.load("model").predict_proba(FRAME[1:]), table.iloc[1:, 1:])
    new_rows.drop(columns="b").to_csv("new.csv", index=False)
    assert "there is no column 'b'" in run_command("predict model new.csv")[2]


def test_unpenalised_fit_prints_the_inference_table(run_command):
    pandas.DataFrame({"x": np.where(GROUPED_X[:, 0], "on", "off"), "y": GROUPED_Y, "n": GROUPED_COUNTS}).to_csv(
        "t.csv", index=False
    )
    assert re.search(r"x=on +1.792 +1.443 .* 6\n", run_command("fit t.csv --weights n --penalty none")[1])


def test_fit_without_a_finite_optimum_is_not_saved(run_command):
    FRAME.assign(leak=Y).to_csv("leak.csv", index=False)
    status, output, notes = run_command("fit leak.csv --target label --penalty none --save model")
    assert status == 1 and "p_value" not in output and "separation: leak" in notes and not Path("model").exists()


def test_check_gradients_reports_success_as_json(run_command):
    status, output, _ = run_command("check-gradients data.csv --target label --json")
    assert status == 0 and json.loads(output)["ok"] and len(json.loads(output)["checks"]) > 10


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("sweep data.csv --target label --l1-ratios 2", "l1_ratios must"),
        ("sweep data.csv --target label --cv many", "invalid int value"),
        ("sweep absent.csv", "absent.csv: No such file"),
        ("sweep data.csv", "--target"),
        ("sweep data.csv --target label --plot cv.txt", "must end in .png"),
        ("fit data.csv --target label --save ./data.csv", "would replace"),
        ("fit --dataset iris --save data.csv", "not a model"),
        ("fit data.csv --target label --save absent/model.npz", "does not exist"),
        ("fit data.csv --target label --penalty l1 --l1-ratio 0.5", "contradicts"),
        ("fit data.csv --target label --weight-type sampling", "--weight-type needs --weights"),
        ("fit data.csv --target label --covariance cluster", "needs --groups"),
        ("predict a b --output data.csv", "not earlier predictions"),
        ("predict data.csv data.csv", "not a model"),
    ],
)
def test_invalid_arguments_print_one_error_line_and_preserve_files(command_line, message, run_command):
    original_content = Path("data.csv").read_bytes()
    status, output, error = run_command(command_line)
    assert status and not output and error.count("\n") == 1 and message in error
    assert os.listdir() == ["data.csv"] and Path("data.csv").read_bytes() == original_content


def test_documented_commands_succeed(run_command):
    X, y = make_data(0, 60, 4)
    table = pandas.DataFrame(X, columns=["sbp", "tobacco", "ldl", "age"]).assign(famhist=np.arange(60) % 2 == 0)
    for name in ("titanic", "heart", "new"):
        table.assign(survived=y, alive=y, **{"chd": y} if name == "heart" else {}).to_csv(f"{name}.csv", index=False)
    manual_page = (REPOSITORY_ROOT / "docs" / "command-line.md").read_text("utf-8")
    assert [
        run_command(command_line)[0] for command_line in re.findall(r"^logreg-jax (.*)$", manual_page, re.MULTILINE)
    ] == [0] * 5


def test_notes_precede_an_error(run_command):
    FRAME.assign(constant=1).to_csv("data.csv", index=False)
    status, _, errors = run_command("sweep data.csv --target label --cv 61")
    assert status == 1 and re.fullmatch(r"note: left out.*'constant'\nlogreg-jax: cv .*\n", errors)


def test_file_without_header_is_fitted_and_predicted_by_column_number(run_command):
    FRAME[["label", "a", "b", "c", "kind"]].to_csv("train.csv", index=False, header=False)
    FRAME.drop(columns="label").to_csv("new.csv", index=False, header=False)
    assert "--no-header" in run_command("fit train.csv --target 1")[2]
    assert json.loads(run_command("fit train.csv --no-header --target 1 --save model --json")[1])["rows"] == 60
    expected = lj.fit_table(FRAME, "label").predict_proba(FRAME)
    for path in ("train.csv", "new.csv"):
        assert_allclose(json.loads(run_command(f"predict model {path} --json")[1])["probabilities"], expected)


@pytest.mark.parametrize(
    ("options", "weight_type", "covariance"),
    [
        ("", None, "classical"),
        ("--groups n", None, "cluster"),
        ("--weights n", "frequency", "classical"),
        ("--weights n --weight-type sampling", "sampling", "sandwich"),
        ("--weights w", "sampling", "sandwich"),
    ],
)
def test_output_names_weight_type_and_covariance(options, weight_type, covariance, run_command):
    FRAME.assign(n=1 + np.arange(60) % 7, w=0.5 + np.arange(60) % 2).to_csv("data.csv", index=False)
    command_line = f"fit data.csv --target label --features a,kind --penalty none {options}"
    report, text = json.loads(run_command(f"{command_line} --json")[1]), run_command(command_line)[1]
    assert (report["weight_type"], report["covariance"]) == (weight_type, covariance)
    assert f"the {covariance} covariance" in text and (f"{weight_type} weights" in text.lower()) == bool(weight_type)


def test_joint_test_and_null_deviance_equal_statsmodels(run_command):
    command_line = "fit data.csv --target label --features a,kind --penalty none"
    report = json.loads(run_command(f"{command_line} --json")[1])
    expected = glm("y ~ a + kind", FRAME.assign(y=Y), family=Binomial()).fit(tol=1e-14)
    test = expected.wald_test("kind[T.q] = 0, kind[T.r] = 0", scalar=True)
    ((column, statistic, df, p_value),) = (row.values() for row in report["joint_tests"])
    assert (column, df) == ("kind", 2)
    assert_allclose(
        [statistic, p_value, report["null_deviance"]], [test.statistic, test.pvalue, expected.null_deviance], 1e-5
    )
    assert f"null deviance {expected.null_deviance:.2f}" in run_command(command_line)[1]


def test_penalised_fit_notes_that_it_has_no_standard_errors(run_command):
    assert "need --penalty none" in run_command("fit data.csv --target label --groups kind")[2]
