"""Predicts whether float32 products can resolve a sweep's data, which saves a failed attempt.

They can wherever the penalty supplies curvature far above rounding error. Among the other features, float32 cannot
resolve a near dependence between columns, or the rows beside a large outlier.
"""

import numpy as np

from logreg_jax import design
from logreg_jax.jax_utils.processes import all_gather_objects
from logreg_jax.jax_utils.sharding import get_local_shards
from logreg_jax.solvers.termination import get_tolerance_floor
from logreg_jax.sweeps.execution.device_inputs import DeviceInputs, compute_design_statistics
from logreg_jax.validation import has_near_dependence, sample_rows

# A penalty below this fraction of a feature's curvature is lost in the Hessian's rounding error.
_WEAK_PENALTY, _WEAK_PENALTY_AT_REDUCED_PRECISION = 1e-6, 1e-4
_MAX_EXAMINED_COLUMNS = 512  # an SVD of more would cost as much as float64
_SAMPLE_ROWS_PER_COLUMN, _MIN_SAMPLE_ROWS = 4, 256  # enough to keep independent columns well conditioned
_MIN_SINGULAR_VALUE = 1e-2  # its square is about 100 times the Hessian's rounding error
_MAX_OUTLIER_RATIO = 1e4  # its square exceeds 1/eps
_MIN_VARIANCE_FRACTION = 1e-3  # of the mean square, from which the variance is obtained by cancellation
_ROUNDING_ERROR = 1e-15  # of a centred float64 value, relative to its column's scale
_MIN_MEAN_SQUARE = (10 * _ROUNDING_ERROR) ** 2  # a column below it is constant on the fold


def _is_ill_conditioned(sample: np.ndarray, fit_intercept: bool) -> bool:
    """``sample`` holds centred and scaled rows, before they are rounded to float32."""
    sample[abs(sample) < _ROUNDING_ERROR] = 0
    if (2 * (abs(sample) > 1 / _MAX_OUTLIER_RATIO).sum(axis=0) < np.count_nonzero(sample, axis=0)).any():
        return True
    return has_near_dependence(np.column_stack([sample, np.full(len(sample), fit_intercept)]), _MIN_SINGULAR_VALUE)


def _loses_variance(inputs: DeviceInputs, matrix: design.Design) -> bool:
    """Whether some fold's training values of a feature are far from the centre, relative to their spread."""
    for fold in inputs.folds:
        weights = fold.training_weights(inputs.data.weights / inputs.data.weights.max()).astype(np.float32)
        mean_square, variance = map(np.asarray, compute_design_statistics(matrix, weights)[:2])
        is_nonzero = mean_square > _MIN_MEAN_SQUARE
        if (is_nonzero & (variance < _MIN_VARIANCE_FRACTION * mean_square)).any():
            return True
    return False


def needs_float64(inputs: DeviceInputs, max_C: float, l1_ratio: float, rotate: bool) -> bool:
    settings = inputs.settings
    if settings.tol is not None and settings.tol < get_tolerance_floor(np.float32):
        return True
    matrix, transform, statistics = inputs.get_design(np.float32, rotate)
    if settings.standardize and _loses_variance(inputs, matrix):
        return True
    scale, mean_square, variance = (np.asarray(values, float) for values in (transform.scale, *statistics[:2]))
    strength = inputs.get_penalty_factor(transform) / (max_C * inputs.data.weights.sum())
    unit = np.sqrt(variance) if settings.standardize else 1 / np.maximum(scale, 1e-100)  # so that unit² is finite
    penalty = strength * ((1 - l1_ratio) * unit**2 + l1_ratio * unit * np.sqrt(mean_square))
    threshold = _WEAK_PENALTY_AT_REDUCED_PRECISION if settings.reduced_precision else _WEAK_PENALTY
    columns = np.flatnonzero(penalty < threshold * mean_square)
    is_ill_conditioned = len(columns) > 0
    if 0 < len(columns) <= _MAX_EXAMINED_COLUMNS:
        parts = get_local_shards(matrix.rows if rotate else inputs.data.X)  # type: ignore[attr-defined]
        row_count = (_SAMPLE_ROWS_PER_COLUMN * len(columns) + _MIN_SAMPLE_ROWS) // len(parts)
        parts = [sample_rows(part, row_count)[:, columns] for part in parts]
        sample = np.concatenate(
            [part.toarray() if design.is_sparse(part) else np.asarray(part, float) for part in parts]
        )
        if not rotate:
            sample = (sample - np.asarray(transform.centre)[None, columns]) / scale[None, columns]
        is_ill_conditioned = _is_ill_conditioned(sample, settings.fit_intercept)
    return any(all_gather_objects(inputs.shards.mesh, is_ill_conditioned))
