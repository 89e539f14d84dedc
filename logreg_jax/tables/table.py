"""The in-memory table that every reader returns."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas

from logreg_jax.design import Matrix
from logreg_jax.tables.parsing import ParseOptions, normalize_name


class ReadOptions(NamedTuple):
    """How to read a file.

    Attributes:
        expected_names: Columns that the caller needs. They identify the delimiter and the header row.
        text_names: Columns to exempt from type inference, which would turn the category 007 into 7. None
            exempts all.
        delimiter, header, decimal, missing: The user's settings, where None means detection.
    """

    expected_names: Sequence[str] = ()
    text_names: Sequence[str] | None = ()
    delimiter: str | None = None
    header: bool | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()


class Table(NamedTuple):
    """Named Arrow columns.

    Attributes:
        matrix: The features of a sparse file, whose ``columns`` hold only labels, weights and groups.
        index_names: Columns that hold a pandas index. They are features only on request.
        has_header: False if the names were generated from column numbers.
    """

    names: list[str]
    columns: list[pa.ChunkedArray]
    parse_options: ParseOptions = ParseOptions()
    matrix: Matrix = None
    index_names: Sequence[str] = ()
    has_header: bool = True

    @property
    def row_count(self) -> int:
        if self.matrix is not None:
            return self.matrix.shape[0]
        return len(self.columns[0]) if self.columns else 0

    def get_column_indices(self, names: Sequence[str]) -> list[int]:
        """Raises ValueError unless each name matches exactly one column."""
        matches = match_names(self.names, names)
        if absent := [name for name, indices in zip(names, matches, strict=True) if not indices]:
            raise ValueError(
                f"there is no column {format_names(absent)}; the columns are {format_names(self.names, 20)}"
            )
        if repeated := [name for name, indices in zip(names, matches, strict=True) if len(indices) > 1]:
            raise ValueError(f"more than one column is named {repeated[0]!r}")
        return [indices[0] for indices in matches]

    def get_column(self, name: str) -> pa.ChunkedArray:
        return self.columns[self.get_column_indices([name])[0]]


def get_default_name(number: int | str) -> str:
    """The name of an unnamed column, by its 1-based number."""
    return f"column {number}"


def match_names(column_names: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """For each name, the columns that match exactly, else in any letter case, else by an unnamed column's number."""
    exact, normalized = defaultdict(list), defaultdict(list)
    for index, name in enumerate(column_names if names else ()):
        exact[name].append(index)
        normalized[normalize_name(name)].append(index)
    return [exact[name] or normalized[normalize_name(name)] or exact[get_default_name(name)] for name in names]


def format_names(names: Sequence[str], max_count: int = 8) -> str:
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(repr(name[:40]) for name in names[:max_count]) + remainder


def _normalize_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Keep numeric, boolean, temporal and categorical types, and convert all others to trimmed text."""
    if pa.types.is_dictionary(column.type):
        chunks = [_normalize_type(pa.chunked_array([chunk.dictionary])).take(chunk.indices) for chunk in column.chunks]
        values = pa.chunked_array([part for chunk in chunks for part in chunk.chunks] or [[]])
        return values.dictionary_encode()
    if pa.types.is_primitive(column.type) and not pa.types.is_null(column.type):
        return column
    return pc.utf8_trim_whitespace(column.cast(pa.string()))


def convert_column(name: str, values: Any) -> pa.ChunkedArray:
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise ValueError(f"{name!r} must be a column, with one value for each row")
    is_arrow = isinstance(values, pa.ChunkedArray)
    if isinstance(dtype := getattr(values, "dtype", None), pandas.SparseDtype):
        values = np.asarray(values)
    elif isinstance(dtype, pandas.PeriodDtype):  # Arrow would give their ordinal numbers
        values = pandas.PeriodIndex(values).to_timestamp()
    try:
        return _normalize_type(values if is_arrow else pa.chunked_array(pa.array(values, from_pandas=True)))
    except TypeError, OverflowError, pa.ArrowException:  # intervals, lists or mixed types
        cells = values.to_pylist() if is_arrow else values
        text = [None if pandas.isna(cell) is True else str(cell) for cell in cells]
        return _normalize_type(pa.chunked_array([text], pa.string()))


def build_table(names: Iterable[object], columns: Iterable[Any]) -> Table:
    stripped_names = [str(name).strip() or get_default_name(index + 1) for index, name in enumerate(names)]
    table = Table(stripped_names, list(map(convert_column, stripped_names, columns, strict=True)))
    if len(lengths := {len(column) for column in table.columns}) > 1:
        raise ValueError(f"columns must have equal lengths, got {min(lengths)} and {max(lengths)}")
    return table
