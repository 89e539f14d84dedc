"""``fit`` for the host layer: takes a validated ``Dataset``, and returns NumPy float64."""

import dataclasses
from typing import Any

import jax
import numpy as np

from logreg_jax.aliases import ClassWeight, PenaltyFactor
from logreg_jax.fitting import Fit, fit
from logreg_jax.host.dataset import Dataset, apply_class_weights, as_penalty_factor
from logreg_jax.host.padding import pad_dataset, pad_last_axis
from logreg_jax.model import Params
from logreg_jax.solvers.base import Solver


def fit_dataset(
    data: Dataset,
    *,
    class_weight: ClassWeight | None = None,
    penalty_factor: PenaltyFactor | None = None,
    init: Params | None = None,
    solver: str | Solver = "auto",
    **options: Any,
) -> Fit:
    """Fit in float64, with a small data set padded to a standard shape. ``options`` are passed to ``fit``."""
    unpadded_data, feature_count = data, data.X.shape[1]
    factor = as_penalty_factor(penalty_factor, data)
    if isinstance(solver, str) and solver == "auto":  # the other solvers' steps depend on the number of rows
        data = pad_dataset(data)
    padded_feature_count = data.X.shape[1]
    # Explicit zeros share one compiled program with warm starts; they do not converge faster than the default.
    if init is None and data is not unpadded_data:
        init = Params(np.zeros((*data.intercept_shape, padded_feature_count)), np.zeros(data.intercept_shape))  # type: ignore[arg-type]
    with jax.enable_x64(True):
        result = fit(
            data.X,
            data.y,
            n_classes=len(data.classes),
            sample_weight=apply_class_weights(data, data.weights, class_weight),
            offset=data.offset,
            penalty_factor=pad_last_axis(factor, padded_feature_count, 1),
            init=init and Params(pad_last_axis(init.coef, padded_feature_count, 0), init.intercept),  # type: ignore[arg-type]
            solver=solver,
            **options,
        )
    result = jax.tree.map(np.array, result)
    coef, intercept = result.params
    return dataclasses.replace(result, params=Params(coef[..., :feature_count].copy(), intercept))
