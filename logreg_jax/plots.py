"""Plots. Each draws on the matplotlib ``Axes`` given, or on a new one, and returns it."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
lazy from matplotlib import colors, pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.lines import Line2D
lazy from pandas import DataFrame

from logreg_jax.aliases import Features, Label, Labels, Values
from logreg_jax.fitting import Fit
from logreg_jax.host.dataset import as_features, encode_labels, get_feature_names
from logreg_jax.host.prediction import Predictor
from logreg_jax.model import Params
lazy from logreg_jax.sweeps import SweepResult

_MAX_COUNT_TICKS = 10  # more labels would overlap
_MAX_UNNAMED_PATHS = 500  # more grey lines are indistinguishable, and slow to draw
_BOUNDARY_GRID_SIZE = 300  # points on each axis; about the pixel resolution of a default figure


def _get_or_create_axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    return pyplot.subplots(layout="constrained")[1]


def _escape_label(name: object) -> str:
    """Matplotlib reads dollar signs as mathematics, and hides a legend entry that starts with an underscore."""
    return str(name).replace("$", r"\$").replace("_", " _", str(name).startswith("_"))


def _build_score_table(result: SweepResult, score: str | None) -> tuple[DataFrame, str]:
    """The rows of the finite Cs in ascending order, with a NaN score where a fold did not converge."""
    score = score or next(iter(result.scores), None)
    if score is None or score not in result.scores:
        raise ValueError(f"the sweep has no score {score!r} to plot; it has {list(result.scores)}")
    table = result.to_frame().sort_values(["l1_ratio", "C"]).drop_duplicates(["l1_ratio", "C"])
    table[score] = table[score].where(table["converged"])
    return table[np.isfinite(table["C"])], score


def _mark_selected_Cs(result: SweepResult, ax: Axes) -> list[Line2D]:
    lines = []
    for name, C, style in (("best", result.best_C, "--"), ("one standard error", result.best_C_1se, ":")):
        if C is not None and np.isfinite(C):
            lines.append(ax.axvline(C, color="0.3", linestyle=style, linewidth=1, label=f"{name}: C = {C:.3g}"))
    return lines


def _draw_nonzero_counts(table: DataFrame, best_ratio: float | None, ax: Axes) -> None:
    """Label the top edge with the nonzero counts at the best ratio, or at the largest if the best is pure L2."""
    ratio = best_ratio or table["l1_ratio"].max()
    rows = table[table["l1_ratio"] == ratio]
    log_Cs = np.log(rows["C"].to_numpy())
    tick_log_Cs = np.linspace(log_Cs[0], log_Cs[-1], _MAX_COUNT_TICKS)
    rows = rows.iloc[np.unique(abs(log_Cs - tick_log_Cs[:, None]).argmin(axis=1))]
    for previous_axis in [child for child in ax.child_axes if child.get_gid() == "nonzero"]:
        previous_axis.remove()
    top_axis = ax.secondary_xaxis("top", gid="nonzero")
    top_axis.set_xticks(rows["C"], [f"{count:.0f}" for count in rows["nonzero"]], fontsize="small")
    top_axis.set_xticks([], minor=True)
    top_axis.set_xlabel(
        "nonzero coefficients" + (f" at l1_ratio = {ratio:g}" if table["l1_ratio"].nunique() > 1 else "")
    )


def _draw_legend_above_data(ax: Axes, vertical_lines: list[Line2D]) -> None:
    """Extend the y axis to fit the legend, which outside the axes would be cropped without a layout engine."""
    legend = ax.legend(loc="upper center", ncols=2, fontsize="small", frameon=False)
    if engine := ax.figure.figure.get_layout_engine():
        engine.execute(ax.figure.figure)
    data_fraction = max((legend.get_window_extent().y0 - ax.bbox.y0) / ax.bbox.height - 0.02, 0.2)
    low, high = ax.get_ylim()
    ax.set_ylim(low, low + (high - low) / data_fraction, auto=None)
    for line in vertical_lines:
        line.set_ydata([0, data_fraction])


def cv_curve(result: SweepResult, ax: Axes | None = None, *, score: str | None = None) -> Axes:
    """Draw the held-out score against C for each ratio, with a band of one standard error and both selected Cs.

    If the sweep kept its coefficients, the top edge shows how many are nonzero, averaged over the folds.

    Args:
        result: A scored sweep.
        ax: The axes to draw on; by default new ones.
        score: A key of ``result.scores``; by default the first.

    Returns:
        The axes.

    Raises:
        ValueError: If the sweep has no such score.

    Examples:
        >>> import logreg_jax as lj
        >>> result = lj.sweep([[0], [0], [1], [1]], [1, 0, 1, 0], [1.0], sample_weight=[10, 40, 30, 20])
        >>> lj.plots.cv_curve(result).get_ylabel()
        'held-out log_loss'
    """
    table, score = _build_score_table(result, score)
    ax = _get_or_create_axes(ax)
    for ratio, rows in table.groupby("l1_ratio"):
        mean, error = rows[score], rows[f"{score}_se"]
        (line,) = ax.plot(rows["C"], mean, marker=".", markersize=4, label=f"l1_ratio = {ratio:g}")
        ax.fill_between(rows["C"], mean - error, mean + error, color=line.get_color(), alpha=0.2, linewidth=0)
    vertical_lines = _mark_selected_Cs(result, ax)
    source = "pooled out-of-fold" if result.is_pooled(score) else "held-out"
    ax.set(xscale="log", xlabel="C", ylabel=f"{source} {_escape_label(score)}")
    if "nonzero" in table and len(table):
        _draw_nonzero_counts(table, result.best_l1_ratio, ax)
    _draw_legend_above_data(ax, vertical_lines)
    return ax


def coefficient_paths(
    result: SweepResult,
    ax: Axes | None = None,
    *,
    l1_ratio: float | None = None,
    label: Label = None,
    names: Sequence[str] | None = None,
    n_named: int = 10,
    scale: Values | None = None,
) -> Axes:
    """Draw each coefficient's mean over the folds against C: per standard deviation, if the sweep standardised.

    Args:
        result: A sweep that kept its coefficients.
        ax: The axes to draw on; by default new ones.
        l1_ratio: The ratio to draw; by default the best.
        label: The class to draw; by default the last.
        names: The d feature names; by default those of the columns of X.
        n_named: How many of the largest coefficients at the selected C, or else at the last, are coloured and named.
        scale: A scalar or shape (d,), which multiplies the coefficients; by default ``result.feature_scale``. Pass 1
            for the units of X.

    Returns:
        The axes.

    Raises:
        ValueError: If the coefficients were not kept, or ``l1_ratio``, ``label`` or ``names`` do not match the sweep.

    Examples:
        >>> import logreg_jax as lj
        >>> result = lj.sweep([[0], [0], [1], [1]], [1, 0, 1, 0], [0.1, 1.0], cv=None, standardize=True)
        >>> lj.plots.coefficient_paths(result).get_ylabel()
        'standardised coefficient for class 1'
    """
    ratios, labels = result.l1_ratios.tolist(), result.classes.tolist()
    ratio_index, C_index = (0, int(np.argmax(result.Cs))) if result.best_C is None else result.selected
    if l1_ratio not in (None, *ratios):
        raise ValueError(f"l1_ratio must be one of {ratios}, got {l1_ratio!r}")
    if label not in (None, *labels):
        raise ValueError(f"label must be one of {labels}, got {label!r}")
    ratio_index = ratio_index if l1_ratio is None else ratios.index(l1_ratio)
    class_index = len(labels) - 1 if label is None else labels.index(label)
    is_standardised = scale is None and result.feature_scale is not None
    scale = result.feature_scale if is_standardised else 1.0 if scale is None else scale
    coef = np.asarray(result.cell(slice(None), ratio_index, slice(None)).coef).mean(axis=0) * np.asarray(scale)
    coef = coef[:, class_index] if coef.ndim == 3 else coef if class_index else -coef
    names = (
        list(result.feature_names or (f"x{index}" for index in range(coef.shape[1]))) if names is None else list(names)
    )
    if len(names) != coef.shape[1]:
        raise ValueError(f"names has {len(names)} entries, but there are {coef.shape[1]} features")
    order = np.argsort(result.Cs)[: np.isfinite(result.Cs).sum()]
    ranked_features = np.lexsort([-abs(coef).max(axis=0), -abs(coef[C_index])])
    ax = _get_or_create_axes(ax)
    if len(unnamed_features := ranked_features[n_named:][:_MAX_UNNAMED_PATHS]):
        ax.plot(result.Cs[order], coef[np.ix_(order, unnamed_features)], color="0.8", linewidth=0.6)
    for feature_index in ranked_features[:n_named]:
        ax.plot(result.Cs[order], coef[order, feature_index], label=_escape_label(names[feature_index]))
    if ratios[ratio_index] == result.best_l1_ratio:
        _mark_selected_Cs(result, ax)
    quantity = "standardised coefficient" if is_standardised else "coefficient"
    ax.set(xscale="log", xlabel="C", ylabel=f"{quantity} for class {_escape_label(labels[class_index])}")
    ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def heat_map(result: SweepResult, ax: Axes | None = None, *, score: str | None = None) -> Axes:
    """Draw the mean held-out score over C and the L1 ratio, with a star at the best point.

    Args:
        result: A scored sweep.
        ax: The axes to draw on; by default new ones.
        score: A key of ``result.scores``; by default the first.

    Returns:
        The axes.

    Raises:
        ValueError: If the sweep has no such score.

    Examples:
        >>> import logreg_jax as lj
        >>> result = lj.sweep([[0], [0], [1], [1]], [1, 0, 1, 0], [1.0], sample_weight=[10, 40, 30, 20])
        >>> lj.plots.heat_map(result).get_ylabel()
        'l1_ratio'
    """
    table, score = _build_score_table(result, score)
    grid = table.pivot(index="l1_ratio", columns="C", values=score)
    ax = _get_or_create_axes(ax)
    log_Cs = np.log(grid.columns.to_numpy())
    midpoints = np.convolve(np.pad(log_Cs, 1, "reflect", reflect_type="odd"), [0.5, 0.5], "valid")
    edges = np.exp(midpoints if len(log_Cs) > 1 else log_Cs + np.array([-1, 1]))
    # Clip the colour range, which a few outlying scores would otherwise dominate.
    low, high = np.nanquantile(grid, [0, 0.6] if score in ("log_loss", "brier") else [0.4, 1])
    mesh = ax.pcolormesh(edges, np.arange(len(grid) + 1) - 0.5, grid, vmin=low, vmax=high)
    ax.figure.colorbar(mesh, ax=ax, label=f"held-out {_escape_label(score)}", extend="both")
    if result.best_C is not None and np.isfinite(result.best_C):
        ax.plot(result.best_C, grid.index.get_loc(result.best_l1_ratio), "*", color="white", mec="black", markersize=14)
    ax.set(xscale="log", xlabel="C", ylabel="l1_ratio")
    ax.set_yticks(range(len(grid)), [f"{ratio:g}" for ratio in grid.index])
    return ax


def convergence(fits: Fit | Sequence[Fit] | Mapping[str, Fit], ax: Axes | None = None) -> Axes:
    """Draw the residual at each step of one or more fits.

    Args:
        fits: Fits made with ``record=True``. The legend shows a mapping's keys, and otherwise each fit's ``solver``.
        ax: The axes to draw on; by default new ones.

    Returns:
        The axes.

    Raises:
        ValueError: If a fit has no history.

    Examples:
        >>> import logreg_jax as lj
        >>> fit = lj.fit([[0], [0], [1], [1]], [1, 0, 1, 1], record=True)
        >>> lj.plots.convergence(fit).get_ylabel()
        'residual'
    """
    fits = [fits] if isinstance(fits, Fit) else fits
    named_fits = list(fits.items()) if isinstance(fits, Mapping) else [(fit.solver, fit) for fit in fits]
    histories = [(name, fit.history.residual) for name, fit in named_fits if fit.history is not None]
    if len(histories) < len(named_fits):
        raise ValueError(f"{len(named_fits) - len(histories)} of the fits have history=None; fit them with record=True")
    ax = _get_or_create_axes(ax)
    for name, residuals in histories:
        ax.plot(np.asarray(residuals).T, label=_escape_label(name))
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.set(yscale="log", xlabel="step or epoch", ylabel="residual", xlim=(0, None))
    ax.legend()
    return ax


def decision_boundary(model: Any, X: Features, y: Labels, ax: Axes | None = None) -> Axes:
    """Draw the rows of ``X`` over the region in which each class is most probable, shaded by its probability.

    Args:
        model: A ``Fit``, its ``Params``, or any object with ``predict_proba``, such as a sweep or a pipeline.
        X: Features of shape (n, 2).
        y: Labels of shape (n,).
        ax: The axes to draw on; by default new ones.

    Returns:
        The axes.

    Raises:
        ValueError: If ``X`` does not have two columns, or ``y`` is invalid.

    Examples:
        >>> import numpy as np, logreg_jax as lj
        >>> params = lj.Params(np.ones(2), np.array(-1.0))
        >>> lj.plots.decision_boundary(params, [[0, 0], [1, 1]], [0, 1]).get_xlabel()
        'x0'
    """
    names, points = get_feature_names(X), as_features("X", X)
    if points.shape[1] != 2:
        raise ValueError(f"X has {points.shape[1]} columns, expected 2 for a decision boundary")
    labels, codes = encode_labels("y", y, len(points))
    margins = np.where(np.ptp(points, axis=0) > 0, 0.1 * np.ptp(points, axis=0), 1)
    axis_values = np.linspace(points.min(axis=0) - margins, points.max(axis=0) + margins, _BOUNDARY_GRID_SIZE)
    x_grid, y_grid = np.meshgrid(*axis_values.T)
    mesh: Any = np.column_stack([x_grid.ravel(), y_grid.ravel()])
    if isinstance(model, Fit | Params):
        params = jax.device_get(getattr(model, "params", model))
        classes = np.arange(max(params.intercept.size, 2))
        probabilities = Predictor(params, classes, None, False).predict_proba(mesh)
    else:
        classes = model.classes_ if hasattr(model, "classes_") else model.classes
        frame_class: type = type(X)
        probabilities = model.predict_proba(frame_class(mesh, columns=list(names)) if names else mesh)
    probabilities = probabilities.reshape(*x_grid.shape, -1)
    ax = _get_or_create_axes(ax)
    class_colors = [f"C{class_index}" for class_index in range(len(classes))]
    region_colors = colors.to_rgba_array(class_colors)[probabilities.argmax(axis=-1)]
    region_colors[..., 3] = 0.4 * probabilities.max(axis=-1) ** 2
    ax.imshow(
        region_colors, origin="lower", aspect="auto", extent=(x_grid.min(), x_grid.max(), y_grid.min(), y_grid.max())
    )
    for class_index, label in enumerate(classes.tolist()):
        max_other_probability = np.delete(probabilities, class_index, axis=-1).max(axis=-1)
        probability_margin = probabilities[..., class_index] - max_other_probability
        if probability_margin.min() < 0 < probability_margin.max():
            ax.contour(x_grid, y_grid, probability_margin, [0], colors="0.3", linewidths=0.8)
        (x_values, y_values), color = points[labels[codes] == label].T, class_colors[class_index]
        ax.scatter(x_values, y_values, 18, color, edgecolors="white", linewidths=0.4, label=_escape_label(label))
    ax.set(xlabel=_escape_label(names[0] if names else "x0"), ylabel=_escape_label(names[1] if names else "x1"))
    ax.legend()
    return ax
