"""The problem as solvers see it: minimise Σ s·loss(θ·u + offset, y) + Σ l1·|θ| + Σ l2·θ²/2 over θ of shape (K, p)."""

import functools
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import DTypeLike

from logreg_jax.design import DenseDesign, Design
from logreg_jax.losses import as_targets, cross_entropy
from logreg_jax.model import to_class_major
from logreg_jax.penalties import elastic_net

# An intercept this low gives probability exactly 0, and therefore zero gradient and curvature.
ABSENT_LOGIT = -1000.0
_MAX_PENALTY_EXPONENT_FRACTION = 0.75  # of the dtype's exponent range; the remainder prevents overflow


def _get_max_penalty(dtype: DTypeLike) -> float:
    """The cap on a penalty weight. A coefficient at the cap cannot change a logit, and is reported as 0."""
    return 2.0 ** int(jnp.finfo(dtype).maxexp * _MAX_PENALTY_EXPONENT_FRACTION)


class Point(NamedTuple):
    """An iterate θ with its logits and objective. ``gradient`` excludes the penalty."""

    theta: Array
    logits: Array
    objective: Array
    gradient: Array


class Step(NamedTuple):
    """The minimiser of a quadratic model of the objective, as a displacement from θ, and the model's decrease.

    ``gap`` bounds the objective's excess over the optimum, allowing for the errors of the model and of its solution.
    """

    direction: Array
    predicted_decrease: Array
    gap: Array


class HessianPool(NamedTuple):
    """Indices of the rows whose Hessian terms a fold computes for the other folds, and for itself only."""

    shared_rows: Any
    own_rows: Any


class Problem(NamedTuple):
    """``l1`` and ``l2`` have shape (1, p); ``l1`` is None where there is no such term.

    With ``block_rows``, a dense design is evaluated that many rows at a time.
    """

    design: Design
    targets: Array
    weights: Array
    offset: Array | None
    l1: Array | None
    l2: Array
    pool: HessianPool | None = None
    row_loss: Partial = Partial(cross_entropy)
    block_rows: int | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.targets), self.design.shape[1]

    @property
    def unpenalised(self) -> Array:
        return self.l2 == 0 if self.l1 is None else (self.l2 == 0) & (self.l1 == 0)

    @property
    def total_weight(self) -> Array:
        return self.design.shards.sum(self.weights.sum())

    @property
    def class_weights(self) -> Array:
        return self.design.shards.sum(compute_class_totals(self.targets, self.weights))

    def logits(self, theta: Array) -> Array:
        z = self.design.forward(theta)
        return z if self.offset is None else z + self.offset

    def loss(self, logits: Array) -> Array:
        """The weighted sum over the rows on this device."""
        return jnp.sum(self.weights * self.row_loss(logits, self.targets))

    def penalty(self, theta: Array) -> Array:
        return elastic_net(theta, 0 if self.l1 is None else self.l1, self.l2)

    def objective(self, theta: Array) -> Array:
        return self.design.shards.sum(self.loss(self.logits(theta))) + self.penalty(theta)

    def evaluate(self, theta: Array) -> Point:
        logits, loss, gradient = (
            self._evaluate_in_blocks(theta, self.block_rows) if self.block_rows else self._evaluate_all_rows(theta)
        )
        return Point(theta, logits, loss + self.penalty(theta), _sum_to_zero(gradient))

    def _evaluate_all_rows(self, theta: Array) -> tuple[Array, Array, Array]:
        logits = self.logits(theta)
        loss, logit_gradients = jax.value_and_grad(self.loss)(logits)
        return logits, self.design.shards.sum(loss), self.design.backward(logit_gradients)

    def _evaluate_in_blocks(self, theta: Array, block_size: int) -> tuple[Array, Array, Array]:
        """A block stays in the cache from its logits to its gradient, so X is read once."""
        n, rows = len(self.weights), cast(DenseDesign, self.design).rows

        def accumulate_block(totals: tuple[Array, Array], block_start: Array) -> tuple[tuple[Array, Array], Array]:
            logits, gradient = totals
            start = jnp.minimum(block_start, n - block_size)  # the last block overlaps the previous one
            slice_block = functools.partial(
                jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=block_size, axis=-1
            )
            block_logits, loss, block_gradient = self._replace(
                design=DenseDesign(slice_block(rows, axis=0), None),
                targets=slice_block(self.targets),
                weights=jnp.where(start + jnp.arange(block_size) >= block_start, slice_block(self.weights), 0),
                offset=None if self.offset is None else slice_block(self.offset),
            )._evaluate_all_rows(theta)
            return (
                jax.lax.dynamic_update_slice_in_dim(logits, block_logits, start, 1),
                gradient + block_gradient,
            ), loss

        zeros = jnp.zeros_like(self.targets), jnp.zeros_like(theta)
        (logits, gradient), losses = jax.lax.scan(accumulate_block, zeros, jnp.arange(0, n, block_size))
        return logits, losses.sum(), gradient

    def smooth_gradient(self, point: Point) -> Array:
        """The gradient of all but the L1 term."""
        return point.gradient + self.l2 * point.theta

    def centre_classes(self, theta: Array) -> Array:
        """Remove the shift common to all classes, to which the loss is invariant, from columns with no L1 term."""
        if len(theta) == 1:
            return theta
        mean = theta.mean(axis=0, keepdims=True)
        return theta - (mean if self.l1 is None else jnp.where(self.l1 == 0, mean, 0))

    def canonicalise(self, theta: Array) -> Array:
        """Among optima that differ by a shift of all classes, the one with mean zero or, under pure L1, median zero."""
        theta = jnp.where(self.l2 < _get_max_penalty(theta.dtype), self.centre_classes(theta), 0)
        if self.l1 is None or len(theta) % 2:
            return theta

        def get_middle_value(values: Array) -> Array:
            # At an optimum zero lies between the two middle values, so they can be found without sorting.
            min_positive = jnp.min(values, axis=0, where=values > 0, initial=jnp.inf, keepdims=True)
            return jnp.where(
                (values > 0).sum(axis=0, keepdims=True, dtype=jnp.int32) == len(values) // 2, min_positive, 0
            )

        return theta - jnp.where(
            (self.l1 > 0) & (self.l2 == 0), (get_middle_value(theta) - get_middle_value(-theta)) / 2, 0
        )


