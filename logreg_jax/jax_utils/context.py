"""Propagates JAX's thread-local configuration to another thread."""

import contextlib
from collections.abc import Callable

import jax
from jax._src.config import config_states  # JAX has no public list of its settings' context managers


def bind_jax_context(function: Callable[[], None]) -> Callable[[], None]:
    """``function``, run under the mesh and the settings that the calling thread has now."""
    values = {name: state.value for name, state in config_states.items()}
    mesh = jax.sharding.get_mesh()

    def call_in_context() -> None:
        with contextlib.ExitStack() as stack:
            for name, value in values.items():
                if config_states[name].value != value:
                    stack.enter_context(config_states[name](value))
            stack.enter_context(jax.set_mesh(None if mesh.empty else mesh))
            function()

    return call_in_context
