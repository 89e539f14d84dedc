"""Chooses a method from the problem's structure, by counting multiply-adds."""

from typing import NamedTuple

from logreg_jax.solvers.driver import Method
from logreg_jax.solvers.linalg.hessians import estimate_hessian_cost
from logreg_jax.solvers.newton.column_descent import ColumnDescent
from logreg_jax.solvers.newton.matrix_free import MatrixFree
from logreg_jax.solvers.newton.stored_hessian import StoredHessian

# Costs are in multiply-adds.
_LOGIT_COST = 150  # of an exponential and a logarithm
_RANKING_COST = 200  # of each candidate for a working set
_GRADIENT_OVERHEAD = 1e5  # the part of a gradient's cost that does not depend on the data; tuned
_DENSE_ENTRY_COST, _SPARSE_ENTRY_COST = 3, 30  # matrix-vector products are memory-bound; Hessians are not
_FACTORISATION_COST = 2  # per cube of the Hessian's size; tuned
_SMALL_PRODUCT_COST = 6e6  # below this, a fit takes milliseconds at most
_CHEAP_HESSIAN_COST = 1e6  # below this, the Hessian is recomputed at every step; tuned

_PRODUCTS_PER_STEP = 15  # of a typical matrix-free Newton step
_L1_PRODUCTS_FACTOR = 4  # a proximal gradient solve takes about this many times more
# On principal axes a step takes few products, while on an accelerator every batch element needs its own Hessians.
_ROTATED_PRODUCTS_FACTOR = 0.25
_ROTATION_PRODUCTS_PER_FIT = 10  # principal axes cost about min(n, d) products; each fit pays for this many; tuned

_SMALL_HESSIAN_SIZE = 256  # a Hessian up to this size is always stored; tuned
_MAX_HESSIAN_SIZE = 2048  # the factorisation time is cubic in the size
_MAX_ROBUST_HESSIAN_SIZE = 4096  # a fallback may be slower, since the alternative is an unconverged fit
ROBUST_MAX_ITER = 1000  # from a cold start at a huge C, short steps can take several hundred iterations
_MIN_POOLED_ROWS_PER_COEFFICIENT = 20  # pooling assumes similar fits in all folds, which needs many rows
_SINGLE_FIT_REFRESH_FACTOR, _PATH_REFRESH_FACTOR = 2, 6  # gradient work between refreshes, in Hessians; tuned
_MAX_REFRESH_INTERVAL = 30  # BFGS corrections accumulate rounding error; tuned
_STEPS_PER_FIT = 4  # limits the steps over which a Hessian's cost is amortised; tuned
_PATH_PRECONDITIONER_INTERVAL = 4  # steps between refreshes of the preconditioner along a path; tuned

_SIZE_MULTIPLE = 32  # of the size of a working set or a screened set; tuned
_L1_SUPPORT_PER_ROW = 0.8  # an L1 optimum seldom has more nonzero coefficients than X has rows
_ELASTIC_NET_SUPPORT_PER_ROW = 2.5  # an L2 term enlarges the support; tuned
_MIN_SCREENED_FITS = 20  # fewer do not repay the compilation of another stage; tuned
_MIN_SCREENED_SPARSE_COLUMNS = 2049  # one more than the largest stored Hessian
_SCREENED_COLUMNS_PER_ROW = 4  # holds the supports of all folds along most of a path; tuned
_DENSE_SCREENING_RATIO, _SPARSE_SCREENING_RATIO = 4, 8  # the minimum ratio of all columns to screened ones; tuned


class Workload(NamedTuple):
    """The static properties of a problem and of its device that determine the cost of each method."""

    n_rows: int
    n_features: int
    n_logits: int
    n_stored: int | None  # entries of a sparse X; None if it is dense
    has_l1: bool
    is_accelerator: bool
    n_fits: int = 1
    pooled_fold_count: int = 1  # how many folds can share the computation of a Hessian
    can_rotate: bool = False
    is_pure_l1: bool = True
    has_local_columns: bool = False  # whether one CPU device holds every row

    @property
    def product_cost(self) -> int:
        """The cost of one product with X. With an accelerator's large batches it is compute-bound, like a Hessian."""
        dense_cost = (1 if self.is_accelerator else _DENSE_ENTRY_COST) * self.n_rows * self.n_features
        return self.n_logits * (dense_cost if self.n_stored is None else _SPARSE_ENTRY_COST * self.n_stored)

    @property
    def is_small(self) -> bool:
        """Whether a fit takes milliseconds at most."""
        return self.product_cost < _SMALL_PRODUCT_COST


class MethodSelection(NamedTuple):
    """``methods`` run in sequence: the next one continues if the support exceeds a method's working set."""

    methods: tuple[Method, ...]
    rotate: bool = False

    def get_hessian_size(self, coefficient_count: int) -> int:
        """The dimension of the largest stored Hessian."""
        stored_methods = [method for method in self.methods if isinstance(method, StoredHessian)]
        return max((method.working_set or coefficient_count for method in stored_methods), default=0)


