"""``sweep``: validate the arguments, fit every grid point, select one, and refit."""

import dataclasses

import jax
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from logreg_jax.aliases import ClassWeight, Features, Folds, Labels, Values
from logreg_jax.host.dataset import Dataset, as_dataset, as_float_vector, as_penalty_factor, get_feature_names
from logreg_jax.host.padding import pad_dataset, pad_last_axis
from logreg_jax.jax_utils.sharding import Shards
from logreg_jax.sweeps.execution.device_inputs import DeviceInputs
from logreg_jax.sweeps.execution.devices import get_device_properties
from logreg_jax.sweeps.execution.distributed import copy_to_host, gather_rows
from logreg_jax.sweeps.execution.placement import distribute_data
from logreg_jax.sweeps.feature_scale import compute_feature_scale
from logreg_jax.sweeps.folds import Fold, check_classes, count_repeats, find_degenerate_folds, split_rows
from logreg_jax.sweeps.grid import resolve_grid
from logreg_jax.sweeps.grid_fitting import CheckpointPath, fit_grid, fit_grid_with_logits, warn_of_failures
from logreg_jax.sweeps.pooling import needs_pooling, score_pooled
from logreg_jax.sweeps.result import SweepResult
from logreg_jax.sweeps.scoring import Scoring, as_scorers
from logreg_jax.sweeps.selection import refit_selected_point, select_best_point
from logreg_jax.sweeps.settings import PRECISIONS, Settings
from logreg_jax.validation import (
    check_count,
    check_tolerance,
    enforce_constraints,
    get_column_labels,
    validate_l1_ratio,
)

_REFIT_OPTIONS = ("class_weight", "penalty_factor", "fit_intercept", "standardize", "tol", "max_iter")


