"""The ``logreg-jax`` command."""

from logreg_jax.cli.main import main

__all__ = ["main"]
