"""Results as text, JSON and CSV."""

import io
import json
import math
import re
from typing import Any

import numpy as np
import pandas
import pyarrow as pa
from pyarrow import csv

from logreg_jax.cli.terminal import remove_control_characters
from logreg_jax.inference.terms import get_term_names
from logreg_jax.tables import TableModel

_MAX_PRINTED_TERMS = 60  # about one screen
_WEIGHT_DESCRIPTIONS = {
    "frequency": "Frequency weights: each is a count of observations (see --weight-type).",
    "sampling": "Sampling weights: each row is one observation (see --weight-type).",
}


def build_report(model: TableModel, source: str, covariance: str | None) -> dict[str, Any]:
    """Everything that is printed, as plain values."""
    estimator, result = model.estimator, model.sweep
    report = {
        "source": source,
        "rows": model.row_count,
        "weight_type": model.weight_type,
        "target": model.target,
        "classes": model.classes.tolist(),
        "features": model.recipe.feature_names,
        "C": estimator.C_,
        "l1_ratio": estimator.l1_ratio_,
        "status": estimator.status_.name,
        "intercept": estimator.intercept_.tolist(),
        "coef": estimator.coef_.tolist(),
    }
    if result is not None:
        report |= {"folds": len(result.status), "best_C": result.best_C, "best_C_1se": result.best_C_1se}
        report["cv"] = result.to_frame().to_dict("records")
    elif math.isinf(estimator.C_):
        table = model.summary(covariance)
        report = report | table.attrs | {"weight_type": model.weight_type}
        report["inference"] = table.reset_index().to_dict("records")
        if not report["withheld"]:
            report["joint_tests"] = model.test_categories(covariance).reset_index().to_dict("records")
    return report


def format_json(value: object) -> str:
    """NaN and infinity, which JSON lacks, become null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), ensure_ascii=False) + "\n"


def _format_frame(table: pandas.DataFrame, index: bool = False) -> str:
    return table.to_string(index=index, float_format="{:.4g}".format)


def _format_cv_table(report: dict[str, Any]) -> str:
    table, marks = pandas.DataFrame(report["cv"]), {"best": report["best_C"], "1se": report["best_C_1se"]}
    table[""] = [
        " ".join(name for name, marked in marks.items() if (ratio, C) == (report["l1_ratio"], marked))
        for ratio, C in zip(table["l1_ratio"], table["C"], strict=True)
    ]
    return _format_frame(table)


def _format_coefficients(report: dict[str, Any], scales: np.ndarray | None) -> str:
    terms = np.column_stack([report["intercept"], report["coef"]]).T
    headings = [f"{report['target']}={label}" for label in report["classes"][-terms.shape[1] :]]
    table = pandas.DataFrame(terms, get_term_names(report["features"], 0), headings)
    if len(table) <= _MAX_PRINTED_TERMS:
        return _format_frame(table, index=True)
    sizes = abs(terms[1:]).max(axis=1) * (1 if scales is None else scales)  # comparable as under the penalty
    largest = np.argsort(-sizes, kind="stable")[: min(_MAX_PRINTED_TERMS // 2, np.count_nonzero(sizes))]
    footer = f"These are the {len(largest)} largest of {np.count_nonzero(sizes):,} that are not zero; --json gives all."
    return f"{_format_frame(table.iloc[[0, *(largest + 1)]], index=True)}\n{footer}"


def _format_inference(report: dict[str, Any]) -> list[str]:
    sections = [_format_frame(pandas.DataFrame(report["inference"]).dropna(axis=1, how="all"))]
    if report.get("joint_tests"):
        sections.append(
            f"Joint Wald tests of each category's levels:\n{_format_frame(pandas.DataFrame(report['joint_tests']))}"
        )
    if not report["withheld"]:
        sections.append(f"Standard errors use the {report['covariance']} covariance.")
    if math.isfinite(report["deviance"]):
        sections[-1] += (
            "\nlog-likelihood {log_likelihood:.2f}, deviance {deviance:.2f}, null deviance {null_deviance:.2f}, "
            "AIC {aic:.2f}, BIC {bic:.2f}"
        ).format(**report)
    return sections


def format_text(report: dict[str, Any], scales: np.ndarray | None) -> str:
    sizes = f"{report['rows']:,} rows, {len(report['features']):,} features, {len(report['classes'])} classes"
    point = f"C = {report['C']:.4g}, l1_ratio = {report['l1_ratio']:g}"
    if "cv" in report:
        sections = [f"{report['source']}: {sizes}, {report['folds']} folds", _format_cv_table(report)]
        sections.append(f"Chosen model: {point}, refitted on all rows.")
    else:
        sections = [f"{report['source']}: {sizes}", f"Model: {point if report['C'] < math.inf else 'no penalty'}."]
    if report["weight_type"]:
        sections[0] += f"\n{_WEIGHT_DESCRIPTIONS[report['weight_type']]}"
    if "inference" in report:
        intervals = "" if report["withheld"] else ", with 95% intervals"
        sections[-1] += f"\nLog-odds of {report['target']}, against class {report['classes'][0]}{intervals}:"
        sections += _format_inference(report)
    else:
        sections[-1] += "\nCoefficients of each class's logit, in the features' own units:"
        sections.append(_format_coefficients(report, scales))
    return "".join(remove_control_characters(line) + "\n" for line in "\n\n".join(sections).split("\n"))


def _escape_cell(text: object) -> str:
    """A spreadsheet would run text that starts like a formula. An apostrophe keeps it as text."""
    if not isinstance(text, str):
        return str(text)
    text = f"'{text}" if re.match(r"\s*[-=+@]", text) else text
    return '"{}"'.format(text.replace('"', '""')) if re.search(r'[",;\t\r\n]', text) else text


def format_predictions(target: str, classes: np.ndarray, probabilities: np.ndarray) -> str:
    labels, numbers = classes.tolist(), io.BytesIO()
    csv.write_csv(
        pa.table(list(probabilities.T), list(map(str, range(len(labels))))),
        numbers,
        csv.WriteOptions(include_header=False),
    )
    label_cells = np.array([f"{_escape_cell(label)}," for label in labels], object)[probabilities.argmax(axis=1)]
    header = ",".join(map(_escape_cell, [target, *(f"p_{label}" for label in labels)]))
    lines = numbers.getvalue().decode().splitlines(keepends=True)
    return f"{header}\n" + "".join(map(str.__add__, label_cells, lines, strict=True))
