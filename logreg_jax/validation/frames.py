"""Conversion of pandas and polars data frames and Arrow tables to matrices, and alignment with their columns."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy import pandas
lazy import scipy.sparse

from logreg_jax.validation.type_tests import is_instance_of

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


class _Column(NamedTuple):
    """``row_indices`` locates the ``values`` of a sparse column, and is None for a dense one."""

    values: np.ndarray
    row_indices: np.ndarray | None = None


def is_frame(X: object) -> bool:
    frame_types = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"))
    return any(is_instance_of(X, *frame_type) for frame_type in frame_types)


def get_column_labels(X: Any) -> tuple[Any, ...] | None:
    labels = X.column_names if is_instance_of(X, "pyarrow", "Table") else getattr(X, "columns", ())
    return tuple(labels) or None


def _make_column_error(name: str, label: object, description: str) -> ValueError:
    return ValueError(
        f"{name} must hold real numbers, but column {label!r} {description}. Encode it as numbers, or use "
        "lj.sweep_table or lj.fit_table, which encode the columns of a table"
    )


def _read_pandas_column(name: str, label: object, series: pandas.Series) -> _Column:
    dtype = series.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        if not dtype.ordered:
            raise _make_column_error(name, label, "is an unordered categorical")
        dtype = dtype.categories.dtype
    if dtype.kind in "biuf":
        if isinstance(dtype, pandas.SparseDtype) and pandas.notna(dtype.fill_value) and dtype.fill_value == 0:
            return _Column(series.array.sp_values, series.array.sp_index.indices)
        if isinstance(series.dtype, np.dtype):
            return _Column(series.to_numpy())
        return _Column(series.to_numpy(np.float64, na_value=np.nan))
    if dtype.kind in "cmM":
        raise _make_column_error(name, label, f"has type {series.dtype}")
    # Any other dtype is classified by its values: decimals are numbers, and the postal code "02139" is text.
    if isinstance(dtype, pandas.ArrowDtype) and str(dtype).startswith("dictionary") and not dtype.pyarrow_dtype.ordered:
        raise _make_column_error(name, label, "is an unordered categorical")
    values = series.to_numpy(object, na_value=np.nan)
    if any(issubclass(value_type, str | bytes) for value_type in set(map(type, values))):
        raise _make_column_error(name, label, "holds text")
    try:
        return _Column(values.astype(np.float64))
    except TypeError, ValueError:
        raise _make_column_error(name, label, f"has type {series.dtype}") from None


def _read_polars_column(name: str, series: Any) -> _Column:
    if not (series.dtype.is_numeric() or series.dtype.to_python() is bool):
        raise _make_column_error(name, series.name, f"has type {series.dtype.base_type()}")
    return _Column((series if series.dtype.is_float() else series.cast(float)).to_numpy())


def _stack_columns(columns: list[_Column], row_count: int) -> Any:
    """CSR if the frame has sparse columns, unless its dense columns make a dense array the smaller."""
    shape, sparse_count = (row_count, len(columns)), sum(column.row_indices is not None for column in columns)
    stored_count = sum(len(column.values) for column in columns)
    if sparse_count and (sparse_count == len(columns) or 2 * stored_count < row_count * len(columns)):
        rows = [np.flatnonzero(values) if indices is None else indices for values, indices in columns]
        entries = [
            column.values[indices] if column.row_indices is None else column.values
            for column, indices in zip(columns, rows, strict=True)
        ]
        offsets = np.cumsum([0, *map(len, rows)])
        return scipy.sparse.csc_array(
            (np.concatenate(entries, dtype=float), np.concatenate(rows), offsets), shape
        ).tocsr()
    is_float32 = all(column.values.dtype == np.float32 for column in columns)
    matrix = np.zeros(shape, np.float32 if is_float32 else np.float64, order="F")
    for index, (values, row_indices) in enumerate(columns):
        matrix[slice(None) if row_indices is None else row_indices, index] = values
    return matrix


def convert_frame(name: str, X: Any) -> Any:
    """A data frame as a float array or a CSR matrix, and any other ``X`` unchanged. It may still contain NaN."""
    if not is_frame(X):
        return X
    if is_instance_of(X, "polars", "DataFrame"):
        return _stack_columns([_read_polars_column(name, series) for series in X.iter_columns()], len(X))
    X = X if is_instance_of(X, "pandas", "DataFrame") else X.to_pandas(ignore_metadata=True)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(X.dtypes)):  # may need no copy
        return X.to_numpy(np.float32 if set(X.dtypes) == {np.dtype(np.float32)} else np.float64)
    return _stack_columns([_read_pandas_column(name, label, series) for label, series in X.items()], len(X))


def align_with_columns(name: str, values: Any, column_labels: tuple[Any, ...] | None) -> Any:
    """Reorder a labelled Series or a mapping to ``column_labels``. Other ``values`` are matched by position."""
    is_mapping = isinstance(values, Mapping)
    if not (is_mapping or is_instance_of(values, "pandas", "Series")):
        return values
    labels = tuple(values.keys())
    if column_labels is None and is_mapping:
        raise ValueError(f"{name} is a mapping, but X has no column names. Pass a data frame, or a list of values")
    if column_labels is None:
        if labels != tuple(range(len(labels))):
            message = f"{name} has labels, but X has no column names, so its values are matched by position."
            warnings.warn(message, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
        return values
    if labels == column_labels and not is_mapping:
        return values
    by_label = dict(values.items())
    missing_labels = [label for label in column_labels if label not in by_label]
    if missing_labels and not is_mapping and labels == tuple(range(len(labels))):  # a default index has no names
        return values
    if missing_labels:
        raise ValueError(f"{name} is aligned by name, but has no entry for column {missing_labels[0]!r} of X")
    if len(by_label) < len(labels):
        raise ValueError(f"{name} has duplicate labels, so it cannot be aligned with the columns of X")
    return [by_label[label] for label in column_labels]
