"""Coercion of array-likes to arrays, for both layers. ``name`` is the parameter that an error message names."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from logreg_jax.aliases import Features
from logreg_jax.jax_utils.backend import is_concrete


def check_unmasked(name: str, values: object) -> None:
    """``np.asarray`` discards a mask, also of the rows in a list, and exposes the values under it."""
    parts = values if isinstance(values, list | tuple) else [values]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise ValueError(f"{name} contains NaN or missing values, as masked entries. Impute them, or drop their rows")


def as_floats(name: str, values: object) -> Any:
    """Convert to a float64 NumPy array. None is returned unchanged."""
    if values is None:
        return None
    check_unmasked(name, values)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its dtype is {array.dtype}")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must hold real numbers, with none missing and any text coded as numbers: {error}"
        ) from None


def as_device_floats(name: str, values: object) -> Any:
    """Convert concrete values to a JAX array of the default float dtype. None is returned unchanged."""
    return None if values is None else jnp.asarray(as_floats(name, values))


def as_dense_floats(name: str, X: Features, on_device: bool = False) -> Any:
    """Like ``as_floats``, but avoids copying a float32 NumPy array or, with ``on_device``, a real JAX array."""
    is_float32 = type(X) is np.ndarray and X.dtype == np.float32
    is_device_array = on_device and isinstance(X, jax.Array) and X.dtype.kind != "c"
    return X if is_float32 or is_device_array else as_floats(name, X)


def as_real_array(name: str, values: object, *, keep_float32: bool = False) -> Any:
    """Convert an argument of the pure layer, which may be traced. None and JAX arrays are returned unchanged.

    Python and NumPy numbers become float64, so that C=1 and C=1.0 share a compiled program. With ``keep_float32``,
    float32 input keeps its dtype.
    """
    if values is None:
        return None
    if isinstance(values, jax.Array):
        array: Any = values
    elif is_concrete(values):
        check_unmasked(name, values)
        array = np.asarray(values)
        if array.dtype == object and not any(isinstance(value, str | bytes) for value in array.flat):
            array = as_floats(name, array)  # such as the values of a frame with boolean columns
    else:
        array = jnp.asarray(values)
    if not (array.dtype.kind in "biuf" or jnp.issubdtype(array.dtype, jnp.floating)):
        raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}")
    if isinstance(array, jax.Array) or (keep_float32 and getattr(values, "dtype", None) == np.float32):
        return array
    return array.astype(float, copy=False)
