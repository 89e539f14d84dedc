"""``fit_table`` and ``sweep_table``: from a data frame or a file to a ``TableModel``."""

import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from logreg_jax.aliases import ClassWeight, Folds, TableSource, Values
from logreg_jax.estimators import LogisticRegression
from logreg_jax.inference.terms import get_term_names
from logreg_jax.solvers.base import Solver
from logreg_jax.sweeps import SweepResult
from logreg_jax.sweeps.feature_scale import compute_feature_scale
from logreg_jax.tables.cross_validation import cross_validate
from logreg_jax.tables.model import TableModel
from logreg_jax.tables.training_data import TrainingData, load_training_data

_MIN_STANDARDIZED_DENSITY = 0.1  # scaling up rare features, such as words, would leave them almost unpenalised


def _resolve_standardize(standardize: bool | None, data: TrainingData) -> bool:
    if standardize is not None:
        return standardize
    return data.recipe.indices is None or bool(
        data.X.nnz > _MIN_STANDARDIZED_DENSITY * data.X.shape[0] * data.X.shape[1]
    )


def _fit_model(data: TrainingData, estimator: LogisticRegression, result: SweepResult | None = None) -> TableModel:
    estimator.set_params(weight_type=data.weight_type)
    estimator.fit(data.X, data.y, data.dataset.weights, groups=data.dataset.groups if result is None else None)
    estimator.inference_ = dataclasses.replace(estimator.inference_, terms=get_term_names(data.recipe.feature_names, 0))
    scales = compute_feature_scale(data.dataset) if estimator.standardize else None
    result = result and dataclasses.replace(result, feature_scale=scales)  # the sweep counted the imputed copies
    return TableModel(data.target, data.recipe, estimator, result, data.X.shape[0], scales)


def fit_table(
    table: TableSource,
    target: str | int | None = None,
    *,
    penalty: str | None = "auto",
    C: float | None = None,
    l1_ratio: float | None = None,
    solver: str | Solver = "auto",
    max_iter: int | None = None,
    class_weight: ClassWeight | None = None,
    standardize: bool | None = None,
    **table_options: Any,
) -> TableModel:
    """Encode a table's columns as features and fit one model, as ``logreg-jax fit`` does.

    Args:
        table: A pandas or polars data frame, an Arrow table, a dict of columns, or the path of a file.
        target: The name of the column of labels; "y" by default.
        penalty, C, l1_ratio, solver, max_iter, class_weight: As in ``LogisticRegression``.
        standardize: Penalise as if each feature had variance 1. True by default, unless the file is sparse and
            over 90% zeros. Coefficients are always in the table's units.
        **table_options: The keyword arguments below.

    Keyword Args:
        features: Use only these columns.
        drop: Exclude these columns.
        categorical: Read these columns as categories.
        weights: The name of a column of row weights.
        weight_type: "frequency" or "sampling". By default integer weights are frequencies.
        groups: The name of a column that identifies clusters of rows, for cluster-robust standard errors.
        drop_incomplete: Drop the rows with a missing feature, instead of imputing it.
        na: Additional markers for a missing value.
        decimal: The decimal mark, "." or ",", if the cells are ambiguous.
        delimiter: A text file's delimiter: a character, "tab", "space" or "whitespace". Detected by default.
        header: False for a file with no header row, whose columns are then referred to by number, from 1.

    Returns:
        A ``TableModel``, which predicts from any of the same kinds of table, and which ``save`` writes.

    Raises:
        ValueError: If the table cannot be read, is ambiguous or exceeds a limit, or an argument is invalid.
        OSError: If the file cannot be opened.

    Examples:
        >>> import logreg_jax as lj
        >>> table = {"dose": ["low", "low", "high", "high"], "cured": [1, 0, 1, 0], "count": [1, 4, 3, 2]}
        >>> model = lj.fit_table(table, "cured", weights="count", penalty=None)
        >>> model.recipe.feature_names, model.estimator.coef_.round(3).tolist(), model.weight_type
        (['dose=low'], [[-1.792]], 'frequency')
    """
    is_unpenalized = penalty in (None, "none") or np.inf == C
    data = load_training_data(table, target, full_rank=is_unpenalized, **table_options)
    if data.missing_masks and is_unpenalized:
        warnings.warn(
            "the standard errors treat imputed values as observed; `drop_incomplete` leaves their rows out",
            stacklevel=2,
        )
    estimator = LogisticRegression(
        penalty,
        C=C,
        l1_ratio=l1_ratio,
        solver=solver,
        max_iter=max_iter,
        class_weight=class_weight,
        standardize=_resolve_standardize(standardize, data),
    )
    return _fit_model(data, estimator)


def sweep_table(
    table: TableSource,
    target: str | int | None = None,
    *,
    Cs: int | Values = 20,
    l1_ratios: Values = (0.0,),
    cv: Folds = 5,
    seed: int = 0,
    scoring: str | Sequence[str] = ("log_loss", "accuracy"),
    select: str = "best",
    class_weight: ClassWeight | None = None,
    standardize: bool | None = None,
    **table_options: Any,
) -> TableModel:
    """Encode a table's columns as features, select C by cross-validation and refit, as ``logreg-jax sweep`` does.

    Missing numbers are imputed, and features are standardised, from each fold's own training rows.

    Args:
        table, target, standardize: As in ``fit_table``.
        Cs, l1_ratios, cv, seed, scoring, select, class_weight: As in ``sweep``.
        **table_options: The keyword arguments of ``fit_table``. Rows with equal ``groups`` stay in one fold.

    Returns:
        A ``TableModel``, with the cross-validation scores in its ``sweep``.

    Raises:
        ValueError: If the table cannot be read, is ambiguous or exceeds a limit, or an argument is invalid.
        OSError: If the file cannot be opened.

    Examples:
        >>> import logreg_jax as lj
        >>> table = {"x": [0, 0, 1, 1], "y": [1, 0, 1, 0], "n": [10, 40, 30, 20]}
        >>> model = lj.sweep_table(table, weights="n", Cs=[1.0])
        >>> model.sweep.best_C, model.predict({"x": [0, 1]}).tolist()
        (1.0, [0, 1])
    """
    data = load_training_data(table, target, full_rank=False, **table_options)
    if isinstance(cv, Iterable) and not data.has_all_rows:
        raise ValueError("cv has row indices, but some rows were left out. Remove those from the table first")
    settings: dict[str, Any] = {"standardize": _resolve_standardize(standardize, data), "class_weight": class_weight}
    result = cross_validate(
        data.dataset, data.missing_masks, Cs, l1_ratios, cv, seed, scoring=scoring, select=select, **settings
    )
    ratio_index, C_index = result.selected
    C, l1_ratio = float(result.Cs[C_index]), float(result.l1_ratios[ratio_index])
    return _fit_model(data, LogisticRegression(C=C, l1_ratio=l1_ratio, **settings), result)
