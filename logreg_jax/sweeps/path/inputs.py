"""The static configuration and the traced inputs of a path."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from logreg_jax import design
from logreg_jax.jax_utils.sharding import Shards
from logreg_jax.solvers.driver import Method
from logreg_jax.solvers.newton.stored_hessian import StoredHessian
from logreg_jax.solvers.problem import HessianPool, Problem, build_problem
from logreg_jax.sweeps.scoring import Scorer


class Stage(NamedTuple):
    """A method and a precision with which to fit grid points.

    Attributes:
        method: Computes the Newton steps.
        dtype: Of the products with X.
        rotate: Whether X is rotated to its principal axes.
        is_final_fallback: Whether the stage continues past a failed grid point, and tests for separation.
        screened_column_count: The number of columns that screening keeps, or None for all.
        block_rows: As in ``Problem``.
    """

    method: Method
    dtype: DTypeLike
    rotate: bool
    is_final_fallback: bool = False
    screened_column_count: int | None = None
    block_rows: int | None = None

    @property
    def is_pooled(self) -> bool:
        return isinstance(self.method, StoredHessian) and self.method.is_pooled

    @property
    def is_screened(self) -> bool:
        return self.screened_column_count is not None

    @property
    def tracks_drift(self) -> bool:
        return isinstance(self.method, StoredHessian) and self.method.refresh_interval > 1

    @property
    def predicts_l1_solution(self) -> bool:
        """Whether each start is refined on the stored Hessian. In a working set that costs as much as it saves."""
        method = self.method
        return isinstance(method, StoredHessian) and method.working_set is None and not method.uses_fista

    @property
    def name(self) -> str:
        columns = " on principal axes" if self.rotate else " on screened columns" if self.is_screened else ""
        precision = getattr(self.method, "matmul_precision", None)
        return f"{self.method.name}{columns} in {jnp.dtype(self.dtype)}" + (f" and {precision}" if precision else "")


class PathStaticConfig(NamedTuple):
    """Each distinct value compiles a program."""

    stage: Stage
    n_logits: int
    fit_intercept: bool
    scorers: tuple[Scorer, ...]
    keep_params: bool
    is_accelerator: bool
    shards: Shards


type InputArray = Any  # a NumPy array until the batch is placed on its devices, and then a JAX array


class SharedInputs(NamedTuple):
    """The same for every batch element. ``exact_design`` is the original X in float64, if a score needs it."""

    design: design.Design
    transform: design.FeatureTransform
    y: InputArray
    offset: InputArray | None
    penalty_factor: InputArray
    exact_design: design.Design | None


class FoldInputs(NamedTuple):
    """One batch element: a fold and an L1 ratio.

    Attributes:
        weights: Of the training rows, divided by ``max_weight``.
        frequencies: The weights without class weights, if the features are standardised.
        held_out: Row indices, padded with n at a ``held_out_weights`` of 0.
        l1_ratio: None for pure L2.
        has_optimum: Whether an optimum is known to exist at a finite C, and at C = inf.
    """

    weights: InputArray
    frequencies: InputArray | None
    max_weight: InputArray
    held_out: InputArray
    held_out_weights: InputArray
    pool: HessianPool | None
    l1_ratio: InputArray | None
    has_optimum: InputArray


class BlockLimits(NamedTuple):
    """A block fits only its first ``C_count`` Cs, so that blocks of any length share one program."""

    C_count: Array | int
    tol: Array | float
    max_iter: Array | int


def build_fold_problem(config: PathStaticConfig, shared: SharedInputs, fold: FoldInputs) -> Problem:
    """The fold's problem without its penalty."""
    problem = build_problem(shared.design, shared.y, config.n_logits, fold.weights, shared.offset)
    return problem._replace(pool=fold.pool, block_rows=config.stage.block_rows)


def compute_fold_penalty_scale(shared: SharedInputs, fold: FoldInputs) -> Array:
    standardize = fold.frequencies is not None
    return design.compute_penalty_scale(shared.design, shared.transform, fold.frequencies, standardize)  # type: ignore[arg-type]
