"""The four commands. Each returns its output and its exit status."""

import dataclasses
import warnings
from argparse import Namespace
from typing import Any

import jax
import numpy as np
lazy from matplotlib.figure import Figure
lazy from sklearn import datasets

from logreg_jax import design, gradcheck, storage
from logreg_jax.aliases import TableSource
from logreg_jax.atomic_write import open_atomic
from logreg_jax.cli import formatting
from logreg_jax.cli.output_paths import check_output_paths, get_image_format
from logreg_jax.model import Params
from logreg_jax.solvers.status import Status
from logreg_jax.tables import TableModel, fit_table, sweep_table
from logreg_jax.tables.table import format_names
from logreg_jax.tables.training_data import load_training_data

# Options that are passed on as the parameters of the same names.
_READ_OPTIONS = ("na", "decimal", "delimiter", "header")
_TABLE_OPTIONS = (
    *_READ_OPTIONS,
    "target",
    "features",
    "drop",
    "categorical",
    "weights",
    "weight_type",
    "drop_incomplete",
)
_MODEL_OPTIONS = (*_TABLE_OPTIONS, "groups", "class_weight", "standardize")
_SWEEP_OPTIONS = (*_MODEL_OPTIONS, "Cs", "l1_ratios", "cv", "seed", "scoring", "select")
_FIT_OPTIONS = (*_MODEL_OPTIONS, "penalty", "C", "l1_ratio", "solver", "max_iter")


def _get_arguments(options: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    """Omits the options that were not given, so that the functions' defaults apply."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _get_source(options: Namespace) -> TableSource:
    if not options.dataset:
        return options.file
    bunch = getattr(datasets, f"load_{options.dataset}")()
    return dict(zip(bunch.feature_names, bunch.data.T, strict=True), y=bunch.target_names[bunch.target])


def _describe_encoding(model: TableModel) -> None:
    """Notes on routine steps, which in Python would be needless warnings."""
    if names := [column.name for column in model.recipe.columns if column.levels]:
        warnings.warn(f"one-hot coded: {format_names(names)}", stacklevel=2)
    if np.isfinite(model.estimator.C_):
        scaling = "standardised" if model.estimator.standardize else "not standardised"
        warnings.warn(f"features are {scaling} for the penalty; coefficients are in the file's own units", stacklevel=2)


def _save_and_report(options: Namespace, model: TableModel, covariance: str | None = None) -> tuple[str, int]:
    _describe_encoding(model)
    report = formatting.build_report(model, options.dataset or options.file, covariance)
    has_failed = model.estimator.status_ != Status.CONVERGED
    if options.save and has_failed:
        warnings.warn(f"{options.save} was not written, because the fit did not converge", stacklevel=2)
    elif options.save:
        scores_only = model.sweep and dataclasses.replace(model.sweep, params=None)
        storage.save(dataclasses.replace(model, sweep=scores_only), options.save)
    output = formatting.format_json(report) if options.json else formatting.format_text(report, model.feature_scales)
    return output, int(has_failed)


def run_sweep(options: Namespace) -> tuple[str, int]:
    check_output_paths([options.file], save=options.save, plot=options.plot)
    image_format = options.plot and get_image_format(options.plot)
    model = sweep_table(_get_source(options), **_get_arguments(options, _SWEEP_OPTIONS))
    outcome = _save_and_report(options, model)
    if options.plot and model.sweep:
        with open_atomic(options.plot) as file:
            figure = Figure(layout="constrained")
            model.sweep.plot(figure.subplots())
            figure.savefig(file, format=image_format, dpi=150)
    return outcome


def run_fit(options: Namespace) -> tuple[str, int]:
    check_output_paths([options.file], save=options.save)
    if options.covariance == "cluster" and options.groups is None:
        raise ValueError("--covariance cluster needs --groups")
    model = fit_table(_get_source(options), **_get_arguments(options, _FIT_OPTIONS))
    if (options.covariance or options.groups) and np.isfinite(model.estimator.C_):
        warnings.warn("--covariance and --groups affect only standard errors, which need --penalty none", stacklevel=2)
    return _save_and_report(options, model, options.covariance)


def run_predict(options: Namespace) -> tuple[str, int]:
    check_output_paths([options.model, options.file], output=options.output)
    model = storage.load(options.model)
    if not isinstance(model, TableModel):
        raise ValueError(
            f"{options.model} holds a {type(model).__name__} saved from Python; use it there, with lj.load"
        )
    probabilities = model.predict_proba(options.file, **_get_arguments(options, _READ_OPTIONS))
    if options.json:
        labels = model.classes[probabilities.argmax(axis=1)].tolist()
        output = formatting.format_json(
            {"classes": model.classes.tolist(), "labels": labels, "probabilities": probabilities.tolist()}
        )
    else:
        output = formatting.format_predictions(model.target, model.classes, probabilities)
    if options.output is None:
        return output, 0
    with open_atomic(options.output) as file:
        file.write(output.encode())
    return "", 0


def run_check_gradients(options: Namespace) -> tuple[str, int]:
    data = load_training_data(_get_source(options), **_get_arguments(options, _TABLE_OPTIONS)).dataset
    magnitudes = abs(data.X).max(axis=0)
    magnitudes = magnitudes.toarray().ravel() if design.is_sparse(data.X) else magnitudes
    rng = np.random.default_rng(options.seed)
    # Scaled so that the logits are about 1, whatever the units.
    divisors = np.where(magnitudes > 0, magnitudes, 1) * np.sqrt(len(magnitudes))
    coef = rng.normal(size=(*data.intercept_shape, len(magnitudes))) / divisors
    with jax.enable_x64(True):
        params = Params(coef, rng.normal(size=data.intercept_shape))  # type: ignore[arg-type]
        settings = {"C": options.C, "l1_ratio": options.l1_ratio, "sample_weight": data.weights}
        result = gradcheck.check_gradients(params, design.as_jax(data.X), data.y, **settings)
    report = {"ok": result.ok, "checks": [check._asdict() for check in result.checks]}
    return formatting.format_json(report) if options.json else f"{result}\n", int(not result.ok)
