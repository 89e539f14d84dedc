"""The latest solutions of a path, and their polynomial extrapolation in log C to the next start."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_MIN_OSCILLATION = 0.25  # in logits, since working features are at most 1 in magnitude
_MAX_LOG_C_STEP = 2  # beyond it, the previous solution is a safer start than a polynomial
_MAX_LEBESGUE_CONSTANTS = (7, 20, 20)  # how far degrees 1, 2 and 3 may amplify the solutions' errors
_CORRECTION_FRACTIONS = (1, 1, 0.75)  # of each degree's correction to the degree below; tuned


class WarmStartState(NamedTuple):
    """The latest solutions, newest first.

    Attributes:
        gradients: Of the loss at ``thetas``, if the method uses them; NaN where they are unknown.
        log_Cs: NaN for the solutions that do not exist yet.
        method_state: What the method reuses from one C to the next.
    """

    thetas: Array
    gradients: Array | None
    log_Cs: Array
    method_state: Any

    @classmethod
    def create(cls, theta: Array, method_state: Any, degree: int = 2, keeps_gradients: bool = False) -> WarmStartState:
        thetas = jnp.stack([theta] * (degree + 1))
        log_Cs = jnp.full(len(thetas), jnp.nan, jnp.float64)
        return cls(thetas, jnp.full_like(thetas, jnp.nan) if keeps_gradients else None, log_Cs, method_state)

    def add_solutions(self, thetas: Array, gradients: Any, log_Cs: Array, count: Array | int = 1) -> WarmStartState:
        """Add the first ``count`` of these, which are in order of increasing C."""

        def take_newest(old: Array, added: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(jnp.concatenate([added[::-1], old]), len(added) - count, len(old))

        return self._replace(
            thetas=take_newest(self.thetas, thetas),
            gradients=None if self.gradients is None else take_newest(self.gradients, gradients),
            log_Cs=take_newest(self.log_Cs, log_Cs),
        )

    def copy_solutions(self, source: WarmStartState | None) -> WarmStartState:
        """Take over the solutions of another method's state, if they have the same shape and dtype."""
        if source is None or (source.thetas.shape, source.thetas.dtype) != (self.thetas.shape, self.thetas.dtype):
            return self
        return self._replace(thetas=source.thetas, log_Cs=source.log_Cs)

    @property
    def is_oscillating(self) -> Array:
        """For each feature, whether θ reversed by a large step, as it can where the objective is nearly flat.

        Extrapolation would amplify that, and a start with saturated logits needs many Newton steps.
        """
        latest, previous = self.thetas[0] - self.thetas[1], self.thetas[1] - self.thetas[2]
        # All classes of a feature are treated alike, so that they still sum to zero.
        return ((latest * previous < 0) & (abs(latest - previous) > _MIN_OSCILLATION)).any(axis=0, keepdims=True)

    def compute_weights(self, log_C: Array) -> Array:
        """The extrapolation weights of all but the newest solution: Lagrange's, up to the highest stable degree."""
        t, weights = self.log_Cs, jnp.zeros(len(self.log_Cs))
        limits = zip(range(1, len(t)), _CORRECTION_FRACTIONS, _MAX_LEBESGUE_CONSTANTS, strict=False)
        for degree, fraction, max_constant in limits:
            is_used = np.arange(len(t)) <= degree
            is_factor = is_used[None] & ~np.eye(len(t), dtype=bool)
            factors = jnp.where(is_factor, (log_C - t[None]) / (t[:, None] - t[None]), 1)
            lagrange = jnp.where(is_used, factors.prod(axis=1), 0)
            is_stable = (abs(lagrange).sum() <= max_constant) & (log_C - t[0] < _MAX_LOG_C_STEP)
            weights = jnp.where(is_stable, weights + fraction * (lagrange - weights), weights)
        return weights[1:].astype(self.thetas.dtype)


def extrapolate(history: Array, weights: Array) -> Array:
    newest, *older = history
    return newest + sum(jnp.where(w != 0, w * (old - newest), 0) for w, old in zip(weights, older, strict=True))
