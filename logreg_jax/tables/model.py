"""A fitted estimator, with the recipe that converts a table to its features."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
lazy import pandas

from logreg_jax.aliases import Label, TableSource
from logreg_jax.estimators import LogisticRegression
from logreg_jax.sweeps import SweepResult
from logreg_jax.tables.readers.dispatch import load_table
from logreg_jax.tables.recipe import Recipe
from logreg_jax.tables.table import ReadOptions, Table, get_default_name
from logreg_jax.tables.training_data import to_strings


@dataclasses.dataclass(frozen=True, eq=False)
class TableModel:
    """A model that predicts from tables. ``fit_table`` and ``sweep_table`` return it, and the command line saves it.

    Attributes:
        target: The name of the column of labels.
        recipe: The conversion from columns to features. ``recipe.feature_names`` names ``estimator.coef_``.
        estimator: The fit to all training rows.
        sweep: The cross-validation results, or None.
        row_count: The number of training rows. None in format 1.
        feature_scales: The features' weighted standard deviations, if they were standardised for the penalty.

    Examples:
        >>> import logreg_jax as lj
        >>> table = {"x": [0, 0, 1, 1], "y": [1, 0, 1, 0], "n": [10, 40, 30, 20]}
        >>> model = lj.fit_table(table, weights="n", penalty=None)
        >>> model.target, model.recipe.feature_names
        ('y', ['x'])
    """

    target: str
    recipe: Recipe
    estimator: LogisticRegression
    sweep: SweepResult | None
    row_count: int | None = None
    feature_scales: np.ndarray | None = None

    @property
    def weight_type(self) -> str | None:
        """Either "frequency" or "sampling", or None without weights."""
        return self.estimator.weight_type

    @property
    def classes(self) -> np.ndarray:
        """The sorted distinct labels, of shape (K,)."""
        return self.estimator.classes_

    def predict_proba(
        self,
        data: TableSource,
        *,
        na: str | float | Iterable[str | float] | None = None,
        decimal: str | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
    ) -> np.ndarray:
        """Predict the probability of each of ``classes``.

        Args:
            data: A pandas or polars data frame, an Arrow table, a path or a matrix. Columns are matched by name.
            na, decimal, delimiter: As in ``fit_table``.
            header: Whether a file has a header row. By default, whether the training file had one.

        Returns:
            An array of shape (rows, classes).

        Raises:
            ValueError: If a column is absent, or a cell cannot be parsed.
            OSError: If the file cannot be opened.

        Examples:
            >>> import logreg_jax as lj
            >>> table = {"x": [0, 0, 1, 1], "y": [1, 0, 1, 0], "n": [10, 40, 30, 20]}
            >>> model = lj.fit_table(table, weights="n", penalty=None)
            >>> model.predict_proba({"x": [0, 1]}).round(3).tolist()
            [[0.8, 0.2], [0.4, 0.6]]
        """
        columns = self.recipe.columns
        header = self.recipe.column_count is None if header is None else header
        # Without a header, names are known only after the columns are counted, so none has its type inferred.
        text_names = [column.name for column in columns if column.levels] if header else None
        names = [column.name for column in columns]
        table = load_table(data, ReadOptions(names, text_names, delimiter, header, decimal, (*to_strings(na),)))
        return self.estimator.predict_proba(self.recipe.transform(self._align_columns(table)))

    def predict(self, data: TableSource, **read_options: Any) -> np.ndarray:
        """Predict the most probable label of each row.

        Args:
            data: As in ``predict_proba``.
            **read_options: The keyword arguments of ``predict_proba``.

        Returns:
            Elements of ``classes``, of shape (rows,).

        Raises:
            ValueError: If a column is absent, or a cell cannot be parsed.
            OSError: If the file cannot be opened.

        Examples:
            >>> import logreg_jax as lj
            >>> table = {"x": [0, 0, 1, 1], "y": [1, 0, 1, 0], "n": [10, 40, 30, 20]}
            >>> model = lj.fit_table(table, weights="n", penalty=None)
            >>> model.predict({"x": [0, 1]}).tolist()
            [0, 1]
        """
        return self.classes[self.predict_proba(data, **read_options).argmax(axis=1)]

    def summary(self, covariance: str | None = None, level: float = 0.95, reference: Label = None) -> pandas.DataFrame:
        """Tabulate the coefficients of an unpenalised fit, with their standard errors, tests and intervals.

        Args:
            covariance: "classical", "sandwich" or "cluster"; by default as in ``Inference.summary``.
            level: The confidence level of the intervals.
            reference: The class that the others are compared with; by default the first.

        Returns:
            A data frame with a row for each term, as ``Inference.summary`` describes.

        Raises:
            ValueError: If an argument is invalid.

        Examples:
            >>> import logreg_jax as lj
            >>> table = {"x": [0, 0, 1, 1], "y": [1, 0, 1, 0], "n": [10, 40, 30, 20]}
            >>> model = lj.fit_table(table, weights="n", penalty=None)
            >>> model.summary()["odds_ratio"].round(2).tolist()
            [0.25, 6.0]
        """
        return self.estimator.summary(covariance, level, reference)

    def test_categories(self, covariance: str | None = None) -> pandas.DataFrame:
        """Test each categorical column of an unpenalised fit, by a joint Wald test of its levels.

        Args:
            covariance: As in ``Inference.summary``.

        Returns:
            A data frame with ``statistic``, ``df`` and ``p_value``, indexed by column name.

        Raises:
            ValueError: If ``covariance`` is invalid.

        Examples:
            >>> import logreg_jax as lj
            >>> table = {"x": ["a", "a", "b", "b"], "y": [1, 0, 1, 0], "n": [10, 40, 30, 20]}
            >>> lj.fit_table(table, weights="n", penalty=None).test_categories()["statistic"].round(2).tolist()
            [15.41]
        """
        tests = {
            column.name: self.estimator.inference_.test_terms(column.feature_names, covariance)
            for column in self.recipe.columns
            if column.levels
        }
        return pandas.DataFrame(
            list(tests.values()), pandas.Index(list(tests), name="column"), ["statistic", "df", "p_value"]
        )

    def _align_columns(self, table: Table) -> Table:
        """Number the columns of a file without a header as in the training file, whose target it may lack."""
        if table.has_header or (expected_count := self.recipe.column_count) is None:
            return table
        names = [get_default_name(index + 1) for index in range(expected_count)]
        if len(table.names) not in (expected_count, expected_count - 1):
            raise ValueError(
                f"the file has {len(table.names)} columns and no header; "
                f"expected {expected_count}, or {expected_count - 1} without the target"
            )
        if len(table.names) < expected_count:
            names.remove(self.target)
        return table._replace(names=names)
