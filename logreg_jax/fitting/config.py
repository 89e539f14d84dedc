"""The settings of the compiled part of ``fit``."""

from typing import Any, NamedTuple

from jax import Array

from logreg_jax.jax_utils.sharding import Shards
from logreg_jax.solvers.base import Solver


class FitStaticConfig(NamedTuple):
    """The compile-time constants. Each distinct value compiles a program."""

    n_logits: int
    fit_intercept: bool
    standardize: bool
    history_length: int | None
    shards: Shards
    is_transformed: bool = False  # whether the call is under jit, vmap or grad
    uses_host_callback: bool = False  # for the exact separation test


class FitOptions(NamedTuple):
    """The traced settings: Python numbers outside the program, arrays inside. ``separation`` is a ``Separation``."""

    solver: Solver
    key: Array | None
    tol: Any
    max_iter: Any
    separation: Array | int
