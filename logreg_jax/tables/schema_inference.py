"""Infers which columns of a training table are features, and how each is encoded."""

import re
import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from logreg_jax.tables.limits import MAX_CATEGORIES
from logreg_jax.tables.parsing import MISSING_LEVEL, ColumnKind, infer_kind, parse_categories, parse_numbers
from logreg_jax.tables.recipe import UNSEEN_CODE, Column
from logreg_jax.tables.sample import MIN_OBSERVATION_COUNT, ColumnRoles, Sample
from logreg_jax.tables.table import Table, format_names

_IDENTIFIER_NAME = re.compile(
    r"(?i:^(unnamed: \d+|_*index.*|row.?(names?|n\w*)?|(.*[\W_])?(id|no|nr|zip|(zip|post)?code|date))$)|[a-z]I[Dd]$"
)
_MAX_DISTINCT_FRACTION = 0.9  # of a frequency table's rows; a column with more identifies them
_MAX_LEAKAGE_ERROR_FRACTION = 0.02  # of the errors of the majority class
# An unpenalised fit imputes a missing level that is this rare, and has this few observations of some class.
_RARE_LEVEL_COUNT, _RARE_LEVEL_FRACTION, _MIN_CLASS_COUNT = 10, 0.05, 5


class ParsedColumn(NamedTuple):
    """The ``values`` of the training rows: numbers with NaN where missing, or indices into ``levels``."""

    name: str
    values: np.ndarray
    levels: np.ndarray | None = None

    @property
    def missing_mask(self) -> np.ndarray:
        return np.isnan(self.values) if self.levels is None else (self.levels == MISSING_LEVEL)[self.values]


class _UnusableColumnError(Exception):
    """The message says what the column holds instead of a feature."""


def _warn_by_column(notes: dict[str, list[str]]) -> None:
    for note, names in notes.items():
        warnings.warn(f"{note}: {format_names(names)}", stacklevel=3)


def _parse_numeric(table: Table, index: int, sample: Sample, is_requested: bool) -> ParsedColumn:
    name = table.names[index]
    numbers = sample.take_rows(parse_numbers(name, table.columns[index], table.parse_options))
    if not np.fmin.reduce(numbers) < np.fmax.reduce(numbers):
        raise _UnusableColumnError("one value only")
    is_unnamed = bool(re.fullmatch(r"column \d+", name))
    if not is_requested and (is_unnamed or _IDENTIFIER_NAME.search(name)) and not (numbers % 1 > 0).any():
        distinct = np.unique(numbers)
        # Without a header, only consecutive integers are evidence of row numbers.
        if len(distinct) == len(numbers) and (table.has_header or np.ptp(distinct) == len(distinct) - 1):
            raise _UnusableColumnError("identifiers")
        if table.has_header:
            warnings.warn(f"{name!r} is used as a quantity; if it is a code, use `categorical` or `drop`", stacklevel=2)
    return ParsedColumn(name, numbers)


def _parse_categorical(table: Table, index: int, sample: Sample, is_declared: bool) -> ParsedColumn:
    name = table.names[index]
    levels, codes = parse_categories(name, table.columns[index], table.parse_options)
    counts = np.bincount(codes := sample.take_rows(codes), sample.counts, len(levels))
    if (level_count := np.count_nonzero(counts)) < 2:
        raise _UnusableColumnError("one value only")
    is_mostly_distinct = 2 * level_count > counts[levels != MISSING_LEVEL].sum() or (
        level_count > _MAX_DISTINCT_FRACTION * len(codes)
    )
    if not is_declared and is_mostly_distinct and 2 * level_count > MIN_OBSERVATION_COUNT:
        raise _UnusableColumnError("identifiers or free text")
    if level_count > MAX_CATEGORIES:
        raise ValueError(f"column {name!r} has {level_count:,} categories; the limit is {MAX_CATEGORIES:,}. Use `drop`")
    return ParsedColumn(name, (np.cumsum(counts > 0, dtype=np.int32) - 1)[codes], levels[counts > 0])


def _get_candidates(table: Table, roles: ColumnRoles) -> list[int]:
    reserved = set(table.get_column_indices([name for name in (roles.target, roles.weights) if name]))
    requested, categorical = table.get_column_indices(roles.features), table.get_column_indices(roles.categorical)
    if reserved.intersection(requested):
        raise ValueError("`features` must not list the target or the weights")
    if roles.groups and not requested:  # clusters can also be a feature, on request
        reserved.update(table.get_column_indices([roles.groups]))
    defaults = (
        index for index, name in enumerate(table.names) if name not in table.index_names or index in categorical
    )
    excluded = reserved.union(table.get_column_indices(roles.drop))
    candidates = [index for index in dict.fromkeys(requested or defaults) if index not in excluded]
    table.get_column_indices([table.names[index] for index in candidates])  # rejects duplicate names
    return candidates


