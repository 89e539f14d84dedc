"""Runs the command as ``python -m logreg_jax.cli``."""

from logreg_jax.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
