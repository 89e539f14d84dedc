"""Chooses a grid of Cs from the data."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec as P
from numpy.typing import ArrayLike

from logreg_jax import design, validation
from logreg_jax.fitting import fit
from logreg_jax.host.dataset import Dataset, apply_class_weights, as_float_vector
from logreg_jax.jax_utils.compilation_cache import jit_with_export_cache
from logreg_jax.jax_utils.sharding import to_host
from logreg_jax.model import logits
from logreg_jax.solvers.problem import build_problem, compute_null_model
from logreg_jax.sweeps.execution.device_inputs import DeviceInputs
from logreg_jax.sweeps.settings import Settings

# The largest C times the reference curvature under L2, and the largest C over the smallest under L1. Both reach
# past the best C of typical data, which comes earlier where X is wide.
_L2_RANGE, _WIDE_SPARSE_L2_RANGE = 1e4, 1e2
_L1_RANGE, _WIDE_DENSE_L1_RANGE = 1e4, 1e3
_DENSE_CURVATURE_QUANTILE = 0.1  # so that the grid also covers features on a small scale
_ENTRY_MARGIN = 1e-6  # keeps every coefficient zero at the first C, despite rounding


@jit_with_export_cache
def _compute_null_statistics(
    options: tuple[int, bool, bool], matrix: design.Design, transform: design.FeatureTransform, *row_arrays: Any
) -> tuple[Array, Array]:
    """Each feature's largest |gradient| at the null model, and its variance, in the units of the penalty."""
    (n_logits, fit_intercept, standardize), shards = options, matrix.shards

    def compute_on_device(
        matrix: design.Design, transform: design.FeatureTransform, y: Array, weights: Array, null_logits: Array | None
    ) -> tuple[Array, Array]:
        weights = weights.astype(jnp.float32)
        problem = build_problem(matrix, y, n_logits, weights, null_logits)
        gradient = problem.evaluate(compute_null_model(problem, fit_intercept and null_logits is None)).gradient
        scale = design.compute_penalty_scale(matrix, transform, weights, standardize)
        mean_square, variance = design.compute_moments(matrix, weights)
        return abs(gradient[:, :-1]).max(axis=0) / scale, (variance if fit_intercept else mean_square) / scale**2

    in_specs = design.DenseDesign.get_partition_specs(shards), P(), *[shards.rows] * len(row_arrays)
    return shards.map(compute_on_device, in_specs, P())(matrix, transform, *row_arrays)


def _compute_null_logits(data: Dataset, weights: np.ndarray, settings: Settings) -> np.ndarray | None:
    """The logits of the fit on the unpenalised terms; None if those are only an intercept."""
    columns = np.flatnonzero(settings.penalty_factor == 0)
    if data.offset is None and columns.size == 0:
        return None
    X = data.X[:, columns] if columns.size else np.zeros((len(weights), 1))
    result = fit(X, data.y, C=np.inf, sample_weight=weights, offset=data.offset, fit_intercept=settings.fit_intercept)
    return to_host(logits(result.params, design.as_jax(X), data.offset))


def _choose_grid(count: int, training: Dataset, inputs: DeviceInputs) -> np.ndarray:
    """Ascending and evenly spaced in log C, from the null model to a model that is barely penalised."""
    settings, data = inputs.settings, inputs.data
    matrix, transform, _ = inputs.get_design(np.float32, rotate=False)
    weights = apply_class_weights(training, training.weights, settings.class_weight)
    weights = np.pad(weights, (0, len(data.y) - len(weights)))  # validation and padding rows follow the others
    options = data.n_logits, settings.fit_intercept, settings.standardize
    row_arrays = data.y, weights / weights.max(), _compute_null_logits(data, weights, settings)
    gradient, variance = map(np.asarray, _compute_null_statistics(options, matrix, transform, *row_arrays))
    is_penalised = (settings.penalty_factor > 0) & (variance > 0)
    if not is_penalised.any():
        return np.logspace(-4, 4, count)  # C has no effect
    factor, ratios = settings.penalty_factor[is_penalised], settings.l1_ratios
    curvature = weights.sum() / 4 * variance[is_penalised] / factor
    max_gradient = weights.max() * (gradient[is_penalised] / factor).max()
    is_sparse, is_tall = design.is_sparse(data.X), training.X.shape[0] > training.X.shape[1]
    # Rare sparse features overfit early, so the grid is not extended for them.
    reference_curvature = np.median(curvature) if is_sparse else np.quantile(curvature, _DENSE_CURVATURE_QUANTILE)
    endpoints = []
    if (ratios == 0).any() or max_gradient == 0:
        l2_range = _WIDE_SPARSE_L2_RANGE if is_sparse and not is_tall else _L2_RANGE
        endpoints += [1 / curvature.sum(), l2_range / reference_curvature]
    if (ratios > 0).any() and max_gradient > 0:
        entry_Cs = ratios[ratios > 0] / max_gradient * (1 - _ENTRY_MARGIN)
        l1_range = _L1_RANGE if is_sparse or is_tall else _WIDE_DENSE_L1_RANGE
        l1_range *= 1 if is_sparse else np.sqrt(curvature.max() / reference_curvature)
        endpoints += [entry_Cs.min(), entry_Cs.max() * l1_range]
    return np.geomspace(min(endpoints), max(endpoints), count)


def resolve_grid(Cs: int | ArrayLike, training: Dataset, inputs: DeviceInputs) -> np.ndarray:
    """The validated values of ``Cs``, or a grid of that many."""
    if isinstance(Cs, int | np.integer):
        validation.check_count("Cs, as a count (write 1.0 for the value 1),", Cs, 2)
        return _choose_grid(int(Cs), training, inputs)
    values = as_float_vector("Cs", Cs)
    validation.enforce_constraints(validation.validate_C("Cs", values))
    return values
