"""Predictions in NumPy, since a JAX program would be recompiled for each number of rows."""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import log_expit, log_softmax

from logreg_jax import validation
from logreg_jax.aliases import Features, Values
from logreg_jax.host.dataset import as_features_like
from logreg_jax.model import Params


class Predictor(NamedTuple):
    """Fitted parameters, with the properties of the training data that new input must match."""

    params: Params
    classes: np.ndarray
    feature_names: tuple[str, ...] | None
    has_offset: bool

    def logits(self, X: Features, offset: Values | None = None) -> np.ndarray:
        """Shape (n,) for two classes and (n, K) for more."""
        if self.has_offset and offset is None:
            raise ValueError("offset is required, because the model was fitted with offsets")
        coef, intercept = self.params
        matrix = as_features_like("X", X, coef.shape[-1], self.feature_names)
        offsets = validation.as_floats("offset", offset)
        validation.check_auxiliary_shapes(matrix.shape, intercept.size, None, offsets, None)
        validation.enforce_constraints(validation.validate_finite("offset", offsets))
        return matrix @ coef.T + (intercept if offsets is None else intercept + offsets)

    def predict_proba(self, X: Features, offset: Values | None = None) -> np.ndarray:
        return np.exp(self.predict_log_proba(X, offset))

    def predict_log_proba(self, X: Features, offset: Values | None = None) -> np.ndarray:
        z = self.logits(X, offset)
        return log_expit(np.column_stack([-z, z])) if z.ndim == 1 else log_softmax(z, axis=1)

    def predict(self, X: Features, offset: Values | None = None) -> np.ndarray:
        z = self.logits(X, offset)
        return self.classes[(z > 0).astype(int) if z.ndim == 1 else z.argmax(axis=1)]
