"""Converts the arguments of ``fit`` to arrays, and validates their shapes and values."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from logreg_jax import validation
from logreg_jax.aliases import Features
from logreg_jax.design import Matrix, SparseMatrix, as_scipy, is_sparse
from logreg_jax.jax_utils.backend import is_concrete
from logreg_jax.jax_utils.sharding import to_host
from logreg_jax.losses import as_targets
from logreg_jax.model import Params
from logreg_jax.solvers.problem import compute_class_totals
from logreg_jax.validation import Constraint


class Arguments(NamedTuple):
    """``l1_ratio`` is None where it is known to be 0, which selects the methods for smooth problems."""

    X: Matrix
    y: Any
    C: Any
    l1_ratio: Any
    sample_weight: Any
    offset: Any
    penalty_factor: Any
    init: Params | None

    def get_constraints(self, n_logits: int) -> Iterator[Constraint]:
        """Every constraint except the finiteness of X, which is checked as its columns are scaled."""
        yield from validation.validate_C("C", self.C)
        if self.l1_ratio is not None:
            yield from validation.validate_l1_ratio("l1_ratio", self.l1_ratio)
        yield from validation.validate_weights("sample_weight", self.sample_weight)
        yield from validation.validate_finite("offset", self.offset)
        yield from validation.validate_non_negative("penalty_factor", self.penalty_factor)
        for part in self.init or ():
            yield from validation.validate_finite("init", part)
        targets = as_targets(jnp.asarray(self.y), n_logits, jnp.result_type(float))
        yield Constraint(
            ~jnp.isnan(targets),
            f"y must hold labels 0 to {max(n_logits, 2) - 1}, or probabilities: (n,) in [0, 1], or (n, K) with rows "
            "that sum to 1. For other labels use sweep, or encode them",
        )
        yield Constraint(
            (compute_class_totals(targets, self.sample_weight) > 0).sum() > 1,
            "y holds one class only among the rows with positive sample_weight",
        )

    @property
    def X_values(self) -> jax.Array:
        """The entries of X, or its stored entries if it is sparse."""
        return self.X.rows.values if isinstance(self.X, SparseMatrix) else self.X


def _as_matrix(X: Features) -> Matrix:
    matrix = validation.convert_frame("X", X)
    if not is_sparse(matrix):
        matrix = validation.as_real_array("X", matrix, keep_float32=True)
    validation.check_matrix("X", matrix)
    return matrix


def _check_float32_conversion(X: Matrix, C: Any) -> None:
    if (
        jnp.result_type(float) == np.float64
        or X.dtype == np.float32
        or not (isinstance(X, np.ndarray) or validation.is_scipy_sparse(X))
    ):
        return
    columns = np.arange(X.shape[1])
    if is_sparse(X):  # a column that contains a zero has a range as large as its magnitude
        X = as_scipy(X)
        columns = np.flatnonzero(np.bincount(X.indices, minlength=X.shape[1]) >= X.shape[0])
        X = X[:, columns].toarray() if len(columns) else np.empty((1, 0))
    validation.check_float32_precision(X, columns, len(X) * (float(C) if is_concrete(C) else 1.0))


def _count_classes(y: np.ndarray | jax.Array) -> int:
    if y.ndim == 2:
        return y.shape[1]
    if not is_concrete(y):
        raise ValueError("n_classes is required when y is traced, as under jit or vmap")
    y = to_host(y)
    validation.enforce_constraints(validation.validate_finite("y", y))
    labels = np.unique(y)
    if labels[-1] > 1 and not np.array_equal(labels, np.arange(len(labels))):
        raise ValueError(
            f"y must hold every label from 0 to K − 1, or probabilities, but has {len(labels)} distinct values from "
            f"{labels[0]:g} to {labels[-1]:g}. Encode the labels, or pass n_classes if a class has no rows"
        )
    return len(labels) if labels[-1] > 1 else 2


def prepare_arguments(arguments: Arguments, n_classes: int | None) -> tuple[Arguments, int]:
    """The arguments ready for the compiled program, and the number of logits for each row."""
    X, column_labels = _as_matrix(arguments.X), validation.get_column_labels(arguments.X)
    arguments = arguments._replace(
        penalty_factor=validation.align_with_columns("penalty_factor", arguments.penalty_factor, column_labels)
    )
    y, C, l1_ratio, weights, offset, penalty_factor = map(
        validation.as_real_array, arguments._fields[1:-1], arguments[1:-1], strict=True
    )
    n, d = X.shape
    validation.check_count("n_classes", n_classes, 2)
    if y.ndim != 2 or y.shape[1] < 2:
        validation.check_shape("y", y, (n,), "one label for each row of X")
    n_classes = n_classes or _count_classes(y)
    if y.ndim == 2:
        validation.check_shape("y", y, (n, n_classes), "one probability for each row of X and each class")
    n_logits = 1 if n_classes == 2 else int(n_classes)
    validation.check_shape("C", C, (), "one number; use vmap or sweep for many")
    validation.check_shape("l1_ratio", l1_ratio, (), "one number; use vmap or sweep for many")
    validation.check_auxiliary_shapes((n, d), n_logits, weights, offset, penalty_factor)
    _check_float32_conversion(X, C)
    init = arguments.init
    if init is not None:
        init = Params(*(validation.as_real_array("init", part) for part in init))
        class_shape = () if n_logits == 1 else (n_logits,)
        validation.check_shape("init.coef", init.coef, (*class_shape, d), "the shape of the fitted coefficients")
        validation.check_shape("init.intercept", init.intercept, class_shape, "the shape of the fitted intercept")
    if is_concrete(l1_ratio) and float(l1_ratio) == 0:
        l1_ratio = None
    # Defaults are materialised, so that calls with and without these arguments share a compiled program.
    prepared = Arguments(
        X=SparseMatrix.from_matrix_with_ones(X) if is_sparse(X) else X,
        y=y,
        C=C,
        l1_ratio=l1_ratio,
        sample_weight=np.ones(n) if weights is None else weights,
        offset=offset,
        penalty_factor=np.ones(d) if penalty_factor is None else penalty_factor,
        init=init,
    )
    return prepared, n_logits
