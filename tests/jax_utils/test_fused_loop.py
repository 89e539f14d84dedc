"""Each fused loop compiles to one CPU kernel, which depends on the undocumented attribute ``xla_cpu_small_call``."""

import collections
import os
import re
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

from logreg_jax import design
from logreg_jax.jax_utils.backend import on_accelerator
from logreg_jax.jax_utils.fused_loop import fused_fori_loop
from logreg_jax.losses import as_targets
from logreg_jax.solvers.newton.column_descent import ColumnDescent
from logreg_jax.solvers.newton.stored_hessian import StoredHessian
from logreg_jax.solvers.problem import Problem
from tests.support import make_data

pytestmark = pytest.mark.skipif(on_accelerator(), reason="loops are fused only on a CPU")
# XLA's emitters depend on array sizes, so these are not minimal.
ROW_COUNT, FEATURE_COUNT = 5000, 200
X, Y = make_data(0, ROW_COUNT, FEATURE_COUNT, density=0.05)
# XLA also sets xla_cpu_small_call on loops that it considers small. Only fused_fori_loop sets inlineable.
MARKED_CALL = re.compile(r'%(\S+) = (.*) call\(.*frontend_attributes=\{inlineable="false",xla_cpu_small_call="true"\}')


@pytest.fixture(scope="module")
def sparse_matrix():
    return jax.device_put(design.SparseMatrix.from_matrix_with_ones(scipy.sparse.csr_array(X)))


@pytest.fixture(autouse=True)
def _disable_cache_writes():
    """XLA dumps no object files for a program that it loads from the persistent cache."""
    name = "jax_persistent_cache_min_compile_time_secs"
    original = jax.config.values[name]
    jax.config.update(name, float("inf"))
    yield
    jax.config.update(name, original)


def find_nested_instructions(hlo, root_names):
    """The instructions in ``root_names``, and those of every computation that they call, transitively."""
    children = {}
    for name, body in re.findall(r"^%(\S+) .*\{\n((?:  .*\n)*)", hlo, re.MULTILINE):
        children[name] = re.findall(r"%(\S+) = ", body)
    for name, operation in re.findall(r"%(\S+) = (.*)", hlo):
        children[name] = re.findall(r"(?:to_apply|body)=%([^,\s]+)", operation)
    nested_names = list(root_names)
    for name in nested_names:
        nested_names.extend(children.get(name, []))
    return set(nested_names)


def get_fusion_flags(function, *arguments):
    """For each result type of a marked call in the optimised HLO, whether the call is a kernel or is inside one.

    The HLO keeps the attribute even if XLA emits a kernel for each operation, so this reads the object files' names.
    Identical calls can share one kernel, which is named after one of them, so calls are grouped by result type.
    """
    with tempfile.TemporaryDirectory() as dump_directory:
        hlo = jax.jit(function).lower(*arguments).compile({"xla_dump_to": dump_directory}).as_text()
        kernel_names = re.findall(r"obj-file\.(\S+)_kernel_module\.o", " ".join(os.listdir(dump_directory)))
    assert kernel_names, "xla_dump_to produced no object files"
    fused_names, is_fused = find_nested_instructions(hlo, kernel_names), collections.defaultdict(bool)
    for name, result_type in MARKED_CALL.findall(hlo):
        is_fused[result_type] |= name in fused_names
    return list(is_fused.values())


def test_get_fusion_flags_detects_a_marked_loop_that_is_not_fused():
    def update_two_arrays(first, second):
        def body_fun(index, arrays):
            return arrays[0] * arrays[0][index], arrays[1] + arrays[1][index]

        return fused_fori_loop(100, body_fun, (first, second))

    assert get_fusion_flags(update_two_arrays, jnp.ones(400_000), jnp.ones(400_000)) == [False]


@pytest.mark.parametrize("vector_count", [1, 5])
@pytest.mark.parametrize(("product", "length"), [("forward", FEATURE_COUNT + 1), ("backward", ROW_COUNT)])
def test_sparse_product_is_one_kernel(product, length, vector_count, sparse_matrix):
    multiply = getattr(design.SparseMatrix, product)
    assert get_fusion_flags(multiply, sparse_matrix, jnp.ones((vector_count, length))) == [True]


def test_product_with_sparse_columns_is_one_kernel(sparse_matrix):
    def multiply(matrix, theta):
        return matrix.get_columns().forward(theta)

    assert get_fusion_flags(multiply, sparse_matrix, jnp.ones((1, FEATURE_COUNT + 1))) == [True]


def test_sparse_gram_matrix_is_one_kernel(sparse_matrix):
    rows, weights = jnp.arange(ROW_COUNT), jnp.ones(ROW_COUNT)
    assert get_fusion_flags(design.compute_half_gram, sparse_matrix.rows, rows, weights) == [True]


@pytest.mark.parametrize(
    ("method", "is_sparse", "loop_count"),
    [(StoredHessian(1), False, 2), (ColumnDescent(), False, 3), (ColumnDescent(), True, 3 + 4)],
    ids=["stored Hessian", "dense columns", "sparse columns"],
)
def test_each_coordinate_descent_loop_is_one_kernel(method, is_sparse, loop_count, sparse_matrix):
    """The loops list the active set, compute its moments (by columns only) and run an epoch. 4 are sparse products."""

    def propose_step(matrix, theta):
        targets, penalty = as_targets(jnp.asarray(Y), 1, theta.dtype), jnp.ones_like(theta)
        problem = Problem(matrix, targets, jnp.ones(ROW_COUNT), None, penalty, penalty)
        return method.propose(problem, problem.evaluate(theta), method.init(problem), jnp.float32(1e-4), jnp.bool(True))

    dense_matrix = design.DenseDesign.from_rows(jnp.asarray(np.column_stack([X, np.ones(ROW_COUNT)])))
    matrix = sparse_matrix if is_sparse else dense_matrix
    assert get_fusion_flags(propose_step, matrix, jnp.zeros((1, FEATURE_COUNT + 1))) == [True] * loop_count
