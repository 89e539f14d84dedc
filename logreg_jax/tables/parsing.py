"""Converts a column's cells to numbers or categories, and classifies the columns that the reader left as text."""

import contextlib
import datetime
import enum
import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import dateutil.parser

MISSING_LEVEL = "(missing)"
MISSING_MARKERS = ("", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "null", "\\n", "?", ".", "--")
_NUMERIC_MISSING_MARKERS = ("none", "nil", "missing", "-", "–", "—")  # valid categories in a text column
_MAX_NORMALIZED_LEVELS = 10_000  # a column with more is not categorical, so its spellings are not merged
_MAX_UNIT_LEVELS = 12  # "36 months" and "60 months" are categories; more distinct values are measurements
_MIN_CODE_COUNT, _MIN_CODE_FRACTION = 3, 0.02  # fewer alphanumeric codes among integers are typing errors
_DATE_SAMPLE_SIZE = 20  # dateutil is slow, and a majority of these cells decides
_MAX_DECIMAL_SAMPLE_ROWS, _DECIMAL_SAMPLE_CELLS, _MIN_DECIMAL_SAMPLE_ROWS = 2000, 200_000, 10  # bound the regex cost
_SAMPLE_SLICE_COUNT, _SAMPLE_SLICE_LENGTH = 40, 50  # slices span a sorted column, and Arrow takes them without copying
_UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}

_GROUP_SEPARATOR = r"[\p{Zs}'’]"  # unlike "." and ",", never a decimal mark
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)$"
_LOCALIZED_NUMBER = rf"^[-+−]?\d+(([.,]|{_GROUP_SEPARATOR})\d{{3}})*([.,]\d*)?$"
_FORMATTED_NUMBER = r"^[^\pL\d<>'\[]*\d[\d.,'’\p{Zs}]*([eE][-+]?\d+)?[^\pL\d+\]]*$"  # $12 or 5%, but not (0, 5]
_MEASUREMENT = r"^([A-Z]{3} |[<>~≤≥] ?)?[-+]?\d[\d.,]*( ?[\pL°%/]{1,6})?$"  # such as 5 kg, USD 5 or <0.1
_ALPHANUMERIC_CODE = r"^\pL.*\d|^\d+([-/]\d|\p{Lu})"  # such as PC 17599, 12-3456 or 85123A


class ColumnKind(enum.Enum):
    NUMBER = enum.auto()
    DATE = enum.auto()
    TEXT = enum.auto()


class ParseOptions(NamedTuple):
    """The notation of one table's cells.

    Attributes:
        decimal: The decimal mark, if the user or the cells determine it.
        default_decimal: Used otherwise, without assuming that the other mark separates thousands.
        missing: The user's additional markers for a missing value.
    """

    decimal: str | None = None
    default_decimal: str = "."
    missing: tuple[str, ...] = ()

    @property
    def decimal_point(self) -> str:
        return self.decimal or self.default_decimal


def normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def get_level_key(level: str) -> str:
    """Equal for Yes, YES and "yes.". A case-sensitive code, such as Aa or AaBb, is its own key."""
    usual_cases = (level.lower(), level.upper(), level.title(), level.capitalize())
    is_code = len(set(level.lower())) == 1 or level not in usual_cases
    return level if is_code else normalize_name(level).rstrip(".")


def _count_matches(column: pa.Array, pattern: str) -> int:
    return pc.sum(pc.match_substring_regex(column, pattern)).as_py() or 0


