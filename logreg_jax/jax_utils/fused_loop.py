"""Loops with a few operations per iteration, which are fast on a CPU only as a single compiled kernel.

They cannot be batched or differentiated, so callers wrap them in custom rules.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

from logreg_jax.jax_utils.backend import on_accelerator


def fused_fori_loop[Tree](count: Array | int, body_fun: Callable[[Array, Tree], Tree], state: Tree) -> Tree:
    """``fori_loop``, annotated so that XLA does not launch a kernel for each operation, which takes 50 times as long.

    XLA ignores the annotation if an iteration writes to two long arrays, unless one write depends on the other.
    """

    def loop(lower: Array) -> Tree:
        return jax.lax.fori_loop(lower, jnp.uint32(count), body_fun, state)

    if on_accelerator():
        return loop(jnp.uint32(0))
    loop_jaxpr, shapes = jax.make_jaxpr(loop, return_shape=True)(jnp.uint32(0))
    kernel = jax.jit(functools.partial(jax.core.eval_jaxpr, loop_jaxpr.jaxpr))
    outputs = kernel(*jax.lax.optimization_barrier((loop_jaxpr.consts, jnp.uint32(0))))
    annotated = [set_xla_metadata(output, xla_cpu_small_call="true", inlineable="false") for output in outputs]
    return jax.tree.unflatten(jax.tree.structure(shapes), annotated)


def get_element(array: Array, *index: Array | int) -> Array:
    """``array[index]``, without the normalisation of negative indices."""
    start = [jnp.uint32(i) for i in (*index, *[0] * (array.ndim - len(index)))]
    trailing_shape = array.shape[len(index) :]
    return jax.lax.dynamic_slice(array, start, (1,) * len(index) + trailing_shape).reshape(trailing_shape)


def set_element(array: Array, i: Array | int, value: Array) -> Array:
    """``array.at[i].set(value)``, without the normalisation of negative indices."""
    return jax.lax.dynamic_update_index_in_dim(array, value, jnp.uint32(i), 0)


def find_nonzero_indices(mask: Array) -> tuple[Array, Array]:
    """The indices at which ``mask`` is true, padded to its length, and their count."""

    def append_index(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        indices, count = state
        return set_element(indices, count, j), count + get_element(mask, j)

    return fused_fori_loop(len(mask), append_index, (jnp.zeros(len(mask), jnp.uint32), jnp.uint32(0)))
