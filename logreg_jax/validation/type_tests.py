"""Type tests that import nothing. ``hasattr`` is no substitute: a data frame has an attribute for each column."""

import sys


def is_instance_of(value: object, module_name: str, class_name: str) -> bool:
    """``isinstance``, without the import: a class has no instances before its module is loaded."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def is_scipy_sparse(value: object) -> bool:
    issparse = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return issparse is not None and issparse(value)
