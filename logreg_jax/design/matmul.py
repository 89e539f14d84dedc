"""Matrix products at a stated precision."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.jax_utils.backend import on_accelerator
from logreg_jax.validation import is_instance_of, is_scipy_sparse

type Matrix = Any
"""A dense array, or a BCOO or BCSR array from ``jax.experimental.sparse``."""


REDUCED_PRECISIONS = {"bfloat16": ("BF16_BF16_F32", 7), "tensorfloat32": ("TF32_TF32_F32", 10)}
"""Reduced-precision operands with float32 accumulation: the dot algorithm, and its mantissa bits."""

_EXPONENT_BITS = 8  # both formats have the exponent range of float32


def _contract(A: Array, B: Array, axes: tuple[int, int], matmul_precision: str | None) -> Array:
    # Accelerators round float32 operands by default. A CPU never does, and "highest" selects slower kernels there.
    precision = "highest" if on_accelerator() else "default"
    if matmul_precision is not None:
        algorithm, mantissa_bits = REDUCED_PRECISIONS[matmul_precision]
        if on_accelerator():
            precision = algorithm
        else:  # emulates the rounding errors, with no speed-up
            A, B = (jax.lax.reduce_precision(operand, _EXPONENT_BITS, mantissa_bits) for operand in (A, B))
    return jnp.tensordot(A, B, axes, precision=precision)


def is_sparse(X: Matrix) -> bool:
    return is_scipy_sparse(X) or is_instance_of(X, "jax.experimental.sparse", "JAXSparse")


def matmul(A: Matrix, B: Array, matmul_precision: str | None = None) -> Array:
    """A @ B."""
    return A @ B if is_sparse(A) else _contract(A, B, (-1, 0), matmul_precision)


def transposed_matmul(A: Matrix, B: Array) -> Array:
    """Aᵀ @ B."""
    return matmul((A.to_bcoo() if hasattr(A, "to_bcoo") else A).T, B)


def matmul_transposed(A: Array, B: Array, matmul_precision: str | None = None) -> Array:
    """A @ Bᵀ: the inner products of the rows of A with the rows of B."""
    return _contract(A, B, (1, 1), matmul_precision)
