"""Checks the package's own derivatives on the user's data: autodiff, closed forms and finite differences."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from logreg_jax import closed_form, design
from logreg_jax.aliases import Features, PenaltyFactor, PyTree, Values
from logreg_jax.gradcheck.custom import (
    Coordinates,
    build_report,
    cast_to_float64,
    check_finite_differences,
)
from logreg_jax.gradcheck.finite_differences import estimate_directional_derivatives
from logreg_jax.gradcheck.report import Check, Report, check_errors
from logreg_jax.losses import log_loss, squared_loss
from logreg_jax.model import Params
from logreg_jax.objectives import objective
from logreg_jax.validation import align_with_columns, as_device_floats, convert_frame, get_column_labels

_MAX_HESSIAN_COORDINATES = 64  # the full Hessian takes one finite-difference gradient for each coordinate
_SUMMATION_EPSILONS = 64  # bounds the rounding error of a sum over rows, in machine epsilons of its terms

# A function, its closed-form gradient, and the options that both take.
_CLOSED_FORM_PAIRS: dict[str, tuple[Callable[..., Array], Callable[..., Params], tuple[str, ...]]] = {
    "log loss": (log_loss, closed_form.log_loss_grad, ("base",)),
    "squared loss": (squared_loss, closed_form.squared_loss_grad, ()),
    "objective": (objective, closed_form.objective_grad, ("C", "l1_ratio", "penalty_factor")),
}


@functools.partial(jax.jit, static_argnums=0)
def _compute_reverse_gradient(fun: Callable[..., PyTree], params: Params, data: dict) -> Params:
    return jax.grad(lambda params: fun(params, **data))(params)


@functools.partial(jax.jit, static_argnums=0)
def _compute_jvp(fun: Callable[..., PyTree], params: Params, tangent: Params, data: dict) -> PyTree:
    return jax.jvp(lambda params: fun(params, **data), (params,), (tangent,))[1]


def _compute_loss_gradient(params: Params, **data: Any) -> Params:
    return _compute_reverse_gradient(log_loss, params, data)


@jax.jit
def _compute_reverse_hvp(params: Params, tangent: Params, data: dict) -> Params:
    return jax.vjp(lambda params: _compute_loss_gradient(params, **data), params)[1](tangent)[0]


def _estimate_rounding_error(
    compute: Callable[[Params], np.ndarray], coordinates: Coordinates, term_magnitudes: np.ndarray
) -> np.ndarray:
    """The rounding error of the sum over rows, plus that of the logits, which is measured by perturbing params."""
    unperturbed, rng = compute(coordinates.params), np.random.default_rng(0)
    perturbed = [compute(coordinates.perturb(rng.choice([-1, 1], coordinates.x.size))) for _ in range(3)]
    summation_error = _SUMMATION_EPSILONS * coordinates.eps * (term_magnitudes + abs(unperturbed))
    return summation_error + abs(np.array(perturbed) - unperturbed).max(axis=0)


def _compute_mean_magnitudes(coordinates: Coordinates, data: dict) -> np.ndarray:
    """Each coordinate's weighted mean of |x|, which bounds the terms of a mean gradient."""
    X, weights = data["X"], data["sample_weight"]
    weights = jnp.ones(X.shape[0]) if weights is None else weights
    absolute_X = design.as_jax(abs(design.as_scipy(X))) if design.is_sparse(X) else abs(X)
    magnitudes = design.transposed_matmul(absolute_X, weights / weights.sum())
    return coordinates.flatten(
        Params(jnp.broadcast_to(magnitudes, coordinates.params.coef.shape), jnp.ones_like(coordinates.params.intercept))
    )


def _check_closed_form_gradient(
    title: str, fun: Callable[..., Array], closed_form_grad: Callable[..., Params], coordinates: Coordinates, data: dict
) -> tuple[list[Check], float]:
    def evaluate_closed_form(params: Params) -> np.ndarray:
        return coordinates.flatten(closed_form_grad(params, **data))

    magnitudes, expected = _compute_mean_magnitudes(coordinates, data), evaluate_closed_form(coordinates.params)
    if fun is objective:
        total_weight = len(data["y"]) if data["sample_weight"] is None else float(data["sample_weight"].sum())
        magnitudes *= total_weight * (float(data["C"]) if data["C"] < np.inf else 1)
    rounding_error = _estimate_rounding_error(evaluate_closed_form, coordinates, magnitudes)
    reverse = coordinates.flatten(_compute_reverse_gradient(fun, coordinates.params, data))
    forward = np.array(
        [
            _compute_jvp(fun, coordinates.params, coordinates.unflatten(unit_vector), data)
            for unit_vector in coordinates.build_unit_vectors()
        ]
    )
    differences, order = check_finite_differences(
        title, lambda params, data: fun(params, **data), expected, coordinates, (data,), rounding_error
    )
    return [
        check_errors(f"{title}reverse mode", reverse - expected, rounding_error, coordinates.get_name),
        check_errors(
            f"{title}forward mode",
            forward - expected[coordinates.sampled_indices],
            rounding_error[coordinates.sampled_indices],
            coordinates.get_sampled_name,
        ),
        *differences,
    ], order


