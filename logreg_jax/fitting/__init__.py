"""One fit, as a pure function."""

from logreg_jax.fitting.api import fit
from logreg_jax.fitting.result import Fit
from logreg_jax.fitting.uncertainty import Covariance, covariance
from logreg_jax.fitting.working_problem import to_params

__all__ = ["Covariance", "Fit", "covariance", "fit", "to_params"]
