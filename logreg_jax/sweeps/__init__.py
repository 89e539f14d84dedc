"""Cross-validated sweeps over C and the L1 ratio."""

from logreg_jax.sweeps.api import sweep
from logreg_jax.sweeps.execution.plan import ExecutionPlan
from logreg_jax.sweeps.result import SweepResult

__all__ = ["ExecutionPlan", "SweepResult", "sweep"]
