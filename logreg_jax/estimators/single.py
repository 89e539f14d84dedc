"""``LogisticRegression``: one fit as a scikit-learn estimator."""

from typing import Any, Self

import jax
import numpy as np
from sklearn.utils import check_random_state

from logreg_jax import validation
from logreg_jax.aliases import ClassWeight, Features, Labels, PenaltyFactor, Values
from logreg_jax.estimators.base import LinearClassifier, build_fit
from logreg_jax.estimators.penalty_params import UNSET_RATIO, resolve_C, resolve_l1_ratios
from logreg_jax.fitting import Fit
from logreg_jax.host.dataset import Dataset, check_finite_features
from logreg_jax.host.fitting import fit_dataset
from logreg_jax.model import Params
from logreg_jax.solvers.base import Solver
from logreg_jax.solvers.status import Status

AUTO_SOLVER_NAMES = ("auto", "newton-cd", "newton-cd-gram")


class LogisticRegression(LinearClassifier):
    """Logistic regression with scikit-learn's interface, fitted by ``lj.fit`` with 64-bit mode enabled.

        minimise C·Σ s·loss + (1 − ρ)/2·‖w‖² + ρ·‖w‖₁, for row weights s and ρ = l1_ratio

    Args:
        penalty: "l1", "l2", "elasticnet", or "none" or None. By default ``l1_ratio`` decides.
        C: The inverse strength of the penalty; 1 by default, and ``inf`` for none.
        alpha: 1/C, in place of C.
        l1_ratio: From 0 (L2, the default) to 1 (L1).
        class_weight: "balanced", or a dict of label: weight.
        weight_type: "frequency" or "sampling". By default, integer sample weights are frequencies.
        warm_start: Start from the previous fit.
        random_state: Seeds the solvers that sample rows.
        penalty_factor, fit_intercept, standardize, solver, tol: As in ``lj.fit``.
        max_iter: As in ``lj.fit``. With 0, the coefficients are zero or those of the warm start.
        dual, intercept_scaling, n_jobs, verbose: Accepted from scikit-learn code, and without effect.

    Attributes:
        coef_: Shape (1, d) for two classes and (K, d) for more.
        intercept_: Shape (1,) for two classes and (K,) for more.
        classes_: The sorted distinct labels, of shape (K,).
        C_, alpha_, l1_ratio_: The penalty of the fitted model.
        status_: The ``Status`` of the fit.
        solver_: The name of the method that ran.
        inference_: An ``Inference``, with the covariances of an unpenalised fit.
        n_iter_: The number of iterations, of shape (1,).

    Examples:
        >>> import logreg_jax as lj
        >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
        >>> model = lj.LogisticRegression(penalty=None).fit(X, y, counts)
        >>> model.coef_.round(3).tolist(), model.status_.name
        ([[1.792]], 'CONVERGED')
    """

    def __init__(
        self,
        penalty: str | None = "auto",
        *,
        C: float | None = None,
        alpha: float | None = None,
        l1_ratio: float | None = UNSET_RATIO,
        class_weight: ClassWeight | None = None,
        weight_type: str | None = None,
        penalty_factor: PenaltyFactor | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str | Solver = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = None,
        dual: bool = False,
        intercept_scaling: float = 1,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.penalty, self.C, self.alpha, self.l1_ratio = penalty, C, alpha, l1_ratio
        self.class_weight, self.weight_type, self.penalty_factor = class_weight, weight_type, penalty_factor
        self.fit_intercept, self.standardize = fit_intercept, standardize
        self.solver, self.tol, self.max_iter = solver, tol, max_iter
        self.warm_start, self.random_state = warm_start, random_state
        self.dual, self.intercept_scaling, self.n_jobs, self.verbose = dual, intercept_scaling, n_jobs, verbose

    def fit(
        self,
        X: Features,
        y: Labels,
        sample_weight: Values | None = None,
        offset: Values | None = None,
        groups: Labels | None = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: Features of shape (n, d): an array, a data frame or a sparse matrix.
            y: Labels of shape (n,), of any one type.
            sample_weight: Non-negative row weights, of shape (n,), or one number for all rows.
            offset: Added to the logits, and of their shape: (n,) or (n, K).
            groups: A cluster label for each row, of shape (n,), for ``summary("cluster")``.

        Returns:
            The estimator.

        Raises:
            ValueError: If a parameter or an argument is invalid. The previous fit is then kept.

        Examples:
            >>> import logreg_jax as lj
            >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
            >>> model = lj.LogisticRegression(penalty=None).fit(X, y, counts)
            >>> model.intercept_.round(3).tolist()
            [-1.386]
        """
        validation.check_shape("l1_ratio", self.l1_ratio, (), "one number; LogisticRegressionCV takes many")
        C, alpha = resolve_C(self.penalty, self.C, self.alpha)
        l1_ratio = resolve_l1_ratios(self.penalty, self.l1_ratio, "l1_ratio").item()
        with self._restore_on_failure():
            data = self._build_dataset(X, y, sample_weight, offset, groups)
            options, init = self._get_fit_options(data), self._get_warm_start(data)
            if self.max_iter == 0:
                fit = _build_initial_fit(data, init)
            else:
                fit = fit_dataset(data, C=C, l1_ratio=l1_ratio, init=init, **options, **self._get_solver_options())
            self._store_fit(data, fit, C, alpha, l1_ratio)
            self._store_inference(data, fit, options, "max_iter is 0." if self.max_iter == 0 else "")
        # An optimal start counts as one iteration, since the step that tests it is applied.
        self.n_iter_ = np.array([max(fit.n_iter, self.max_iter != 0)], np.int32)
        return self

    def _get_solver_options(self) -> dict[str, Any]:
        if isinstance(self.solver, str) and self.solver in AUTO_SOLVER_NAMES:
            return {"solver": "auto"}
        seed = check_random_state(self.random_state or 0).randint(2**31)
        return {"solver": self.solver, "key": jax.random.key(seed)}

    def _get_warm_start(self, data: Dataset) -> Params | None:
        """A start far along a separating direction would prevent the next fit from detecting the separation."""
        has_same_shape = np.shape(getattr(self, "coef_", ())) == (data.n_logits, data.X.shape[1])
        is_usable = has_same_shape and getattr(self, "status_", None) not in (Status.NO_FINITE_OPTIMUM, Status.STALLED)
        return self._get_fitted_params() if self.warm_start and is_usable else None


def _build_initial_fit(data: Dataset, init: Params | None) -> Fit:
    """The result of ``max_iter=0``: the warm start, or zeros."""
    check_finite_features("X", data.X)
    validation.warn_unconverged(f"The fit did not converge. {Status.MAX_ITER.message}")
    params = init or Params(np.zeros((*data.intercept_shape, data.X.shape[1])), np.zeros(data.intercept_shape))  # type: ignore[arg-type]
    return build_fit(jax.tree.map(np.array, params), Status.MAX_ITER, "none")
