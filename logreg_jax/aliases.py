"""Type aliases for the inputs that the package accepts. The libraries are imported only if an alias is evaluated."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from jax import Array
from numpy.typing import ArrayLike
lazy from jax.experimental.sparse import BCOO, BCSR
lazy from pandas import DataFrame, Series
lazy from pyarrow import Table
lazy from scipy.sparse import csr_array, sparray, spmatrix
lazy from sklearn.model_selection import BaseCrossValidator

type Features = ArrayLike | Array | DataFrame | sparray | spmatrix | BCOO | BCSR
"""X as a user passes it, of shape (n, d). Polars frames and Arrow tables are accepted too."""

type HostMatrix = np.ndarray | csr_array
"""X after validation."""

type Labels = ArrayLike | Series
"""One class label or group for each row, of any one type."""

type Values = ArrayLike | Series
"""Real numbers: weights, offsets or penalty factors."""

type Folds = int | BaseCrossValidator | Iterable[tuple[Sequence[int], Sequence[int]]]
"""A number of folds, a scikit-learn splitter, or (train, test) pairs of row indices."""

type ClassWeight = Literal["balanced"] | Mapping[object, float]
"""A weight for each label, or weights that give every class the same total."""

type Label = Any
"""One class label, such as a number or a string."""

type PenaltyFactor = Values | Mapping[Any, float]
"""One factor for each feature: by index, or by column label in a Series or a mapping."""

type TableSource = Features | Table | Mapping[str, Any] | str | os.PathLike[str]
"""A data frame, an Arrow table, a dict of columns, a matrix, or the path of a file."""

type ColumnNames = str | int | Iterable[str | int]
"""One column of a table or several, by name or, in a file without a header, by number."""

type PyTree = Any
"""A nested container of arrays."""