def parse_features(table: Table, roles: ColumnRoles, sample: Sample) -> list[ParsedColumn]:
    """The usable columns. Warns of those that are left out."""
    categorical, parsed, notes = set(table.get_column_indices(roles.categorical)), [], defaultdict(list)
    for index in _get_candidates(table, roles):
        try:
            match ColumnKind.TEXT if index in categorical else infer_kind(table.columns[index], table.parse_options):
                case ColumnKind.NUMBER:
                    parsed.append(_parse_numeric(table, index, sample, bool(roles.features)))
                case ColumnKind.TEXT:
                    parsed.append(_parse_categorical(table, index, sample, index in categorical))
                case ColumnKind.DATE:
                    raise _UnusableColumnError("dates or times")
        except _UnusableColumnError as content:
            if roles.features:
                raise ValueError(
                    f"column {table.names[index]!r} holds {content}. Leave it out, or name it in `categorical`"
                ) from None
            notes[f"left out, as holding {content}"].append(table.names[index])
    if not parsed:
        causes = "".join(f"; {note}: {format_names(names)}" for note, names in notes.items())
        raise ValueError(f"no column is left to be a feature{causes}")
    _warn_by_column(notes)
    return parsed


def _has_target_leakage(column: Column, values: np.ndarray, sample: Sample) -> bool:
    """Whether the classes' ranges do not overlap, or each level has almost only one class."""
    labels, class_count, total = sample.label_codes, len(sample.classes), sample.observation_count
    if total < MIN_OBSERVATION_COUNT:
        return False
    if column.levels:
        code_count = len(column.levels) + 2
        cells = values % code_count * class_count + labels
        counts = np.bincount(cells, sample.counts, code_count * class_count).reshape(code_count, class_count)
        return bool(
            total - counts.max(axis=1).sum() <= _MAX_LEAKAGE_ERROR_FRACTION * (total - counts.sum(axis=0).max())
        )
    low, high = np.full(class_count, np.inf), np.full(class_count, -np.inf)
    values = np.where(np.isnan(values), column.fill, values)  # type: ignore[arg-type]
    np.minimum.at(low, labels, values)
    np.maximum.at(high, labels, values)
    return bool((np.sort(high)[:-1] < np.sort(low)[1:]).all())


def _is_missing_level_estimable(mask: np.ndarray, earlier_masks: list[np.ndarray], sample: Sample) -> bool:
    """False if its indicator would make an unpenalised fit collinear, or separable by chance."""
    counts = None if sample.counts is None else sample.counts[mask]
    class_counts = np.bincount(sample.label_codes[mask], counts, len(sample.classes))
    is_rare = class_counts.sum() < max(_RARE_LEVEL_COUNT, _RARE_LEVEL_FRACTION * sample.observation_count)
    is_duplicate = any(np.array_equal(mask, earlier) for earlier in earlier_masks)
    return not is_duplicate and not (is_rare and class_counts.min() < _MIN_CLASS_COUNT)


def _encode_levels(
    parsed: ParsedColumn, levels: list[str], sample: Sample, full_rank: bool
) -> tuple[Column, np.ndarray]:
    """Rows whose level is not among ``levels`` are encoded as an unseen category."""
    assert parsed.levels is not None
    reference = next(level for level in levels if level != MISSING_LEVEL) if full_rank or len(levels) == 2 else None
    totals = dict(zip(parsed.levels, np.bincount(parsed.values, sample.weights).tolist(), strict=True))
    encoded, total = tuple(level for level in levels if level != reference), sum(totals[level] for level in levels)
    column = Column(parsed.name, None, encoded, reference, tuple(totals[level] / total for level in encoded))
    known = column.get_level_codes()
    return column, np.array([known.get(level, UNSEEN_CODE) for level in parsed.levels], np.int32)[parsed.values]


def encode_features(
    parsed_columns: list[ParsedColumn], sample: Sample, full_rank: bool
) -> list[tuple[Column, np.ndarray]]:
    """Each column's encoding, and its values for ``Recipe.build_matrix``. Warns of imputation and target leakage.

    With ``full_rank``, every categorical column has a reference level, as an unpenalised fit requires.
    """
    encoded, notes = [], defaultdict(list)
    missing_level_masks: list[np.ndarray] = []
    for parsed in parsed_columns:
        name, mask = parsed.name, parsed.missing_mask
        if parsed.levels is None:
            observed = ~mask if mask.any() else slice(None)
            mean = np.average(
                parsed.values[observed], weights=None if sample.weights is None else sample.weights[observed]
            )
            encoded.append((Column(name, float(mean)), parsed.values))
            if mask.any():
                notes["missing values filled with the training rows' mean"].append(name)
        else:
            levels = parsed.levels.tolist()
            if full_rank and mask.any():
                if _is_missing_level_estimable(mask, missing_level_masks, sample):
                    missing_level_masks.append(mask)
                else:
                    levels.remove(MISSING_LEVEL)
            if len(levels) < 2:
                notes["left out, as holding one value only"].append(name)
                continue
            if len(levels) < len(parsed.levels):
                notes["missing values get the mean effect, since their own cannot be estimated"].append(name)
            encoded.append(_encode_levels(parsed, levels, sample, full_rank))
        if _has_target_leakage(*encoded[-1], sample):
            notes["gives the label away, so `drop` it unless it is known before the label"].append(name)
    _warn_by_column(notes)
    if not encoded:
        raise ValueError("no column is left to be a feature")
    return encoded
