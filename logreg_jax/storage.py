"""Saved models: an ``.npz`` file of plain arrays, and a JSON manifest that describes their structure.

The manifest names classes and their fields, so adding or renaming a field of a class in ``_RECORDS`` makes a new format
version. Version 2 only adds fields. Each has a class-level default that gives the behaviour of version 1, which
migrates both files and pickles: ``_decode`` omits the absent arguments, and unpickling falls back to the class.
A dataclass field with ``metadata={"stored": False}`` is not saved, and has its default after loading.
"""

import dataclasses
import importlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
lazy import pandas
lazy import scipy.sparse

from logreg_jax.atomic_write import open_atomic
from logreg_jax.solvers.status import Status

FORMAT, VERSION = "logreg_jax", 2

# The only classes that a file can name, and their modules.
_MODELS = {
    "Fit": "fitting",
    "SweepResult": "sweeps",
    "Bootstrap": "inference",
    "LogisticRegression": "estimators",
    "LogisticRegressionCV": "estimators",
    "TableModel": "tables",
}
_RECORDS = _MODELS | {
    "Params": "model",
    "History": "solvers.driver",
    "Fold": "sweeps.folds",
    "Inference": "inference",
    "Recipe": "tables",
    "Column": "tables",
    "Unsaved": "storage",
}


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """A placeholder for an estimator parameter that is code, such as a splitter. Set it again before refitting."""

    type_name: str

    def __repr__(self) -> str:
        return f"<{self.type_name} that could not be saved; set it again>"


def _import_class(name: str) -> type:
    return getattr(importlib.import_module(f"logreg_jax.{_RECORDS[name]}"), name)


def _is_registered(value: object, names: Mapping[str, str]) -> bool:
    return type(value).__name__ in names and type(value) is _import_class(type(value).__name__)


def _get_stored_fields(record: Any) -> dict[str, Any]:
    if hasattr(record, "_asdict"):
        return record._asdict()
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    excluded = {field.name for field in fields if not field.metadata.get("stored", True)}
    return {name: value for name, value in vars(record).items() if name not in excluded}


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Encode a JSON scalar as itself, and any other value as {kind: content}. Arrays are added to ``arrays``."""

    def encode_all(values: Iterable[object]) -> list[Any]:
        return [_encode(item, arrays) for item in values]

    if isinstance(value, Status):
        return {"status": value.name}
    if isinstance(value, np.generic):
        return _encode(value.item(), arrays)
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if _is_registered(value, _RECORDS):
        fields = _get_stored_fields(value)
        return {
            type(value).__name__: {
                name: _encode(_replace_unsavable(value, name, item), arrays) for name, item in fields.items()
            }
        }
    if isinstance(value, Mapping):
        return {"dict": [encode_all(pair) for pair in value.items()]}
    if isinstance(value, list | tuple | range):
        return {"tuple" if isinstance(value, tuple) else "list": encode_all(value)}
    if hasattr(type(value), "tocsr"):  # the coefficients after sparsify
        matrix = value.tocsr()
        kind = "csr_matrix" if scipy.sparse.isspmatrix(value) else "csr_array"
        return {kind: encode_all([(matrix.data, matrix.indices, matrix.indptr), matrix.shape])}
    if hasattr(type(value), "iloc") and value.ndim == 1:  # penalty factors are aligned by their index
        return {"series": encode_all([value.to_numpy(), value.index.tolist()])}
    if not hasattr(value, "__array__"):
        raise ValueError(f"cannot save a value of type {type(value).__name__}; use numbers or strings as labels")
    array = np.asarray(value)
    if array.dtype == object:
        return {"objects": encode_all(array)}
    arrays[key := f"array_{len(arrays)}"] = array
    return {"jax" if isinstance(value, jax.Array) else "array": key}


def _replace_unsavable(owner: object, name: str, value: object) -> object:
    if hasattr(owner, "get_params") and not name.endswith("_"):
        try:
            _encode(value, {})
        except ValueError:
            return Unsaved(type(value).__name__)
    return value


def _decode(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    match kind:
        case "status":
            return Status[content]
        case "float":
            return float(content)
        case "array":
            return arrays[content]
        case "jax":
            with jax.enable_x64(True):
                return jax.device_put(arrays[content])
        case "csr_matrix" | "csr_array":
            matrix = getattr(scipy.sparse, kind)(*(_decode(item, arrays) for item in content))
            matrix.check_format()  # SciPy's products do not check the indices
            return matrix
        case "series":
            return pandas.Series(*(_decode(item, arrays) for item in content))
        case "dict":
            return {_decode(key, arrays): _decode(item, arrays) for key, item in content}
        case "list" | "tuple" | "objects":
            items = [_decode(item, arrays) for item in content]
            return items if kind == "list" else tuple(items) if kind == "tuple" else np.array(items, object)
    record_class, fields = _import_class(kind), {name: _decode(item, arrays) for name, item in content.items()}
    if not hasattr(record_class, "get_params"):
        return record_class(**fields)
    estimator = record_class()
    # scikit-learn rebuilds its private state, such as routing requests, where it is absent.
    vars(estimator).update(
        {name: value for name, value in fields.items() if name[0] != "_" or not isinstance(value, Unsaved)}
    )
    return estimator


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a fit, a sweep, a bootstrap or an estimator to ``path``, atomically.

    The file holds no training rows and no code. No suffix is added to ``path``.

    Args:
        model: A ``Fit``, ``SweepResult``, ``Bootstrap``, estimator or table model.
        path: The file to create or replace.

    Raises:
        ValueError: If ``model`` has another type, or labels that are neither numbers nor strings, or if ``path``
            exists and is not a regular file.
        OSError: If ``path`` cannot be written.

    Examples:
        >>> import os, tempfile
        >>> import logreg_jax as lj
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     lj.save(lj.LogisticRegression(C=0.5), f"{directory}/model.npz")
        ...     os.listdir(directory)
        ['model.npz']
    """
    if not _is_registered(model, _MODELS):
        raise ValueError(
            f"model must be one of {', '.join(_MODELS)}, got {type(model).__name__}. The call is save(model, path)"
        )
    arrays: dict[str, Any] = {}
    manifest = {"format": FORMAT, "version": VERSION, "model": _encode(model, arrays)}
    with open_atomic(path) as file:
        np.savez(file, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``save`` wrote, in this format version or an earlier one. No code in the file is executed.

    Args:
        path: The file to read.

    Returns:
        An object of the class that was saved.

    Raises:
        ValueError: If the file is damaged, is not a saved model, or has a newer format version.
        OSError: If ``path`` cannot be opened.

    Examples:
        >>> import tempfile
        >>> import logreg_jax as lj
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     lj.save(lj.LogisticRegression(C=0.5), f"{directory}/model.npz")
        ...     lj.load(f"{directory}/model.npz").C
        0.5
    """
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                if (member := arrays.zip.testzip()) is not None:  # type: ignore[union-attr]
                    raise ValueError(f"{member} fails its checksum")
                manifest = json.loads(arrays["manifest"].tobytes())
                if manifest["format"] != FORMAT:
                    raise ValueError(f"its format is {manifest['format']!r}")
                if manifest["version"] <= VERSION:
                    return _decode(manifest["model"], arrays)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            LookupError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise ValueError(f"{path} is damaged, or is not a model saved by logreg_jax: {error}") from None
    raise ValueError(
        f"{path} has format version {manifest['version']}, which is newer than this release's {VERSION}. "
        "Upgrade logreg_jax to read it"
    )
