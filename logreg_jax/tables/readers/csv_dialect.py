"""Chooses the delimiter of a text file, by parsing its first lines with each candidate."""

import io
import itertools
import re
import statistics
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from logreg_jax.tables.limits import MAX_COLUMNS
from logreg_jax.tables.readers.header import HEADER_SAMPLE_ROWS, find_named_rows
from logreg_jax.tables.table import ReadOptions

WHITESPACE = "whitespace"  # any run of spaces and tabs
_CANDIDATES = ("\t", ";", ",", "|", WHITESPACE, " ")  # in order of precedence: decimal commas can also split evenly
_ALIASES = {"tab": "\t", "\\t": "\t", "space": " "}
# Each candidate parses the sample, so its size is bounded; a few lines are still needed to compare widths.
_MIN_SAMPLE_LINES, _MAX_SAMPLE_BYTES, _MAX_LINE_BYTES = 3, 2**20, 2**24
_SCORED_ROW_COUNT = 20  # covers a title and the header; these rows are searched cell by cell in Python
_NUMBER = re.compile(r"[-+]?\d[\d\s]*([.,]\d{3})*([.,]\d+)?([eE][-+]?\d+)?")


def get_first_lines(content: bytes, line_count: int) -> bytes:
    """At most ``line_count`` lines, and fewer if they are long."""
    stream, lines = io.BytesIO(content), []
    for index in range(line_count):
        if index >= _MIN_SAMPLE_LINES and stream.tell() > _MAX_SAMPLE_BYTES:
            break
        lines.append(stream.readline(_MAX_LINE_BYTES))
    return b"".join(lines).decode(errors="ignore").encode()  # a truncated line can end within a character


def _replace_pattern(content: bytes, pattern: str, replacement: str) -> bytes:
    return pc.replace_substring_regex(pa.scalar(content, pa.large_binary()), pattern, replacement).as_py()


def normalize_padding(content: bytes, delimiter: str) -> tuple[bytes, str]:
    """Remove the padding that Arrow cannot parse, and return the one-character delimiter of the result."""
    if delimiter == WHITESPACE:
        return _replace_pattern(_replace_pattern(content, r"[ \t]{2,}|\t", " "), r"(?m)^ | $", ""), " "
    if delimiter != " " and f'{delimiter} "'.encode() in content:  # a quote is special only at the start of a cell
        content = _replace_pattern(content, rf'(\x{ord(delimiter):02x}) +"([^"])', r'\1"\2')
    return content, delimiter


def _read_text_columns(sample: bytes, delimiter: str, column_count: int, **parse_options: Any) -> pa.Table:
    return csv.read_csv(
        pa.BufferReader(sample),
        csv.ReadOptions(column_names=[""] * column_count, block_size=len(sample) + 1, use_threads=False),
        csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, **parse_options),
        csv.ConvertOptions(default_column_type=pa.string()),
    )


def count_cells(sample: bytes, delimiter: str) -> list[int]:
    """The number of cells in each nonblank row, in any order."""
    counts = []

    def record_count(row: csv.InvalidRow) -> str:
        counts.append(row.actual_columns)
        return "skip"

    single_cells = _read_text_columns(sample, delimiter, 1, invalid_row_handler=record_count)[0].to_pylist()
    return counts + [1 for cell in single_cells if cell.strip()]


def parse_sample(sample: bytes, delimiter: str) -> list[pa.ChunkedArray]:
    """Trimmed text columns, with null for the cells that a short row lacks."""
    table = _read_text_columns(sample, delimiter, max(count_cells(sample, delimiter), default=1), pad_short_rows=True)
    return list(map(pc.utf8_trim_whitespace, table.columns))


def parse_rows(sample: bytes, delimiter: str) -> list[list[str]]:
    rows = zip(*(column.to_pylist() for column in parse_sample(sample, delimiter)), strict=True)
    return [list(itertools.takewhile(lambda cell: cell is not None, row)) for row in rows]


def _score_delimiter(sample: bytes, delimiter: str, options: ReadOptions) -> tuple[bool, float, bool]:
    """Whether it isolates an expected name, the fraction of rows of the most common width, and if any has a number."""
    normalized, character = normalize_padding(sample, delimiter)
    counts = count_cells(normalized, character)
    width = max(statistics.multimode(counts), default=1)
    if width == 1 or (delimiter == WHITESPACE and normalized == sample):
        return False, 0, False
    rows = [row for row in parse_rows(normalized, character) if len(row) > 1] if max(counts) <= MAX_COLUMNS else []
    is_named = options.header is not False and bool(find_named_rows(rows[:_SCORED_ROW_COUNT], options.expected_names))
    # Spaces also isolate the numbers within dates and addresses.
    has_number = character != " " and any(_NUMBER.fullmatch(cell) for row in rows[:_SCORED_ROW_COUNT] for cell in row)
    return is_named, counts.count(width) / len(counts), has_number


def choose_delimiter(content: bytes, options: ReadOptions) -> str:
    """A single character, or ``WHITESPACE``."""
    if options.delimiter is not None:
        delimiter = _ALIASES.get(options.delimiter, options.delimiter)
        if delimiter != WHITESPACE and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
            raise ValueError(f"`delimiter` must be one ASCII character, tab, space or whitespace, got {delimiter!r}")
        return delimiter
    sample = get_first_lines(content, HEADER_SAMPLE_ROWS)
    scores = {delimiter: _score_delimiter(sample, delimiter, options) for delimiter in _CANDIDATES}
    best = max(scores, key=scores.__getitem__)
    first_line = sample.lstrip().partition(b"\n")[0].decode().strip('"')
    # In a file with one column, commas and spaces are part of the cells.
    is_single_column = not scores[best][0] and find_named_rows([[first_line]], options.expected_names)
    return "\t" if is_single_column else best
