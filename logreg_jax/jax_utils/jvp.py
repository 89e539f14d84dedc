"""Support for custom derivative rules."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero


def jvp_with_symbolic_zeros(function: Callable[..., Array], primals: Any, tangents: Any) -> tuple[Array, Array]:
    """``jax.jvp`` that skips symbolic zeros, so that nothing the size of X is built unless X itself varies."""
    leaves, treedef = jax.tree.flatten(primals)
    nonzero_tangents = {
        i: tangent for i, tangent in enumerate(jax.tree.leaves(tangents)) if not isinstance(tangent, SymbolicZero)
    }

    def call_with_varying(varying_leaves: dict[int, Array]) -> Array:
        return function(*jax.tree.unflatten(treedef, [varying_leaves.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(call_with_varying, ({i: leaves[i] for i in nonzero_tangents},), (nonzero_tangents,))
