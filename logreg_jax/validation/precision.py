"""Whether float32 preserves the information in X."""

from typing import Any

import numpy as np

_EXACT_DEPENDENCE_TOLERANCE = 1e-13  # a smaller singular value is float64 rounding error
_NEAR_DEPENDENCE_TOLERANCE = 1e-5  # float32 keeps about two digits of a combination this small
_SCREENING_ROW_COUNT = 32  # a sample selects the candidate columns, to avoid a pass over all of X
_SCREENING_ERROR_FRACTION = 1e-5  # stricter than _MAX_ERROR_FRACTION, since a sample only estimates the spread
_MAX_ERROR_FRACTION = 1e-3  # of a column's standard deviation; a larger rounding error changes the fit
_MIN_SCALED_VARIANCE = 1e6  # of variance·C·n; below it, the penalty suppresses differences as small as rounding error
_DEPENDENCE_ROW_COUNT, _MAX_DEPENDENCE_COLUMNS = 256, 64  # bound the cost of the SVD


def sample_rows(X: Any, count: int) -> Any:
    """Select at most ``count`` evenly spaced rows."""
    return X[:: -(-X.shape[0] // count)]


def has_near_dependence(sample: np.ndarray, tolerance: float) -> bool:
    """Whether ``sample``, with its columns normalised, has a nonzero singular value below ``tolerance``.

    An exact dependence, such as a full set of one-hot columns, loses no information in float32.
    """
    sample = sample[:, sample.any(axis=0)]
    sample = sample / abs(sample).max(axis=0, initial=0)
    singular_values = np.linalg.svd(sample / np.linalg.norm(sample, axis=0), compute_uv=False)
    return bool(((singular_values > _EXACT_DEPENDENCE_TOLERANCE) & (singular_values < tolerance)).any())


def _find_imprecise_columns(block: np.ndarray, error_fraction: float) -> np.ndarray:
    """The indices of the columns whose float32 rounding error exceeds this fraction of their standard deviation."""
    block = block.astype(np.float64, copy=False)
    return np.flatnonzero(abs(block - block.astype(np.float32)).max(axis=0) > error_fraction * block.std(axis=0))


def _make_precision_error(description: str) -> ValueError:
    return ValueError(
        f"X loses {description} in 32-bit floats. Enable float64 with jax.config.update('jax_enable_x64', True) or "
        "`with jax.enable_x64(True):`, or subtract the component that the values have in common"
    )


def check_float32_precision(X: np.ndarray, column_indices: np.ndarray, total_C: float) -> None:
    """Raise if float32 loses the differences within a column of ``X``, or between several columns.

    Args:
        X: The columns to check.
        column_indices: Their indices in the caller's matrix, for the error message.
        total_C: C·n. Differences between columns matter only if the penalty is weak enough for a fit to use them.
    """
    with np.errstate(all="ignore"):
        sample = sample_rows(X, _SCREENING_ROW_COUNT)
        candidates = _find_imprecise_columns(sample, _SCREENING_ERROR_FRACTION)
        for index in candidates[_find_imprecise_columns(X[:, candidates], _MAX_ERROR_FRACTION)]:
            if np.ptp(X[:, index]) > 0:
                raise _make_precision_error(f"the information in column {column_indices[index]}")
        variance = sample.var(axis=0)
        column_count = min(int(np.count_nonzero(variance * total_C > _MIN_SCALED_VARIANCE)), _MAX_DEPENDENCE_COLUMNS)
        sample = sample_rows(X, _DEPENDENCE_ROW_COUNT)[:, np.argsort(-variance)[:column_count]]
        if (
            column_count > 1
            and np.isfinite(sample).all()
            and has_near_dependence(sample - sample[0], _NEAR_DEPENDENCE_TOLERANCE)
        ):
            raise _make_precision_error("the differences between nearly dependent columns")
