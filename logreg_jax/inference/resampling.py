"""The bootstrap: each resample is a vector of row weights, and ``vmap`` fits a batch of them."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np
lazy from pandas import DataFrame

from logreg_jax import validation
from logreg_jax.aliases import ClassWeight, Features, Labels, PenaltyFactor, Values
from logreg_jax.fitting import fit
from logreg_jax.host.dataset import Dataset, apply_class_weights, as_dataset, as_penalty_factor
from logreg_jax.host.fitting import fit_dataset
from logreg_jax.inference.cluster import count_groups
from logreg_jax.inference.terms import as_terms, build_term_table, check_confidence_level, get_term_names
from logreg_jax.model import Params
from logreg_jax.solvers.status import Status

_MAX_BATCH_ENTRIES = 2**21  # bounds the memory of one batch's logits, coefficients and Hessians
_MAX_BATCH_SIZE = 100  # a batch iterates until its slowest element converges
_MAX_HESSIAN_SIZE = 512  # caps the Hessian's term in the memory estimate, since wide problems use matrix-free steps
_RESAMPLE_TOLERANCE = 1e-6  # far below the sampling error that the resamples measure


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Bootstrap:
    """The fits that ``bootstrap`` made.

    Attributes:
        estimate: The ``Params`` of the fit on all rows.
        params: The ``Params`` of the resamples, with a leading axis of length ``n_resamples``.
        status: The ``Status`` code of each resample, of shape (n_resamples,).
        classes: The sorted distinct labels, of shape (K,).
        feature_names: The column names of X, or None.
        weight_type: "frequency" or "sampling": how the weights were resampled. None in a file of format 1.
        n_groups: The number of clusters that were resampled, or None without ``groups``.

    Examples:
        >>> import logreg_jax as lj
        >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
        >>> result = lj.bootstrap(X, y, 50, sample_weight=counts)
        >>> result.params.coef.shape
        (50, 1)
    """

    estimate: Params
    params: Params
    status: np.ndarray
    classes: np.ndarray
    feature_names: tuple[str, ...] | None
    weight_type: str | None = None
    n_groups: int | None = None

    def summary(self, level: float = 0.95) -> DataFrame:
        """Tabulate each term over the converged resamples.

        Args:
            level: The confidence level of the percentile interval from ``lower`` to ``upper``.

        Returns:
            A data frame with ``coef``, ``std_err``, the interval, and the fraction of resamples that ``selected``
            the term. ``attrs`` holds ``weight_type`` and ``n_groups``.

        Raises:
            ValueError: If ``level`` is not in (0, 1), or fewer than two resamples converged.

        Examples:
            >>> import logreg_jax as lj
            >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
            >>> result = lj.bootstrap(X, y, 50, sample_weight=counts)
            >>> result.summary().columns.tolist()
            ['coef', 'std_err', 'lower', 'upper', 'selected']
        """
        check_confidence_level(level)
        samples = as_terms(self.params)[self.status == Status.CONVERGED]
        if len(samples) < 2:
            raise ValueError(
                f"too few resamples converged: {len(samples)}, expected at least 2. {Status(self.status.max()).message}"
            )
        lower, upper = np.quantile(samples, [(1 - level) / 2, (1 + level) / 2], axis=0)
        columns = {
            "coef": as_terms(self.estimate),
            "std_err": samples.std(axis=0, ddof=1),
            "lower": lower,
            "upper": upper,
            "selected": (samples != 0).mean(axis=0),
        }
        table = build_term_table(columns, get_term_names(self.feature_names, samples.shape[-1] - 1), self.classes)
        table.attrs = {"weight_type": self.weight_type, "n_groups": self.n_groups}
        return table

    def __repr__(self) -> str:
        return f"Bootstrap: {(self.status == Status.CONVERGED).sum()} of {len(self.status)} resamples converged"


def _resample_weights(data: Dataset, rng: np.random.Generator) -> np.ndarray:
    """Draw the independent units with replacement: groups, or else counted observations, or else rows."""
    weights = data.weights
    if data.groups is None and data.weight_type == "frequency" and ((weights != 0) & (weights != 1)).any():
        return rng.multinomial(round(weights.sum()), weights / weights.sum()).astype(float)
    unit_indices = np.arange(len(weights)) if data.groups is None else data.groups
    units = np.flatnonzero(np.bincount(unit_indices, weights))
    return weights * np.bincount(rng.choice(units, len(units)), minlength=len(weights))[unit_indices]


def bootstrap(
    X: Features,
    y: Labels,
    n_resamples: int = 1000,
    *,
    C: float = 1.0,
    l1_ratio: float = 0.0,
    seed: int = 0,
    standardize: bool = False,
    sample_weight: Values | None = None,
    weight_type: str | None = None,
    groups: Labels | None = None,
    class_weight: ClassWeight | None = None,
    offset: Values | None = None,
    penalty_factor: PenaltyFactor | None = None,
    fit_intercept: bool = True,
) -> Bootstrap:
    """Refit on rows drawn with replacement, under any penalty.

    The standard error of a term is its standard deviation over the refits, and its interval is a pair of quantiles.

    Args:
        X: Features of shape (n, d): an array, a data frame or a sparse matrix.
        y: Labels of shape (n,), of any one type.
        n_resamples: The number of refits.
        C, l1_ratio, standardize, fit_intercept: As in ``fit``.
        seed: Seeds the resampling.
        sample_weight: Non-negative row weights, of shape (n,).
        weight_type: "frequency" draws each counted observation separately, and "sampling" draws rows with their
            weights. By default integer weights are frequencies, and other weights are sampling weights.
        groups: A cluster label for each row, of shape (n,). Whole clusters are drawn, with their weights.
        class_weight: "balanced", which is recomputed for each resample, or a dict of label: weight.
        offset: Added to the logits, and of their shape: (n,) or (n, K).
        penalty_factor: A factor for each feature's penalty: shape (d,), or keyed by the column names of ``X``.

    Returns:
        A ``Bootstrap``, whose ``summary()`` gives standard errors and percentile intervals.

    Raises:
        ValueError: If an argument is invalid, or fewer than two groups have a positive weight.

    Examples:
        >>> import logreg_jax as lj
        >>> X, y, counts = [[0], [0], [1], [1]], [1, 0, 1, 0], [10, 40, 30, 20]
        >>> result = lj.bootstrap(X, y, 50, sample_weight=counts)
        >>> bool(result.summary().loc["x0", "lower"] > 0)
        True

    References:
        Efron, "Bootstrap methods: another look at the jackknife", Annals of Statistics, 1979.
    """
    validation.check_count("n_resamples", n_resamples, 2)
    validation.check_count("seed", seed, 0)
    data = as_dataset(X, y, sample_weight, offset, weight_type=weight_type, groups=groups)
    n_groups, rng = count_groups(data), np.random.default_rng(seed)
    validation.check_count("the number of groups with a positive weight", n_groups, 2)
    if data.weight_type == "frequency" and n_groups is None and not 1 <= data.weights.sum() < 2**63:
        raise ValueError(
            f"sample_weight sums to {data.weights.sum():g}, which is not a number of observations that can be "
            "resampled. Pass weight_type='sampling' if the weights are not counts"
        )
    options: dict[str, Any] = {"C": C, "l1_ratio": l1_ratio, "standardize": standardize, "fit_intercept": fit_intercept}
    if penalty_factor is not None:
        options["penalty_factor"] = as_penalty_factor(penalty_factor, data)
    full_fit = fit_dataset(data, class_weight=class_weight, **options)
    options |= {"n_classes": len(data.classes), "offset": data.offset, "tol": _RESAMPLE_TOLERANCE}
    options["init"] = full_fit.params if full_fit.converged else None

    row_count, feature_count = data.X.shape
    entries_per_resample = (
        data.n_logits * (row_count + feature_count) + min(data.n_logits * feature_count, _MAX_HESSIAN_SIZE) ** 2
    )
    batch_count = -(-n_resamples // int(np.clip(_MAX_BATCH_ENTRIES // entries_per_resample, 1, _MAX_BATCH_SIZE)))

    def fit_resample(weights: np.ndarray | jax.Array) -> tuple[Params, jax.Array]:
        result = fit(data.X, data.y, sample_weight=weights, **options)
        return result.params, result.status

    batches = []
    with jax.enable_x64(True):
        for _ in range(batch_count):
            counts = (_resample_weights(data, rng) for _ in range(-(-n_resamples // batch_count)))
            batch_weights = np.stack([apply_class_weights(data, weights, class_weight) for weights in counts])
            (coef, intercept), status = jax.tree.map(np.array, jax.vmap(fit_resample)(batch_weights))
            # Only a fit on concrete values can switch to the robust method.
            for index in np.flatnonzero(np.isin(status, [Status.STALLED, Status.MAX_ITER])):
                with warnings.catch_warnings(action="ignore"):
                    (coef[index], intercept[index]), status[index] = fit_resample(batch_weights[index])
            batches.append((Params(coef, intercept), status))
    params, status = jax.tree.map(lambda *parts: np.concatenate(parts)[:n_resamples], *batches)
    if len(failures := status[status != Status.CONVERGED]):
        cause = "Some hold one class only." if failures.max() == Status.INVALID_INPUT else Status(failures[0]).message
        validation.warn_unconverged(
            f"{len(failures)} of {n_resamples} resamples have no fit, so the intervals may be too narrow. {cause}"
        )
    return Bootstrap(full_fit.params, params, status, data.classes, data.feature_names, data.weight_type, n_groups)
