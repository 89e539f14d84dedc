"""Second derivatives of the loss: in the logits, and as a product in θ."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from logreg_jax.design import Design

# Keeps a division by curvature finite where every row is saturated or a column is empty.
MIN_CURVATURE = 1e-25
MAX_BINARY_CURVATURE = 0.25  # ŷ·(1 − ŷ) at ŷ = ½
MAX_SOFTMAX_CURVATURE = 0.5  # bounds the eigenvalues of diag(ŷ) − ŷ·ŷᵀ
_CANCELLATION_ERROR = 100  # of a centred sum of squares, in units of eps times the uncentred sum


class Curvature(NamedTuple):
    """Row i's Hessian in its logits: ``diagonal`` = s·ŷ(1 − ŷ), and −c_k·c_l off it, with ``cross`` c = √s·ŷ."""

    diagonal: Array
    cross: Array | None

    @classmethod
    def from_logits(cls, logits: Array, weights: Array) -> Curvature:
        if len(logits) == 1:
            exp_neg_abs = jnp.exp(-abs(logits))
            return cls(weights[None] * exp_neg_abs / (1 + exp_neg_abs) ** 2, None)
        y_hat = jax.nn.softmax(logits, axis=0)
        # 1 − ŷ rounds to 0 for a nearly certain class, so take the sum of the others.
        is_top = y_hat > 0.5
        complement = jnp.where(is_top, jnp.where(is_top, 0, y_hat).sum(axis=0, keepdims=True), 1 - y_hat)
        return cls(weights[None] * y_hat * complement, jnp.sqrt(weights)[None] * y_hat)

    def matvec(self, dz: Array) -> Array:
        if self.cross is None:
            return self.diagonal * dz
        c = self.cross
        return self.diagonal * dz - c * ((c * dz).sum(axis=0, keepdims=True) - c * dz)


def compute_centred_squares(squares: Array, mean_term: Array) -> Array:
    """``squares - mean_term``, floored at the rounding error of that difference."""
    return jnp.maximum(squares - mean_term, _CANCELLATION_ERROR * jnp.finfo(squares.dtype).eps * squares)


def hessian_vector_product(
    design: Design, curvature: Curvature, v: Array, matmul_precision: str | None = None
) -> Array:
    return design.backward(curvature.matvec(design.forward(v, matmul_precision)), matmul_precision)
