"""Gradient checks, of the package's closed forms and of a user's function."""

from logreg_jax.gradcheck.builtin import check_gradients
from logreg_jax.gradcheck.custom import check_gradient
from logreg_jax.gradcheck.report import Check, Report

__all__ = ["Check", "Report", "check_gradient", "check_gradients"]
