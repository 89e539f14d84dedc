"""Decides on concrete data whether the loss has a minimiser.

Let A have one row for each data row and rival class, so that A·v holds the changes of the margins along a direction v.
The data is separated if some v has A·v ≥ 0 and A·v ≠ 0. By Stiemke's lemma it is not if Aᵀ·(1 + λ) = 0 for some λ ≥ 0.
Non-negative least squares solves that feasibility problem, and a nonzero residual is itself such a v.
"""

import enum

import numpy as np
lazy from scipy.linalg import cho_solve
lazy from scipy.optimize import nnls
lazy from scipy.special import softmax

from logreg_jax import design

MAX_COEFFICIENTS = 2048  # the time is cubic in this count
_MAX_SAMPLE_ENTRIES = 2**26  # 512 MiB in float64
_MIN_SAMPLE_ROWS = 256  # smaller samples are no faster, and more often miss a direction
_SAMPLE_ROWS_PER_FEATURE = 4  # so that the first sample usually spans all rows
_ROWS_PER_COEFFICIENT = 3  # more than two random vectors for each dimension usually span it positively
_RANK_TOLERANCE = 1e-12  # a smaller relative singular value is rounding error in dependent columns
_SPAN_TOLERANCE = 100 * _RANK_TOLERANCE  # a row with a larger component outside the sample's span joins the sample
_NNLS_ITERATIONS_PER_ROW = 30  # ten times SciPy's default limit
_MIN_RESIDUAL = 1e-2  # in an orthonormal basis the residual is either 0 or of order 1/√K
_TIE_TOLERANCE = 64 * np.finfo(float).eps  # of a margin, relative to the terms of its sum
_RIDGE_FACTOR = 32  # keeps the ridge well above the margins into which float32 rounds exact ties
_MIN_NEWTON_COEFFICIENTS = 64  # with fewer, non-negative least squares takes milliseconds
_NEWTON_ROWS_PER_COEFFICIENT = 20  # so that a sample of overlapping classes is rarely separated
_MAX_NEWTON_STEPS = 14  # along a ray, more would reduce the curvature to the level of float32 ties
_MAX_PROBABILITY_DECREASE = 0.5  # relative, under a Newton step; below 1 it stays positive, and the rest is a margin
_MIN_CURVATURE_RATIO = 1e-10  # of a Hessian whose Newton step is trusted


class Separation(enum.IntEnum):
    """``UNKNOWN`` leaves the decision to the solver."""

    UNKNOWN = -1
    ABSENT = 0
    PRESENT = 1


def _take_dense_rows(X: design.Matrix, rows: np.ndarray) -> np.ndarray:
    return X[rows].toarray() if design.is_sparse(X) else np.asarray(X[rows], float)


def _has_separating_column(X: design.Matrix, labels: np.ndarray, fit_intercept: bool) -> bool:
    """Whether a class has only the extreme value of a column, as with a rare category. This needs one pass over X."""
    extremes = []
    for label in np.unique(labels):
        rows = X[labels == label]
        extremes.append([values.toarray() if design.is_sparse(X) else values for values in (rows.min(0), rows.max(0))])
    lows, highs = np.swapaxes(extremes, 0, 1)
    is_extreme = (highs == lows.min(axis=0)) | (lows == highs.max(axis=0))
    return bool((is_extreme & (fit_intercept | (lows == 0)))[:, lows.min(axis=0) < highs.max(axis=0)].any())


