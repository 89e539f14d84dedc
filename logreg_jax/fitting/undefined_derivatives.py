"""Derivatives that are NaN for a failed fit, and that leave the other elements of a batch unaffected."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from logreg_jax import design
from logreg_jax.fitting.arguments import Arguments
from logreg_jax.jax_utils.sharding import Shards


def replace_invalid_values(arguments: Arguments, shards: Shards) -> Arguments:
    """Replace invalid values by 1. The status reports them anyway, and a NaN would turn a zero cotangent into NaN."""

    def replace_invalid(values: Any, is_valid: Callable[[Array], Array] = jnp.isfinite) -> Any:
        return None if values is None else jnp.where(is_valid(values), values, 1)

    def is_non_negative(values: Array) -> Array:
        return (values >= 0) & (values < jnp.inf)

    X = arguments.X
    return arguments._replace(
        X=X.map_entries(lambda values, _: replace_invalid(values))
        if isinstance(X, design.SparseMatrix)
        else replace_invalid(X),
        C=replace_invalid(arguments.C, lambda C: C > 0),
        l1_ratio=replace_invalid(arguments.l1_ratio, lambda ratio: (ratio >= 0) & (ratio <= 1)),
        sample_weight=replace_invalid(
            arguments.sample_weight, lambda s: is_non_negative(s) & shards.max((s > 0).any())
        ),
        offset=replace_invalid(arguments.offset),
        penalty_factor=replace_invalid(arguments.penalty_factor, is_non_negative),
    )


@jax.custom_jvp
def mark_derivative_undefined(output: Array, inputs: Any, is_undefined: Array) -> Array:
    """``output``, whose derivative in every leaf of ``inputs`` is NaN if ``is_undefined``.

    A zero cotangent still gives zero, so that the caller can mask a failed fit.
    """
    return output


def _mark_derivative_undefined_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    output, is_undefined = mark_derivative_undefined(*primals), primals[2]
    output_tangent, input_tangents, _ = tangents
    zeros = jnp.zeros_like(output)
    varying = [leaf for leaf in jax.tree.leaves(input_tangents) if not isinstance(leaf, SymbolicZero)]
    total = sum((leaf.sum().astype(output.dtype) for leaf in varying if leaf.dtype != jax.dtypes.float0), zeros)
    # Multiplying by NaN would turn a zero cotangent into NaN. A linear solve lets each mode have a rule of its own.
    undefined = jax.lax.custom_linear_solve(
        lambda tangent: tangent,
        total,
        solve=lambda _, tangent: jnp.where(is_undefined, jnp.nan, zeros),
        transpose_solve=lambda _, cotangent: jnp.where(is_undefined & (cotangent != 0), jnp.nan, zeros),
    )
    return output, undefined if isinstance(output_tangent, SymbolicZero) else undefined + output_tangent


mark_derivative_undefined.defjvp(_mark_derivative_undefined_jvp, symbolic_zeros=True)
