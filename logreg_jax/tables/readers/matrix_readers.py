"""Reads the formats that store a feature matrix: ``.npz`` and LIBSVM."""

import io
import re

import numpy as np
lazy import scipy.sparse
lazy from sklearn.datasets import load_svmlight_file

from logreg_jax.tables.limits import MAX_SPARSE_INDEX
from logreg_jax.tables.table import Table, build_table

_CSR_ARRAYS = ("data", "indices", "indptr", "shape")
_LIBSVM_LINE = re.compile(r"\s*([-+\d.]+\s+)?(qid:\d+\s+)?\d+:[-+\d.eE]+(\s+\d+:|\s*$)")


def get_matrix_names(column_count: int) -> list[str]:
    return [f"x{index}" for index in range(column_count)]


def read_npz(content: bytes) -> Table:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        if "X" in arrays:
            X = arrays["X"]
        elif all(name in arrays for name in _CSR_ARRAYS) and str(arrays.get("format", "csr")) in ("csr", "b'csr'"):
            X = scipy.sparse.csr_array(tuple(arrays[name] for name in _CSR_ARRAYS[:3]), tuple(arrays["shape"]))
            X.check_format()
        else:
            raise ValueError("a .npz file needs X, or a CSR matrix's data, indices, indptr and shape")
        if X.ndim != 2:
            raise ValueError(f"X has shape {X.shape}, expected two axes: rows and features")
        vectors = {
            name: values.ravel()
            for name in arrays
            if name not in (*_CSR_ARRAYS, "X", "feature_names")
            and (values := arrays[name]).shape in (X.shape[:1], (X.shape[0], 1))
        }
        if scipy.sparse.issparse(X):
            return build_table(vectors, vectors.values())._replace(matrix=X)
        names = arrays["feature_names"].tolist() if "feature_names" in arrays else get_matrix_names(X.shape[1])
    if len(names) != X.shape[1]:
        raise ValueError(f"feature_names has {len(names)} entries, but X has {X.shape[1]} columns")
    return build_table([*names, *vectors], [*np.ascontiguousarray(X.T), *vectors.values()])


def is_libsvm(text: str, allow_bare_labels: bool) -> bool:
    """By the first line that is more than a label. A row whose features are all zero is a bare label."""
    lines = (line.partition("#")[0].strip() for line in text[: 2**14].split("\n"))
    first_line = next((line for line in lines if line.strip("+-.0123456789")), None)
    return allow_bare_labels if first_line is None else bool(_LIBSVM_LINE.match(first_line))


def read_libsvm(text: str) -> Table:
    text = re.sub(r"(?m)^(?=[ \t]*\d+:)", "nan ", text)  # rows to be predicted may have no label
    try:  # indices are kept as written, so that two files agree whichever features each has
        X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except OverflowError:
        raise ValueError(f"a feature index exceeds the limit of {MAX_SPARSE_INDEX:,}") from None
    except ValueError as error:
        raise ValueError(f"a line is not 'label index:value ...': {error}") from None
    return build_table(["y"], [y])._replace(matrix=X)
