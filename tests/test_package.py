"""The package's layout, and the side effects of importing it."""

import collections
import subprocess
import sys

from tests.support import REPOSITORY_ROOT


def test_import_does_not_load_optional_libraries():
    code = "import sys, logreg_jax; print(*{'sklearn', 'pandas', 'matplotlib', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_import_and_sweep_change_no_jax_setting_and_load_no_optional_library():
    program = """
import sys, jax
before = dict(jax.config.values)
import logreg_jax
logreg_jax.sweep([[0], [1], [2], [3]] * 3, [0, 1, 0, 1] * 3, [1.0], cv=2, refit=False)
assert dict(jax.config.values) == before and jax.numpy.ones(1).dtype == "float32"
assert not {"sklearn", "pandas", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_no_directory_has_more_than_15_modules():
    module_paths = (REPOSITORY_ROOT / "logreg_jax").rglob("*.py")
    module_counts = collections.Counter(path.parent for path in module_paths if path.name != "__init__.py")
    assert max(module_counts.values()) <= 15, module_counts.most_common(3)
