"""Reads delimited text with Arrow's CSV parser and its type inference."""

import contextlib
import re
import warnings

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from logreg_jax.tables.limits import check_shape
from logreg_jax.tables.parsing import MISSING_MARKERS, ParseOptions, detect_decimal_mark
from logreg_jax.tables.readers import csv_dialect
from logreg_jax.tables.readers.header import HEADER_SAMPLE_ROWS, check_header, find_header
from logreg_jax.tables.table import ReadOptions, Table, build_table, get_default_name, match_names

_DECIMAL_SAMPLE_LINES = 2000  # as many as detect_decimal_mark examines
_MIN_BLOCK_BYTES, _MAX_BLOCK_BYTES = 2**22, 2**28  # a row must fit in one block
_NULL_VALUES = sorted({"NaN", *(case(marker) for marker in MISSING_MARKERS for case in (str.lower, str.upper))})


class _RowLengthError(ValueError):
    """A row has too few or too many cells."""


class _Parser:
    """Arrow's parser, configured from a file's first lines."""

    def __init__(self, content: bytes, delimiter: str, options: ReadOptions) -> None:
        self.delimiter = delimiter
        self.delimiter_pattern = rf"\x{ord(delimiter):02x}"
        sample = csv_dialect.get_first_lines(content, HEADER_SAMPLE_ROWS)
        check_shape(1, max(csv_dialect.count_cells(sample, delimiter), default=1))
        header, skipped_row_count = find_header(csv_dialect.parse_rows(sample, delimiter), options)
        self.names = [name or get_default_name(index + 1) for index, name in enumerate(header)]
        # Trailing delimiters add unnamed columns, which a row may omit.
        self.min_cell_count = max((index + 1 for index, name in enumerate(header) if name), default=len(header))

        columns = csv_dialect.parse_sample(csv_dialect.get_first_lines(content, _DECIMAL_SAMPLE_LINES), delimiter)
        decimal = options.decimal or detect_decimal_mark(columns)
        self.parse_options = ParseOptions(decimal, "," if delimiter == ";" else ".", options.missing)
        text_names = self.names if options.text_names is None else options.text_names
        text_indices = [index for indices in match_names(self.names, text_names) for index in indices]
        if b"0x" in sample:  # Arrow would read hexadecimal identifiers as integers
            text_indices += [
                index for index, cells in enumerate(columns) if pc.any(pc.starts_with(cells, "0x")).as_py()
            ]
        self.arrow_read_options = csv.ReadOptions(
            column_names=list(map(str, range(len(header)))),
            skip_rows_after_names=skipped_row_count,
            block_size=min(max(_MIN_BLOCK_BYTES, 64 * max(map(len, sample.split(b"\n")))), _MAX_BLOCK_BYTES),
        )
        self.arrow_convert_options = csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(map(str, text_indices), pa.string()),
            null_values=_NULL_VALUES,
            true_values=[],
            false_values=[],
            decimal_point=self.parse_options.decimal_point,
        )

    def parse(self, content: bytes, quoted: bool, multiline: bool = False, padded: bool = False) -> list[pa.Array]:
        invalid_rows, short_rows = [], []

        def handle_invalid_row(row: csv.InvalidRow) -> str:
            if self.min_cell_count <= row.actual_columns < row.expected_columns:
                short_rows.append(row.number)
            elif row.text.strip(f" \t\xa0{self.delimiter}"):
                invalid_rows.append(row)
                return "error"
            return "skip"

        arrow_parse_options = csv.ParseOptions(
            delimiter=self.delimiter,
            quote_char='"' if quoted else False,
            newlines_in_values=multiline,
            invalid_row_handler=handle_invalid_row,
            pad_short_rows=padded,
        )
        try:
            table = csv.read_csv(
                pa.BufferReader(content), self.arrow_read_options, arrow_parse_options, self.arrow_convert_options
            )
        except pa.ArrowInvalid:
            if invalid_rows:
                raise _build_row_error(content, invalid_rows) from None
            raise
        return self.parse(content, quoted, multiline, padded=True) if short_rows else table.columns


def _get_line_number(content: bytes, offset: int) -> int:
    return content.count(b"\n", 0, offset) + 1


