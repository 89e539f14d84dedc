"""The exact test for separation, applied to the arguments of ``fit``: directly, or from a compiled program."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from logreg_jax import design
from logreg_jax.fitting.arguments import Arguments
from logreg_jax.jax_utils.backend import is_concrete
from logreg_jax.jax_utils.batching import batched_cond
from logreg_jax.jax_utils.sharding import to_host
from logreg_jax.model import expand_binary_logits, log_softmax
from logreg_jax.solvers.driver import Solution
from logreg_jax.solvers.exact_separation import Separation, detect_separation
from logreg_jax.solvers.problem import Problem
from logreg_jax.solvers.status import Status

_GAP_MARGIN = 100  # between a fit's estimated gap and the smallest gap that separation would leave
_MIN_GAP_EXPONENT = 0.75  # of eps, for the smallest relative gap that is trusted; tuned


def _detect_on_host(
    n_logits: int, fit_intercept: bool, X: design.Matrix, y: np.ndarray, weights: np.ndarray, is_unpenalised: np.ndarray
) -> Separation:
    if y.ndim == 1:
        y = np.column_stack([y < 1, y > 0]) if n_logits == 1 else y[:, None] == np.arange(n_logits)
    X = X.to_scipy() if isinstance(X, design.SparseMatrix) else X
    return detect_separation(X, y > 0, weights, is_unpenalised, fit_intercept)


def detect_before_fit(arguments: Arguments, n_logits: int, fit_intercept: bool) -> Separation:
    """``UNKNOWN`` if the answer depends on a traced value."""
    X, y, weights = arguments.X, arguments.y, arguments.sample_weight
    C, penalty_factor = arguments.C, arguments.penalty_factor
    if not is_concrete(C, penalty_factor):
        return Separation.UNKNOWN
    is_unpenalised = (to_host(penalty_factor) == 0) | (to_host(C) == np.inf)
    if not is_unpenalised.any():
        return Separation.ABSENT
    if not is_concrete(X, y, weights):
        return Separation.UNKNOWN
    return _detect_on_host(n_logits, fit_intercept, X, to_host(y), to_host(weights), is_unpenalised)


def _detect_in_batch(n_logits: int, fit_intercept: bool, is_requested: Any, data: Any) -> np.ndarray:
    """Each array has the leading axes of ``is_requested``, of length 1 where it is not batched."""
    is_requested, data = jax.tree.map(np.asarray, (is_requested, data))
    rank = is_requested.ndim
    batch_shape = np.broadcast_shapes(*(leaf.shape[:rank] for leaf in jax.tree.leaves((is_requested, data))))
    result = np.full(batch_shape, Separation.UNKNOWN, np.int32)

    def take_element(index: tuple[int, ...], leaf: np.ndarray) -> np.ndarray:
        return np.broadcast_to(leaf, batch_shape + leaf.shape[rank:])[index]

    for index in np.ndindex(batch_shape):
        if take_element(index, is_requested):
            result[index] = _detect_on_host(
                n_logits, fit_intercept, *jax.tree.map(functools.partial(take_element, index), data)
            )
    return result


def _is_ambiguous(problem: Problem, solution: Solution) -> Array:
    """Along a ray, a Newton step predicts at least half of the smallest s·ŷ. A much smaller gap excludes a ray."""
    log_probabilities = log_softmax(expand_binary_logits(problem.logits(solution.theta))).min(axis=0)
    min_probability = jnp.min(problem.weights * jnp.exp(log_probabilities), where=problem.weights > 0, initial=jnp.inf)
    min_gap = jnp.finfo(min_probability.dtype).eps ** _MIN_GAP_EXPONENT
    relative_gap = _GAP_MARGIN * jnp.maximum(solution.residual**2, min_gap)
    excludes_ray = min_probability > relative_gap * problem.objective(solution.theta)
    return (solution.status != Status.CONVERGED) | ~excludes_ray


def detect_after_fit(
    arguments: Arguments, problem: Problem, fit_intercept: bool, solution: Solution, is_requested: Array
) -> Array:
    """A ``Separation`` for traced arguments. The host is called only where the solution leaves it ambiguous."""
    X, y, weights = arguments.X, arguments.y, arguments.sample_weight
    C, penalty_factor = arguments.C, arguments.penalty_factor
    is_unpenalised, unknown = (penalty_factor == 0) | jnp.isinf(C), jnp.int32(Separation.UNKNOWN)
    is_requested &= is_unpenalised.any()
    is_requested = batched_cond(is_requested, lambda: _is_ambiguous(problem, solution), jnp.asarray(False))
    callback = functools.partial(_detect_in_batch, problem.shape[0], fit_intercept)
    data = X, y, weights, is_unpenalised
    return batched_cond(
        is_requested,
        lambda: jax.pure_callback(callback, unknown, is_requested, data, vmap_method="expand_dims"),
        unknown,
    )
