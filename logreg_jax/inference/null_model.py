"""The model with no features, against which the deviance is compared."""

import dataclasses

import numpy as np
lazy from scipy.special import xlogy

from logreg_jax.host.dataset import Dataset
from logreg_jax.host.fitting import fit_dataset
from logreg_jax.host.prediction import Predictor
from logreg_jax.model import Params


def compute_null_deviance(data: Dataset, fit_intercept: bool) -> float:
    """The deviance with every coefficient at 0. The offset stays, and the intercept, if any, is fitted again."""
    if fit_intercept and data.offset is None:
        totals = data.compute_class_totals(data.weights)
        return float(-2 * xlogy(totals, totals / totals.sum()).sum())
    X = np.zeros((len(data.y), 1))
    params = Params(np.zeros((*data.intercept_shape, 1)), np.zeros(data.intercept_shape))  # type: ignore[arg-type]
    if fit_intercept:
        # The penalty keeps the zero column's Hessian nonsingular, and does not act on the intercept.
        params = fit_dataset(dataclasses.replace(data, X=X, feature_names=None), C=1.0).params
    log_probabilities = Predictor(params, data.classes, None, False).predict_log_proba(X, data.offset)
    return float(-2 * data.weights @ log_probabilities[np.arange(len(data.y)), data.y])