def _build_row_error(content: bytes, rows: list[csv.InvalidRow]) -> _RowLengthError:
    """Arrow's threads report no line numbers, so find the rows by their text."""
    offsets = [content.find(f"\n{row.text}\n".encode()) + 1 for row in rows]
    offset, row = min(zip(offsets, rows, strict=True), key=lambda pair: pair[0])
    return _RowLengthError(
        f"line {_get_line_number(content, offset)}, which starts with {row.text[:40]!r}, has "
        f"{'fewer' if row.actual_columns < row.expected_columns else 'more'} cells than the header: "
        f"{row.actual_columns}, expected {row.expected_columns}. Correct the line, or set `delimiter`"
    )


def _check_quotes_closed(content: bytes, delimiter_pattern: str) -> None:
    """Arrow extends a cell to the next quote, however many rows that merges."""
    valid_prefix = (
        rf'(?:[^"]++|(?<=[^{delimiter_pattern}\n])"'  # text outside quotes, or a quote within a cell
        rf'|"(?:[^"]++|"")*+"(?= *[{delimiter_pattern}\n])'  # a quoted cell
        r'|"(?:[^"\n]++|"")*+")*+'  # a cell that starts with a quotation
    )
    match = re.match(valid_prefix.encode(), content)
    if match and match.end() < len(content):
        raise ValueError(f"a quote on line {_get_line_number(content, match.end())} is never closed")


def _parse_columns(content: bytes, parser: _Parser) -> list[pa.Array]:
    """Parse with standard quoting, unless the quotes are literal characters."""
    # A cell that starts with a quote, and does not end with one on the same line.
    irregular_cell = rf'(?m)(^|{parser.delimiter_pattern})"([^"\n]|"")*($|" *[^" \n{parser.delimiter_pattern}])'
    if b'"' not in content:
        return parser.parse(content, quoted=True)
    if not pc.match_substring_regex(pa.scalar(content, pa.large_binary()), irregular_cell).as_py():
        with contextlib.suppress(_RowLengthError):  # literal quotes in two cells of a row can look like a pair
            return parser.parse(content, quoted=True)
    try:
        columns = parser.parse(content, quoted=False)
    except _RowLengthError:
        columns = []
    # Every line has a full set of cells. With commas that can be chance, unless a column is also numeric throughout.
    if any(parser.delimiter == "\t" or not pa.types.is_string(column.type) for column in columns if len(column)):
        return [
            pc.replace_substring_regex(column, '^"([^"]*)"$', r"\1") if pa.types.is_string(column.type) else column
            for column in columns
        ]
    _check_quotes_closed(content, parser.delimiter_pattern)
    return parser.parse(content, quoted=True, multiline=True)


def _has_empty_row(columns: list[pa.Array]) -> bool:
    is_empty = pa.scalar(True)
    for column in columns:
        is_blank = pc.equal(column.fill_null(""), "") if pa.types.is_string(column.type) else column.is_null()
        if not pc.any(is_empty := pc.and_(is_empty, is_blank)).as_py():
            return False
    return True


def _remove_empty_rows(content: bytes, parser: _Parser) -> bytes:
    """In the text, because after parsing a row of NA markers looks the same. Line numbers are preserved."""
    empty_cell = r'(?:""| |\xc2\xa0)*+' if parser.delimiter != " " else '(?:"")?'
    pattern = rf"(?m)^{empty_cell}(?:{parser.delimiter_pattern}{empty_cell})++$"
    content, row_count = re.subn(pattern.encode(), b"", content)
    if row_count:
        warnings.warn(f"skipped {row_count:,} rows in which every cell is empty", stacklevel=2)
    return content


def read_csv(content: bytes, options: ReadOptions) -> Table:
    """Read UTF-8 text in which every line ends with a line feed."""
    content, delimiter = csv_dialect.normalize_padding(content, csv_dialect.choose_delimiter(content, options))
    parser = _Parser(content, delimiter, options)
    table = build_table(parser.names, _parse_columns(content, parser))
    if len(table.columns) > 1 and _has_empty_row(table.columns):  # in a single column, "" is a missing value
        table = build_table(parser.names, _parse_columns(_remove_empty_rows(content, parser), parser))
    return check_header(table._replace(parse_options=parser.parse_options), options)