def _pad_size(count: float) -> int:
    return _SIZE_MULTIPLE * max(-(-int(count) // _SIZE_MULTIPLE), 1)


def choose_robust_method(workload: Workload) -> Method | None:
    """The method for a float64 fit that the planned ones leave unconverged; None if its Hessian is too large."""
    is_feasible = workload.n_logits * (workload.n_features + 1) <= _MAX_ROBUST_HESSIAN_SIZE
    return StoredHessian(refresh_interval=1, is_robust=True) if is_feasible else None


def select_screening(workload: Workload) -> tuple[int, Method] | None:
    """The number of screened columns along an L1 path and the method for them, or None for no screening."""
    n, d = workload.n_rows, workload.n_features
    if not (workload.has_l1 and workload.has_local_columns) or workload.n_fits < _MIN_SCREENED_FITS:
        return None
    if workload.n_stored:
        return (_pad_size(d / _SPARSE_SCREENING_RATIO), ColumnDescent()) if d >= _MIN_SCREENED_SPARSE_COLUMNS else None
    width = min(_pad_size(_SCREENED_COLUMNS_PER_ROW * n), _MAX_HESSIAN_SIZE)
    if d < _DENSE_SCREENING_RATIO * width:
        return None
    return width, select_methods(workload._replace(n_features=width)).methods[0]


def _configure_stored_hessian(workload: Workload, size: int, gradient_cost: float) -> tuple[float, StoredHessian]:
    """The cost of a step from a stored Hessian over ``size`` coordinates, and the method that takes it."""
    n, p, K = workload.n_rows, workload.n_features + 1, workload.n_logits
    is_full, is_single_fit = size == K * p, workload.n_fits == 1
    is_cheap = is_full and n * size**2 < _CHEAP_HESSIAN_COST
    can_pool = is_full and not is_cheap and n >= _MIN_POOLED_ROWS_PER_COEFFICIENT * size
    pooled_fold_count = workload.pooled_fold_count if can_pool else 1
    if is_full:
        # The sparse Gram kernel uses one core, and only a sweep has work for the others.
        hessian_cost = (
            estimate_hessian_cost(n, p, K, workload.n_stored if workload.n_fits > 1 else None) / pooled_fold_count
        )
    else:
        hessian_cost = n * size**2 + _RANKING_COST * K * p
    refresh_factor = _SINGLE_FIT_REFRESH_FACTOR if is_single_fit else _PATH_REFRESH_FACTOR
    interval = 1 if is_cheap else round(min(refresh_factor * hessian_cost / gradient_cost + 1, _MAX_REFRESH_INTERVAL))
    method = StoredHessian(
        refresh_interval=interval,
        working_set=size if size < K * p else None,
        is_pooled=pooled_fold_count > 1,
        uses_fista=workload.is_accelerator,
    )
    amortised_cost = hessian_cost / min(interval, _STEPS_PER_FIT * workload.n_fits)
    return gradient_cost + amortised_cost + _FACTORISATION_COST * size**3, method


def _estimate_products_per_step(workload: Workload, rotate: bool) -> float:
    if workload.has_l1:
        return _PRODUCTS_PER_STEP * _L1_PRODUCTS_FACTOR
    return _PRODUCTS_PER_STEP * (_ROTATED_PRODUCTS_FACTOR if rotate and workload.is_accelerator else 1)


def select_methods(workload: Workload) -> MethodSelection:
    """The Newton methods with the lowest estimated cost."""
    n, d, K = workload.n_rows, workload.n_features, workload.n_logits
    is_rotatable = workload.can_rotate and workload.n_stored is None
    rotate = is_rotatable and min(n, d) < _ROTATION_PRODUCTS_PER_FIT * K * workload.n_fits
    workload = workload._replace(n_features=min(n, d) if rotate else d)
    size = K * (workload.n_features + 1)
    gradient_cost = 2 * workload.product_cost + K * _LOGIT_COST * n + _GRADIENT_OVERHEAD

    method: Method
    step_cost, method = _configure_stored_hessian(workload, size, gradient_cost)
    matrix_free_cost = _estimate_products_per_step(workload, rotate) * gradient_cost
    if size > _MAX_HESSIAN_SIZE or (size > _SMALL_HESSIAN_SIZE and step_cost > matrix_free_cost):
        method = MatrixFree(refresh_interval=1 if workload.n_fits == 1 else _PATH_PRECONDITIONER_INTERVAL)
    if not workload.has_l1:
        return MethodSelection((method,), rotate and (workload.n_features < d or isinstance(method, MatrixFree)))
    # A tall dense X is read faster by matrix products than column by column.
    if isinstance(method, MatrixFree) and workload.has_local_columns and (workload.n_stored or 2 * size > n):
        method = ColumnDescent()
    support_size = _pad_size(n * (_L1_SUPPORT_PER_ROW if workload.is_pure_l1 else _ELASTIC_NET_SUPPORT_PER_ROW))
    # A working set's Hessian handles correlated columns. Sparse ones seldom are, and it would make them dense.
    is_sparse_descent = workload.n_stored and isinstance(method, ColumnDescent)
    if support_size <= min(size, _MAX_HESSIAN_SIZE) // 2 and not is_sparse_descent:
        return MethodSelection((_configure_stored_hessian(workload, support_size, gradient_cost)[1], method))
    return MethodSelection((method,))
