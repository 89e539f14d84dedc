"""The benchmark data sets, and a NumPy objective that measures the accuracy of every solver."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import logsumexp
from sklearn import datasets
from sklearn.model_selection import StratifiedKFold


class Case(NamedTuple):
    name: str
    X: Any
    y: np.ndarray
    l1_ratio: float

    @property
    def label(self) -> str:
        penalty = {0: "L2", 1: "L1"}.get(self.l1_ratio, "elastic net")
        return f"{self.name}, {self.X.shape[0]:,} × {self.X.shape[1]:,}, K = {self.y.max() + 1}, {penalty}"

    def make_folds(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        return list(StratifiedKFold(count, shuffle=True, random_state=0).split(self.y, self.y))

    def make_grid(self, count: int) -> np.ndarray:
        if self.l1_ratio == 0:
            return np.logspace(-2, 3, count) if scipy.sparse.issparse(self.X) else np.logspace(-4, 1, count)
        indicators = np.eye(self.y.max() + 1)[self.y]
        min_C = self.l1_ratio / abs(self.X.T @ (indicators - indicators.mean(axis=0))).max()
        return min_C * np.logspace(0, 3 if self.X.shape[0] > self.X.shape[1] else 2, count)

    def compute_objectives(self, Cs: np.ndarray, coefs: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        return np.array(list(map(self.compute_objective, Cs, coefs, intercepts, strict=True)))

    def select_rows(self, rows: np.ndarray) -> Case:
        return self._replace(X=self.X[rows], y=self.y[rows])

    def compute_objective(self, C: float, coef: Any, intercept: Any) -> float:
        w = np.atleast_2d(np.asarray(coef, float))
        z = self.X @ w.T + np.asarray(intercept, float)
        z = np.column_stack([0 * z, z]) if len(w) == 1 else z
        loss = logsumexp(z - z[np.arange(len(z)), self.y, None], axis=1).sum()
        return float(C * loss + self.l1_ratio * abs(w).sum() + (1 - self.l1_ratio) * (w**2).sum() / 2)


def _scale_features(X: Any) -> Any:
    """Standardise dense columns, or scale sparse rows to a norm of at most 1."""
    if scipy.sparse.issparse(X):
        row_norms = np.sqrt(np.asarray(X.multiply(X).sum(axis=1)).ravel())
        return scipy.sparse.csr_matrix(scipy.sparse.diags(1 / np.maximum(row_norms, 1)) @ X)
    X = X[:, X.std(axis=0) > 0]
    return np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0))


def generate_dense(
    row_count: int, feature_count: int, class_count: int = 2, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Features that share ten latent factors, and labels drawn from the model on twenty of them."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, feature_count))
    for block in np.array_split(X, -(-row_count // 10_000)):  # in place, so that peak memory is that of X
        block += (
            rng.standard_normal((len(block), 10)) @ np.random.default_rng(seed).standard_normal((10, feature_count)) / 2
        )
        block /= 2
    logits = X[:, :20] @ rng.standard_normal((min(feature_count, 20), class_count)) / 2
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def _generate_text(row_count: int, vocabulary_size: int, document_length: int = 25) -> tuple[Any, np.ndarray]:
    """Documents of words with Zipf frequencies."""
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(5, vocabulary_size + 5)
    words = rng.choice(vocabulary_size, row_count * document_length, p=frequencies / frequencies.sum())
    X = _scale_features(
        scipy.sparse.csr_matrix((np.ones(len(words)), (np.arange(len(words)) // document_length, words)))
    )
    logits = X @ (8 * rng.standard_normal(X.shape[1]) * (rng.random(X.shape[1]) < 0.2))
    return X, (logits + rng.logistic(size=row_count) > np.median(logits)).astype(int)


def generate_default_cases() -> Iterator[Case]:
    cancer, digits = datasets.load_breast_cancer(return_X_y=True), datasets.load_digits(return_X_y=True)
    yield Case("breast cancer, unscaled", *cancer, 0)
    yield Case("breast cancer", _scale_features(cancer[0]), cancer[1], 1)
    yield Case("digits", _scale_features(digits[0]), digits[1], 0)
    for name, (X, y) in {
        "tall": generate_dense(50_000, 100),
        "wide": generate_dense(100, 5000),
        "sparse": _generate_text(10_000, 20_000),
    }.items():
        yield from (Case(name, X, y, l1_ratio) for l1_ratio in (0, 1))
    yield Case("multinomial", *generate_dense(10_000, 40, 8), 0)


def load_cases(directory: Path, l1_ratios: list[float]) -> Iterator[Case]:
    """Each .npz file holds y, and either X or a CSR matrix's data, indices, indptr and shape."""
    for path in sorted(directory.glob("*.npz")):
        arrays = np.load(path)
        X = (
            arrays["X"]
            if "X" in arrays
            else scipy.sparse.csr_matrix((arrays["data"], arrays["indices"], arrays["indptr"]), arrays["shape"])
        )
        X, y = _scale_features(X.astype(float)), np.unique(arrays["y"], return_inverse=True)[1]
        yield from (Case(path.stem, X, y, l1_ratio) for l1_ratio in l1_ratios)
