"""The host arrays into which a sweep's blocks are copied."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from logreg_jax.model import Params
from logreg_jax.sweeps.execution.plan import PathSegment
from logreg_jax.sweeps.path.evaluation import GridPointResult


class ResultBuffer:
    """``results`` has leading axes (folds, ratios, Cs). Concurrent batches write to disjoint grid points."""

    def __init__(self, shape: tuple[int, int, int], coef_shape: tuple[int, ...] | None, score_count: int) -> None:
        params: Any = coef_shape and (np.zeros(shape + coef_shape), np.zeros(shape + coef_shape[:-1]))
        self.results = GridPointResult(
            params=params and Params(*params),
            scores=tuple(np.empty(shape) for _ in range(score_count)),
            residual=np.empty(shape),
            n_iter=np.empty(shape, np.int32),
            status=np.empty(shape, np.int32),
        )

    def store(self, segments: Sequence[PathSegment], block: GridPointResult) -> None:
        """Batch element i of ``block`` holds the results of segment i, followed by padding."""
        block = jax.tree.map(np.asarray, block)
        sources = jax.tree.leaves(block._replace(feature_indices=None))
        for buffer, source in zip(jax.tree.leaves(self.results), sources, strict=True):
            for element, (fold_index, ratio_index, C_indices) in enumerate(segments):
                path, values = buffer[fold_index, ratio_index], source[element, : len(C_indices)]
                if path.shape[1:] == values.shape[1:]:
                    path[C_indices] = values
                else:  # the coefficients of screened columns
                    path[np.ix_(C_indices, *map(np.arange, path.shape[1:-1]), block.feature_indices[element])] = values
