"""``LogisticRegressionCV``: a sweep as a scikit-learn estimator."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter
from sklearn.utils.validation import check_is_fitted

from logreg_jax import validation
from logreg_jax.aliases import ClassWeight, Features, Folds, Label, Labels, PenaltyFactor, Values
from logreg_jax.estimators import routing, scoring, selection
from logreg_jax.estimators.base import LinearClassifier, build_fit
from logreg_jax.estimators.penalty_params import PenaltyStrengths, is_count, resolve_C_grid, resolve_l1_ratios
from logreg_jax.estimators.single import AUTO_SOLVER_NAMES
from logreg_jax.host.dataset import Dataset, apply_class_weights
from logreg_jax.model import Params
from logreg_jax.solvers.registry import SOLVERS
from logreg_jax.solvers.status import Status
from logreg_jax.sweeps import SweepResult, sweep
from logreg_jax.sweeps.scoring import SCORERS
from logreg_jax.sweeps.selection import refit_selected_point, select_best_point

_DEFAULT_FOLD_COUNT = 5  # as in scikit-learn


class LogisticRegressionCV(LinearClassifier):
    """Logistic regression with scikit-learn's interface, with C and the L1 ratio selected by ``lj.sweep``.

    Args:
        Cs: Values of C, or how many to take from 1e-4 to 1e4; 10 by default.
        alphas: The same for 1/C, instead of ``Cs``.
        l1_ratios: Values from 0 (L2, the default) to 1 (L1).
        cv: A number of stratified folds, by default 5 or the size of the largest class if that is less; a
            splitter; or (train, test) pairs.
        scoring: A scikit-learn scorer or its name. By default the log loss selects, and ``score`` is the accuracy.
        select: Refit at the "best" C, or at the smallest within one standard error of it, "1se".
        refit: If false, average the coefficients, alphas and ratios of each fold's best fit instead.
        class_weight: "balanced", or a dict of label: weight. It weights the held-out scores as well as the fits.
        verbose: Show a progress bar.
        penalty, weight_type, penalty_factor, fit_intercept, standardize, tol, max_iter: As in ``LogisticRegression``.
        solver, dual, intercept_scaling, n_jobs, random_state: Accepted from scikit-learn code, and without effect.
        use_legacy_attributes: Give the fitted attributes the per-class layout that scikit-learn has deprecated.

    Attributes:
        coef_: Shape (1, d) for two classes and (K, d) for more.
        intercept_: Shape (1,) for two classes and (K,) for more.
        classes_: The sorted distinct labels, of shape (K,).
        C_, alpha_, l1_ratio_: The penalty of the fitted model.
        status_: The ``Status`` of the fit.
        solver_: The name of the method that ran.
        inference_: An ``Inference``, with the covariances of an unpenalised fit.
        Cs_, alphas_, l1_ratios_: The grid.
        scores_: Held-out scores of shape (folds, l1_ratios, Cs), signed so that higher is better.
        n_iter_: The number of iterations of each fit, with the shape of ``scores_``.
        sweep_: The ``SweepResult``.

    Examples:
        >>> import logreg_jax as lj
        >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
        >>> model = lj.LogisticRegressionCV(Cs=[1.0], cv=2).fit(X * 2, y * 2, counts * 2)
        >>> model.C_, model.scores_.shape
        (1.0, (2, 1, 1))
    """

    __metadata_request__fit: ClassVar = {"groups": True}  # as scikit-learn's group splitters do
    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}  # the scorer's request applies

    def __init__(
        self,
        *,
        Cs: int | Values | None = None,
        alphas: int | Values | None = None,
        l1_ratios: Values | None = None,
        penalty: str | None = "auto",
        cv: Folds | None = None,
        scoring: str | Callable[..., float] | None = None,
        select: str = "best",
        refit: bool = True,
        class_weight: ClassWeight | None = None,
        weight_type: str | None = None,
        penalty_factor: PenaltyFactor | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        tol: float | None = None,
        max_iter: int | None = None,
        verbose: int = 0,
        solver: str = "auto",
        dual: bool = False,
        intercept_scaling: float = 1,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        use_legacy_attributes: bool = False,
    ) -> None:
        self.Cs, self.alphas, self.l1_ratios, self.penalty = Cs, alphas, l1_ratios, penalty
        self.cv, self.scoring, self.select, self.refit = cv, scoring, select, refit
        self.class_weight, self.weight_type, self.penalty_factor = class_weight, weight_type, penalty_factor
        self.fit_intercept, self.standardize = fit_intercept, standardize
        self.tol, self.max_iter, self.verbose = tol, max_iter, verbose
        self.solver, self.dual, self.intercept_scaling = solver, dual, intercept_scaling
        self.n_jobs, self.random_state, self.use_legacy_attributes = n_jobs, random_state, use_legacy_attributes

    def fit(
        self,
        X: Features,
        y: Labels,
        sample_weight: Values | None = None,
        offset: Values | None = None,
        groups: Labels | None = None,
        **params: Any,
    ) -> Self:
        """Cross-validate the grid, and fit the model at the selected point.

        Args:
            X: Features of shape (n, d): an array, a data frame or a sparse matrix.
            y: Labels of shape (n,), of any one type.
            sample_weight: Non-negative row weights, of shape (n,), or one number for all rows.
            offset: Added to the logits, and of their shape: (n,) or (n, K).
            groups: A group label for each row, of shape (n,), for the splitter.
            **params: With metadata routing enabled, passed to the scorer and the splitter that request them.

        Returns:
            The estimator.

        Raises:
            ValueError: If a parameter or an argument is invalid. The previous fit is then kept.

        Examples:
            >>> import logreg_jax as lj
            >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
            >>> model = lj.LogisticRegressionCV(Cs=[1.0], cv=2).fit(X * 2, y * 2, counts * 2)
            >>> model.predict([[0], [1]]).tolist()
            [0, 1]
        """
        if self.solver not in (*AUTO_SOLVER_NAMES, *SOLVERS):
            raise ValueError(f"solver must be one of {', '.join(SOLVERS)}, got {self.solver!r}")
        strengths = resolve_C_grid(self.penalty, self.Cs, self.alphas)
        l1_ratios = resolve_l1_ratios(self.penalty, self.l1_ratios, "l1_ratios")
        with self._restore_on_failure():
            data = self._build_dataset(X, y, sample_weight, offset, groups)
            options = self._get_fit_options(data)
            # As in scikit-learn, class weights are computed once, from all rows, and weight the scores too.
            weights = apply_class_weights(data, data.weights, options["class_weight"])
            metadata = {"sample_weight": None if sample_weight is None and self.class_weight is None else weights}
            routed_params = routing.route_metadata(self, "fit", params, groups=groups, offset=offset, **metadata)
            if routed_params is not None and callable(self.scoring):
                score_params = routed_params.scorer.score
            elif metadata["sample_weight"] is None:
                score_params = {}
            else:
                scorer = scoring.resolve_scorer(self.scoring)
                score_params = scoring.get_weight_params(scorer, weights, sample_weight is not None)
            sweep_options = options | self._get_fold_options(data, groups, routed_params)
            sweep_options |= {
                "Cs": strengths.Cs,
                "l1_ratios": l1_ratios,
                "sample_weight": weights,
                "class_weight": None,
            }
            result, scores = self._run_scored_sweep(X, data, score_params, sweep_options)
            self.sweep_, self.scores_ = selection.select_point(result, scores), scores
            self.Cs_, self.alphas_, self.l1_ratios_ = strengths.Cs, strengths.alphas, l1_ratios
            self.n_iter_ = np.maximum(result.n_iter, self.max_iter != 0)
            if self.refit and self.max_iter != 0:
                self._refit_and_store(data, options)
            else:
                self._average_folds(data, strengths, options)
            if self.use_legacy_attributes and self.use_legacy_attributes != "deprecated":
                self._convert_to_legacy_attributes()
        return self

    def _get_fold_options(self, data: Dataset, groups: Labels | None, routed_params: Any) -> dict[str, Any]:
        """The ``cv`` and ``groups`` arguments of ``sweep``."""
        if groups is not None and (self.cv is None or is_count(self.cv)):
            return {"cv": _DEFAULT_FOLD_COUNT if self.cv is None else self.cv, "groups": data.groups}
        # StratifiedKFold rejects more folds than the largest class has rows.
        cv = int(np.clip(np.bincount(data.y).max(), 2, _DEFAULT_FOLD_COUNT)) if self.cv is None else self.cv
        labels = data.classes[data.y]
        split_params = {"groups": groups} if routed_params is None else routed_params.splitter.split
        split_params = {name: value for name, value in split_params.items() if value is not None}
        return {"cv": list(check_cv(cv, labels, classifier=True).split(data.X, labels, **split_params))}

    def _run_sweep(self, data: Dataset, options: dict[str, Any]) -> SweepResult:
        options = options | {"select": self.select, "offset": data.offset, "progress": bool(self.verbose) or None}
        # The sweep's weights include the class weights, which alone must not be interpreted as frequencies.
        weight_type = data.weight_type if data.weights.max() > 1 else "sampling"
        result = sweep(data.X, data.classes[data.y], refit=False, weight_type=weight_type, **options)
        return dataclasses.replace(result, feature_names=data.feature_names, weight_type=data.weight_type)

    def _build_initial_sweep(self, data: Dataset, options: dict[str, Any]) -> SweepResult:
        """The result of ``max_iter=0``: zero coefficients. One iteration validates the input and makes the folds."""
        with warnings.catch_warnings(action="ignore"):
            result = self._run_sweep(data, options | {"max_iter": 1, "scoring": None})
        validation.warn_unconverged(f"The fits did not converge. {Status.MAX_ITER.message}", stacklevel=5)
        return dataclasses.replace(
            result,
            params=jax.tree.map(np.zeros_like, result.params),
            status=np.full_like(result.status, Status.MAX_ITER),
            n_iter=np.zeros_like(result.n_iter),
            residual=np.full_like(result.residual, np.nan),
        )

    def _run_scored_sweep(
        self, X: Features, data: Dataset, score_params: dict[str, Any], options: dict[str, Any]
    ) -> tuple[SweepResult, np.ndarray]:
        """The sweep and its scores, signed so that higher is better."""
        scorer = scoring.resolve_scorer("neg_log_loss" if self.scoring is None else self.scoring)
        if self.max_iter == 0:
            result = self._build_initial_sweep(data, options)
        elif name := scoring.get_compiled_score_name(self.scoring, len(data.classes)):
            result = self._run_sweep(data, options | {"scoring": name})
            return result, result.scores[name] * (1 if SCORERS[name].higher_is_better else -1)
        else:
            result = self._run_sweep(data, options | {"scoring": None})
        scores = scoring.score_grid(self, scorer, result, X, data, score_params)
        result = dataclasses.replace(
            result, scores={self.scoring if isinstance(self.scoring, str) else "score": scores}
        )
        return select_best_point(result, higher_is_better=True), scores

    def _refit_and_store(self, data: Dataset, options: dict[str, Any]) -> None:
        self.sweep_ = refit_selected_point(self.sweep_, data, **options)
        fit, (ratio_index, C_index) = self.sweep_.best, self.sweep_.selected
        assert fit is not None
        C, alpha = float(self.Cs_[C_index]), float(self.alphas_[C_index])
        self._store_fit(data, fit, C, alpha, float(self.l1_ratios_[ratio_index]))
        self._store_inference(data, fit, options)

    def _average_folds(self, data: Dataset, strengths: PenaltyStrengths, options: dict[str, Any]) -> None:
        result = self.sweep_
        fold_indices, ratio_indices, C_indices = selection.find_best_points_by_fold(result, self.scores_)
        params = Params(*(part.mean(axis=0) for part in result.cell(fold_indices, ratio_indices, C_indices)))
        fit = build_fit(params, Status(result.status[fold_indices, ratio_indices, C_indices].max()), result.solver)
        self._store_fit(data, fit, *strengths.compute_mean(C_indices), float(self.l1_ratios_[ratio_indices].mean()))
        reason = (
            "max_iter is 0." if self.max_iter == 0 else "with refit=False the coefficients are an average over folds."
        )
        self._store_inference(data, fit, options, reason)

    def _get_logit_labels(self) -> list[Label]:
        return self.classes_.tolist()[-len(self.intercept_) :]

    def _convert_to_legacy_attributes(self) -> None:
        labels, attributes = self._get_logit_labels(), self.__dict__
        attributes["scores_"] = {label: self.scores_.swapaxes(1, 2) for label in labels}
        attributes["n_iter_"] = self.n_iter_.swapaxes(1, 2)[None]
        attributes.update({name: np.full(len(labels), attributes[name]) for name in ("C_", "alpha_", "l1_ratio_")})

    @property
    def coefs_paths_(self) -> np.ndarray | dict[Label, np.ndarray]:
        """Shape (folds, l1_ratios, Cs, classes, features), with the intercept, if any, as a last feature."""
        coef, intercept = self.sweep_.cell(slice(None), slice(None), slice(None))
        paths = np.concatenate([coef, intercept[..., None]], axis=-1) if self.fit_intercept else np.asarray(coef)
        paths = paths.reshape(*paths.shape[:3], len(self.intercept_), -1)
        if isinstance(self.scores_, dict):  # fitted with use_legacy_attributes=True
            return dict(zip(self._get_logit_labels(), paths.transpose(3, 0, 2, 1, 4), strict=True))
        return paths

    def score(
        self, X: Features, y: Labels, sample_weight: Values | None = None, offset: Values | None = None, **params: Any
    ) -> float:
        """Compute the score that ``scoring`` names: by default, the accuracy.

        Args:
            X: Features of shape (n, d), with the columns of the training data.
            y: Labels of shape (n,).
            sample_weight: Row weights, of shape (n,).
            offset: Added to the logits: shape (n,) or (n, K). Required if the model was fitted with offsets.
            **params: With metadata routing enabled, passed to the scorer, which must request them.

        Returns:
            The score, signed so that higher is better.

        Raises:
            NotFittedError: If the estimator has not been fitted.
            ValueError: If an argument is invalid, or does not match the training data.

        Examples:
            >>> import logreg_jax as lj
            >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
            >>> model = lj.LogisticRegressionCV(Cs=[1.0], cv=2).fit(X * 2, y * 2, counts * 2)
            >>> float(model.score(X, y, counts))
            0.7
        """
        routed_params = routing.route_metadata(self, "score", params, sample_weight=sample_weight)
        check_is_fitted(self, "coef_")
        for name, values in (("y", y), ("sample_weight", sample_weight)):
            validation.check_unmasked(name, values)
        if routed_params is not None:
            params = routed_params.scorer.score
        elif sample_weight is not None:
            params = {"sample_weight": sample_weight}
        scorer = scoring.bind_pos_label(scoring.resolve_scorer(self.scoring), self.classes_)
        model = (
            self
            if offset is None
            else scoring.build_scoring_model(self, self._get_fitted_params(), self.classes_, offset)
        )
        return scorer(model, X, y, **params)

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe how ``fit`` routes metadata to the splitter and the scorer, and ``score`` to the scorer.

        Returns:
            A scikit-learn ``MetadataRouter``.

        Examples:
            >>> import logreg_jax as lj
            >>> lj.LogisticRegressionCV().get_metadata_routing().consumes("score", ["sample_weight"])
            {'sample_weight'}
        """
        return routing.build_router(self)
