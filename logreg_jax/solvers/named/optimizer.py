"""Any optax optimiser."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from logreg_jax.design import DenseDesign
from logreg_jax.jax_utils.backend import is_concrete
from logreg_jax.losses import log_loss
from logreg_jax.model import Params
from logreg_jax.solvers.base import static
from logreg_jax.solvers.first_order.base import FirstOrder, apply_proximal_step
from logreg_jax.solvers.problem import Point, Problem

# Extreme magnitudes trigger clipping at any threshold, and late steps trigger transformations that start late.
_PROBE_MAGNITUDES = (0.0, 1e-12, 1.0, 1e12)
_PROBE_STEPS = (0, 1, 10, 1_000, 1_000_000)
_PROBE_RTOL, _PROBE_ATOL = 1e-4, 1e-30  # allow float32 rounding error, but resolve the smallest probe


class _OptaxState(NamedTuple):
    optimizer_state: optax.OptState
    key: Array


class _EpochState(NamedTuple):
    theta: Array
    optimizer_state: optax.OptState


def _as_params(theta: Array) -> Params:
    """Optimisers see the user's pytree, so that masks and per-leaf rules apply."""
    coef, intercept = theta[:, :-1], theta[:, -1]
    return Params(coef[0], intercept[0]) if len(theta) == 1 else Params(coef, intercept)


def _as_theta(params: Any) -> Array:
    return jnp.column_stack([jnp.atleast_2d(params.coef), jnp.atleast_1d(params.intercept)])


def _compute_update(
    optimizer: optax.GradientTransformation,
    gradient: Array,
    state: optax.OptState,
    theta: Array,
    value: Array,
    objective: Callable[[Array], Array],
) -> tuple[Array, optax.OptState]:
    updates, new_state = optax.with_extra_args_support(optimizer).update(
        _as_params(gradient),
        state,
        _as_params(theta),
        value=value,
        grad=_as_params(gradient),
        value_fn=lambda params: objective(_as_theta(params)),
    )
    return _as_theta(updates), new_state


@functools.partial(jax.jit, static_argnums=(0, 1))
def _probe_optimizer(optimizer: optax.GradientTransformation, theta_shape: tuple[int, int]) -> Array:
    """Compare the update and the next state at varied gradients and parameters with those at a gradient of ones."""
    ones = jnp.ones(theta_shape)
    pattern, theta = jnp.sin(jnp.arange(1.0, 2 * ones.size + 1)).reshape(2, *theta_shape)
    initial_state = optimizer.init(_as_params(0 * ones))

    def probe(step: Array, magnitude: Array) -> Array:
        state = jax.tree.map(
            lambda leaf: leaf + step if jnp.issubdtype(jnp.result_type(leaf), jnp.signedinteger) else leaf,
            initial_state,
        )
        unit_update, expected_state = _compute_update(optimizer, ones, state, 0 * ones, jnp.ones(()), jnp.sum)
        update, next_state = _compute_update(optimizer, magnitude * pattern, state, theta, magnitude / 2, jnp.sum)
        is_proportional = jnp.allclose(update, unit_update * magnitude * pattern, rtol=_PROBE_RTOL, atol=_PROBE_ATOL)
        is_stateless = jnp.array(
            jax.tree.leaves(jax.tree.map(lambda a, b: jnp.all(a == b), next_state, expected_state)), bool
        )
        return is_proportional & is_stateless.all() & (unit_update <= 0).all()

    steps, magnitudes = jnp.meshgrid(jnp.array(_PROBE_STEPS, jnp.int32), jnp.array(_PROBE_MAGNITUDES))
    return jax.lax.map(lambda point: probe(*point), (steps.ravel(), magnitudes.ravel())).all()


