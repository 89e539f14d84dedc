"""The only code that multiplies by X."""

from logreg_jax.design.dense import DenseDesign
from logreg_jax.design.matmul import REDUCED_PRECISIONS, Matrix, is_sparse, matmul, matmul_transposed, transposed_matmul
from logreg_jax.design.protocol import Columns, Design
from logreg_jax.design.scipy_matrices import as_jax, as_scipy, stack_rows
from logreg_jax.design.sparse import SparseMatrix
from logreg_jax.design.sparse_gram import compute_half_gram, estimate_sparse_gram_cost
from logreg_jax.design.transform import FeatureTransform, build_design, compute_moments, compute_penalty_scale

__all__ = [
    "REDUCED_PRECISIONS",
    "Columns",
    "DenseDesign",
    "Design",
    "FeatureTransform",
    "Matrix",
    "SparseMatrix",
    "as_jax",
    "as_scipy",
    "build_design",
    "compute_half_gram",
    "compute_moments",
    "compute_penalty_scale",
    "estimate_sparse_gram_cost",
    "is_sparse",
    "matmul",
    "matmul_transposed",
    "stack_rows",
    "transposed_matmul",
]
