"""Selects a table's training rows, and reads their labels, weights and groups."""

import warnings
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from logreg_jax.design import Matrix
from logreg_jax.host.dataset import resolve_weight_type
from logreg_jax.tables.limits import MAX_CLASSES
from logreg_jax.tables.parsing import (
    MISSING_LEVEL,
    ColumnKind,
    decode_column,
    infer_kind,
    parse_categories,
    parse_numbers,
)
from logreg_jax.tables.table import Table, format_names

MIN_OBSERVATION_COUNT = 20  # with fewer, any column may look like identifiers or like the label


class ColumnRoles(NamedTuple):
    """Column names. If ``features`` is empty, every column with no other role is a candidate."""

    target: str
    features: list[str]
    drop: list[str]
    categorical: list[str]
    weights: str | None = None
    groups: str | None = None


class Sample(NamedTuple):
    """The table's ``rows`` that are used for training. ``label_codes`` index ``classes``."""

    rows: np.ndarray
    classes: np.ndarray
    label_codes: np.ndarray
    weights: np.ndarray | None
    weight_type: str | None

    @property
    def counts(self) -> np.ndarray | None:
        """The number of observations in each row, or None if each row is one."""
        return self.weights if self.weight_type == "frequency" else None

    @property
    def observation_count(self) -> float:
        return len(self.rows) if self.counts is None else self.counts.sum()

    def take_rows(self, values: Matrix) -> Matrix:
        """Select the training rows of an array that has an entry for each row of the table."""
        return values if values.shape[0] == len(self.rows) else values[self.rows]

    def filter_rows(self, keep_mask: np.ndarray, reason: str) -> Self:
        if keep_mask.all():
            return self
        warnings.warn(f"left out {(~keep_mask).sum():,} rows {reason}", stacklevel=2)
        present, label_codes = np.unique(self.label_codes[keep_mask], return_inverse=True)
        weights = None if self.weights is None else self.weights[keep_mask]
        return self._replace(
            rows=self.rows[keep_mask], classes=self.classes[present], label_codes=label_codes, weights=weights
        )


def _parse_labels(table: Table, roles: ColumnRoles) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct labels, each row's index into them, and which of them are missing values."""
    (index,) = table.get_column_indices([roles.target])
    name, cells, options = table.names[index], decode_column(table.columns[index]), table.parse_options
    if infer_kind(cells, options) == ColumnKind.NUMBER and index not in table.get_column_indices(roles.categorical):
        classes, codes = np.unique(parse_numbers(name, cells, options), return_inverse=True)
        if len(fractions := classes[classes % 1 > 0]):
            raise ValueError(f"the target {name!r} is continuous, with values such as {fractions[0]:g}")
        is_missing, classes = np.isnan(classes), np.nan_to_num(classes)
        return classes.astype(np.int64) if abs(classes).max() < 2**63 else classes, codes, is_missing
    classes, codes = parse_categories(name, cells, options)
    return classes == "True" if pa.types.is_boolean(cells.type) else classes, codes, classes == MISSING_LEVEL


def select_sample(table: Table, roles: ColumnRoles, weight_type: str | None) -> Sample:
    """The rows with a label and a positive weight."""
    classes, codes, is_missing = _parse_labels(table, roles)
    sample = Sample(np.arange(table.row_count), classes, codes, None, None)
    sample = sample.filter_rows(~is_missing[codes], f"that have no {roles.target!r}")
    if roles.weights is None:
        if weight_type is not None:
            raise ValueError("`weight_type` needs `weights`")
        return sample
    weights = sample.take_rows(parse_numbers(roles.weights, table.get_column(roles.weights), table.parse_options))
    if len(invalid := sample.rows[~(weights >= 0)]):
        raise ValueError(f"the weight {roles.weights!r} is missing or negative in row {invalid[0] + 1}")
    sample = sample._replace(weights=weights, weight_type=resolve_weight_type(weight_type, weights))
    return sample.filter_rows(weights > 0, f"whose {roles.weights!r} is 0")


def parse_groups(table: Table, name: str, sample: Sample) -> np.ndarray:
    levels, codes = parse_categories(name, table.get_column(name), table.parse_options)
    codes = sample.take_rows(codes)
    if len(invalid := sample.rows[(levels == MISSING_LEVEL)[codes]]):
        raise ValueError(f"the group {name!r} is missing in row {invalid[0] + 1}")
    return codes


def check_classes(sample: Sample, target: str) -> None:
    """Reject a target that is constant or looks like identifiers, and a last row that looks like a total."""
    classes, count = sample.classes, sample.observation_count
    if len(classes) < 2:
        raise ValueError(f"the target {target!r} has {'one class only' if len(classes) else 'no values'}; it needs two")
    if len(classes) > MAX_CLASSES or (count >= MIN_OBSERVATION_COUNT and 2 * len(classes) > count):
        raise ValueError(
            f"the target {target!r} has {len(classes):,} classes in {count:,.0f} observations; "
            f"the limit is {MAX_CLASSES:,}, and half the observations"
        )
    if count < MIN_OBSERVATION_COUNT:
        return
    totals, last = np.bincount(sample.label_codes, sample.counts), sample.label_codes[-1]
    is_single_row = np.bincount(sample.label_codes) == 1
    is_singleton = is_single_row & (totals <= 1)
    # In a frequency table a class may have one row, and a total is recognised by its count.
    is_total = is_single_row[last] and len(classes) > 2 and 2 * totals[last] == count
    if is_singleton[last] or is_total:
        raise ValueError(
            f"only the last row has {target} = {classes.tolist()[last]!r}. "
            "If it is a total or is truncated, remove it; if not, move it up"
        )
    if is_singleton.any():
        names = format_names(classes[is_singleton].astype(str).tolist())
        warnings.warn(f"classes with one row only, perhaps mistyped: {names}", stacklevel=2)
