"""Converts a sweep's data to the inputs of its compiled programs."""

import copy
import functools
import threading
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec as P
from jax.typing import DTypeLike

from logreg_jax import design, metrics
from logreg_jax.host.dataset import Dataset, apply_class_weights, check_finite_features
from logreg_jax.host.padding import get_padded_length
from logreg_jax.jax_utils.compilation_cache import jit_with_export_cache
from logreg_jax.jax_utils.sharding import Shards
from logreg_jax.solvers.exact_separation import Separation, detect_separation
from logreg_jax.solvers.problem import HessianPool
from logreg_jax.sweeps.folds import Fold
from logreg_jax.sweeps.path.inputs import FoldInputs, SharedInputs, Stage
from logreg_jax.sweeps.path.kernel import Batch, get_batch_specs
from logreg_jax.sweeps.settings import Settings

_UNPOOLED_FRACTION = 0.05  # of the rows, those of highest leverage, on which the folds' fits differ most


class DesignStatistics(NamedTuple):
    """Each feature's mean square and variance, and each row's leverage under a diagonal Hessian."""

    mean_square: Array
    variance: Array
    leverage: Array


class PreparedDesign(NamedTuple):
    matrix: design.Design
    transform: design.FeatureTransform
    statistics: DesignStatistics


class _DesignOptions(NamedTuple):
    fit_intercept: bool
    dtype: DTypeLike
    rotate: bool
    raw: bool
    shards: Shards


@jit_with_export_cache
def _build_design(options: _DesignOptions, X: Any, is_counted: Array) -> Any:
    build, shards = functools.partial(design.build_design, **options._asdict()), options.shards
    return shards.map(build, (shards.rows, shards.rows), (design.DenseDesign.get_partition_specs(shards), P()))(
        X, is_counted
    )


@functools.partial(jit_with_export_cache, static_argument_count=0)
def compute_design_statistics(matrix: design.Design, weights: Array) -> DesignStatistics:
    def compute_on_device(matrix: design.Design, weights: Array) -> DesignStatistics:
        mean_square, variance = design.compute_moments(matrix, weights)
        inverse = jnp.append(jnp.where(mean_square > 0, 1 / mean_square, 0), 0)
        return DesignStatistics(mean_square, variance, matrix.squared().forward(inverse[None])[0])

    shards = matrix.shards
    out_specs = DesignStatistics(P(), P(), shards.rows)  # type: ignore[arg-type]
    return shards.map(compute_on_device, (design.DenseDesign.get_partition_specs(shards), shards.rows), out_specs)(
        matrix, weights
    )


