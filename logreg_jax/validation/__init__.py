"""Validation for both layers: coercion to arrays, constraints on values, and the sufficiency of float32."""

from logreg_jax.validation.arrays import as_dense_floats, as_device_floats, as_floats, as_real_array, check_unmasked
from logreg_jax.validation.constraints import (
    Constraint,
    check_auxiliary_shapes,
    check_count,
    check_matrix,
    check_shape,
    check_tolerance,
    enforce_constraints,
    evaluate_constraints,
    validate_C,
    validate_finite,
    validate_l1_ratio,
    validate_non_negative,
    validate_weights,
    warn_unconverged,
)
from logreg_jax.validation.frames import align_with_columns, convert_frame, get_column_labels, is_frame
from logreg_jax.validation.precision import check_float32_precision, has_near_dependence, sample_rows
from logreg_jax.validation.type_tests import is_instance_of, is_scipy_sparse

__all__ = [
    "Constraint",
    "align_with_columns",
    "as_dense_floats",
    "as_device_floats",
    "as_floats",
    "as_real_array",
    "check_auxiliary_shapes",
    "check_count",
    "check_float32_precision",
    "check_matrix",
    "check_shape",
    "check_tolerance",
    "check_unmasked",
    "convert_frame",
    "enforce_constraints",
    "evaluate_constraints",
    "get_column_labels",
    "has_near_dependence",
    "is_frame",
    "is_instance_of",
    "is_scipy_sparse",
    "sample_rows",
    "validate_C",
    "validate_finite",
    "validate_l1_ratio",
    "validate_non_negative",
    "validate_weights",
    "warn_unconverged",
]
