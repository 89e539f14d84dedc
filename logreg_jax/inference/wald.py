"""Standard errors, tests and intervals, or the reason why they would mislead."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np
lazy from pandas import DataFrame
lazy from scipy.special import chdtrc, ndtr, ndtri

from logreg_jax import design
from logreg_jax.aliases import ClassWeight, Label
from logreg_jax.fitting import Fit, covariance
from logreg_jax.host.dataset import Dataset, compute_class_weights
from logreg_jax.host.fitting import fit_dataset
from logreg_jax.inference.cluster import compute_cluster_covariance, count_groups
from logreg_jax.inference.null_model import compute_null_deviance
from logreg_jax.inference.terms import as_terms, build_term_table, check_confidence_level, find_terms, get_term_names
from logreg_jax.model import Params
from logreg_jax.solvers.status import Status

_MAX_COEFFICIENTS = 2048  # each covariance matrix is stored with the estimator, and takes 32 MB at this size
_MAX_LISTED_TERMS = 12  # keeps a warning to a few lines
_COVARIANCE_TYPES = ("classical", "sandwich", "cluster")
_STATISTICS = ("log_likelihood", "deviance", "null_deviance", "aic", "bic")


class WaldTest(NamedTuple):
    """A test of the hypothesis that some coefficients are all 0.

    Attributes:
        statistic: bᵀ·V⁻¹·b, for the coefficients b and their covariance V.
        df: The degrees of freedom: the number of coefficients.
        p_value: The upper tail probability of ``statistic`` under χ².

    Examples:
        >>> import logreg_jax as lj
        >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
        >>> inference = lj.LogisticRegression(penalty=None).fit(X, y, counts).inference_
        >>> inference.test_terms("x0").df
        1
    """

    statistic: float
    df: int
    p_value: float


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Inference:
    """Wald inference for a fit, which an estimator stores as ``inference_``.

        classical = H⁻¹
        sandwich = H⁻¹·(Σ g·gᵀ)·H⁻¹, for the gradient g of each observation
        cluster = G/(G − 1)·(N − 1)/(N − p)·H⁻¹·(Σ g·gᵀ)·H⁻¹, for the summed gradient g of each of G groups

    H is the Hessian of the negative log-likelihood, N is ``n_observations`` and p is the number of coefficients.

    Attributes:
        estimates: The coefficients of each class relative to the first, of shape (K − 1, terms).
        terms: The names of the intercept, if it was fitted, and of the features.
        classes: The sorted distinct labels, of shape (K,).
        n_observations: The sum of "frequency" weights, or the number of rows with a positive "sampling" weight.
        log_likelihood: At the estimates. NaN if the classical covariance is withheld.
        covariances: Those of "classical", "sandwich" and "cluster" that are valid, as matrices of shape (p, p) that
            are ordered as in ``Covariance``.
        reason: Why any covariance is missing, with {} for the names of the ``concerned`` terms.
        concerned: A boolean mask of shape (terms,), or None.
        weight_type: "frequency" or "sampling": how the weights were interpreted.
        null_deviance: The deviance of the model without features. NaN if ``log_likelihood`` is.
        n_groups: The number of clusters, or None for a fit without ``groups``.

    Examples:
        >>> import logreg_jax as lj
        >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
        >>> inference = lj.LogisticRegression(penalty=None).fit(X, y, counts).inference_
        >>> inference.terms, round(inference.deviance, 1)
        (['intercept', 'x0'], 117.3)

    References:
        White, "Maximum likelihood estimation of misspecified models", Econometrica, 1982.

        Cameron and Miller, "A practitioner's guide to cluster-robust inference", Journal of Human Resources, 2015.
    """

    estimates: np.ndarray
    terms: list[str]
    classes: np.ndarray
    n_observations: float
    log_likelihood: float = np.nan
    covariances: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    reason: str = ""
    concerned: np.ndarray | None = None
    weight_type: str = "frequency"
    null_deviance: float = np.nan
    n_groups: int | None = None

    @property
    def withheld(self) -> str:
        """``reason``, with the names of the terms filled in. Empty if no covariance is withheld."""
        names = [] if self.concerned is None else [self.terms[j] for j in np.flatnonzero(self.concerned)]
        remainder = f" and {len(names) - _MAX_LISTED_TERMS:,} more" if names[_MAX_LISTED_TERMS:] else ""
        return self.reason.format(", ".join(names[:_MAX_LISTED_TERMS] or ["the intercept"]) + remainder)

    @property
    def deviance(self) -> float:
        """−2·``log_likelihood``."""
        return -2 * self.log_likelihood

    @property
    def aic(self) -> float:
        """Akaike's information criterion: deviance + 2·p."""
        return self.deviance + 2 * (len(self.classes) - 1) * len(self.terms)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion: deviance + p·ln N."""
        return self.deviance + float(np.log(self.n_observations)) * (len(self.classes) - 1) * len(self.terms)

    def summary(self, covariance: str | None = None, level: float = 0.95, reference: Label = None) -> DataFrame:
        """Tabulate the coefficients with their standard errors, z tests and intervals.

            z = coef / std_err, and the interval is coef ± Φ⁻¹((1 + level)/2)·std_err

        Args:
            covariance: "classical"; "sandwich", which is valid under sampling weights or a misspecified model; or
                "cluster", which also allows correlation within ``groups``. The default is "cluster" for a fit with
                ``groups``, "sandwich" for sampling weights, and otherwise "classical".
            level: The confidence level of the interval from ``lower`` to ``upper``.
            reference: The class that the others are compared with; by default the first.

        Returns:
            A data frame with a row for each term. ``attrs`` holds ``log_likelihood``, ``deviance``,
            ``null_deviance``, ``aic``, ``bic``, ``weight_type``, the ``covariance`` used, and why it is ``withheld``.

        Raises:
            ValueError: If an argument is invalid, or ``covariance="cluster"`` for a fit without ``groups``.

        Examples:
            >>> import logreg_jax as lj
            >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [1, 4, 3, 2]
            >>> lj.LogisticRegression(penalty=None).fit(X, y, counts).inference_.summary()["std_err"].round(3).tolist()
            [1.118, 1.443]
        """
        covariance = self._resolve_covariance(covariance)
        check_confidence_level(level)
        labels = self.classes.tolist()
        if reference is not None and reference not in labels:
            raise ValueError(f"reference must be one of the classes {labels}, got {reference!r}")
        reference_index = 0 if reference is None else labels.index(reference)
        # Convert the differences from class 0 to differences from the reference class.
        contrasts = np.delete(np.eye(len(labels)) - np.eye(len(labels))[reference_index], reference_index, axis=0)[
            :, 1:
        ]
        coef = contrasts @ self.estimates
        std_err = np.full_like(coef, np.nan)
        if (matrix := self._get_matrix(covariance)) is not None:
            std_err = np.sqrt(np.einsum("ak,kjlj,al->aj", contrasts, matrix, contrasts))
        margin = ndtri((1 + level) / 2) * std_err
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            columns = {
                "coef": coef,
                "std_err": std_err,
                "z": coef / std_err,
                "p_value": 2 * ndtr(-abs(coef / std_err)),
                "lower": coef - margin,
                "upper": coef + margin,
                "odds_ratio": np.exp(coef),
            }
        columns = {name: values[0] if len(values) == 1 else values for name, values in columns.items()}
        table = build_term_table(columns, self.terms, np.delete(self.classes, reference_index))
        table.attrs = {name: getattr(self, name) for name in (*_STATISTICS, "weight_type")}
        table.attrs["covariance"] = covariance
        table.attrs["withheld"] = None if covariance in self.covariances else self.withheld
        return table

    def test_terms(self, terms: str | Iterable[str], covariance: str | None = None) -> WaldTest:
        """Test jointly that these terms' coefficients are 0 for every class: bᵀ·V⁻¹·b against χ².

        Args:
            terms: Names from ``self.terms``. The name of a category, such as "port", selects all of its
                "port=level" terms.
            covariance: As in ``summary``.

        Returns:
            The ``statistic``, its ``df`` and the ``p_value``. They do not depend on the reference class or level.
            The statistic and p-value are NaN, with a warning, if the covariance is withheld or singular.

        Raises:
            ValueError: If ``terms`` is empty or has an unknown name, or ``covariance`` is invalid.

        Examples:
            >>> import logreg_jax as lj
            >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
            >>> test = lj.LogisticRegression(penalty=None).fit(X, y, counts).inference_.test_terms(["x0"])
            >>> round(test.statistic, 2), test.df
            (15.41, 1)
        """
        covariance, indices = self._resolve_covariance(covariance), find_terms(terms, self.terms)
        coef = self.estimates[:, indices].ravel()
        if (matrix := self._get_matrix(covariance)) is None:
            return WaldTest(np.nan, coef.size, np.nan)
        matrix = matrix[:, indices][..., indices].reshape(coef.size, coef.size)
        std_err = np.sqrt(matrix.diagonal())
        correlation = matrix / np.outer(std_err, std_err)
        # The groups' gradients sum to 0 at the optimum, so the cluster covariance has rank below n_groups.
        has_few_groups = covariance == "cluster" and coef.size >= (self.n_groups or 0)
        if has_few_groups or np.linalg.matrix_rank(correlation, hermitian=True) < coef.size:
            cause = f": there are only {self.n_groups} groups" if has_few_groups else ""
            message = f"No joint test: the {covariance} covariance of these {coef.size} coefficients is singular{cause}"
            warnings.warn(message, stacklevel=2)
            return WaldTest(np.nan, coef.size, np.nan)
        statistic = float(coef / std_err @ np.linalg.solve(correlation, coef / std_err))
        return WaldTest(statistic, coef.size, float(chdtrc(coef.size, statistic)))

    def _resolve_covariance(self, covariance: str | None) -> str:
        if covariance is None and self.n_groups is not None:
            return "cluster"
        if covariance is None:
            return "sandwich" if self.weight_type == "sampling" else "classical"
        if covariance not in _COVARIANCE_TYPES:
            raise ValueError(f"covariance must be None, 'classical', 'sandwich' or 'cluster', got {covariance!r}")
        if covariance == "cluster" and self.n_groups is None:
            raise ValueError("covariance='cluster' needs each row's cluster: fit the model with groups=")
        return covariance

    def _get_matrix(self, covariance: str) -> np.ndarray | None:
        """The covariance with axes (class, term, class, term), or None with a warning if it is withheld."""
        if covariance not in self.covariances:
            warnings.warn(f"No standard errors or p-values: {self.withheld}", stacklevel=3)
            return None
        return self.covariances[covariance].reshape(*self.estimates.shape, *self.estimates.shape)


def compute_inference(
    data: Dataset, fit: Fit, is_penalised: np.ndarray, class_weight: ClassWeight | None, fit_intercept: bool
) -> Inference:
    """Compute the covariances that are valid for ``fit``. ``is_penalised`` has one flag for each feature."""
    estimates = np.atleast_2d(as_terms(fit.params))[:, not fit_intercept :]
    estimates = estimates[1:] - estimates[0] if len(estimates) > 1 else estimates
    names = get_term_names(data.feature_names, len(is_penalised))
    is_sampled = data.weight_type == "sampling"
    inference = Inference(
        estimates,
        names[not fit_intercept :],
        data.classes,
        float(np.count_nonzero(data.weights) if is_sampled else data.weights.sum()),
        weight_type=data.weight_type,
        n_groups=count_groups(data),
    )
    if is_penalised.any():
        reason = "the penalty biases the coefficients of {} towards zero. Fit with no penalty, or use the bootstrap."
        return dataclasses.replace(
            inference, reason=reason, concerned=np.append(False, is_penalised)[not fit_intercept :]
        )
    if estimates.size > _MAX_COEFFICIENTS:
        return dataclasses.replace(inference, reason=f"the model has more than {_MAX_COEFFICIENTS} coefficients.")

    if (data.compute_class_totals(data.weights) == 0).any():
        return dataclasses.replace(inference, reason="a class has no weight, so its probability is 0. Remove its rows.")

    counts, importance = data.weights, compute_class_weights(data, data.weights, class_weight)[data.y]
    if is_sampled:  # each row is one observation; the scale cancels, and is removed so that squares cannot overflow
        counts, importance = (data.weights > 0).astype(float), importance * (data.weights / data.weights.max())
    options = {"sample_weight": counts, "importance": importance, "offset": data.offset}

    def compute_covariance(params: Params) -> list[np.ndarray]:
        with jax.enable_x64(True):
            result = covariance(params, design.as_jax(data.X), data.y, fit_intercept=fit_intercept, **options)
        return [np.array(field) for field in result]

    classical, sandwich, log_likelihood, is_collinear, is_separating = compute_covariance(fit.params)
    if fit.status == Status.NO_FINITE_OPTIMUM:
        if not is_separating.any():  # a fit that stopped early has not saturated the separating terms yet
            with warnings.catch_warnings(action="ignore"):
                saturated = fit_dataset(data, C=np.inf, fit_intercept=fit_intercept)
            *_, is_separating = compute_covariance(saturated.params)
        reason = "separation: {} can predict some rows perfectly, so the estimates are not finite."
        return dataclasses.replace(inference, reason=reason, concerned=is_separating)
    if is_collinear.any():
        reason = "collinear or constant columns: {}. Drop the redundant ones, and centre before taking powers."
        return dataclasses.replace(inference, reason=reason, concerned=is_collinear)
    if not fit.converged:
        return dataclasses.replace(inference, reason=f"the fit did not converge. {Status(int(fit.status)).message}")

    covariances, reasons = {"sandwich": sandwich}, []
    if inference.n_groups is not None:
        observation_count, n_groups = inference.n_observations, inference.n_groups
        if n_groups < 2 or observation_count <= estimates.size:
            reasons.append("covariance='cluster' needs at least 2 groups, and more observations than coefficients.")
        else:
            correction = (
                n_groups / (n_groups - 1) * (observation_count - 1) / (observation_count - estimates.size)
            )  # as in Stata and statsmodels
            uncorrected = compute_cluster_covariance(data, fit.params, counts * importance, classical, fit_intercept)
            covariances["cluster"] = correction * uncorrected
    if is_sampled or not np.allclose(importance, 1, 1e-12, 0):
        weight_kind, valid_names = "sampling" if is_sampled else "class", " or ".join(map(repr, covariances))
        reasons.append(f"{weight_kind} weights are not counts of rows, so only covariance={valid_names} is valid.")
        return dataclasses.replace(inference, covariances=covariances, reason=" ".join(reasons))
    return dataclasses.replace(
        inference,
        log_likelihood=float(log_likelihood),
        null_deviance=compute_null_deviance(data, fit_intercept),
        covariances={"classical": classical} | covariances,
        reason=" ".join(reasons),
    )
