"""The stopping rule of the iterative solve for a truncated Newton step."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from logreg_jax.solvers.error_bounds import compute_gap_tolerance

FINAL_FORCING = 0.3  # the fraction of its decrease that the last solve of a fit may leave; tuned
_MIN_FORCING, _MAX_FORCING = 1e-4, 0.1  # the same for earlier solves; tuned
_TOLERANCE_FRACTION = 0.3  # an earlier solve may always leave this fraction of the decrease tolerance; tuned
_NEGLIGIBLE_DIVISOR = 300  # any solve may leave the final forcing term times the tolerance divided by this; tuned
_SMOOTHING_DIVISOR = 3  # sets the decay of the smoothed decrease per iteration; tuned
_MAX_ITERATIONS = 1000  # bounds the cost of one step on an ill-conditioned problem


class InnerStoppingState(NamedTuple):
    """Nash and Sofer's rule: after i iterations, i times the latest decrease estimates the remaining decrease.

    A solve whose ``decrease`` is below ``decrease_tolerance`` ends the fit. It must therefore leave less than the
    fraction ``final_forcing`` of its decrease, and ``remaining_decrease_bound`` must be within ``gap_tolerance``.
    """

    objective: Array
    decrease_tolerance: Array
    final_forcing: Array
    decrease: Array
    recent_decrease: Array
    iteration_count: Array
    is_running: Array
    gap_tolerance: Array
    remaining_decrease_bound: Array

    @classmethod
    def init(
        cls, objective: Array, tol: Array, is_active: Array, final_forcing: Array | float = FINAL_FORCING
    ) -> InnerStoppingState:
        zero = jnp.zeros_like(objective)
        return cls(
            objective=objective,
            decrease_tolerance=tol**2 * objective,
            final_forcing=zero + final_forcing,
            decrease=zero,
            recent_decrease=zero,
            iteration_count=jnp.int32(0),
            is_running=is_active,
            gap_tolerance=compute_gap_tolerance(objective, tol),
            remaining_decrease_bound=zero,
        )

    @property
    def gap(self) -> Array:
        return 2 * self.decrease + self.remaining_decrease_bound

    def is_certified(self, decrease: Array, remaining_decrease_bound: Array) -> Array:
        """Whether the bound is within the gap tolerance. A step that will be followed by another needs no bound."""
        return (decrease > self.decrease_tolerance) | (2 * decrease + remaining_decrease_bound <= self.gap_tolerance)

    def update(self, iteration_decrease: Array, remaining_decrease_bound: Array) -> InnerStoppingState:
        """``remaining_decrease_bound`` bounds the decrease still available along low-curvature directions.

        Each iteration makes little progress along those, so the decreases alone would end the solve too early.
        """
        decrease, iteration_count = self.decrease + iteration_decrease, self.iteration_count + 1
        recent = jnp.maximum(iteration_decrease, (self.recent_decrease + iteration_decrease) / _SMOOTHING_DIVISOR)
        # Far from the optimum the quadratic model is inaccurate, so a precise solve would be wasted.
        forcing = jnp.clip(decrease / self.objective, _MIN_FORCING, _MAX_FORCING)
        target = jnp.where(
            decrease > self.decrease_tolerance,
            jnp.maximum(forcing * decrease, _TOLERANCE_FRACTION * self.decrease_tolerance),
            self.final_forcing * decrease,
        )
        negligible = self.final_forcing * self.decrease_tolerance / _NEGLIGIBLE_DIVISOR
        is_unfinished = iteration_count * recent > jnp.maximum(target, negligible)
        is_unfinished |= ~self.is_certified(decrease, remaining_decrease_bound)
        return self._replace(
            decrease=decrease,
            recent_decrease=recent,
            iteration_count=iteration_count,
            is_running=self.is_running & is_unfinished & (iteration_count < _MAX_ITERATIONS),
            remaining_decrease_bound=remaining_decrease_bound,
        )
