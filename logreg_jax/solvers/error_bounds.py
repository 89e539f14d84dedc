"""Bounds on the decrease that a Newton step misses. docs/mathematics.md derives them."""

import functools
import itertools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from logreg_jax.design import FeatureTransform
from logreg_jax.solvers.problem import Point, Problem

MAX_RELATIVE_GAP = 9e-7  # the contract is 1e-6
HESSIAN_ROUNDING = 16  # the error of a computed Hessian, in units of eps·diag H
_GAP_PER_SQUARED_TOL = 4  # an exact step's gap is at most 2·tol²; the second factor of 2 allows for its errors
_DEPENDENCE_EXPONENT = 1.4  # of eps, for curvature: columns closer than eps^0.7 count as exactly dependent
_MAX_CLASS_GROUPS = 32  # XLA fuses an unrolled maximum into one pass, which on a CPU is much faster than reductions


def compute_gap_tolerance(objective: Array, tol: Array) -> Array:
    """The largest gap of a converged fit. It grows only with a ``tol`` above the defaults."""
    return jnp.maximum(MAX_RELATIVE_GAP, _GAP_PER_SQUARED_TOL * tol**2) * objective


def _max_over_classes(groups: Sequence[Array]) -> Array:
    return functools.reduce(jnp.maximum, (group.max(axis=0) for group in groups))


def _compute_margins(logits: Array, floor: Array) -> list[Array]:
    """max(z − max z, floor), for groups of classes."""
    edges = np.linspace(0, len(logits), min(len(logits), _MAX_CLASS_GROUPS) + 1).astype(int)
    groups = [logits[start:stop] for start, stop in itertools.pairwise(edges)]
    max_logits = _max_over_classes(groups)
    return [jnp.maximum(group - max_logits[None], floor) for group in groups]


def compute_logit_drift(problem: Problem, point: Point, reference_logits: Array) -> Array:
    """δ such that the Hessian at ``point`` is at least exp(−δ) times the Hessian at ``reference_logits``.

    Probabilities are floored where their terms together are below the rounding error of the objective.
    """
    floor = jnp.log(jnp.finfo(point.theta.dtype).eps * point.objective / problem.total_weight)

    if len(point.logits) == 1:
        row_drift = abs(jnp.clip(point.logits, floor, -floor) - jnp.clip(reference_logits, floor, -floor))[0]
    else:
        margins, reference_margins = _compute_margins(point.logits, floor), _compute_margins(reference_logits, floor)
        changes = list(map(jnp.subtract, margins, reference_margins, strict=True))
        row_drift = _max_over_classes(changes) + _max_over_classes([-change for change in changes])
    return problem.design.shards.max(row_drift.max(where=problem.weights > 0, initial=0))


def bound_rounded_decrease(direction: Array, diagonal: Array, l2: Array, objective: Array) -> Array:
    """The decrease available along directions whose curvature is below the rounding error of the Hessian.

    That error leaves the gradient after the step uncertain. A gradient within its own rounding error is ignored,
    since exactly dependent columns produce one.
    """
    eps = float(jnp.finfo(direction.dtype).eps)
    gradient_noise = eps * jnp.sqrt(diagonal * jnp.minimum(objective, 1))
    gradient = jnp.maximum(HESSIAN_ROUNDING * eps * diagonal * abs(direction) - gradient_noise, 0)
    min_curvature = l2 + eps**_DEPENDENCE_EXPONENT * diagonal
    return jnp.sum(jnp.where(gradient > 0, gradient * (gradient / min_curvature), 0)) / 2


def bound_rounded_params_excess(transform: FeatureTransform, theta: Array) -> Array:
    """The relative increase of the objective when θ is rounded in the units of X.

    Features far from zero make the intercept cancel large terms. A logit error e adds at most e²/2 of the loss.
    """
    cancelled_magnitude = abs(transform.to_user(theta)[0] * transform.centre[None]).sum(axis=1).max()
    return (jnp.finfo(theta.dtype).eps / 2 * cancelled_magnitude) ** 2 / 2
