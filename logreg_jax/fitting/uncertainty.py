"""The sampling covariance of an unpenalised fit."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax import design
from logreg_jax.jax_utils.sharding import Shards
from logreg_jax.losses import compute_logits_and_targets
from logreg_jax.model import Params
from logreg_jax.solvers.linalg.hessians import compute_differentiable_hessian, compute_score_products
from logreg_jax.solvers.problem import build_problem

_COLLINEAR_EPS_MULTIPLE = 1e5  # a scaled eigenvalue below this multiple of eps counts as zero; tuned
_MAX_COLLINEAR_EIGENVALUE = 1e-5  # caps that threshold in float32, where it would be about 0.01
_MIN_COLLINEAR_LOADING = 1e-6  # a term with a larger squared component in the null space is collinear; tuned
_SATURATED_EIGENVALUE = 1e-6  # the loss is flat below this fraction of its curvature at ŷ = ½; tuned
_RUNAWAY_FRACTION = 0.2  # of the largest component along the flat directions, above which a term is marked; tuned


class Covariance(NamedTuple):
    """The result of ``covariance``.

    Each class has p terms: the intercept, if it is fitted, and then the d features. The matrices have m = (K − 1)·p
    rows: the terms of class 1, class 2 and so on, each as its difference from class 0. Both are NaN if any term is
    collinear.

    Attributes:
        classical: H⁻¹ for the Hessian H of the summed loss, (m, m).
        sandwich: H⁻¹·(Σ s·g·gᵀ)·H⁻¹ for the rows' gradients g, (m, m).
        log_likelihood: −Σ s·loss, a scalar.
        collinear: Whether each term is part of a linear dependence, (p,).
        runaway: Whether each term is large in a direction along which the loss is flat, as under separation, (p,).

    Examples:
        >>> import jax.numpy as jnp
        >>> import logreg_jax as lj
        >>> X, y = jnp.array([[0.0], [0.0], [1.0], [1.0]]), jnp.array([1, 0, 1, 0])
        >>> counts = jnp.array([1, 4, 3, 2])
        >>> optimum = lj.Params(jnp.log(jnp.array([6.0])), -jnp.log(4.0))
        >>> result = lj.covariance(optimum, X, y, sample_weight=counts)
        >>> result.sandwich.shape, result.collinear.tolist()
        ((2, 2), [False, False])
    """

    classical: Array
    sandwich: Array
    log_likelihood: Array
    collinear: Array
    runaway: Array


@functools.partial(jax.jit, static_argnames="fit_intercept")
def covariance(
    params: Params,
    X: design.Matrix,
    y: Array,
    *,
    sample_weight: Array | None = None,
    importance: Array | None = None,
    offset: Array | None = None,
    fit_intercept: bool = True,
) -> Covariance:
    """Estimate the sampling covariance of an unpenalised fit.

    The classical estimate is H⁻¹, for the Hessian H of the summed loss. The sandwich estimate is H⁻¹·(Σ s·g·gᵀ)·H⁻¹,
    for the rows' gradients g. An accuracy of six digits needs 64-bit arithmetic.

    Args:
        params: The unpenalised optimum: ``coef`` of shape (d,) for two classes, and otherwise (K, d).
        X: Features, (n, d): a dense array or a JAX sparse matrix.
        y: Labels 0 to K − 1, (n,), or probabilities: (n,) in [0, 1], or (n, K).
        sample_weight: Frequencies, (n,): a weight of 3 is three copies of the row.
        importance: Weights that are not counts, such as class or sampling weights, (n,). With these, only the
            sandwich estimate is valid.
        offset: Added to the logits: (n,) for two classes, and otherwise (n, K).
        fit_intercept: Whether the intercept was fitted, and so is one of the terms.

    Returns:
        A ``Covariance``, with both estimates and the diagnostics of each term.

    Raises:
        ValueError: If ``X`` is sharded by rows along an explicit mesh axis.

    Examples:
        >>> import jax.numpy as jnp
        >>> import logreg_jax as lj
        >>> X, y = jnp.array([[0.0], [0.0], [1.0], [1.0]]), jnp.array([1, 0, 1, 0])
        >>> counts = jnp.array([1, 4, 3, 2])
        >>> optimum = lj.Params(jnp.log(jnp.array([6.0])), -jnp.log(4.0))
        >>> variances = lj.covariance(optimum, X, y, sample_weight=counts).classical.diagonal()
        >>> [round(float(variance) ** 0.5, 3) for variance in variances]
        [1.118, 1.443]

    References:
        White, "Maximum Likelihood Estimation of Misspecified Models", 1982.
    """
    if (shards := Shards.from_array(X)).axis and shards.mesh.explicit_axes:
        raise ValueError(f"covariance does not take an X that is sharded along an explicit mesh axis: {shards.axis!r}")
    z, targets, counts = compute_logits_and_targets(params, X, y, sample_weight, offset)
    importance = jnp.ones_like(counts) if importance is None else importance
    matrix = design.SparseMatrix.from_matrix_with_ones(X) if design.is_sparse(X) else X
    design_matrix, transform = design.build_design(matrix, counts > 0, fit_intercept, z.dtype)
    (K, _), p = z.shape, design_matrix.shape[1]
    # These targets keep the NaN of an invalid label, since there is no status to report it.
    problem = build_problem(design_matrix, y, K, counts * importance, None)._replace(targets=targets)

    # With class 0 fixed at zero, the other classes' terms are their differences from it.
    classes, terms = jnp.arange(K > 1, K), jnp.roll(jnp.arange(p), 1)[not fit_intercept :]
    term_indices = (p * classes[:, None] + terms[None]).ravel()
    scale = jnp.sqrt(design_matrix.squared().backward(problem.weights[None])[0, term_indices % p] / 4)
    scale = jnp.where(scale > 0, scale, 1)

    def restrict_and_scale(full: Array) -> Array:
        return full[jnp.ix_(term_indices, term_indices)] / jnp.outer(scale, scale)

    eigenvalues, eigenvectors = jnp.linalg.eigh(restrict_and_scale(compute_differentiable_hessian(problem, z)))
    # Row j: the change in each of the user's terms for a unit change in working coordinate j.
    coef, intercept = transform.to_user(jnp.eye(p, dtype=z.dtype))
    to_user = jnp.column_stack([coef, intercept])[jnp.ix_(terms, terms)]
    to_user = jnp.kron(jnp.eye(len(classes), dtype=z.dtype), to_user) / scale[:, None]
    inverse = design.matmul(design.matmul(eigenvectors / eigenvalues[None], eigenvectors.T), to_user)
    score_products = restrict_and_scale(compute_score_products(problem, z, counts * importance**2))
    is_null = eigenvalues < jnp.minimum(_COLLINEAR_EPS_MULTIPLE * jnp.finfo(z.dtype).eps, _MAX_COLLINEAR_EIGENVALUE)
    validity_factor = jnp.where(is_null.any(), jnp.nan, 1)

    theta = transform.to_working(jnp.atleast_2d(params.coef), jnp.atleast_1d(params.intercept))
    theta = (theta - theta[:1] * (K > 1)).ravel()[term_indices] * scale
    is_flat = eigenvalues < _SATURATED_EIGENVALUE
    flat_component = design.matmul(eigenvectors, design.matmul(theta, eigenvectors) * is_flat) / scale
    flat_magnitude = jnp.where(term_indices % p < p - 1, abs(flat_component), 0)
    is_collinear = (eigenvectors**2 * is_null[None]).sum(axis=1) > _MIN_COLLINEAR_LOADING
    is_runaway = flat_magnitude > _RUNAWAY_FRACTION * flat_magnitude.max()
    return Covariance(
        classical=validity_factor * design.matmul(to_user.T, inverse),
        sandwich=validity_factor * design.matmul(inverse.T, design.matmul(score_products, inverse)),
        log_likelihood=-problem.loss(z),
        collinear=is_collinear.reshape(len(classes), -1).any(axis=0),
        runaway=is_runaway.reshape(len(classes), -1).any(axis=0),
    )
