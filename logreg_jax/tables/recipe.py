"""How a table's columns become features."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse
lazy import pandas

from logreg_jax.design import Matrix
from logreg_jax.tables.parsing import ParseOptions, get_level_key, parse_categories, parse_numbers
from logreg_jax.tables.table import Table, format_names

# Level codes that index the last two rows of Column.build_encoding().
REFERENCE_CODE, UNSEEN_CODE = -2, -1
# With more features and more entries than these, one-hot columns make a sparse matrix the cheaper.
_MAX_DENSE_FEATURES, _MAX_DENSE_ENTRIES = 200, 2**22
_BLOCK_ROW_COUNT = 4096  # rows that stay in the CPU cache while every column is written


class Column(NamedTuple):
    """A numeric column, whose missing values become ``fill``, or a categorical one with a feature for each level.

    ``frequencies`` holds each level's weighted fraction of the training rows, which are the features of an unseen
    category. It is empty in format 1, where those features are 0.
    """

    name: str
    fill: float | None = None
    levels: tuple[str, ...] = ()
    reference: str | None = None
    frequencies: tuple[float, ...] = ()

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels] or [self.name]

    def build_encoding(self) -> scipy.sparse.csr_array:
        """The features of each level, of the reference level and of an unseen category, as rows."""
        zeros = np.zeros(len(self.levels))
        return scipy.sparse.vstack([scipy.sparse.eye_array(len(zeros)), [zeros, self.frequencies or zeros]], "csr")

    def get_level_codes(self) -> dict[str, int]:
        reference = {} if self.reference is None else {self.reference: REFERENCE_CODE}
        return {level: code for code, level in enumerate(self.levels)} | reference


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    """The conversion that was inferred from the training table.

    Attributes:
        columns: The columns that become features. Empty for a sparse file.
        indices: For a sparse file, the matrix columns that are used.
        decimal, missing: The training file's notation, applied where a new file does not determine its own.
        durations_in_seconds: False in format 1, which read durations in their stored unit.
        column_count: The number of columns of a training file without a header, and otherwise None.
    """

    columns: tuple[Column, ...] = ()
    indices: np.ndarray | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()
    durations_in_seconds: bool = False
    column_count: int | None = None

    @property
    def feature_names(self) -> list[str]:
        if self.indices is not None:
            return [f"x{index}" for index in self.indices.tolist()]
        return [name for column in self.columns for name in column.feature_names]

    @property
    def feature_offsets(self) -> np.ndarray:
        """The index of each column's first feature, followed by the number of features."""
        return np.cumsum([0, *(len(column.levels) or 1 for column in self.columns)])

    def transform(self, table: Table) -> Matrix:
        """The feature matrix of a new table."""
        if (table.matrix is None) != (self.indices is None):
            raise ValueError("the model and the table must both have named columns, or both be sparse")
        if self.indices is not None:
            return _select_columns(table.matrix, self.indices)
        decimal, default_decimal, missing = table.parse_options
        decimal = decimal or (self.decimal if self.decimal == default_decimal else None)
        options = ParseOptions(decimal, default_decimal, missing + self.missing)
        values = []
        indices = table.get_column_indices([column.name for column in self.columns])
        for column, index in zip(self.columns, indices, strict=True):
            cells = table.columns[index]
            if pa.types.is_duration(cells.type) and not self.durations_in_seconds:
                cells = cells.cast(pa.int64())
            values.append((_encode_categories if column.levels else _encode_numbers)(column, cells, options))
        return self.build_matrix(values)

    def build_matrix(self, values: list[np.ndarray]) -> Matrix:
        """The feature matrix, from each column's numbers (NaN where missing) or level codes."""
        row_count, feature_count = len(values[0]), self.feature_offsets[-1]
        is_narrow = feature_count <= max(_MAX_DENSE_FEATURES, 4 * len(values))
        is_dense = is_narrow or row_count * feature_count <= _MAX_DENSE_ENTRIES
        encodings = [column.build_encoding() if column.levels else None for column in self.columns]
        if is_dense:
            encodings = [None if encoding is None else encoding.toarray() for encoding in encodings]

        def build_blocks(rows: slice) -> list[Matrix]:
            return [
                encoding[cells[rows]] if column.levels else _fill_missing(cells[rows], column.fill)[:, None]  # type: ignore[index]
                for column, encoding, cells in zip(self.columns, encodings, values, strict=True)
            ]

        if not is_dense:
            return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, build_blocks(slice(None)))), "csr", float)
        X = np.empty((row_count, feature_count))
        for start in range(0, row_count, _BLOCK_ROW_COUNT):
            rows = slice(start, start + _BLOCK_ROW_COUNT)
            np.concatenate(build_blocks(rows), axis=1, out=X[rows])
        return X


def _fill_missing(numbers: np.ndarray, fill: Any) -> np.ndarray:
    return np.where(is_missing, fill, numbers) if (is_missing := np.isnan(numbers)).any() else numbers


def _select_columns(matrix: Matrix, indices: np.ndarray) -> scipy.sparse.csr_array:
    """Works on the stored entries, because there may be billions of empty columns."""
    entries = matrix.tocoo()
    new_columns = np.minimum(np.searchsorted(indices, entries.col), len(indices) - 1)
    is_known = indices[new_columns] == entries.col
    if unseen_count := len(np.unique(entries.col[~is_known])):
        warnings.warn(f"{unseen_count:,} features that the model has not seen have no effect", stacklevel=2)
    coordinates = entries.row[is_known], new_columns[is_known]
    return scipy.sparse.csr_array((entries.data[is_known], coordinates), (matrix.shape[0], len(indices)), float)


def _encode_numbers(column: Column, cells: pa.ChunkedArray, options: ParseOptions) -> np.ndarray:
    numbers = parse_numbers(column.name, cells, options)
    if missing_count := np.isnan(numbers).sum():
        warnings.warn(f"{column.name!r}: filled {missing_count:,} missing values with {column.fill:.4g}", stacklevel=2)
    return numbers


def _encode_categories(column: Column, cells: pa.ChunkedArray, options: ParseOptions) -> np.ndarray:
    levels, row_levels = parse_categories(column.name, cells, options)
    known = column.get_level_codes()
    if column.frequencies and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        # Another reader has parsed the training file's "01" or "1.50" as a number.
        by_value = dict(zip(pandas.to_numeric(list(known), "coerce").tolist(), known.values(), strict=True))
        values = zip(levels, pandas.to_numeric(levels, "coerce").tolist(), strict=True)
        known = {level: by_value[value] for level, value in values if value in by_value} | known
    known = {get_level_key(level): code for level, code in known.items()} | known
    codes = np.array([known.get(level, known.get(get_level_key(level), UNSEEN_CODE)) for level in levels])
    if unseen := levels[codes == UNSEEN_CODE].tolist():
        treatment = "has no effect" if column.reference is None else f"counts as {column.reference!r}"
        treatment = "gets the mean effect" if column.frequencies else treatment
        warnings.warn(
            f"{column.name!r}: a category that the model has not seen {treatment}: {format_names(unseen)}", stacklevel=2
        )
    return codes[row_levels]
