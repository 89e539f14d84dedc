"""The scorers of a sweep, and the mean of a score over the folds."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from logreg_jax import metrics
from logreg_jax.jax_utils.sharding import Shards

type ScoreFunction = Callable[[Array, Array, Array], Array]
type Scoring = str | ScoreFunction | Sequence[str | ScoreFunction]


class Scorer(NamedTuple):
    """``is_mean`` marks a mean over rows. ``is_ranking`` marks a score of their order, which needs two classes."""

    name: str
    function: ScoreFunction
    higher_is_better: bool
    is_mean: bool = False
    is_ranking: bool = False

    def score_shards(self, shards: Shards, logits: Array, y: Array, weights: Array) -> Array:
        """The score of every device's rows. Unless it is a mean over rows, their logits are gathered."""
        if not (shards.axis and self.is_mean):
            return self.function(*map(shards.concatenate, (logits, y, weights)))
        total = weights.sum()
        return shards.sum(jnp.where(total > 0, total * self.function(logits, y, weights), 0)) / shards.sum(total)


def _compute_neg_log_loss(logits: Array, y: Array, weights: Array) -> Array:
    return -metrics.log_loss(logits, y, weights)


def _compute_neg_brier(logits: Array, y: Array, weights: Array) -> Array:
    return -metrics.brier(logits, y, weights)


SCORERS = {
    scorer.name: scorer
    for scorer in (
        Scorer("log_loss", metrics.log_loss, False, is_mean=True),
        Scorer("accuracy", metrics.accuracy, True, is_mean=True),
        Scorer("auc", metrics.auc, True, is_ranking=True),
        Scorer("average_precision", metrics.average_precision, True, is_ranking=True),
        Scorer("brier", metrics.brier, False, is_mean=True),
        # scikit-learn's names, with its signs.
        Scorer("neg_log_loss", _compute_neg_log_loss, True, is_mean=True),
        Scorer("neg_brier_score", _compute_neg_brier, True, is_mean=True),
        Scorer("roc_auc", metrics.auc, True, is_ranking=True),
        Scorer("roc_auc_ovr", metrics.auc, True, is_ranking=True),
    )
}


def as_scorers(scoring: Scoring) -> tuple[Scorer, ...]:
    def resolve_scorer(given: Any) -> Scorer:
        if isinstance(given, str) and given in SCORERS:
            return SCORERS[given]
        if not callable(given):
            raise ValueError(f"scoring must be among {', '.join(SCORERS)}, or a function, got {given!r}")
        known = (scorer for scorer in SCORERS.values() if scorer.function is given)
        return next(known, Scorer(getattr(given, "__name__", "score").strip("<>"), given, True))

    scorers = tuple(map(resolve_scorer, scoring if isinstance(scoring, list | tuple) and scoring else [scoring]))
    if len({scorer.name for scorer in scorers}) < len(scorers):
        raise ValueError(f"scoring has duplicate names: {[scorer.name for scorer in scorers]}")
    return scorers


def compute_mean_and_error(
    scores: np.ndarray,
    n_repeats: float = 1.0,
    degenerate_folds: tuple[int, ...] = (),
    one_class_folds: tuple[int, ...] = (),
) -> tuple[np.ndarray, np.ndarray]:
    """The mean over folds and its standard error, without the folds that have no score at any point.

    The variance is divided by the number of disjoint folds, which is that of the splits over ``n_repeats``.
    ``degenerate_folds`` are left out of the standard error. ``one_class_folds`` are left out of the mean too:
    their scores do not depend on C, and would shrink the differences that the standard error is compared with.
    """
    is_scored = ~np.isnan(scores).all(axis=(1, 2))
    if not is_scored.any():
        return scores[0], scores[0]
    is_informative = is_scored & ~np.isin(np.arange(len(scores)), one_class_folds)
    mean = scores[is_informative if is_informative.any() else is_scored].mean(axis=0)
    sample = scores[is_scored & ~np.isin(np.arange(len(scores)), degenerate_folds)]
    if len(sample) < 2:
        return mean, np.zeros_like(mean)
    return mean, sample.std(axis=0, ddof=1) / np.sqrt(max(len(sample) / n_repeats, 1))
