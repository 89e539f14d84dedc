"""The termination status of a fit."""

import enum


class Status(enum.IntEnum):
    """The reason that a fit terminated. A member compares equal to its integer in a result's ``status`` array.

    Attributes:
        CONVERGED: The residual is within ``tol``, and the optimality test passed.
        MAX_ITER: ``max_iter`` was reached first.
        STALLED: Rounding error or divergence stopped progress.
        NO_FINITE_OPTIMUM: Unpenalised terms separate the data, or a class has no rows.
        INVALID_INPUT: An argument is NaN, infinite or out of range. The parameters are NaN.

    Examples:
        >>> import logreg_jax as lj
        >>> lj.Status(1).name, lj.Status.CONVERGED == 0
        ('MAX_ITER', True)
    """

    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 2
    NO_FINITE_OPTIMUM = 3
    INVALID_INPUT = 4

    @property
    def message(self) -> str:
        """A description of the status, with the remedy if there is one."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "The residual is within the tolerance.",
    Status.MAX_ITER: "The iteration limit was reached before convergence. Raise max_iter, or lower C.",
    Status.STALLED: "Rounding error or divergence stopped progress. Use a lower C or a lower learning rate.",
    Status.NO_FINITE_OPTIMUM: (
        "There is no finite optimum, because of separation: unpenalised terms predict some rows perfectly, or a "
        "class has no rows. Penalise every feature with a finite C, or remove the separating ones."
    ),
    Status.INVALID_INPUT: "An input is NaN, infinite or out of range. Call fit outside jit and vmap to learn which.",
}


def get_retry_statuses(has_explicit_max_iter: bool) -> tuple[Status, ...]:
    """The failures that the robust method repeats. A limit that the caller set is final."""
    return (Status.STALLED,) if has_explicit_max_iter else (Status.STALLED, Status.MAX_ITER)
