"""The result of a sweep."""

import dataclasses
from typing import Any

import numpy as np
lazy import pandas
lazy from matplotlib.axes import Axes

from logreg_jax import plots, validation
from logreg_jax.aliases import Features, Values
from logreg_jax.fitting import Fit
from logreg_jax.host.dataset import as_features_like, as_floats
from logreg_jax.host.prediction import Predictor
from logreg_jax.model import Params
from logreg_jax.solvers.status import Status
from logreg_jax.sweeps.execution.plan import ExecutionPlan
from logreg_jax.sweeps.folds import Fold, is_partition
from logreg_jax.sweeps.scoring import compute_mean_and_error

type Index = int | slice | np.ndarray


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SweepResult:
    """The fits and scores of a sweep, the selected point, and the refit.

    Arrays have leading axes (folds, l1_ratios, Cs), in the caller's order. The ``best`` attributes are None if nothing
    was scored, or if no point converged on every fold.

    Attributes:
        Cs: The grid.
        l1_ratios: The L1 ratios.
        classes: The sorted labels.
        feature_names: The column names of X, or None.
        folds: A (train, test) pair of row indices for each fold.
        params: The coefficients of every fit in the units of X, or None without ``keep_params``.
        status: Each fit's ``Status``.
        n_iter: Each fit's number of Newton steps.
        residual: Each fit's residual.
        scores: Each held-out score, by name.
        solver: The names of the methods that ran.
        has_offset: Whether predictions need an offset.
        select: The rule that chose the C of the refit: "best" or "1se".
        best_C: The C with the best mean of the first score.
        best_l1_ratio: The L1 ratio of that point.
        best_C_1se: The smallest C at that ratio whose mean is within one standard error of the best.
        best: The ``Fit`` of all rows at the selected point.
        weight_type: "frequency" or "sampling"; None in a file of format 1.
        held_out_counts: For a frequency table, the count of each row that each fold holds out, (folds, rows).
            The fold trains on the remainder. Otherwise None.
        feature_scale: Each feature's weighted standard deviation if the sweep standardised, and otherwise None.
        n_repeats: The mean number of folds that hold out a row.
        degenerate_folds: Folds that are left out of standard errors because their training rows lack a class.
        one_class_folds: Folds that train on one class, and are left out of the means too.
        pooled_scores: If the folds are too small for a ranking score, its value and standard error on the pooled
            out-of-fold predictions.
        plan: The ``ExecutionPlan``. It describes one machine's run, so it is None after saving or pickling.

    Examples:
        >>> import logreg_jax as lj
        >>> X = [[0], [0], [1], [1]]
        >>> result = lj.sweep(X, [1, 0, 1, 0], [1.0], sample_weight=[10, 40, 30, 20])
        >>> result.best_C, result.status.shape
        (1.0, (5, 1, 1))
    """

    Cs: np.ndarray
    l1_ratios: np.ndarray
    classes: np.ndarray
    feature_names: tuple[str, ...] | None
    folds: list[Fold]
    params: Params | None
    status: np.ndarray
    n_iter: np.ndarray
    residual: np.ndarray
    scores: dict[str, np.ndarray]
    solver: str
    has_offset: bool
    select: str = "best"
    best_C: float | None = None
    best_l1_ratio: float | None = None
    best_C_1se: float | None = None
    best: Fit | None = None
    weight_type: str | None = None
    held_out_counts: np.ndarray | None = None
    feature_scale: np.ndarray | None = None
    n_repeats: float = 1.0
    degenerate_folds: tuple[int, ...] = ()
    one_class_folds: tuple[int, ...] = ()
    pooled_scores: dict[str, tuple[np.ndarray, np.ndarray]] | None = None
    plan: ExecutionPlan | None = dataclasses.field(default=None, metadata={"stored": False})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"plan": None}

    @property
    def converged(self) -> np.ndarray:
        """Whether each fit converged, with shape (folds, l1_ratios, Cs)."""
        return self.status == Status.CONVERGED

    @property
    def selected(self) -> tuple[int, int]:
        """The indices in ``l1_ratios`` and ``Cs`` of the point that ``select`` chose."""
        if self.best_C is None:
            raise ValueError("No point was chosen: that needs a point that has a score and converged on every fold")
        C = self.best_C if self.select == "best" else self.best_C_1se
        return int(np.argmax(self.l1_ratios == self.best_l1_ratio)), int(np.argmax(self.Cs == C))

    def is_pooled(self, name: str) -> bool:
        """Tell whether a score is computed from the pooled out-of-fold predictions, not averaged over the folds.

        Args:
            name: A key of ``scores``.

        Returns:
            True if the folds were too small for this ranking score.

        Examples:
            >>> import logreg_jax as lj
            >>> X = [[0], [0], [1], [1]]
            >>> result = lj.sweep(X, [1, 0, 1, 0], [1.0], sample_weight=[10, 40, 30, 20])
            >>> result.is_pooled("log_loss")
            False
        """
        return name in (self.pooled_scores or {})

    def summarize_score(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Compute the cross-validated score that the selection, ``to_frame`` and the plots use.

        Args:
            name: A key of ``scores``.

        Returns:
            The mean over the folds, or else the pooled score, and its standard error. Each has shape (l1_ratios, Cs).

        Raises:
            KeyError: If the sweep did not compute this score.

        Examples:
            >>> import logreg_jax as lj
            >>> X = [[0], [0], [1], [1]]
            >>> result = lj.sweep(X, [1, 0, 1, 0], [1.0], sample_weight=[10, 40, 30, 20])
            >>> score, standard_error = result.summarize_score("log_loss")
            >>> score.round(1).tolist()
            [[0.6]]
        """
        if self.pooled_scores and self.is_pooled(name):
            return self.pooled_scores[name]
        return compute_mean_and_error(self.scores[name], self.n_repeats, self.degenerate_folds, self.one_class_folds)

    def cell(self, fold: Index, ratio: Index, C: Index) -> Params:
        """Get the coefficients of one fit, or of several.

        Args:
            fold: An index into ``folds``.
            ratio: An index into ``l1_ratios``.
            C: An index into ``Cs``.

        Returns:
            ``params`` at these NumPy indices.

        Raises:
            ValueError: If the sweep ran with ``keep_params=False``.

        Examples:
            >>> import logreg_jax as lj
            >>> X = [[0], [0], [1], [1]]
            >>> result = lj.sweep(X, [1, 0, 1, 0], [1.0], sample_weight=[10, 40, 30, 20])
            >>> result.cell(0, 0, 0).coef.shape
            (1,)
        """
        if self.params is None:
            raise ValueError("The coefficients of the grid points were not kept: that needs keep_params=True")
        return Params(*(part[fold, ratio, C] for part in self.params))

    def predict_proba(self, X: Features, offset: Values | None = None) -> np.ndarray:
        """Compute the refitted model's probabilities.

        Args:
            X: Features, (n, d).
            offset: Added to the logits; required if the sweep had one.

        Returns:
            Shape (n, K), with one column for each of ``classes``.

        Raises:
            ValueError: If there is no refit, or X does not match the training data.

        Examples:
            >>> import logreg_jax as lj
            >>> X = [[0], [0], [1], [1]]
            >>> result = lj.sweep(X, [1, 0, 1, 0], [1.0], sample_weight=[10, 40, 30, 20])
            >>> result.predict_proba([[1]]).round(1).tolist()
            [[0.4, 0.6]]
        """
        return self._get_predictor().predict_proba(X, offset)

    def predict(self, X: Features, offset: Values | None = None) -> np.ndarray:
        """Compute the refitted model's most probable labels.

        Args:
            X: Features, (n, d).
            offset: Added to the logits; required if the sweep had one.

        Returns:
            One of ``classes`` for each row.

        Raises:
            ValueError: If there is no refit, or X does not match the training data.

        Examples:
            >>> import logreg_jax as lj
            >>> X = [[0], [0], [1], [1]]
            >>> result = lj.sweep(X, [1, 0, 1, 0], [1.0], sample_weight=[10, 40, 30, 20])
            >>> result.predict(X).tolist()
            [0, 0, 1, 1]
        """
        return self._get_predictor().predict(X, offset)

    def predict_out_of_fold(self, X: Features, offset: Values | None = None) -> np.ndarray:
        """Compute each row's probabilities at the selected point, from the fold that held it out.

        Args:
            X: The features that were swept, (n, d).
            offset: The offset that was swept, if any.

        Returns:
            Shape (n, K). A row that several folds hold out gets their mean, weighted by ``held_out_counts`` in a
            frequency table. A row that none holds out gets NaN.

        Raises:
            ValueError: If no point was selected, the coefficients were not kept, or X has other rows.

        Examples:
            >>> import logreg_jax as lj
            >>> X = [[0], [0], [1], [1]]
            >>> result = lj.sweep(X, [1, 0, 1, 0], [1.0], sample_weight=[10, 40, 30, 20])
            >>> result.predict_out_of_fold(X).shape
            (4, 2)
        """
        by_fold = self.cell(slice(None), *self.selected)
        X, offset = as_features_like("X", X, by_fold.coef.shape[-1], self.feature_names), as_floats("offset", offset)
        n_rows = max(rows.max(initial=0) for fold in self.folds for rows in fold) + 1
        counts = self.held_out_counts
        if X.shape[0] < n_rows or (X.shape[0] > n_rows and (counts is not None or is_partition(self.folds, n_rows))):
            raise ValueError(f"X has {X.shape[0]} rows, but the folds have {n_rows}; pass the rows that were swept")
        validation.check_auxiliary_shapes(X.shape, by_fold.intercept[0].size, None, offset, None)
        sums = np.zeros((X.shape[0], len(self.classes)))
        for k, ((_, rows), *params) in enumerate(zip(self.folds, *by_fold, strict=True)):
            predictor = Predictor(Params(*params), self.classes, None, self.has_offset)
            weights = 1 if counts is None else np.where(counts[k, rows] > 0, counts[k, rows], 1)[:, None]
            sums[rows] += weights * predictor.predict_proba(X[rows], None if offset is None else offset[rows])
        totals = sums.sum(axis=1, keepdims=True)
        return sums / np.where(totals > 0, totals, np.nan)

    def _get_predictor(self) -> Predictor:
        if self.best is None:
            raise ValueError("There is no model to predict with: that needs refit=True and a scored, converged point")
        return Predictor(self.best.params, self.classes, self.feature_names, self.has_offset)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the first score against C, as ``plots.cv_curve`` does.

        Args:
            ax: The matplotlib axes to draw on; by default new ones.

        Returns:
            The axes.

        Examples:
            >>> import logreg_jax as lj
            >>> X = [[0], [0], [1], [1]]
            >>> result = lj.sweep(X, [1, 0, 1, 0], [1.0], sample_weight=[10, 40, 30, 20])
            >>> result.plot().get_xlabel()
            'C'
        """
        return plots.cv_curve(self, ax)

    def to_frame(self) -> pandas.DataFrame:
        """Tabulate the cross-validation.

        Returns:
            One row for each ratio and C, with the mean scores, their standard errors, and the nonzero count.

        Examples:
            >>> import logreg_jax as lj
            >>> X = [[0], [0], [1], [1]]
            >>> result = lj.sweep(X, [1, 0, 1, 0], [1.0], sample_weight=[10, 40, 30, 20])
            >>> result.to_frame().columns.tolist()
            ['l1_ratio', 'C', 'log_loss', 'log_loss_se', 'nonzero', 'converged']
        """
        ratios, Cs = np.meshgrid(self.l1_ratios, self.Cs, indexing="ij")
        columns = {"l1_ratio": ratios, "C": Cs}
        for name in self.scores:
            columns[name], columns[f"{name}_se"] = self.summarize_score(name)
        if self.params is not None:
            columns["nonzero"] = (self.params.coef != 0).reshape(*self.status.shape, -1).sum(axis=-1).mean(axis=0)
        columns["converged"] = self.converged.all(axis=0)
        return pandas.DataFrame({name: values.ravel() for name, values in columns.items()})

    def __repr__(self) -> str:
        n_folds, n_ratios, n_Cs = self.status.shape
        lines = [
            f"SweepResult: {n_folds} × {n_ratios} × {n_Cs} fits (folds × l1_ratios × Cs), {len(self.classes)} classes",
            f"  C from {self.Cs.min():.3g} to {self.Cs.max():.3g}",
            f"  {self.converged.sum()} of {self.status.size} converged, by {self.solver}",
        ]
        if self.held_out_counts is not None:
            lines.append("  frequency weights, with each row's count split across the folds")
        elif self.weight_type == "sampling":
            lines.append("  sampling weights")
        if self.best_C is not None:
            best = np.argmax(self.l1_ratios == self.best_l1_ratio), np.argmax(self.Cs == self.best_C)
            lines.append(f"  best C = {self.best_C:.4g}, with l1_ratio = {self.best_l1_ratio:g}")
            for name in self.scores:
                mean, error = self.summarize_score(name)
                line = f"    {name} {mean[best]:.4g}" + (f" ± {error[best]:.2g}" if n_folds > 1 else "")
                lines.append(line + (", of the pooled out-of-fold predictions" if self.is_pooled(name) else ""))
            lines.append(f"  smallest C within one standard error = {self.best_C_1se:.4g}")
        return "\n".join(lines)
