"""Validation of the host layer's inputs, and their conversion to a ``Dataset``."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from logreg_jax import design, validation
from logreg_jax.aliases import ClassWeight, Features, Label, Labels, PenaltyFactor, Values
from logreg_jax.validation import as_floats


def as_float_vector(name: str, values: object) -> np.ndarray:
    """Convert one number or a sequence to a new one-dimensional float64 array."""
    array = np.array(as_floats(name, values), float, ndmin=1)
    if array.ndim != 1 or array.size == 0:
        raise ValueError(f"{name} must be a flat list of at least one number, got shape {array.shape}")
    return array


def as_features(name: str, X: Features, on_device: bool = False) -> design.Matrix:
    """Convert to a float array or a SciPy CSR matrix. The values are not checked, since that takes a pass over X.

    With ``on_device``, a JAX array is not copied to the host.
    """
    matrix = validation.convert_frame(name, X)
    if design.is_sparse(matrix):
        validation.check_matrix(name, matrix)
        matrix = design.as_scipy(matrix)
        return type(matrix)((as_floats(name, matrix.data), matrix.indices, matrix.indptr), shape=matrix.shape)
    matrix = validation.as_dense_floats(name, matrix, on_device)
    validation.check_matrix(name, matrix)
    return matrix


def check_finite_features(name: str, X: design.Matrix, column_labels: tuple[Any, ...] | None = None) -> None:
    if design.is_sparse(X):
        columns = X.indices[~np.isfinite(X.data)]
    else:
        columns = np.flatnonzero(~np.asarray(X.__array_namespace__().isfinite(X).all(axis=0)))
    if len(columns):
        label = repr(column_labels[columns[0]]) if column_labels else columns[0]
        raise ValueError(f"{name} contains NaN or infinity, in column {label}")


def get_feature_names(X: Features) -> tuple[str, ...] | None:
    names = validation.get_column_labels(X)
    return names if names and all(isinstance(name, str) for name in names) else None


def as_features_like(name: str, X: Features, n_features: int, names: tuple[str, ...] | None) -> design.Matrix:
    """Convert features, and check that they are finite and have the columns of the training data."""
    actual_names = get_feature_names(X)
    matrix = as_features(name, X)
    if matrix.shape[1] != n_features:
        raise ValueError(f"{name} has {matrix.shape[1]} columns, but the training data has {n_features}")
    if names and actual_names and actual_names != names:
        actual, expected = next(pair for pair in zip(actual_names, names, strict=True) if pair[0] != pair[1])
        raise ValueError(f"{name} has column {actual!r} where the training data has {expected!r}")
    check_finite_features(name, matrix, actual_names)
    return matrix


def _is_missing(label: Label) -> bool:
    # A missing value is not equal to itself; comparing pandas' NA returns NA.
    is_equal = label == label
    return label is None or not (isinstance(is_equal, bool | np.bool_) and is_equal)


def _encode_values(name: str, y: Labels, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    validation.check_unmasked(name, y)
    labels = np.asarray(y)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    validation.check_shape(name, labels, (row_count,), "one label for each row of X")
    # NumPy converts a NaN in a list of strings to "nan", so check the original list.
    original_labels = np.array(y, object).ravel() if isinstance(y, list | tuple) else labels
    if original_labels.dtype == object and any(map(_is_missing, set(original_labels))):
        raise ValueError(f"{name} has missing labels, such as None or NaN")
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise ValueError(f"{name} mixes labels of different types, such as numbers and strings") from None
    if classes.dtype.kind in "fmM" and np.isnan(classes).any():
        raise ValueError(f"{name} contains {'NaN' if classes.dtype.kind == 'f' else 'NaT'}: it has missing labels")
    return classes, codes.astype(np.int32)


def encode_labels(name: str, y: Labels, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels, and each row's index among them."""
    classes, codes = _encode_values(name, y, row_count)
    float_labels = np.array([label for label in classes.tolist() if isinstance(label, float)])
    if len(non_finite := float_labels[~np.isfinite(float_labels)]):
        raise ValueError(f"{name} contains NaN or infinity; expected class labels, got {non_finite[0]}")
    if len(fractions := float_labels[float_labels % 1 > 0]):
        raise ValueError(f"{name} is continuous, with values such as {fractions[0]:g}; expected class labels")
    return classes, codes


def encode_groups(groups: Labels | None, row_count: int) -> np.ndarray | None:
    """Each row's index among the sorted distinct group labels."""
    return None if groups is None else _encode_values("groups", groups, row_count)[1]


def resolve_weight_type(weight_type: str | None, weights: np.ndarray) -> str:
    """By default integer weights are frequencies, and other weights are sampling weights."""
    if weight_type is None:
        return "sampling" if (weights % 1).any() else "frequency"
    if not isinstance(weight_type, str) or weight_type not in ("frequency", "sampling"):
        raise ValueError(f"weight_type must be None, 'frequency' or 'sampling', got {weight_type!r}")
    return weight_type


