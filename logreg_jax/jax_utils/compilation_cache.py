"""Caches exported programs next to JAX's persistent compilation cache.

A lookup in that cache requires tracing the program, which takes as long as the rest of a first call.
"""

import contextlib
import functools
import hashlib
import io
import pickle
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

from logreg_jax.atomic_write import open_atomic
from logreg_jax.jax_utils.backend import is_concrete
from logreg_jax.version import SOURCE_DIGEST

_VERSIONED_PACKAGES = ("logreg_jax", "jax", "jaxlib", "numpy", "builtins", "copyreg")


class _CacheKeyPickler(pickle.Pickler):
    """Pickles functions and classes by name. Rejects unversioned ones, such as a scorer, whose code may change."""

    fast = True  # so that the bytes do not depend on which equal objects are identical

    def persistent_id(self, value: Any) -> str | None:
        if not hasattr(value, "__qualname__"):
            return None
        module, name = value.__module__, value.__qualname__
        if module.partition(".")[0] not in _VERSIONED_PACKAGES or getattr(sys.modules[module], name) is not value:
            raise pickle.PicklingError
        return f"{module}.{name}"


def _get_cache_path(*key_parts: object) -> Path | None:
    """A path that hashes every input of the trace, or None if they cannot be hashed or caching is disabled."""
    config_values, cache_key = jax.config.values, io.BytesIO()
    directory = config_values["jax_compilation_cache_dir"] if config_values["jax_enable_compilation_cache"] else None
    if not directory or "://" in str(directory) or jax.device_count() > 1 or not jax.sharding.get_abstract_mesh().empty:
        return None
    try:
        _CacheKeyPickler(cache_key).dump(key_parts)
    except pickle.PicklingError, AttributeError, KeyError, TypeError:
        return None
    versions = SOURCE_DIGEST, jax.__version__, jaxlib.__version__, np.__version__
    cache_key.write(repr((versions, jax.devices()[0].device_kind, sorted(config_values.items()))).encode())
    return Path(directory, "traces", hashlib.sha256(cache_key.getvalue()).hexdigest())


def _export_program(function: Callable[..., Any], treedef: jax.tree_util.PyTreeDef, leaves: list[Any]) -> bytes:
    results = []

    def flat_function(*leaves: Any) -> list[Any]:
        results.append(function(*jax.tree.unflatten(treedef, leaves)))
        return jax.tree.leaves(results[0])

    program = jax.export.export(jax.jit(flat_function))(*map(jax.typeof, leaves)).serialize()
    return pickle.dumps((program, jax.tree.structure(results[0])))


def jit_with_export_cache(function: Callable[..., Any], static_argument_count: int = 1) -> Callable[..., Any]:
    """``jax.jit`` with leading static arguments, for calls that are neither batched nor differentiated."""

    @functools.wraps(function)
    def program(*arguments: Any) -> Any:
        static, (leaves, treedef) = (
            arguments[:static_argument_count],
            jax.tree.flatten(arguments[static_argument_count:]),
        )
        types = [repr(jax.typeof(leaf)) for leaf in leaves]
        path = _get_cache_path(function.__module__, function.__name__, static, treedef, types)
        if path is None or is_concrete(leaves):  # the leaves are concrete if jit is disabled
            return function(*arguments)
        try:
            record = zlib.decompress(path.read_bytes())
        except OSError, zlib.error:  # the entry is missing or corrupt
            record = _export_program(functools.partial(function, *static), treedef, leaves)
            with contextlib.suppress(OSError):  # JAX warns of a cache that cannot be written
                path.parent.mkdir(parents=True, exist_ok=True)
                with open_atomic(path) as stream:
                    stream.write(zlib.compress(record))
        serialised, output_treedef = pickle.loads(record)
        return jax.tree.unflatten(output_treedef, jax.export.deserialize(serialised).call(*leaves))

    return jax.jit(program, static_argnums=range(static_argument_count))
