"""The properties of the hardware and of the current trace that select a code path."""

import os

import jax

_MAX_SERIAL_CORES = 4  # with more, XLA's parallel products are faster than serial blocks; tuned


def on_accelerator() -> bool:
    """Whether kernels are compiled for a GPU or a TPU."""
    return jax.default_backend() != "cpu"


def has_many_cores() -> bool:
    """Whether an operation that XLA parallelises is faster than a fused loop on one core."""
    return (os.cpu_count() or 1) > _MAX_SERIAL_CORES


def is_concrete(*trees: object) -> bool:
    """Whether no leaf is a tracer."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))