def _check_hessian(prefix: str, coordinates: Coordinates, data: dict) -> Iterator[Check]:
    """Check the product with one dense vector and, if there are few coordinates, with each unit vector."""
    magnitudes = _compute_mean_magnitudes(coordinates, data)
    signs = np.random.default_rng(0).choice([-1, 1], (1, coordinates.x.size))
    vectors_by_title = {"Hessian product": signs * 2.0 ** -np.ceil(np.log2(np.maximum(magnitudes, 1)))}
    if coordinates.x.size <= _MAX_HESSIAN_COORDINATES:
        vectors_by_title["Hessian"] = coordinates.build_unit_vectors()
    for title, vectors in vectors_by_title.items():

        def compute_products(hvp: Callable[[Params], Params], vectors: np.ndarray = vectors) -> np.ndarray:
            return np.array([coordinates.flatten(hvp(coordinates.unflatten(vector))) for vector in vectors])

        def evaluate_closed_form(params: Params, title: str = title) -> np.ndarray:
            if title == "Hessian":
                return np.asarray(closed_form.log_loss_hessian(params, **data), float)
            return compute_products(lambda vector: closed_form.log_loss_hvp(params, vector, **data))

        def get_entry_name(index: int, title: str = title) -> str:
            row, column = divmod(index, coordinates.x.size)
            return ", ".join(map(coordinates.get_name, (row, column) if title == "Hessian" else (column,)))

        expected = evaluate_closed_form(coordinates.params)
        term_magnitudes = np.outer(abs(vectors) @ magnitudes, magnitudes)
        rounding_error = _estimate_rounding_error(evaluate_closed_form, coordinates, term_magnitudes)
        forward = compute_products(
            lambda vector: _compute_jvp(_compute_loss_gradient, coordinates.params, vector, data)
        )
        reverse = compute_products(lambda vector: _compute_reverse_hvp(coordinates.params, vector, data))
        yield check_errors(f"{prefix}{title}, forward mode", forward - expected, rounding_error, get_entry_name)
        yield check_errors(f"{prefix}{title}, reverse mode", reverse - expected, rounding_error, get_entry_name)
        with jax.enable_x64(True):
            float64_data = cast_to_float64(data)

            def evaluate_gradients(points: np.ndarray, float64_data: dict = float64_data) -> np.ndarray:
                return np.array(
                    [
                        coordinates.flatten(_compute_loss_gradient(coordinates.unflatten(point, float), **float64_data))
                        for point in points
                    ]
                )

            estimate = estimate_directional_derivatives(
                evaluate_gradients, coordinates.x, vectors, float(np.finfo(float).eps), magnitudes
            )
        yield check_errors(
            f"{prefix}{title}, finite differences",
            estimate.compute_distance(expected),
            estimate.uncertainty + rounding_error,
            get_entry_name,
        )


def check_gradients(
    params: Params,
    X: Features,
    y: Values,
    *,
    C: float = 1.0,
    l1_ratio: float = 0.0,
    sample_weight: Values | None = None,
    offset: Values | None = None,
    penalty_factor: PenaltyFactor | None = None,
    base: float = math.e,
    stress: bool = False,
) -> Report:
    """Compare each function of ``closed_form`` with reverse mode, forward mode and finite differences.

    The checks cover the gradients of ``log_loss``, ``squared_loss`` and ``objective``, and the Hessian of ``log_loss``.

    Args:
        params: The point to check at, with the shapes that ``Params`` describes.
        X: Features of shape (n, d): an array, a data frame or a sparse matrix.
        y: Labels from 0 to K − 1, of shape (n,); or probabilities, as in ``log_loss``.
        C, l1_ratio: Scalars, as in ``objective``.
        sample_weight: Row weights, of shape (n,).
        offset: Added to the logits, and of their shape: (n,) or (n, K).
        penalty_factor: A factor for each feature's penalty: shape (d,), or keyed by the column names of ``X``.
        base: The base of the logarithm in ``log_loss``.
        stress: Repeat the checks at zero logits, at saturated logits, and with half of the coefficients at zero.

    Returns:
        A ``Report``.

    Raises:
        ValueError: If an argument does not hold real numbers.
        AssertionError: If the shapes of the arguments are inconsistent.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> lj.check_gradients(lj.Params(jnp.ones(1), jnp.zeros(())), [[0.5], [2.0]], [0, 1]).ok
        True
    """

    penalty_factor = align_with_columns("penalty_factor", penalty_factor, get_column_labels(X))
    matrix = convert_frame("X", X)
    if design.is_sparse(matrix):
        matrix = design.as_jax(design.as_scipy(matrix).astype(jnp.result_type(float)))
    else:
        matrix = as_device_floats("X", matrix)
    row_arrays = {"y": y, "sample_weight": sample_weight, "offset": offset}
    data = {"X": matrix} | {name: as_device_floats(name, values) for name, values in row_arrays.items()}
    options = {"C": C, "l1_ratio": l1_ratio, "penalty_factor": penalty_factor, "base": base}
    options = {name: as_device_floats(name, value) for name, value in options.items()}

    def check_point(prefix: str, point: Params) -> tuple[list[Check], float]:
        coordinates = Coordinates(point)
        results = [
            _check_closed_form_gradient(
                f"{prefix}{title}, ",
                fun,
                closed_form_grad,
                coordinates,
                data | {name: options[name] for name in option_names},
            )
            for title, (fun, closed_form_grad, option_names) in _CLOSED_FORM_PAIRS.items()
        ]
        checks = [check for function_checks, _ in results for check in function_checks]
        return [*checks, *_check_hessian(prefix, coordinates, data | {"base": options["base"]})], results[0][1]

    return build_report(check_point, Params(*(as_device_floats("params", part) for part in params)), stress)
