"""Solvers: one driver loop, and one file for each algorithm. These classes can be passed to ``fit``."""

from logreg_jax.solvers.named.gradient_descent import GradientDescent
from logreg_jax.solvers.named.lbfgs import LBFGS
from logreg_jax.solvers.named.liblinear import Liblinear
from logreg_jax.solvers.named.newton_cg import NewtonCG
from logreg_jax.solvers.named.newton_cholesky import NewtonCholesky
from logreg_jax.solvers.named.optimizer import Optax
from logreg_jax.solvers.named.sag import SAG
from logreg_jax.solvers.named.saga import SAGA

__all__ = ["LBFGS", "SAG", "SAGA", "GradientDescent", "Liblinear", "NewtonCG", "NewtonCholesky", "Optax"]