def sweep(
    X: Features,
    y: Labels,
    Cs: int | ArrayLike = 50,
    *,
    l1_ratios: ArrayLike = (0.0,),
    cv: Folds | None = 5,
    validation: tuple | None = None,
    seed: int = 0,
    scoring: Scoring | None = "log_loss",
    select: str = "best",
    refit: bool = True,
    keep_params: bool = True,
    standardize: bool = False,
    sample_weight: Values | None = None,
    weight_type: str | None = None,
    class_weight: ClassWeight | None = None,
    groups: Labels | None = None,
    offset: Values | None = None,
    penalty_factor: Values | None = None,
    fit_intercept: bool = True,
    tol: float | None = None,
    max_iter: int | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    plan: str | None = None,
    precision: str = "float32",
    checkpoint: CheckpointPath = None,
    progress: bool | None = None,
) -> SweepResult:
    """Fit folds × l1_ratios × Cs, score each fit on its held-out rows, and refit at the best point.

    Each fit minimises C·Σ s·loss + (1 − ρ)/2·‖w‖² + ρ·‖w‖₁ over its fold's training rows, where ρ is the L1 ratio.

    Args:
        X: Features, (n, d): an array, a list of rows, a data frame or a sparse matrix.
        y: Labels of any one type, (n,).
        Cs: Values of C, or how many to choose from the data.
        l1_ratios: Values from 0 (L2) to 1 (L1).
        cv: A number of stratified, shuffled folds; a scikit-learn splitter; (train, test) pairs of row indices;
            or None for one unscored path on all rows.
        validation: ``(X, y)``, optionally followed by weights and offsets, to score one path on in place of folds.
        seed: Shuffles the folds.
        scoring: One or several of "log_loss", "accuracy", "auc", "average_precision", "brier"; scikit-learn's
            "neg_log_loss", "neg_brier_score", "roc_auc", "roc_auc_ovr"; and pure functions of
            ``(logits, y, weights)``, for which higher is better. The first selects. None scores nothing.
        select: Refit at the "best" C, or at the smallest within one standard error of it, "1se".
        refit: Whether to fit all of X at the selected point.
        keep_params: Whether to keep every grid point's coefficients.
        standardize: Penalise as if each feature had variance 1 on the fold's training rows.
        sample_weight: Row weights, (n,), for both fitting and scoring.
        weight_type: "frequency" or "sampling". By default whole numbers are frequencies. If most rows share their
            features with a row of another label, frequencies are split across the folds of an integer ``cv``.
        class_weight: "balanced", or a dict of label: weight. It affects fitting only.
        groups: Group labels, (n,). Rows of one group stay in one fold.
        offset, penalty_factor, fit_intercept, max_iter: As in ``fit``.
        tol: The residual at which to stop. The default holds each objective within 1e-6 of its optimum.
        batch_size: How many Cs are fitted in one batch. By default 1 on a CPU, and from memory on an accelerator.
        mesh: Devices over which to shard the fits, along an axis named "grid"; the rows, along "rows"; or both.
            If "rows" spans processes, each passes only its own rows.
        plan: "cpu" or "accelerator", to run that kind of device's methods. By default, those of JAX's backend.
        precision: Of the products: "float32", "float64", or "tensorfloat32" or "bfloat16" for those with the
            Hessian. Fits that it cannot resolve are made at a higher one.
        checkpoint: A directory to record progress in. The same call, made again, resumes from it.
        progress: Whether to show a bar. By default it shows on long work in a terminal or notebook.

    Returns:
        A ``SweepResult`` with every fit's status and scores, the selected point, and the refit.

    Raises:
        ValueError: If an argument is invalid. The message names it.
        MemoryError: If the sweep would not fit in memory.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> result = sweep(X, y, Cs=[0.01, 1.0, 1e4], standardize=True)
        >>> result.best_C, result.params.coef.shape
        (1.0, (5, 1, 3, 3, 13))

    References:
        Friedman, Hastie and Tibshirani, "Regularization Paths for Generalized Linear Models via Coordinate
        Descent", 2010.
    """
    for name, value, choices in (
        ("select", select, ("best", "1se")),
        ("plan", plan, (None, "cpu", "accelerator")),
        ("precision", precision, PRECISIONS),
    ):
        if value not in choices:
            raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}")
    check_tolerance(tol)
    check_count("max_iter", max_iter)
    check_count("batch_size", batch_size)
    device = get_device_properties(plan, mesh, X)
    if validation is not None and Shards.from_array(X).axis:
        X = copy_to_host(X)
    gathered = [gather_rows(device.shards, X, y, sample_weight, offset, groups)]
    y, sample_weight, offset, groups = gathered[0].row_arrays
    data = as_dataset(gathered[0].X, y, sample_weight, offset, weight_type=weight_type, groups=groups)
    data = dataclasses.replace(data, feature_names=get_feature_names(X), column_labels=get_column_labels(X))
    if len(weighted := data.classes[data.compute_class_totals(data.weights) > 0].tolist()) < 2:
        raise ValueError(f"sample_weight is zero for every row of all classes but one, {weighted[0]!r}")
    if isinstance(validation, tuple | list) and len(validation) > 1:
        gathered.append(gather_rows(device.shards, copy_to_host(validation[0]), *validation[1:]))
        validation = (gathered[1].X, *gathered[1].row_arrays)
    scorers = () if scoring is None else as_scorers(scoring)
    settings = Settings(
        l1_ratios=as_float_vector("l1_ratios", l1_ratios),
        penalty_factor=as_penalty_factor(penalty_factor, data),
        class_weight=class_weight,
        fit_intercept=bool(fit_intercept),
        standardize=bool(standardize),
        scorers=() if cv is None and validation is None else scorers,
        keep_params=bool(keep_params),
        tol=tol,
        max_iter=max_iter,
        batch_size=batch_size,
        precision=precision,
    )
    enforce_constraints(validate_l1_ratio("l1_ratios", settings.l1_ratios))
    with jax.enable_x64(True):
        all_rows, data, split = split_rows(data, cv, validation, groups, seed, gathered[0].local_X is None)
        is_trained = check_classes(split.folds, all_rows, settings.fit_intercept)
        degenerate_folds, one_class_folds = find_degenerate_folds(split.folds, all_rows, is_trained)
        device_rows, data, device_folds = distribute_data(all_rows, data, split.folds, gathered, device)
        inputs = _build_inputs(device_rows, device_folds, settings, device.shards)
        arguments = (inputs, resolve_grid(Cs, data, inputs), device, checkpoint, progress)
        rankers = [scorer for scorer in settings.scorers if scorer.is_ranking]
        pooled_folds = [fold for index, fold in enumerate(split.folds) if index not in degenerate_folds]
        if rankers and pooled_folds and needs_pooling(pooled_folds, all_rows):
            result, logits = fit_grid_with_logits(*arguments)
            logits = [values for index, values in enumerate(logits) if index not in degenerate_folds]
            pooled_scores = {scorer.name: score_pooled(scorer, logits, all_rows, pooled_folds) for scorer in rankers}
        else:
            result, pooled_scores = fit_grid(*arguments), None
        del inputs, arguments  # frees the design matrix before the refit builds its own
        feature_scale = compute_feature_scale(data) if settings.standardize else None
    result = dataclasses.replace(
        result,
        params=result.params and result.params._replace(coef=result.params.coef[..., : data.X.shape[1]]),
        folds=split.get_source_folds(),
        select=select,
        weight_type=data.weight_type,
        held_out_counts=split.held_out_counts,
        feature_scale=feature_scale,
        n_repeats=count_repeats(split.folds, len(all_rows.y)),
        degenerate_folds=degenerate_folds,
        one_class_folds=one_class_folds,
        pooled_scores=pooled_scores,
    )
    warn_of_failures(result.status)
    if settings.scorers:
        result = select_best_point(result, scorers[0].higher_is_better)
    if not refit or result.best_C is None:
        return result
    return refit_selected_point(result, data, **{name: getattr(settings, name) for name in _REFIT_OPTIONS})


def _build_inputs(data: Dataset, folds: list[Fold], settings: Settings, shards: Shards) -> DeviceInputs:
    """Padding columns get the largest penalty factor, so that equal factors stay equal."""
    padded, factor = pad_dataset(data), settings.penalty_factor
    settings = settings._replace(penalty_factor=pad_last_axis(factor, padded.X.shape[1], factor.max()))
    return DeviceInputs(padded, folds, settings, shards)