def detect_decimal_mark(columns: Sequence[pa.ChunkedArray]) -> str | None:
    """The final mark of most numbers in these text columns, among those where it cannot separate thousands."""
    row_count = max(min(_MAX_DECIMAL_SAMPLE_ROWS, _DECIMAL_SAMPLE_CELLS // len(columns)), _MIN_DECIMAL_SAMPLE_ROWS)
    sample = pa.chunked_array([chunk for column in columns for chunk in column[:row_count].chunks], pa.string())
    counts = {
        mark: _count_matches(sample, rf"^[-+]?(\d*|\d+(([{other}]|{_GROUP_SEPARATOR})\d{{3}})+)[{mark}]\d+$")
        - _count_matches(sample, rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
        for mark, other in (".,", ",.")
    }
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def find_missing_cells(column: pa.Array, options: ParseOptions, is_numeric: bool = True) -> pa.Array:
    """A boolean mask over a text column."""
    markers = [*MISSING_MARKERS, *(_NUMERIC_MISSING_MARKERS if is_numeric else ()), *map(str.lower, options.missing)]
    return pc.is_in(pc.utf8_lower(column.fill_null("")), pa.array(markers))


def decode_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace dictionary indices by their values, and durations by seconds."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_duration(column.type):
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, float(_UNITS_PER_SECOND[column.type.unit]))
    return column


def _is_date(text: str) -> bool:
    """Whether dateutil finds a time, or a month with a year. Ranges such as 10-19 have neither."""
    defaults = datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 3)
    try:
        first, second = (dateutil.parser.parse(text[:64], default=default, ignoretz=True) for default in defaults)
    except ValueError, ArithmeticError:
        return False
    has_month_name = first.day == second.day and any(map(str.isalpha, text))
    has_time = bool(re.search(r":\d\d", text))
    return has_time or (first.month == second.month and (first.year == second.year or has_month_name))


def _is_date_column(cells: pa.Array) -> bool:
    sample = cells[:_DATE_SAMPLE_SIZE]
    has_digit, is_number = (pc.match_substring_regex(sample, pattern) for pattern in (r"\d", _LOCALIZED_NUMBER))
    return 2 * sum(map(_is_date, sample.filter(pc.and_not(has_digit, is_number)).to_pylist())) > len(sample)


def _is_identifier_column(distinct: pa.Array, cell_count: int) -> bool:
    """Whether mostly distinct integers are mixed with alphanumeric codes, as ticket numbers are."""
    return (
        2 * len(distinct) > cell_count
        and _count_matches(distinct, _ALPHANUMERIC_CODE) >= max(_MIN_CODE_COUNT, _MIN_CODE_FRACTION * len(distinct))
        and not _count_matches(distinct, r"^[-+]?\d*[.,]\d+$|^-\d+$")
    )


def infer_kind(column: pa.ChunkedArray, options: ParseOptions) -> ColumnKind:
    """The kind that the column's type implies or, for text, that an evenly spaced sample of its cells has."""
    if pa.types.is_dictionary(column.type) or pa.types.is_boolean(column.type):
        return ColumnKind.TEXT
    if pa.types.is_temporal(column.type) and not pa.types.is_duration(column.type):
        return ColumnKind.DATE
    if not pa.types.is_string(column.type):
        return ColumnKind.NUMBER
    starts = range(0, len(column), max(len(column) // _SAMPLE_SLICE_COUNT, _SAMPLE_SLICE_LENGTH))
    sample = pa.chunked_array(
        [chunk for start in starts for chunk in column.slice(start, _SAMPLE_SLICE_LENGTH).chunks], pa.string()
    )
    if not len(present := sample.filter(pc.invert(find_missing_cells(sample, options)))):
        present = column.filter(pc.invert(find_missing_cells(column, options)))
    with contextlib.suppress(pa.ArrowInvalid):  # avoids compiling the patterns for each of thousands of columns
        present.cast(pa.float64())
        return ColumnKind.NUMBER
    if _is_date_column(present):
        return ColumnKind.DATE
    distinct = pc.unique(present)
    if 2 * _count_matches(present, f"({_FORMATTED_NUMBER})|({_NUMBER})") >= len(present):
        return ColumnKind.TEXT if _is_identifier_column(distinct, len(present)) else ColumnKind.NUMBER
    has_units = _count_matches(distinct, _MEASUREMENT) > max(_MAX_UNIT_LEVELS, len(distinct) / 2)
    return ColumnKind.NUMBER if has_units else ColumnKind.TEXT


def _remove_group_separators(column: pa.Array) -> pa.Array:
    is_grouped = pc.match_substring_regex(column, rf"^[-+]?[1-9]\d{{0,2}}({_GROUP_SEPARATOR}\d{{3}})+([.,]\d*)?$")
    if not pc.any(is_grouped).as_py():
        return column
    return pc.if_else(is_grouped, pc.replace_substring_regex(column, _GROUP_SEPARATOR, ""), column)


def _delocalize_numbers(name: str, column: pa.Array, options: ParseOptions) -> pa.Array:
    """Text with a decimal point and no thousands separator."""
    column = _remove_group_separators(pc.replace_substring(column, "−", "-"))
    if options.decimal_point == "." and not pc.any(pc.match_substring(column, ",")).as_py():
        return column
    known_decimal = detect_decimal_mark([column]) or options.decimal
    decimal, thousands = ".," if (known_decimal or options.default_decimal) == "." else ",."
    is_grouped = pc.match_substring_regex(column, rf"^[-+]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d*)?$")
    if not known_decimal and (row := pc.index(is_grouped, True).as_py()) >= 0:
        raise ValueError(
            f"column {name!r} has {column[row].as_py()!r} in row {row + 1}, whose {thousands!r} may mark "
            "decimals or thousands. Give the decimal mark with `decimal`"
        )
    ungrouped = pc.if_else(is_grouped, pc.replace_substring(column, thousands, ""), column)
    return pc.replace_substring(ungrouped, decimal, ".")


def _cast_to_float(name: str, column: pa.Array, options: ParseOptions) -> pa.Array:
    if pa.types.is_temporal(column.type):
        raise ValueError(f"column {name!r} holds dates or times, expected numbers")
    if not pa.types.is_string(column.type):
        return column.cast(pa.float64(), safe=False)
    column = pc.if_else(find_missing_cells(column, options), None, column)
    if options.decimal_point == ".":
        with contextlib.suppress(pa.ArrowInvalid):  # cheaper than the patterns, and usually sufficient
            return column.cast(pa.float64())
    delocalized = _delocalize_numbers(name, column, options)
    try:
        return delocalized.cast(pa.float64())
    except pa.ArrowInvalid:
        row = max(pc.index(pc.match_substring_regex(delocalized, _NUMBER), False).as_py(), 0)
        raise ValueError(
            f"column {name!r} holds numbers, but row {row + 1} has {column[row].as_py()[:40]!r}, which is not one. "
            "Correct the cell, or use `na`, `categorical` or `drop`"
        ) from None


def parse_numbers(name: str, column: pa.ChunkedArray, options: ParseOptions) -> np.ndarray:
    """A float64 array with NaN for missing values."""
    values = _cast_to_float(name, decode_column(column), options).to_numpy()
    for marker in options.missing:
        with contextlib.suppress(ValueError):
            values = np.where(values == float(marker), np.nan, values)
    if np.isinf(values).any():
        raise ValueError(f"column {name!r} has an infinite value in row {np.isinf(values).argmax() + 1}")
    return values


def parse_categories(name: str, column: pa.ChunkedArray, options: ParseOptions) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct levels, and each row's index into them."""
    encoded = pc.dictionary_encode(decode_column(column).cast(pa.string()).fill_null("")).combine_chunks()
    indices = encoded.indices.to_numpy()
    # Programs differ in how they write the same integer, boolean or accent.
    levels = pc.utf8_normalize(pc.replace_substring_regex(encoded.dictionary, r"^(-?\d+)[.,]0$", r"\1"), "NFC")
    is_boolean = pc.is_in(pc.ascii_lower(levels), pa.array(["true", "false"]))
    levels = pc.if_else(is_boolean, pc.utf8_capitalize(levels), levels)
    levels = pc.if_else(find_missing_cells(levels, options, is_numeric=False), MISSING_LEVEL, levels)
    if len(levels) <= _MAX_NORMALIZED_LEVELS:
        levels = _merge_spellings(name, levels.to_pylist(), np.bincount(indices))
    distinct = pc.unique(levels).sort()
    return distinct.to_numpy(zero_copy_only=False), pc.index_in(levels, distinct).to_numpy()[indices]


def _merge_spellings(name: str, levels: list[str], counts: np.ndarray) -> pa.Array:
    """Replace each level by its most frequent spelling."""
    most_frequent = {get_level_key(levels[index]): levels[index] for index in np.argsort(counts, kind="stable")}
    merged = [most_frequent[get_level_key(level)] for level in levels]
    if changes := [f"{old!r} as {new!r}" for old, new in zip(levels, merged, strict=True) if old != new]:
        warnings.warn(f"{name!r}: read {', '.join(changes[:5])}{', and so on' * (len(changes) > 5)}", stacklevel=2)
    return pa.array(merged, pa.string())
