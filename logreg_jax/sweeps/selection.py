"""Selects a grid point by its scores, and refits there."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from logreg_jax.host.dataset import Dataset
from logreg_jax.host.fitting import fit_dataset
from logreg_jax.sweeps.result import SweepResult

# Scores this close are a tie: they differ by the rounding of their sums.
TIE_RTOL = 1e-12


def select_best_point(result: SweepResult, higher_is_better: bool) -> SweepResult:
    """Select by the first score. Ties go to the stronger penalty: the smaller C, then the larger ratio."""
    (name, scores), Cs, ratios = next(iter(result.scores.items())), result.Cs, result.l1_ratios
    mean, _ = result.summarize_score(name)
    cost = np.where(result.converged.all(axis=0) & np.isfinite(mean), -mean if higher_is_better else mean, np.inf)
    if not result.is_pooled(name) and (unscored := np.isnan(scores).all(axis=(1, 2)).sum()):
        warnings.warn(
            f"{name} is undefined on {unscored} of {len(scores)} folds, whose held-out rows have one class or "
            "no weight. They are left out of the mean.",
            stacklevel=3,
        )
    if np.isinf(cost).all():
        return result
    tie = TIE_RTOL * abs(cost.min())
    tied_points = np.argwhere(cost <= cost.min() + tie).tolist()
    ratio_index, best = min(tied_points, key=lambda point: (Cs[point[1]], -ratios[point[0]]))
    if Cs.min() < Cs.max() and Cs[best] in (Cs.min(), Cs.max()) and np.isfinite(Cs[best]):
        end = "smallest" if Cs[best] == Cs.min() else "largest"
        warnings.warn(
            f"The best C, {Cs[best]:.3g}, is the {end} in the grid. A better one may lie beyond that edge.",
            stacklevel=3,
        )
    return set_best_point(result, ratio_index, best)


def set_best_point(result: SweepResult, ratio_index: int, C_index: int) -> SweepResult:
    """Record this point as the best, and the smallest C whose first score is within one standard error of it."""
    mean, error = (values[ratio_index] for values in result.summarize_score(next(iter(result.scores))))
    is_near = abs(mean - mean[C_index]) <= error[C_index] + TIE_RTOL * abs(mean[C_index])
    is_near &= result.converged[:, ratio_index].all(axis=0)
    best_C, best_l1_ratio = float(result.Cs[C_index]), float(result.l1_ratios[ratio_index])
    best_C_1se = float(result.Cs[is_near].min(initial=best_C))
    return dataclasses.replace(result, best_C=best_C, best_l1_ratio=best_l1_ratio, best_C_1se=best_C_1se)


def refit_selected_point(result: SweepResult, data: Dataset, **options: Any) -> SweepResult:
    """Set ``best`` to the fit of all of ``data`` at the selected point. ``options`` are those of ``fit_dataset``."""
    ratio_index, C_index = result.selected
    init = result.params and result.cell(0, ratio_index, C_index)
    best = fit_dataset(data, C=result.Cs[C_index], l1_ratio=result.l1_ratios[ratio_index], init=init, **options)
    return dataclasses.replace(result, best=best)
