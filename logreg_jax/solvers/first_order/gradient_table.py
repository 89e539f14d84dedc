"""The epoch that SAG and SAGA share: one row at a time, with a table of each row's last gradient."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.design import matmul
from logreg_jax.solvers.first_order.base import apply_proximal_step
from logreg_jax.solvers.problem import Problem

_BLOCK_ENTRIES = 2**18  # rows are gathered in blocks of this many entries, which bounds the memory


class GradientTable(NamedTuple):
    """A row's gradient is its ``logit_gradients`` times its features. ``gradient_sum`` sums over the rows seen."""

    logit_gradients: Array
    gradient_sum: Array
    is_seen: Array
    step_size: Array
    key: Array

    @classmethod
    def empty(cls, problem: Problem, step_size: Array, key: Array) -> GradientTable:
        logit_gradients = jnp.zeros_like(problem.targets.T)
        gradient_sum = jnp.zeros(problem.shape, problem.weights.dtype)
        return cls(
            logit_gradients=logit_gradients,
            gradient_sum=gradient_sum,
            is_seen=jnp.zeros(len(logit_gradients), bool),
            step_size=step_size,
            key=key,
        )


class _EpochState(NamedTuple):
    theta: Array
    logit_gradients: Array
    gradient_sum: Array


def run_epoch(problem: Problem, theta: Array, table: GradientTable, is_unbiased: bool) -> tuple[Array, GradientTable]:
    """Update on n rows sampled with replacement. SAG steps along the table's mean; SAGA corrects that mean's bias."""
    n = len(problem.weights)
    block_count = -(-n // max(_BLOCK_ENTRIES // problem.shape[1], 1))
    key, sample_key = jax.random.split(table.key)
    rows = jax.random.randint(sample_key, (n,), 0, n)
    first_visit = jnp.full(n, n).at[rows].min(jnp.arange(n))
    seen_counts = table.is_seen.sum() + jnp.cumsum((first_visit[rows] == jnp.arange(n)) & ~table.is_seen[rows])
    # Padding visits row 0 with an inverse count of 0, which makes its update a no-op.
    blocks = [
        jnp.pad(a, (0, -n % block_count)).reshape(block_count, -1)
        for a in (rows, (1 / seen_counts).astype(theta.dtype))
    ]
    offsets = jnp.zeros_like(problem.targets) if problem.offset is None else problem.offset

    def update_row(state: _EpochState, row: tuple[Array, ...]) -> tuple[_EpochState, None]:
        (theta, logit_gradients, gradient_sum), (i, inverse_count, u, weight, y, offset) = state, row
        z = matmul(theta, u) + offset
        logit_gradient = jax.grad(lambda z: weight * problem.row_loss(z[:, None], y[:, None])[0])(z)
        logit_gradient = jnp.where(inverse_count > 0, logit_gradient, logit_gradients[i])
        step_size = jnp.where(inverse_count > 0, table.step_size, 0)
        change = (logit_gradient - logit_gradients[i])[:, None] * u[None]
        loss_gradient = inverse_count * gradient_sum + (change if is_unbiased else inverse_count * change)
        gradient = loss_gradient + problem.l2 * theta / n
        theta = apply_proximal_step(problem, theta, -step_size * gradient, step_size / n)
        return _EpochState(theta, logit_gradients.at[i].set(logit_gradient), gradient_sum + change), None

    def update_block(state: _EpochState, block: list[Array]) -> tuple[_EpochState, None]:
        i, inverse_counts = block
        gathered = (problem.design.take_rows(i), problem.weights[i], problem.targets.T[i], offsets.T[i])
        return jax.lax.scan(update_row, state, (i, inverse_counts, *gathered))

    final, _ = jax.lax.scan(update_block, _EpochState(theta, table.logit_gradients, table.gradient_sum), blocks)
    return final.theta, table._replace(
        logit_gradients=final.logit_gradients,
        gradient_sum=final.gradient_sum,
        is_seen=table.is_seen | (first_visit < n),
        key=key,
    )
