"""Utilities over JAX, including every use of its unstable interfaces."""
