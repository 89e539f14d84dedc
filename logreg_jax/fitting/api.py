"""``fit``: validates the arguments, runs the compiled program, and reports a failure on concrete values."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from logreg_jax import validation
from logreg_jax.aliases import Features, Values
from logreg_jax.design import is_sparse
from logreg_jax.fitting.arguments import Arguments, prepare_arguments
from logreg_jax.fitting.config import FitOptions, FitStaticConfig
from logreg_jax.fitting.kernel import run_fit
from logreg_jax.fitting.result import Fit
from logreg_jax.fitting.separation import detect_before_fit
from logreg_jax.jax_utils.backend import is_concrete
from logreg_jax.jax_utils.sharding import Shards
from logreg_jax.model import Params
from logreg_jax.solvers.planner import ROBUST_MAX_ITER
from logreg_jax.solvers.registry import Robust, SolverLike, resolve_solver
from logreg_jax.solvers.status import Status, get_retry_statuses


def fit(
    X: Features,
    y: ArrayLike,
    *,
    C: ArrayLike = 1.0,
    l1_ratio: ArrayLike = 0.0,
    n_classes: int | None = None,
    sample_weight: Values | None = None,
    offset: Values | None = None,
    penalty_factor: Values | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    solver: SolverLike = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
    init: Params | None = None,
    key: Array | None = None,
    record: bool = False,
) -> Fit:
    """Fit a logistic regression, by minimising C·Σ s·loss + r(w).

    The loss is the log loss of the logits w·x + b + offset, s is ``sample_weight``, and the penalty is
    r(w) = (1 − ρ)/2·‖w‖² + ρ·‖w‖₁ with ρ = ``l1_ratio``. The features need no scaling.

    It composes with ``jit``, ``vmap`` and ``grad``; derivatives are those of the optimum, by implicit differentiation.
    On concrete values, invalid input raises and a failed fit warns. Under a transformation both are reported in
    ``Fit.status``, and invalid input gives NaN parameters.

    Args:
        X: Features, (n, d): an array, a data frame, or a JAX or SciPy sparse matrix. A dense JAX array may be
            sharded by rows.
        y: Labels 0 to K − 1, (n,), or probabilities: (n,) in [0, 1], or (n, K).
        C: The inverse strength of the penalty, a positive scalar. ``inf`` means no penalty.
        l1_ratio: A scalar: 0 for L2, 1 for L1, and the elastic net between.
        n_classes: K. Required when ``y`` is traced.
        sample_weight: Frequencies, (n,): a weight of 3 is three copies of the row.
        offset: Added to the logits: (n,) for two classes, and otherwise (n, K).
        penalty_factor: Multiplies each feature's penalty, (d,). 0 leaves a feature unpenalised. A labelled
            Series is aligned with the columns of X.
        fit_intercept: If false, the intercept is 0.
        standardize: Penalise as if each feature had variance 1. Coefficients stay in the units of X.
        solver: "auto", which chooses a Newton method from the shapes; "gd", "lbfgs", "newton-cg",
            "newton-cholesky", "liblinear", "sag" or "saga"; an optax optimiser; or an object from ``solvers``.
        tol: The residual at which to stop. The default is 1e-8 for Newton methods and 1e-6 for others. It is raised
            to the smallest value that the dtype resolves.
        max_iter: The maximum number of steps or epochs. The default depends on the solver, and is 200 for Newton
            methods.
        init: The initial parameters, with the shapes of the result's. Newton methods ignore a start whose objective
            is higher than that of zero coefficients.
        key: A JAX random key, for the solvers that sample rows.
        record: Whether to store the objective and residual of every step in ``Fit.history``.

    Returns:
        A ``Fit``. Its ``params.coef`` has shape (d,) for two classes, and otherwise (K, d).

    Raises:
        ValueError: If a shape or a concrete value is invalid, if ``solver`` does not support the penalty, or if ``y``
            holds traced labels and ``n_classes`` is None.

    Examples:
        >>> import jax.numpy as jnp
        >>> import logreg_jax as lj
        >>> X, y = jnp.array([[0.0], [0.0], [1.0], [1.0]]), jnp.array([1, 0, 1, 0])
        >>> counts = jnp.array([1, 4, 3, 2])
        >>> result = lj.fit(X, y, sample_weight=counts, C=jnp.inf)
        >>> bool(result.converged), round(float(jnp.exp(result.params.coef[0])), 3)
        (True, 6.0)

    References:
        Zou and Hastie, "Regularization and variable selection via the elastic net", 2005.

        Lee, Sun and Saunders, "Proximal Newton-type methods for minimizing composite functions", 2014.

        Blondel et al., "Efficient and Modular Implicit Differentiation", 2022.
    """
    if isinstance(key, int):
        raise ValueError(f"key must be a JAX key, such as jax.random.key({key}), got the integer {key}")
    validation.check_tolerance(tol)
    if is_concrete(max_iter):
        validation.check_count("max_iter", max_iter)
    arguments = Arguments(
        X=X,
        y=y,
        C=C,
        l1_ratio=l1_ratio,
        sample_weight=sample_weight,
        offset=offset,
        penalty_factor=penalty_factor,
        init=init,
    )
    arguments, n_logits = prepare_arguments(arguments, n_classes)
    solver = resolve_solver(solver, arguments.C, arguments.l1_ratio, (n_logits, len(arguments.penalty_factor) + 1))
    if "L1" not in solver.penalties:
        arguments = arguments._replace(l1_ratio=None)  # a nonzero l1_ratio is accepted here only with C=inf
    retry_statuses = get_retry_statuses(max_iter is not None)
    retry_max_iter = ROBUST_MAX_ITER if max_iter is None else max_iter
    tol = solver.default_tol if tol is None else tol
    max_iter = solver.default_max_iter if max_iter is None else max_iter
    if record and not is_concrete(max_iter):
        raise ValueError("max_iter cannot be traced with record=True, since it is the length of the history")
    shards = Shards.from_array(arguments.X)
    if shards.axis and solver.uses_raw_features:
        raise ValueError(
            f"solver {solver.name!r} does not take an X that is sharded by rows; Newton methods and lbfgs do"
        )
    config = FitStaticConfig(
        n_logits=n_logits,
        fit_intercept=bool(fit_intercept),
        standardize=bool(standardize),
        history_length=int(max_iter) + 1 if record else None,
        shards=shards,
    )
    options = FitOptions(
        solver=solver,
        key=key,
        tol=tol if isinstance(tol, jax.Array) else float(tol),  # type: ignore[arg-type]
        max_iter=max_iter if isinstance(max_iter, jax.Array) else float(max_iter),
        separation=int(detect_before_fit(arguments, n_logits, config.fit_intercept)),
    )
    result = run_fit(config, arguments, options)
    if is_concrete(result, arguments):
        can_retry = solver.name == "auto" and not record and result.objective.dtype == jnp.float64
        if can_retry and int(result.status) in retry_statuses:
            options = options._replace(solver=Robust(), max_iter=float(retry_max_iter))
            result = run_fit(config, arguments._replace(init=None), options)
        _report_status(Status(int(result.status)), arguments, n_logits)
    return result


def _report_status(status: Status, arguments: Arguments, n_logits: int) -> None:
    if status == Status.INVALID_INPUT:
        validation.enforce_constraints(arguments.get_constraints(n_logits))
        constraints = validation.validate_finite("X", arguments.X_values)
        # An index into a sparse matrix's stored entries would mean nothing to the caller.
        validation.enforce_constraints(
            each._replace(values=None) if is_sparse(arguments.X) else each for each in constraints
        )
        raise ValueError(f"X or another argument holds a value too large for {jnp.result_type(float)}")
    if status != Status.CONVERGED:
        may_need_float64 = status != Status.NO_FINITE_OPTIMUM and jnp.result_type(float) != jnp.float64
        advice = " If float32 is the cause, use `with jax.enable_x64(True):`." if may_need_float64 else ""
        validation.warn_unconverged(f"The fit did not converge. {status.message}{advice}", stacklevel=4)
