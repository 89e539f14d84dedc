"""Scores the fits of a sweep with a scikit-learn scorer, by the conventions of its ``LogisticRegressionCV``."""

import copy
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from logreg_jax import validation
from logreg_jax.aliases import Features, Values
from logreg_jax.estimators.base import LinearClassifier
from logreg_jax.estimators.single import LogisticRegression
from logreg_jax.host.dataset import Dataset
from logreg_jax.model import Params
from logreg_jax.sweeps import SweepResult
from logreg_jax.sweeps.scoring import SCORERS

type _Scorer = Any
"""A callable ``(estimator, X, y, **params)``, which may have the private attributes of a ``make_scorer`` result."""

_SCIKIT_LEARN_NAMES = {"log_loss": "neg_log_loss", "brier": "neg_brier_score", "auc": "roc_auc_ovr", "warn": "accuracy"}
"""``"warn"`` is scikit-learn's default value of ``scoring``."""

_COMPILED_NAMES = {"neg_log_loss": "log_loss", "neg_brier_score": "brier", "roc_auc": "auc", "warn": "accuracy"}
_BINARY_ONLY_NAMES = ("roc_auc", "average_precision")


def get_compiled_score_name(scoring: str | _Scorer | None, class_count: int) -> str | None:
    """The sweep's name for ``scoring``, or None if the sweep does not compute it."""
    name = "neg_log_loss" if scoring is None else scoring
    if not isinstance(name, str) or (name in _BINARY_ONLY_NAMES and class_count > 2):
        return None
    name = _COMPILED_NAMES.get(name, name)
    return name if name in SCORERS else None


def resolve_scorer(scoring: str | _Scorer | None) -> _Scorer:
    """The scorer of ``score``: the accuracy if ``scoring`` is None."""
    name = "accuracy" if scoring is None else scoring
    scorer = get_scorer(_SCIKIT_LEARN_NAMES.get(name, name) if isinstance(name, str) else name)
    if not callable(scorer):
        raise ValueError(f"scoring must be None, the name of a scorer or a callable, got {scoring!r}")
    return scorer


def _get_metric_parameters(scorer: _Scorer) -> Mapping[str, inspect.Parameter]:
    metric: Any = getattr(scorer, "_score_func", scorer)
    return inspect.signature(metric).parameters


def _get_metric_options(scorer: _Scorer) -> dict[str, Any]:
    return {name: value for name, value in getattr(scorer, "_kwargs", {}).items() if value is not None}


def _bind_metric_defaults(scorer: _Scorer, **defaults: object) -> _Scorer:
    """A copy of a ``make_scorer`` scorer, with those ``defaults`` that its metric takes and that it does not set."""
    if not hasattr(scorer, "_score_func"):
        return scorer
    defaults = {name: value for name, value in defaults.items() if name in _get_metric_parameters(scorer)}
    scorer = copy.copy(scorer)
    scorer._kwargs = scorer._kwargs | defaults | _get_metric_options(scorer)
    return scorer


def bind_pos_label(scorer: _Scorer, classes: np.ndarray) -> _Scorer:
    """Binary metrics take the label 1 as positive, and fail if there is none. Then use the last class."""
    labels = classes.tolist()
    is_binary = len(labels) == 2 and _get_metric_options(scorer).get("average", "binary") == "binary"
    return _bind_metric_defaults(scorer, pos_label=labels[-1]) if is_binary and 1 not in labels else scorer


def get_weight_params(scorer: _Scorer, weights: np.ndarray, has_sample_weight: bool) -> dict[str, Any]:
    """The scorer's keyword arguments for weighted rows, without metadata routing."""
    parameters = _get_metric_parameters(scorer).values()
    if any(parameter.name == "sample_weight" or parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        return {"sample_weight": weights}
    if has_sample_weight:
        raise ValueError("scoring must take a sample_weight argument, since the rows have weights")
    warnings.warn("scoring has no sample_weight argument, so class_weight does not weight the scores.", stacklevel=5)
    return {}


class _BoundOffsetClassifier(LogisticRegression):
    """A scorer cannot pass offsets to the prediction methods, so the model holds them."""

    offset_: Values | None

    def _call_predictor(self, method: Callable[..., np.ndarray], X: Features, offset: Values | None) -> np.ndarray:
        return super()._call_predictor(method, X, self.offset_)


def build_scoring_model(
    source: LinearClassifier, params: Params, classes: np.ndarray, offset: Values | None
) -> LogisticRegression:
    """A fitted classifier with these ``params``, which expects the columns that ``source`` does."""
    model = LogisticRegression() if offset is None else _BoundOffsetClassifier()
    model.coef_, model.intercept_ = np.atleast_2d(params.coef), np.atleast_1d(params.intercept)
    model.__dict__.update({name: value for name, value in vars(source).items() if name.endswith("_in_")})
    model.__dict__.update(classes_=classes, offset_=offset)
    return model


def _select_rows(values: Any, row_indices: np.ndarray, row_count: int) -> Any:
    """Metadata that does not have one entry for each row is passed unchanged."""
    shape = (len(values),) if isinstance(values, list | tuple) else getattr(values, "shape", ())
    if shape[:1] != (row_count,):
        return values
    return _safe_indexing(values.tocsr() if validation.is_scipy_sparse(values) else values, row_indices)


def score_grid(
    source: LinearClassifier,
    scorer: _Scorer,
    result: SweepResult,
    X: Features,
    data: Dataset,
    score_params: dict[str, Any],
) -> np.ndarray:
    """Held-out scores, of shape (folds, l1_ratios, Cs). ``X`` is the caller's, so that a scorer sees a data frame."""
    # Labels are replaced by class indices, which makes the last class positive, unless the scorer names labels.
    has_label_options = bool({"labels", "pos_label"} & _get_metric_options(scorer).keys())
    classes = data.classes if has_label_options else np.arange(len(data.classes))
    scorer = _bind_metric_defaults(scorer, labels=classes)  # a fold may lack a class
    scores, row_count = np.empty(result.status.shape), len(data.y)
    for fold_index, fold in enumerate(result.folds):
        X_test, y_test, offset = (
            _select_rows(values, fold.test, row_count)
            for values in (X if validation.is_frame(X) else data.X, classes[data.y], data.offset)
        )
        test_params = {name: _select_rows(values, fold.test, row_count) for name, values in score_params.items()}
        for ratio_index, C_index in np.ndindex(scores.shape[1:]):
            model = build_scoring_model(source, result.cell(fold_index, ratio_index, C_index), classes, offset)
            model.C, model.l1_ratio = result.Cs[C_index], result.l1_ratios[ratio_index]
            model.alpha = 1 / model.C
            scores[fold_index, ratio_index, C_index] = scorer(model, X_test, y_test, **test_params)
    return scores
