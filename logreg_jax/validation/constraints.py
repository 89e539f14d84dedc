"""Constraints on shapes and values, for both layers.

The ``check_`` functions raise at once. The ``validate_`` functions yield constraints: on concrete values,
``enforce_constraints`` raises for a violated one; under tracing, ``evaluate_constraints`` reduces them to a flag.
"""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
lazy from sklearn.exceptions import ConvergenceWarning

from logreg_jax.aliases import Values
from logreg_jax.jax_utils.backend import is_concrete

type _NumericArray = np.ndarray | Array


def warn_unconverged(message: str, stacklevel: int = 3) -> None:
    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)


class Constraint(NamedTuple):
    """A condition on an argument.

    Attributes:
        holds: A boolean array, which may be traced.
        message: The error message for a violation.
        values: The argument, if ``holds`` is elementwise. The error then reports the first invalid element.
    """

    holds: ArrayLike
    message: str
    values: _NumericArray | None = None


def _format_violation(constraint: Constraint) -> str:
    holds, message, values = constraint
    if values is None or not is_concrete(values):  # under grad, ``holds`` is concrete but ``values`` may be traced
        return message
    index = tuple(map(int, np.unravel_index(int(np.argmin(holds)), np.shape(holds))))
    if not index:
        return f"{message}, got {float(values)}"
    return f"{message}, got {float(values[index])} at index {index[0] if len(index) == 1 else index}"


def enforce_constraints(constraints: Iterable[Constraint]) -> None:
    """Raise ``ValueError`` for the first violated constraint."""
    for constraint in constraints:
        if not np.all(constraint.holds):
            raise ValueError(_format_violation(constraint))


def evaluate_constraints(constraints: Iterable[Constraint]) -> Array:
    """Whether all the constraints hold, as a boolean scalar that may be traced."""
    return jax.numpy.stack([jax.numpy.all(constraint.holds) for constraint in constraints]).all()


def _is_finite(values: _NumericArray) -> _NumericArray:
    """Like ``isfinite``, but NumPy input stays on the host and JAX input may be traced."""
    return abs(values) < np.inf  # type: ignore[operator, return-value]


def validate_finite(name: str, values: _NumericArray | None) -> Iterator[Constraint]:
    if values is not None:
        yield Constraint(_is_finite(values), f"{name} contains NaN or infinity; expected finite values", values)


def validate_non_negative(name: str, values: _NumericArray | None) -> Iterator[Constraint]:
    if values is not None:
        yield from validate_finite(name, values)
        yield Constraint(values >= 0, f"{name} contains negative values; expected values of at least 0", values)


def validate_weights(name: str, weights: _NumericArray | None) -> Iterator[Constraint]:
    if weights is not None:
        yield from validate_non_negative(name, weights)
        yield Constraint((weights > 0).any(), f"{name} is zero for every row; expected at least one positive weight")


def validate_C(name: str, C: _NumericArray) -> Iterator[Constraint]:
    yield Constraint(C > 0, f"{name} must be positive (inf means no penalty)", C)


def validate_l1_ratio(name: str, l1_ratio: _NumericArray) -> Iterator[Constraint]:
    yield Constraint((l1_ratio >= 0) & (l1_ratio <= 1), f"{name} must be in [0, 1]", l1_ratio)


def check_shape(name: str, values: Any, shape: tuple[int, ...], description: str) -> None:
    if values is not None and np.shape(values) != shape:
        raise ValueError(f"{name} has shape {np.shape(values)}, expected {shape}: {description}")


def check_matrix(name: str, X: Any) -> None:
    if len(X.shape) != 2:
        raise ValueError(f"{name} has shape {X.shape}, expected two axes: rows and features")
    if 0 in X.shape:
        raise ValueError(f"{name} has no {'rows' if X.shape[0] == 0 else 'features'}: its shape is {X.shape}")


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum):
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}")


def check_auxiliary_shapes(
    shape: tuple[int, int],
    n_logits: int,
    sample_weight: Values | None,
    offset: Values | None,
    penalty_factor: Values | None,
) -> None:
    """Check the shapes of the optional arrays against ``shape``, which is that of X."""
    n, d = shape
    check_shape("sample_weight", sample_weight, (n,), "one weight for each row of X")
    check_shape("offset", offset, (n,) if n_logits == 1 else (n, n_logits), "the shape of the logits")
    check_shape("penalty_factor", penalty_factor, (d,), "one factor for each column of X")


def check_tolerance(tol: Any) -> None:
    if tol is not None and is_concrete(tol) and not (np.ndim(tol) == 0 and 0 <= tol < 1):
        raise ValueError(f"tol must be a number in [0, 1), got {tol!r}")