class _MarginMatrix:
    """A, by products and selected rows, with the coefficients of class 0 fixed at zero.

    Its coordinates are orthonormal on a sample that spans all rows. Medians and a scale for each row keep outliers
    from dominating them.
    """

    def __init__(
        self, X: design.Matrix, labels: np.ndarray, class_count: int, fit_intercept: bool, sample_size: int
    ) -> None:
        self.X, self.labels, self.class_count, self.fit_intercept = X, labels, class_count, fit_intercept
        rng = np.random.default_rng(0)
        sample_rows = rng.choice(len(labels), sample_size, replace=False)
        while True:
            self._set_basis(sample_rows)
            # A random direction stands for all those that leave the logits of the sample unchanged.
            direction = rng.normal(size=(1, X.shape[1] + 1))
            excess = abs(self._compute_logits(direction - direction @ self.axes.T @ self.axes)[:, 0])
            excess[sample_rows] = 0
            if len(missed_rows := np.flatnonzero(excess > _SPAN_TOLERANCE)) == 0:
                break
            sample_rows = np.append(sample_rows, rng.permutation(missed_rows)[: len(sample_rows)])
        self.tie_tolerance = _TIE_TOLERANCE * self.singular_values[0] / self.singular_values[-1]
        self.input_rounding = (X.dtype == np.float32) * np.finfo(np.float32).eps / np.median(self.singular_values)

    def _set_basis(self, sample_rows: np.ndarray) -> None:
        sample = _take_dense_rows(self.X, sample_rows)
        self.centre = np.quantile(sample, 0.5, axis=0, method="lower") * self.fit_intercept
        deviations = np.sort(abs(sample - self.centre), axis=0)
        median = deviations[-(np.count_nonzero(deviations, axis=0) // 2) - 1, np.arange(sample.shape[1])]
        self.scale = np.where(median > 0, median, 1)
        self.row_scale = abs(self.X) @ (1 / self.scale) + abs(self.centre) @ (1 / self.scale) + 1
        _, singular_values, axes = np.linalg.svd(self._normalise(sample_rows), full_matrices=False)
        is_kept = singular_values > _RANK_TOLERANCE * singular_values[0]
        self.axes, self.singular_values = axes[is_kept], singular_values[is_kept]

    def _normalise(self, rows: np.ndarray) -> np.ndarray:
        features = (_take_dense_rows(self.X, rows) - self.centre) / self.scale
        return np.column_stack([features, np.full(len(rows), self.fit_intercept)]) / self.row_scale[rows, None]

    def _compute_logits(self, directions: np.ndarray) -> np.ndarray:
        coef = directions[:, :-1] / self.scale
        intercept = self.fit_intercept * directions[:, -1] - coef @ self.centre
        return (self.X @ coef.T + intercept) / self.row_scale[:, None]

    def compute_margins(self, direction: np.ndarray) -> np.ndarray:
        """A·v, with one entry for each row and class."""
        logits = self._compute_logits(direction.reshape(self.class_count - 1, -1) / self.singular_values @ self.axes)
        logits = np.column_stack([np.zeros(len(logits)), logits])
        return (logits[np.arange(len(logits)), self.labels, None] - logits).ravel()

    def compute_features(self, rows: np.ndarray) -> np.ndarray:
        return self._normalise(rows) @ self.axes.T / self.singular_values

    def take_rows(self, indices: np.ndarray) -> np.ndarray:
        rows, rival_classes = np.divmod(indices, self.class_count)
        signs = (np.eye(self.class_count)[self.labels[rows]] - np.eye(self.class_count)[rival_classes])[:, 1:]
        features = self.compute_features(rows)
        return (signs[:, :, None] * features[:, None, :]).reshape(len(rows), -1)

    def sum_rows(self) -> np.ndarray:
        """Aᵀ·1."""
        signs = (self.class_count * np.eye(self.class_count)[self.labels, 1:] - 1) / self.row_scale[:, None]
        totals = signs.sum(axis=0)
        sums = np.column_stack(
            [(signs.T @ self.X - np.outer(totals, self.centre)) / self.scale, self.fit_intercept * totals]
        )
        return (sums @ self.axes.T / self.singular_values).ravel()


def _certify_overlap(matrix: _MarginMatrix) -> bool:
    """Whether Newton's method on a sample finds positive multipliers, which is faster for many coefficients.

    The probabilities that a Newton step predicts satisfy the equations. They are positive once the step is short.
    """
    class_count, width = matrix.class_count, len(matrix.singular_values)
    sample_size = min(_NEWTON_ROWS_PER_COEFFICIENT * (class_count - 1) * width, _MAX_SAMPLE_ENTRIES // width)
    rows = np.random.default_rng(0).permutation(len(matrix.labels))[:sample_size]
    features, targets = matrix.compute_features(rows), np.eye(class_count)[matrix.labels[rows]]
    logits, hessian = np.zeros_like(targets), np.zeros((class_count - 1, width) * 2)
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = softmax(logits, axis=1)
        for first, second in zip(*np.tril_indices(class_count - 1), strict=True):
            curvature = probabilities[:, first + 1] * ((first == second) - probabilities[:, second + 1])
            hessian[first, :, second] = (features.T * curvature) @ features
        try:
            factor = np.linalg.cholesky(hessian.reshape((class_count - 1) * width, -1))  # reads the lower triangle
        except np.linalg.LinAlgError:
            return False
        if (factor.diagonal().min() / factor.diagonal().max()) ** 2 < _MIN_CURVATURE_RATIO:
            return False
        step = cho_solve((factor, True), ((targets - probabilities)[:, 1:].T @ features).ravel())
        change = np.pad(features @ step.reshape(-1, width).T, ((0, 0), (1, 0)))
        if (change - (probabilities * change).sum(axis=1, keepdims=True)).min() > -_MAX_PROBABILITY_DECREASE:
            return True
        logits += change
    return False


def _solve_multipliers(rows: np.ndarray, total: np.ndarray, ridge: float) -> np.ndarray:
    """λ ≥ 0 that minimises ‖total + λ·rows‖. The ridge applies only if λ is large enough to amplify rounding in X."""
    multipliers = nnls(rows.T, -total, maxiter=_NNLS_ITERATIONS_PER_ROW * len(rows))[0]
    if ridge * np.linalg.norm(multipliers) < 1:
        return multipliers
    augmented = np.vstack([rows.T, ridge * np.eye(len(rows))])
    return nnls(augmented, np.pad(-total, (0, len(rows))), maxiter=_NNLS_ITERATIONS_PER_ROW * len(rows))[0]


def _has_ray(matrix: _MarginMatrix, rounding: float) -> bool:
    """Whether some direction raises a margin and lowers none by more than ``rounding``.

    Few rows of A have a positive multiplier, so they enter a working set only when a candidate ray violates them.
    """
    total, rng = matrix.sum_rows(), np.random.default_rng(0)
    batch_size = _ROWS_PER_COEFFICIENT * len(total) + _MIN_SAMPLE_ROWS
    working_set, residual, previous_norm = np.empty(0, int), total, np.inf
    while (norm := np.linalg.norm(residual)) >= _MIN_RESIDUAL:
        margins = matrix.compute_margins(residual / norm)
        violated = np.setdiff1d(np.flatnonzero(margins < -matrix.tie_tolerance), working_set)
        if len(violated) == 0 or norm >= previous_norm:
            is_ridge_artefact = rounding > 0 and margins.min() < -rounding
            return _has_ray(matrix, 0) if is_ridge_artefact else True
        working_set = np.append(working_set, rng.permutation(violated)[:batch_size])
        # Without the shift, a huge multiplier on a margin that is zero up to rounding could cancel a true ray.
        rows = matrix.take_rows(working_set) + matrix.tie_tolerance * total / np.linalg.norm(total)
        multipliers = _solve_multipliers(rows, total, _RIDGE_FACTOR * rounding)
        residual, previous_norm = total + multipliers @ rows, norm
        working_set = working_set[multipliers > 0]
    return False


def detect_separation(
    X: design.Matrix, targets: np.ndarray, weights: np.ndarray, is_unpenalised: np.ndarray, fit_intercept: bool
) -> Separation:
    """Whether the loss decreases without bound along some direction of the unpenalised terms.

    Args:
        X: Features, (n, d): a NumPy array, a JAX array or a SciPy CSR matrix.
        targets: Whether each row has positive probability in each class, (n, K).
        weights: Rows of weight 0 are ignored, and so is a class that has none, if there is an intercept.
        is_unpenalised: Which features a ray may use, (d,).
        fit_intercept: Whether it may also use the intercept.
    """
    rows, labels = np.nonzero(targets & (weights > 0)[:, None])
    class_count = targets.shape[1]
    if fit_intercept:
        classes, labels = np.unique(labels, return_inverse=True)
        class_count = len(classes)
    if class_count < 2 or len(rows) == 0 or not is_unpenalised.any():
        return Separation.ABSENT
    if not getattr(X, "is_fully_addressable", True):
        return Separation.UNKNOWN
    X = X if design.is_sparse(X) else np.asarray(X)
    X = X if is_unpenalised.all() else X[:, np.flatnonzero(is_unpenalised)]
    X = X if np.array_equal(rows, np.arange(X.shape[0])) else X[rows]
    if not np.isfinite(X.data if design.is_sparse(X) else X).all():
        return Separation.UNKNOWN  # the solver reports invalid input
    if _has_separating_column(X, labels, fit_intercept):
        return Separation.PRESENT
    coefficient_count = (class_count - 1) * min(X.shape)
    sample_size = min(max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_FEATURE * X.shape[1]), len(rows))
    if coefficient_count > MAX_COEFFICIENTS or sample_size * X.shape[1] > _MAX_SAMPLE_ENTRIES:
        return Separation.UNKNOWN
    if not fit_intercept and abs(X).max() == 0:
        return Separation.ABSENT
    matrix = _MarginMatrix(X, labels, class_count, fit_intercept, sample_size)
    if _MIN_NEWTON_COEFFICIENTS <= coefficient_count < len(rows) and _certify_overlap(matrix):
        return Separation.ABSENT
    return Separation(_has_ray(matrix, matrix.input_rounding))
