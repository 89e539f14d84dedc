"""Converts a training table to a recipe, a feature matrix and labels."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.aliases import ColumnNames, TableSource
from logreg_jax.design import Matrix
from logreg_jax.host.dataset import Dataset
from logreg_jax.tables.readers.dispatch import load_table
from logreg_jax.tables.recipe import UNSEEN_CODE, Recipe
from logreg_jax.tables.sample import ColumnRoles, Sample, check_classes, parse_groups, select_sample
from logreg_jax.tables.schema_inference import encode_features, parse_features
from logreg_jax.tables.table import ReadOptions, Table, format_names

_DEFAULT_TARGET = "y"


class TrainingData(NamedTuple):
    """``missing_masks`` maps the index of a column's first feature to the rows in which it was imputed."""

    target: str
    recipe: Recipe
    dataset: Dataset
    weight_type: str | None  # None without weights
    missing_masks: dict[int, np.ndarray]
    has_all_rows: bool

    @property
    def X(self) -> Matrix:
        return self.dataset.X

    @property
    def y(self) -> np.ndarray:
        return self.dataset.classes[self.dataset.y]


def to_strings(values: Any) -> list[str]:
    """None, one value or several, as a list of stripped strings."""
    if values is None:
        return []
    is_single = isinstance(values, str) or not isinstance(values, Iterable)
    return [str(value).strip() for value in ([values] if is_single else values)]


def _encode_sparse(table: Table, roles: ColumnRoles, sample: Sample) -> tuple[Recipe, Matrix]:
    if roles.features or roles.drop:
        raise ValueError("`features` and `drop` need a table with named columns")
    if not table.matrix.nnz:
        raise ValueError("every feature is zero")
    recipe = Recipe(indices=np.unique(table.matrix.indices))
    return recipe, sample.take_rows(recipe.transform(table))


def _drop_incomplete_rows(table: Table, roles: ColumnRoles, sample: Sample) -> tuple[ColumnRoles, Sample]:
    """Also drops the columns that are not features, since their missing values were not counted."""
    masks = {column.name: column.missing_mask for column in parse_features(table, roles, sample)}
    is_incomplete = functools.reduce(np.logical_or, masks.values())
    names = format_names([name for name, mask in masks.items() if mask.any()])
    if is_incomplete.all():
        raise ValueError(f"`drop_incomplete` leaves no rows. Values are missing in {names}")
    sample = sample.filter_rows(~is_incomplete, f"with missing values in {names}")
    check_classes(sample, roles.target)
    return roles._replace(drop=[name for name in table.names if name not in masks]), sample


def load_training_data(
    source: TableSource,
    target: str | int | None = None,
    *,
    features: ColumnNames | None = None,
    drop: ColumnNames | None = None,
    categorical: ColumnNames | None = None,
    weights: str | int | None = None,
    weight_type: str | None = None,
    groups: str | int | None = None,
    drop_incomplete: bool = False,
    na: str | float | Iterable[str | float] | None = None,
    decimal: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    full_rank: bool = False,
) -> TrainingData:
    """The arguments are those of ``fit_table``. With ``full_rank``, features are encoded for an unpenalised fit."""
    for parameter, name in {"target": target, "weights": weights, "groups": groups}.items():
        if not isinstance(name, str | int | np.integer | None):
            raise ValueError(f"`{parameter}` must be the name of a column, got a {type(name).__name__}")
    roles = ColumnRoles(
        _DEFAULT_TARGET if target is None else str(target).strip(),
        to_strings(features),
        to_strings(drop),
        to_strings(categorical),
        None if weights is None else str(weights),
        None if groups is None else str(groups),
    )
    text_names = roles.categorical + to_strings(groups)
    table = load_table(source, ReadOptions([roles.target], text_names, delimiter, header, decimal, (*to_strings(na),)))
    if target is None and _DEFAULT_TARGET not in table.names:
        raise ValueError(f"name the column of labels with `target`; the columns are {format_names(table.names, 20)}")
    roles = roles._replace(target=table.names[table.get_column_indices([roles.target])[0]])
    sample = select_sample(table, roles, weight_type)
    check_classes(sample, roles.target)

    missing_masks = {}
    if table.matrix is not None:
        recipe, X = _encode_sparse(table, roles, sample)
    else:
        if drop_incomplete:
            roles, sample = _drop_incomplete_rows(table, roles, sample)
        columns, values = zip(*encode_features(parse_features(table, roles, sample), sample, full_rank), strict=True)
        recipe = Recipe(
            columns,
            decimal=table.parse_options.decimal,
            missing=table.parse_options.missing,
            durations_in_seconds=True,
            column_count=None if table.has_header else len(table.names),
        )
        X = recipe.build_matrix(list(values))
        for offset, column, cells in zip(recipe.feature_offsets.tolist(), columns, values, strict=False):
            if (mask := cells == UNSEEN_CODE if column.levels else np.isnan(cells)).any():
                missing_masks[offset] = mask
    dataset = Dataset(
        X,
        sample.label_codes.astype(np.int32),
        sample.classes,
        np.ones(X.shape[0]) if sample.weights is None else sample.weights,
        offset=None,
        feature_names=tuple(recipe.feature_names),
        weight_type=sample.weight_type or "frequency",
        groups=None if roles.groups is None else parse_groups(table, roles.groups, sample),
    )
    return TrainingData(roles.target, recipe, dataset, sample.weight_type, missing_masks, X.shape[0] == table.row_count)
