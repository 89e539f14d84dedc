"""Locates the header of a CSV file or a worksheet, and detects a file that has none."""

import statistics
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logreg_jax.tables.parsing import (
    ColumnKind,
    ParseOptions,
    find_missing_cells,
    infer_kind,
    normalize_name,
    parse_numbers,
)
from logreg_jax.tables.table import ReadOptions, Table, format_names, get_default_name

HEADER_SAMPLE_ROWS = 100  # enough for a title, the header, and rows that show the usual width
_MAX_TITLE_ROWS = 10  # between the first full row and a row with an expected name
_SAMPLE_ROW_COUNT = 10_000  # bounds the cost of comparing each name with its column's cells
_MIN_CONSECUTIVE_NAMES = 5  # fewer consecutive integers can be a row of data by chance


def find_named_rows(rows: Sequence[Sequence[str]], expected_names: Sequence[str]) -> list[int]:
    """The indices of the rows that contain an expected name."""
    expected = set(map(normalize_name, expected_names))
    return [index for index, row in enumerate(rows) if not expected.isdisjoint(map(normalize_name, row))]


def find_header(rows: list[list[str]], options: ReadOptions) -> tuple[list[str], int]:
    """The column names, with "" for an unnamed column, and the index of the first data row.

    The header is the first row with an expected name or, failing that, the first that is more than half full.
    """
    cell_counts = [sum(map(bool, row)) for row in rows]
    if not (max_cell_count := max(cell_counts, default=0)):
        raise ValueError("the file is empty")
    if options.header is False:
        return [""] * statistics.mode(len(row) for row in rows if any(row)), 0
    full_row_indices = [index for index, count in enumerate(cell_counts) if 2 * count > max_cell_count]
    named_row_indices = find_named_rows(rows[: full_row_indices[0] + _MAX_TITLE_ROWS], options.expected_names)
    header_index = next(
        (index for index in named_row_indices if index in full_row_indices), (named_row_indices or full_row_indices)[0]
    )
    names = rows[header_index]
    data_rows = [row for row in rows[header_index + 1 :] if any(row)] or [names]
    unnamed_count = max(statistics.mode(map(len, data_rows)) - len(names), 0)
    if unnamed_count == 1 and any(row[-1] for row in data_rows):  # R omits the name of its row-name column
        return ["", *names], header_index + 1
    return names + [""] * unnamed_count, header_index + 1


def _is_typical(number: float, values: np.ndarray, margin: float) -> bool:
    """Whether it is within ``margin`` ranges of the range of ``values``, and is not an integer among fractions."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    is_in_range = low - margin * (high - low) <= number <= high + margin * (high - low)
    return bool(is_in_range and (number % 1 > 0 or not (values % 1 > 0).any()))


def _are_numbers_names(columns: list[tuple[str, pa.ChunkedArray]], options: ParseOptions) -> bool:
    """Whether the numbers above these columns enumerate them, or ascend and are unlike their cells, as years are."""
    try:
        names = parse_numbers("", pa.chunked_array([[name for name, _ in columns]]), options)
        values = [parse_numbers(name, cells, options) for name, cells in columns]
    except ValueError:  # dates, or formatted numbers
        return False
    if len(names) >= _MIN_CONSECUTIVE_NAMES and (np.diff(names) == 1).all():
        return True
    if np.array_equal(names, np.arange(len(names))) and len(names) > 2:  # pandas' default names
        return not all(_is_typical(*pair, margin=0) for pair in zip(names, values, strict=True))
    is_ascending = (len(names) > 1 or names[0] == 0) and (np.diff(names) > 0).all()
    return bool(is_ascending) and not any(_is_typical(*pair, margin=1) for pair in zip(names, values, strict=True))


def _is_header_data(table: Table, expected_names: Sequence[str]) -> bool:
    """Columns of numbers and dates decide. If there are none, text columns vote by whether their names recur."""
    options, expected = table.parse_options, set(map(normalize_name, expected_names))
    numeric_columns, data_votes, header_votes = [], 0, 0
    has_text_name = has_numeric_label = False
    for index, (name, column) in enumerate(zip(table.names, table.columns, strict=True)):
        name_cell, sample = pa.chunked_array([[name]]), column[:_SAMPLE_ROW_COUNT]
        is_unnamed = name == get_default_name(index + 1) or find_missing_cells(name_cell, options)[0].as_py()
        is_expected = normalize_name(name) in expected
        if is_unnamed or sample.null_count == len(sample) or (has_text_name and not is_expected):
            continue
        levels = pc.unique(sample.cast(pa.string())).to_pylist()
        is_level = name in levels or (pa.types.is_boolean(sample.type) and name.lower() in levels)
        if infer_kind(sample, options) == ColumnKind.TEXT:
            data_votes += is_level
            header_votes += not is_level and 2 * len(levels) <= len(sample)  # distinct values never recur
        elif infer_kind(name_cell, options) == ColumnKind.TEXT:
            has_text_name = True
        else:
            numeric_columns.append((name, sample))
            has_numeric_label |= is_expected and is_level
    if has_text_name:
        return has_numeric_label
    return not _are_numbers_names(numeric_columns, options) if numeric_columns else data_votes >= max(header_votes, 1)


def check_header(table: Table, options: ReadOptions) -> Table:
    """Record the ``header`` setting in the table. Without one, reject a header row that looks like data."""
    if options.header is None and table.row_count and _is_header_data(table, options.expected_names):
        raise ValueError(
            f"the first row looks like data, not like column names: {format_names(table.names, 4)}. "
            "Use `header=False` and refer to columns by number, from 1; or `header=True` if these are the names"
        )
    return table._replace(has_header=options.header is not False)
