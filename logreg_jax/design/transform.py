"""The change of variables between the user's coefficients and the solvers' θ.

Solvers see centred features of magnitude at most 1, so that rounding and stopping do not depend on units.
The penalty is transformed to match, so the optimum is the same.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from logreg_jax.design.dense import DenseDesign
from logreg_jax.design.matmul import matmul, matmul_transposed
from logreg_jax.design.protocol import Design
from logreg_jax.design.sparse import SparseMatrix
from logreg_jax.jax_utils.sharding import Shards
from logreg_jax.validation import sample_rows

_CENTRING_ENTRIES = 2**17  # bounds the cost of the sample that estimates the centre
_MIN_WIDE_SAMPLE_ROWS = 16  # the smallest sample, however many columns X has; tuned
_MIN_SAMPLE_ROWS = 32  # the smallest sample of a short X; tuned
_MAX_SAMPLE_ROWS = 1024  # the centre need not be exact, since the optimum does not depend on it
_ROWS_PER_SAMPLE = 8  # above the minimum, at most one row in this many is sampled; tuned
_OUTLIER_DEVIATIONS = 5  # an entry more than this many mean absolute deviations from the mean is an outlier; tuned
_VARIANCE_ROUNDING = 100  # the cancellation error of a variance, in units of eps times the mean square


class FeatureTransform(NamedTuple):
    """Working features are u = (x − centre)·axes / scale, and θ has shape (K, len(scale) + 1)."""

    centre: Array
    axes: Array | None
    scale: Array

    def to_user(self, theta: Array) -> tuple[Array, Array]:
        """Coefficients (K, d) and intercepts (K,)."""
        coef = theta[:, :-1] / self.scale[None]
        if self.axes is not None:
            coef = matmul_transposed(coef, self.axes)
        return coef, theta[:, -1] - matmul(coef, self.centre)

    def to_working(self, coef: Array, intercept: Array) -> Array:
        intercept = intercept + matmul(coef, self.centre)
        if self.axes is not None:
            coef = matmul(coef, self.axes)
        return jnp.column_stack([coef * self.scale[None], intercept])


def compute_moments(design: Design, weights: Array) -> tuple[Array, Array]:
    """Each working feature's weighted mean square and variance. A variance below its rounding error is 0."""
    normalised_weights = (weights / design.shards.sum(weights.sum()))[None]
    mean = design.backward(normalised_weights)[0, :-1]
    mean_square = design.squared().backward(normalised_weights)[0, :-1]
    variance = mean_square - mean**2
    rounding_error = _VARIANCE_ROUNDING * jnp.finfo(variance.dtype).eps * mean_square
    return mean_square, jnp.where(variance > rounding_error, variance, 0)


def compute_penalty_scale(design: Design, transform: FeatureTransform, weights: Array, standardize: bool) -> Array:
    """The factors that map θ to the penalised coefficients: the user's, or those of standardised features."""
    if not standardize:
        return 1 / transform.scale
    variance = compute_moments(design, weights)[1]
    return jnp.sqrt(jnp.where(variance > 0, variance, 1)).astype(transform.scale.dtype)


def _estimate_centre(X: Array, row_mask: Array, shards: Shards) -> Array:
    """The mean of a sample of the rows in ``row_mask``, without outliers, which would cause cancellation elsewhere."""
    # Subtracted so that the mean of a constant is exact.
    reference_row = shards.max(jnp.where(row_mask.any(), X[row_mask.argmax()], -jnp.inf))
    sample_size = min(
        max(_CENTRING_ENTRIES // X.shape[1], _MIN_WIDE_SAMPLE_ROWS),
        max(len(X) // _ROWS_PER_SAMPLE, _MIN_SAMPLE_ROWS),
        _MAX_SAMPLE_ROWS,
    )
    sample, row_mask = sample_rows(X, sample_size), sample_rows(row_mask, sample_size)[:, None]

    def masked_mean(values: Array, mask: Array) -> Array:
        return shards.sum(jnp.where(mask, values, 0).sum(axis=0)) / jnp.maximum(shards.sum(mask.sum(axis=0)), 1)

    centre = reference_row + masked_mean(sample - reference_row[None], row_mask)
    deviation = sample - centre[None]
    is_inlier = abs(deviation) <= _OUTLIER_DEVIATIONS * masked_mean(abs(deviation), row_mask)[None]
    return centre + masked_mean(deviation, row_mask & is_inlier)


def _compute_principal_axes(X: Array, shards: Shards) -> Array:
    """Orthonormal columns that span the rows of X and make its features uncorrelated."""
    if X.shape[0] < X.shape[1] and not shards.axis:
        return jnp.linalg.svd(X.T, full_matrices=False)[0]
    return jnp.linalg.eigh(shards.sum(matmul(X.T, X)))[1]


def build_design(
    X: Array | SparseMatrix,
    row_mask: Array,
    fit_intercept: bool,
    dtype: DTypeLike,
    rotate: bool = False,
    raw: bool = False,
    shards: Shards = Shards(),
) -> tuple[Design, FeatureTransform]:
    """The design matrix in ``dtype``, and its transform. The transform's scale is not finite where X is not.

    Only the rows in ``row_mask`` determine the centre. ``raw`` disables centring and scaling.
    ``rotate`` projects a dense X on its principal axes, which decorrelates the features and leaves at most n of them.
    Only an L2 penalty with equal factors is invariant to that rotation.
    The optimum does not depend on the transform, so no derivative passes through it.
    """
    widest_dtype = jnp.result_type(float)

    def as_scale(max_magnitudes: Array) -> Array:
        return jax.lax.stop_gradient(
            jnp.where(jnp.isfinite(max_magnitudes) & (raw | (max_magnitudes == 0)), 1, max_magnitudes)
        )

    if isinstance(X, SparseMatrix):
        X = X.map_entries(lambda values, _: values.astype(widest_dtype))
        means = jax.lax.stop_gradient(X).compute_full_column_means().at[-1].set(0) * (fit_intercept and not raw)
        X = X.map_entries(lambda values, j: values - jnp.where(values != 0, means[j], 0))
        scale = as_scale(jax.lax.stop_gradient(X).compute_column_maxima()[:-1])
        factors = jnp.append(1 / scale, fit_intercept)
        scaled = X.map_entries(lambda values, j: (values * factors[j]).astype(dtype))
        return scaled, FeatureTransform(centre=means[:-1], axes=None, scale=scale)
    X = X.astype(widest_dtype)
    is_centred = fit_intercept and not raw
    centre = _estimate_centre(jax.lax.stop_gradient(X), row_mask, shards) if is_centred else jnp.zeros_like(X[0])
    axes, shift = None, centre
    if rotate:
        axes = _compute_principal_axes(X - centre[None], shards)
        X = matmul(X - centre[None], axes)
        shift = jnp.zeros_like(X[0])
    # This form needs no temporary of the size of X. The sum propagates NaN, which a maximum may not.
    scale = as_scale(
        shards.max(jnp.maximum(X.max(axis=0) - shift, shift - X.min(axis=0))) + 0 * shards.sum(X.sum(axis=0))
    )
    intercept_column = jnp.full((len(X), 1), fit_intercept, dtype)
    rows = jnp.concatenate([((X - shift[None]) * (1 / scale)[None]).astype(dtype), intercept_column], axis=1)
    # The barrier stops XLA from eliminating the transposed copy.
    return jax.lax.optimization_barrier(DenseDesign.from_rows(rows, shards)), FeatureTransform(centre, axes, scale)
