"""Pads small data sets to a few standard shapes, because compiling a new shape takes far longer than the fit.

The added rows have no weight and the added columns are zero, so the optimum is unchanged.
"""

import dataclasses

import numpy as np
from jax import Array

from logreg_jax.host.dataset import Dataset

_PADDED_ROW_COUNTS = (128, 256, 512)  # few sizes, so that few programs compile
_PADDED_COLUMN_COUNTS = (7, 15, 31)  # powers of two once the intercept is added
_MAX_PADDED_COEFFICIENTS = 128  # with more, the cost of the padded Hessian is no longer negligible


def get_padded_length(length: int) -> int:
    """The smallest standard row count of at least ``length``, or ``length`` if it exceeds them all."""
    return next((rows for rows in _PADDED_ROW_COUNTS if rows >= length), length)


def pad_dataset(data: Dataset) -> Dataset:
    """Pad a small dense data set to a standard shape. Any other is returned unchanged."""
    row_count, column_count = data.X.shape
    width = next((columns for columns in _PADDED_COLUMN_COUNTS if columns >= column_count), _MAX_PADDED_COEFFICIENTS)
    if (
        not isinstance(data.X, np.ndarray)
        or row_count > _PADDED_ROW_COUNTS[-1]
        or data.n_logits * (width + 1) > _MAX_PADDED_COEFFICIENTS
    ):
        return data
    rows = np.arange(get_padded_length(row_count)) % row_count  # repeated rows leave each column's range unchanged
    return dataclasses.replace(
        data,
        X=pad_last_axis(data.X[rows], width, 0),
        y=data.y[rows],
        weights=pad_last_axis(data.weights, len(rows), 0),
        offset=None if data.offset is None else data.offset[rows],
        groups=None if data.groups is None else data.groups[rows],
    )


def pad_last_axis(values: np.ndarray | Array, width: int, fill_value: float) -> np.ndarray:
    """Pad the last axis to ``width`` with ``fill_value``."""
    padded = np.full((*values.shape[:-1], width), fill_value, float)
    padded[..., : values.shape[-1]] = values
    return padded
