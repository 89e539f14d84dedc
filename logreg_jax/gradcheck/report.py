"""The results of a gradient check."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Check(NamedTuple):
    """One comparison, at the coordinate whose error is the largest fraction of its tolerance.

    Attributes:
        name: The quantity and the method of comparison.
        ok: Whether every error is within its tolerance, or None if the check is inconclusive.
        error: The absolute error at ``coordinate``.
        tolerance: The tolerance at ``coordinate``.
        coordinate: A name such as "params.coef[1]". Empty for the Taylor test.
        note: The number of kinks, or the order of the Taylor remainder.

    Examples:
        >>> from logreg_jax.gradcheck import Check
        >>> Check("finite differences", ok=True, error=1.0, tolerance=4.0).severity
        0.25
    """

    name: str
    ok: bool | None
    error: float
    tolerance: float
    coordinate: str = ""
    note: str = ""

    @property
    def severity(self) -> float:
        """``error / tolerance``, or infinity if the error is NaN."""
        return np.inf if np.isnan(self.error) else self.error / self.tolerance if self.tolerance else 0


def check_errors(
    name: str, error: np.ndarray, tolerance: np.ndarray, get_coordinate_name: Callable[[int], str], note: str = ""
) -> Check:
    """Build a ``Check`` that passes if no error exceeds its tolerance. NaN in either array fails it."""
    error, tolerance = abs(error).ravel(), tolerance.ravel() + np.finfo(float).tiny
    with np.errstate(all="ignore"):
        worst_index = int(np.argmax(np.nan_to_num(error / tolerance, nan=np.inf, posinf=np.inf)))
    ok = bool(error[worst_index] <= tolerance[worst_index] and np.isfinite(error[worst_index]))
    return Check(
        name, ok, float(error[worst_index]), float(tolerance[worst_index]), get_coordinate_name(worst_index), note
    )


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The result of ``check_gradient`` or ``check_gradients``. It prints as a table, and its truth value is ``ok``.

    Attributes:
        checks: One ``Check`` for each comparison.
        order: The order in h of the Taylor remainder |f(x + h·v) − f(x) − h·∇f·v|: 2 for a correct gradient, 1 for an
            incorrect one, and NaN if the remainder is below rounding error.

    Examples:
        >>> import jax.numpy as jnp, logreg_jax as lj
        >>> report = lj.check_gradient(lambda w: (w**3).sum(), lambda w: 3 * w**2, jnp.array([1.0, 2.0]))
        >>> report.ok, round(report.order)
        (True, 2)
    """

    checks: tuple[Check, ...]
    order: float

    @property
    def ok(self) -> bool:
        """Whether at least one check passed and none failed."""
        results = {check.ok for check in self.checks}
        return True in results and False not in results

    def __bool__(self) -> bool:
        return self.ok

    @property
    def worst(self) -> Check:
        """The check whose error is the largest fraction of its tolerance, among those that name a coordinate."""
        return max(
            self.checks, key=lambda check: (check.coordinate.startswith("params"), check.ok is False, check.severity)
        )

    def __repr__(self) -> str:
        result_labels = {True: "ok", False: "FAILED", None: "unsure"}
        rows = [("check", "result", "error", "tolerance", "worst coordinate", "")]
        for name, ok, error, tolerance, coordinate, note in self.checks:
            formatted_errors = (f"{error:.1e}", f"{tolerance:.1e}") if coordinate else ("", "")
            rows.append((name, result_labels[ok], *formatted_errors, coordinate, note))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
        conclusion = "Passed." if self.ok else f"Not passed. Worst: {self.worst.name}, at {self.worst.coordinate}."
        return "\n".join([*lines, conclusion])
