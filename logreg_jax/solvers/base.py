"""The base class of the objects that ``fit`` accepts as ``solver``."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar

from jax import Array

from logreg_jax.losses import log_loss
from logreg_jax.solvers.driver import Method
from logreg_jax.solvers.planner import Workload, select_methods


def static[Value](default: Value) -> Value:
    """A dataclass field that is a compile-time constant."""
    return dataclasses.field(default=default, metadata={"static": True})


class Solver:
    """Subclasses are frozen dataclasses and pytrees, so that numeric fields can be traced. The default is Newton."""

    name: ClassVar[str]
    penalties: ClassVar[tuple[str, ...]] = ("none", "L2", "L1", "elastic net")
    default_tol: ClassVar[float] = 1e-8
    default_max_iter: ClassVar[int] = 200
    uses_raw_features: ClassVar[bool] = False
    loss: Callable[..., Array] = staticmethod(log_loss)

    def get_methods(self, workload: Workload) -> tuple[Method, ...]:
        """The methods that compute Newton steps. Each continues if the previous one stalls."""
        return select_methods(workload).methods
