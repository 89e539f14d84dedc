"""The base class of both estimators: input validation, fitted attributes and prediction."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
lazy from pandas import DataFrame

from logreg_jax import validation
from logreg_jax.aliases import ClassWeight, Features, Label, Labels, PenaltyFactor, Values
from logreg_jax.design import Matrix
from logreg_jax.fitting import Fit
from logreg_jax.host.dataset import Dataset, as_dataset, as_penalty_factor
from logreg_jax.host.prediction import Predictor
from logreg_jax.inference import compute_inference
from logreg_jax.model import Params
from logreg_jax.solvers.status import Status

# Finiteness is checked later, in a pass over X that is made anyway.
_CHECK_ARRAY_OPTIONS = {"accept_sparse": "csr", "dtype": (np.float64, np.float32), "ensure_all_finite": False}
_NEGLIGIBLE_WEIGHT_FRACTION = 1e-16  # below the rounding error of float64, relative to the other class's weight


class LinearClassifier(ClassifierMixin, BaseEstimator):
    class_weight: Any
    penalty_factor: PenaltyFactor | None
    fit_intercept: bool
    standardize: bool
    tol: float | None
    max_iter: int | None
    coef_: Any
    weight_type: str | None = None  # the default for pickles that do not store it

    @contextlib.contextmanager
    def _restore_on_failure(self) -> Iterator[None]:
        previous_state = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = previous_state
            raise

    def _validate_features(self, X: Features, reset: bool) -> Matrix:
        """scikit-learn checks only the column names of a data frame, since it would fit categories as quantities."""
        validation.check_unmasked("X", X)
        return validate_data(self, X, reset=reset, skip_check_array=validation.is_frame(X), **_CHECK_ARRAY_OPTIONS)

    def _build_dataset(
        self, X: Features, y: Labels, sample_weight: Values | None, offset: Values | None, groups: Labels | None
    ) -> Dataset:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        validation.check_unmasked("y", y)
        features = self._validate_features(X, reset=True)
        if isinstance(sample_weight, int | float | np.number):
            sample_weight = np.full(features.shape[0], sample_weight)
        y = y if isinstance(y, list) and np.ndim(y) == 1 else column_or_1d(y, warn=True)
        data = as_dataset(features, y, sample_weight, offset, weight_type=self.weight_type, groups=groups)
        names = getattr(self, "feature_names_in_", None)
        return dataclasses.replace(data, feature_names=None if names is None else tuple(names))

    def _find_zero_weight_classes(self, data: Dataset) -> np.ndarray:
        class_weight = self.class_weight if isinstance(self.class_weight, Mapping) else {}
        return np.array([class_weight.get(label, 1) == 0 for label in data.classes.tolist()])

    def _resolve_class_weight(self, data: Dataset) -> ClassWeight | None:
        """The solvers need two classes. If only one has weight, negligible weights approximate the limit."""
        is_zero = self._find_zero_weight_classes(data)
        if np.count_nonzero(~is_zero) != 1:
            return self.class_weight
        weight = _NEGLIGIBLE_WEIGHT_FRACTION * self.class_weight.get(data.classes[~is_zero].tolist()[0], 1)
        return {**self.class_weight, **dict.fromkeys(data.classes[is_zero].tolist(), weight)}

    def _get_fit_options(self, data: Dataset) -> dict[str, Any]:
        """The arguments that ``fit_dataset`` and ``sweep`` have in common."""
        validation.check_count("max_iter", self.max_iter, 0)
        return {
            "class_weight": self._resolve_class_weight(data),
            "penalty_factor": as_penalty_factor(self.penalty_factor, data),
            "fit_intercept": bool(self.fit_intercept),
            "standardize": self.standardize,
            "tol": self.tol,
            "max_iter": self.max_iter,
        }

    def _store_fit(self, data: Dataset, fit: Fit, C: float, alpha: float, l1_ratio: float) -> None:
        self.classes_, self.has_offset_ = data.classes, data.offset is not None
        self.coef_, self.intercept_ = np.atleast_2d(fit.params.coef), np.atleast_1d(fit.params.intercept)
        self.C_, self.alpha_, self.l1_ratio_ = C, alpha, l1_ratio
        self.solver_, self.status_ = fit.solver, Status(int(fit.status))
        if self.fit_intercept and fit.converged and self._find_zero_weight_classes(data).any():
            self.status_ = Status.NO_FINITE_OPTIMUM
            validation.warn_unconverged(
                "There is no finite optimum: a class has class_weight 0, so its probability is 0.", 4
            )

    def _store_inference(self, data: Dataset, fit: Fit, options: dict[str, Any], withheld_reason: str = "") -> None:
        """Computed during ``fit``, so that the estimator does not retain the training data."""
        is_penalised = ((options["penalty_factor"] > 0) & np.isfinite(self.C_)) | bool(withheld_reason)
        weights = np.where(self._find_zero_weight_classes(data)[data.y], 0, data.weights)
        data = dataclasses.replace(data, weights=weights)
        self.inference_ = compute_inference(data, fit, is_penalised, options["class_weight"], options["fit_intercept"])
        if withheld_reason:
            self.inference_ = dataclasses.replace(self.inference_, reason=withheld_reason, concerned=None)

    def _get_fitted_params(self) -> Params:
        coef = np.atleast_2d(self.coef_.toarray() if validation.is_scipy_sparse(self.coef_) else self.coef_)
        intercept = np.broadcast_to(self.intercept_, len(coef))
        return Params(coef[0], intercept[0]) if len(coef) == 1 else Params(coef, intercept)  # type: ignore[arg-type]

    def _call_predictor(self, method: Callable[..., np.ndarray], X: Features, offset: Values | None) -> np.ndarray:
        check_is_fitted(self, "coef_")
        predictor = Predictor(self._get_fitted_params(), self.classes_, None, getattr(self, "has_offset_", False))
        return method(predictor, self._validate_features(X, reset=False), offset)

    def decision_function(self, X: Features, offset: Values | None = None) -> np.ndarray:
        """Compute the logits, z = w·x + b + offset.

        Args:
            X: Features of shape (n, d), with the columns of the training data.
            offset: Added to the logits: shape (n,) or (n, K). Required if the model was fitted with offsets.

        Returns:
            An array of shape (n,) for two classes and (n, K) for more.

        Raises:
            NotFittedError: If the estimator has not been fitted.
            ValueError: If an argument is invalid, or does not match the training data.

        Examples:
            >>> import logreg_jax as lj
            >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
            >>> model = lj.LogisticRegression(penalty=None).fit(X, y, counts)
            >>> model.decision_function([[0], [1]]).round(3).tolist()
            [-1.386, 0.405]
        """
        return self._call_predictor(Predictor.logits, X, offset)

    def predict_proba(self, X: Features, offset: Values | None = None) -> np.ndarray:
        """Compute the probability of each of ``classes_``: (1 − σ(z), σ(z)) for two classes, softmax(z) for more.

        Args:
            X: Features of shape (n, d), with the columns of the training data.
            offset: Added to the logits: shape (n,) or (n, K). Required if the model was fitted with offsets.

        Returns:
            An array of shape (n, K).

        Raises:
            NotFittedError: If the estimator has not been fitted.
            ValueError: If an argument is invalid, or does not match the training data.

        Examples:
            >>> import logreg_jax as lj
            >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
            >>> model = lj.LogisticRegression(penalty=None).fit(X, y, counts)
            >>> model.predict_proba([[0], [1]]).round(3).tolist()
            [[0.8, 0.2], [0.4, 0.6]]
        """
        return self._call_predictor(Predictor.predict_proba, X, offset)

    def predict_log_proba(self, X: Features, offset: Values | None = None) -> np.ndarray:
        """Compute the log-probability of each of ``classes_``.

        Args:
            X: Features of shape (n, d), with the columns of the training data.
            offset: Added to the logits: shape (n,) or (n, K). Required if the model was fitted with offsets.

        Returns:
            An array of shape (n, K), finite at any finite logit.

        Raises:
            NotFittedError: If the estimator has not been fitted.
            ValueError: If an argument is invalid, or does not match the training data.

        Examples:
            >>> import logreg_jax as lj
            >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
            >>> model = lj.LogisticRegression(penalty=None).fit(X, y, counts)
            >>> model.predict_log_proba([[0]]).round(3).tolist()
            [[-0.223, -1.609]]
        """
        return self._call_predictor(Predictor.predict_log_proba, X, offset)

    def predict(self, X: Features, offset: Values | None = None) -> np.ndarray:
        """Predict the most probable label of each row.

        Args:
            X: Features of shape (n, d), with the columns of the training data.
            offset: Added to the logits: shape (n,) or (n, K). Required if the model was fitted with offsets.

        Returns:
            Elements of ``classes_``, of shape (n,).

        Raises:
            NotFittedError: If the estimator has not been fitted.
            ValueError: If an argument is invalid, or does not match the training data.

        Examples:
            >>> import logreg_jax as lj
            >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
            >>> model = lj.LogisticRegression(penalty=None).fit(X, y, counts)
            >>> model.predict([[0], [1]]).tolist()
            [0, 1]
        """
        return self._call_predictor(Predictor.predict, X, offset)

    def score(self, X: Features, y: Labels, sample_weight: Values | None = None, offset: Values | None = None) -> float:
        """Compute the accuracy.

        Args:
            X: Features of shape (n, d), with the columns of the training data.
            y: Labels of shape (n,).
            sample_weight: Row weights, of shape (n,).
            offset: Added to the logits: shape (n,) or (n, K). Required if the model was fitted with offsets.

        Returns:
            The weighted fraction of rows whose label is predicted correctly.

        Raises:
            NotFittedError: If the estimator has not been fitted.
            ValueError: If an argument is invalid, or does not match the training data.

        Examples:
            >>> import logreg_jax as lj
            >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
            >>> model = lj.LogisticRegression(penalty=None).fit(X, y, counts)
            >>> float(model.score(X, y, counts))
            0.7
        """
        for name, values in (("y", y), ("sample_weight", sample_weight)):
            validation.check_unmasked(name, values)
        return accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight)

    def summary(self, covariance: str | None = None, level: float = 0.95, reference: Label = None) -> DataFrame:
        """Tabulate the coefficients of an unpenalised fit, with their standard errors, tests and intervals.

        Args:
            covariance: "classical", "sandwich" or "cluster"; by default as in ``Inference.summary``.
            level: The confidence level of the intervals.
            reference: The class that the others are compared with; by default the first.

        Returns:
            A data frame with a row for each term, as ``Inference.summary`` describes.

        Raises:
            NotFittedError: If the estimator has not been fitted.
            ValueError: If an argument is invalid.

        Examples:
            >>> import logreg_jax as lj
            >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
            >>> model = lj.LogisticRegression(penalty=None).fit(X, y, counts)
            >>> model.summary()["odds_ratio"].round(2).tolist()
            [0.25, 6.0]
        """
        check_is_fitted(self, "inference_")
        return self.inference_.summary(covariance, level, reference)

    def sparsify(self) -> Self:
        """Store ``coef_`` as a SciPy CSR array, which is smaller if most coefficients are zero.

        Returns:
            The estimator.

        Raises:
            NotFittedError: If the estimator has not been fitted.

        Examples:
            >>> import logreg_jax as lj
            >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
            >>> model = lj.LogisticRegression(penalty=None).fit(X, y, counts)
            >>> model.sparsify().coef_.nnz
            1
        """
        check_is_fitted(self, "coef_")
        self.coef_ = scipy.sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Store ``coef_`` as a NumPy array, as ``fit`` does.

        Returns:
            The estimator.

        Raises:
            NotFittedError: If the estimator has not been fitted.

        Examples:
            >>> import logreg_jax as lj
            >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
            >>> model = lj.LogisticRegression(penalty=None).fit(X, y, counts)
            >>> model.sparsify().densify().coef_.round(3).tolist()
            [[1.792]]
        """
        check_is_fitted(self, "coef_")
        self.coef_ = np.atleast_2d(self._get_fitted_params().coef)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def build_fit(params: Params, status: Status, solver: str) -> Fit:
    """A ``Fit`` of parameters that no solver returned, and that therefore have no objective or residual."""
    nan: Any = np.array(np.nan)
    return Fit(params, nan, nan, np.array(0), np.array(status), None, solver)  # type: ignore[arg-type]
