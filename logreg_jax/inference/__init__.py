"""Standard errors and intervals: Wald inference for an unpenalised fit, and the bootstrap for any fit."""

from logreg_jax.inference.resampling import Bootstrap, bootstrap
from logreg_jax.inference.wald import Inference, WaldTest, compute_inference

__all__ = ["Bootstrap", "Inference", "WaldTest", "bootstrap", "compute_inference"]
