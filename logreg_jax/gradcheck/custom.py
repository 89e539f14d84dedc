"""Checks a function against its claimed gradient."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike

from logreg_jax.aliases import PyTree
from logreg_jax.gradcheck.finite_differences import estimate_directional_derivatives, estimate_taylor_order
from logreg_jax.gradcheck.report import Check, Report, check_errors

_MAX_COORDINATES = 256  # each coordinate that is checked separately costs dozens of function evaluations
_PERTURBATION_EPSILONS = 16  # a relative perturbation, in machine epsilons, that simulates accumulated rounding error
_SATURATION_FACTOR = 100  # scales logits of order 1 to where the sigmoid rounds to 0 or 1
_MIN_TAYLOR_ORDER = 1.7  # the order is 2 for a correct gradient and 1 otherwise, and its estimate is noisy
_MIN_RELATIVE_EPS, _MIN_NORMWISE_EPS = 1e-7, 1e-10  # allow for cancellation inside grad_fun, even in float64


def _get_layout(tree: PyTree) -> list:
    """The dict keys and the shape of each leaf. Other keys are ignored, so that a tuple matches a named tuple."""
    return [
        ([entry for entry in path if isinstance(entry, jax.tree_util.DictKey)], np.shape(leaf))
        for path, leaf in jax.tree.leaves_with_path(tree)
    ]


class Coordinates:
    """A pytree as one float64 vector, with a name for each entry."""

    def __init__(self, params: PyTree) -> None:
        params = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf, float)), params)
        flat = ravel_pytree(params)[0]
        self.params, self.x, self.eps = params, np.asarray(flat, float), float(jnp.finfo(flat.dtype).eps)
        self._leaves = jax.tree.leaves_with_path(params)
        self._leaf_offsets = np.cumsum([0] + [leaf.size for _, leaf in self._leaves])
        if self.x.size == 0:
            raise ValueError("params has size 0; expected at least one number")
        # Forward mode takes a pass for each coordinate, so it checks a seeded sample of them.
        self.sampled_indices = np.sort(np.random.default_rng(0).permutation(self.x.size)[:_MAX_COORDINATES])

    def get_name(self, index: int) -> str:
        leaf_index = int(np.searchsorted(self._leaf_offsets, index, side="right")) - 1
        path, leaf = self._leaves[leaf_index]
        element_index = [int(i) for i in np.unravel_index(index - self._leaf_offsets[leaf_index], leaf.shape)]
        return f"params{jax.tree_util.keystr(path)}{element_index or ''}"

    def get_sampled_name(self, index: int) -> str:
        return self.get_name(int(self.sampled_indices[index]))

    def flatten(self, tree: PyTree) -> np.ndarray:
        leaves = jax.tree.leaves(tree)
        if _get_layout(tree) != _get_layout(self.params):
            actual, expected = (jax.tree.map(np.shape, value) for value in (tree, self.params))
            raise ValueError(f"grad_fun must return the keys and shapes of params, {expected}, got {actual}")
        return np.concatenate([np.asarray(leaf, float).ravel() for leaf in leaves])

    def unflatten(self, x: np.ndarray, dtype: DTypeLike | None = None) -> PyTree:
        parts = zip(np.split(x, self._leaf_offsets[1:-1]), self._leaves, strict=True)
        leaves = [jnp.asarray(part.reshape(leaf.shape).astype(dtype or leaf.dtype)) for part, (_, leaf) in parts]
        return jax.tree.unflatten(jax.tree.structure(self.params), leaves)

    def perturb(self, signs: np.ndarray) -> PyTree:
        """The parameters, each changed by about its rounding error in the direction of its sign."""
        return self.unflatten(self.x * (1 + _PERTURBATION_EPSILONS * self.eps * signs))

    def build_unit_vectors(self) -> np.ndarray:
        return (np.arange(self.x.size) == self.sampled_indices[:, None]).astype(float)


def cast_to_float64(tree: PyTree) -> PyTree:
    """Cast the floating-point leaves to float64. Requires ``jax.enable_x64``."""

    def cast_leaf(leaf: Any) -> Any:
        is_float = isinstance(leaf, np.ndarray | jax.Array) and jnp.issubdtype(leaf.dtype, jnp.floating)
        return jnp.asarray(np.asarray(leaf, np.float64)) if is_float else leaf

    return jax.tree.map(cast_leaf, tree)


def check_finite_differences(
    prefix: str,
    fun: Callable[..., Any],
    gradient: np.ndarray,
    coordinates: Coordinates,
    args: tuple,
    rounding_error: np.ndarray,
) -> tuple[list[Check], float]:
    """Check ``gradient`` by finite differences and the Taylor test. Returns the checks and the Taylor order.

    Both run in float64, where they resolve errors far below the rounding error of ``gradient``.
    """

    def get_group_name(index: int) -> str:
        return f"group of {coordinates.get_name(index)}"

    def get_selected_name(index: int) -> str:
        return coordinates.get_name(int(selected_indices[index]))

    with jax.enable_x64(True):
        args = cast_to_float64(args)
        value = fun(coordinates.unflatten(coordinates.x, float), *args)
        if np.ndim(value) != 0:
            raise ValueError(f"fun must return a scalar, got shape {np.shape(value)}")
        eps = float(jnp.finfo(jnp.result_type(value, float)).eps)

        def evaluate(points: np.ndarray) -> np.ndarray:
            return np.array([float(fun(coordinates.unflatten(point, float), *args)) for point in points])

        def compute_directional_errors(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            estimate = estimate_directional_derivatives(evaluate, coordinates.x, directions, eps)
            tolerance = estimate.uncertainty + abs(directions) @ rounding_error
            errors = estimate.compute_distance(directions @ np.where(np.isfinite(gradient), gradient, 0))
            return errors, np.where(np.isfinite(tolerance), tolerance, np.nan), estimate.high > estimate.low

        # Many coordinates are differenced in groups, and then those of the worst groups one by one.
        size, checks = coordinates.x.size, []
        indices, signs = np.arange(size), np.random.default_rng(0).choice([-1, 1], size)
        group_indices, selected_indices, is_smooth = indices % _MAX_COORDINATES, indices, np.ones(size, bool)
        if size > _MAX_COORDINATES:
            group_directions = signs * (group_indices == np.arange(_MAX_COORDINATES)[:, None])
            errors, tolerance, has_kink = compute_directional_errors(group_directions)
            checks.append(check_errors(f"{prefix}grouped differences", errors, tolerance, get_group_name))
            severities = (errors / (tolerance + 1e-300))[group_indices]
            selected_indices = np.argsort(-severities, kind="stable")[:_MAX_COORDINATES]
            is_smooth = ~has_kink[group_indices]
        errors, tolerance, has_kink = compute_directional_errors((indices == selected_indices[:, None]).astype(float))
        is_smooth[selected_indices] = ~has_kink
        direction = signs * np.maximum(abs(coordinates.x), 1) * is_smooth
        order = estimate_taylor_order(
            evaluate, coordinates.x, direction, gradient @ direction, max(eps, 10 * coordinates.eps)
        )

    note = f"kinks: {has_kink.sum()}" if has_kink.any() else ""
    checks.insert(0, check_errors(f"{prefix}finite differences", errors, tolerance, get_selected_name, note))
    if not np.isfinite(gradient).all():
        checks.append(
            check_errors(f"{prefix}finite values", 0 * gradient, np.ones_like(gradient), coordinates.get_name)
        )
    note = "remainder is below rounding error" if np.isnan(order) else f"order {order:.2f}"
    # A remainder may also be linear by chance, as among saturated logits, so a low order alone is not a failure.
    checks.append(
        Check(f"{prefix}Taylor remainder", True if order > _MIN_TAYLOR_ORDER else checks[0].ok and None, 0, 0, "", note)
    )
    return checks, order


def _estimate_rounding_error(
    grad_fun: Callable[..., PyTree], gradient: np.ndarray, coordinates: Coordinates, args: tuple
) -> np.ndarray:
    """Bound a correct gradient's error by its response to perturbations of the size of rounding, plus a margin."""
    signs = np.random.default_rng(0).choice([-1, 1], (4, coordinates.x.size))
    perturbed = np.array([coordinates.flatten(grad_fun(coordinates.perturb(sign), *args)) for sign in signs])
    magnitudes = np.nan_to_num(abs(gradient), posinf=0)
    return (
        max(coordinates.eps, _MIN_RELATIVE_EPS) ** 0.5 * magnitudes
        + 8 * max(coordinates.eps, _MIN_NORMWISE_EPS) * magnitudes.max()
        + 2 * np.nan_to_num(abs(perturbed - gradient)).max(axis=0)
    )