class DeviceInputs:
    """Caches one design matrix at a time, since each is as large as X. Call within 64-bit mode."""

    def __init__(self, data: Dataset, folds: list[Fold], settings: Settings, shards: Shards) -> None:
        self.data, self.folds, self.settings, self.shards = data, folds, settings, shards
        self._X = design.SparseMatrix.from_matrix_with_ones(data.X) if design.is_sparse(data.X) else data.X
        self.n_stored = self._X.n_stored if design.is_sparse(data.X) else None
        is_trained = np.zeros(len(data.y), bool)
        for fold in folds:
            is_trained[fold.train] = True
        self._is_counted = is_trained & (data.weights > 0)
        self._designs: dict[tuple[DTypeLike, bool], PreparedDesign] = {}
        self._batches: dict[tuple, Batch] = {}
        self._lock = threading.Lock()

    def select_folds(self, folds: list[Fold], settings: Settings) -> DeviceInputs:
        """The inputs for some of the folds, which share the cached design matrix."""
        subset = copy.copy(self)
        subset.folds, subset.settings, subset._batches = folds, settings, {}
        return subset

    def get_design(self, dtype: DTypeLike, rotate: bool) -> PreparedDesign:
        if (dtype, rotate) not in self._designs:
            self._designs.clear()
            options = _DesignOptions(
                self.settings.fit_intercept, dtype, rotate, raw=False, shards=Shards.from_array(self._X)
            )
            matrix, transform = _build_design(options, self._X, self._is_counted)
            if not np.isfinite(transform.scale).all():
                check_finite_features("X", self.data.X)
                raise ValueError("X holds values whose sums overflow float64")
            statistics = compute_design_statistics(matrix, np.ones(len(self.data.y), dtype))
            self._designs[dtype, rotate] = PreparedDesign(matrix, transform, statistics)
        return self._designs[dtype, rotate]

    @functools.cached_property
    def _exact_design(self) -> design.Design | None:
        """A score that compares logits needs them in float64: the working features lose small differences."""
        if all(scorer.is_mean and scorer.function is not metrics.accuracy for scorer in self.settings.scorers):
            return None
        options = _DesignOptions(True, np.float64, rotate=False, raw=True, shards=Shards.from_array(self._X))
        return _build_design(options, self._X, self._is_counted)[0]

    def get_penalty_factor(self, transform: design.FeatureTransform) -> np.ndarray:
        """Rotation may leave fewer features, whose factors are all equal."""
        return self.settings.penalty_factor[: len(transform.scale)]

    def detect_separation(self, Cs: np.ndarray) -> np.ndarray:
        """Each fold's ``Separation`` at a finite C and at C = inf, with shape (folds, 2)."""
        data, settings, is_infinite = self.data, self.settings, np.isinf(Cs)
        result = np.full((len(self.folds), 2), Separation.ABSENT)
        masks = (settings.penalty_factor == 0) & ~is_infinite.all(), np.full(data.X.shape[1], is_infinite.any())
        for column, is_unpenalised in enumerate(masks):
            if is_unpenalised.any():
                targets = data.y[:, None] == np.arange(len(data.classes))
                for index, fold in enumerate(self.folds):
                    weights = apply_class_weights(data, fold.training_weights(data.weights), settings.class_weight)
                    result[index, column] = detect_separation(
                        data.X, targets, weights, is_unpenalised, settings.fit_intercept
                    )
        return result

    def get_batch(self, fold_indices: tuple[int, ...], l1_ratio: float, stage: Stage, has_optimum: np.ndarray) -> Batch:
        """One batch element for each of these folds, on their devices. Threads share equal requests."""
        with self._lock:
            if (key := (fold_indices, l1_ratio, stage)) not in self._batches:
                self._batches.clear()  # a batch keeps its design matrix alive
                self._batches[key] = self._build_batch(fold_indices, l1_ratio, stage, has_optimum)
            return self._batches[key]

    def _build_batch(
        self, fold_indices: tuple[int, ...], l1_ratio: float, stage: Stage, has_optimum: np.ndarray
    ) -> Batch:
        matrix, transform, _ = self.get_design(stage.dtype, stage.rotate)
        shared = SharedInputs(
            design=matrix,
            transform=transform,
            y=self.data.y,
            offset=self.data.offset,
            penalty_factor=self.get_penalty_factor(transform),
            exact_design=self._exact_design,
        )
        inverse: np.ndarray | None
        distinct, inverse = np.unique(fold_indices, return_inverse=True)
        if len(distinct) < len(self.folds) or (self.shards.mesh is None and len(distinct) == len(fold_indices)):
            # One entry for each element, so that a shorter last batch has the shape of the others.
            distinct, inverse = np.array(fold_indices), np.arange(len(fold_indices)) if self.shards.mesh else None
        folds = self._build_fold_inputs([self.folds[i] for i in distinct], l1_ratio, stage, has_optimum[distinct])
        batch = Batch(shared, folds, inverse)
        return self.shards.put(batch, get_batch_specs(self.shards, batch))

    def _pad_held_out_rows(self, folds: list[Fold]) -> np.ndarray:
        """Each fold's held-out rows, shard by shard and padded with index n."""
        n, shard_count = len(self.data.y), self.shards.count

        def split_by_shard(fold: Fold) -> list[np.ndarray]:
            if shard_count == 1:
                return [fold.test]
            return [fold.test[fold.test // (n // shard_count) == index] for index in range(shard_count)]

        length = get_padded_length(max(len(rows) for fold in self.folds for rows in split_by_shard(fold)))
        held_out = np.full((len(folds), shard_count, length), n, np.int32)
        for fold_rows, fold in zip(held_out, folds, strict=True):
            for shard_rows, rows in zip(fold_rows, split_by_shard(fold), strict=True):
                shard_rows[: len(rows)] = rows
        return held_out.reshape(len(folds), -1)

    def _build_fold_inputs(
        self, folds: list[Fold], l1_ratio: float, stage: Stage, has_optimum: np.ndarray
    ) -> FoldInputs:
        data, settings, n = self.data, self.settings, len(self.data.y)
        frequencies = [fold.training_weights(data.weights) for fold in folds]
        weights = np.stack([apply_class_weights(data, counts, settings.class_weight) for counts in frequencies])
        held_out, pool = self._pad_held_out_rows(folds), None
        if stage.is_pooled:
            count = int(n * _UNPOOLED_FRACTION) + 1
            leverage = self.get_design(stage.dtype, stage.rotate).statistics.leverage
            unpooled = np.argpartition(leverage, -count)[-count:].astype(np.int32)
            pool = HessianPool(np.where(np.isin(held_out, unpooled), n, held_out), np.tile(unpooled, (len(folds), 1)))
        scaled_frequencies = np.stack(frequencies) / data.weights.max() if settings.standardize else None
        return FoldInputs(
            weights=(weights / weights.max()).astype(stage.dtype),
            frequencies=None if scaled_frequencies is None else scaled_frequencies.astype(stage.dtype),
            max_weight=np.full(len(folds), weights.max()),
            held_out=held_out if self.shards.count == 1 else held_out % (n // self.shards.count),
            held_out_weights=np.append(data.weights, 0)[held_out],
            pool=pool,
            l1_ratio=np.full(len(folds), l1_ratio) if l1_ratio > 0 else None,
            has_optimum=has_optimum,
        )
