"""Reads one worksheet of an ``.xlsx`` workbook, with openpyxl."""

import io
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

lazy import openpyxl

from logreg_jax.tables.limits import check_shape
from logreg_jax.tables.readers.header import HEADER_SAMPLE_ROWS, check_header, find_header, find_named_rows
from logreg_jax.tables.table import ReadOptions, Table, build_table

_SHAPE_CHECK_INTERVAL = 4096  # rows; each check queries the system's memory


def _iterate_rows(sheet: Any) -> Iterator[tuple[object, ...]]:
    """The nonempty rows, without their trailing empty cells."""
    sheet.reset_dimensions()  # the stored dimensions are often wrong
    width = 0
    for index, row in enumerate(filter(None, sheet.iter_rows(values_only=True))):
        if length := max((number for number, cell in enumerate(row, 1) if cell not in (None, "")), default=0):
            if length > width or index % _SHAPE_CHECK_INTERVAL == 0:
                check_shape(index + 1, width := max(width, length))
            yield row[:length]


def _format_rows(rows: list[tuple[object, ...]]) -> list[list[str]]:
    """Rows of text, padded to equal length."""
    columns = itertools.zip_longest(*rows[:HEADER_SAMPLE_ROWS])
    return [["" if cell is None else str(cell).strip() for cell in row] for row in zip(*columns, strict=True)]


def _read_rows(content: bytes, options: ReadOptions) -> tuple[list[tuple[object, ...]], list[str]]:
    """The rows of the first visible sheet with an expected name, and the titles of the candidates, its own first."""
    workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
    samples = {
        sheet.title: sample
        for sheet in workbook.worksheets
        if sheet.sheet_state == "visible"
        and (sample := _format_rows(list(itertools.islice(_iterate_rows(sheet), HEADER_SAMPLE_ROWS))))
    }

    def rank_sheet(title: str) -> tuple[bool, int]:
        # A data dictionary lists the same names, but in a column below its own header.
        named_rows = find_named_rows(samples[title], options.expected_names) if options.header is not False else []
        return not named_rows, min(named_rows, default=0)

    titles = sorted(samples, key=rank_sheet)
    return list(_iterate_rows(workbook[titles[0]])) if titles else [], titles


def read_excel(content: bytes, options: ReadOptions) -> Table:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            rows, titles = _read_rows(content, options)
    except (LookupError, SyntaxError, TypeError, AttributeError, OSError) as error:  # openpyxl has no error base class
        raise ValueError(f"it is not a valid .xlsx workbook: {error}") from None
    if len(titles) > 1:
        warnings.warn(f"read the sheet {titles[0]!r}, one of {len(titles)} with data", stacklevel=2)
    names, first_data_row = find_header(_format_rows(rows), options)
    # The header is included so that every named column exists.
    columns = [list(cells[1:]) for cells in itertools.zip_longest(names, *rows[first_data_row:])]
    return check_header(build_table(names + [""] * (len(columns) - len(names)), columns), options)