@dataclasses.dataclass(frozen=True)
class Dataset:
    """``y`` holds indices into ``classes``, and ``groups`` holds codes from 0 to the number of groups − 1."""

    X: design.Matrix
    y: np.ndarray
    classes: np.ndarray
    weights: np.ndarray
    offset: np.ndarray | None
    feature_names: tuple[str, ...] | None
    weight_type: str = "frequency"
    groups: np.ndarray | None = None
    column_labels: tuple[Any, ...] | None = None  # of any type, whereas ``feature_names`` needs all to be strings

    @property
    def n_logits(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    @property
    def intercept_shape(self) -> tuple[int, ...]:
        return () if self.n_logits == 1 else (self.n_logits,)

    def compute_class_totals(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.y, weights, len(self.classes))


def _as_weights_and_offset(shape: tuple[int, int], n_logits: int, weights: Any, offset: Any) -> tuple[np.ndarray, Any]:
    weights, offset = as_floats("sample_weight", weights), as_floats("offset", offset)
    validation.check_auxiliary_shapes(shape, n_logits, weights, offset, None)
    validation.enforce_constraints(validation.validate_weights("sample_weight", weights))
    validation.enforce_constraints(validation.validate_finite("offset", offset))
    return np.ones(shape[0]) if weights is None else weights, offset


def as_dataset(
    X: Features,
    y: Labels,
    sample_weight: Values | None,
    offset: Values | None,
    *,
    weight_type: str | None = None,
    groups: Labels | None = None,
) -> Dataset:
    """Validate the training data, and encode its labels and groups."""
    features = as_features("X", X, on_device=True)
    column_labels = validation.get_column_labels(X)
    if column_labels:  # only here can the error name the column
        check_finite_features("X", features, column_labels)
    classes, codes = encode_labels("y", y, features.shape[0])
    if len(classes) < 2:
        raise ValueError(f"y holds one class only, {classes.tolist()[0]!r}; at least two are needed")
    n_logits = 1 if len(classes) == 2 else len(classes)
    weights, offset = _as_weights_and_offset(features.shape, n_logits, sample_weight, offset)
    weight_type, group_codes = resolve_weight_type(weight_type, weights), encode_groups(groups, len(codes))
    return Dataset(
        features, codes, classes, weights, offset, get_feature_names(X), weight_type, group_codes, column_labels
    )


def as_penalty_factor(penalty_factor: PenaltyFactor | None, data: Dataset) -> np.ndarray:
    """One non-negative factor for each column. A labelled Series or a mapping is aligned with the column labels."""
    aligned = validation.align_with_columns("penalty_factor", penalty_factor, data.column_labels or data.feature_names)
    factor = np.ones(data.X.shape[1]) if aligned is None else as_floats("penalty_factor", aligned)
    validation.check_auxiliary_shapes(data.X.shape, 1, None, None, factor)
    validation.enforce_constraints(validation.validate_non_negative("penalty_factor", factor))
    return factor


def append_validation(data: Dataset, validation_set: Sequence[Any]) -> Dataset:
    """The training rows, followed by those of ``(X, y[, sample_weight[, offset]])``."""
    if not isinstance(validation_set, tuple | list) or not 2 <= len(validation_set) <= 4:
        actual = (
            f"{len(validation_set)} items"
            if isinstance(validation_set, tuple | list)
            else type(validation_set).__name__
        )
        raise ValueError(f"validation must be (X, y), optionally followed by sample_weight and offset, got {actual}")
    X, y, weights, offset = (*validation_set, None, None)[:4]
    if (offset is None) != (data.offset is None):
        raise ValueError("validation must have an offset, as (X, y, sample_weight, offset), exactly when X has one")
    try:
        X = as_features_like("X", X, data.X.shape[1], data.feature_names)
        classes, codes = encode_labels("y", y, X.shape[0])
        weights, offset = _as_weights_and_offset(X.shape, data.n_logits, weights, offset)
    except ValueError as error:
        raise ValueError(f"validation: {error}") from None
    class_indices = {label: k for k, label in enumerate(data.classes.tolist())}
    if unknown_labels := [label for label in classes.tolist() if label not in class_indices]:
        raise ValueError(f"validation has the label {unknown_labels[0]!r}, which is not a label in y")
    codes = np.array([class_indices[label] for label in classes.tolist()], np.int32)[codes]
    return dataclasses.replace(
        data,
        X=design.stack_rows(data.X, X),
        y=np.concatenate([data.y, codes]),
        weights=np.concatenate([data.weights, weights]),
        offset=None if data.offset is None else np.concatenate([data.offset, offset]),
    )


def compute_class_weights(data: Dataset, weights: np.ndarray, class_weight: ClassWeight | None) -> np.ndarray:
    """Each class's weight. ``"balanced"`` counts the classes by these row weights."""
    if class_weight is None:
        return np.ones(len(data.classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = data.compute_class_totals(weights)
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict of label: weight, got {class_weight!r}")
    labels = data.classes.tolist()
    # A fold of an outer cross-validation may lack a label, so accept unknown keys if every label in y has a key.
    unknown_labels = [label for label in class_weight if label not in labels]
    if unknown_labels and not all(label in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown_labels[0]!r}, which is not a label in y")
    factors = as_floats("class_weight", [class_weight.get(label, 1) for label in labels])
    validation.enforce_constraints(validation.validate_non_negative("class_weight", factors))
    if np.count_nonzero(factors) < 2:
        raise ValueError(f"class_weight must be positive for at least two classes, got {class_weight!r}")
    return factors


def apply_class_weights(data: Dataset, weights: np.ndarray, class_weight: ClassWeight | None) -> np.ndarray:
    return weights if class_weight is None else weights * compute_class_weights(data, weights, class_weight)[data.y]
