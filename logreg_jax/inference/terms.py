"""A model's coefficients as the rows of a table."""

from collections.abc import Iterable, Sequence

import numpy as np
lazy import pandas

from logreg_jax.model import Params


def get_term_names(feature_names: Sequence[str] | None, feature_count: int) -> list[str]:
    return ["intercept", *(feature_names or (f"x{index}" for index in range(feature_count)))]


def find_terms(requested: str | Iterable[str], terms: list[str]) -> list[int]:
    """The indices of the named terms. A name that is not a term selects the levels "name=level" of a category."""
    indices: set[int] = set()
    for name in requested if isinstance(requested, Iterable) and not isinstance(requested, str) else [requested]:
        matches = [index for index, term in enumerate(terms) if term == name]
        matches = matches or [index for index, term in enumerate(terms) if term.startswith(f"{name}=")]
        if not matches:
            raise ValueError(f"terms has {name!r}, which is neither a term nor a category. Terms start {terms[:8]}")
        indices.update(matches)
    if not indices:
        raise ValueError("terms is empty; name at least one term to test")
    return sorted(indices)


def as_terms(params: Params) -> np.ndarray:
    """Each class's intercept followed by its coefficients."""
    return np.concatenate([np.asarray(params.intercept)[..., None], params.coef], axis=-1)


def build_term_table(columns: dict[str, np.ndarray], names: list[str], classes: np.ndarray) -> pandas.DataFrame:
    """Each column is (terms,), or (classes, terms) for a table that is indexed by both."""
    has_class_axis = next(iter(columns.values())).ndim == 2
    index = (
        pandas.MultiIndex.from_product([classes, names], names=["class", "term"])
        if has_class_axis
        else pandas.Index(names, name="term")
    )
    return pandas.DataFrame({name: values.ravel() for name, values in columns.items()}, index)


def check_confidence_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be in (0, 1), such as 0.95, got {level!r}")
