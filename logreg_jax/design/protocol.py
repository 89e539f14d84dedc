"""The interface through which solvers access the data."""

from collections.abc import Callable
from typing import Protocol

from jax import Array

from logreg_jax.jax_utils.sharding import Shards


class Columns(Protocol):
    """Access to the design matrix by single columns u, for use in a ``fused_fori_loop``."""

    def sum_column(self, j: Array, term_fun: Callable[..., Array], *vectors: Array) -> Array:
        """Σ term_fun(u_i, *(vector[i] for each vector)) over the rows i. ``term_fun`` must be 0 where u_i is."""

    def add_column(self, j: Array, coefficient: Array, vector: Array) -> Array:
        """vector + coefficient·u."""


class Design(Protocol):
    """The design matrix U, of shape (n, p): centred and scaled features, then the intercept's column."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def shards(self) -> Shards:
        """The row sharding. n counts this device's rows, and only ``backward`` sums across devices."""

    def forward(self, theta: Array, matmul_precision: str | None = None) -> Array:
        """θ·Uᵀ: from (K, p) to (K, n)."""

    def backward(self, logit_gradients: Array, matmul_precision: str | None = None) -> Array:
        """logit_gradients·U: from (K, n) to (K, p)."""

    def squared(self) -> Design:
        """The matrix of squared entries."""

    def take_rows(self, indices: Array) -> Array:
        """Rows as a dense (len(indices), p) array. An out-of-bounds index gives arbitrary finite values."""

    def take_columns(self, indices: Array) -> Array:
        """Columns as a dense (len(indices), n) array."""

    def get_columns(self) -> Columns: ...