def _generate_stress_points(params: PyTree) -> Iterator[tuple[str, PyTree]]:
    """For a linear model: zero logits, saturated logits, and every other coefficient at zero."""
    coordinates = Coordinates(params)
    yield "at zero", coordinates.unflatten(0 * coordinates.x)
    yield "saturated", coordinates.unflatten(_SATURATION_FACTOR * np.where(coordinates.x == 0, 1, coordinates.x))
    yield "half at zero", coordinates.unflatten(coordinates.x * (np.arange(coordinates.x.size) % 2))


def build_report(
    check_point: Callable[[str, PyTree], tuple[list[Check], float]], params: PyTree, stress: bool
) -> Report:
    """Run ``check_point`` at ``params`` and, with ``stress``, at the stress points."""
    checks, order = check_point("", params)
    for point_name, point in _generate_stress_points(params) if stress else ():
        checks += check_point(f"{point_name}: ", point)[0]
    return Report(tuple(checks), order)


def check_gradient(
    fun: Callable[..., Any], grad_fun: Callable[..., PyTree], params: PyTree, *args: Any, stress: bool = False
) -> Report:
    """Check a gradient function against finite differences, for any pytree of parameters.

        ∂f/∂xᵢ ≈ (f(x + h·eᵢ) − f(x − h·eᵢ)) / 2h, with Richardson extrapolation in h

    At a kink, any value between the two one-sided derivatives passes.

    Args:
        fun: ``fun(params, *args)`` returns a scalar.
        grad_fun: ``grad_fun(params, *args)`` returns a pytree with the keys and shapes of ``params``.
        params: The point to check at, a pytree of arrays of any shapes.
        *args: Passed to both functions.
        stress: Repeat the check at zero, at 100 times ``params``, and with half of the coordinates at zero.

    Returns:
        A ``Report``.

    Raises:
        ValueError: If ``params`` is empty, or ``fun`` or ``grad_fun`` returns the wrong shape.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> cube = lambda w: (w**3).sum()
        >>> lj.check_gradient(cube, lambda w: 3 * w**2, jnp.array([1.0, 2.0])).ok
        True
        >>> lj.check_gradient(cube, lambda w: 3 * w, jnp.array([1.0, 2.0])).worst.coordinate
        'params[1]'

    References:
        Richardson and Gaunt, "The deferred approach to the limit", Phil. Trans. R. Soc. A, 1927.
    """

    def check_point(prefix: str, point: PyTree) -> tuple[list[Check], float]:
        coordinates = Coordinates(point)
        gradient = coordinates.flatten(grad_fun(coordinates.params, *args))
        # Check the formula in float64, where a small error in it is distinguishable from rounding error.
        with jax.enable_x64(True):
            float64_coordinates, float64_args = Coordinates(cast_to_float64(coordinates.params)), cast_to_float64(args)
            result = grad_fun(float64_coordinates.params, *float64_args)
            if any(np.asarray(leaf).dtype != np.float64 for leaf in jax.tree.leaves(result)):
                float64_coordinates.eps = max(coordinates.eps, float(np.finfo(np.float32).eps))
            float64_gradient = float64_coordinates.flatten(result)
            rounding_error = _estimate_rounding_error(grad_fun, float64_gradient, float64_coordinates, float64_args)
        checks, order = check_finite_differences(
            prefix, fun, float64_gradient, float64_coordinates, args, rounding_error
        )
        if coordinates.eps > float64_coordinates.eps:
            tolerance = _estimate_rounding_error(grad_fun, gradient, coordinates, args)
            checks.append(
                check_errors(f"{prefix}against float64", gradient - float64_gradient, tolerance, coordinates.get_name)
            )
        return checks, order

    return build_report(check_point, params, stress)
