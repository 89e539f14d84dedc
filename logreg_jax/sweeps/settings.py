"""The validated options of a sweep."""

from typing import NamedTuple

import numpy as np

from logreg_jax.aliases import ClassWeight
from logreg_jax.design import REDUCED_PRECISIONS
from logreg_jax.sweeps.scoring import Scorer

PRECISIONS = (*REDUCED_PRECISIONS, "float32", "float64")


class Settings(NamedTuple):
    l1_ratios: np.ndarray
    penalty_factor: np.ndarray
    class_weight: ClassWeight | None = None
    fit_intercept: bool = True
    standardize: bool = False
    scorers: tuple[Scorer, ...] = ()
    keep_params: bool = True
    tol: float | None = None
    max_iter: int | None = None
    batch_size: int | None = None
    precision: str = "float32"

    @property
    def reduced_precision(self) -> str | None:
        return self.precision if self.precision in REDUCED_PRECISIONS else None