def build_problem(design: Design, y: Array, n_logits: int, weights: Array, offset: Array | None) -> Problem:
    """The problem with no penalty, in the dtype of ``weights``. An invalid label gets zero targets."""
    dtype = weights.dtype
    return Problem(
        design=design,
        targets=jnp.nan_to_num(as_targets(y, n_logits, dtype)),
        weights=weights,
        offset=None if offset is None else to_class_major(offset).astype(dtype),
        l1=None,
        l2=jnp.zeros((1, design.shape[1]), dtype),
    )


def _sum_to_zero(gradient: Array) -> Array:
    """Make a softmax gradient sum to zero over the classes, since a rounding error there meets zero curvature."""
    if len(gradient) == 1:
        return gradient
    absolute_sum = abs(gradient).sum(axis=0, keepdims=True)
    return gradient - abs(gradient) * (
        gradient.sum(axis=0, keepdims=True) / jnp.where(absolute_sum > 0, absolute_sum, 1)
    )


def compute_penalty_weights(
    strength: Array, l1_ratio: Array | None, penalty_factor: Array, penalty_scale: Array, dtype: DTypeLike
) -> tuple[Array | None, Array]:
    """``l1`` and ``l2`` for the penalty strength·r(penalty_scale·θ). An ``l1_ratio`` of None means pure L2."""

    def append_intercept(weights: Array) -> Array:
        return jnp.append(jnp.minimum(weights, _get_max_penalty(dtype)), 0)[None].astype(dtype)

    l2 = jnp.minimum(
        strength * penalty_factor * penalty_scale * penalty_scale, jnp.finfo(penalty_scale.dtype).max
    )  # 0·inf would be NaN
    if l1_ratio is None:
        return None, append_intercept(l2)
    return append_intercept(l1_ratio * strength * penalty_factor * penalty_scale), append_intercept((1 - l1_ratio) * l2)


def compute_class_totals(targets: Array, weights: Array) -> Array:
    """The total weight of each class. Binary targets give two entries."""
    targets = jnp.concatenate([1 - targets, targets]) if len(targets) == 1 else targets
    return (targets * weights[None]).sum(axis=1)


def compute_null_model(problem: Problem, fit_intercept: bool) -> Array:
    """θ with zero coefficients, and intercepts that match the class frequencies at the mean offset."""
    theta = jnp.zeros(problem.shape, problem.targets.dtype)
    if not fit_intercept:
        return theta
    totals = problem.class_weights
    log_odds = jnp.log(totals) - jnp.mean(jnp.log(totals), where=totals > 0)
    log_odds = jnp.where(totals > 0, log_odds, ABSENT_LOGIT)
    intercept = jnp.diff(log_odds) if len(theta) == 1 else log_odds
    if problem.offset is not None:
        intercept -= (
            problem.design.shards.sum((problem.offset * problem.weights[None]).sum(axis=1)) / problem.total_weight
        )
    return theta.at[:, -1].set(intercept)