def _take_minibatch(problem: Problem, rows: Array) -> Problem:
    """The problem on ``rows``, weighted so that an epoch's batches average to all rows. Index n is padding."""
    n, block = len(problem.weights), problem.design.take_rows(rows)
    targets, offset = jax.tree.map(
        lambda values: values.at[:, rows].get(mode="clip"), (problem.targets, problem.offset)
    )
    weights = problem.weights.at[rows].get(mode="fill", fill_value=0) * -(-n // len(rows))
    return problem._replace(design=DenseDesign(block, block.T), targets=targets, weights=weights, offset=offset)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Optax(FirstOrder):
    """Any optax optimiser. ``fit`` wraps a bare optimiser in this class, with the default settings.

    The update is w ← prox(w + optimizer(∂J/∂w)), where J is the smooth part of the objective divided by C·Σ s, and prox
    is the proximal operator of any L1 term. The features are not scaled.

    Args:
        optimizer: An optax gradient transformation. It receives ``Params`` pytrees.
        batch_size: The number of rows in a minibatch, or None for all rows. With minibatches, one step of ``fit`` is
            one shuffled epoch.
        loss: ``log_loss`` or ``squared_loss``.

    Raises:
        ValueError: From ``fit``, if the penalty has an L1 term and the update is not a plain gradient step. The
            proximal step would then not converge to the optimum.

    Examples:
        >>> import jax.numpy as jnp
        >>> import optax
        >>> import logreg_jax as lj
        >>> X, y = jnp.array([[0.0], [0.0], [1.0], [1.0]]), jnp.array([1, 0, 1, 0])
        >>> counts = jnp.array([1, 4, 3, 2])
        >>> result = lj.fit(X, y, sample_weight=counts, solver=lj.solvers.Optax(optax.sgd(1.0)))
        >>> round(float(result.params.coef[0]), 2)
        0.63
    """

    optimizer: optax.GradientTransformation = dataclasses.field(metadata={"static": True})
    batch_size: int | None = static(None)
    loss: Callable[..., Array] = static(log_loss)
    name = "optax"

    def is_plain_gradient_step(self, theta_shape: tuple[int, int]) -> bool:
        """Whether the update is −rate·gradient, with a rate ≥ 0 that depends only on the coordinate and the step."""
        with jax.ensure_compile_time_eval():
            is_plain = _probe_optimizer(self.optimizer, theta_shape)
        return not is_concrete(is_plain) or bool(is_plain)  # traced hyperparameters cannot be probed

    def init(self, problem: Problem, theta: Array, key: Array) -> _OptaxState:
        return _OptaxState(self.optimizer.init(_as_params(theta)), key)

    def _apply_update(
        self, problem: Problem, point: Point, state: optax.OptState, total_weight: Array
    ) -> tuple[Array, optax.OptState]:
        def transform_gradient(gradient: Array) -> tuple[Array, optax.OptState]:
            value = point.objective / total_weight
            return _compute_update(
                self.optimizer,
                gradient,
                state,
                point.theta,
                value,
                lambda theta: problem.objective(theta) / total_weight,
            )

        update, new_state = transform_gradient(problem.smooth_gradient(point) / total_weight)
        step_size = (
            jnp.zeros(()) if problem.l1 is None else -transform_gradient(jnp.ones_like(update))[0] / total_weight
        )
        return apply_proximal_step(problem, point.theta, update, step_size), new_state

    def update(self, problem: Problem, point: Point, state: _OptaxState) -> tuple[Array, _OptaxState]:
        (optimizer_state, key), n, total_weight = state, len(problem.weights), problem.weights.sum()
        if self.batch_size is None or self.batch_size >= n:
            theta, optimizer_state = self._apply_update(problem, point, optimizer_state, total_weight)
            return theta, _OptaxState(optimizer_state, key)

        def update_on_batch(carry: _EpochState, rows: Array) -> tuple[_EpochState, None]:
            batch = _take_minibatch(problem, rows)
            theta, optimizer_state = self._apply_update(
                batch, batch.evaluate(carry.theta), carry.optimizer_state, total_weight
            )
            return _EpochState(theta, optimizer_state), None

        key, shuffle_key = jax.random.split(key)
        order = jnp.pad(jax.random.permutation(shuffle_key, n), (0, -n % self.batch_size), constant_values=n)
        batches = order.reshape(-1, self.batch_size)
        theta, optimizer_state = jax.lax.scan(update_on_batch, _EpochState(point.theta, optimizer_state), batches)[0]
        return theta, _OptaxState(optimizer_state, key)
