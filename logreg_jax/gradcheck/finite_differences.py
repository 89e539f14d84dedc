"""Finite differences that estimate their own error."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Large steps suit large coordinates and float32, and small steps suit high curvature, so all are tried.
_STEP_FRACTIONS = 4.0 ** -np.arange(1, 33)
_MIN_STEP_FRACTION = 4.0**-16  # smaller steps are dominated by rounding error, unless the coordinate is tiny
_KINK_ERROR_RATIO = 10  # a jump in the derivative must exceed its own error by this factor to count as a kink
_TAYLOR_STEPS = 2.0 ** -np.arange(2, 40)  # reach the rounding error of float64 for any remainder of order 2
_TAYLOR_NOISE_RATIO = 30  # a remainder closer to the rounding error would distort the fitted order
_TAYLOR_POINT_COUNT = 4  # only the smallest steps show the asymptotic order


class DerivativeEstimate(NamedTuple):
    """The derivative lies within ``uncertainty`` of the range from ``low`` to ``high``, which differ at a kink."""

    low: np.ndarray
    high: np.ndarray
    uncertainty: np.ndarray

    def compute_distance(self, values: np.ndarray) -> np.ndarray:
        return np.maximum(np.maximum(self.low - values, values - self.high), 0)


def _extrapolate(quotients: np.ndarray, noise: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """The Richardson extrapolation at the step where it agrees best with its neighbours, and its estimated error."""
    estimates = quotients[1:] + np.diff(quotients, axis=0) / (4**order - 1)
    changes = abs(np.diff(estimates, axis=0))
    errors = np.nan_to_num(changes[:-1] / 4 + changes[1:] + noise[2:-1], nan=np.inf)
    estimates = estimates[1:-1]
    # Large steps can agree on a wrong value, as across a saturated sigmoid. Reject those that a smaller step refutes.
    for index in range(len(errors) - 1):
        is_refuted = (abs(estimates[index + 1 :] - estimates[index]) > 4 * (errors[index + 1 :] + errors[index])).any(
            axis=0
        )
        errors[index] = np.where(is_refuted, np.inf, errors[index])
    best_indices = errors.argmin(axis=0)[None]
    return np.take_along_axis(estimates, best_indices, 0)[0], np.take_along_axis(errors, best_indices, 0)[0]


def estimate_directional_derivatives(
    evaluate: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray,
    directions: np.ndarray,
    eps: float,
    term_magnitudes: np.ndarray | float = 0,
) -> DerivativeEstimate:
    """Estimate the derivative at ``x`` along each direction. ``evaluate`` maps a batch of points to their values.

    ``term_magnitudes`` is the magnitude of the terms that cancel within a value, if it is known.
    """
    magnitudes = abs(directions * x).max(axis=1)
    scales = 2.0 ** np.ceil(np.log2(np.maximum(magnitudes, 1)))
    # A tiny coordinate needs steps smaller than itself, or they cross any kink at zero.
    min_steps = np.where(magnitudes > 0, np.minimum(_MIN_STEP_FRACTION * scales, magnitudes / 4**6), _MIN_STEP_FRACTION)
    steps = _STEP_FRACTIONS[(min_steps / scales).min() <= _STEP_FRACTIONS, None] * scales
    centre_value = evaluate(x[None])[0]
    with np.errstate(all="ignore"):
        forward_values, backward_values = (
            np.stack([evaluate(x + sign * h[:, None] * directions) for h in steps]) for sign in (1, -1)
        )
        steps, magnitudes, min_steps = (
            array.reshape(array.shape + (1,) * np.ndim(centre_value)) for array in (steps, magnitudes, min_steps)
        )
        # The rounding error of the value, and of the point at which it is evaluated.
        noise = eps * (
            abs(forward_values)
            + abs(backward_values)
            + term_magnitudes
            + abs(forward_values - backward_values) * (1 + magnitudes / steps)
        )
        noise = np.where((steps >= min_steps) & (steps > 4 * eps * magnitudes), 2 * noise / steps, np.inf)
        central, error = _extrapolate((forward_values - backward_values) / (2 * steps), noise, 2)
        jump, jump_error = _extrapolate((forward_values - 2 * centre_value + backward_values) / steps, 2 * noise, 1)
    kink = np.where(abs(jump) > _KINK_ERROR_RATIO * jump_error, abs(jump), 0)
    return DerivativeEstimate(central - kink / 2, central + kink / 2, 2 * (error + np.where(kink > 0, jump_error, 0)))


def estimate_taylor_order(
    evaluate: Callable[[np.ndarray], np.ndarray], x: np.ndarray, direction: np.ndarray, derivative: float, eps: float
) -> float:
    """Fit the order in h of |f(x + h·v) − f(x) − h·derivative| just above rounding error; NaN if it is never above."""
    steps = _TAYLOR_STEPS
    centre_value, values = evaluate(x[None])[0], evaluate(x + steps[:, None] * direction)
    noise = eps * (abs(values) + abs(centre_value) + abs(values - centre_value) / steps)
    remainders = abs(values - centre_value - steps * derivative)
    resolved_indices = np.flatnonzero(remainders > _TAYLOR_NOISE_RATIO * noise)[-_TAYLOR_POINT_COUNT:]
    if len(resolved_indices) < _TAYLOR_POINT_COUNT:
        return np.nan
    return float(np.polyfit(np.log(steps[resolved_indices]), np.log(remainders[resolved_indices]), 1)[0])
