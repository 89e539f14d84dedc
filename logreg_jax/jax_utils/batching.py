"""Control flow that stays cheap under ``vmap``.

With a batched predicate, ``cond`` runs both branches and ``while_loop`` copies its whole state at every iteration.
Reducing the predicate over the batch avoids both. The caller then masks the elements whose predicate is false.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

_COMPACTION_FACTOR = 4  # the ratio of the batch sizes before and after a compaction; tuned
_MIN_COMPACTED_BATCH_SIZE = 32  # a smaller batch is not compacted; tuned


@custom_vmap
def any_across_batch(predicate: Array) -> Array:
    """Whether ``predicate`` is true for any batch element of any enclosing ``vmap``."""
    return predicate


@any_across_batch.def_vmap
def _any_across_batch_vmap(axis_size: int, in_batched: list[bool], predicates: Array) -> tuple[Array, bool]:
    return any_across_batch(predicates.any(axis=0)), False


def tree_where[Tree](predicate: Array, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(predicate, a, b), if_true, if_false)


def batched_cond[Tree](predicate: Array, true_fun: Callable[[], Tree], false_value: Tree) -> Tree:
    """``true_fun() if predicate else false_value``. The call is skipped if no batch element needs it."""
    return jax.lax.cond(
        any_across_batch(predicate), lambda: tree_where(predicate, true_fun(), false_value), lambda: false_value
    )


def batched_while_loop[Tree](cond_fun: Callable[[Tree], Array], body_fun: Callable[[Tree], Tree], state: Tree) -> Tree:
    """Apply ``body_fun`` to every batch element while ``cond_fun`` is true for any of them."""
    return jax.lax.while_loop(lambda state: any_across_batch(cond_fun(state)), body_fun, state)


def compacting_while_loop[Tree](
    cond_fun: Callable[[Tree], Array], body_fun: Callable[[Tree], Tree], state: Tree
) -> Tree:
    """``batched_while_loop`` for large batches, which drops the finished elements once few are still running.

    Each compaction compiles ``body_fun`` again, so there are at most two. ``cond_fun`` must depend only on the state.
    """
    treedef = jax.tree.structure(state)
    body_jaxpr = jax.make_jaxpr(body_fun)(state)  # exposes the closed-over arrays, which must be compacted too

    def apply_body(constants: list[Array], state: Tree) -> Tree:
        return jax.tree.unflatten(treedef, jax.core.eval_jaxpr(body_jaxpr.jaxpr, constants, *jax.tree.leaves(state)))

    @custom_vmap
    def loop(constants: list[Array], state: Tree) -> Tree:
        return batched_while_loop(cond_fun, functools.partial(apply_body, constants), state)

    @loop.def_vmap
    def loop_vmap(batch_size: int, in_batched: list[Any], constants: list[Array], state: Tree) -> tuple[Tree, Any]:
        axes = [0 if batched else None for batched in in_batched[0]]

        def run_stage(constants: list[Array], state: Tree, stage_size: int) -> Tree:
            can_compact = stage_size >= max(_MIN_COMPACTED_BATCH_SIZE, batch_size // _COMPACTION_FACTOR)
            compacted_size = stage_size // _COMPACTION_FACTOR if can_compact else 0
            batched_body = functools.partial(jax.vmap(apply_body, (axes, 0)), constants)
            state = batched_while_loop(
                lambda state: jax.vmap(cond_fun)(state).sum() > compacted_size, batched_body, state
            )
            if compacted_size == 0:
                return state
            running_indices = jnp.argsort(~jax.vmap(cond_fun)(state))[:compacted_size]

            def run_compacted() -> Tree:
                compacted_constants = [
                    value if axis is None else jnp.take(value, running_indices, 0)
                    for value, axis in zip(constants, axes, strict=True)
                ]
                finished = run_stage(
                    compacted_constants, jax.tree.map(lambda values: values[running_indices], state), compacted_size
                )
                return jax.tree.map(lambda values, updates: values.at[running_indices].set(updates), state, finished)

            return jax.lax.cond(any_across_batch(jax.vmap(cond_fun)(state).any()), run_compacted, lambda: state)

        state = jax.tree.map(
            lambda v, batched: v if batched else jax.lax.broadcast(v, [batch_size]), state, in_batched[1]
        )
        return run_stage(constants, state, batch_size), jax.tree.map(lambda _: True, state)

    return loop(list(body_jaxpr.consts), state)
