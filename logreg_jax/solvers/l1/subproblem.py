"""The Newton subproblem under L1: minimise g·Δ + Δ·H·Δ/2 + Σ l1·|θ + Δ|.

First-order steps identify the signs quickly, but converge slowly if H is ill-conditioned. With the signs fixed, on an
orthant *face*, the problem is a linear system. Coordinate descent and FISTA both alternate with solves of that system.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_MAX_EXTRAPOLATION = 1.0  # longer extrapolations would magnify rounding error from epoch to epoch
_SEARCH_POINT_COUNT = 7  # lengths that a projected search tries, from the full step to the first breakpoint; tuned


def compute_l1_change(theta: Array, direction: Array) -> Array:
    """|θ + Δ| − |θ|, with no cancellation where Δ is small."""
    new_theta = theta + direction
    return jnp.where(jnp.sign(new_theta) == jnp.sign(theta), jnp.sign(theta) * direction, abs(new_theta) - abs(theta))


def compute_proximal_update(theta: Array, update: Array, threshold: Array) -> Array:
    """soft_threshold(θ + update, threshold) − θ. Adding it to θ gives exact zeros."""
    return jnp.clip(-theta, update - threshold, update + threshold)


class Iterate(NamedTuple):
    """Δ, and the smooth part's gradient g + H·Δ there."""

    direction: Array
    gradient: Array


class L1Subproblem(NamedTuple):
    gradient: Array
    theta: Array
    l1: Array

    @property
    def zero_iterate(self) -> Iterate:
        return Iterate(jnp.zeros_like(self.gradient), self.gradient)

    def compute_decrease(self, iterate: Iterate) -> Array:
        return -jnp.sum(
            iterate.direction * (self.gradient + iterate.gradient) / 2
            + self.l1 * compute_l1_change(self.theta, iterate.direction)
        )

    def get_face(self, iterate: Iterate) -> tuple[Array, Array]:
        """The mask of free coordinates, and the objective's gradient restricted to them."""
        coefficients = self.theta + iterate.direction
        is_free = (coefficients != 0) | (self.l1 == 0)
        return is_free, jnp.where(is_free, iterate.gradient + self.l1 * jnp.sign(coefficients), 0)

    def bound_remaining_decrease(self, iterate: Iterate, l2: Array) -> Array:
        """The decrease that the violations of the optimality conditions allow, if the loss has zero curvature.

        A violation persists until the ridge cancels it, or until a coefficient reaches zero: its own, or for a
        coordinate that is at zero, those that it could replace.
        """
        (is_free, gradient), magnitude = self.get_face(iterate), abs(self.theta + iterate.direction)
        rounding_error = 2 * jnp.finfo(magnitude.dtype).eps * self.l1
        violation = jnp.where(is_free, abs(gradient), abs(iterate.gradient) - self.l1) - rounding_error
        distance = jnp.where(is_free, magnitude, jnp.minimum(jnp.sum(self.l1 * magnitude) / self.l1, magnitude.max()))
        return jnp.sum(jnp.where(violation > 0, violation * jnp.minimum(distance, violation / (2 * l2)), 0))

    def compute_breakpoints(self, direction: Array, update: Array) -> Array:
        """The multiple of ``update`` from Δ at which each penalised coordinate reaches zero; infinite if never."""
        coefficients = self.theta + direction
        return jnp.where((update * coefficients < 0) & (self.l1 > 0), -coefficients / update, jnp.inf)

    def compute_extrapolation_step(
        self, direction: Array, update: Array, derivative: Array, curvature: Array
    ) -> tuple[Array, Array]:
        """The best multiple of ``update`` to add to Δ without a change of sign, and the resulting decrease.

        ``derivative`` and ``curvature`` are the smooth part's first and second derivatives along ``update``.
        """
        coefficients = self.theta + direction
        descent = -derivative - jnp.sum(update * self.l1 * jnp.sign(jnp.where(coefficients == 0, update, coefficients)))
        max_length = self.compute_breakpoints(direction, update).min(initial=_MAX_EXTRAPOLATION)
        length = jnp.where((descent > 0) & (curvature > 0), jnp.minimum(descent / curvature, max_length), 0)
        return length, length * (descent - length * curvature / 2)

    def search_on_face(
        self, iterate: Iterate, update: Array, matvec: Callable[[Array], Array]
    ) -> tuple[Iterate, Array]:
        """A projected search towards the face's minimiser. Also returns whether that minimiser is on the face."""
        breakpoints = self.compute_breakpoints(iterate.direction, update)
        first_breakpoint = jnp.minimum(breakpoints.min(), 1)

        def project_step(length: Array) -> Iterate:
            direction = jnp.where(length > 0, iterate.direction + length * update, iterate.direction)
            direction = jnp.where((length > 0) & (length >= breakpoints), -self.theta, direction)
            return Iterate(direction, self.gradient + matvec(direction))

        # The first breakpoint always gives a decrease. Longer steps, projected on the face, may give more.
        lengths = jnp.append(
            first_breakpoint ** jnp.linspace(0, 1, _SEARCH_POINT_COUNT, dtype=first_breakpoint.dtype), 0
        )
        candidates = jax.vmap(project_step)(lengths)
        best_index = jnp.nanargmax(jax.vmap(self.compute_decrease)(candidates))
        return jax.tree.map(lambda values: values[best_index], candidates), first_breakpoint == 1
